//! Cuts a script into statements, and turns hints and `VERSION AS OF` into what the parser takes.

use std::any::TypeId;

use calve_core::Result;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::tokenizer::{
    Span, Token, TokenWithSpan, Tokenizer, Whitespace, Word,
};

use super::Statement;
use super::cursor::{Cursor, is_word};
use super::options::MARK;
use crate::error::{Place, mistake, refusal};

pub(crate) const LONGEST_CHAIN: usize = 1000;

/// What Flink's and Spark's SQL have in common, with the standard's quotes.
#[derive(Debug)]
pub(super) struct Lake;

macro_rules! supported {
    ($($feature:ident),*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for Lake {
    /// For what the parser decides by dialect, such as that `UNNEST` can be joined.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || matches!(c, '_' | '$')
    }

    supported!(
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_nested_comments,
        supports_parens_around_table_factor,
        supports_select_wildcard_except,
        supports_select_wildcard_replace,
        supports_struct_literal,
        supports_table_versioning,
        supports_unicode_string_literal,
        supports_values_as_table_factor,
        supports_window_function_null_treatment_arg
    );
}

/// The statements of `script`, up to and with the first that cannot be read. An error gives its line
/// and column.
pub fn parse(script: &str) -> Vec<Result<Statement>> {
    let (script, mut tokens) = (script.trim_start_matches('\u{feff}'), Vec::new());
    let fault = Tokenizer::new(&Lake, script).tokenize_with_location_into_buf(&mut tokens).err();
    let mut parts = Vec::from_iter(tokens.split(|token| token.token == Token::SemiColon));
    parts.truncate(parts.len() - usize::from(fault.is_some()));
    let mut statements = Vec::new();
    for part in parts {
        let read = |tokens: Vec<TokenWithSpan>| {
            let at = tokens.first()?.span.start;
            Some(Cursor::new(tokens).statement().map(|kind| Statement { kind, at }).placed(at))
        };
        statements.extend(prepare(part).map_or_else(|error| Some(Err(error)), read));
        if statements.last().is_some_and(Result::is_err) {
            return statements;
        }
    }
    statements.extend(fault.map(|fault| Err(mistake(fault.location, fault.message))));
    statements
}

/// Whether `text` ends where a statement does, as a shell must know.
pub fn is_complete(text: &str) -> bool {
    match Tokenizer::new(&Lake, text).tokenize() {
        Ok(tokens) => {
            let last = tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_)));
            last.is_none_or(|token| *token == Token::SemiColon)
        }
        Err(fault) => !["Unterminated", "EOF"].iter().any(|sign| fault.message.contains(sign)),
    }
}

/// The tokens without white space, and with each table's options as its arguments.
fn prepare(raw: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>> {
    for [number, word] in raw.array_windows() {
        // The parser would take `1_000` for 1, under the name `_000`.
        if let (Token::Number(..), Token::Word(Word { quote_style: None, .. })) =
            (&number.token, &word.token)
        {
            return Err(mistake(number.span.start, format!("{number}{word} is not a number")));
        }
    }
    let mut tokens = Vec::<TokenWithSpan>::new();
    for token in raw {
        let inner = match &token.token {
            Token::Whitespace(Whitespace::MultiLineComment(text)) if text.starts_with('+') => {
                hint(&text[1..], token.span, tokens.last())?
            }
            Token::Whitespace(_) => continue,
            // It is a column far more often than the standard's function.
            Token::Word(word) if is_word(token, "user") => {
                tokens
                    .push(TokenWithSpan::new(Token::make_word(&word.value, Some('`')), token.span));
                continue;
            }
            value => {
                let Some(start) = version_clause(&tokens) else {
                    tokens.push(token.clone());
                    continue;
                };
                tokens.truncate(start);
                vec![Token::SingleQuotedString("version".to_owned()), Token::Eq, value.clone()]
            }
        };
        let open = [Token::LParen, Token::make_word(MARK, None), Token::Comma];
        let all = open.into_iter().chain(inner).chain([Token::RParen]);
        tokens.extend(all.map(|own| TokenWithSpan::new(own, token.span)));
    }
    check_chains(&tokens).map(|()| tokens)
}

/// A chain of operators becomes a tree as deep as it is long, which is then walked on the stack.
fn check_chains(tokens: &[TokenWithSpan]) -> Result<()> {
    // At each level of parentheses: the links since the last comma, and the set operations.
    let (mut outer, mut own) = (Vec::new(), (0, 0));
    for token in tokens {
        let is_any = |words: &[&str]| words.iter().any(|word| is_word(token, word));
        match &token.token {
            Token::LParen => outer.push(own),
            Token::RParen => own = outer.pop().unwrap_or(own),
            Token::Comma => own.0 = outer.last().map_or(0, |level| level.0),
            Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::StringConcat => {
                own.0 += 1
            }
            _ if is_any(&["and", "or"]) => own.0 += 1,
            _ if is_any(&["when", "select"]) => own.0 = outer.last().map_or(0, |level| level.0),
            _ if is_any(&["union", "except", "intersect", "join"]) => own.1 += 1,
            _ => {}
        }
        if own.0 + own.1 > LONGEST_CHAIN {
            return Err(mistake(
                token.span.start,
                format!("more than {LONGEST_CHAIN} operators are chained here"),
            )
            .with_hint("Use IN or VALUES for a long list."));
        }
    }
    Ok(())
}

/// Where `[FOR] VERSION AS OF` starts, if `tokens` end in it.
fn version_clause(tokens: &[TokenWithSpan]) -> Option<usize> {
    let [.., before, version, r#as, of] = tokens else { return None };
    let is_version = is_word(version, "version") || is_word(version, "system_version");
    (is_version && is_word(r#as, "as") && is_word(of, "of"))
        .then(|| tokens.len() - 3 - usize::from(is_word(before, "for")))
}

/// What stands inside `OPTIONS(…)`.
fn hint(text: &str, span: Span, before: Option<&TokenWithSpan>) -> Result<Vec<Token>> {
    let tokens = Tokenizer::new(&Lake, text).tokenize();
    let mut tokens = tokens.map_err(|fault| mistake(span.start, fault.message))?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    match &tokens[..] {
        [Token::Word(name), Token::LParen, inner @ .., Token::RParen]
            if name.value.eq_ignore_ascii_case("options") =>
        {
            match before.is_none_or(|before| is_word(before, "select")) {
                true => Err(mistake(span.start, "the hint OPTIONS goes after a table's name")),
                false => Ok(inner.to_vec()),
            }
        }
        _ => Err(refusal(span.start, format!("the hint {}", text.trim()))),
    }
}
