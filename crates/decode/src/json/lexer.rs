//! The tokens of JSON, as cells.

use calve_core::schema::MAX_NESTING;
use calve_core::{Setting, message};

use crate::cell::{Cell, Form};
use crate::fault::{Fault, excerpt};

const ONES: u64 = u64::from_le_bytes([1; 8]);
const TOPS: u64 = ONES << 7;

/// A position in JSON text.
pub(crate) struct Lexer<'a> {
    pub text: &'a [u8],
    pub at: usize,
}

#[cold]
pub(super) fn unexpected(text: &[u8], at: usize, wanted: &str) -> Fault {
    let rest = &text[at.min(text.len())..];
    match &rest[..memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())] {
        _ if rest.is_empty() => Fault::new(
            text.trim_ascii_end().len(),
            format!("the JSON is cut short: expected {wanted}"),
        ),
        [] => Fault::new(at, format!("bad JSON: expected {wanted} before the end of the line")),
        line => Fault::new(at, format!("bad JSON: expected {wanted} at {}", excerpt(line))),
    }
}

/// Returns the offset of the first quote, backslash or control character from `at` on, or the
/// length of `text`.
#[inline]
pub(super) fn plain_run_end(text: &[u8], mut at: usize) -> usize {
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    while let Some(word) = text[at..].first_chunk() {
        let word = u64::from_le_bytes(*word);
        // Flipping one bit puts the quote just above the control characters.
        let found =
            (below(word ^ (ONES * 2), 0x21) | below(word ^ (ONES * u64::from(b'\\')), 1)) & TOPS;
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + text[at..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

impl Lexer<'_> {
    #[inline]
    fn byte(&self) -> u8 {
        self.text.get(self.at).copied().unwrap_or(0)
    }

    /// Skips white space and returns the next byte, or 0 at the end.
    #[inline]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.byte() {
                byte @ 0x21.. => return byte,
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return byte,
            }
        }
    }

    #[inline]
    pub fn is_done(&mut self) -> bool {
        self.peek();
        self.at >= self.text.len()
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    pub fn unexpected(&self, wanted: &str) -> Fault {
        unexpected(self.text, self.at, wanted)
    }

    #[inline]
    pub fn expect_record(&mut self) -> Result<(), Fault> {
        match self.peek() {
            b'{' => Ok(()),
            _ => Err(self
                .unexpected("an object")
                .with_advice("Each record must be a JSON object.")
                .with_advice(message![
                    "Pass ",
                    Setting::Format.to("text"),
                    " to load plain lines."
                ])),
        }
    }

    /// Calls `item` for each item up to `close`. The lexer is at the opening bracket.
    #[inline]
    pub fn items(
        &mut self,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.at += 1;
        if self.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if self.eat(b',') {
                continue;
            }
            if self.eat(close) {
                return Ok(());
            }
            // The fault is the missing bracket, which belongs after the last value.
            let after_value = self.text[..self.at].trim_ascii_end().len();
            return Err(self
                .unexpected(if close == b'}' { "`,` or `}`" } else { "`,` or `]`" })
                .moved_to(after_value));
        }
    }

    /// Reads a key and its colon.
    #[inline]
    pub fn key(&mut self) -> Result<Cell, Fault> {
        if self.peek() != b'"' {
            return Err(self.unexpected("a key in double quotes"));
        }
        let key = self.string()?;
        if self.eat(b':') { Ok(key) } else { Err(self.unexpected("`:`")) }
    }

    /// As [`key`](Self::key), where [`value_inline`](Self::value_inline) is worth its size.
    #[inline(always)]
    pub fn key_inline(&mut self) -> Result<Cell, Fault> {
        if self.byte() == b'"' {
            let (start, end) = (self.at + 1, plain_run_end(self.text, self.at + 1));
            if self.text[end..].starts_with(b"\":") {
                self.at = end + 2;
                return Ok(Cell::new(start, end, Form::Quoted));
            }
        }
        self.key()
    }

    /// Reads any value. An object or an array is validated, and returned whole as a bare cell.
    #[inline]
    pub fn value(&mut self, depth: usize) -> Result<Cell, Fault> {
        let first = self.peek();
        let start = self.at;
        match first {
            b'"' => return self.string(),
            b'0'..=b'9' => self.number()?,
            b'n' if self.word(b"null") => return Ok(Cell::null(start)),
            b't' if self.word(b"true") => {}
            b'f' if self.word(b"false") => {}
            _ => self.rare_value(depth)?,
        }
        Ok(Cell::new(start, self.at, Form::Bare))
    }

    /// As [`value`](Self::value), for a loop that does little else, in which the calls would cost more
    /// than the common values do.
    #[inline(always)]
    pub fn value_inline(&mut self, depth: usize) -> Result<Cell, Fault> {
        let (first, start) = (self.peek(), self.at);
        if first == b'"' {
            let end = plain_run_end(self.text, start + 1);
            if self.text.get(end) == Some(&b'"') {
                self.at = end + 1;
                return Ok(Cell::new(start + 1, end, Form::Quoted));
            }
        } else if first.is_ascii_digit() {
            // Two words hold most whole numbers.
            if let Some((low, high)) = self.text[start..]
                .split_first_chunk()
                .and_then(|(low, rest)| Some((low, rest.first_chunk()?)))
            {
                let run = |word: &[u8; 8]| crate::convert::non_digits(u64::from_le_bytes(*word));
                let end = start
                    + (u128::from(run(low)) | u128::from(run(high)) << 64).trailing_zeros()
                        as usize
                        / 8;
                if first != b'0' && matches!(self.text.get(end), Some(b',' | b'}')) {
                    self.at = end;
                    return Ok(Cell::new(start, end, Form::Bare));
                }
            }
            return self.number().map(|()| Cell::new(start, self.at, Form::Bare));
        } else if self.word(b"null") {
            return Ok(Cell::null(start));
        }
        self.value(depth)
    }

    /// Passes the object that the lexer is at, if it has no other object and no escape in it. What it
    /// holds is not validated.
    #[inline]
    pub fn flat_object(&mut self) -> Option<Cell> {
        let (start, rest) = (self.at, &self.text[self.at + 1..]);
        let len = memchr::memchr3(b'}', b'{', b'\\', rest).filter(|at| rest[*at] == b'}')?;
        if !memchr::memchr_iter(b'"', &rest[..len]).count().is_multiple_of(2) {
            return None;
        }
        self.at += len + 2;
        Some(Cell::new(start, self.at, Form::Bare))
    }

    fn rare_value(&mut self, depth: usize) -> Result<(), Fault> {
        match self.byte() {
            b'{' | b'[' if depth >= MAX_NESTING => Err(self.too_deep()),
            b'{' => self.items(b'}', |lexer| {
                lexer.key_inline().and_then(|_| lexer.value_inline(depth + 1)).map(drop)
            }),
            b'[' => self.items(b']', |lexer| lexer.value(depth + 1).map(drop)),
            _ if self.word(b"NaN") || self.word(b"Infinity") || self.word(b"-Infinity") => Ok(()),
            b'-' => {
                self.at += 1;
                self.number()
            }
            _ => Err(self.unexpected("a value")),
        }
    }

    pub fn too_deep(&self) -> Fault {
        Fault::new(
            self.at,
            format!("the record nests deeper than the limit of {MAX_NESTING} levels"),
        )
    }

    #[inline]
    pub fn word<const N: usize>(&mut self, word: &[u8; N]) -> bool {
        let found = self.text[self.at..].first_chunk() == Some(word);
        self.at += if found { N } else { 0 };
        found
    }

    #[inline]
    fn string(&mut self) -> Result<Cell, Fault> {
        let start = self.at + 1;
        let mut form = Form::Quoted;
        self.at = start;
        loop {
            self.at = plain_run_end(self.text, self.at);
            match self.text[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => {
                    (self.at, form) = (self.at + 2, Form::Escaped);
                }
                [b'\\', b'u', ..] if code_unit(&self.text[self.at..]).is_some() => {
                    (self.at, form) = (self.at + 6, Form::Escaped);
                }
                [b'\\', ..] => return Err(self.unexpected("a known escape")),
                _ => return Err(self.unexpected("a closing quote")),
            }
        }
        self.at += 1;
        Ok(Cell::new(start, self.at - 1, form))
    }

    #[inline]
    fn number(&mut self) -> Result<(), Fault> {
        if self.byte() == b'0' {
            self.at += 1;
        } else {
            self.digits()?;
        }
        if self.byte() == b'.' {
            self.at += 1;
            self.digits()?;
        }
        if self.byte() | 0x20 == b'e' {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), b'+' | b'-'));
            self.digits()?;
        }
        Ok(())
    }

    #[inline]
    fn digits(&mut self) -> Result<(), Fault> {
        let start = self.at;
        loop {
            let run = match self.text[self.at..].first_chunk() {
                Some(word) => {
                    crate::convert::non_digits(u64::from_le_bytes(*word)).trailing_zeros() as usize
                        / 8
                }
                None => {
                    self.text[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count()
                }
            };
            self.at += run;
            if run < 8 {
                return if self.at > start { Ok(()) } else { Err(self.unexpected("a digit")) };
            }
        }
    }
}

/// Appends the contents of a string to `out`, with its escapes resolved.
pub(crate) fn unescape(raw: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let mut at = 0;
    loop {
        let end = plain_run_end(raw, at);
        out.extend_from_slice(&raw[at..end]);
        at = end + 2;
        out.push(match raw.get(end + 1) {
            None => return Ok(()),
            Some(b'b') => 8,
            Some(b'f') => 12,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'u') => {
                let units = [code_unit(&raw[end..]), raw.get(end + 6..).and_then(code_unit)];
                let decoded = char::decode_utf16(units.into_iter().map_while(|unit| unit))
                    .next()
                    .and_then(Result::ok);
                let escape = || excerpt(&raw[end..raw.len().min(end + 6)]);
                let c = decoded.ok_or_else(|| {
                    Fault::new(end, format!("bad JSON: {} is not a whole character", escape()))
                })?;
                out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
                at = end + 6 * c.len_utf16();
                continue;
            }
            Some(byte) => *byte,
        });
    }
}

fn code_unit(escape: &[u8]) -> Option<u16> {
    let digits = escape.strip_prefix(b"\\u")?.first_chunk::<4>()?;
    digits
        .iter()
        .try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
}
