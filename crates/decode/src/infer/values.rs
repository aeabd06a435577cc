//! The scalar values that inference has observed in one field, and the type that follows from them.

use std::sync::Arc;

use calve_core::iceberg::spec::PrimitiveType;
use calve_core::{Error, ErrorPlace, Setting, message};

use super::shape::TypeChoices;
use crate::cell::{Cell, Syntax};
use crate::convert::{Ambiguity, Evidence, Rules, TypeSet};
use crate::csv::is_totals_label;
use crate::fault::excerpt;

/// A field is certainly text once it has had this many more text values than typed values.
const CERTAIN_TEXT_MARGIN: u64 = 16;

#[derive(Clone, Debug)]
pub(super) struct Values {
    /// The types that can hold every typed value, which is any value that is not plain text.
    types: TypeSet,
    /// The number of typed values.
    typed: u64,
    evidence: Evidence,
    /// The value that last narrowed `types`.
    narrowest: Example,
    /// The number of values that are plain text, not counting null markers such as `NA`.
    texts: u64,
    first_text: Example,
    null_marker: Option<&'static str>,
}

/// Returns the input's name and the line of an offset in a chunk, unless the chunk holds messages.
pub(super) type LineOf<'a> = dyn Fn(usize) -> Option<(Arc<str>, u64)> + 'a;

/// A value to show in a message.
#[derive(Clone, Debug, Default)]
struct Example {
    shown: String,
    /// The value's offset in its chunk.
    offset: usize,
    /// The value's input and line, once they have been resolved.
    line: Option<(Arc<str>, u64)>,
}

impl Example {
    fn new(cell: Cell, text: &[u8]) -> Self {
        Self { shown: excerpt(text), offset: cell.start(), line: None }
    }

    fn error(&self, path: &str, cause: &str) -> Error {
        let error = Error::bad_input(format!("{} {cause}", self.shown));
        let error = error.located(ErrorPlace::Column(path.to_owned()));
        match &self.line {
            Some((input, line)) => {
                error.located(ErrorPlace::Line { input: input.to_string(), line: *line })
            }
            None => error.at(self.place()),
        }
    }

    fn place(&self) -> String {
        let line = self.line.as_ref().map(|(input, line)| format!("{input} line {line}"));
        line.unwrap_or_else(|| "a message".to_owned())
    }
}

impl Default for Values {
    fn default() -> Self {
        Self {
            types: TypeSet::ANY,
            typed: 0,
            evidence: Evidence::default(),
            narrowest: Example::default(),
            texts: 0,
            first_text: Example::default(),
            null_marker: None,
        }
    }
}

impl Values {
    pub fn text() -> Self {
        Self { texts: CERTAIN_TEXT_MARGIN, ..Self::default() }
    }

    pub fn is_seen(&self) -> bool {
        self.typed + self.texts > 0 || self.null_marker.is_some()
    }

    /// Whether further values can no longer change the type.
    pub fn is_certainly_text(&self) -> bool {
        self.texts >= self.typed + CERTAIN_TEXT_MARGIN
    }

    /// Returns the evidence for resolving ambiguous values. A date in a column of prose is not
    /// evidence.
    pub fn evidence(&self) -> Evidence {
        if self.texts <= self.typed { self.evidence } else { Evidence::default() }
    }

    pub fn observe(&mut self, cell: Cell, text: &[u8], syntax: Syntax, rules: &Rules) {
        if self.is_certainly_text() {
            return;
        }
        match rules.infer_cell_types(cell, text, syntax) {
            TypeSet::ANY => {}
            TypeSet::STRING_ONLY => match TypeSet::as_null_marker(text) {
                Some(marker) => self.null_marker = Some(marker),
                None if self.texts > 0 => self.texts += 1,
                None => (self.texts, self.first_text) = (1, Example::new(cell, text)),
            },
            types => {
                self.typed += 1;
                self.evidence.observe(text, types, rules);
                if self.types.and(types) != self.types {
                    (self.types, self.narrowest) =
                        (self.types.and(types), Example::new(cell, text));
                }
            }
        }
    }

    /// Resolves the lines of the examples, while their chunk is still available.
    pub fn locate(&mut self, line_of: &LineOf<'_>) {
        for example in [&mut self.narrowest, &mut self.first_text] {
            example.line = line_of(example.offset);
        }
    }

    pub fn merge(&mut self, later: Self) {
        if self.types.and(later.types) != self.types {
            (self.types, self.narrowest) = (self.types.and(later.types), later.narrowest);
        }
        if self.texts == 0 {
            self.first_text = later.first_text;
        }
        self.typed += later.typed;
        self.evidence = self.evidence.or(later.evidence);
        self.texts += later.texts;
        self.null_marker = self.null_marker.or(later.null_marker);
    }

    /// Chooses the field's type. If a few values force it to be a string, a note names them.
    pub fn choose_type(&self, path: &str, choices: &mut TypeChoices<'_>) -> PrimitiveType {
        let shown = &self.first_text.shown;
        let separator = self.evidence.separator_for_comma();
        let chosen = self.types.choose(choices.day_order, separator, choices.options);
        let may_have_totals = choices.options.header != Some(true);
        let note = match (chosen, self.texts, self.null_marker) {
            (Ok(ty), 0, None) => return ty,
            (Ok(PrimitiveType::String), ..) => None,
            (Ok(ty), 0, Some(marker)) => {
                let null = Setting::Null.to(marker);
                Some(message![
                    format!(" because it holds {marker}; with "),
                    null,
                    format!(" it is a {ty}")
                ])
            }
            (Err(Ambiguity::SubMicrosecond { fits_version_3 }), 0, _) => {
                let why = " because its times have digits below the microsecond; ";
                let truncate = message![why, Setting::TruncateTimes, " drops them"];
                let version_3 = Setting::FormatVersion.to(3);
                Some(match fits_version_3 {
                    true => message![truncate, ", and ", version_3, " keeps them in a timestamp"],
                    false => truncate,
                })
            }
            (Err(ambiguity), 0, None) => {
                let advice = ambiguity.advice(self.narrowest.shown.trim_matches('"').as_bytes());
                let error = self.narrowest.error(path, ambiguity.cause());
                choices
                    .first_ambiguity
                    .get_or_insert(advice.into_iter().fold(error, Error::with_advice));
                None
            }
            (_, 1, _) if may_have_totals && is_totals_label(shown) => {
                let error = self.first_text.error(path, "could start a row of totals, not of data");
                choices
                    .first_ambiguity
                    .get_or_insert(error.with_advice("Remove the row if it does."));
                None
            }
            (Ok(ty), texts, _) if texts <= self.typed => Some(
                format!(", not a {ty}, because {} holds {shown}", self.first_text.place()).into(),
            ),
            _ => None,
        };
        let note = note
            .map(|note| (path.to_owned(), message![format!("column {path:?} is a string"), note]));
        choices.notes.extend(note);
        PrimitiveType::String
    }
}
