//! Values and Arrow columns as text and JSON, keeping every digit.

use std::fmt::Write;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, StructArray};
use iceberg::spec::{PrimitiveType, StructType, Type};

use super::civil_from_days;
use crate::value::{self, Value};
use crate::{Error, Result};

/// The text of one row of one column, or `None` for a null.
pub type Cell = Option<String>;

/// The text of `value`, which [`parse_value`](super::parse_value) reads back unchanged.
pub fn format_value(value: &Value<'_>, ty: &PrimitiveType) -> String {
    use PrimitiveType as T;
    match (value, ty) {
        (Value::Int(v), T::Boolean) => (*v != 0).to_string(),
        (Value::Int(v), T::Date) => date(*v),
        (Value::Int(v), T::Time) => clock(*v, 6),
        (Value::Int(v), T::Timestamp) => instant(*v, 6, ""),
        (Value::Int(v), T::Timestamptz) => instant(*v, 6, "+00:00"),
        (Value::Int(v), T::TimestampNs) => instant(*v, 9, ""),
        (Value::Int(v), T::TimestamptzNs) => instant(*v, 9, "+00:00"),
        (Value::Int(v), _) => itoa::Buffer::new().format(*v).to_owned(),
        (Value::Float(v), _) if v.is_infinite() => {
            if *v > 0.0 { "Infinity" } else { "-Infinity" }.to_owned()
        }
        (Value::Float(v), T::Float) => format!("{:?}", *v as f32),
        (Value::Float(v), _) => format!("{v:?}"),
        (Value::Decimal(v), T::Decimal { scale, .. }) if *scale > 0 => {
            let digits = format!("{:01$}", v.unsigned_abs(), *scale as usize + 1);
            let (whole, fraction) = digits.split_at(digits.len() - *scale as usize);
            format!("{}{whole}.{fraction}", if *v < 0 { "-" } else { "" })
        }
        (Value::Decimal(v), _) => v.to_string(),
        (Value::Bytes(v), T::String) => String::from_utf8_lossy(v).into_owned(),
        (Value::Bytes(v), T::Uuid) => {
            uuid::Uuid::from_slice(v).map_or_else(|_| hex::encode(v), |id| id.to_string())
        }
        (Value::Bytes(v), _) => hex::encode(v),
    }
}

fn date(days: i64) -> String {
    let (year, month, day) = civil_from_days(days);
    let width = if year < 0 { 5 } else { 4 };
    format!("{year:0width$}-{month:02}-{day:02}")
}

fn clock(ticks: i64, digits: u32) -> String {
    let (seconds, fraction) = (ticks / 10_i64.pow(digits), ticks % 10_i64.pow(digits));
    let mut text = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if fraction != 0 {
        let _ = write!(text, ".{fraction:0width$}", width = digits as usize);
    }
    text
}

fn instant(ticks: i64, digits: u32, zone: &str) -> String {
    let per_day = 86_400 * 10_i64.pow(digits);
    let time = clock(ticks.rem_euclid(per_day), digits);
    format!("{}T{time}{zone}", date(ticks.div_euclid(per_day)))
}

/// The text of each row of a column. Nested values are JSON.
pub fn cells(array: &dyn Array, ty: &Type) -> Result<Vec<Cell>> {
    let Type::Primitive(ty) = ty else { return json_cells(array, ty) };
    let mut cells = Vec::with_capacity(array.len());
    value::for_each(array, |v| cells.push(v.map(|v| format_value(&v, ty))))?;
    Ok(cells)
}

/// Each row of `batch`, whose columns are `fields`, as a JSON object on one line.
///
/// NaN and the infinities, which JSON lacks, are strings.
pub fn json_rows(batch: &RecordBatch, fields: &StructType) -> Result<Vec<String>> {
    json_objects(&StructArray::from(batch.clone()), fields)
}

fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn json_objects(array: &StructArray, fields: &StructType) -> Result<Vec<String>> {
    let mut rows = vec![String::from("{"); array.len()];
    for (index, (field, column)) in fields.fields().iter().zip(array.columns()).enumerate() {
        let key = format!("{}{}:", if index == 0 { "" } else { "," }, json_string(&field.name));
        for (row, cell) in rows.iter_mut().zip(json_cells(column, &field.field_type)?) {
            row.push_str(&key);
            row.push_str(or_null(&cell));
        }
    }
    rows.iter_mut().for_each(|row| row.push('}'));
    Ok(rows)
}

fn or_null(cell: &Cell) -> &str {
    cell.as_deref().unwrap_or("null")
}

fn json_cells(array: &dyn Array, ty: &Type) -> Result<Vec<Cell>> {
    let group = |items: Vec<String>, offsets: &[i32], open: char, close: char| {
        let join = |w: &[i32]| items[w[0] as usize..w[1] as usize].join(",");
        offsets.windows(2).map(|w| format!("{open}{}{close}", join(w))).collect()
    };
    let rows: Vec<String> = match ty {
        Type::Primitive(ty) => return json_primitives(array, ty),
        Type::Struct(fields) => json_objects(array.as_struct(), fields)?,
        Type::List(list) => {
            let array = array.as_list::<i32>();
            let items = json_cells(array.values(), &list.element_field.field_type)?;
            group(items.iter().map(|i| or_null(i).to_owned()).collect(), array.offsets(), '[', ']')
        }
        Type::Map(map) => {
            let array = array.as_map();
            let keys = cells(array.keys(), &map.key_field.field_type)?;
            let values = json_cells(array.values(), &map.value_field.field_type)?;
            let entry = |(k, v)| format!("{}:{}", json_string(or_null(k)), or_null(v));
            group(keys.iter().zip(&values).map(entry).collect(), array.offsets(), '{', '}')
        }
        Type::Variant(_) => return Err(Error::unsupported("variant columns cannot be printed")),
    };
    Ok(rows.into_iter().enumerate().map(|(i, row)| array.is_valid(i).then_some(row)).collect())
}

fn json_primitives(array: &dyn Array, ty: &PrimitiveType) -> Result<Vec<Cell>> {
    use PrimitiveType as T;
    let mut cells = Vec::with_capacity(array.len());
    value::for_each(array, |value| {
        cells.push(value.map(|value| {
            let text = format_value(&value, ty);
            match (value, ty) {
                (Value::Float(v), _) if v.is_finite() => text,
                (_, T::Boolean | T::Int | T::Long | T::Decimal { .. }) => text,
                _ => json_string(&text),
            }
        }));
    })?;
    Ok(cells)
}

/// A time in milliseconds since the epoch, as ISO 8601 in UTC.
pub fn format_millis(time_ms: i64) -> String {
    instant(time_ms, 3, "+00:00")
}

/// `text` as a field of CSV. An empty field is a null, so an empty string is quoted.
pub fn csv_field(text: &str) -> std::borrow::Cow<'_, str> {
    if text.trim().is_empty() || text.contains([',', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\"")).into()
    } else {
        text.into()
    }
}
