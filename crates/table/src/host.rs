//! What tables need from the program around them. Nothing else in this crate reads a clock, makes
//! a random number or starts a thread, so a test can replay a whole run from one seed.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io::{Read, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use calve_core::{Error, Message, Remedy, Result};
use futures::channel::oneshot;
use futures::future::BoxFuture;
use uuid::Uuid;

use crate::{DiskCache, MemoryPool};

/// A scratch file that disappears when it is dropped.
pub trait SpillFile: Read + Write + Seek + Send + Sync {}

impl<T: Read + Write + Seek + Send + Sync> SpillFile for T {}

/// A bearer token. It has no `Debug`, because it is a secret.
#[doc(hidden)]
#[derive(Clone)]
pub struct Token {
    pub value: String,
    /// Milliseconds since the epoch.
    pub expires_at_ms: i64,
}

/// Makes the tokens with which a source signs in.
#[doc(hidden)]
pub trait TokenSource: Send + Sync {
    /// The token to use now. It is the same as the last one until that should be replaced.
    fn token(&self) -> BoxFuture<'_, Result<Token>>;
}

/// The clock, the threads and the scratch space of the program.
pub trait Host: Send + Sync + 'static {
    /// Milliseconds since the epoch.
    fn now_ms(&self) -> i64;

    /// The time since some fixed moment, for measuring intervals. A host should give a clock that
    /// is never set back. The default is the wall clock.
    fn monotonic(&self) -> Duration {
        Duration::from_millis(self.now_ms().unsigned_abs())
    }

    /// 128 random bits. They name files and snapshots, so no two writers may get the same.
    fn random(&self) -> u128;

    /// Completes after `duration`.
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;

    /// Runs CPU work, now or soon. Jobs should start in the order given.
    fn spawn(&self, job: Box<dyn FnOnce() + Send>);

    /// Runs `task` beside its caller. The caller polls the result, and drops it to cancel the task.
    /// A host with a threaded runtime can move the task to another thread.
    fn run_in_background(&self, task: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
        task
    }

    /// How many jobs can run at once.
    fn parallelism(&self) -> usize;

    /// A new, empty scratch file.
    fn spill_file(&self) -> std::io::Result<Box<dyn SpillFile>>;

    /// Where the key indexes of large tables are kept, if anywhere.
    #[doc(hidden)]
    fn disk_cache(&self) -> Option<&dyn DiskCache> {
        None
    }

    /// Tokens for the brokers of an Amazon MSK cluster, from the program's AWS credentials or from
    /// those that the `aws.` properties choose.
    #[doc(hidden)]
    fn msk_tokens(
        &self,
        _brokers: &str,
        _properties: BTreeMap<String, String>,
    ) -> Result<Box<dyn TokenSource>> {
        Err(Error::unsupported("signing in with IAM needs the `NativeHost` of `calve-connect`"))
    }
}

/// A [`Host`] and a memory budget. Clones reserve from the same [`MemoryPool`].
#[derive(Clone)]
pub struct Context {
    host: Arc<dyn Host>,
    pool: MemoryPool,
    /// How much of the pool the users of this context may plan on.
    memory: u64,
    spelling: fn(&Remedy) -> Option<String>,
    forces_key_collisions: bool,
}

const DEFAULT_MEMORY: u64 = 256 << 20;

impl Context {
    /// A context with a budget of 256 MiB.
    pub fn new(host: Arc<dyn Host>) -> Self {
        let pool = MemoryPool::new(DEFAULT_MEMORY);
        Self {
            host,
            pool,
            memory: DEFAULT_MEMORY,
            spelling: |_| None,
            forces_key_collisions: false,
        }
    }

    /// Sets the memory budget, in bytes, with a new pool of that size. A writer takes up to half,
    /// and leaves the rest to its caller.
    #[must_use]
    pub fn with_memory(self, memory: u64) -> Self {
        Self { pool: MemoryPool::new(memory), memory, ..self }
    }

    /// A context with a smaller budget, in bytes, that reserves from the same pool.
    #[must_use]
    pub fn with_share(&self, memory: u64) -> Self {
        Self { memory, ..self.clone() }
    }

    /// Sets how logged warnings spell a remedy. See [`Message::spell`].
    #[must_use]
    pub fn with_spelling(self, spelling: fn(&Remedy) -> Option<String>) -> Self {
        Self { spelling, ..self }
    }

    /// Makes upserts use the key index at any size, with only four different hashes. This is for
    /// tests.
    #[cfg(feature = "internal")]
    #[must_use]
    pub fn with_key_collisions(self) -> Self {
        Self { forces_key_collisions: true, ..self }
    }

    pub(crate) fn forces_key_collisions(&self) -> bool {
        self.forces_key_collisions
    }

    /// The memory budget, in bytes.
    pub fn memory(&self) -> u64 {
        self.memory
    }

    /// The pool from which decoders, scans and writers reserve.
    pub fn pool(&self) -> &MemoryPool {
        &self.pool
    }

    pub(crate) fn warn(&self, warning: &Message) {
        tracing::warn!("{}", warning.spell(self.spelling));
    }

    /// The host.
    pub fn host(&self) -> &dyn Host {
        &*self.host
    }

    /// Starts `job` on the host at once, and gives its result when it is done.
    pub fn run<T, F>(&self, job: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        self.host.spawn(Box::new(move || {
            if !sender.is_canceled() {
                let _ = sender.send(job());
            }
        }));
        async {
            receiver.await.unwrap_or_else(|_| Err(Error::internal("a worker stopped unexpectedly")))
        }
    }

    pub(crate) fn uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.host.random().to_le_bytes()).into_uuid()
    }
}

/// A deterministic host for tests: work runs at once, spills stay in memory, and time passes only
/// by being read or slept through.
#[derive(Debug)]
pub struct InlineHost {
    now_ms: AtomicI64,
    seed: u64,
    draws: AtomicU64,
}

impl InlineHost {
    /// A host whose clock starts at `now_ms`. Writers of one table need different seeds.
    pub fn new(now_ms: i64, seed: u64) -> Self {
        Self { now_ms: now_ms.into(), seed, draws: 0.into() }
    }
}

impl Host for InlineHost {
    fn now_ms(&self) -> i64 {
        self.now_ms.fetch_add(1, Ordering::Relaxed)
    }

    fn random(&self) -> u128 {
        let hasher = foldhash::quality::FixedState::default();
        let half =
            || u128::from(hasher.hash_one((self.seed, self.draws.fetch_add(1, Ordering::Relaxed))));
        half() << 64 | half()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.now_ms.fetch_add(duration.as_millis() as i64, Ordering::Relaxed);
        Box::pin(async {})
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }

    fn parallelism(&self) -> usize {
        1
    }

    fn spill_file(&self) -> std::io::Result<Box<dyn SpillFile>> {
        Ok(Box::new(std::io::Cursor::new(Vec::new())))
    }
}
