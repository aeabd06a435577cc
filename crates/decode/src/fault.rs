//! Errors at a byte offset of a chunk, and their conversion to errors that name a line.

use std::fmt::Display;

use calve_core::{Error, ErrorPlace, Message, Setting, message};

use crate::SchemaChange;

/// An error at a byte offset of a chunk. It is boxed to keep results on hot paths small.
#[derive(Clone, Debug)]
pub(crate) struct Fault(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    offset: usize,
    column: Option<String>,
    error: Error,
    schema_change: Option<SchemaChange>,
}

impl Fault {
    #[cold]
    pub fn new(offset: usize, message: impl Display) -> Self {
        Self::from_error(offset, Error::bad_input(message))
    }

    pub fn from_error(offset: usize, error: Error) -> Self {
        Self(Box::new(Details { offset, column: None, error, schema_change: None }))
    }

    pub fn offset(&self) -> usize {
        self.0.offset
    }

    pub fn moved_to(mut self, offset: usize) -> Self {
        self.0.offset = offset;
        self
    }

    /// Sets the column, unless a field nested inside it has been set already.
    pub fn in_column(mut self, name: &str) -> Self {
        self.0.column.get_or_insert_with(|| name.to_owned());
        self
    }

    pub fn with_advice(mut self, sentence: impl Into<Message>) -> Self {
        self.0.error = self.0.error.with_advice(sentence);
        self
    }

    pub fn with_all_advice(self, sentences: Vec<Message>) -> Self {
        sentences.into_iter().fold(self, Self::with_advice)
    }

    pub fn with_growth(mut self, schema_change: Option<SchemaChange>) -> Self {
        self.0.schema_change = schema_change;
        self
    }

    pub fn schema_change(&self) -> Option<SchemaChange> {
        self.0.schema_change.clone()
    }

    /// Returns the error with its column but no line, for a caller that adds the location itself.
    pub fn into_error(self) -> Error {
        let Details { column, error, .. } = *self.0;
        column.into_iter().fold(error, |error, column| error.located(ErrorPlace::Column(column)))
    }

    /// Returns the error with its line. The fault is in `text`, which starts on line `first_line`
    /// of `source`, or else on that line itself if `text` is empty.
    pub fn locate(self, source: &str, text: &[u8], first_line: u64) -> Error {
        let line = first_line + count_lines(&text[..self.offset().min(text.len())]);
        self.into_error().located(ErrorPlace::Line { input: source.to_owned(), line })
    }
}

/// Collects all the values, or returns the fault that comes first in the input.
pub(crate) fn collect_or_first_fault<T>(
    results: impl Iterator<Item = Result<T, Fault>>,
) -> Result<Vec<T>, Fault> {
    let (mut values, mut faults) = (Vec::new(), Vec::new());
    results.for_each(|result| {
        result.map_or_else(|fault| faults.push(fault), |value| values.push(value))
    });
    faults.into_iter().min_by_key(Fault::offset).map_or(Ok(values), Err)
}

/// Counts line feeds, or carriage returns in text that has none.
pub(crate) fn count_lines(text: &[u8]) -> u64 {
    match memchr::memchr_iter(b'\n', text).count() {
        0 => memchr::memchr_iter(b'\r', text).count() as u64,
        count => count as u64,
    }
}

/// Quotes, escapes and truncates input text for use in an error message.
pub(crate) fn excerpt(text: &[u8]) -> String {
    let head: String =
        String::from_utf8_lossy(&text[..text.len().min(400)]).chars().take(80).collect();
    format!("{head:?}{}", if head.len() < text.len() { "..." } else { "" })
}

pub(crate) fn check_utf8(text: &[u8]) -> Result<(), Fault> {
    simdutf8::compat::from_utf8(text).map(drop).map_err(|error| {
        let at = error.valid_up_to();
        Fault::new(at, format!("byte 0x{:02x} is not valid UTF-8", text[at])).with_advice(message![
            "Pass ",
            Setting::Encoding,
            " with the file's encoding, such as windows-1252."
        ])
    })
}
