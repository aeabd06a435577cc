//! Makes the blocks of a scan reserve memory in scan order, so that the block being read never
//! waits for a later one.

use futures::channel::oneshot;

use crate::{MemoryPool, Reservation};

/// A block's place in the queue for memory. Blocks learn how much they need in any order.
pub(super) struct Turn {
    pool: MemoryPool,
    /// Completes when the previous block has reserved its memory, or has failed.
    earlier: Option<oneshot::Receiver<()>>,
    _later: oneshot::Sender<()>,
}

/// The turns to reserve from `pool`, in order.
pub(super) fn turns(pool: MemoryPool) -> impl Iterator<Item = Turn> {
    let mut last = None;
    std::iter::repeat_with(move || {
        let (later, next) = oneshot::channel();
        Turn { pool: pool.clone(), earlier: last.replace(next), _later: later }
    })
}

impl Turn {
    pub async fn reserve(mut self, bytes: u64) -> Reservation {
        if let Some(earlier) = self.earlier.take() {
            let _ = earlier.await;
        }
        let reservation = self.pool.reserve(bytes).await;
        drop(self);
        reservation
    }
}
