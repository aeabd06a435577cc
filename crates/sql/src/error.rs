//! Errors that carry their location in the SQL text.

use std::fmt::Display;

use calve_core::{Error, ErrorKind, ErrorPlace, Result, Setting, message};
use datafusion::arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::Location;

pub(crate) trait Place {
    /// Adds the location `at` to the error, unless the error already has a location in the SQL
    /// text.
    fn placed(self, at: Location) -> Self;
}

impl Place for Error {
    fn placed(self, at: Location) -> Self {
        if at.line == 0 || matches!(self.places(), [ErrorPlace::Statement { .. }, ..]) {
            return self;
        }
        self.located(ErrorPlace::Statement { line: at.line, column: at.column })
    }
}

impl<T> Place for Result<T> {
    fn placed(self, at: Location) -> Self {
        self.map_err(|error| error.placed(at))
    }
}

pub(crate) fn mistake(at: Location, message: impl Display) -> Error {
    Error::invalid(message).placed(at)
}

pub(crate) fn refusal(at: Location, what: impl Display) -> Error {
    Error::unsupported(format!("{what} is not supported")).placed(at)
}

pub(crate) fn interrupted() -> Error {
    Error::new(ErrorKind::Interrupted, "the statement was interrupted")
}

/// Converts an error of `sqlparser`, which reports its location only at the end of its message.
pub(crate) fn from_parser_error(error: ParserError) -> Error {
    let (ParserError::TokenizerError(text) | ParserError::ParserError(text)) = error else {
        return Error::invalid("the statement is nested too deeply");
    };
    let place = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
    });
    let (message, at) = place.unwrap_or((&text, Location::empty()));
    let message = message.replacen("Expected: ", "expected ", 1).replacen("found: ", "found ", 1);
    mistake(at, message.replacen("found EOF", "found the end of the statement", 1))
}

pub(crate) fn into_datafusion_error(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(crate) fn from_arrow_error(error: &ArrowError) -> Error {
    use ArrowError as E;
    match error {
        E::CastError(why) | E::InvalidArgumentError(why) | E::ParseError(why) => {
            Error::bad_input(why)
        }
        E::DivideByZero => Error::bad_input("division by zero"),
        other => Error::bad_input(other),
    }
}

pub(crate) fn from_datafusion_error(error: DataFusionError) -> Error {
    use DataFusionError as E;
    let first = error.iter().next().unwrap_or(&error);
    let mut causes = std::iter::successors(Some(first as &dyn std::error::Error), |e| e.source());
    if let Some(calve_error) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return calve_error.clone();
    }
    let line = |text: &str| text.lines().next().unwrap_or_default().to_owned();
    let plain = match first.find_root() {
        E::ArrowError(error, _) => from_arrow_error(error),
        E::SQL(error, _) => from_parser_error(ParserError::clone(error)),
        E::SchemaError(error, _) => from_schema_error(error),
        // What follows a bracket is a dump of the syntax tree.
        E::NotImplemented(what) => {
            let what = what.split(['(', '{', '\n']).next().unwrap_or_default();
            Error::unsupported(format!("not supported: {}", what.trim_end()))
        }
        E::Plan(why) => Error::invalid(line(why)),
        E::ResourcesExhausted(_) => Error::bad_input("the query needs more memory than it may use")
            .with_advice(message!["Raise ", Setting::Memory, "."])
            .with_advice("The smaller side of a join must fit in it."),
        other => Error::bad_input(line(&other.message())),
    };
    match first.diagnostic().and_then(|diagnostic| diagnostic.span) {
        Some(span) => plain.placed(Location::new(span.start.line, span.start.column)),
        None => plain,
    }
}

fn from_schema_error(error: &SchemaError) -> Error {
    let SchemaError::FieldNotFound { field, valid_fields } = error else {
        return Error::invalid(error.to_string());
    };
    let names = valid_fields.iter().map(|known| known.name.as_str());
    let names = Vec::from_iter(names.filter(|name| !name.starts_with("calve:")).take(40));
    let error = Error::invalid(format!("there is no column {:?}", field.flat_name()));
    let error = match names.is_empty() {
        true => error.with_hint("Text goes in single quotes."),
        false => error.with_hint(format!("The columns are {}.", names.join(", "))),
    };
    match field.spans.first() {
        Some(span) => error.placed(Location::new(span.start.line, span.start.column)),
        None => error,
    }
}
