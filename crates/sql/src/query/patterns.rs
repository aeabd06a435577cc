//! Translates Java's time patterns and regular-expression replacements for DataFusion.

use calve_core::Result;
use datafusion::sql::sqlparser::ast::{Expr, Spanned};

use super::functions::literal;
use super::text;
use crate::error::{mistake, refusal};
use crate::syntax::expression;

/// Translates a Java time pattern to a `strftime` pattern. A pattern that has a `%` is already in
/// `strftime` syntax.
pub(super) fn strftime(pattern: &Expr) -> Result<String> {
    let at = pattern.span().start;
    let java =
        literal(pattern).ok_or_else(|| refusal(at, "a time pattern that is not a literal"))?;
    if java.contains('%') {
        return Ok(java);
    }
    let mut translated = String::new();
    for (number, part) in java.split('\'').enumerate() {
        let letters = Vec::from_iter(part.chars());
        for run in letters.chunk_by(|a, b| a == b).map(String::from_iter) {
            translated += match run.as_str() {
                verbatim
                    if number % 2 == 1
                        || !verbatim.starts_with(|c: char| c.is_ascii_alphabetic()) =>
                {
                    verbatim
                }
                "yyyy" | "uuuu" => "%Y",
                "yy" => "%y",
                "MMMM" => "%B",
                "MMM" => "%b",
                "MM" => "%m",
                "M" => "%-m",
                "dd" => "%d",
                "d" => "%-d",
                "HH" => "%H",
                "H" => "%-H",
                "hh" => "%I",
                "a" => "%p",
                "mm" => "%M",
                "ss" => "%S",
                "SSS" => "%3f",
                "SSSSSS" => "%6f",
                "EEE" => "%a",
                "EEEE" => "%A",
                "Z" => "%z",
                "XXX" => "%:z",
                other => return Err(refusal(at, format!("{other} in a time pattern"))),
            };
        }
    }
    Ok(translated)
}

/// Returns `value` and `pattern`, extended by the fields for which Java would assume a default. If
/// a pattern has only part of a time, DataFusion assumes midnight.
pub(super) fn with_default_fields(value: &Expr, pattern: &Expr) -> Result<[Expr; 2]> {
    let mut format = strftime(pattern)?.replace("%:z", "%#z");
    let mut suffix = String::new();
    let has = |fields: &[&str]| fields.iter().any(|field| format.contains(field));
    if has(&["%I"]) && !has(&["%p"]) {
        return Err(mistake(pattern.span().start, "hh counts to 12, and needs an a for AM or PM")
            .with_hint("HH counts to 23."));
    }
    let is_java = literal(pattern).is_some_and(|java| !java.contains('%'));
    let assumed = [
        (has(&["%y"]), " %C", " 20"),
        (!has(&["%m", "%-m", "%b", "%B"]), " %m", " 01"),
        (!has(&["%d", "%-d"]), " %d", " 01"),
        (has(&["%H", "%-H", "%I"]) && !has(&["%M"]), " %M", " 00"),
    ];
    for (_, field, value) in assumed.into_iter().filter(|(lacks, ..)| is_java && *lacks) {
        (format, suffix) = (format + field, suffix + value);
    }
    let value = if suffix.is_empty() {
        value.clone()
    } else {
        expression("$1 || $2", &[value.clone(), text(&suffix)])?
    };
    Ok([value, text(&format)])
}

/// Translates a Java replacement string. In Rust, `$1x` would be the group called `1x`. Java reads
/// digits for as long as they form a group number below `groups`.
pub(super) fn replacement(java: &str, groups: usize) -> String {
    let mut translated = String::new();
    let mut rest = java.chars().peekable();
    while let Some(next) = rest.next() {
        match next {
            '\\' if rest.next_if_eq(&'$').is_some() => translated += "$$",
            '\\' if rest.next_if_eq(&'\\').is_some() => translated.push('\\'),
            '$' if let Some(first) = rest.next_if(char::is_ascii_digit) => {
                let mut group = first.to_string();
                while let Some(digit) = rest.next_if(|next| {
                    format!("{group}{next}").parse().is_ok_and(|at: usize| at < groups)
                }) {
                    group.push(digit);
                }
                translated += &format!("${{{group}}}")
            }
            other => translated.push(other),
        }
    }
    translated
}
