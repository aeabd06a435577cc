//! Memory that the blocks of a scan take in their order, so that the one being read never waits.

use futures::channel::{mpsc, oneshot};
use futures::{FutureExt, StreamExt};

pub(super) struct Budget {
    limit: u64,
    held: u64,
    sender: mpsc::UnboundedSender<u64>,
    freed: mpsc::UnboundedReceiver<u64>,
}

/// Some bytes of a budget. Dropping it gives them back.
pub(super) struct Share(u64, mpsc::UnboundedSender<u64>);

impl Drop for Share {
    fn drop(&mut self) {
        let _ = self.1.unbounded_send(self.0);
    }
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        let (sender, freed) = mpsc::unbounded();
        Self { limit, held: 0, sender, freed }
    }

    /// Waits until `bytes` fit beside the shares that were taken before, or would be alone.
    pub async fn take(&mut self, bytes: u64) -> Share {
        while let Some(Some(freed)) = self.freed.next().now_or_never() {
            self.held -= freed;
        }
        let bytes = bytes.min(self.limit);
        while self.held + bytes > self.limit {
            self.held -= self.freed.next().await.unwrap_or(self.held);
        }
        self.held += bytes;
        Share(bytes, self.sender.clone())
    }

    /// Turns to take a share, for those who learn how much they need in no set order.
    pub fn turns(self) -> impl Iterator<Item = Turn> {
        let (limit, (first, mut earlier)) = (self.limit, oneshot::channel());
        let _ = first.send(self);
        std::iter::repeat_with(move || {
            let (later, next) = oneshot::channel();
            Turn { earlier: std::mem::replace(&mut earlier, next), later, limit }
        })
    }
}

/// A place in the queue for a budget, which each hands on to the next.
pub(super) struct Turn {
    earlier: oneshot::Receiver<Budget>,
    later: oneshot::Sender<Budget>,
    limit: u64,
}

impl Turn {
    pub async fn take(self, bytes: u64) -> Share {
        // The budget is lost only with a block that has failed, which ends the scan.
        let mut budget = self.earlier.await.unwrap_or_else(|_| Budget::new(self.limit));
        let share = budget.take(bytes).await;
        let _ = self.later.send(budget);
        share
    }
}
