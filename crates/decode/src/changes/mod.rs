//! Input that deletes rows as well as adding them: Debezium's events, and Kafka's tombstones.
//!
//! Rows and deleted keys are copied into two buffers of plain JSON, which the JSON decoder reads.
//! The order of the changes is recorded separately, because the last change to a key must win.

mod chunks;
mod envelope;
pub(crate) mod events;
mod rewrite;
mod values;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::OnceLock;

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use calve_core::evolve::union;
use calve_core::iceberg::spec::{NestedFieldRef, Schema};
use calve_core::{Error, Result, Setting, message};
pub(crate) use chunks::for_each_schemaless_row;
use events::{Change, Event, SourceTable};
use rewrite::{KeyPart, KeyValue, Rewriter, find_key};

use crate::cell::Syntax;
use crate::chunk::Layout;
use crate::fault::{Fault, collect_or_first_fault};
use crate::{BadRecord, Chunk, Decoded, Decoder, Options, SchemaChange};

/// The keys that a chunk deletes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Deletes {
    /// The identifier columns of each deleted key.
    pub keys: RecordBatch,
    /// For each change in input order, whether it is a deleted key rather than a row.
    pub is_delete: Vec<bool>,
    /// For a chunk of messages, the index of the message that each key came from.
    pub messages: Vec<u32>,
}

/// The decoder for a schema's identifier fields, which is built on first use.
#[derive(Debug)]
pub(crate) struct LazyKeyDecoder(OnceLock<Result<Box<Decoder>>>);

impl LazyKeyDecoder {
    pub fn new(schema: &Schema, options: &Options) -> Result<Self> {
        let mut named = options.time_units.iter().filter_map(|unit| unit.column.as_deref());
        match named.find(|name| schema.field_by_name(name).is_none()) {
            Some(name) => Err(Error::invalid(format!("the table has no column {name:?}"))
                .located(Setting::TimeUnit)),
            None => Ok(Self(OnceLock::new())),
        }
    }

    fn get_or_build(&self, rows: &Decoder) -> Result<&Decoder> {
        let build = || {
            let holds_key = |field: &&NestedFieldRef| {
                let schema = Schema::builder().with_fields([(*field).clone()]).build();
                let mut ids = rows.table.identifier_field_ids();
                schema.is_ok_and(|schema| ids.any(|id| schema.field_by_id(id).is_some()))
            };
            let fields = rows.table.as_struct().fields().iter().filter(holds_key).cloned();
            let key = Schema::builder().with_fields(fields).build().map_err(Error::internal)?;
            let mut options = Options::clone(&rows.rules.options);
            options.time_units.clear();
            options.constants.retain(|(name, _)| {
                let column = rows.columns.find(name, true).map(|at| &rows.columns.nodes[at]);
                column.is_some_and(|column| key.field_by_name(&column.path).is_some())
            });
            Decoder::new(&key, &options).map(Box::new)
        };
        self.0.get_or_init(build).as_deref().map_err(Error::clone)
    }
}

/// The changes of one chunk so far.
struct Changes<'a> {
    text: &'a [u8],
    decoder: &'a Decoder,
    key: &'a Decoder,
    /// The positions of the key columns that come from the input, and are not constants.
    input_key_columns: Vec<usize>,
    rows: Rewriter<'a>,
    keys: Rewriter<'a>,
    is_delete: Vec<bool>,
    old_key: Vec<Option<KeyPart>>,
    new_key: Vec<Option<KeyPart>>,
    /// The last event schema that was found to need no change to the table.
    checked_schema: Option<Rc<envelope::Encoding>>,
    last_source: SourceTable,
    source_tables: BTreeSet<String>,
}

impl Decoder {
    pub(crate) fn decode_changes(&self, chunk: &Chunk) -> Result<Decoded, BadRecord> {
        let key = self.key_decoder.get_or_build(self).map_err(|error| chunk.reject_input(error))?;
        let is_debezium = matches!(*chunk.layout, Layout::Debezium);
        let rules = self.rules.for_chunk(chunk);
        let key_rules = key.rules.for_chunk(chunk);
        let mut source_tables = BTreeSet::new();
        let (rows, keys, row_messages, key_messages, is_delete) = chunk.read(|text| {
            let rewriter = || Rewriter::new(text, &self.rules.options, is_debezium);
            let mut changes = Changes {
                text,
                decoder: self,
                key,
                input_key_columns: key.input_columns().collect(),
                rows: rewriter(),
                keys: rewriter(),
                is_delete: Vec::new(),
                old_key: Vec::new(),
                new_key: Vec::new(),
                checked_schema: None,
                last_source: SourceTable::default(),
                source_tables: BTreeSet::new(),
            };
            let found = events::for_each(chunk, text, |event| changes.add_event(&event));
            let Changes { rows, keys, is_delete, .. } = changes;
            source_tables = changes.source_tables;
            // A bad value in an earlier event must be reported first, so the events before a fault
            // are converted anyway.
            let read = [
                rows.read(|json| self.read_json(json, &rules)),
                keys.read(|json| key.read_json(json, &key_rules)),
            ];
            let mut read = collect_or_first_fault(read.into_iter().chain(found.err().map(Err)))?;
            Ok((read.remove(0), read.remove(0), rows.messages, keys.messages, is_delete))
        })?;
        let reject = |error| chunk.reject_input(error);
        let keys = key.assemble(keys.columns, keys.starts.len()).map_err(reject)?;
        let mut deletes = Deletes { keys, is_delete, messages: key_messages };
        let mut decoded = if is_debezium {
            let batch = self.assemble(rows.columns, rows.starts.len()).map_err(reject)?;
            Decoded { batch, blank_rows: 0, messages: row_messages, deletes: None, source_tables }
        } else {
            let (mut decoded, kept) = chunk.without_tombstones(|live| self.decode(live))?;
            decoded.messages.iter_mut().for_each(|message| *message = kept[*message as usize]);
            let mut all = [&decoded.messages[..], &deletes.messages].concat();
            all.sort_unstable();
            deletes.is_delete = all.into_iter().map(|at| chunk.is_tombstone(at)).collect();
            decoded
        };
        decoded.deletes = Some(deletes).filter(|deletes| deletes.keys.num_rows() > 0);
        Ok(decoded)
    }
}

impl Changes<'_> {
    fn add_event(&mut self, event: &Event) -> Result<(), Fault> {
        let text = self.text;
        let columns = &self.key.columns;
        let names = |source: &SourceTable| source.parts().map(|part| part.raw(text));
        if event.source.table.is_some() && !names(&event.source).eq(names(&self.last_source)) {
            let parts = event.source.parts().map(|part| part.text(text, Syntax::Json));
            let name = parts.collect::<Result<Vec<_>, _>>()?.join(&b'.');
            self.source_tables.insert(String::from_utf8_lossy(&name).into_owned());
            self.last_source = event.source;
        }
        match event.change {
            Change::Upsert { before, after } => {
                self.check_evolution(event)?;
                if let Some(before) = before {
                    find_key(text, before, columns, &mut self.old_key)?;
                    find_key(text, after, columns, &mut self.new_key)?;
                    let value = |part: &Option<KeyPart>| {
                        part.as_ref().map(|part| &text[part.value.clone()])
                    };
                    let mut pairs = self
                        .input_key_columns
                        .iter()
                        .map(|at| (&self.old_key[*at], &self.new_key[*at]));
                    if self.missing_key_column().is_none()
                        && pairs.any(|(old_key, new_key)| value(old_key) != value(new_key))
                    {
                        self.delete_old_key(event)?;
                    }
                }
                self.rows.write_row(after, event.row_encoding(), &self.decoder.columns)?;
                self.rows.end_record(event.start, event.message);
                self.is_delete.push(false);
                return Ok(());
            }
            // The key is made of constants and of the message's own metadata.
            _ if self.input_key_columns.is_empty() => self.keys.write_key(std::iter::empty())?,
            Change::Delete { before } => {
                let hint =
                    "The source must send the key's columns. In PostgreSQL, see REPLICA IDENTITY.";
                let before = before.ok_or_else(|| {
                    Fault::new(event.start, "the delete has no \"before\"").with_advice(hint)
                })?;
                return self.delete(event, before, "the delete's \"before\"", hint);
            }
            Change::Tombstone(at) if text[at] == b'{' => {
                let hint = "The messages' keys must hold the columns of the table's key.";
                return self.delete(event, at, "the tombstone's key", hint);
            }
            _ if self.input_key_columns.len() > 1 => {
                let why = "the tombstone's key is not a JSON object, and the table's key has several columns";
                return Err(Fault::new(event.start, why));
            }
            Change::Tombstone(at) => {
                let node = &columns.nodes[self.input_key_columns[0]];
                let value = KeyValue { node, offset: at, encoding: event.row_encoding() };
                self.keys.write_key(std::iter::once(value))?;
            }
            Change::BareTombstone(ref span) => {
                if [&b"\0"[..], b"Struct{"]
                    .iter()
                    .any(|start| text[span.clone()].starts_with(start))
                {
                    return Err(Fault::new(
                        event.start,
                        "the tombstone's key is neither JSON nor a plain value",
                    )
                    .with_advice(message![
                        "Use Connect's JSON converter for keys, or pass ",
                        Setting::SchemaRegistry,
                        " for Avro."
                    ]));
                }
                self.keys.write_bare_key(&columns.nodes[self.input_key_columns[0]], span.clone());
            }
        }
        self.end_key(event);
        Ok(())
    }

    /// Requests schema evolution, if it is allowed and the event's schema has a new column or a
    /// wider type.
    fn check_evolution(&mut self, event: &Event) -> Result<(), Fault> {
        let is_checked = |schema| {
            self.checked_schema.as_ref().is_some_and(|checked| Rc::ptr_eq(checked, schema))
        };
        if !self.decoder.rules.options.evolve || event.schema.as_ref().is_none_or(is_checked) {
            return Ok(());
        }
        let table = &self.decoder.table;
        let stated = event.row_encoding().map(|row| row.columns(false)).unwrap_or_default();
        let stated = self.decoder.rules.options.column_names.resolve(table, &stated);
        let evolved = union(table, &stated, true, 0);
        if evolved.map_err(|e| Fault::from_error(event.start, e))?.as_struct() != table.as_struct()
        {
            let why = "the event's schema has a column that the table lacks, or a wider type";
            return Err(Fault::new(event.start, why).with_growth(Some(SchemaChange::Columns)));
        }
        self.checked_schema.clone_from(&event.schema);
        Ok(())
    }

    /// Returns the name of a key column that `old_key` lacks.
    fn missing_key_column(&self) -> Option<&str> {
        let column = self.input_key_columns.iter().find(|at| self.old_key[**at].is_none())?;
        Some(&self.key.columns.nodes[*column].path)
    }

    fn delete(&mut self, event: &Event, at: usize, what: &str, hint: &str) -> Result<(), Fault> {
        find_key(self.text, at, &self.key.columns, &mut self.old_key)?;
        match self.missing_key_column() {
            Some(name) => {
                Err(Fault::new(event.start, format!("{what} has no value for column {name:?}"))
                    .with_advice(hint))
            }
            None => self.delete_old_key(event),
        }
    }

    fn delete_old_key(&mut self, event: &Event) -> Result<(), Fault> {
        self.keys.write_key(self.input_key_columns.iter().filter_map(|column| {
            let KeyPart { name, value } = self.old_key[*column].as_ref()?;
            let encoding = event.row_encoding().and_then(|row| {
                row.field(&String::from_utf8_lossy(&name.text(self.text, Syntax::Json).ok()?), 0)
            });
            Some(KeyValue { node: &self.key.columns.nodes[*column], offset: value.start, encoding })
        }))?;
        self.end_key(event);
        Ok(())
    }

    fn end_key(&mut self, event: &Event) {
        self.keys.end_record(event.start, event.message);
        self.is_delete.push(true);
    }
}

impl Decoded {
    /// Concatenates the rows and the deletes of `parts`, in order. Returns `None` if there are no
    /// parts.
    pub fn concat(mut parts: Vec<Self>) -> Result<Option<Self>> {
        if parts.len() <= 1 {
            return Ok(parts.pop());
        }
        let concat = |batches: Vec<&RecordBatch>| {
            concat_batches(batches[0].schema_ref(), batches.iter().copied())
                .map_err(Error::internal)
        };
        let order = |part: &Self| match &part.deletes {
            Some(deletes) => deletes.is_delete.clone(),
            None => vec![false; part.batch.num_rows()],
        };
        let all = || parts.iter().filter_map(|part| part.deletes.as_ref());
        let deletes = all().next().map(|_| {
            concat(all().map(|deletes| &deletes.keys).collect()).map(|keys| Deletes {
                keys,
                is_delete: parts.iter().flat_map(order).collect(),
                messages: all().flat_map(|deletes| &deletes.messages).copied().collect(),
            })
        });
        Ok(Some(Self {
            batch: concat(parts.iter().map(|part| &part.batch).collect())?,
            blank_rows: parts.iter().map(|part| part.blank_rows).sum(),
            messages: parts.iter().flat_map(|part| &part.messages).copied().collect(),
            deletes: deletes.transpose()?,
            source_tables: parts.iter().flat_map(|part| &part.source_tables).cloned().collect(),
        }))
    }
}
