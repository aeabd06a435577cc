//! Infers a schema: the narrowest type for each column that changes none of its values.
//!
//! Inferences of separate chunks merge, so a whole input can be read on all cores.

mod evolve;
mod shape;
mod values;

use calve_core::iceberg::spec::{NestedFieldRef, Schema};
use calve_core::schema::{MAX_COLUMNS, find_field, new_schema};
use calve_core::{Error, Message, Result, Setting, message};
pub(crate) use evolve::has_only_nulls;
use shape::{Fields, TypeChoices};
use values::Values;

use crate::cell::{Cell, Form, Syntax};
use crate::chunk::{Chunk, Layout};
use crate::convert::{Evidence, Rules};
use crate::csv::CsvLayout;
use crate::decoder::{TEXT_COLUMN, constant_conflict};
use crate::fault::Fault;
use crate::json::Lexer;
use crate::{Options, csv};

/// The columns and the possible types that have been observed in some records.
#[derive(Clone, Debug, Default)]
pub struct Inference {
    columns: Fields,
    /// Whether names came from a CSV header, and so match in any letter case.
    has_header: bool,
    has_records: bool,
    /// The columns of the first of Kafka Connect's envelopes, for an input that has nothing else.
    embedded: Option<Vec<NestedFieldRef>>,
}

/// An inferred schema.
#[derive(Clone, Debug, PartialEq)]
pub struct Inferred {
    schema: Schema,
    notes: Vec<Message>,
    /// The paths of the fields that are strings only because they had no value.
    pub(crate) unseen: Vec<String>,
}

impl Inferred {
    /// The schema. Every column is optional.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The notes for the user about the chosen types.
    pub fn notes(&self) -> &[Message] {
        &self.notes
    }

    /// Accepts `string` as the type of the columns that had no value. Until this is called, a
    /// decoder rejects a value in such a column, so that the caller can read more input and infer
    /// again.
    #[must_use]
    pub fn accept_untyped_columns(self) -> Self {
        Self { unseen: Vec::new(), ..self }
    }

    /// Replaces the schema by `schema`, which is the inferred schema with some columns made
    /// required.
    #[must_use]
    pub fn with_schema(self, schema: Schema) -> Self {
        Self { schema, ..self }
    }
}

impl Inference {
    /// Infers from the records of `chunk`.
    pub fn from_chunk(chunk: &Chunk, options: &Options) -> Result<Self> {
        Ok(Self::observe(chunk, &Rules::new(options))?)
    }

    fn observe(chunk: &Chunk, rules: &Rules) -> Result<Self, crate::BadRecord> {
        let has_event_rows = chunk.has_event_rows();
        if chunk.has_tombstones() && !has_event_rows {
            let observed = chunk.without_tombstones(|live| Self::observe(live, rules));
            return observed.map(|(inference, _)| inference);
        }
        // Inference classifies each value by itself, so it needs no lookahead.
        let rules = &Rules { lookahead: None, ..rules.for_chunk(chunk) };
        let mut columns = chunk.read(|text| {
            let mut columns = Fields::default();
            match &*chunk.layout {
                _ if has_event_rows => {
                    chunk.for_each_json_row(text, rules.options.keeps_history, |row| {
                        // A row is a part of the chunk, and its examples are found by their offsets.
                        let at = row.as_ptr().addr() - text.as_ptr().addr();
                        columns.observe_object(&mut Lexer { text, at }, 0, rules, &mut 0)
                    })?
                }
                Layout::Csv(layout) => {
                    observe_csv(&mut columns, text, layout, &chunk.splitter_faults, rules)?
                }
                Layout::Json | Layout::Debezium => observe_json(&mut columns, text, rules)?,
                Layout::Text => columns.entry(TEXT_COLUMN).values = Values::text(),
            }
            Ok(columns)
        })?;
        if matches!(*chunk.layout, Layout::Debezium) {
            columns.remove(&crate::changes::MARKERS);
        }
        columns.locate(&|offset| {
            let line = chunk.position_of(offset);
            chunk.message_ends.is_none().then(|| (chunk.source.clone(), line))
        });
        Ok(Self {
            columns,
            has_header: matches!(*chunk.layout, Layout::Csv(_)),
            has_records: chunk.has_records(),
            embedded: (has_event_rows
                && matches!(*chunk.layout, Layout::Json)
                && chunk.message_ends.is_none())
            .then(|| chunk.embedded_columns(&[], &rules.options).into_iter().next())
            .flatten(),
        })
    }

    /// Merges in the inference from later records.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.has_records |= later.has_records;
        self.embedded = self.embedded.take().or(later.embedded);
        self.columns.merge(later.columns, later.has_header);
        if self.columns.count() > MAX_COLUMNS { Err(too_many_columns()) } else { Ok(()) }
    }

    pub(crate) fn evidence(&self) -> Evidence {
        self.columns.evidence()
    }

    pub(crate) fn evidence_by_column(&self) -> impl Iterator<Item = (&str, Evidence)> {
        self.columns.evidence_by_field()
    }

    /// Returns the inferred schema, with a column at the end for each constant.
    pub fn finish(&self, options: &Options) -> Result<Inferred> {
        let mut choices = TypeChoices::new(self.evidence().day_order(), options);
        let fields = Some(self.columns.fields("", &mut choices)).filter(|all| !all.is_empty());
        let fields = fields.or_else(|| self.embedded.clone()).unwrap_or_default();
        let TypeChoices { unseen, notes, first_ambiguity, .. } = choices;
        let notes = notes.into_iter().map(|(_, note)| note).collect();
        if fields.is_empty() || !self.has_records {
            return Err(Error::bad_input("the input has no rows to infer a schema from")
                .with_advice(message!["Pass ", Setting::Schema, " to create an empty table."]));
        }
        let schema = with_constants(fields, options)?;
        match first_ambiguity {
            Some(error) => {
                let as_text = Setting::Schema.to(calve_core::syntax::format_schema(&schema));
                Err(error.with_advice(message!["To keep it as text, pass ", as_text, "."]))
            }
            None => Ok(Inferred { schema, notes, unseen }),
        }
    }
}

/// Returns a schema of `fields` followed by the constants, whose types are inferred from their
/// values.
pub fn with_constants(mut fields: Vec<NestedFieldRef>, options: &Options) -> Result<Schema> {
    let mut constants = Fields::default();
    let rules = Rules::new(options);
    for (name, value) in &options.constants {
        if find_field(fields.iter().map(|field| field.name.as_str()), name).is_some() {
            return Err(constant_conflict(name));
        }
        constants.entry(name).values.observe(
            Cell::new(0, value.len(), Form::Quoted),
            value.as_bytes(),
            Syntax::PLAIN,
            &rules,
        );
    }
    fields.extend(constants.fields("", &mut TypeChoices::new(None, options)));
    new_schema(&fields).map_err(Error::bad_input)
}

fn too_many_columns() -> Error {
    Error::bad_input(format!("there are more columns than the limit of {MAX_COLUMNS}")).with_advice(
        message![
            "If keys are data, such as ids, pass ",
            Setting::Schema,
            " with a map<string, ...> for them."
        ],
    )
}

fn observe_csv(
    columns: &mut Fields,
    text: &[u8],
    layout: &CsvLayout,
    splitter_faults: &[Fault],
    rules: &Rules,
) -> Result<(), Fault> {
    let names = layout.names.as_deref();
    let rows = layout.rows(text, names.map(<[String]>::len), splitter_faults);
    let records = rows.fault.map_or(Ok(rows.records), Err)?;
    let mut cells = Vec::new();
    let first_width = if records.len() > 0 { records.width(0) } else { 0 };
    for field in 0..names.map_or(first_width, <[String]>::len) {
        let header = names.map_or("", |names| &names[field]);
        let name = csv::column_name(header, field);
        records.read_column(field, &mut cells).map_err(|fault| fault.in_column(&name))?;
        let mut values = Values::default();
        cells
            .iter()
            .for_each(|cell| values.observe(*cell, cell.raw(text), records.syntax(), rules));
        // A trailing delimiter in the header does not add a column.
        if names.is_none() || !header.is_empty() || values.is_seen() {
            columns.entry(&name).values = values;
        }
    }
    Ok(())
}

fn observe_json(columns: &mut Fields, text: &[u8], rules: &Rules) -> Result<(), Fault> {
    let mut lexer = Lexer { text, at: 0 };
    let mut new_columns = 0;
    while !lexer.is_done() {
        lexer.expect_record()?;
        columns.observe_object(&mut lexer, 0, rules, &mut new_columns)?;
        if new_columns > MAX_COLUMNS {
            return Err(Fault::from_error(lexer.at, too_many_columns()));
        }
    }
    Ok(())
}
