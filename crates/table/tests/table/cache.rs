//! A disk cache in memory, which a test can damage, empty or fill.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use calve_table::{CachedFile, DiskCache, Host, SpillFile};
use fastrand::Rng;
use futures::future::BoxFuture;

type Contents = Arc<Mutex<Vec<u8>>>;

#[derive(Clone, Default)]
pub struct MemoryCache {
    files: Arc<Mutex<BTreeMap<String, Contents>>>,
    pub is_full: Arc<AtomicBool>,
}

struct OpenFile(MemoryCache, String, Contents);

impl MemoryCache {
    pub fn sizes(&self) -> Vec<usize> {
        self.files.lock().unwrap().values().map(|file| file.lock().unwrap().len()).collect()
    }

    /// Cuts some files short, as a crash does.
    pub fn truncate_some(&self, rng: &mut Rng) {
        for file in self.files.lock().unwrap().values() {
            let mut bytes = file.lock().unwrap();
            let len = rng.usize(..=2 * bytes.len());
            bytes.truncate(len);
        }
    }

    /// Spoils some files, whether or not they are open.
    pub fn damage(&self, rng: &mut Rng) {
        let mut files = self.files.lock().unwrap();
        let other = files.values().next_back().map_or(Vec::new(), |f| f.lock().unwrap().clone());
        files.retain(|_, file| {
            let mut bytes = file.lock().unwrap();
            let (at, len) = (rng.usize(..=bytes.len()), rng.usize(1..300));
            match rng.u8(..6) {
                0 => return false,
                1 => bytes.truncate(at),
                2 => bytes.iter_mut().skip(at).take(len).for_each(|byte| *byte = 0),
                3 => bytes.clone_from(&other),
                _ => {
                    bytes.iter_mut().skip(at % 97).step_by(len).for_each(|b| *b ^= 1 << rng.u8(..8))
                }
            }
            true
        });
    }
}

impl DiskCache for MemoryCache {
    fn list(&self, prefix: &str) -> io::Result<Vec<String>> {
        let files = self.files.lock().unwrap();
        Ok(files.keys().filter(|name| name.starts_with(prefix)).cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn CachedFile>> {
        let contents = self.files.lock().unwrap().get(name).cloned();
        Ok(Box::new(OpenFile(
            self.clone(),
            name.to_owned(),
            contents.ok_or(io::ErrorKind::NotFound)?,
        )))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn CachedFile>> {
        Ok(Box::new(OpenFile(self.clone(), name.to_owned(), Contents::default())))
    }
}

impl CachedFile for OpenFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.2.lock().unwrap().len() as u64)
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let contents = self.2.lock().unwrap();
        io::Read::read_exact(&mut contents.get(offset as usize..).unwrap_or_default(), bytes)
    }

    fn reserve(&mut self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.0.is_full.load(Ordering::Relaxed) && self.size()? > 0 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.2.lock().unwrap().extend_from_slice(bytes);
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.0.files.lock().unwrap().insert(self.1.clone(), self.2.clone());
        Ok(())
    }

    fn remove(&self) {
        self.0.files.lock().unwrap().remove(&self.1);
    }
}

/// A host with a cache.
pub struct Cached(pub Arc<dyn Host>, pub MemoryCache);

impl Host for Cached {
    fn now_ms(&self) -> i64 {
        self.0.now_ms()
    }

    fn random(&self) -> u128 {
        self.0.random()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.0.sleep(duration)
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        self.0.spawn(job);
    }

    fn parallelism(&self) -> usize {
        self.0.parallelism()
    }

    fn spill_file(&self) -> io::Result<Box<dyn SpillFile>> {
        self.0.spill_file()
    }

    fn disk_cache(&self) -> Option<&dyn DiskCache> {
        Some(&self.1)
    }
}
