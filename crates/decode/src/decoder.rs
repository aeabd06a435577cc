//! Decodes chunks into batches of a table's schema.

mod delimited;
mod typed;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow_schema::SchemaRef;
use calve_core::evolve::ColumnNames;
use calve_core::iceberg::spec::Schema;
use calve_core::schema::arrow_schema;
use calve_core::{Error, ErrorKind, Message, Result, Setting, message};

use crate::cell::{Cell, Form, Syntax};
use crate::changes::{Deletes, Keyed};
use crate::chunk::{BadRecord, Chunk, Layout};
use crate::convert::Rules;
use crate::fault::Fault;
use crate::plan::{Kind, Members, Node};
use crate::{Inferred, Options, convert, json};

/// Decodes chunks of any input into one schema. It can be shared between threads.
#[derive(Debug)]
pub struct Decoder {
    pub(crate) table: Schema,
    schema: SchemaRef,
    pub(crate) columns: Members,
    /// For each column that is a constant, an array that holds its one value.
    constants: Vec<Option<ArrayRef>>,
    pub(crate) rules: Rules,
    pub(crate) keyed: Keyed,
    /// How many fields there are, nested ones included.
    fields: usize,
}

/// The most values, nulls included, in one portion of a chunk.
const MOST_CELLS: usize = 1 << 19;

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
    /// The keys that its events or its tombstones delete, if there are any. They are the schema's
    /// identifier fields.
    pub deletes: Option<Deletes>,
}

/// The columns that the input gave, by their position in the table.
type Given = Vec<Option<ArrayRef>>;

/// The columns of some records, where each record starts, and how many rows were blank.
type Read = (Given, Vec<u32>, usize);

impl Decoder {
    /// A decoder into the schema of a table. What it makes of a record depends on the record, the
    /// record's own input, the schema and the options, and on nothing else.
    pub fn new(schema: &Schema, options: &Options) -> Result<Self> {
        Self::with(schema, Rules::new(options), &[])
    }

    /// A decoder into an inferred schema that the caller can still give up. It refuses any value
    /// that inference would have given another type, such as `5.0` in a `long`.
    pub fn inferred(inferred: &Inferred, options: &Options) -> Result<Self> {
        let rules = Rules { is_inferred: true, ..Rules::new(options) };
        Self::with(inferred.schema(), rules, &inferred.unseen)
    }

    fn with(schema: &Schema, rules: Rules, unseen: &[String]) -> Result<Self> {
        let (arrow, options) = (arrow_schema(schema)?, rules.options.clone());
        let fields = schema.as_struct().fields();
        let columns = Members::new(fields, arrow.fields(), "", unseen, &options.column_names)?;
        let mut constants = vec![None; columns.nodes.len()];
        for (name, value) in &options.constants {
            let at = columns.find(name, true).ok_or_else(|| {
                Error::invalid(format!("the table has no column {name:?}"))
                    .located(Setting::Constant)
            })?;
            let mut cell = [Cell::new(0, value.len(), Form::Quoted)];
            let array = column(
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
        Ok(Self {
            table: schema.clone(),
            schema: arrow.clone(),
            columns,
            constants,
            rules,
            keyed: Keyed::new(schema, &options)?,
            fields: arrow.flattened_fields().len().max(1),
        })
    }

    /// `chunk` in parts that each decode to a few megabytes. Most chunks are one part, but short
    /// records of a wide table grow a thousandfold when their nulls are filled in.
    pub fn portions(&self, chunk: Chunk) -> Vec<Chunk> {
        let mut parts = Vec::with_capacity(1);
        chunk.divide((MOST_CELLS / self.fields).max(16), &mut parts);
        parts
    }

    /// The rows of `chunk`, or its first bad record.
    pub fn decode(&self, chunk: &Chunk) -> Result<Decoded, BadRecord> {
        self.decode_records(chunk).map_err(|bad| {
            let failure = chunk.survey.as_ref().and_then(|survey| survey.failure());
            failure.map_or(bad, |failure| chunk.refuse(failure))
        })
    }

    /// What the user should be told of the records decoded since the last call.
    pub fn take_notes(&self) -> Vec<Message> {
        self.rules.notes.take()
    }

    fn decode_records(&self, chunk: &Chunk) -> Result<Decoded, BadRecord> {
        let rules = &self.rules.for_chunk(chunk);
        let read = |read: &dyn Fn(&[u8]) -> Result<Read, Fault>| {
            chunk.read(|text| {
                let (given, starts, blank_rows) = read(text)?;
                Ok((given, starts.len(), blank_rows, chunk.messages_of(&starts)?))
            })
        };
        let (given, rows, blank_rows, messages) = match &*chunk.layout {
            Layout::Debezium => return self.decode_changes(chunk),
            _ if chunk.has_plain_tombstones() => return self.decode_changes(chunk),
            Layout::Csv(layout) => {
                let targets =
                    self.bind(layout.names.as_deref()).map_err(|error| chunk.refuse(error))?;
                read(&|text| self.read_csv(chunk, text, layout, &targets, rules))?
            }
            Layout::Json => {
                read(&|text| self.read_json(text, rules).map(|(given, starts)| (given, starts, 0)))?
            }
            Layout::Text => {
                let at = self.text_column().map_err(|error| chunk.refuse(error))?;
                read(&|text| self.read_lines(text, chunk.message_ends.as_deref(), at, rules))?
            }
        };
        let batch = self.assemble(given, rows).map_err(|error| chunk.refuse(error))?;
        Ok(Decoded { batch, blank_rows, messages, deletes: None })
    }

    pub(crate) fn read_json(&self, text: &[u8], rules: &Rules) -> Result<(Given, Vec<u32>), Fault> {
        json::read_records(text, &self.columns, &|at| self.constants[at].is_some(), rules)
    }

    /// Each run of good records of `chunk`, and each bad record between them, in order.
    pub fn sift<'a>(
        &'a self,
        chunk: &'a Chunk,
    ) -> impl Iterator<Item = Result<Decoded, BadRecord>> + 'a {
        crate::sift::sift(chunk, |part| self.decode(part))
    }

    /// As [`sift`](Self::sift), with what `then` makes of each run. A record on which `then` fails
    /// is a bad one. It may see a record more than once.
    pub fn sift_through<'a, T>(
        &'a self,
        chunk: &'a Chunk,
        then: impl Fn(Decoded) -> Result<T> + 'a,
    ) -> impl Iterator<Item = Result<T, BadRecord>> + 'a {
        crate::sift::sift(chunk, move |part| {
            then(self.decode(part)?).or_else(|error| {
                // Blaming a record in the middle has the part cut there, until one stands alone.
                let (mut record, bytes) = (part.record_at(part.bytes.len() / 2), part.bytes());
                if record.is_empty() {
                    record = part.record_at(0);
                }
                let blank = record.len() - bytes[record.clone()].trim_ascii_start().len();
                let start = record.start + if blank < record.len() { blank } else { 0 };
                part.read(|_| Err(Fault::from_error(start, error.clone())))
            })
        })
    }

    /// A decoder that reads values as this one does, into what its schema has become.
    pub fn for_schema(&self, schema: &Schema, names: ColumnNames) -> Result<Self> {
        let options =
            Options { column_names: Arc::new(names), ..Options::clone(&self.rules.options) };
        Self::with(schema, Rules { options: Arc::new(options), ..self.rules.clone() }, &[])
    }

    pub(crate) fn input_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.constants.len()).filter(|at| self.constants[*at].is_none())
    }

    fn check_not_constant(&self, at: usize) -> Result<()> {
        self.constants[at].as_ref().map_or(Ok(()), |_| Err(set_twice(&self.columns.nodes[at].path)))
    }

    fn text_column(&self) -> Result<usize> {
        match Vec::from_iter(self.input_columns())[..] {
            [only] => Ok(only),
            _ => self
                .columns
                .find(TEXT_COLUMN, true)
                .ok_or_else(|| self.columns.unknown("", TEXT_COLUMN, &self.rules)),
        }
    }

    fn read_lines(
        &self,
        text: &[u8],
        message_ends: Option<&[u32]>,
        at: usize,
        rules: &Rules,
    ) -> Result<Read, Fault> {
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
        let mut given = vec![None; self.constants.len()];
        given[at] = Some(column(
            &self.columns.nodes[at],
            TEXT_COLUMN,
            text,
            &mut cells,
            Syntax::PLAIN,
            rules,
        )?);
        Ok((given, cells.iter().map(|cell| cell.start() as u32).collect(), 0))
    }

    pub(crate) fn assemble(&self, given: Given, rows: usize) -> Result<RecordBatch> {
        let complete = |((given, constant), node): (
            (Option<ArrayRef>, &Option<ArrayRef>),
            &Node,
        )| match (given, constant, &node.default) {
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
        };
        let columns = given
            .into_iter()
            .zip(&self.constants)
            .zip(&self.columns.nodes)
            .map(complete)
            .collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map_err(Error::internal)
    }
}

/// The name of the one column of text input.
pub(crate) const TEXT_COLUMN: &str = "value";

pub(crate) fn set_twice(name: &str) -> Error {
    Error::described(
        ErrorKind::BadInput,
        message![format!("column {name:?} is in the input and in "), Setting::Constant],
    )
    .with_advice("Leave one of the two out.")
}

/// The fault of a JSON record that ignoring unknown columns would turn into a row of nulls.
pub(crate) fn no_known_key(offset: usize) -> Fault {
    Fault::new(offset, "the record has no key that is a column of the table")
}

/// A top-level column from cells that are not JSON's. A nested one is read from JSON in each cell.
fn column(
    node: &Node,
    input_name: &str,
    text: &[u8],
    cells: &mut [Cell],
    syntax: Syntax,
    rules: &Rules,
) -> Result<ArrayRef, Fault> {
    convert::mark_nulls(text, cells, syntax, &rules.options);
    let array = match &node.kind {
        Kind::Leaf(ty) => convert::leaf(node, ty, input_name, text, cells, syntax, rules),
        _ => json::read_embedded(node, text, cells, syntax, rules),
    }?;
    convert::check_required(node, &array, cells, None).map(|()| array)
}
