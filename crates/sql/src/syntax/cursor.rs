//! Steps through the tokens of one statement.

use std::ops::ControlFlow;

use calve_core::{Error, Result};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, SetExpr, Value, VisitMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::Name;
use super::script::CalveDialect;
use crate::error::{Place, from_parser_error, mistake, refusal};

pub(super) struct Cursor {
    parser: Parser<'static>,
    /// Whether the second `>` of a `>>` token is still to be consumed.
    pub has_pending_angle: bool,
    /// Whether `TIMESTAMP` has a zone, as in Spark.
    pub is_spark: bool,
}

pub(super) fn is_word(token: &TokenWithSpan, word: &str) -> bool {
    match &token.token {
        Token::Word(found) => found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word),
        Token::LParen
        | Token::RParen
        | Token::Comma
        | Token::Period
        | Token::Eq
        | Token::Mul
        | Token::Lt
        | Token::Gt
        | Token::ShiftRight
        | Token::Colon => token.token.to_string() == word,
        _ => false,
    }
}

impl Cursor {
    pub fn new(mut tokens: Vec<TokenWithSpan>) -> Self {
        let end = tokens.last().map_or(Location::empty(), |last| last.span.end);
        tokens.push(TokenWithSpan::new(Token::EOF, Span::new(end, end)));
        let parser = Parser::new(&CalveDialect).with_tokens_with_locations(tokens);
        Self { parser, has_pending_angle: false, is_spark: false }
    }

    /// Makes a cursor on SQL that Calve generates, whose tokens have no location in the user's
    /// script.
    pub fn from_template(text: &str) -> Result<Self> {
        let tokens = Tokenizer::new(&CalveDialect, text).tokenize().map_err(Error::invalid)?;
        Ok(Self::new(tokens.into_iter().map(TokenWithSpan::wrap).collect()))
    }

    pub fn peek(&self, ahead: usize) -> &TokenWithSpan {
        self.parser.peek_nth_token_ref(ahead)
    }

    pub fn next(&mut self) -> TokenWithSpan {
        self.parser.next_token()
    }

    pub fn at(&self) -> Location {
        self.peek(0).span.start
    }

    pub fn is_done(&self) -> bool {
        self.peek(0).token == Token::EOF
    }

    /// Whether the space-separated `words` come next.
    pub fn is_next(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| is_word(self.peek(ahead), word))
    }

    /// Whether the two `words` appear together anywhere in the rest of the statement.
    pub fn appears_later(&self, words: [&str; 2]) -> bool {
        let mut rest = (0..).take_while(|ahead| self.peek(*ahead).token != Token::EOF);
        rest.any(|at| is_word(self.peek(at), words[0]) && is_word(self.peek(at + 1), words[1]))
    }

    pub fn eat(&mut self, words: &str) -> bool {
        let is_next = self.is_next(words);
        words.split(' ').filter(|_| is_next).for_each(|_| drop(self.next()));
        is_next
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.expected(&words.to_uppercase())) }
    }

    pub fn expected(&self, what: &str) -> Error {
        match &self.peek(0).token {
            Token::EOF => {
                mistake(self.at(), format!("expected {what}, found the end of the statement"))
            }
            found => mistake(self.at(), format!("expected {what}, found {found}")),
        }
    }

    /// Returns an "is not supported" error that names `prefix` and the next one or two keywords.
    pub fn unsupported(&self, prefix: &str) -> Error {
        let word = |ahead| match &self.peek(ahead).token {
            Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_uppercase()),
            _ => None,
        };
        let Some(first) = word(0) else { return self.expected("the end of the statement") };
        let joins = ["BY", "ON", "REPLACE", "VIEW", "TO", "ORDERED", "FORMAT", "AS", "STATEMENT"];
        let second = word(1).filter(|word| joins.contains(&word.as_str()));
        let words = [prefix.to_owned(), first].into_iter().chain(second);
        refusal(self.at(), Vec::from_iter(words).join(" ").trim())
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.is_done() { Ok(()) } else { Err(self.unsupported("the clause")) }
    }

    /// Runs `read` on the underlying `sqlparser` parser, and converts its error.
    pub fn with_parser<T>(
        &mut self,
        read: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<T> {
        let at = self.at();
        read(&mut self.parser).map_err(from_parser_error).placed(at)
    }

    pub fn parse_expr(&mut self) -> Result<Expr> {
        self.with_parser(Parser::parse_expr)
    }

    pub fn parse_query(&mut self) -> Result<Box<Query>> {
        let at = self.at();
        let query = self.with_parser(Parser::parse_query)?;
        match *query.body {
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                Err(refusal(at, "WITH before a statement that writes")
                    .with_hint("Put it in the statement's query."))
            }
            _ => Ok(query),
        }
    }

    pub fn parse_ident(&mut self) -> Result<Ident> {
        let span = self.peek(0).span;
        Ok(Ident { span, ..self.with_parser(Parser::parse_identifier)? })
    }

    pub fn parse_name(&mut self) -> Result<Name> {
        self.parse_separated(".", Self::parse_ident).map(Name)
    }

    /// Parses text in single or double quotes.
    pub fn parse_text(&mut self) -> Result<String> {
        let text = match &self.peek(0).token {
            Token::SingleQuotedString(text) => text.clone(),
            Token::Word(word) if word.quote_style == Some('"') => word.value.clone(),
            _ => return Err(self.expected("text in single quotes")),
        };
        self.next();
        Ok(text)
    }

    /// If `words` come next, consumes them and runs `read`.
    pub fn parse_after<T>(
        &mut self,
        words: &str,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat(words).then(|| read(self)).transpose()
    }

    pub fn parse_separated<T>(
        &mut self,
        separator: &str,
        mut read: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![read(self)?];
        while !self.has_pending_angle && self.eat(separator) {
            items.push(read(self)?);
        }
        Ok(items)
    }

    /// Parses comma-separated items in parentheses.
    pub fn parse_list<T>(&mut self, read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        let items = self.parse_separated(",", read)?;
        if self.eat(")") { Ok(items) } else { Err(self.expected("a comma or )")) }
    }
}

/// Replaces the placeholders `$1`, `$2` and so on by `arguments`.
fn fill<T: VisitMut>(mut tree: T, arguments: &[Expr]) -> T {
    let _ = visit_expressions_mut(&mut tree, |expr| {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(name) = &value.value
            && let Some(argument) = name[1..].parse().ok().and_then(|n: usize| arguments.get(n - 1))
        {
            *expr = argument.clone();
        }
        ControlFlow::<()>::Continue(())
    });
    tree
}

/// Parses `template` as an expression, and fills its placeholders with `arguments`. The arguments
/// keep their source locations.
pub(crate) fn expression(template: &str, arguments: &[Expr]) -> Result<Expr> {
    Ok(fill(Cursor::from_template(template)?.parse_expr()?, arguments))
}

/// Like [`expression`], but for a query.
pub(crate) fn query(template: &str, arguments: &[Expr]) -> Result<Box<Query>> {
    Ok(fill(Cursor::from_template(template)?.parse_query()?, arguments))
}
