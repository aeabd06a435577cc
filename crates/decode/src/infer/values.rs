//! What the plain values of one field have shown, and the type that follows from them.

use std::sync::Arc;

use calve_core::iceberg::spec::PrimitiveType;
use calve_core::{Error, ErrorPlace, Setting, message};

use super::shape::Choices;
use crate::cell::{Cell, Syntax};
use crate::convert::{Doubt, Evidence, Fits, Rules};
use crate::csv::is_totals_label;
use crate::fault::excerpt;

/// A field is text beyond doubt once it has had this many more texts than other values.
const PLAINLY_TEXT: u64 = 16;

#[derive(Clone, Debug)]
pub(super) struct Values {
    /// What the values that are more than text fit, and how many they are.
    fits: Fits,
    typed: u64,
    evidence: Evidence,
    /// The value that last narrowed `fits`.
    narrowest: Example,
    /// How many values are only text, apart from those like null, and the first of them.
    texts: u64,
    first_text: Example,
    like_null: Option<&'static str>,
}

/// Gives the input and the line of an offset in a chunk, unless the chunk holds messages.
pub(super) type LineOf<'a> = dyn Fn(usize) -> Option<(Arc<str>, u64)> + 'a;

/// A value to show in a message.
#[derive(Clone, Debug, Default)]
struct Example {
    shown: String,
    /// Where the value lies in its chunk.
    offset: usize,
    /// The value's input and line, once they are worked out.
    line: Option<(Arc<str>, u64)>,
}

impl Example {
    fn new(cell: Cell, text: &[u8]) -> Self {
        Self { shown: excerpt(text), offset: cell.start(), line: None }
    }

    fn error(&self, path: &str, doubt: &str) -> Error {
        let error = Error::bad_input(format!("{} {doubt}", self.shown));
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
            fits: Fits::ANYTHING,
            typed: 0,
            evidence: Evidence::default(),
            narrowest: Example::default(),
            texts: 0,
            first_text: Example::default(),
            like_null: None,
        }
    }
}

impl Values {
    pub fn text() -> Self {
        Self { texts: PLAINLY_TEXT, ..Self::default() }
    }

    pub fn is_seen(&self) -> bool {
        self.typed + self.texts > 0 || self.like_null.is_some()
    }

    /// Whether further values can show nothing new.
    pub fn is_plainly_text(&self) -> bool {
        self.texts >= self.typed + PLAINLY_TEXT
    }

    /// What the values show of how others are written. A date in a column of prose shows nothing.
    pub fn evidence(&self) -> Evidence {
        if self.texts <= self.typed { self.evidence } else { Evidence::default() }
    }

    pub fn observe(&mut self, cell: Cell, text: &[u8], syntax: Syntax, rules: &Rules) {
        if self.is_plainly_text() {
            return;
        }
        match rules.cell_fits(cell, text, syntax) {
            Fits::ANYTHING => {}
            Fits::ONLY_TEXT => match Fits::like_null(text) {
                Some(like) => self.like_null = Some(like),
                None if self.texts > 0 => self.texts += 1,
                None => (self.texts, self.first_text) = (1, Example::new(cell, text)),
            },
            fits => {
                self.typed += 1;
                self.evidence.observe(text, fits, rules);
                if self.fits.and(fits) != self.fits {
                    (self.fits, self.narrowest) = (self.fits.and(fits), Example::new(cell, text));
                }
            }
        }
    }

    /// Works out where the examples are, while their chunk is at hand.
    pub fn locate(&mut self, line_of: &LineOf<'_>) {
        for example in [&mut self.narrowest, &mut self.first_text] {
            example.line = line_of(example.offset);
        }
    }

    pub fn merge(&mut self, later: Self) {
        if self.fits.and(later.fits) != self.fits {
            (self.fits, self.narrowest) = (self.fits.and(later.fits), later.narrowest);
        }
        if self.texts == 0 {
            self.first_text = later.first_text;
        }
        self.typed += later.typed;
        self.evidence = self.evidence.or(later.evidence);
        self.texts += later.texts;
        self.like_null = self.like_null.or(later.like_null);
    }

    /// The type. Where a few values keep it from being more than a string, a note says which.
    pub fn ty(&self, path: &str, choices: &mut Choices<'_>) -> PrimitiveType {
        let shown = &self.first_text.shown;
        let separator = self.evidence.separator_for_comma();
        let chosen = self.fits.choose(choices.day_order, separator, choices.options);
        let may_have_totals = choices.options.header != Some(true);
        let note = match (chosen, self.texts, self.like_null) {
            (Ok(ty), 0, None) => return ty,
            (Ok(PrimitiveType::String), ..) => None,
            (Ok(ty), 0, Some(like)) => {
                let null = Setting::Null.to(like);
                Some(message![
                    format!(" because it holds {like}; with "),
                    null,
                    format!(" it is a {ty}")
                ])
            }
            (Err(Doubt::FineTime { fits_version_3 }), 0, _) => {
                let why = " because its times have digits below the microsecond; ";
                let truncate = message![why, Setting::TruncateTimes, " drops them"];
                let version_3 = Setting::FormatVersion.to(3);
                Some(match fits_version_3 {
                    true => message![truncate, ", and ", version_3, " keeps them in a timestamp"],
                    false => truncate,
                })
            }
            (Err(doubt), 0, None) => {
                let advice = doubt.advice(self.narrowest.shown.trim_matches('"').as_bytes());
                choices
                    .undecided
                    .get_or_insert(self.narrowest.error(path, doubt.cause()).with_advice(advice));
                None
            }
            (_, 1, _) if may_have_totals && is_totals_label(shown) => {
                let error = self.first_text.error(path, "could start a row of totals, not of data");
                choices.undecided.get_or_insert(error.with_advice("Remove the row if it does."));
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
