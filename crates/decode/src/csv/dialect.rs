//! The characters that give CSV its structure, and advice for input that uses other characters.

use calve_core::{Message, Setting, message};

use crate::Options;
use crate::fault::{Fault, excerpt};

/// The comment prefixes that are common in CSV files.
const COMMENT_PREFIXES: [&str; 4] = ["#", "//", "--", "%"];

fn escape_advice() -> Message {
    let why = " if a backslash escapes the character after it, as Spark and MySQL write.";
    message!["Pass ", Setting::Escape.to('\\'), why]
}

pub(super) fn no_quote_advice() -> Message {
    message![
        "Pass ",
        Setting::Quote.to("none"),
        " if quotes are ordinary characters in this input."
    ]
}

pub(super) fn single_quote_advice() -> Message {
    message!["Pass ", Setting::Quote.to('\''), " if single quotes enclose values."]
}

/// The special characters of a dialect, which are all that is needed to read one field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SpecialChars {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
}

/// How one input is written.
#[derive(Clone, Debug)]
pub(crate) struct Dialect {
    pub chars: SpecialChars,
    /// The prefix of comment lines. It is empty if the user has said that there are none.
    pub comment: Option<String>,
    /// Whether the user chose the quote, so that no other way of quoting needs to be considered.
    pub is_quote_stated: bool,
}

impl Dialect {
    pub fn new(delimiter: u8, options: &Options) -> Self {
        let quote = options.quote.map_or(Some(b'"'), |quote| quote.0);
        // A quote that escapes itself is the doubled quote, which is always understood.
        let escape = options.escape.map(|escape| escape.0).filter(|mark| Some(*mark) != quote);
        Self {
            chars: SpecialChars { delimiter, quote, escape },
            comment: options.comment.clone(),
            is_quote_stated: options.quote.is_some(),
        }
    }

    pub fn has_comments(&self) -> bool {
        self.comment.as_ref().is_some_and(|prefix| !prefix.is_empty())
    }

    /// Whether the line that `text` starts with is a comment. The prefix `# ` also matches a line
    /// of only `#`, since editors strip the space.
    pub fn is_comment(&self, text: &[u8]) -> bool {
        self.comment.as_deref().filter(|prefix| !prefix.is_empty()).is_some_and(|prefix| {
            let rest = text.strip_prefix(prefix.trim_end().as_bytes());
            text.starts_with(prefix.as_bytes()) || matches!(rest, Some([] | [b'\n' | b'\r', ..]))
        })
    }

    /// Returns the comment prefix to suggest for `line`, if the line starts like a comment and the
    /// user has not ruled comments out. A space is part of the prefix, so that `#fff` stays data
    /// beside `# note`.
    pub fn possible_comment(&self, line: &[u8]) -> Option<String> {
        let mark = COMMENT_PREFIXES.into_iter().find(|mark| line.starts_with(mark.as_bytes()));
        let mark = mark.filter(|_| self.comment.as_deref() != Some(""))?;
        let has_space = line.get(mark.len()).is_none_or(|next| *next == b' ');
        Some(if has_space { format!("{mark} ") } else { mark.to_owned() })
    }

    /// Whether `line` reads as a comment even if it has the fields of a row: it has `#` or `//`,
    /// and then a space and a word, or words with the punctuation of prose.
    pub fn looks_like_comment(&self, line: &[u8]) -> bool {
        let mark_len = line.iter().take_while(|byte| matches!(byte, b'#' | b'/')).count();
        let is_text = || match &line[mark_len..] {
            [b' ', rest @ ..] => {
                rest.trim_ascii_start().first().is_some_and(|first| *first != self.chars.delimiter)
            }
            rest => {
                let word_len = rest.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
                word_len > 0
                    && matches!(rest[word_len..], [b':', b' ', ..] | [b',', b' ', b'a'..=b'z', ..])
            }
        };
        mark_len > 0 && is_text() && self.possible_comment(line).is_some()
    }

    /// Returns the fault for a `line` that may be a comment.
    pub fn comment_fault(&self, offset: usize, line: &[u8]) -> Fault {
        let prefix = self.possible_comment(line).unwrap_or_default();
        Fault::new(offset, format!("{} could be a comment", excerpt(line))).with_advice(message![
            "Pass ",
            Setting::Comment.to(prefix),
            " to skip such lines, or ",
            Setting::Comment.to(""),
            " if no line is a comment."
        ])
    }

    /// Returns advice for a `record` that has `found` fields instead of `expected`.
    pub fn width_advice(&self, record: &[u8], found: usize, expected: usize) -> Message {
        let SpecialChars { delimiter, quote, escape } = self.chars;
        let first_line = record.split(|byte| matches!(byte, b'\n' | b'\r')).next();
        let pieces = || first_line.unwrap_or_default().split(|byte| *byte == delimiter);
        let has_escaped_delimiter =
            escape.is_none() && pieces().any(|piece| piece.ends_with(b"\\"));
        let has_single_quotes = quote != Some(b'\'')
            && pieces().any(|piece| piece.trim_ascii().starts_with(b"'"))
            && pieces().any(|piece| piece.trim_ascii().ends_with(b"'"));
        match self.possible_comment(record) {
            Some(prefix) => {
                message!["Pass ", Setting::Comment.to(prefix), " if such lines are comments."]
            }
            None if has_escaped_delimiter || self.chars.has_escaped_quote(record) => {
                escape_advice()
            }
            None if pieces().count() == expected => no_quote_advice(),
            None if found < expected => {
                "Give the row its missing fields, or remove the line if it is not a row.".into()
            }
            None if has_single_quotes => single_quote_advice(),
            None => message![
                format!(
                    "Put quotes around a value that holds {:?}, or pass ",
                    char::from(delimiter)
                ),
                Setting::Delimiter,
                " if that is not the delimiter."
            ],
        }
    }
}

impl SpecialChars {
    /// Whether `text` has a backslash before a quote, although the dialect has no escape character.
    pub(super) fn has_escaped_quote(self, text: &[u8]) -> bool {
        let quote = self.quote.filter(|_| self.escape.is_none());
        quote.is_some_and(|quote| memchr::memmem::find(text, &[b'\\', quote]).is_some())
    }

    /// Returns advice for `text`, whose quotes do not pair up.
    pub fn quoting_advice(self, text: &[u8]) -> Message {
        if self.has_escaped_quote(text) {
            return escape_advice();
        }
        no_quote_advice().and(" Otherwise close each quote, and write a quote inside quotes twice.")
    }

    pub fn stray_quote_fault(self, field: &[u8]) -> Fault {
        let cause = match self.has_escaped_quote(field) {
            true => "has a backslash before a quote",
            false => "goes on after its closing quote",
        };
        Fault::new(0, format!("{} {cause}", excerpt(field))).with_advice(self.quoting_advice(field))
    }

    /// Returns the character that `byte` stands for after the escape, if the two form an escape
    /// sequence.
    ///
    /// Spark does not escape the backslashes of `C:\new`, so letters are escapes only in a dialect
    /// with no quotes, as PostgreSQL and MySQL write it.
    pub fn escaped(self, byte: u8) -> Option<u8> {
        let is_mark = [self.quote, self.escape, Some(self.delimiter)].contains(&Some(byte));
        match byte {
            _ if is_mark || matches!(byte, b'\n' | b'\r') => Some(byte),
            _ if self.quote.is_some() || self.escape != Some(b'\\') => None,
            b'b' => Some(0x08),
            b'f' => Some(0x0c),
            b'n' => Some(b'\n'),
            b'r' => Some(b'\r'),
            b't' => Some(b'\t'),
            b'v' => Some(0x0b),
            b'Z' => Some(0x1a),
            b'0' => Some(0),
            _ => None,
        }
    }

    /// Appends the text of a field, with its escapes resolved and each doubled quote made single.
    pub fn unescape(self, raw: &[u8], is_quoted: bool, out: &mut Vec<u8>) -> Result<(), Fault> {
        let quote = self.quote.filter(|_| is_quoted);
        let find = |text: &[u8]| match (quote, self.escape) {
            (Some(quote), Some(escape)) => memchr::memchr2(quote, escape, text),
            (quote, escape) => memchr::memchr(quote.or(escape)?, text),
        };
        let mut rest = raw;
        while let Some(at) = find(rest) {
            out.extend_from_slice(&rest[..at]);
            let mark = rest[at];
            let next = rest.get(at + 1).copied();
            let meant = match Some(mark) == quote {
                true if next == quote => quote,
                true => return Err(self.stray_quote_fault(raw)),
                false => next.and_then(|next| self.escaped(next)),
            };
            out.push(meant.unwrap_or(mark));
            rest = &rest[at + 1 + usize::from(meant.is_some())..];
        }
        out.extend_from_slice(rest);
        Ok(())
    }
}
