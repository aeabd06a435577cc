//! Finds where whole JSON records end, without parsing them.

use calve_core::schema::MAX_NESTING;

use crate::fault::Fault;

/// Where the input is, outside its records.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    /// Between records that stand on their own.
    Between,
    /// After the `[` of an array of records.
    First,
    AfterItem,
    AfterComma,
    AfterArray,
}

#[derive(Debug, Default)]
pub(crate) struct Framer(Place);

impl Framer {
    /// How many bytes at the front of `text` are whole records. The brackets and commas of an
    /// array of records are overwritten with spaces, which leaves records that stand on their own.
    pub fn whole_records(&mut self, text: &mut [u8], is_last: bool) -> Result<usize, Fault> {
        if self.0 == Place::Start {
            match text.trim_ascii_start().first() {
                None => return Ok(text.len()),
                Some(b'[') => self.0 = Place::AfterArray,
                Some(_) => self.0 = Place::Between,
            }
        }
        if self.0 == Place::Between {
            return Ok(if is_last { text.len() } else { standalone_records(text) });
        }
        let end = self.array(text)?;
        if is_last && self.0 != Place::AfterArray {
            let at = end.min(text.trim_ascii_end().len());
            return Err(Fault::new(at, "the input ends inside its JSON array"));
        }
        Ok(end)
    }

    fn array(&mut self, text: &mut [u8]) -> Result<usize, Fault> {
        let mut at = 0;
        while let Some(byte) = text.get(at) {
            self.0 = match (self.0, byte) {
                (_, b' ' | b'\t' | b'\r' | b'\n') => {
                    at += 1;
                    continue;
                }
                (Place::First | Place::AfterComma, b'{') => {
                    let Some(len) = object_len(&text[at..]) else { break };
                    at += len;
                    self.0 = Place::AfterItem;
                    continue;
                }
                (Place::AfterArray, b'[') => Place::First,
                (Place::AfterItem, b',') => Place::AfterComma,
                (Place::First | Place::AfterItem, b']') => Place::AfterArray,
                (Place::AfterItem, _) => {
                    return Err(super::lexer::unexpected(text, at, "`,` or `]`"));
                }
                (Place::AfterArray, _) => {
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

/// Where the lines start that open with `{` after one that ends with `}`.
///
/// Inside a record a comma always comes between `}` and `{`, and a string holds no line break. So
/// each is a record's start, whatever came before.
fn certain_starts(text: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    let lines = memchr::memchr_iter(b'\n', text).map(|at| at + 1);
    lines.filter(|at| text.get(*at) == Some(&b'{') && text[..*at].trim_ascii_end().ends_with(b"}"))
}

/// The end of the last whole record, among records that stand on their own.
pub(crate) fn standalone_records(text: &[u8]) -> usize {
    let mut end = certain_starts(text).next_back().unwrap_or(0);
    loop {
        let rest = text[end..].trim_ascii_start();
        end = text.len() - rest.len();
        let len = match rest.first() {
            Some(b'{') => match extent(rest, true) {
                Extent::Closed(len) => Some(len),
                Extent::BrokenBy(line) => Some(next_record(&rest[..line]).unwrap_or(line)),
                Extent::Open => None,
            },
            // It is no record, and the parser will say so.
            _ => memchr::memchr(b'\n', rest).map(|at| at + 1),
        };
        match len {
            Some(len) => end += len,
            None => return end,
        }
    }
}

/// The length of the first record, which may be broken.
pub(crate) fn first_record(text: &[u8]) -> Option<usize> {
    let padding = text.len() - text.trim_ascii_start().len();
    let text = &text[padding..];
    let len = if text.starts_with(b"{") {
        match extent(text, true) {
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
    /// It has this length.
    Closed(usize),
    /// The line at this offset starts an object that cannot be a part of it.
    BrokenBy(usize),
    /// The text ends before that is known.
    Open,
}

/// How far the object that `text` starts with reaches.
///
/// It looks no further than the first line that shows the object to be broken. So lines that are
/// cut short take linear time, and a stream does not wait for braces that never come.
///
/// With `spares_items`, an object that a comma or a bracket follows inside an open array is an item
/// of the broken record, and must not become a row.
fn extent(text: &[u8], spares_items: bool) -> Extent {
    // For each open object, how many arrays are open directly inside it.
    let (mut at, mut open_arrays) = (0, Vec::<usize>::new());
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
                    spares_items && previous != Some(&b'}') && all.iter().any(|open| *open > 0);
                match all.len() < MAX_NESTING {
                    true if is_expected => open_arrays.push(0),
                    true if may_be_item => match extent(rest, false) {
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

/// Whether a record could start after `before`, which is the start of another. An indented brace
/// counts only in JSON lines, as in a pretty-printed record it opens a nested object.
fn starts_line(before: &[u8]) -> bool {
    let unindented = before.iter().rfind(|byte| !matches!(byte, b' ' | b'\t'));
    before.ends_with(b"\n") || (unindented == Some(&b'\n') && before.starts_with(b"{\""))
}

/// Where a record whose braces do not close ends: at a line that starts with `{`, unless a comma
/// or a bracket shows that to be an item of an array.
///
/// A JSON line that is cut just after `[` looks the same, and takes the next line with it. That
/// line can be found in the bad record, whereas an item among the rows could not.
fn next_record(text: &[u8]) -> Option<usize> {
    let (mut is_after_comma, mut item_end) = (false, 0);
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

/// The length of the object that `text` starts with, if all of it is there.
fn object_len(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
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

/// The offset after the string whose inside starts at `at`. A string that is not closed ends with
/// its line, and the parser will refuse it.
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

/// Whether a string that ends at `end` was ended by the first line break of its object. That ends
/// the object too, as it is a JSON line cut short.
#[inline]
fn ends_first_line(text: &[u8], end: usize) -> bool {
    text[end - 1] == b'\n' && !text[..end - 1].contains(&b'\n')
}
