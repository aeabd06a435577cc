//! Finds the schema of a new table in its input.

use std::sync::Arc;
use std::time::Duration;

use calve_core::Result;
use calve_core::iceberg::spec::{PrimitiveType, Schema, Type};
use calve_core::schema::{find_field, new_schema};
use calve_decode::{Chunk, Inference, Inferred, with_constants};
use calve_table::Context;
use futures::{StreamExt, TryStreamExt};
use tokio::time::Instant;

use crate::Ingest;
use crate::read::{CHUNK_BYTES, Piece, Purpose, Reader};

/// How much of an input that cannot be read twice is held back to infer from.
const STREAM_SAMPLE_BYTES: usize = 4 << 20;

const LONGEST_SAMPLING: Duration = Duration::from_secs(2);

/// Where the columns of a new table came from.
#[derive(Clone)]
pub(crate) enum Found {
    /// The user or the input stated them.
    Stated(Schema),
    Inferred(Inferred),
}

impl Found {
    pub fn schema(&self) -> &Schema {
        match self {
            Found::Stated(schema) => schema,
            Found::Inferred(inferred) => inferred.schema(),
        }
    }

    /// With each inferred column left as text that is text in `table`, where `1.10` is not `1.1`.
    pub fn like(&self, table: Option<&Schema>) -> Result<Self> {
        let (Found::Inferred(inferred), Some(table)) = (self, table) else {
            return Ok(self.clone());
        };
        let (text, theirs) = (Type::Primitive(PrimitiveType::String), table.as_struct().fields());
        let mut fields = inferred.schema().as_struct().fields().to_vec();
        for field in fields.iter_mut().filter(|field| field.field_type.is_primitive()) {
            let at = find_field(theirs.iter().map(|own| own.name.as_str()), &field.name);
            if at.is_some_and(|at| *theirs[at].field_type == text) {
                *Arc::make_mut(field).field_type = text.clone();
            }
        }
        Ok(Found::Inferred(inferred.clone().with_schema(new_schema(&fields)?)))
    }
}

/// Infers from the start of the input, which is left in `reader`. A stream is given half a commit
/// interval from its first record to show more.
pub(crate) async fn from_start(job: &Ingest, reader: &mut Reader) -> Result<Found> {
    let wanted = if job.can_start_again() { CHUNK_BYTES / 2 } else { STREAM_SAMPLE_BYTES };
    let (mut seen, mut inference, mut bytes, mut deadline) =
        (Vec::new(), Inference::default(), 0, None);
    let (mut stated, mut first_fault) = (None, None);
    let has_nanos = job.options.has_nanosecond_types;
    while bytes < wanted && stated.is_none() {
        // Dead letters and heartbeats show no columns, so the wait starts with the first good record.
        deadline = deadline.filter(|_| {
            (job.dead_letters.is_none() && !job.is_debezium())
                || !inference.valued_fields(&job.options).is_empty()
        });
        let next = match deadline {
            Some(deadline) => {
                tokio::time::timeout_at(deadline, reader.next()).await.unwrap_or(None)
            }
            None => reader.next().await,
        };
        let Some(piece) = next.transpose()? else { break };
        if let Some(chunk) = piece.chunk() {
            // A stream's bad record is reported when its turn comes, after the rows before it.
            let observed = observe(job, chunk).or_else(|error| {
                first_fault.get_or_insert(error.clone());
                if job.interval().is_some() {
                    Inference::of_good_records(chunk, &job.options)
                } else {
                    Err(error)
                }
            });
            inference.merge(observed?)?;
            stated = chunk.stated_columns(has_nanos).into_iter().next();
            if chunk.has_records() {
                bytes += chunk.bytes().len();
                deadline = deadline.or(job
                    .interval()
                    .map(|interval| Instant::now() + (interval / 2).min(LONGEST_SAMPLING)));
            }
        } else if let Piece::Columns(columns) = &piece {
            stated = Some(columns.clone()?);
        }
        seen.push(Ok(piece));
    }
    reader.peeked = seen.into();
    match stated {
        Some(columns) => with_constants(columns, &job.options).map(Found::Stated),
        None => inference
            .finish(&job.options)
            .map(Found::Inferred)
            .map_err(|error| first_fault.unwrap_or(error)),
    }
}

fn observe(job: &Ingest, chunk: &Chunk) -> Result<Inference> {
    if job.dead_letters.is_some() {
        Inference::of_good_records(chunk, &job.options)
    } else {
        Inference::of(chunk, &job.options)
    }
}

/// What every record of the sources shows. They are read on all cores.
pub(crate) async fn of_everything(job: &Ingest, context: &Context) -> Result<Inference> {
    let reader = Reader::start(job, Purpose::Sample, None, context.memory())?;
    let pieces =
        futures::stream::unfold(reader, async |mut reader| Some((reader.next().await?, reader)));
    let shared = Arc::new(job.clone());
    let infer = |piece: Result<Piece>| {
        let job = shared.clone();
        context.run(move || {
            piece?.chunk().map_or(Ok(Inference::default()), |chunk| observe(&job, chunk))
        })
    };
    let parts = pieces.map(infer).buffered(context.host().parallelism() + 1);
    let whole = parts
        .try_fold(Inference::default(), async |mut whole, part| whole.merge(part).map(|()| whole))
        .await?;
    job.check_not_stopped().map(|()| whole)
}
