//! Decodes chunks into batches of a table's schema.

mod delimited;
mod typed;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow_schema::SchemaRef;
use calve_core::evolve::ColumnNames;
use calve_core::iceberg::spec::{NestedField, Schema};
use calve_core::schema::{arrow_schema, children};
use calve_core::{Error, ErrorKind, Message, Result, Setting, message};

use crate::cell::{Cell, Form, Syntax};
use crate::changes::{Deletes, Dependent, HistoryEntry, Origin};
use crate::chunk::{BadRecord, Chunk, Layout};
use crate::convert::Rules;
use crate::fault::Fault;
use crate::isolate::isolate_bad_records;
use crate::plan::{Kind, Members, Node};
use crate::{Inferred, Options, convert, json};

/// Decodes chunks of any input into one schema. It can be shared between threads.
#[derive(Debug)]
pub struct Decoder {
    pub(crate) table: Schema,
    schema: SchemaRef,
    pub(crate) columns: Members,
    /// For each constant column, an array that holds the column's single value.
    constants: Vec<Option<ArrayRef>>,
    pub(crate) rules: Rules,
    /// The positions of the columns that are identifier fields, or hold some.
    pub(crate) key_columns: Vec<usize>,
    /// The number of fields, including nested ones.
    field_count: usize,
}

/// The maximum number of values, including nulls, in one part of a chunk.
const MAX_CELLS: usize = 1 << 19;

/// The rows of one chunk.
#[derive(Debug)]
#[non_exhaustive]
pub struct Decoded {
    /// The rows.
    pub batch: RecordBatch,
    /// How many CSV rows were skipped because they held no value.
    pub blank_rows: usize,
    /// For a chunk of messages, the index of the message that each row came from.
    pub messages: Vec<u32>,
    /// The keys that the chunk's events or tombstones delete, if there are any. The key columns are
    /// the schema's identifier fields.
    pub deletes: Option<Deletes>,
    /// The tables that the chunk's Debezium events come from, as in `server.database.schema.table`.
    pub source_tables: BTreeSet<String>,
    /// The changes that depend on the table's rows.
    pub dependents: Vec<Dependent>,
    /// If change events are kept as a history, the event of each row.
    pub history: Vec<HistoryEntry>,
    /// It is set if the source table was truncated after these changes.
    pub truncate: Option<Origin>,
}

impl Decoded {
    pub(crate) fn of(batch: RecordBatch) -> Self {
        let (blank_rows, messages, deletes, source_tables, dependents, history, truncate) =
            Default::default();
        Self { batch, blank_rows, messages, deletes, source_tables, dependents, history, truncate }
    }
}

/// The arrays decoded from the input, indexed by the column's position in the table.
type InputColumns = Vec<Option<ArrayRef>>;

/// Decoded records, before constants, defaults and missing columns are filled in.
pub(crate) struct ParsedRecords {
    pub columns: InputColumns,
    /// The offset at which each record starts.
    pub starts: Vec<u32>,
    /// How many CSV rows were skipped because they held no value.
    pub blank_rows: usize,
}

impl Decoder {
    /// Makes a decoder for a table's schema. How it decodes a record depends only on the record,
    /// the record's own input, the schema and the options.
    pub fn new(schema: &Schema, options: &Options) -> Result<Self> {
        Self::build(schema, Rules::new(options), &[])
    }

    /// Makes a decoder for an inferred schema that the caller can still revise. The decoder rejects
    /// any value for which inference would have chosen another type, such as `5.0` in a `long`.
    pub fn inferred(inferred: &Inferred, options: &Options) -> Result<Self> {
        let rules = Rules { is_inferred: true, ..Rules::new(options) };
        Self::build(inferred.schema(), rules, &inferred.unseen)
    }

    fn build(schema: &Schema, rules: Rules, unseen: &[String]) -> Result<Self> {
        let arrow = arrow_schema(schema)?;
        let options = rules.options.clone();
        let fields = schema.as_struct().fields();
        let columns = Members::new(fields, arrow.fields(), "", unseen, &options.column_names)?;
        let mut constants = vec![None; columns.nodes.len()];
        for (name, value) in &options.constants {
            let at = columns.find(name, true).ok_or_else(|| {
                Error::invalid(format!("the table has no column {name:?}"))
                    .located(Setting::Constant)
            })?;
            let mut cell = [Cell::new(0, value.len(), Form::Quoted)];
            let array = convert_column(
                &columns.nodes[at],
                name,
                value.as_bytes(),
                &mut cell,
                Syntax::PLAIN,
                &rules,
            );
            if constants[at]
                .replace(array.map_err(|fault| {
                    fault
                        .into_error()
                        .with_kind(ErrorKind::InvalidArgument)
                        .located(Setting::Constant)
                })?)
                .is_some()
            {
                return Err(Error::invalid(format!("column {name:?} is set twice"))
                    .located(Setting::Constant));
            }
        }
        let units = options
            .time_units
            .iter()
            .filter_map(|unit| Some((unit.column.as_ref()?, Setting::TimeUnit)));
        let mut named = units.chain(options.scales.iter().map(|(name, _)| (name, Setting::Scale)));
        if let Some((name, setting)) = named.find(|(name, _)| schema.field_by_name(name).is_none())
        {
            return Err(
                Error::invalid(format!("the table has no column {name:?}")).located(setting)
            );
        }
        let key = Vec::from_iter(schema.identifier_field_ids());
        Ok(Self {
            key_columns: (0..fields.len()).filter(|at| holds_any(&fields[*at], &key)).collect(),
            table: schema.clone(),
            schema: arrow.clone(),
            columns,
            constants,
            rules,
            field_count: arrow.flattened_fields().len().max(1),
        })
    }

    /// Splits `chunk` into parts that each decode to a few megabytes. Most chunks stay whole, but
    /// short records of a wide table grow a thousandfold when their nulls are filled in.
    pub fn split_chunk(&self, chunk: Chunk) -> Vec<Chunk> {
        let mut parts = Vec::with_capacity(1);
        chunk.split_into((MAX_CELLS / self.field_count).max(16), &mut parts);
        parts
    }

    /// Returns the rows of `chunk`, or its first bad record.
    pub fn decode(&self, chunk: &Chunk) -> Result<Decoded, BadRecord> {
        self.decode_records(chunk).map_err(|bad| {
            let failure = chunk.lookahead.as_ref().and_then(|lookahead| lookahead.failure());
            failure.map_or(bad, |failure| chunk.reject_input(failure))
        })
    }

    /// Returns the notes for the user about the records decoded since the last call.
    pub fn take_notes(&self) -> Vec<Message> {
        self.rules.notes.take()
    }

    fn decode_records(&self, chunk: &Chunk) -> Result<Decoded, BadRecord> {
        let rules = &self.rules.for_chunk(chunk);
        let read = |parse: &dyn Fn(&[u8]) -> Result<ParsedRecords, Fault>| {
            chunk.read(|text| {
                let records = parse(text)?;
                let messages = chunk.map_rows_to_messages(&records.starts)?;
                Ok((records, messages))
            })
        };
        let (records, messages) = match &*chunk.layout {
            _ if chunk.has_event_rows() => return self.decode_changes(chunk, true),
            _ if chunk.has_tombstones() => return self.decode_changes(chunk, false),
            Layout::Csv(layout) => {
                let targets = self
                    .bind(layout.names.as_deref())
                    .map_err(|error| chunk.reject_input(error))?;
                read(&|text| self.read_csv(chunk, text, layout, &targets, rules))?
            }
            Layout::Json | Layout::Debezium => read(&|text| self.read_json(text, rules))?,
            Layout::Text => {
                let at = self.text_column().map_err(|error| chunk.reject_input(error))?;
                read(&|text| self.read_lines(text, chunk.message_ends.as_deref(), at, rules))?
            }
        };
        let ParsedRecords { columns, starts, blank_rows } = records;
        let batch =
            self.assemble(columns, starts.len()).map_err(|error| chunk.reject_input(error))?;
        Ok(Decoded { blank_rows, messages, ..Decoded::of(batch) })
    }

    fn read_json(&self, text: &[u8], rules: &Rules) -> Result<ParsedRecords, Fault> {
        json::read_records(text, &self.columns, &|at| self.is_constant(at), rules)
    }

    /// Decodes `chunk`, and yields each run of good records and each bad record in input order.
    pub fn decode_isolating<'a>(
        &'a self,
        chunk: &'a Chunk,
    ) -> impl Iterator<Item = Result<Decoded, BadRecord>> + 'a {
        isolate_bad_records(chunk, |part| self.decode(part))
    }

    /// Like [`decode_isolating`](Self::decode_isolating), but passes each run of good records
    /// through `then`. A record on which `then` fails is a bad record. `then` may see a record more
    /// than once.
    pub fn decode_isolating_with<'a, T>(
        &'a self,
        chunk: &'a Chunk,
        then: impl Fn(Decoded) -> Result<T> + 'a,
    ) -> impl Iterator<Item = Result<T, BadRecord>> + 'a {
        isolate_bad_records(chunk, move |part| {
            then(self.decode(part)?).or_else(|error| {
                // `then` does not say which record failed. Blaming the middle record bisects the
                // part, until the failing record is alone.
                let mut record = part.record_at(part.bytes.len() / 2);
                let bytes = part.bytes();
                if record.is_empty() {
                    record = part.record_at(0);
                }
                let blank = record.len() - bytes[record.clone()].trim_ascii_start().len();
                let start = record.start + if blank < record.len() { blank } else { 0 };
                part.read(|_| Err(Fault::from_error(start, error.clone())))
            })
        })
    }

    /// Makes a decoder with the same rules as this one, for the evolved `schema`.
    pub fn for_schema(&self, schema: &Schema, names: ColumnNames) -> Result<Self> {
        let options =
            Options { column_names: Arc::new(names), ..Options::clone(&self.rules.options) };
        Self::build(schema, Rules { options: Arc::new(options), ..self.rules.clone() }, &[])
    }

    pub(crate) fn input_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.constants.len()).filter(|at| self.constants[*at].is_none())
    }

    pub(crate) fn is_constant(&self, at: usize) -> bool {
        self.constants[at].is_some()
    }

    fn check_not_constant(&self, at: usize) -> Result<()> {
        self.constants[at]
            .as_ref()
            .map_or(Ok(()), |_| Err(constant_conflict(&self.columns.nodes[at].path)))
    }

    fn text_column(&self) -> Result<usize> {
        match Vec::from_iter(self.input_columns())[..] {
            [only] => Ok(only),
            _ => self
                .columns
                .find(TEXT_COLUMN, true)
                .ok_or_else(|| self.columns.unknown_field_error("", TEXT_COLUMN, &self.rules)),
        }
    }

    fn read_lines(
        &self,
        text: &[u8],
        message_ends: Option<&[u32]>,
        at: usize,
        rules: &Rules,
    ) -> Result<ParsedRecords, Fault> {
        let unterminated = text.last().is_some_and(|byte| *byte != b'\n').then_some(text.len());
        let mut start = 0;
        let line = |end: usize| {
            let start = std::mem::replace(&mut start, end + 1);
            Cell::new(start, end - usize::from(text[start..end].ends_with(b"\r")), Form::Quoted)
        };
        let mut cells: Vec<Cell> = match message_ends {
            Some(ends) => ends.iter().map(|end| *end as usize - 1).map(line).collect(),
            None => memchr::memchr_iter(b'\n', text).chain(unterminated).map(line).collect(),
        };
        let mut columns = vec![None; self.constants.len()];
        columns[at] = Some(convert_column(
            &self.columns.nodes[at],
            TEXT_COLUMN,
            text,
            &mut cells,
            Syntax::PLAIN,
            rules,
        )?);
        let starts = cells.iter().map(|cell| cell.start() as u32).collect();
        Ok(ParsedRecords { columns, starts, blank_rows: 0 })
    }

    /// The column `at`: its constant, or else `input`, or else its default or nulls.
    pub(crate) fn complete(
        &self,
        at: usize,
        input: Option<ArrayRef>,
        rows: usize,
    ) -> Result<ArrayRef> {
        let node = &self.columns.nodes[at];
        match (input, &self.constants[at], &node.default) {
            (_, Some(value), _) | (None, _, Some(value)) => {
                arrow_select::take::take(value, &UInt32Array::from(vec![0; rows]), None)
                    .map_err(Error::internal)
            }
            (Some(array), ..) => Ok(array),
            _ if node.field.is_nullable() => Ok(new_null_array(node.field.data_type(), rows)),
            _ => Err(Error::bad_input(format!("required column {:?} is missing", node.path))
                .with_advice(message![
                    "Add it to the input, or give it a value with ",
                    Setting::Constant,
                    "."
                ])),
        }
    }

    /// Builds a batch from `input`, and fills the other columns with constants, defaults or nulls.
    pub(crate) fn assemble(&self, input: InputColumns, rows: usize) -> Result<RecordBatch> {
        let columns =
            input.into_iter().enumerate().map(|(at, array)| self.complete(at, array, rows));
        let columns = columns.collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map_err(Error::internal)
    }
}

fn holds_any(field: &NestedField, ids: &[i32]) -> bool {
    ids.contains(&field.id) || children(&field.field_type).iter().any(|inner| holds_any(inner, ids))
}

/// The name of the one column of text input.
pub(crate) const TEXT_COLUMN: &str = "value";

pub(crate) fn constant_conflict(name: &str) -> Error {
    Error::described(
        ErrorKind::BadInput,
        message![format!("column {name:?} is in the input and in "), Setting::Constant],
    )
    .with_advice("Leave one of the two out.")
}

/// The fault of a JSON record that ignoring unknown columns would turn into a row of nulls.
pub(crate) fn no_known_key_fault(offset: usize) -> Fault {
    Fault::new(offset, "the record has no key that is a column of the table")
}

/// Converts CSV or text cells to a top-level column. For a nested column, each cell holds JSON.
fn convert_column(
    node: &Node,
    input_name: &str,
    text: &[u8],
    cells: &mut [Cell],
    syntax: Syntax,
    rules: &Rules,
) -> Result<ArrayRef, Fault> {
    convert::mark_nulls(text, cells, syntax, &rules.options);
    let array = match &node.kind {
        Kind::Leaf(ty) => {
            convert::convert_primitive(node, ty, input_name, text, cells, syntax, rules)
        }
        _ => json::read_embedded(node, text, cells, syntax, rules),
    }?;
    convert::check_required(node, &array, cells, None).map(|()| array)
}
