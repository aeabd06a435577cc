//! Finds the columns of a source in its records.

use std::sync::Arc;
use std::time::Duration;

use calve_core::iceberg::spec::{NestedFieldRef, PrimitiveType, Schema, Type};
use calve_core::schema::{find_field, new_schema, without_nanos};
use calve_core::{Error, Result};
use calve_decode::{Inference, Inferred, Options, with_constants, with_stated_types};
use futures::{StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;

use crate::RawBatch;
use crate::batch::CHUNK_BYTES;
use crate::format::OnBadRecord;
use crate::input::Input;
use crate::source::{Purpose, ReadRequest, SourceEvent, SourceLink, SourceStream};

/// How much of an input that cannot be read twice is held back to infer from.
const STREAM_SAMPLE_BYTES: usize = 4 << 20;

const MAX_SAMPLE_TIME: Duration = Duration::from_secs(2);

/// The columns of a source.
#[derive(Clone)]
pub(crate) enum SourceColumns {
    /// The user or the input has declared the columns.
    Declared(Schema),
    Inferred(Inferred),
}

impl SourceColumns {
    pub fn schema(&self) -> &Schema {
        match self {
            Self::Declared(schema) => schema,
            Self::Inferred(inferred) => inferred.schema(),
        }
    }

    /// Makes each inferred column text that is text in `table`, where `1.10` is not `1.1`.
    pub fn keeping_text_of(&self, table: Option<&Schema>) -> Result<Self> {
        let (Self::Inferred(inferred), Some(table)) = (self, table) else {
            return Ok(self.clone());
        };
        let text = Type::Primitive(PrimitiveType::String);
        let columns = table.as_struct().fields();
        let mut fields = inferred.schema().as_struct().fields().to_vec();
        for field in fields.iter_mut().filter(|field| field.field_type.is_primitive()) {
            let index = find_field(columns.iter().map(|column| column.name.as_str()), &field.name);
            if index.is_some_and(|index| *columns[index].field_type == text) {
                *Arc::make_mut(field).field_type = text.clone();
            }
        }
        Ok(Self::Inferred(inferred.clone().with_schema(new_schema(&fields)?)))
    }
}

/// What the start of a source shows.
pub(crate) struct Sample {
    pub columns: SourceColumns,
    /// The fields of the messages' keys, if the records are change events.
    pub key_fields: Option<Vec<String>>,
}

/// Looks at the start of `source`, and puts back what it has taken. A stream is given half a commit
/// interval from its first record to show more. If the start shows no columns, they are `known`.
pub(crate) async fn sample(
    source: &mut SourceStream,
    bad: OnBadRecord,
    known: Option<Schema>,
) -> Result<Sample> {
    let link = source.link.clone();
    let mut sampler = Sampler::new(&link, bad);
    let mut taken = Vec::new();
    while sampler.wants_more() {
        let next = match sampler.deadline() {
            Some(deadline) => {
                let timeout =
                    link.input.context.host().sleep(deadline.saturating_sub(link.input.now()));
                tokio::select! { biased; event = source.next() => event, () = timeout => None }
            }
            None => source.next().await,
        };
        let Some(event) = next else { break };
        let is_last = match &event {
            Ok(SourceEvent::Batch(batch)) => sampler.add(batch).map(|()| false)?,
            // A source that has asked for a commit sends no more until it is answered.
            Ok(SourceEvent::Commit { .. }) => true,
            Ok(_) => false,
            // These records cannot be read again, so they are committed before the job fails.
            Err(error) if link.input.is_stream() && !link.input.capabilities.can_replay => {
                sampler.first_error.get_or_insert(error.clone());
                true
            }
            Err(error) => return Err(error.clone()),
        };
        taken.push(event);
        if is_last {
            break;
        }
    }
    source.put_back(taken);
    let known = known.map(|it| Sample { columns: SourceColumns::Declared(it), key_fields: None });
    sampler.finish().or_else(|error| known.ok_or(error))
}

struct Sampler<'a> {
    link: &'a SourceLink,
    bad: OnBadRecord,
    inference: Inference,
    declared: Option<Vec<NestedFieldRef>>,
    key_fields: Option<Vec<String>>,
    bytes: usize,
    deadline: Option<Duration>,
    first_error: Option<Error>,
}

impl<'a> Sampler<'a> {
    fn new(link: &'a SourceLink, bad: OnBadRecord) -> Self {
        Self {
            link,
            bad,
            inference: Inference::default(),
            declared: None,
            key_fields: None,
            bytes: 0,
            deadline: None,
            first_error: None,
        }
    }

    fn wants_more(&self) -> bool {
        let can_restart = self.link.input.can_restart();
        let wanted = if can_restart { CHUNK_BYTES / 2 } else { STREAM_SAMPLE_BYTES };
        self.bytes < wanted && self.declared.is_none()
    }

    /// Dead letters and heartbeats show no columns, so the wait starts with the first good record.
    fn deadline(&mut self) -> Option<Duration> {
        let may_show_nothing =
            self.bad == OnBadRecord::Skip || self.link.input.format.has_changes();
        if may_show_nothing && self.inference.typed_fields(&self.link.request.options).is_empty() {
            self.deadline = None;
        }
        self.deadline
    }

    fn add(&mut self, batch: &RawBatch) -> Result<()> {
        let SourceLink { input, request, .. } = self.link;
        let decoder = input.decoders.of(batch);
        if let Some(columns) = decoder.declared_columns(batch).into_iter().next() {
            let has_nanos = request.options.has_nanosecond_types;
            let columns = columns.map(|all| if has_nanos { all } else { without_nanos(&all) })?;
            self.declared = Some(with_stated_types(&columns, &request.options));
            return Ok(());
        }
        let observation = match decoder.observe(batch, request, self.bad) {
            // A stream's bad record is reported when its turn comes, after the rows before it.
            Err(error) if input.is_stream() => {
                self.first_error.get_or_insert(error);
                decoder.observe(batch, request, OnBadRecord::Skip)?
            }
            other => other?,
        };
        self.inference.merge(observation.inference)?;
        self.declared = observation.embedded_columns.into_iter().next();
        self.key_fields = self.key_fields.take().or(observation.key_fields);
        if batch.has_records() {
            self.bytes += batch.size();
            let patience = input.commit_interval.map(|interval| MAX_SAMPLE_TIME.min(interval / 2));
            self.deadline = self.deadline.or(patience.map(|patience| input.now() + patience));
        }
        Ok(())
    }

    fn finish(self) -> Result<Sample> {
        let options = &self.link.request.options;
        let columns = match self.declared {
            Some(columns) => SourceColumns::Declared(with_constants(columns, options)?),
            None => {
                let inferred = self.inference.finish(options);
                SourceColumns::Inferred(
                    inferred.map_err(|error| self.first_error.unwrap_or(error))?,
                )
            }
        };
        Ok(Sample { columns, key_fields: self.key_fields })
    }
}

/// What every record of a bounded source shows. The records are read on all cores.
pub(crate) async fn infer_from_all(
    input: &Arc<Input>,
    options: &Options,
    bad: OnBadRecord,
    stop: &CancellationToken,
) -> Result<Inference> {
    let request = Arc::new(ReadRequest::new(Purpose::Sample, options));
    let source = SourceStream::start(input, request, stop);
    let link = source.link.clone();
    let observe = |event: Result<SourceEvent>| {
        let link = link.clone();
        input.context.run(move || {
            let SourceEvent::Batch(batch) = event? else { return Ok(Inference::default()) };
            Ok(link.input.decoders.of(&batch).observe(&batch, &link.request, bad)?.inference)
        })
    };
    let parts = source.map(observe).buffered(input.context.host().parallelism() + 1);
    parts.try_fold(Inference::default(), async |mut all, part| all.merge(part).map(|()| all)).await
}
