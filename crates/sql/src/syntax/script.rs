//! Splits a script into statements, and rewrites hints and `VERSION AS OF` into syntax that
//! `sqlparser` accepts.

use std::any::TypeId;

use calve_core::Result;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::tokenizer::{
    Span, Token, TokenWithSpan, Tokenizer, Whitespace, Word,
};

use super::Statement;
use super::cursor::{Cursor, is_word};
use super::options::OPTIONS_MARKER;
use crate::error::{Place, mistake, refusal};

pub(crate) const MAX_OPERATOR_CHAIN: usize = 1000;

/// The SQL that Flink and Spark have in common, with standard quoting.
#[derive(Debug)]
pub(super) struct CalveDialect;

macro_rules! supported {
    ($($feature:ident),*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for CalveDialect {
    /// Poses as the generic dialect wherever the parser checks the dialect's type, such as to allow
    /// a join with `UNNEST`.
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

/// Parses the statements of `script`, up to and including the first that fails. An error has the
/// line and the column.
pub fn parse(script: &str) -> Vec<Result<Statement>> {
    let script = script.trim_start_matches('\u{feff}');
    let mut tokens = Vec::new();
    let fault =
        Tokenizer::new(&CalveDialect, script).tokenize_with_location_into_buf(&mut tokens).err();
    let mut parts = Vec::from_iter(tokens.split(|token| token.token == Token::SemiColon));
    parts.truncate(parts.len() - usize::from(fault.is_some()));
    let mut statements = Vec::new();
    for part in parts {
        let read = |tokens: Vec<TokenWithSpan>| {
            let at = tokens.first()?.span.start;
            Some(
                Cursor::new(tokens).parse_statement().map(|kind| Statement { kind, at }).placed(at),
            )
        };
        statements.extend(preprocess(part).map_or_else(|error| Some(Err(error)), read));
        if statements.last().is_some_and(Result::is_err) {
            return statements;
        }
    }
    statements.extend(fault.map(|fault| Err(mistake(fault.location, fault.message))));
    statements
}

/// Whether `text` ends at the end of a statement, which an interactive shell needs to know.
pub fn is_complete(text: &str) -> bool {
    match Tokenizer::new(&CalveDialect, text).tokenize() {
        Ok(tokens) => {
            let last = tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_)));
            last.is_none_or(|token| *token == Token::SemiColon)
        }
        Err(fault) => !["Unterminated", "EOF"].iter().any(|sign| fault.message.contains(sign)),
    }
}

/// Removes white space from the tokens, and turns each table's options into its arguments.
fn preprocess(raw: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>> {
    for [number, word] in raw.array_windows() {
        // The parser would read `1_000` as 1 with the alias `_000`.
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
                parse_options_hint(&text[1..], token.span, tokens.last())?
            }
            Token::Whitespace(_) => continue,
            // `user` is a column far more often than it is the standard's function.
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
        let open = [Token::LParen, Token::make_word(OPTIONS_MARKER, None), Token::Comma];
        let all = open.into_iter().chain(inner).chain([Token::RParen]);
        tokens.extend(all.map(|added| TokenWithSpan::new(added, token.span)));
    }
    check_chains(&tokens).map(|()| tokens)
}

/// The operators that are chained at one level of parentheses.
#[derive(Clone, Copy, Default)]
struct Chain {
    /// The binary operators since the last comma.
    operators: usize,
    /// The set operations and the joins.
    set_operations: usize,
}

/// Rejects a very long chain of operators. A chain becomes a tree as deep as the chain is long, and
/// walking that tree would overflow the stack.
fn check_chains(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut outer = Vec::<Chain>::new();
    let mut chain = Chain::default();
    let inherited = |outer: &[Chain]| outer.last().map_or(0, |level| level.operators);
    for token in tokens {
        let is_any = |words: &[&str]| words.iter().any(|word| is_word(token, word));
        match &token.token {
            Token::LParen => outer.push(chain),
            Token::RParen => chain = outer.pop().unwrap_or(chain),
            Token::Comma => chain.operators = inherited(&outer),
            Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::StringConcat => {
                chain.operators += 1
            }
            _ if is_any(&["and", "or"]) => chain.operators += 1,
            _ if is_any(&["when", "select"]) => chain.operators = inherited(&outer),
            _ if is_any(&["union", "except", "intersect", "join"]) => chain.set_operations += 1,
            _ => {}
        }
        if chain.operators + chain.set_operations > MAX_OPERATOR_CHAIN {
            return Err(mistake(
                token.span.start,
                format!("more than {MAX_OPERATOR_CHAIN} operators are chained here"),
            )
            .with_hint("Use IN or VALUES for a long list."));
        }
    }
    Ok(())
}

/// Returns the index at which `[FOR] VERSION AS OF` starts, if `tokens` end with that clause.
fn version_clause(tokens: &[TokenWithSpan]) -> Option<usize> {
    let [.., before, version, r#as, of] = tokens else { return None };
    let is_version = is_word(version, "version") || is_word(version, "system_version");
    (is_version && is_word(r#as, "as") && is_word(of, "of"))
        .then(|| tokens.len() - 3 - usize::from(is_word(before, "for")))
}

/// Returns the tokens inside the hint `OPTIONS(…)`.
fn parse_options_hint(
    text: &str,
    span: Span,
    before: Option<&TokenWithSpan>,
) -> Result<Vec<Token>> {
    let tokens = Tokenizer::new(&CalveDialect, text).tokenize();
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
