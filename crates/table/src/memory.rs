//! The one memory pool, from which decoders, scans, writers and the SQL engine reserve.
//!
//! The pool only counts bytes. A consumer that finds it full must give way: a reader waits, and a
//! writer flushes or spills. Each consumer can always make progress, even when the pool is full.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

/// A number of bytes that several consumers share. Clones are handles on the same pool.
#[derive(Clone, Debug)]
pub struct MemoryPool(Arc<Pool>);

#[derive(Debug)]
struct Pool {
    limit: u64,
    state: Mutex<State>,
    /// The pool that this one is a part of.
    parent: Option<MemoryPool>,
}

#[derive(Debug, Default)]
struct State {
    reserved: u64,
    /// The tasks to wake when bytes are released.
    waiters: Vec<Waker>,
}

/// Bytes that are reserved in a [`MemoryPool`] until this is dropped.
#[derive(Debug)]
pub struct Reservation {
    pool: MemoryPool,
    bytes: u64,
}

impl MemoryPool {
    /// A pool of `limit` bytes.
    pub fn new(limit: u64) -> Self {
        Self(Arc::new(Pool { limit, state: Mutex::default(), parent: None }))
    }

    /// A part of this pool for one consumer, who may reserve at most `limit` bytes.
    #[must_use]
    pub fn share(&self, limit: u64) -> Self {
        Self(Arc::new(Pool { limit, state: Mutex::default(), parent: Some(self.clone()) }))
    }

    pub(crate) fn limit(&self) -> u64 {
        self.0.limit
    }

    /// How many bytes are reserved.
    pub fn reserved(&self) -> u64 {
        self.0.state().reserved
    }

    /// How many more bytes fit, both here and in any pool that this one is a part of.
    pub fn available(&self) -> u64 {
        let free = self.chain().map(|pool| pool.limit.saturating_sub(pool.state().reserved));
        free.min().unwrap_or(0)
    }

    /// A reservation of no bytes yet.
    pub fn reservation(&self) -> Reservation {
        Reservation { pool: self.clone(), bytes: 0 }
    }

    /// Waits until `bytes` fit, or until nothing else is reserved in this share, and reserves them.
    /// A request for more than the limit reserves the limit.
    pub async fn reserve(&self, bytes: u64) -> Reservation {
        let bytes = bytes.min(self.0.limit);
        let fits = || bytes <= self.available() || self.reserved() == 0;
        std::future::poll_fn(|task| {
            if !fits() {
                // Every release reaches the root. The second check closes the race with one.
                let mut root = self.chain().last().unwrap_or(&self.0).state();
                if !root.waiters.iter().any(|waiter| waiter.will_wake(task.waker())) {
                    root.waiters.push(task.waker().clone());
                }
                drop(root);
                if !fits() {
                    return Poll::Pending;
                }
            }
            Poll::Ready(())
        })
        .await;
        let mut reservation = self.reservation();
        reservation.resize(bytes);
        reservation
    }

    fn chain(&self) -> impl Iterator<Item = &Pool> {
        std::iter::successors(Some(&*self.0), |pool| pool.parent.as_ref().map(|parent| &*parent.0))
    }
}

impl Pool {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reservation {
    /// How many bytes are reserved.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Records that the consumer now holds `bytes`, whether or not they fit.
    pub fn resize(&mut self, bytes: u64) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        for pool in self.pool.chain() {
            let mut state = pool.state();
            state.reserved = state.reserved - before + bytes;
            let waiters = if bytes < before { std::mem::take(&mut state.waiters) } else { vec![] };
            drop(state);
            waiters.into_iter().for_each(Waker::wake);
        }
    }

    /// How much a consumer that buffers may hold now: its `budget`, or what the others have left.
    /// It is at least a quarter of the budget, so that a full pool does not cause tiny files.
    pub(crate) fn allowance(&self, budget: usize) -> usize {
        let left = |pool: &Pool| pool.limit.saturating_sub(pool.state().reserved - self.bytes);
        let room = self.pool.chain().map(left).min().unwrap_or(0);
        usize::try_from(room).unwrap_or(usize::MAX).clamp(budget / 4, budget)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::executor::block_on;

    use super::*;

    #[test]
    fn a_reader_waits_for_its_own_share_and_for_the_whole_pool() {
        let pool = MemoryPool::new(100);
        let reader = pool.share(50);
        let first = block_on(reader.reserve(30));
        assert!(reader.reserve(21).now_or_never().is_none());

        let mut writer = pool.reservation();
        writer.resize(65);
        let mut second = Box::pin(reader.reserve(20));
        assert!((&mut second).now_or_never().is_none());
        let release = async { writer.resize(50) };
        let (second, ()) = block_on(futures::future::join(second, release));
        assert_eq!((pool.reserved(), reader.reserved()), (100, 50));
        drop((first, second, writer));
        assert_eq!(pool.reserved(), 0);
    }

    #[test]
    fn a_full_pool_starves_no_one() {
        let pool = MemoryPool::new(100);
        let (mut engine, writer) = (pool.reservation(), pool.reservation());
        assert_eq!(writer.allowance(40), 40);
        engine.resize(80);
        assert_eq!(writer.allowance(40), 20);
        engine.resize(150);
        assert_eq!(writer.allowance(40), 10);
        assert_eq!(pool.share(50).reserve(70).now_or_never().unwrap().bytes(), 50);
    }
}
