//! The tokens of `.proto` text.

use calve_core::{Error, ErrorPlace};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A name, which may have dots in it, or a number.
    Word(&'a str),
    /// A string, without its quotes and with its escapes.
    Text(&'a str),
    Mark(char),
    End,
}

#[derive(Clone)]
pub(super) struct Tokens<'a> {
    name: &'a str,
    text: &'a str,
    rest: &'a str,
}

impl<'a> Tokens<'a> {
    pub fn new(name: &'a str, text: &'a str) -> Self {
        Self { name, text, rest: text.trim_start_matches('\u{feff}') }
    }

    /// A string or a comment that is never closed ends the text early.
    pub fn next(&mut self) -> Token<'a> {
        loop {
            self.rest = self.rest.trim_start();
            self.rest = match self.rest.get(..2) {
                Some("//") => self.rest.split_once('\n').map_or("", |(_, rest)| rest),
                Some("/*") => self.rest[2..].split_once("*/").map_or("", |(_, rest)| rest),
                _ => break,
            };
        }
        let is_in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.');
        let (token, len) = match self.rest.chars().next() {
            None => (Token::End, 0),
            Some(quote @ ('"' | '\'')) => {
                let mut is_escaped = false;
                let closes = |c: char| {
                    let was_escaped = is_escaped;
                    is_escaped = c == '\\' && !was_escaped;
                    c == quote && !was_escaped
                };
                let end = self.rest[1..].find(closes);
                end.map_or((Token::End, self.rest.len()), |len| {
                    (Token::Text(&self.rest[1..=len]), len + 2)
                })
            }
            Some(first) if is_in_word(first) => {
                let len = self.rest.find(|c| !is_in_word(c)).unwrap_or(self.rest.len());
                (Token::Word(&self.rest[..len]), len)
            }
            Some(mark) => (Token::Mark(mark), mark.len_utf8()),
        };
        self.rest = &self.rest[len..];
        token
    }

    pub fn peek(&self) -> Token<'a> {
        self.clone().next()
    }

    pub fn eat(&mut self, token: Token<'_>) -> bool {
        self.peek() == token && self.next() == token
    }

    pub fn expect(&mut self, mark: char) -> Result<(), Error> {
        if self.eat(Token::Mark(mark)) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("`{mark}`")))
        }
    }

    /// A name, whose parts may have spaces around their dots.
    pub fn name(&mut self) -> Result<String, Error> {
        let mut name = String::new();
        while let Token::Word(word) = self.peek()
            && (name.is_empty() || name.ends_with('.') || word.starts_with('.'))
        {
            self.next();
            name.push_str(word);
        }
        if name.is_empty() { Err(self.unexpected("a name")) } else { Ok(name) }
    }

    pub fn integer(&mut self) -> Result<i64, Error> {
        let sign = if self.eat(Token::Mark('-')) { -1 } else { 1 };
        let number = match self.peek() {
            Token::Word(word) => match word.as_bytes() {
                [b'0', b'x' | b'X', ..] => i64::from_str_radix(&word[2..], 16).ok(),
                [b'0', ..] => i64::from_str_radix(word, 8).ok(),
                _ => word.parse().ok(),
            },
            _ => None,
        };
        let number = number.ok_or_else(|| self.unexpected("a number"))?;
        self.next();
        Ok(sign * number)
    }

    pub fn unexpected(&self, wanted: &str) -> Error {
        let mut after = self.clone();
        let found = match after.next() {
            Token::Word(text) | Token::Text(text) => crate::fault::excerpt(text.as_bytes()),
            Token::Mark(mark) => format!("{mark:?}"),
            Token::End => "the end".to_owned(),
        };
        after.error(format!("expected {wanted}, and found {found}"))
    }

    pub fn error(&self, why: String) -> Error {
        let line = 1 + self.text[..self.text.len() - self.rest.len()].matches('\n').count() as u64;
        Error::bad_input(why).located(ErrorPlace::Line { input: self.name.to_owned(), line })
    }
}
