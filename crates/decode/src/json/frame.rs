//! Finds where whole JSON records end, without parsing them.

use calve_core::schema::MAX_NESTING;

use crate::fault::Fault;

/// The framer's position in the input, between records.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Start,
    /// Between top-level records, which are not in an array.
    Standalone,
    /// After the `[` of an array of records.
    ArrayStart,
    AfterItem,
    AfterComma,
    AfterArray,
}

#[derive(Debug, Default)]
pub(crate) struct Framer(State);

impl Framer {
    /// Returns how many bytes at the front of `text` are whole records. The brackets and commas of
    /// an array of records are overwritten with spaces, which leaves standalone records.
    pub fn whole_records_len(&mut self, text: &mut [u8], is_last: bool) -> Result<usize, Fault> {
        if self.0 == State::Start {
            match text.trim_ascii_start().first() {
                None => return Ok(text.len()),
                Some(b'[') => self.0 = State::AfterArray,
                Some(_) => self.0 = State::Standalone,
            }
        }
        if self.0 == State::Standalone {
            return Ok(if is_last { text.len() } else { standalone_records_len(text) });
        }
        let end = self.frame_array(text)?;
        if is_last && self.0 != State::AfterArray {
            let at = end.min(text.trim_ascii_end().len());
            return Err(Fault::new(at, "the input ends inside its JSON array"));
        }
        Ok(end)
    }

    fn frame_array(&mut self, text: &mut [u8]) -> Result<usize, Fault> {
        let mut at = 0;
        while let Some(byte) = text.get(at) {
            self.0 = match (self.0, byte) {
                (_, b' ' | b'\t' | b'\r' | b'\n') => {
                    at += 1;
                    continue;
                }
                (State::ArrayStart | State::AfterComma, b'{') => {
                    let Some(len) = object_len(&text[at..]) else { break };
                    at += len;
                    self.0 = State::AfterItem;
                    continue;
                }
                (State::AfterArray, b'[') => State::ArrayStart,
                (State::AfterItem, b',') => State::AfterComma,
                (State::ArrayStart | State::AfterItem, b']') => State::AfterArray,
                (State::AfterItem, _) => {
                    return Err(super::lexer::unexpected(text, at, "`,` or `]`"));
                }
                (State::AfterArray, _) => {
                    return Err(super::lexer::unexpected(text, at, "nothing after the array"));
                }
                _ => return Err(super::lexer::unexpected(text, at, "an object")),
            };
            text[at] = b' ';
            at += 1;
        }
        Ok(at)
    }
}

/// Returns the offset of each line that starts with `{` and follows a line that ends with `}`.
///
/// Inside a record a comma always comes between `}` and `{`, and a string holds no line break. Each
/// such line therefore starts a record, whatever came before.
fn certain_starts(text: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    let lines = memchr::memchr_iter(b'\n', text).map(|at| at + 1);
    lines.filter(|at| text.get(*at) == Some(&b'{') && text[..*at].trim_ascii_end().ends_with(b"}"))
}

/// Returns the end of the last whole record in `text`, whose records are not in an array.
pub(crate) fn standalone_records_len(text: &[u8]) -> usize {
    let mut end = certain_starts(text).next_back().unwrap_or(0);
    loop {
        let rest = text[end..].trim_ascii_start();
        end = text.len() - rest.len();
        let len = match rest.first() {
            Some(b'{') => match measure_object(rest, true) {
                Extent::Closed(len) => Some(len),
                Extent::BrokenBy(line) => Some(next_record(&rest[..line]).unwrap_or(line)),
                Extent::Open => None,
            },
            // This line is not a record, and the parser will report it.
            _ => memchr::memchr(b'\n', rest).map(|at| at + 1),
        };
        match len {
            Some(len) => end += len,
            None => return end,
        }
    }
}

/// Returns the length of the first record, which may be broken.
pub(crate) fn first_record_len(text: &[u8]) -> Option<usize> {
    let padding = text.len() - text.trim_ascii_start().len();
    let text = &text[padding..];
    let len = if text.starts_with(b"{") {
        match measure_object(text, true) {
            Extent::Closed(len) => Some(len),
            Extent::BrokenBy(line) => Some(next_record(&text[..line]).unwrap_or(line)),
            Extent::Open => next_record(text),
        }
    } else {
        memchr::memchr(b'\n', text).map(|at| at + 1)
    };
    len.map(|len| padding + len)
}

/// How far an object reaches.
enum Extent {
    /// The object is complete, and has this length.
    Closed(usize),
    /// The line at this offset starts another object, which cannot be nested in this object.
    BrokenBy(usize),
    /// The text ends before the object's extent is known.
    Open,
}

/// Measures the object that `text` starts with.
///
/// The scan stops at the first line that shows the object to be broken. Truncated lines therefore
/// take linear time, and a stream does not wait for braces that never come.
///
/// With `keeps_items`, an object inside an open array counts as an item of the broken record if a
/// comma or a bracket follows it. Such an item must not become a row.
fn measure_object(text: &[u8], keeps_items: bool) -> Extent {
    // For each open object, how many arrays are open directly inside it.
    let mut at = 0;
    let mut open_arrays = Vec::<usize>::new();
    let is_structural = |byte: &u8| matches!(byte, b'"' | b'{' | b'}' | b'[' | b']');
    while let Some(skipped) = text[at..].iter().position(is_structural) {
        let (before, rest) = text.split_at(at + skipped);
        at = before.len() + 1;
        match (rest[0], &mut open_arrays[..]) {
            (b'{', all) if starts_line(before) => {
                let previous = before.trim_ascii_end().last();
                let is_expected = matches!(previous, Some(b':' | b'['))
                    || (previous == Some(&b',') && all.last().is_some_and(|open| *open > 0));
                let may_be_item =
                    keeps_items && previous != Some(&b'}') && all.iter().any(|open| *open > 0);
                match all.len() < MAX_NESTING {
                    true if is_expected => open_arrays.push(0),
                    true if may_be_item => match measure_object(rest, false) {
                        Extent::Closed(len) => match rest[len..].trim_ascii_start().first() {
                            Some(b',' | b']') => at = before.len() + len,
                            Some(_) => return Extent::BrokenBy(before.len()),
                            None => return Extent::Open,
                        },
                        Extent::BrokenBy(_) => return Extent::BrokenBy(before.len()),
                        Extent::Open => return Extent::Open,
                    },
                    _ => return Extent::BrokenBy(before.len()),
                }
            }
            (b'{', _) => open_arrays.push(0),
            (b'}', [_]) => return Extent::Closed(at),
            (b'}', _) => _ = open_arrays.pop(),
            (b'[', [.., innermost]) => *innermost += 1,
            (b']', [.., innermost]) => *innermost = innermost.saturating_sub(1),
            _ => match string_end(text, at) {
                Some(end) if ends_first_line(text, end) => return Extent::Closed(end),
                Some(end) => at = end,
                None => return Extent::Open,
            },
        }
    }
    Extent::Open
}

/// Whether a new record could start after `before`, the text of the current record so far. An
/// indented brace counts only in JSON Lines, because in a pretty-printed record it opens a nested
/// object.
fn starts_line(before: &[u8]) -> bool {
    let unindented = before.iter().rfind(|byte| !matches!(byte, b' ' | b'\t'));
    before.ends_with(b"\n") || (unindented == Some(&b'\n') && before.starts_with(b"{\""))
}

/// Returns the end of a record whose braces do not close. That is the next line that starts with
/// `{`, unless a comma or a bracket shows the line to be an item of an array.
///
/// A JSON line that is truncated just after `[` looks the same, so its bad record includes the next
/// line. That is the safer mistake: the user can find the line in the bad record, but could not
/// find an array item that had been loaded as a row.
fn next_record(text: &[u8]) -> Option<usize> {
    let mut is_after_comma = false;
    let mut item_end = 0;
    memchr::memmem::find_iter(text, b"\n{").map(|at| at + 1).find(|at| {
        if *at < item_end {
            return false;
        }
        let len = object_len(&text[*at..]);
        is_after_comma |= len.is_some() && text[..*at].trim_ascii_end().ends_with(b"[");
        item_end = at + len.unwrap_or(0);
        let next = len.and_then(|_| text[item_end..].trim_ascii_start().first());
        !std::mem::replace(&mut is_after_comma, next == Some(&b','))
            && !matches!(next, Some(b',' | b']'))
    })
}

/// Returns the length of the object that `text` starts with, if the object is complete.
fn object_len(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    let mut depth = 0_usize;
    loop {
        at += text.get(at..)?.iter().position(|byte| matches!(byte, b'"' | b'{' | b'}'))? + 1;
        match text[at - 1] {
            b'{' => depth += 1,
            b'}' if depth == 1 => return Some(at),
            b'}' => depth -= 1,
            _ => {
                at = string_end(text, at)?;
                if ends_first_line(text, at) {
                    return Some(at);
                }
            }
        }
    }
}

/// Returns the offset after the string whose contents start at `at`. An unclosed string ends with
/// its line, and the parser will reject it.
#[inline]
fn string_end(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = super::lexer::plain_run_end(text, at) + 1;
        match text.get(at - 1)? {
            b'"' | b'\n' => return Some(at),
            b'\\' => at += usize::from(*text.get(at)? != b'\n'),
            _ => {}
        }
    }
}

/// Whether the string that ends at `end` was ended by the first line break of its object. The
/// object is then a truncated JSON line, and ends there too.
#[inline]
fn ends_first_line(text: &[u8], end: usize) -> bool {
    text[end - 1] == b'\n' && !text[..end - 1].contains(&b'\n')
}
