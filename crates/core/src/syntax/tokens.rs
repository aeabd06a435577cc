//! Splits an expression into tokens, and holds the steps that all its grammars share.

use iceberg::spec::{NestedFieldRef, Schema, StructType, Type};

use crate::schema::{MAX_NESTING, find_field};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Word(String),
    QuotedName(String),
    Text(String),
    Number(String),
    Symbol(char),
}

/// Tokens being consumed from left to right.
pub(super) struct Tokens<'a> {
    source: &'a str,
    /// Each token with the offset at which it starts.
    tokens: Vec<(usize, Token)>,
    next: usize,
    depth: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(source: &'a str) -> Result<Self> {
        let mut tokens = Vec::new();
        let mut rest = source.trim_start();
        while let Some(first) = rest.chars().next() {
            let (token, len) = match first {
                '\'' | '"' | '`' => {
                    let (text, len) = unquote(rest, first).ok_or_else(|| {
                        Error::invalid(format!("the quote in {rest} is never closed"))
                    })?;
                    (if first == '\'' { Token::Text(text) } else { Token::QuotedName(text) }, len)
                }
                _ if is_word_char(first) => word_or_number(rest),
                _ => (Token::Symbol(first), first.len_utf8()),
            };
            tokens.push((source.len() - rest.len(), token));
            rest = rest[len..].trim_start();
        }
        Ok(Self { source, tokens, next: 0, depth: 0 })
    }

    pub fn peek(&self, ahead: usize) -> Option<&Token> {
        self.tokens.get(self.next + ahead).map(|(_, token)| token)
    }

    /// Consumes the next token if `accept` returns `Some` for it.
    pub fn take<T>(&mut self, accept: impl FnOnce(&Token) -> Option<T>) -> Option<T> {
        let taken = accept(self.peek(0)?)?;
        self.next += 1;
        Some(taken)
    }

    /// Consumes `phrase`, a run of keywords or of symbols, if all of it comes next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let wanted = Tokens::new(phrase).map(|t| t.tokens).unwrap_or_default();
        let found =
            wanted.iter().enumerate().all(|(ahead, (_, want))| match (want, self.peek(ahead)) {
                (Token::Word(want), Some(Token::Word(word))) => want.eq_ignore_ascii_case(word),
                (want, token) => Some(want) == token,
            });
        self.next += if found { wanted.len() } else { 0 };
        found
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.expected(&format!("`{phrase}`"))) }
    }

    pub fn expected(&self, what: &str) -> Error {
        Error::invalid(match self.tokens.get(self.next) {
            Some((offset, _)) => {
                let rest: String = self.source[*offset..].chars().take(40).collect();
                format!("expected {what} at {rest:?}")
            }
            None => format!("expected {what} at the end of {:?}", self.source),
        })
    }

    /// Checks that nothing is left, where `what` could have come next.
    pub fn end(&self, what: &str) -> Result<()> {
        self.peek(0).map_or(Ok(()), |_| Err(self.expected(what)))
    }

    /// Runs a recursive rule, refusing input that would overflow the stack.
    pub fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(Error::invalid(format!("nested more than {MAX_NESTING} levels deep")));
        }
        self.depth += 1;
        let result = rule(self);
        self.depth -= 1;
        result
    }

    /// One or more of `rule`, with commas between.
    pub fn list<T>(&mut self, mut rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.eat(",") {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    pub fn name(&mut self) -> Result<String> {
        self.take(|token| match token {
            Token::Word(name) | Token::QuotedName(name) if !name.is_empty() => Some(name.clone()),
            _ => None,
        })
        .ok_or_else(|| self.expected("a column name"))
    }

    pub fn count(&mut self) -> Result<u32> {
        self.take(|token| match token {
            Token::Number(text) => text.parse().ok().filter(|n| i32::try_from(*n).is_ok()),
            _ => None,
        })
        .ok_or_else(|| self.expected("a whole number"))
    }

    /// A column of `schema`, or with dots a field of a struct.
    pub fn column(&mut self, schema: &Schema) -> Result<NestedFieldRef> {
        let mut field = resolve(schema.as_struct(), &self.name()?)?;
        while self.eat(".") {
            let Type::Struct(fields) = &*field.field_type else {
                return Err(Error::invalid(format!("column {:?} is not a struct", field.name)));
            };
            field = resolve(fields, &self.name()?)?;
        }
        Ok(field)
    }
}

fn resolve(fields: &StructType, name: &str) -> Result<NestedFieldRef> {
    let names = || fields.fields().iter().map(|field| field.name.as_str());
    find_field(names(), name).map(|index| fields.fields()[index].clone()).ok_or_else(|| {
        let known: Vec<String> = names().take(50).map(quote_name).collect();
        Error::invalid(format!("there is no column {name:?}"))
            .with_hint(format!("The columns are {}.", known.join(", ")))
    })
}

/// Reads `a, b` as top-level columns of `schema`, and returns their names as the schema spells
/// them.
pub fn parse_columns(text: &str, schema: &Schema) -> Result<Vec<String>> {
    let name = |name: &str| Ok(resolve(schema.as_struct(), name)?.name.clone());
    if !text.contains(['`', '"']) {
        return text.split(',').map(|part| name(part.trim())).collect();
    }
    let mut tokens = Tokens::new(text)?;
    let names = tokens.list(|tokens| name(&tokens.name()?))?;
    tokens.end("a comma")?;
    Ok(names)
}

/// Whether `name` appears in `text` at a place where a column name can appear.
pub(crate) fn mentions(text: &str, name: &str) -> bool {
    let is_it = |word: &str| word.to_lowercase() == name.to_lowercase();
    let tokens = Tokens::new(text).map(|all| all.tokens).unwrap_or_default();
    text.split(',').any(|part| is_it(part.trim()))
        || tokens
            .iter()
            .any(|(_, t)| matches!(t, Token::Word(w) | Token::QuotedName(w) if is_it(w)))
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn word_or_number(text: &str) -> (Token, usize) {
    let len = match fast_float2::parse_partial::<f64, _>(text) {
        Ok((_, len))
            if text.as_bytes()[0].is_ascii_digit() && !text[len..].starts_with(is_word_char) =>
        {
            return (Token::Number(text[..len].to_owned()), len);
        }
        _ => text.find(|c| !is_word_char(c)).unwrap_or(text.len()),
    };
    (Token::Word(text[..len].to_owned()), len)
}

/// Returns the text between the quotes, with doubled quotes unescaped, and the length including the
/// quotes.
fn unquote(text: &str, quote: char) -> Option<(String, usize)> {
    let mut inside = String::new();
    let mut chars = text.char_indices().skip(1).peekable();
    while let Some((offset, c)) = chars.next() {
        if c == quote && chars.next_if(|(_, next)| *next == quote).is_none() {
            return Some((inside, offset + 1));
        }
        inside.push(c);
    }
    None
}

/// `name` as it must be typed.
pub(crate) fn quote_name(name: &str) -> String {
    if name.chars().all(is_word_char) && name.starts_with(|c: char| !c.is_ascii_digit()) {
        name.to_owned()
    } else {
        format!("`{}`", name.replace('`', "``"))
    }
}
