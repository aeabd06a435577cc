//! Finds the table of each record, on the host's workers. A record's table depends on it alone.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use calve_core::iceberg::spec::Schema;
use calve_core::{Error, ErrorPlace, Result, Setting, message};
use calve_decode::{Label, LabeledRecord, Labels};
use calve_table::TableName;

use super::frame::{Frame, frames};
use super::template::Placeholder;
use super::{TableTemplate, typed};
use crate::batch::{MessageBatch, Payload, Position, RejectedRecord, RowBatch, headers};
use crate::job::Job;
use crate::source::SourceLink;
use crate::{Mode, Partition, RawBatch, RoutedSpec, lock};

/// Separates a record's values. It is in no text.
const SEPARATOR: u8 = 0xff;

/// How many spellings of a name there may be, on average over the tables that a job may have.
const ROUTES_PER_TABLE: usize = 16;

/// Some values of the placeholders, and the table that they name.
pub(super) struct Route {
    pub table: TableName,
    /// The values, as a JSON array.
    pub values: Arc<str>,
}

#[derive(Default)]
struct Routes {
    ids: foldhash::HashMap<Box<[u8]>, u32>,
    all: Vec<Arc<Route>>,
}

pub(super) struct Router {
    template: TableTemplate,
    labels: Labels,
    /// Names that no table may have or lie under.
    reserved: Vec<TableName>,
    max_tables: usize,
    continues_after_rejection: bool,
    skips_stray_tombstones: bool,
    /// Whether a column or a dead letter may need a message's time.
    keeps_times: bool,
    routes: RwLock<Routes>,
    partitions: Mutex<(BTreeMap<Partition, u32>, Vec<Partition>)>,
}

/// What has become of a batch.
pub(super) struct Routed {
    pub raw: RawBatch,
    /// The frames of all but messages.
    frames: Vec<u8>,
    /// The index of each routed message and whether it only deletes, and the id of each partition.
    messages: Vec<(u32, bool)>,
    places: Vec<u32>,
    /// The route of each frame.
    pub routes: Vec<u32>,
    pub record_count: usize,
    /// Without a dead-letter table, routing ends at the first.
    pub rejected: Vec<RejectedRecord>,
}

impl Routed {
    /// Calls `visit` with each frame, in the order of [`routes`](Self::routes).
    #[inline]
    pub fn for_each_frame(
        &self,
        router: &Router,
        mut visit: impl FnMut(&Frame<'_>) -> Result<()>,
    ) -> Result<()> {
        let Payload::Messages(batch) = &self.raw.payload else {
            return frames(&self.frames).try_for_each(|frame| visit(&frame));
        };
        self.messages.iter().zip(&self.routes).try_for_each(|((index, is_delete), route)| {
            let (index, message) = (*index as usize, batch.get(*index as usize));
            visit(&Frame {
                route: *route,
                place: self.places[batch.origins[index].partition as usize],
                position: message.offset,
                is_delete: *is_delete,
                value: message.value,
                key: message.key,
                timestamp_ms: message.timestamp_ms.filter(|_| router.keeps_times),
                headers: batch.headers(index),
            })
        })
    }

    /// The positions after the records that were routed or set aside, if the source has any there.
    pub fn positions(&self, router: &Router) -> Option<Vec<Position>> {
        self.raw.positions(self.rejected.first().filter(|_| !router.continues_after_rejection))
    }
}

pub(super) fn too_many_tables(limit: usize, name: &TableName) -> Error {
    Error::bad_input(format!("the records name more than {limit} tables, such as {name}"))
        .with_advice("Route by a value that has few values.")
        .with_advice(message!["Or raise ", Setting::MaxTables, "."])
}

/// Whether a tombstone that names no table is no loss. Debezium sends the delete event first.
pub(super) fn skips_stray_tombstones(job: &Job, spec: &RoutedSpec) -> bool {
    let mut modes = spec.settings.iter().filter_map(|settings| settings.mode);
    let never_upserts = spec.tables.mode.is_some_and(|mode| mode != Mode::Upsert)
        && modes.all(|mode| mode != Mode::Upsert);
    never_upserts || job.input.format.has_changes()
}

/// Whether `table` is `other` or lies under it. Some catalogs and file systems ignore case.
fn is_within(table: &TableName, other: &TableName) -> bool {
    let (levels, outer) = (table.levels(), other.levels());
    levels.len() >= outer.len() && levels.iter().zip(outer).all(|(a, b)| a.eq_ignore_ascii_case(b))
}

impl Router {
    pub fn new(job: &Job, spec: &RoutedSpec, reserved: Vec<TableName>) -> Result<Self> {
        let label = |placeholder: &Placeholder| match placeholder {
            Placeholder::Schema => Some(Label::SourceSchema),
            Placeholder::Table => Some(Label::SourceTable),
            Placeholder::Type => Some(Label::RecordType),
            Placeholder::Field(name) => Some(Label::Field(name.clone())),
            Placeholder::Topic | Placeholder::Header(_) => None,
        };
        let stated =
            job.input.stated_schema()?.map(|it| job.input.payload_schema(&it)).transpose()?;
        let constants = &job.input.options.constants;
        let columns = stated.map(|schema| {
            let names = schema.as_struct().fields().iter().map(|field| field.name.clone());
            names.filter(|name| constants.iter().all(|(constant, _)| constant != name)).collect()
        });
        Ok(Self {
            labels: Labels {
                wanted: spec.template.placeholders().filter_map(label).collect(),
                columns,
            },
            template: spec.template.clone(),
            reserved,
            max_tables: spec.max_tables,
            continues_after_rejection: spec.tables.dead_letters.is_some(),
            skips_stray_tombstones: skips_stray_tombstones(job, spec),
            keeps_times: job.input.keeps_envelopes
                || !job.input.source.metadata_columns().is_empty(),
            routes: RwLock::default(),
            partitions: Mutex::default(),
        })
    }

    /// Fails unless each field that routes change events is in the key of a table that has `schema`.
    /// Otherwise an update could leave the old row in another table, and a delete could name no table.
    pub fn check_key(&self, schema: &Schema) -> Result<()> {
        let is_outside_key = |name: &&str| {
            let field = schema.field_by_name(name).or(schema.field_by_name_case_insensitive(name));
            field.is_some_and(|field| schema.identifier_field_ids().all(|id| id != field.id))
        };
        let Some(name) = self.template.fields().find(is_outside_key) else { return Ok(()) };
        let why = format!(
            "change events are routed by {name:?}, which is not in the key, so a row could move to another table and stay in this one"
        );
        Err(Error::invalid(why).with_advice(message![
            "If every event has that field, add it to ",
            Setting::Key,
            "."
        ]))
    }

    fn routes(&self) -> RwLockReadGuard<'_, Routes> {
        self.routes.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn route(&self, id: u32) -> Arc<Route> {
        self.routes().all[id as usize].clone()
    }

    pub fn partition(&self, id: u32) -> Partition {
        lock(&self.partitions).1[id as usize].clone()
    }

    fn partition_ids(&self, messages: &MessageBatch) -> Vec<u32> {
        let (ids, all) = &mut *lock(&self.partitions);
        let mut id = |partition: &Partition| {
            *ids.entry(partition.clone()).or_insert_with(|| {
                all.push(partition.clone());
                all.len() as u32 - 1
            })
        };
        messages.partitions.iter().map(|(partition, _)| id(partition)).collect()
    }

    /// The id of a new route for the `joined` values. The inner error is the record's, and the outer
    /// one ends the job.
    #[cold]
    fn add_route(&self, joined: &[u8]) -> Result<Result<u32>> {
        let values = joined.split(|byte| *byte == SEPARATOR).skip(1).map(str::from_utf8);
        let values = values.collect::<Result<Vec<_>, _>>().ok();
        let Some(values) = values.filter(|all| all.len() == self.template.placeholders().count())
        else {
            return Ok(Err(Error::bad_input(
                "the value that names the record's table is not UTF-8",
            )));
        };
        let table = match self.template.name(&values) {
            Ok(table) if self.reserved.iter().any(|it| is_within(&table, it)) => {
                let why =
                    format!("the record names the table {table}, which the job keeps for itself");
                return Ok(Err(Error::bad_input(why)));
            }
            Ok(table) => table,
            Err(unusable) => return Ok(Err(unusable)),
        };
        let Routes { ids, all } = &mut *self.routes.write().unwrap_or_else(PoisonError::into_inner);
        if all.len() >= self.max_tables.saturating_mul(ROUTES_PER_TABLE).max(1 << 14) {
            return Err(too_many_tables(self.max_tables, &table));
        }
        let id = ids.entry(joined.into()).or_insert_with(|| {
            all.push(Arc::new(Route {
                table,
                values: serde_json::json!(values).to_string().into(),
            }));
            all.len() as u32 - 1
        });
        Ok(Ok(*id))
    }

    /// Routes the records of `raw`. `input` is the id of the input that they are from, unless they
    /// are messages.
    pub fn split(&self, raw: RawBatch, input: u32, link: &SourceLink) -> Result<Routed> {
        let (places, frames) = match &raw.payload {
            Payload::Messages(messages) => (self.partition_ids(messages), Vec::new()),
            _ => (Vec::new(), Vec::with_capacity(raw.size() + raw.size() / 4)),
        };
        let mut splitter = Splitter {
            router: self,
            routes: None,
            joined: Vec::new(),
            frames,
            taken: Vec::new(),
            messages: Vec::new(),
            record_count: 0,
            rejected: Vec::new(),
        };
        match &raw.payload {
            Payload::Rows(rows) => splitter.split_rows(rows, input)?,
            Payload::Text(_) | Payload::Messages(_) => splitter.split_bytes(&raw, input, link)?,
            Payload::Empty | Payload::Columns(_) | Payload::Rejected(_) => {}
        }
        let Splitter { frames, messages, taken: routes, record_count, rejected, .. } = splitter;
        Ok(Routed { raw, frames, messages, places, routes, record_count, rejected })
    }
}

/// The routing of one batch.
struct Splitter<'a> {
    router: &'a Router,
    /// The lock is held from one record to the next, until a record has a new route.
    routes: Option<RwLockReadGuard<'a, Routes>>,
    /// The values of the current record, each after a separator.
    joined: Vec<u8>,
    frames: Vec<u8>,
    /// The route of each frame.
    taken: Vec<u32>,
    messages: Vec<(u32, bool)>,
    record_count: usize,
    rejected: Vec<RejectedRecord>,
}

impl Splitter<'_> {
    /// The route of a record that has this `value` for each placeholder.
    #[inline]
    fn find<'v>(
        &mut self,
        mut value: impl FnMut(&Placeholder) -> Option<&'v [u8]>,
    ) -> Result<Result<u32>> {
        self.joined.clear();
        for placeholder in self.router.template.placeholders() {
            let Some(value) = value(placeholder) else {
                return Ok(Err(Error::bad_input(format!(
                    "the record has no value for {placeholder}"
                ))));
            };
            self.joined.push(SEPARATOR);
            self.joined.extend_from_slice(value);
        }
        let routes = self.routes.get_or_insert_with(|| self.router.routes());
        if let Some(id) = routes.ids.get(&self.joined[..]) {
            return Ok(Ok(*id));
        }
        self.routes = None;
        self.router.add_route(&self.joined)
    }

    /// Returns whether to go on.
    fn reject(&mut self, record: RejectedRecord) -> bool {
        self.rejected.push(record);
        self.router.continues_after_rejection
    }

    fn split_bytes(&mut self, raw: &RawBatch, input: u32, link: &SourceLink) -> Result<()> {
        let router = self.router;
        let mut failure = None;
        let mut visit = |record: Result<LabeledRecord<'_>, RejectedRecord>| {
            let rejected = match (record, &raw.payload) {
                (Err(rejected), _) => Ok(Some(rejected)),
                (Ok(record), Payload::Messages(messages)) => self.add_message(&record, messages),
                (Ok(record), Payload::Text(chunk)) => self.add_line(&record, input).map(|error| {
                    let place = ErrorPlace::Line {
                        input: chunk.source().to_owned(),
                        line: record.position,
                    };
                    Some(RejectedRecord::of_line(
                        chunk,
                        record.position,
                        record.bytes.to_vec(),
                        error?.located(place),
                    ))
                }),
                _ => Ok(None),
            };
            match rejected {
                Ok(rejected) => rejected.is_none_or(|record| self.reject(record)),
                Err(error) => failure.replace(error).is_some(),
            }
        };
        link.input.decoders.of(raw).label(raw, &link.request, &router.labels, &mut visit)?;
        failure.map_or(Ok(()), Err)
    }

    /// Returns why the record has no table, if it has none.
    fn add_line(&mut self, record: &LabeledRecord<'_>, place: u32) -> Result<Option<Error>> {
        let mut values = record.values.iter();
        let (position, is_delete, value) =
            (record.position as i64, record.is_delete, Some(record.bytes));
        let route = self.find(|_| values.next()?.as_deref())?;
        Ok(route
            .map(|route| {
                self.add(&Frame { route, place, position, is_delete, value, ..Frame::default() })
            })
            .err())
    }

    fn add_message(
        &mut self,
        record: &LabeledRecord<'_>,
        messages: &MessageBatch,
    ) -> Result<Option<RejectedRecord>> {
        let index = record.position as usize;
        let (topic, is_tombstone) =
            (&*messages.partition(index).topic, messages.is_tombstone(index));
        let mut values = record.values.iter();
        let route = self.find(|placeholder| match placeholder {
            Placeholder::Topic => Some(topic.as_bytes()),
            Placeholder::Header(name) => headers::last(messages.headers(index), name),
            // A tombstone does not say where it is from, but Debezium names its topics by that.
            Placeholder::Schema | Placeholder::Table if is_tombstone => {
                values.next();
                topic
                    .rsplit('.')
                    .nth(usize::from(*placeholder == Placeholder::Schema))
                    .map(str::as_bytes)
            }
            _ => values.next()?.as_deref(),
        })?;
        let route = match route {
            Ok(route) => route,
            Err(_) if is_tombstone && self.router.skips_stray_tombstones => return Ok(None),
            Err(error) if is_tombstone => {
                let advice = message!["Pass ", Setting::Mode.to("append"), " to skip tombstones."];
                return Ok(Some(messages.rejected(index, error.with_advice(advice))));
            }
            Err(error) => return Ok(Some(messages.rejected(index, error))),
        };
        self.taken.push(route);
        self.messages.push((index as u32, record.is_delete));
        self.record_count += 1;
        Ok(None)
    }

    #[inline]
    fn add(&mut self, frame: &Frame<'_>) {
        frame.write(&mut self.frames);
        self.taken.push(frame.route);
        self.record_count += 1;
    }

    fn split_rows(&mut self, batch: &RowBatch, place: u32) -> Result<()> {
        let texts = |label: &Label| match label {
            Label::Field(name) => typed::texts(batch, name),
            _ => Err(Error::bad_input("typed rows have no source table").at(&batch.input)),
        };
        let columns = self.router.labels.wanted.iter().map(texts).collect::<Result<Vec<_>>>()?;
        let mut by_route = BTreeMap::<u32, Vec<u64>>::new();
        for row in 0..batch.rows.num_rows() {
            let mut values = columns.iter().map(|column| column[row].as_deref().map(str::as_bytes));
            match self.find(|_| values.next()?)? {
                Ok(route) => by_route.entry(route).or_default().push(row as u64),
                Err(error) => {
                    let rejected = typed::reject(
                        &batch.rows.slice(row, 1),
                        &batch.input,
                        batch.number(row),
                        error,
                    )?;
                    if !self.reject(rejected) {
                        break;
                    }
                }
            }
        }
        for (route, indexes) in by_route {
            self.record_count += indexes.len();
            let value = typed::encode(batch, indexes)?;
            Frame { route, place, value: Some(&value), ..Frame::default() }.write(&mut self.frames);
            self.taken.push(route);
        }
        Ok(())
    }
}
