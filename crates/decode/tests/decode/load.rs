//! Loads a small input in each way that a table can get its columns.

use calve_core::syntax::{format_schema, parse_schema};
use calve_core::text::json_rows;
use calve_core::{Error, Result};
use calve_decode::{Chunk, Decoder, Format, Inference, Options, Splitter};
use serde_json::Value;

/// An input, and how it is read.
pub struct Input {
    text: String,
    format: Format,
    pub options: Options,
}

/// What an input became.
#[derive(Debug)]
pub struct Loaded {
    pub schema: String,
    /// An array of rows, each an array of values.
    pub rows: Value,
    pub notes: String,
}

/// JSON if `text` starts with a brace, and otherwise CSV.
pub fn input(text: &str) -> Input {
    let format = if text.starts_with('{') { Format::Json } else { Format::Csv };
    Input { text: text.to_owned(), format, options: Options::default() }
}

/// The message of an error, and its hint.
pub fn said(error: &Error) -> String {
    format!("{error} {}", error.hint().unwrap_or_default())
}

impl Input {
    pub fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    pub fn chunk(&self, schema: Option<&str>) -> Result<(Chunk, Vec<String>)> {
        let schema = schema.map(|schema| parse_schema(schema).unwrap());
        let mut splitter = Splitter::new("input", self.format, &self.options, schema.as_ref());
        Ok((splitter.finish(&mut self.text.clone().into_bytes())?, splitter.take_notes()))
    }

    pub fn new_table(&self) -> Result<Loaded> {
        let (chunk, mut notes) = self.chunk(None)?;
        let inferred = Inference::of(&chunk, &self.options)?.finish(&self.options)?;
        notes.extend(inferred.notes().iter().map(|note| note.as_str().to_owned()));
        let decoder = Decoder::inferred(&inferred, &self.options)?;
        loaded(&decoder, &chunk, &format_schema(inferred.schema()), notes)
    }

    pub fn existing_table(&self, schema: &str) -> Result<Loaded> {
        self.known(schema, &self.options)
    }

    pub fn stated(&self, schema: &str) -> Result<Loaded> {
        let mut options = self.options.clone();
        options.are_types_stated = true;
        self.known(schema, &options)
    }

    fn known(&self, schema: &str, options: &Options) -> Result<Loaded> {
        let (chunk, notes) = self.chunk(Some(schema))?;
        loaded(&Decoder::new(&parse_schema(schema).unwrap(), options)?, &chunk, schema, notes)
    }

    /// Checks that `schema` is inferred, and that all three ways give `rows`.
    #[track_caller]
    pub fn gives(&self, schema: &str, rows: &Value) {
        for result in [self.new_table(), self.existing_table(schema), self.stated(schema)] {
            let found = result.unwrap_or_else(|error| panic!("{:?}: {}", self.text, said(&error)));
            assert_eq!((found.schema.as_str(), &found.rows), (schema, rows), "{:?}", self.text);
        }
    }

    /// Checks that a table with `schema` refuses the input with `words`, stated or not.
    #[track_caller]
    pub fn is_refused_by(&self, schema: &str, words: &str) {
        for result in [self.existing_table(schema), self.stated(schema)] {
            self.check_refusal(result, words);
        }
    }

    /// The same, and that a new table refuses it too.
    #[track_caller]
    pub fn is_refused(&self, schema: &str, words: &str) {
        self.check_refusal(self.new_table(), words);
        self.is_refused_by(schema, words);
    }

    #[track_caller]
    fn check_refusal(&self, result: Result<Loaded>, words: &str) {
        let message = said(&result.expect_err(&self.text));
        assert!(message.contains(words), "{:?}: {message}", self.text);
    }
}

fn loaded(
    decoder: &Decoder,
    chunk: &Chunk,
    schema: &str,
    mut notes: Vec<String>,
) -> Result<Loaded> {
    let (batch, columns) = (decoder.decode(chunk)?.batch, parse_schema(schema).unwrap());
    let row = |json: String| {
        let mut object: Value = serde_json::from_str(&json).unwrap();
        Value::from_iter(columns.as_struct().fields().iter().map(|own| object[&own.name].take()))
    };
    let rows = json_rows(&batch, columns.as_struct())?.into_iter().map(row).collect();
    notes.extend(decoder.take_notes().iter().map(|note| note.as_str().to_owned()));
    Ok(Loaded { schema: schema.to_owned(), rows, notes: notes.join("\n") })
}
