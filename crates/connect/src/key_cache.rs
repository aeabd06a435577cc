//! The folder on local disk in which upserts keep the key indexes of large tables.
//!
//! Processes share it through file locks: a writer holds an exclusive lock, and a reader a shared one.
//! Only a file with no lock is ever deleted, so the files in the folder are all the space it takes.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use calve_table::{CachedFile, DiskCache};

/// The files lie in a folder of this name, so that nothing of the user's is ever deleted.
const SUBFOLDER: &str = "key-indexes";

/// A file that has not been opened for this long is deleted.
const MAX_IDLE: Duration = Duration::from_secs(7 * 24 * 3600);

/// A place for key indexes, which let an upsert of a few rows find them without a scan. It holds
/// copies of the tables' keys, and only its user can read it. Deleting it costs only time.
#[derive(Clone, Debug)]
pub struct KeyCache {
    folder: PathBuf,
    max_bytes: u64,
}

struct OpenFile {
    cache: KeyCache,
    path: PathBuf,
    file: File,
    /// How many bytes have been written, until the file is finished.
    written: Option<u64>,
    reserved: u64,
}

/// Deletes the file at `path`, which is open as `file`, unless another process has it open.
fn remove_if_unused(file: &File, path: &Path) -> bool {
    file.try_lock().is_ok() && fs::remove_file(path).is_ok()
}

impl KeyCache {
    /// A cache of at most `max_bytes` in `folder`, which is created when it is first needed.
    pub fn new(folder: impl Into<PathBuf>, max_bytes: u64) -> Self {
        Self { folder: folder.into().join(SUBFOLDER), max_bytes }
    }

    fn located<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", self.folder.display()))
        })
    }

    /// Creates the folder, and checks that no other user can look into it.
    fn prepare_folder(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let user = tempfile::tempfile_in(&self.folder)?.metadata()?.uid();
        let folder = fs::symlink_metadata(&self.folder)?;
        if folder.uid() != user || folder.mode() & 0o077 != 0 {
            return Err(io::Error::other("the folder is not private to this user"));
        }
        Ok(())
    }

    /// Deletes the files that have long been idle, and then the least recently opened ones until
    /// `more` bytes fit.
    fn make_room(&self, more: u64) -> io::Result<()> {
        let entries = fs::read_dir(&self.folder)?.flatten().filter_map(|entry| {
            let about = entry.metadata().ok()?;
            Some((about.modified().ok()?, about.len(), entry.path()))
        });
        let mut files = Vec::from_iter(entries);
        files.sort();
        let mut total: u64 = files.iter().map(|(_, size, _)| size).sum();
        // The disk may hold tables and spill files too, so half of its free space is left to them.
        let disk = rustix::fs::statvfs(&self.folder)?;
        let limit = self.max_bytes.min((total + disk.f_bavail.saturating_mul(disk.f_frsize)) / 2);
        for (opened, size, path) in files {
            let is_idle = opened.elapsed().is_ok_and(|age| age > MAX_IDLE);
            let helps = size > 0 && more <= limit && total + more > limit;
            if (is_idle || helps) && File::open(&path).is_ok_and(|f| remove_if_unused(&f, &path)) {
                total -= size;
            }
        }
        if more > 0 && total + more > limit {
            let why =
                format!("the key cache has no room for {more} more bytes, of at most {limit}");
            return Err(io::Error::new(io::ErrorKind::StorageFull, why));
        }
        Ok(())
    }
}

impl DiskCache for KeyCache {
    fn list(&self, prefix: &str) -> io::Result<Vec<String>> {
        self.located(self.prepare_folder().and_then(|()| self.make_room(0)))?;
        let entries = self.located(fs::read_dir(&self.folder))?.flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|name| name.starts_with(prefix)).collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn CachedFile>> {
        let path = self.folder.join(name);
        let file = File::open(&path)?;
        file.try_lock_shared()?;
        file.set_modified(SystemTime::now())?;
        Ok(Box::new(OpenFile { cache: self.clone(), path, file, written: None, reserved: 0 }))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn CachedFile>> {
        self.located(self.prepare_folder())?;
        let path = self.folder.join(name);
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
        let file = self.located(file)?;
        file.lock()?;
        Ok(Box::new(OpenFile { cache: self.clone(), path, file, written: Some(0), reserved: 0 }))
    }
}

impl CachedFile for OpenFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.cache.located(self.file.read_exact_at(bytes, offset))
    }

    #[cfg(target_os = "linux")]
    fn prefetch(&self, ranges: &[std::ops::Range<u64>]) {
        use rustix::fs::{Advice, fadvise};
        use rustix::io::{ReadWriteFlags, preadv2};

        // Advice costs nearly as much as a read from the page cache, so a sample decides on it.
        let is_cached = |range: &std::ops::Range<u64>| {
            let byte = &mut [0];
            let buffers = &mut [io::IoSliceMut::new(byte)];
            preadv2(&self.file, buffers, range.start, ReadWriteFlags::NOWAIT).is_ok()
        };
        for ranges in ranges.chunks(1024).filter(|some| !some.iter().step_by(16).all(is_cached)) {
            for range in ranges {
                let len = std::num::NonZero::new(range.end - range.start);
                let _ = len.map(|_| fadvise(&self.file, range.start, len, Advice::WillNeed));
            }
        }
    }

    fn reserve(&mut self, size: u64) -> io::Result<()> {
        if size > self.reserved {
            // Other processes count the reserved length, which takes no space until it is written.
            let grow = || {
                let folder = File::open(&self.cache.folder)?;
                folder.lock()?;
                self.cache.make_room(size - self.reserved)?;
                self.file.set_len(size)
            };
            self.cache.located(grow())?;
            self.reserved = size;
        }
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let start = self.written.ok_or_else(|| io::Error::other("the file is finished"))?;
        let end = start + bytes.len() as u64;
        if end > self.reserved {
            self.reserve(end + end / 16)?;
        }
        self.written = Some(end);
        self.cache.located(self.file.write_all_at(bytes, start))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.written.iter().try_for_each(|written| self.file.set_len(*written))?;
        self.written = None;
        self.file.lock_shared()
    }

    fn remove(&self) {
        remove_if_unused(&self.file, &self.path);
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if self.written.is_some() {
            self.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn store(cache: &KeyCache, name: &str, size: usize) -> io::Result<Box<dyn CachedFile>> {
        let mut file = cache.create(name)?;
        file.reserve(size as u64)?;
        file.append(&vec![7; size])?;
        file.finish().map(|()| file)
    }

    fn names(cache: &KeyCache) -> Vec<String> {
        let mut names = cache.list("").unwrap();
        names.sort();
        names
    }

    fn set_age(cache: &KeyCache, name: &str, age: Duration) {
        File::open(cache.folder.join(name)).unwrap().set_modified(SystemTime::now() - age).unwrap();
    }

    #[test]
    fn it_evicts_the_least_recently_opened_files_that_are_not_in_use() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("mine"), [0; 5000]).unwrap();
        let cache = KeyCache::new(folder.path(), 3000);
        let in_use = store(&cache, "a", 1000).unwrap();
        for (name, hours) in [("b", 1), ("c", 2)] {
            store(&cache, name, 1000).unwrap();
            set_age(&cache, name, Duration::from_secs(hours * 3600));
        }
        set_age(&cache, "a", Duration::from_secs(3 * 3600));
        let _also_in_use = store(&cache, "d", 1000).unwrap();
        assert_eq!(names(&cache), ["a", "b", "d"]);

        let too_large = store(&cache, "e", 3001).err().unwrap();
        assert_eq!(too_large.kind(), io::ErrorKind::StorageFull);
        assert_eq!(names(&cache), ["a", "b", "d"]);
        assert!(store(&cache, "f", 2000).is_err());

        let reader = cache.open("a").unwrap();
        in_use.remove();
        assert_eq!(cache.list("a").unwrap(), ["a"]);
        drop(in_use);
        reader.remove();
        assert!(cache.list("a").unwrap().is_empty());
        assert!(folder.path().join("mine").exists());
    }

    #[test]
    fn idle_and_unfinished_files_are_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let cache = KeyCache::new(folder.path(), 1 << 20);
        for (name, days) in [("old", 8), ("recent", 6)] {
            store(&cache, name, 10).unwrap();
            set_age(&cache, name, Duration::from_secs(days * 24 * 3600));
        }
        let mut unfinished = cache.create("unfinished").unwrap();
        unfinished.append(b"half").unwrap();
        assert!(cache.open("unfinished").is_err());
        drop(unfinished);
        assert_eq!(names(&cache), ["recent"]);
    }

    #[test]
    fn it_is_private_or_refused() {
        let folder = tempfile::tempdir().unwrap();
        let cache = KeyCache::new(folder.path(), 1 << 20);
        store(&cache, "a", 10).unwrap();
        let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
        assert_eq!((mode(&cache.folder), mode(&cache.folder.join("a"))), (0o700, 0o600));
        fs::set_permissions(&cache.folder, fs::Permissions::from_mode(0o750)).unwrap();
        assert!(cache.list("").is_err() && cache.create("b").is_err());
    }
}
