//! Files on local disk that outlive the process, and may be lost or damaged at any time.

use std::io;
use std::ops::Range;

/// A flat set of named files, which the processes of one user share.
pub trait DiskCache: Send + Sync {
    /// The names that start with `prefix`.
    fn list(&self, prefix: &str) -> io::Result<Vec<String>>;

    /// Opens a file. Fails while the file is being written.
    fn open(&self, name: &str) -> io::Result<Box<dyn CachedFile>>;

    /// Starts a file, which must not exist yet.
    fn create(&self, name: &str) -> io::Result<Box<dyn CachedFile>>;
}

/// An open file of a [`DiskCache`]. The cache does not evict a file that is open.
pub trait CachedFile: Send + Sync {
    /// The size of a finished file.
    fn size(&self) -> io::Result<u64>;

    /// Fills `bytes` from `offset` on.
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;

    /// Says that `ranges` are about to be read one by one, so that the disk can work on many at once.
    fn prefetch(&self, _ranges: &[Range<u64>]) {}

    /// Makes room for the file to grow to `size` bytes, or fails if the cache cannot.
    fn reserve(&mut self, size: u64) -> io::Result<()>;

    /// Adds `bytes` at the end, and reserves more room if it must.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// Ends the writing. A file that is dropped before this is deleted.
    fn finish(&mut self) -> io::Result<()>;

    /// Deletes the file, unless another process has it open.
    fn remove(&self);
}
