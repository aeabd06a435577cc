//! Translates the functions of Flink and Spark that DataFusion lacks or defines differently.

use calve_core::{Error, Result};
use datafusion::sql::sqlparser::ast::{
    DateTimeField, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    ObjectName, Spanned, Value,
};

use super::patterns::{replacement, strftime, with_default_fields};
use super::text;
use crate::error::{Place, mistake, refusal};
use crate::syntax::{MAX_OPERATOR_CHAIN, expression};

/// Names in Flink or Spark, each with DataFusion's name for the same function.
const SYNONYMS: [(&str, &str); 10] = [
    ("explode", "unnest"),
    ("array", "make_array"),
    ("map", "make_map"),
    ("size", "cardinality"),
    ("localtimestamp", "now"),
    ("lcase", "lower"),
    ("ucase", "upper"),
    ("ceiling", "ceil"),
    ("rand", "random"),
    ("proctime", "now"),
];

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

/// Returns the arguments of a call that has only positional arguments and no clauses.
pub(super) fn arguments(call: &Function) -> Option<Vec<Expr>> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let plain = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    };
    let is_plain =
        list.clauses.is_empty() && list.duplicate_treatment.is_none() && call.over.is_none();
    list.args.iter().map(plain).collect::<Option<_>>().filter(|_| is_plain)
}

pub(super) fn literal(expr: &Expr) -> Option<String> {
    if let Expr::Value(literal) = expr { literal.value.clone().into_string() } else { None }
}

pub(super) fn translate(expr: &mut Expr) -> Result<()> {
    let translated = match expr {
        Expr::Value(literal) => match &literal.value {
            Value::Number(digits, _) if digits.contains(['e', 'E']) => {
                Some(expression("CAST($1 AS DOUBLE)", &[text(digits)])?)
            }
            _ => None,
        },
        Expr::Function(call) => {
            let Some(name) = call.name.0.last().and_then(|part| part.as_ident()) else {
                return Ok(());
            };
            let span = name.span;
            let name = name.value.to_lowercase();
            let synonym = SYNONYMS.iter().find(|(synonym, _)| *synonym == name);
            let translated_name = Ident::with_span(
                span,
                synonym.map_or(&*name, |(_, datafusion_name)| datafusion_name),
            );
            if call.name.0.len() == 1 {
                call.name = ObjectName::from(vec![translated_name]);
            }
            check_clauses(call)?;
            let translated = arguments(call).map_or(Ok(None), |args| translate_call(&name, &args));
            let mut translated = translated.placed(span.start)?;
            if let (Some(Expr::Function(Function { filter: Some(added), .. })), Some(original)) =
                (&mut translated, &call.filter)
            {
                **added = expression("$1 AND $2", &[Expr::clone(added), Expr::clone(original)])?;
            }
            translated
        }
        Expr::RLike { negated, expr, pattern, .. } => {
            let template = if *negated { "NOT regexp_like($1, $2)" } else { "regexp_like($1, $2)" };
            Some(expression(template, &[Expr::clone(expr), Expr::clone(pattern)])?)
        }
        Expr::Extract { field: DateTimeField::Dow, expr, .. } => {
            translate_call("dayofweek", std::slice::from_ref(expr))?
        }
        Expr::Substring { expr, substring_from: Some(start), .. }
            if !start.to_string().parse().is_ok_and(|at: i64| at > 0) =>
        {
            let from_end =
                "CASE WHEN $2 = 0 THEN 1 WHEN $2 < 0 THEN length($1) + $2 + 1 ELSE $2 END";
            **start = expression(from_end, &[Expr::clone(expr), Expr::clone(start)])?;
            None
        }
        _ => None,
    };
    if let Some(translated) = translated {
        *expr = translated;
    }
    Ok(())
}

fn check_clauses(call: &Function) -> Result<()> {
    let FunctionArguments::List(list) = &call.args else { return Ok(()) };
    let other =
        list.clauses.iter().map(ToString::to_string).find(|clause| clause.starts_with("RETURNING"));
    other.map_or(Ok(()), |clause| {
        Err(refusal(call.name.span().start, clause).with_hint("Use CAST."))
    })
}

fn translate_call(name: &str, args: &[Expr]) -> Result<Option<Expr>> {
    let parsed = |template: &str, value: &Expr, pattern: &Expr| {
        expression(template, &with_default_fields(value, pattern)?).map(Some)
    };
    let printed = |template: &str, value: &Expr, pattern: Option<&Expr>| {
        let pattern = pattern.cloned().unwrap_or_else(|| text(DEFAULT_PATTERN));
        expression(template, &[value.clone(), text(&strftime(&pattern)?)]).map(Some)
    };
    let template = match (name, args) {
        ("if", [_, _, _]) => "CASE WHEN $1 THEN $2 ELSE $3 END".to_owned(),
        // DataFusion's `concat` skips nulls.
        ("concat", [_, _, ..]) if args.len() <= MAX_OPERATOR_CHAIN => {
            Vec::from_iter((1..=args.len()).map(|n| format!("${n}"))).join(" || ")
        }
        ("year" | "quarter" | "month" | "day" | "hour" | "minute" | "second", [_]) => {
            format!("date_part('{name}', $1)")
        }
        ("concat", [_, _, ..]) => return Err(Error::invalid("concat has too many arguments")),
        ("collect_list", [_]) => "array_agg($1) FILTER (WHERE $1 IS NOT NULL)".to_owned(),
        ("collect_set", [_]) => "array_agg(DISTINCT $1) FILTER (WHERE $1 IS NOT NULL)".to_owned(),
        ("log", [_]) => "ln($1)".to_owned(),
        ("locate", [_, _]) => "strpos($2, $1)".to_owned(),
        ("date_add", [_, _]) => {
            "CAST(CAST(CAST($1 AS DATE) AS INT) + CAST($2 AS INT) AS DATE)".to_owned()
        }
        ("date_sub", [_, _]) => {
            "CAST(CAST(CAST($1 AS DATE) AS INT) - CAST($2 AS INT) AS DATE)".to_owned()
        }
        ("timestampadd", [Expr::Identifier(unit), count, time]) => {
            let arguments = [time.clone(), count.clone(), text(&format!(" {}", unit.value))];
            return expression("$1 + CAST($2 || $3 AS INTERVAL)", &arguments).map(Some);
        }
        ("unix_timestamp", []) => "to_unixtime(now())".to_owned(),
        ("unix_timestamp", [_]) => "to_unixtime($1)".to_owned(),
        ("unix_timestamp", [value, pattern]) => {
            return parsed("to_unixtime($1, $2)", value, pattern);
        }
        ("dayofweek", [_]) => "date_part('dow', $1) + 1".to_owned(),
        ("dayofmonth", [_]) => "date_part('day', $1)".to_owned(),
        ("split", [_, separator]) => {
            if literal(separator).is_none_or(|text| text.contains(|c| r"\.[]{}()*+?^$|".contains(c)))
            {
                return Err(mistake(
                    separator.span().start,
                    "Spark would take this separator for a pattern, and Flink for text",
                )
                .with_hint(
                    "string_to_array takes it for text, and regexp_replace takes a pattern.",
                ));
            }
            "string_to_array($1, $2)".to_owned()
        }
        ("split_index", [_, _, _]) => "CASE WHEN $3 >= 0 THEN array_element(string_to_array($1, $2), $3 + 1) END".to_owned(),
        // Flink and Spark both replace every match.
        ("regexp_replace", [value, pattern, new]) => {
            let groups = literal(pattern).and_then(|pattern| regex::Regex::new(&pattern).ok());
            let groups = groups.map_or(0, |regex| regex.captures_len());
            let new = literal(new).map_or_else(|| new.clone(), |java| text(&replacement(&java, groups)));
            return expression(
                "regexp_replace($1, $2, $3, 'g')",
                &[value.clone(), pattern.clone(), new],
            )
            .map(Some);
        }
        ("to_timestamp_ltz", [value, pattern]) if literal(pattern).is_some() => {
            return parsed("CAST(to_timestamp_micros($1, $2) AS TIMESTAMP_LTZ)", value, pattern);
        }
        ("to_timestamp_ltz", [_, digits]) if digits.to_string() == "3" => {
            "CAST(to_timestamp_micros(CAST(CAST($1 AS DECIMAL(19, 3)) * 1000 AS BIGINT)) AS TIMESTAMP_LTZ)".to_owned()
        }
        ("to_timestamp_ltz", [_, digits]) if digits.to_string() == "0" => {
            "CAST(to_timestamp_micros(CAST(CAST($1 AS DECIMAL(19, 6)) * 1000000 AS BIGINT)) AS TIMESTAMP_LTZ)".to_owned()
        }
        ("to_timestamp", [_]) => "CAST($1 AS TIMESTAMP)".to_owned(),
        ("to_timestamp", [value, pattern]) => {
            return parsed("CAST(to_timestamp_micros($1, $2) AS TIMESTAMP)", value, pattern);
        }
        ("to_date", [value, pattern]) => return parsed("to_date($1, $2)", value, pattern),
        ("date_format", [value, pattern]) => {
            return printed("to_char(CAST($1 AS TIMESTAMP), $2)", value, Some(pattern));
        }
        ("from_unixtime", [value] | [value, _]) => {
            return printed("to_char(to_timestamp_seconds($1), $2)", value, args.get(1));
        }
        _ => return Ok(None),
    };
    expression(&template, args).map(Some)
}
