//! Decodes pieces on the host's threads, ahead of the writer by a bounded number of bytes.

use std::sync::Arc;

use calve_core::Result;
use calve_table::Context;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

use super::sift::{Plan, Sifted};
use crate::read::{CHUNK_BYTES, Piece, Reader};

/// A piece being decoded, and its share of the memory for such pieces.
pub(super) type Pending = (BoxFuture<'static, Result<Sifted>>, OwnedSemaphorePermit);

/// Starts the decoding of each piece, as memory allows.
pub(super) async fn feed(
    context: &Context,
    mut reader: Reader,
    plan: watch::Sender<Arc<Plan>>,
    out: mpsc::Sender<Pending>,
) {
    let allowed = (context.memory() / 8).min(u32::MAX.into()) as usize;
    let memory = Arc::new(Semaphore::new(allowed));
    while let Some(piece) = reader.next().await {
        let parts = match piece {
            Ok(Piece::Text(chunk)) => plan
                .borrow()
                .decoder
                .portions(chunk)
                .into_iter()
                .map(|part| Ok(Piece::Text(part)))
                .collect(),
            other => vec![other],
        };
        // A chunk is divided only if it grows greatly, so each part is counted as a large one.
        let least = if parts.len() > 1 { 8 * CHUNK_BYTES } else { CHUNK_BYTES / 16 };
        for part in parts {
            let size = (2 * part.as_ref().map_or(0, Piece::size)).max(least).min(allowed);
            let (Ok(share), Ok(slot)) =
                (memory.clone().acquire_many_owned(size as u32).await, out.reserve().await)
            else {
                return;
            };
            let plan = plan.borrow().clone();
            slot.send((context.run(move || Ok(plan.sift(part?))).boxed(), share));
        }
    }
}
