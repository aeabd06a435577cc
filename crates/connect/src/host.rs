//! The [`Host`] of a native program.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use calve_core::{Error, Result};
use calve_table::{DiskCache, Host, SpillFile, TokenSource};
use futures::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

use crate::KeyCache;
use crate::msk::MskTokens;

/// A host with the system clock, one thread per core, and the system's temporary folder.
#[derive(Debug)]
pub struct NativeHost {
    pool: rayon::ThreadPool,
    started: Instant,
    key_cache: Option<KeyCache>,
}

impl NativeHost {
    /// Starts the threads.
    pub fn new() -> Result<Self> {
        // A job that panics drops its reply, which the caller sees as an error.
        let builder = rayon::ThreadPoolBuilder::new()
            .thread_name(|n| format!("calve-{n}"))
            .panic_handler(drop);
        let pool = builder.build().map_err(Error::from_io)?;
        Ok(Self { pool, started: Instant::now(), key_cache: None })
    }

    /// Keeps key indexes in `cache`. With no cache, each upsert into a large table reads the table's
    /// key columns.
    #[must_use]
    pub fn with_key_cache(self, cache: KeyCache) -> Self {
        Self { key_cache: Some(cache), ..self }
    }
}

impl Host for NativeHost {
    fn now_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
    }

    fn monotonic(&self) -> Duration {
        self.started.elapsed()
    }

    fn random(&self) -> u128 {
        // A UUID has six fixed bits. Rotating the second UUID puts random bits over the fixed bits
        // of the first.
        let (a, b) = (uuid::Uuid::new_v4().as_u128(), uuid::Uuid::new_v4().as_u128());
        a ^ b.rotate_left(64)
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        self.pool.spawn_fifo(job);
    }

    fn run_in_background(&self, task: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
        let task = AbortOnDropHandle::new(tokio::spawn(task));
        Box::pin(async { drop(task.await) })
    }

    fn parallelism(&self) -> usize {
        self.pool.current_num_threads()
    }

    fn spill_file(&self) -> std::io::Result<Box<dyn SpillFile>> {
        Ok(Box::new(tempfile::tempfile()?))
    }

    fn disk_cache(&self) -> Option<&dyn DiskCache> {
        self.key_cache.as_ref().map(|cache| cache as _)
    }

    fn msk_tokens(
        &self,
        brokers: &str,
        properties: BTreeMap<String, String>,
    ) -> Result<Box<dyn TokenSource>> {
        Ok(Box::new(MskTokens::new(brokers, properties)?))
    }
}
