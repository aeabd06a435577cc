//! Input that is read one record at a time: change events, tombstones and typed messages.
//!
//! Rows and deleted keys go into two sets of columns. The order of the changes is recorded
//! separately, because the last change to a key must win.

mod chunks;
mod decoded;
mod event;
mod keys;
mod placeholder;
mod records;
mod source;
mod source_json;

use std::collections::BTreeSet;

use calve_core::evolve::union;
use calve_core::text::same_bytes;
use calve_core::{Setting, message};
pub use chunks::MessageTypes;
pub use decoded::{Deletes, Dependent, HistoryEntry, Need, Origin};
pub(crate) use event::{Change, Event, MARKERS};
use keys::{KeyValues, Keys};
pub(crate) use records::for_each_event;
pub(crate) use source::Source;

use crate::chunk::Layout;
use crate::fault::Fault;
use crate::plan::Kind;
use crate::typed::{Columns, Place, TypeId, Value};
use crate::{BadRecord, Chunk, Decoded, Decoder, SchemaChange};

/// The changes of one chunk so far.
struct Changes<'a> {
    chunk: &'a Chunk,
    decoder: &'a Decoder,
    place: Place<'a>,
    rows: Columns<'a>,
    keys: Keys<'a>,
    /// See [`Keys::is_within`].
    is_source_key: Option<bool>,
    old_key: KeyValues,
    new_key: KeyValues,
    /// The writers' types that were found to need no change to the table, the last one first.
    checked: Vec<(u64, TypeId)>,
    last_source: [Vec<u8>; 4],
    /// An offset in the chunk, and its line.
    last_line: (usize, u64),
    is_delete: Vec<bool>,
    row_messages: Vec<u32>,
    key_messages: Vec<u32>,
    origins: Vec<Origin>,
    dependents: Vec<Dependent>,
    history: Vec<HistoryEntry>,
    source_tables: BTreeSet<String>,
    truncate: Option<Origin>,
}

impl Decoder {
    /// Decodes the events of `chunk`. Unless it `reads_rows`, the rows are decoded as any text is.
    pub(crate) fn decode_changes(
        &self,
        chunk: &Chunk,
        reads_rows: bool,
    ) -> Result<Decoded, BadRecord> {
        let rules = self.rules.for_chunk(chunk);
        let place = Place {
            rules: &rules,
            offset: 0,
            is_debezium: matches!(*chunk.layout, Layout::Debezium),
        };
        let decoded = chunk.read(|text| {
            let mut changes = Changes::new(chunk, self, place, reads_rows);
            for_each_event(chunk, text, &self.columns.fields, reads_rows, &mut |event| {
                changes.add(event)
            })?;
            changes.finish()
        })?;
        let Some(mut deletes) = decoded.deletes.as_ref().filter(|_| !reads_rows).cloned() else {
            return Ok(decoded);
        };
        let (mut rows, kept) = chunk.without_tombstones(|live| self.decode(live))?;
        rows.messages.iter_mut().for_each(|message| *message = kept[*message as usize]);
        let mut all = [&rows.messages[..], &deletes.messages].concat();
        all.sort_unstable();
        deletes.is_delete = all.into_iter().map(|at| chunk.is_tombstone(at)).collect();
        Ok(Decoded { deletes: Some(deletes), ..rows })
    }
}

fn origin(event: &Event<'_>) -> Origin {
    Origin { id: event.source.origin(), time_us: event.source.time_us() }
}

impl<'a> Changes<'a> {
    fn new(chunk: &'a Chunk, decoder: &'a Decoder, place: Place<'a>, reads_rows: bool) -> Self {
        let capacity = chunk.message_ends.as_ref().filter(|_| reads_rows).map_or(0, Vec::len);
        let keys = Keys::new(decoder);
        Self {
            chunk,
            decoder,
            place,
            rows: Columns::some_of(&decoder.columns, "", capacity, |at| !decoder.is_constant(at)),
            is_source_key: keys.is_within(chunk.source_key.as_deref()),
            keys,
            old_key: KeyValues::default(),
            new_key: KeyValues::default(),
            checked: Vec::new(),
            last_source: Default::default(),
            last_line: (0, chunk.first_line),
            is_delete: Vec::with_capacity(capacity),
            row_messages: Vec::with_capacity(capacity),
            key_messages: Vec::new(),
            origins: Vec::new(),
            dependents: Vec::new(),
            history: Vec::new(),
            source_tables: BTreeSet::new(),
            truncate: None,
        }
    }

    #[inline]
    fn add(&mut self, event: &Event<'_>) -> Result<(), Fault> {
        self.place.offset = event.start;
        let Change::Row(row) = &event.change else { return self.add_change(event) };
        self.check_evolution(row)?;
        let place = &self.place;
        self.rows.push_record(
            row,
            place,
            |_| false,
            |_, column, value| column.push(value, place),
        )?;
        self.end_row(event);
        Ok(())
    }

    #[inline]
    fn end_row(&mut self, event: &Event<'_>) {
        self.row_messages.extend(event.message);
        self.is_delete.push(false);
    }

    fn add_change(&mut self, event: &Event<'_>) -> Result<(), Fault> {
        let names = &event.source.names;
        let is_last = || names.iter().zip(&self.last_source).all(|(a, b)| same_bytes(a, b));
        if !event.source.table().is_empty() && !is_last() {
            let parts = Vec::from_iter(names.iter().filter(|it| !it.is_empty()).map(Vec::as_slice));
            self.source_tables.insert(String::from_utf8_lossy(&parts.join(&b'.')).into_owned());
            self.last_source.clone_from(names);
        }
        let keeps_history = self.place.rules.options.keeps_history;
        match event.change {
            Change::Row(_) => Ok(()),
            Change::Tombstone(_) if keeps_history => Ok(()),
            Change::Upsert { op, after, .. } if keeps_history => {
                self.add_to_history(event, op, Some(after))
            }
            Change::Delete { before } if keeps_history => {
                self.add_to_history(event, Some(b'd'), before)
            }
            Change::Truncate if keeps_history => self.add_to_history(event, Some(b't'), None),
            Change::Upsert { op, before, after } => self.upsert(event, op, before, &after),
            Change::Truncate => {
                // The fault has the chunk cut, until the truncate is a chunk of its own.
                let around = [&self.chunk.bytes[..event.start], &self.chunk.bytes[event.end..]];
                let is_one_message =
                    self.chunk.message_ends.as_ref().is_some_and(|ends| ends.len() == 1);
                if !around[1].trim_ascii().is_empty()
                    || !(is_one_message || around[0].trim_ascii().is_empty())
                {
                    return Err(Fault::new(
                        0,
                        "a truncate shares its line or its message with another event",
                    ));
                }
                self.truncate = Some(origin(event));
                Ok(())
            }
            // The key is made of constants and of the message's own metadata.
            _ if self.keys.input.is_empty() => {
                self.keys.columns.end_row(0).map(|()| self.end_key(event, origin(event)))
            }
            Change::Delete { before } => {
                let hint =
                    "The source must send the key's columns. In PostgreSQL, see REPLICA IDENTITY.";
                let before = before.ok_or_else(|| {
                    Fault::new(0, "the delete has no \"before\"").with_advice(hint)
                })?;
                self.read_old_key(&before, "the delete's \"before\"", hint)?;
                self.delete_old_key(event, &before, origin(event))
            }
            Change::Tombstone(key) => {
                match self.keys.input[..] {
                    _ if key.is_object() => {
                        let hint = "The messages' keys must hold the columns of the table's key.";
                        self.read_old_key(&key, "the tombstone's key", hint)?;
                        self.keys.columns.push_projection(&key, &self.place)?;
                    }
                    [only] => self.keys.columns.push_one(only, &key, &self.place)?,
                    _ => {
                        return Err(Fault::new(
                            0,
                            "the tombstone's key is not a JSON object, and the table's key has several columns",
                        ));
                    }
                }
                self.end_key(event, Origin::default());
                Ok(())
            }
        }
    }

    fn upsert(
        &mut self,
        event: &Event<'_>,
        op: Option<u8>,
        before: Option<Value<'_>>,
        after: &Value<'_>,
    ) -> Result<(), Fault> {
        let mut moved_by = (op != Some(b'u')).then_some(None);
        let mut is_old_key_known = op != Some(b'u') && op.is_some();
        if let Some(before) = &before {
            self.keys.read(before, &self.place, &mut self.old_key)?;
            self.keys.read(after, &self.place, &mut self.new_key)?;
            is_old_key_known = self.keys.missing(&self.old_key).is_none();
            if is_old_key_known && self.old_key.texts != self.new_key.texts {
                let origin = origin(event);
                self.delete_old_key(event, before, origin)?;
                moved_by = Some(Some(origin.id));
            }
        }
        if let (Some(false), Some(b'u'), false) = (self.is_source_key, op, is_old_key_known) {
            return Err(keys::other_key(self.chunk.source_key.as_deref().unwrap_or_default()));
        }
        let may_hide =
            before.is_none() && matches!(op, Some(b'u') | None) && !event.source.sends_whole_rows;
        let columns = self.push_row(after, op, may_hide)?;
        if let Some(name) = columns.iter().find(|it| {
            self.keys.input.iter().any(|at| self.decoder.columns.fields[*at].name == **it)
        }) {
            return Err(
                Fault::new(0, "the event has a placeholder in place of its key").in_column(name)
            );
        }
        if !columns.is_empty() {
            let has_moved = op == Some(b'c') || moved_by.flatten().is_some();
            let moved_by = moved_by.map(|id| id.unwrap_or_else(|| event.source.origin()));
            self.depend(event, self.rows.len() - 1, Need::Values { columns, moved_by, has_moved });
        }
        self.end_row(event);
        Ok(())
    }

    /// Appends the row of an event, and returns the names of the columns that have placeholders. If
    /// it `may_hide` unchanged values, a null may stand for one.
    fn push_row(
        &mut self,
        row: &Value<'_>,
        op: Option<u8>,
        may_hide: bool,
    ) -> Result<Vec<String>, Fault> {
        use calve_core::iceberg::spec::PrimitiveType as T;
        self.check_evolution(row)?;
        let (place, nodes, mut unchanged) = (&self.place, &self.decoder.columns.nodes, Vec::new());
        self.rows.push_record(row, place, |name| MARKERS.contains(&name), |at, column, value| {
            let node = &nodes[at];
            // A snapshot has every value, even one that looks like the placeholder.
            if op != Some(b'r') && placeholder::is_placeholder(value) {
                unchanged.push(node.field.name().clone());
                column.push_filler();
                return Ok(());
            }
            if may_hide && value.is_null() && placeholder::is_sent_as_null(node) {
                place.rules.notes.add(&format!("null in {}", node.path), || {
                    format!("an update with no \"before\" sets column {:?} to null, which is also how Debezium sends a large value of this type that did not change; set REPLICA IDENTITY FULL on the source table", node.path).into()
                });
            }
            // A partial `before` fills even a UUID with an empty string.
            let takes_any_text = matches!(node.kind, Kind::Leaf(T::String | T::Binary));
            if op == Some(b'd') && !takes_any_text && value.text().is_some_and(|text| text.is_empty()) {
                return column.push_null();
            }
            column.push(value, place)
        })?;
        Ok(unchanged)
    }

    fn add_to_history(
        &mut self,
        event: &Event<'_>,
        op: Option<u8>,
        row: Option<Value<'_>>,
    ) -> Result<(), Fault> {
        let unchanged = match row {
            Some(row) => self.push_row(&row, op, false)?,
            None => self.rows.end_row(0).map(|()| Vec::new())?,
        };
        let (time_us, position) = (event.source.time_us(), event.source.position());
        self.history.push(HistoryEntry { op: op.map(char::from), time_us, position, unchanged });
        self.end_row(event);
        Ok(())
    }

    /// Requests schema evolution, if it is allowed and the type of `row` has a new column or a wider one.
    #[inline]
    fn check_evolution(&mut self, row: &Value<'_>) -> Result<(), Fault> {
        let (options, ty) = (&self.place.rules.options, (row.schema.id, row.ty));
        if !options.evolve || self.checked.contains(&ty) || chunks::is_untyped(row) {
            return Ok(());
        }
        let table = &self.decoder.table;
        let stated =
            chunks::columns_of(row, &self.decoder.columns.fields, self.place.is_debezium, options);
        let evolved = union(table, &options.column_names.resolve(table, &stated), true, 0);
        if evolved.map_err(|error| Fault::from_error(0, error))?.as_struct() != table.as_struct() {
            row.walk(&mut |_, _| Ok(()))?;
            let why = "the record's schema has a column that the table lacks, or a wider type";
            return Err(Fault::new(0, why).with_growth(Some(SchemaChange::Columns)));
        }
        self.checked.push(ty);
        Ok(())
    }

    fn read_old_key(&mut self, row: &Value<'_>, what: &str, hint: &str) -> Result<(), Fault> {
        self.keys.read(row, &self.place, &mut self.old_key)?;
        let Some(name) = self.keys.missing(&self.old_key) else { return Ok(()) };
        let fault =
            Fault::new(0, format!("{what} has no value for column {name:?}")).with_advice(hint);
        Err(match self.chunk.source_key.as_ref().filter(|_| self.is_source_key == Some(false)) {
            Some(key) => fault.with_advice(message![
                "The source's own key is ",
                Setting::Key.to(key.join(",")),
                "."
            ]),
            None => fault,
        })
    }

    /// Deletes the key in `before`. Where that may be partial, and the key not the source's own, a
    /// filler would name another row.
    fn delete_old_key(
        &mut self,
        event: &Event<'_>,
        before: &Value<'_>,
        origin: Origin,
    ) -> Result<(), Fault> {
        self.keys.columns.push_projection(before, &self.place)?;
        let doubtful = self.old_key.doubtful;
        // A column's default is a filler too, and only the source's key is sure to have none.
        if self.is_source_key.map_or(doubtful > 0, |is_source_key| !is_source_key)
            && !event.source.sends_whole_rows
            && let Some(values) = self.keys.evidence(before, &self.place)?
        {
            let is_other_key = self.is_source_key.is_some();
            let needs_row = doubtful == self.keys.input.len() || (is_other_key && doubtful > 0);
            let starts_update = matches!(event.change, Change::Upsert { .. });
            let need = Need::Match { values, needs_row, starts_update };
            self.depend(event, self.keys.columns.len() - 1, need);
        }
        self.end_key(event, origin);
        Ok(())
    }

    fn end_key(&mut self, event: &Event<'_>, origin: Origin) {
        self.key_messages.extend(event.message);
        self.origins.push(origin);
        self.is_delete.push(true);
    }

    fn depend(&mut self, event: &Event<'_>, index: usize, need: Need) {
        let (position, bytes) = match event.message {
            Some(message) => (message.into(), Vec::new()),
            None => {
                self.last_line =
                    (event.start, self.chunk.position_after(self.last_line, event.start));
                (self.last_line.1, self.chunk.bytes[event.start..event.end].to_vec())
            }
        };
        self.dependents.push(Dependent { index, need, position, bytes });
    }

    fn finish(self) -> Result<Decoded, Fault> {
        let count = self.rows.len();
        let columns = self.rows.finish(self.place.rules)?;
        let batch = self.decoder.assemble(columns, count).map_err(|it| Fault::from_error(0, it))?;
        let (keys, is_delete) = (self.keys.finish(&self.place)?, self.is_delete);
        let deletes =
            Deletes { keys, is_delete, messages: self.key_messages, origins: self.origins };
        Ok(Decoded {
            messages: self.row_messages,
            deletes: Some(deletes).filter(|deletes| deletes.keys.num_rows() > 0),
            dependents: self.dependents,
            history: self.history,
            source_tables: self.source_tables,
            truncate: self.truncate,
            ..Decoded::of(batch)
        })
    }
}
