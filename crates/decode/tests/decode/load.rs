//! Loads a small input in each way that a table can get its columns.

use calve_core::syntax::{format_schema, parse_schema};
use calve_core::text::json_rows;
use calve_core::{Error, Message, Remedy, Result, Setting};
use calve_decode::{Chunk, Decoder, Format, Inference, Options, Splitter};
use serde_json::Value;

/// An input, and how it is read.
pub struct Input {
    text: String,
    format: Format,
    pub options: Options,
}

/// The result of loading an input.
#[derive(Debug)]
pub struct Loaded {
    pub schema: String,
    /// An array of rows, each an array of values.
    pub rows: Value,
    pub notes: String,
    /// The remedies that the notes mention.
    pub remedies: Vec<Remedy>,
}

/// What an error must say.
#[derive(Clone, Debug)]
pub enum Expected {
    /// These words, in the message or the hint.
    Words(&'static str),
    /// A remedy that uses this setting, with any value.
    Setting(Setting),
    /// Exactly this remedy.
    Remedy(Remedy),
}

impl From<&'static str> for Expected {
    fn from(words: &'static str) -> Self {
        Self::Words(words)
    }
}

impl From<Setting> for Expected {
    fn from(setting: Setting) -> Self {
        Self::Setting(setting)
    }
}

impl From<Remedy> for Expected {
    fn from(remedy: Remedy) -> Self {
        Self::Remedy(remedy)
    }
}

/// Whether one of the remedies of `error` uses `setting`.
pub fn suggests(error: &Error, setting: Setting) -> bool {
    error.remedies().any(|remedy| matches!(remedy, Remedy::Set(found, _) if *found == setting))
}

/// Makes a JSON input if `text` starts with a brace, and otherwise a CSV input.
pub fn input(text: &str) -> Input {
    let format = if text.starts_with('{') { Format::Json } else { Format::Csv };
    Input { text: text.to_owned(), format, options: Options::default() }
}

/// Returns the message of an error, followed by its hint.
pub fn error_text(error: &Error) -> String {
    format!("{error} {}", error.hint().unwrap_or_default())
}

impl Input {
    pub fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    pub fn chunk(&self, schema: Option<&str>) -> Result<(Chunk, Vec<Message>)> {
        let schema = schema.map(|schema| parse_schema(schema).unwrap());
        let mut splitter = Splitter::new("input", self.format, &self.options, schema.as_ref());
        let chunk = splitter.finish(&mut self.text.clone().into_bytes())?;
        Ok((chunk, splitter.take_notes().into_iter().map(Message::from).collect()))
    }

    pub fn new_table(&self) -> Result<Loaded> {
        let (chunk, mut notes) = self.chunk(None)?;
        let inferred = Inference::from_chunk(&chunk, &self.options)?.finish(&self.options)?;
        notes.extend_from_slice(inferred.notes());
        let decoder = Decoder::inferred(&inferred, &self.options)?;
        decode_rows(&decoder, &chunk, &format_schema(inferred.schema()), notes)
    }

    pub fn existing_table(&self, schema: &str) -> Result<Loaded> {
        self.load_with_schema(schema, &self.options)
    }

    pub fn stated(&self, schema: &str) -> Result<Loaded> {
        let mut options = self.options.clone();
        options.are_types_stated = true;
        self.load_with_schema(schema, &options)
    }

    fn load_with_schema(&self, schema: &str, options: &Options) -> Result<Loaded> {
        let (chunk, notes) = self.chunk(Some(schema))?;
        decode_rows(&Decoder::new(&parse_schema(schema).unwrap(), options)?, &chunk, schema, notes)
    }

    /// Checks that `schema` is inferred, and that a new table, an existing table and a stated
    /// schema all load `rows`.
    #[track_caller]
    pub fn gives(&self, schema: &str, rows: &Value) {
        for result in [self.new_table(), self.existing_table(schema), self.stated(schema)] {
            let found =
                result.unwrap_or_else(|error| panic!("{:?}: {}", self.text, error_text(&error)));
            assert_eq!((found.schema.as_str(), &found.rows), (schema, rows), "{:?}", self.text);
        }
    }

    /// Checks that a table with `schema` refuses the input, whether or not its types are stated.
    #[track_caller]
    pub fn is_refused_by(&self, schema: &str, expected: impl Into<Expected>) {
        let expected = expected.into();
        for result in [self.existing_table(schema), self.stated(schema)] {
            self.check_refusal(result, &expected);
        }
    }

    /// Checks that both a new table and a table with `schema` refuse the input.
    #[track_caller]
    pub fn is_refused(&self, schema: &str, expected: impl Into<Expected>) {
        let expected = expected.into();
        self.check_refusal(self.new_table(), &expected);
        self.is_refused_by(schema, expected);
    }

    #[track_caller]
    fn check_refusal(&self, result: Result<Loaded>, expected: &Expected) {
        let error = result.expect_err(&self.text);
        let is_met = match expected {
            Expected::Words(words) => error_text(&error).contains(words),
            Expected::Setting(setting) => suggests(&error, *setting),
            Expected::Remedy(remedy) => error.remedies().any(|found| found == remedy),
        };
        assert!(is_met, "{:?}: expected {expected:?} in: {}", self.text, error_text(&error));
    }
}

fn decode_rows(
    decoder: &Decoder,
    chunk: &Chunk,
    schema: &str,
    mut notes: Vec<Message>,
) -> Result<Loaded> {
    let (batch, columns) = (decoder.decode(chunk)?.batch, parse_schema(schema).unwrap());
    let row = |json: String| {
        let mut object: Value = serde_json::from_str(&json).unwrap();
        Value::from_iter(
            columns.as_struct().fields().iter().map(|field| object[&field.name].take()),
        )
    };
    let rows = json_rows(&batch, columns.as_struct())?.into_iter().map(row).collect();
    notes.extend(decoder.take_notes());
    let remedies = notes.iter().flat_map(Message::remedies).cloned().collect();
    let notes = Vec::from_iter(notes.iter().map(Message::as_str)).join("\n");
    Ok(Loaded { schema: schema.to_owned(), rows, notes, remedies })
}
