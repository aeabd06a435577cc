//! Starts the decoding of batches on the host's workers, ahead of the sink by a bounded number of
//! bytes. When that memory is taken, the source is not read, which is the job's backpressure.

use std::sync::Arc;

use calve_core::{Error, Result};
use calve_table::{Context, Reservation};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};

use crate::batch::CHUNK_BYTES;
use crate::sink::{Plan, PreparedBatch};
use crate::source::{SourceEvent, SourceStream};

/// What is reserved for the smallest batch.
const MIN_BATCH_BYTES: usize = CHUNK_BYTES / 16;

/// A batch is split only if it grows greatly when it is decoded, so each part is counted as large.
const SPLIT_BATCH_BYTES: usize = 8 * CHUNK_BYTES;

/// One step of the source, in the source's order.
pub(super) enum Step {
    /// A batch that is being decoded, and the memory that it holds until it is written.
    Batch(BoxFuture<'static, Result<PreparedBatch>>, Reservation),
    /// Any event that is not a batch.
    Event(SourceEvent),
    Failed(Error),
}

/// Runs until the source ends, or until nothing takes the steps.
pub(super) async fn feed(
    context: &Context,
    source: &mut SourceStream,
    plan: watch::Receiver<Arc<Plan>>,
    steps: mpsc::Sender<Step>,
) -> Option<()> {
    let memory = context.pool().share(context.memory() / 8);
    while let Some(event) = source.next().await {
        let raw = match event {
            Ok(SourceEvent::Batch(raw)) => raw,
            other => {
                steps.send(other.map_or_else(Step::Failed, Step::Event)).await.ok()?;
                continue;
            }
        };
        let parts = plan.borrow().clone().target.split(raw);
        let min_bytes = if parts.len() > 1 { SPLIT_BATCH_BYTES } else { MIN_BATCH_BYTES };
        for part in parts {
            // The raw batch and its decoded rows are held together.
            let reservation = memory.reserve((2 * part.size()).max(min_bytes) as u64).await;
            let slot = steps.reserve().await.ok()?;
            let plan = plan.borrow().clone();
            let prepared = context.run(move || Ok(plan.prepare(part)));
            slot.send(Step::Batch(prepared.boxed(), reservation));
        }
    }
    Some(())
}
