//! Starts the routing of batches on the host's workers, a bounded number of bytes ahead of the job.

use std::sync::{Arc, OnceLock};

use calve_core::{Error, Result};
use calve_table::Reservation;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;

use super::lane::Shared;
use super::router::Routed;
use super::spool::{InputKind, SpooledInput};
use crate::batch::{CHUNK_BYTES, DeclaredColumns, Payload};
use crate::source::{SourceEvent, SourceStream};

/// One step of the source, in the source's order.
pub(super) enum Step {
    /// A batch that is being routed, the input that it is from unless it is of messages, and the
    /// memory that it holds.
    Batch(BoxFuture<'static, Result<Routed>>, Option<Arc<SpooledInput>>, Reservation),
    Event(SourceEvent),
    Failed(Error),
}

/// Gives each input an id.
#[derive(Default)]
struct Inputs {
    last: Option<Arc<SpooledInput>>,
    last_id: u32,
    /// The Arrow schema of the last rows, which may change within a file.
    last_schema: Option<arrow_schema::SchemaRef>,
    declared: Option<DeclaredColumns>,
}

impl Inputs {
    fn of(&mut self, payload: &Payload) -> Option<Arc<SpooledInput>> {
        let last = self.last.as_ref().map(|last| &last.kind);
        let kind = match (payload, last) {
            (Payload::Text(chunk), Some(InputKind::Text(last))) if last.is_of_same_input(chunk) => {
                None
            }
            (Payload::Text(chunk), _) => {
                Some(InputKind::Text(chunk.with_records(Vec::new(), Vec::new())))
            }
            (Payload::Rows(batch), Some(InputKind::Rows { name, .. }))
                if *name == batch.input && self.last_schema == Some(batch.rows.schema()) =>
            {
                None
            }
            (Payload::Rows(batch), _) => {
                self.last_schema = Some(batch.rows.schema());
                let columns = batch.columns.clone().or_else(|| self.declared.clone());
                Some(InputKind::Rows { name: batch.input.clone(), columns })
            }
            (Payload::Columns(columns), _) => {
                (self.declared, self.last) = (Some(columns.clone()), None);
                return None;
            }
            _ => return None,
        };
        if let Some(kind) = kind {
            self.last_id = self.last_id.wrapping_add(1);
            self.last =
                Some(Arc::new(SpooledInput { id: self.last_id, kind, file: OnceLock::new() }));
        }
        self.last.clone()
    }
}

/// Runs until the source ends, or until nothing takes the steps.
pub(super) async fn run(
    shared: &Arc<Shared>,
    source: &mut SourceStream,
    steps: mpsc::Sender<Step>,
) -> Option<()> {
    let context = &shared.context;
    let memory = context.pool().share(context.memory() / 16);
    let mut inputs = Inputs::default();
    while let Some(event) = source.next().await {
        let raw = match event {
            Ok(SourceEvent::Batch(raw)) => raw,
            other => {
                steps.send(other.map_or_else(Step::Failed, Step::Event)).await.ok()?;
                continue;
            }
        };
        // The batch and its frames are held together.
        let reservation = memory.reserve((2 * raw.size()).max(CHUNK_BYTES / 16) as u64).await;
        let slot = steps.reserve().await.ok()?;
        let input = inputs.of(&raw.payload);
        let (id, shared, link) =
            (input.as_ref().map_or(0, |it| it.id), shared.clone(), source.link.clone());
        let routed = context.run(move || shared.router.split(raw, id, &link));
        slot.send(Step::Batch(routed.boxed(), input, reservation));
    }
    Some(())
}
