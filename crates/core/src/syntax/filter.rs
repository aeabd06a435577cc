//! Filters as text: comparisons, `IN`, `BETWEEN`, `IS NULL` and prefix `LIKE` under `AND`, `OR`
//! and `NOT`.
//!
//! `NOT` is pushed down to the comparisons while parsing. What SQL calls unknown can then be
//! treated as false, since nothing above it can turn it true.

use iceberg::expr::{BinaryExpression, Predicate, PredicateOperator as Op, Reference};
use iceberg::spec::{Datum, PrimitiveType, Schema};

use super::tokens::{Token, Tokens};
use crate::schema::Column;
use crate::text::{parse_scaled, parse_value};
use crate::{Error, Result, Value};

/// Reads a SQL condition on the columns of `schema`.
pub fn parse_filter(text: &str, schema: &Schema) -> Result<Predicate> {
    let mut tokens = Tokens::new(text)?;
    let filter = disjunction(&mut tokens, schema, false)?;
    tokens.end("AND or OR")?;
    Ok(filter)
}

fn disjunction(tokens: &mut Tokens<'_>, schema: &Schema, negated: bool) -> Result<Predicate> {
    let mut alternatives = Vec::new();
    while alternatives.is_empty() || tokens.eat("or") {
        let mut factors = vec![factor(tokens, schema, negated)?];
        while tokens.eat("and") {
            factors.push(factor(tokens, schema, negated)?);
        }
        alternatives.push(join(factors, !negated));
    }
    Ok(join(alternatives, negated))
}

/// Joins `parts` as a balanced tree, so that a long filter is not a deep one.
fn join(mut parts: Vec<Predicate>, all: bool) -> Predicate {
    if parts.len() < 2 {
        return parts.pop().unwrap_or(Predicate::AlwaysFalse);
    }
    let right = join(parts.split_off(parts.len() / 2), all);
    if all { join(parts, all).and(right) } else { join(parts, all).or(right) }
}

fn factor(tokens: &mut Tokens<'_>, schema: &Schema, negated: bool) -> Result<Predicate> {
    if tokens.eat("not") {
        return tokens.nested(|tokens| factor(tokens, schema, !negated));
    }
    if tokens.eat("(") {
        let inner = tokens.nested(|tokens| disjunction(tokens, schema, negated))?;
        return tokens.expect(")").map(|()| inner);
    }
    if matches!(tokens.peek(0), Some(Token::Number(_) | Token::Text(_) | Token::Symbol('-'))) {
        let literal = literal(tokens)?;
        let (_, mirrored) = operator(tokens).ok_or_else(|| tokens.expected("a comparison"))?;
        return FilterColumn::parse(tokens, schema)?.compare(mirrored, &literal, negated);
    }
    let column = FilterColumn::parse(tokens, schema)?;
    if let Some((op, _)) = operator(tokens) {
        return column.compare(op, &literal(tokens)?, negated);
    }
    let is = tokens.eat("is");
    let not = tokens.eat("not");
    let negated = negated != not;
    if is {
        tokens.expect("null")?;
        Ok(if negated { column.name().is_not_null() } else { column.name().is_null() })
    } else if tokens.eat("in") {
        tokens.expect("(")?;
        let literals = tokens.list(literal)?;
        tokens.expect(")")?;
        column.among(&literals, negated)
    } else if tokens.eat("between") {
        let low = column.compare(Op::GreaterThanOrEq, &literal(tokens)?, negated)?;
        tokens.expect("and")?;
        let high = column.compare(Op::LessThanOrEq, &literal(tokens)?, negated)?;
        Ok(join(vec![low, high], !negated))
    } else if tokens.eat("like") {
        column.like(&literal(tokens)?, negated)
    } else if !not && column.ty == Some(PrimitiveType::Boolean) {
        Ok(column.name().equal_to(Datum::bool(!negated)))
    } else {
        Err(tokens.expected("a comparison, IN, BETWEEN, LIKE or IS NULL"))
    }
}

/// Consumes a comparison operator. Returns it with the operator that means the same with its sides
/// swapped.
fn operator(tokens: &mut Tokens<'_>) -> Option<(Op, Op)> {
    const OPERATORS: [(&str, (Op, Op)); 8] = [
        ("<=", (Op::LessThanOrEq, Op::GreaterThanOrEq)),
        (">=", (Op::GreaterThanOrEq, Op::LessThanOrEq)),
        ("<>", (Op::NotEq, Op::NotEq)),
        ("!=", (Op::NotEq, Op::NotEq)),
        ("==", (Op::Eq, Op::Eq)),
        ("<", (Op::LessThan, Op::GreaterThan)),
        (">", (Op::GreaterThan, Op::LessThan)),
        ("=", (Op::Eq, Op::Eq)),
    ];
    OPERATORS.iter().find(|(symbol, _)| tokens.eat(symbol)).map(|(_, ops)| *ops)
}

/// The text of a literal, or `None` for `NULL`. The column's type says what the text means.
pub(super) fn literal(tokens: &mut Tokens<'_>) -> Result<Option<String>> {
    if tokens.eat("null") {
        return Ok(None);
    }
    let _ = ["date", "time", "timestamp", "timestamptz", "x"].iter().any(|tag| tokens.eat(tag));
    let mut sign = if tokens.eat("-") { "-" } else { "" }.to_owned();
    sign.extend(tokens.eat(".").then_some('.'));
    let text = tokens.take(|token| match token {
        Token::Number(number) => Some(format!("{sign}{number}")),
        Token::Text(text) if sign.is_empty() => Some(text.clone()),
        Token::Word(w) if w.eq_ignore_ascii_case("true") || w.eq_ignore_ascii_case("false") => {
            Some(w.clone())
        }
        _ => None,
    });
    text.map(Some)
        .ok_or_else(|| tokens.expected("a value").with_hint("Text goes in single quotes."))
}

/// Where a literal falls among the values of a column's type.
enum Placement {
    At(Datum),
    /// Above this value and below the next.
    After(Datum),
    BelowAll,
    AboveAll,
}

/// The column that a condition is about.
struct FilterColumn {
    name: String,
    ty: Option<PrimitiveType>,
}

impl FilterColumn {
    fn parse(tokens: &mut Tokens<'_>, schema: &Schema) -> Result<Self> {
        let field = tokens.column(schema)?;
        let name = schema.name_by_field_id(field.id).unwrap_or(&field.name).to_owned();
        Ok(Self { name, ty: Column::find(schema, field.id).map(|column| column.ty) })
    }

    fn name(&self) -> Reference {
        Reference::new(&self.name)
    }

    fn locate(&self, text: &str) -> Result<Placement> {
        let name = &self.name;
        let Some(ty) = &self.ty else {
            return Err(Error::invalid(format!("column {name:?} is nested: only IS NULL applies")));
        };
        let misfit =
            || Error::invalid(format!("{text:?} is not a value of column {name:?} ({ty})"));
        let (scale, low, high) = match ty {
            PrimitiveType::Int => (0, i32::MIN.into(), i32::MAX.into()),
            PrimitiveType::Long => (0, i64::MIN.into(), i64::MAX.into()),
            PrimitiveType::Decimal { precision, scale } => {
                let high = 10_i128.saturating_pow(*precision) - 1;
                (*scale, -high, high)
            }
            _ => return parse_value(text, ty).ok_or_else(misfit)?.to_datum(ty).map(Placement::At),
        };
        let (floor, exact) = parse_scaled(text.trim().as_bytes(), scale).ok_or_else(misfit)?;
        if floor < low || floor > high {
            return Ok(if floor < low { Placement::BelowAll } else { Placement::AboveAll });
        }
        let is_decimal = matches!(ty, PrimitiveType::Decimal { .. });
        let value = if is_decimal { Value::Decimal(floor) } else { Value::Int(floor as i64) };
        value.to_datum(ty).map(if exact { Placement::At } else { Placement::After })
    }

    fn compare(&self, op: Op, literal: &Option<String>, negated: bool) -> Result<Predicate> {
        let Some(text) = literal else { return Ok(Predicate::AlwaysFalse) };
        let op = if negated { op.negate() } else { op };
        let less = matches!(op, Op::LessThan | Op::LessThanOrEq);
        Ok(match (self.locate(text)?, op) {
            (Placement::At(datum), _) => {
                Predicate::Binary(BinaryExpression::new(op, self.name(), datum))
            }
            (_, Op::Eq) => Predicate::AlwaysFalse,
            (_, Op::NotEq) => self.name().is_not_null(),
            (Placement::After(datum), _) if less => self.name().less_than_or_equal_to(datum),
            (Placement::After(datum), _) => self.name().greater_than(datum),
            (Placement::AboveAll, _) if less => self.name().is_not_null(),
            (Placement::BelowAll, _) if !less => self.name().is_not_null(),
            _ => Predicate::AlwaysFalse,
        })
    }

    fn among(&self, literals: &[Option<String>], negated: bool) -> Result<Predicate> {
        let mut datums = Vec::new();
        for text in literals.iter().flatten() {
            if let Placement::At(datum) = self.locate(text)? {
                datums.push(datum);
            }
        }
        Ok(match negated {
            true if literals.contains(&None) => Predicate::AlwaysFalse,
            true => self.name().is_not_in(datums),
            false => self.name().is_in(datums),
        })
    }

    fn like(&self, pattern: &Option<String>, negated: bool) -> Result<Predicate> {
        if self.ty != Some(PrimitiveType::String) {
            return Err(Error::invalid(format!(
                "LIKE needs a string, and {:?} is not one",
                self.name
            )));
        }
        let Some(pattern) = pattern else { return Ok(Predicate::AlwaysFalse) };
        let mut prefix = String::new();
        let mut chars = pattern.chars();
        while let Some(c) = chars.next() {
            match c {
                '%' if chars.as_str().is_empty() => {
                    return self.compare(Op::StartsWith, &Some(prefix), negated);
                }
                '%' | '_' => {
                    return Err(Error::invalid(format!("LIKE {pattern:?} is not a prefix")).with_hint(
                        "Only a final % is supported. Write \\_ and \\% for the characters themselves.",
                    ));
                }
                '\\' => prefix.push(chars.next().unwrap_or(c)),
                _ => prefix.push(c),
            }
        }
        self.compare(Op::Eq, &Some(prefix), negated)
    }
}
