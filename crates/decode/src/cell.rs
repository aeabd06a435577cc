//! The location of one value in a chunk. The CSV and JSON parsers both produce cells, and all
//! conversion starts from cells.

use std::borrow::Cow;

use crate::Options;
use crate::csv::SpecialChars;
use crate::fault::Fault;

/// How a value was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Without quotes: a plain CSV field, or a JSON number, boolean, object or array.
    Bare,
    /// In quotes, which the span leaves out.
    Quoted,
    /// With escapes inside. The span leaves out any quotes.
    Escaped,
    /// Null or missing. The span is empty.
    Null,
}

/// A span of a chunk, with its [`Form`] in the top two bits of its length.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cell {
    start: u32,
    len_and_form: u32,
}

/// The rules of quoting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Csv(SpecialChars),
    Json,
}

impl Syntax {
    /// The syntax of text that has no quotes or escapes, such as a line or a constant's value.
    pub const PLAIN: Self = Self::Csv(SpecialChars { delimiter: b'\n', quote: None, escape: None });
}

impl Cell {
    #[inline]
    pub fn new(start: usize, end: usize, form: Form) -> Self {
        Self { start: start as u32, len_and_form: (end - start) as u32 | (form as u32) << 30 }
    }

    #[inline]
    pub fn null(at: usize) -> Self {
        Self::new(at, at, Form::Null)
    }

    #[inline]
    pub fn start(self) -> usize {
        self.start as usize
    }

    #[inline]
    pub fn len(self) -> usize {
        (self.len_and_form & 0x3fff_ffff) as usize
    }

    #[inline]
    pub fn form(self) -> Form {
        match self.len_and_form >> 30 {
            0 => Form::Bare,
            1 => Form::Quoted,
            2 => Form::Escaped,
            _ => Form::Null,
        }
    }

    /// The bytes of the span, with any escapes as they were written.
    #[inline]
    pub fn raw(self, text: &[u8]) -> &[u8] {
        &text[self.start()..self.start() + self.len()]
    }

    /// Returns the value's text, with its escapes resolved.
    pub fn text(self, text: &[u8], syntax: Syntax) -> Result<Cow<'_, [u8]>, Fault> {
        if self.form() != Form::Escaped {
            return Ok(self.raw(text).into());
        }
        let mut plain = Vec::with_capacity(self.len());
        self.unescape(text, syntax, &mut plain).map(|()| plain.into())
    }

    /// Whether the cell is null, or holds a text that the user has declared to mean null.
    #[inline]
    pub fn means_null(self, text: &[u8], syntax: Syntax, options: &Options) -> bool {
        self.form() == Form::Null
            || (!options.nulls.is_empty()
                && self.text(text, syntax).is_ok_and(|value| options.is_null(&value)))
    }

    pub fn unescape(self, text: &[u8], syntax: Syntax, out: &mut Vec<u8>) -> Result<(), Fault> {
        match syntax {
            Syntax::Csv(chars) => {
                let is_quoted = text[..self.start()].last().copied() == chars.quote;
                chars.unescape(self.raw(text), is_quoted, out)
            }
            Syntax::Json => crate::json::unescape(self.raw(text), out),
        }
        .map_err(|fault| {
            let offset = self.start() + fault.offset();
            fault.moved_to(offset)
        })
    }
}
