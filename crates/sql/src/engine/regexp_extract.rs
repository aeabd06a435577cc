//! `regexp_extract`. DataFusion's `regexp_match` leaves out the groups that did not match, which
//! renumbers the rest.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use regex::Regex;

pub(super) fn function() -> ScalarUDF {
    let types = vec![DataType::Utf8, DataType::Utf8, DataType::Int64];
    create_udf("regexp_extract", types, DataType::Utf8, Volatility::Immutable, Arc::new(extract))
}

fn extract(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(arguments)?;
    let mut last = None::<Regex>;
    let rows = arrays[0].as_string::<i32>().iter().zip(arrays[1].as_string::<i32>());
    let found = rows.zip(arrays[2].as_primitive::<Int64Type>()).map(|((text, pattern), group)| {
        let (Some(text), Some(pattern), Some(group)) = (text, pattern, group) else {
            return Ok(None);
        };
        let regex = match last.take().filter(|regex| regex.as_str() == pattern) {
            Some(same) => last.insert(same),
            None => {
                last.insert(Regex::new(pattern).map_err(|error| exec_datafusion_err!("{error}"))?)
            }
        };
        let at = usize::try_from(group).ok().filter(|at| *at < regex.captures_len());
        let at = at.ok_or_else(|| exec_datafusion_err!("{pattern:?} has no group {group}"))?;
        Ok(regex.captures(text).and_then(|all| all.get(at)).map(|found| found.as_str()))
    });
    Ok(ColumnarValue::Array(Arc::new(found.collect::<Result<StringArray>>()?)))
}
