//! Spark's `get_json_object`, and Flink's `json_value` and `json_query`.
//!
//! As in Spark and Flink, the result is null if the text is not JSON or the path matches nothing.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use serde_json::value::RawValue;

enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// The kinds of JSON value that a function returns.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Any,
    Scalars,
    Containers,
}

pub(super) fn functions() -> Vec<ScalarUDF> {
    let all = [
        ("get_json_object", Wanted::Any),
        ("json_value", Wanted::Scalars),
        ("json_query", Wanted::Containers),
    ];
    let function = |(name, wanted)| {
        let call = Arc::new(move |arguments: &[ColumnarValue]| extract(arguments, wanted));
        create_udf(name, vec![DataType::Utf8; 2], DataType::Utf8, Volatility::Immutable, call)
    };
    all.map(function).into()
}

/// Parses a path such as `$.a.b[0]['c d']`.
fn parse_path(path: &str) -> Option<Vec<Step<'_>>> {
    let mut rest = path.trim().trim_start_matches("lax ").strip_prefix('$')?;
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let step;
        (step, rest) = if let Some(inside) = rest.strip_prefix("['") {
            inside.split_once("']").map(|(key, rest)| (Step::Key(key), rest))?
        } else if let Some(inside) = rest.strip_prefix('[') {
            let (index, rest) = inside.split_once(']')?;
            (Step::Index(index.trim().parse().ok()?), rest)
        } else {
            let after = rest.strip_prefix('.')?;
            let (key, rest) = after.split_at(after.find(['.', '[']).unwrap_or(after.len()));
            (Step::Key(Some(key).filter(|key| !matches!(*key, "" | "*"))?), rest)
        };
        steps.push(step);
    }
    Some(steps)
}

fn find<'a>(json: &'a str, steps: &[Step<'_>], wanted: Wanted) -> Option<Cow<'a, str>> {
    let mut text =
        if steps.is_empty() { serde_json::from_str::<&RawValue>(json).ok()?.get() } else { json };
    for step in steps {
        text = match step {
            Step::Key(key) => {
                serde_json::from_str::<HashMap<String, &RawValue>>(text).ok()?.remove(*key)
            }
            Step::Index(at) => serde_json::from_str::<Vec<&RawValue>>(text).ok()?.get(*at).copied(),
        }?
        .get();
    }
    match text.as_bytes().first()? {
        b'{' | b'[' => (wanted != Wanted::Scalars).then_some(text.into()),
        b'n' => None,
        _ if wanted == Wanted::Containers => None,
        b'"' => serde_json::from_str::<String>(text).ok().map(Cow::Owned),
        _ => Some(text.into()),
    }
}

fn extract(arguments: &[ColumnarValue], wanted: Wanted) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(arguments)?;
    let mut last_path = None;
    let mut steps = Vec::new();
    let pairs = arrays[0].as_string::<i32>().iter().zip(arrays[1].as_string::<i32>());
    let found = pairs.map(|(json, path)| {
        let Some((json, path)) = json.zip(path) else { return Ok(None) };
        if last_path != Some(path) {
            let wrong = || {
                exec_datafusion_err!(
                    "{path:?} is not a JSON path of keys and indexes, such as $.a[0].b"
                )
            };
            steps = parse_path(path).ok_or_else(wrong)?;
            last_path = Some(path);
        }
        Ok(find(json, &steps, wanted))
    });
    Ok(ColumnarValue::Array(Arc::new(found.collect::<Result<StringArray>>()?)))
}
