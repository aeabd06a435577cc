//! Input that deletes rows as well as adding them: Debezium's events, and Kafka's tombstones.
//!
//! Rows and deleted keys are copied out as two runs of plain JSON, which the usual decoder reads.
//! Their order is kept beside them, because the last change of a key must win.

mod chunks;
mod envelope;
mod events;
mod rewrite;
mod values;

use std::rc::Rc;
use std::sync::OnceLock;

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use calve_core::evolve::union;
use calve_core::iceberg::spec::{NestedFieldRef, Schema};
use calve_core::{Error, Result, Setting, message};
pub(crate) use chunks::rows_without_schema;
use events::{Change, Event};
use rewrite::{KeyPart, Rewriter, find_key};

use crate::cell::Syntax;
use crate::chunk::Layout;
use crate::fault::{Fault, all_or_first};
use crate::{BadRecord, Chunk, Decoded, Decoder, Growth, Options};

/// The keys that a chunk deletes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Deletes {
    /// The identifier columns of each.
    pub keys: RecordBatch,
    /// For each row and each key, in the order of the input, whether it is a key.
    pub is_delete: Vec<bool>,
    /// For a chunk of messages, the index of the message that each key came from.
    pub messages: Vec<u32>,
}

/// The decoder of a schema's keys, which is made when it is first needed.
#[derive(Debug)]
pub(crate) struct Keyed(OnceLock<Result<Box<Decoder>>>);

impl Keyed {
    pub fn new(schema: &Schema, options: &Options) -> Result<Self> {
        let mut named = options.time_units.iter().filter_map(|unit| unit.column.as_deref());
        match named.find(|name| schema.field_by_name(name).is_none()) {
            Some(name) => Err(Error::invalid(format!("the table has no column {name:?}"))
                .located(Setting::TimeUnit)),
            None => Ok(Self(OnceLock::new())),
        }
    }

    fn key_decoder(&self, whole: &Decoder) -> Result<&Decoder> {
        let build = || {
            let holds_key = |field: &&NestedFieldRef| {
                let own = Schema::builder().with_fields([(*field).clone()]).build();
                let mut ids = whole.table.identifier_field_ids();
                own.is_ok_and(|own| ids.any(|id| own.field_by_id(id).is_some()))
            };
            let fields = whole.table.as_struct().fields().iter().filter(holds_key).cloned();
            let key = Schema::builder().with_fields(fields).build().map_err(Error::internal)?;
            let mut options = Options::clone(&whole.rules.options);
            options.time_units.clear();
            options.constants.retain(|(name, _)| {
                let column = whole.columns.find(name, true).map(|at| &whole.columns.nodes[at]);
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
    /// The columns of the key that the input gives.
    given: Vec<usize>,
    rows: Rewriter<'a>,
    keys: Rewriter<'a>,
    is_delete: Vec<bool>,
    old: Vec<KeyPart>,
    new: Vec<KeyPart>,
    /// The last schema that the table was seen to have grown to.
    followed: Option<Rc<envelope::Encoding>>,
}

impl Decoder {
    pub(crate) fn decode_changes(&self, chunk: &Chunk) -> Result<Decoded, BadRecord> {
        let key = self.keyed.key_decoder(self).map_err(|error| chunk.refuse(error))?;
        let is_debezium = matches!(*chunk.layout, Layout::Debezium);
        let (rules, key_rules) = (self.rules.for_chunk(chunk), key.rules.for_chunk(chunk));
        let (rows, keys, messages, is_delete) = chunk.read(|text| {
            let rewriter = || Rewriter::new(text, &self.rules.options, is_debezium);
            let mut changes = Changes {
                text,
                decoder: self,
                key,
                given: key.input_columns().collect(),
                rows: rewriter(),
                keys: rewriter(),
                is_delete: Vec::new(),
                old: Vec::new(),
                new: Vec::new(),
                followed: None,
            };
            let found = events::for_each(chunk, text, |event| changes.take(&event));
            let Changes { rows, keys, is_delete, .. } = changes;
            // A bad value in an earlier event comes first, so what was found is converted anyway.
            let read = [
                rows.read(|json| self.read_json(json, &rules)),
                keys.read(|json| key.read_json(json, &key_rules)),
            ];
            let mut read = all_or_first(read.into_iter().chain(found.err().map(Err)))?;
            Ok((read.remove(0), read.remove(0), (rows.messages, keys.messages), is_delete))
        })?;
        let keys = key.assemble(keys.0, keys.1.len()).map_err(|error| chunk.refuse(error))?;
        let mut deletes = Deletes { keys, is_delete, messages: messages.1 };
        let mut decoded = if is_debezium {
            let batch = self.assemble(rows.0, rows.1.len()).map_err(|error| chunk.refuse(error))?;
            Decoded { batch, blank_rows: 0, messages: messages.0, deletes: None }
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
    fn take(&mut self, event: &Event) -> Result<(), Fault> {
        let (text, columns) = (self.text, &self.key.columns);
        match event.change {
            Change::Upsert { before, after } => {
                self.follow(event)?;
                if let Some(before) = before {
                    find_key(text, before, columns, &mut self.old)?;
                    find_key(text, after, columns, &mut self.new)?;
                    let value = |part: &KeyPart| part.as_ref().map(|(_, at)| &text[at.clone()]);
                    let mut pairs = self.given.iter().map(|at| (&self.old[*at], &self.new[*at]));
                    if self.missing().is_none() && pairs.any(|(old, new)| value(old) != value(new))
                    {
                        self.delete_old(event)?;
                    }
                }
                self.rows.row(after, event.row_encoding(), &self.decoder.columns)?;
                self.rows.end(event.start, event.message);
                self.is_delete.push(false);
                return Ok(());
            }
            // The key is made of constants and of the message's own metadata.
            _ if self.given.is_empty() => self.keys.key(std::iter::empty())?,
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
            _ if self.given.len() > 1 => {
                let why = "the tombstone's key is not a JSON object, and the table's key has several columns";
                return Err(Fault::new(event.start, why));
            }
            Change::Tombstone(at) => {
                let part = (&columns.nodes[self.given[0]], at, event.row_encoding());
                self.keys.key(std::iter::once(part))?;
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
                self.keys.bare_key(&columns.nodes[self.given[0]], span.clone());
            }
        }
        self.end_key(event);
        Ok(())
    }

    /// Asks for the table to grow, if it may and the event's schema has more than it has.
    fn follow(&mut self, event: &Event) -> Result<(), Fault> {
        let is_followed =
            |schema| self.followed.as_ref().is_some_and(|own| Rc::ptr_eq(own, schema));
        if !self.decoder.rules.options.evolve || event.schema.as_ref().is_none_or(is_followed) {
            return Ok(());
        }
        let table = &self.decoder.table;
        let stated = event.row_encoding().map(|row| row.columns(false)).unwrap_or_default();
        let stated = self.decoder.rules.options.column_names.resolve(table, &stated);
        let grown = union(table, &stated, true, 0);
        if grown.map_err(|e| Fault::from_error(event.start, e))?.as_struct() != table.as_struct() {
            let why = "the event's schema has a column that the table lacks, or a wider type";
            return Err(Fault::new(event.start, why).asking(Some(Growth::Columns)));
        }
        self.followed.clone_from(&event.schema);
        Ok(())
    }

    /// A column of the key that `old` lacks.
    fn missing(&self) -> Option<&str> {
        let column = self.given.iter().find(|at| self.old[**at].is_none())?;
        Some(&self.key.columns.nodes[*column].path)
    }

    fn delete(&mut self, event: &Event, at: usize, what: &str, hint: &str) -> Result<(), Fault> {
        find_key(self.text, at, &self.key.columns, &mut self.old)?;
        match self.missing() {
            Some(name) => {
                Err(Fault::new(event.start, format!("{what} has no value for column {name:?}"))
                    .with_advice(hint))
            }
            None => self.delete_old(event),
        }
    }

    fn delete_old(&mut self, event: &Event) -> Result<(), Fault> {
        self.keys.key(self.given.iter().filter_map(|column| {
            let (name, value) = self.old[*column].as_ref()?;
            let encoding = event.row_encoding().and_then(|row| {
                row.field(&String::from_utf8_lossy(&name.text(self.text, Syntax::Json).ok()?), 0)
            });
            Some((&self.key.columns.nodes[*column], value.start, encoding))
        }))?;
        self.end_key(event);
        Ok(())
    }

    fn end_key(&mut self, event: &Event) {
        self.keys.end(event.start, event.message);
        self.is_delete.push(true);
    }
}

impl Decoded {
    /// The rows and the deletes of all of `parts`, in order, or `None` if there are no parts.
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
        }))
    }
}
