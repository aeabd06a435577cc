//! Converts Avro schemas to Iceberg columns, and Avro records to JSON.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::schema::{Name, ResolvedSchema};
use apache_avro::types::Value as Avro;
use calve_core::iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type,
};
use calve_core::schema::MAX_NESTING;
use calve_core::text::format_value;
use calve_core::{Error, Result, Setting, Value, message};
use serde_json::Value as Json;

type Names<'a> = HashMap<Name, &'a Schema>;

/// How bytes are written as text.
type Binary = fn(Vec<u8>) -> String;

/// The columns that hold records of `schema`.
pub(super) fn columns(schema: &Schema) -> Result<Vec<NestedFieldRef>> {
    let resolved = ResolvedSchema::try_from(schema).map_err(Error::unsupported)?;
    match iceberg_type(schema, resolved.get_names(), 0)? {
        Type::Struct(fields) => Ok(fields.fields().to_vec()),
        _ => Err(Error::unsupported("the Avro schema is not a record")),
    }
}

fn iceberg_type(schema: &Schema, names: &Names<'_>, depth: usize) -> Result<Type> {
    if depth > MAX_NESTING {
        return Err(Error::unsupported("the Avro schema is recursive, or nests too deeply")
            .with_advice(message!["Pass ", Setting::Schema, " with a string for that field."]));
    }
    let inner = |schema| iceberg_type(schema, names, depth + 1);
    Ok(match schema {
        Schema::Record(record) => {
            let fields = record.fields.iter().map(|field| {
                Ok(NestedField::optional(0, &field.name, inner(&field.schema)?).into())
            });
            Type::Struct(StructType::new(fields.collect::<Result<_>>()?))
        }
        Schema::Array(array) => Type::List(ListType::new(
            NestedField::list_element(0, inner(&array.items)?, false).into(),
        )),
        Schema::Map(map) => {
            Type::Map(MapType::optional(0, PrimitiveType::String.into(), 0, inner(&map.types)?))
        }
        Schema::Union(union) => match Vec::from_iter(
            union.variants().iter().filter(|variant| **variant != Schema::Null),
        )[..]
        {
            [only] => iceberg_type(only, names, depth)?,
            _ => PrimitiveType::String.into(),
        },
        Schema::Ref { name } => inner(
            names
                .get(name)
                .ok_or_else(|| Error::unsupported(format!("Avro type {name} is not defined")))?,
        )?,
        other => primitive(other).into(),
    })
}

fn primitive(schema: &Schema) -> PrimitiveType {
    use {PrimitiveType as T, Schema as S};
    match schema {
        S::Boolean => T::Boolean,
        S::Int => T::Int,
        S::Long => T::Long,
        S::Float => T::Float,
        S::Double => T::Double,
        S::Bytes | S::Duration => T::Binary,
        S::Fixed(fixed) => T::Fixed(fixed.size as u64),
        S::Decimal(decimal) => T::Decimal {
            precision: decimal.precision.min(38) as u32,
            scale: decimal.scale.min(38) as u32,
        },
        S::Uuid => T::Uuid,
        S::Date => T::Date,
        S::TimeMillis | S::TimeMicros => T::Time,
        S::TimestampMillis | S::TimestampMicros | S::TimestampNanos => T::Timestamptz,
        S::LocalTimestampMillis | S::LocalTimestampMicros | S::LocalTimestampNanos => T::Timestamp,
        _ => T::String,
    }
}

/// Appends the record in `body` to `out`.
pub(super) fn to_json(
    schema: &Schema,
    body: &[u8],
    binary: Binary,
    out: &mut Vec<u8>,
) -> Result<()> {
    let wrong = |why: &dyn std::fmt::Display| {
        Error::bad_input(format!("the message is not Avro of its schema: {why}"))
    };
    // The decoder takes the end of its input for a null, so a byte is added that it must not reach.
    let padded = [body, &[0]].concat();
    let mut rest = &padded[..];
    let value =
        apache_avro::from_avro_datum(schema, &mut rest, None).map_err(|error| wrong(&error))?;
    if rest.len() != 1 {
        return Err(wrong(&"it is too short or too long"));
    }
    let resolved = ResolvedSchema::try_from(schema).map_err(Error::unsupported)?;
    serde_json::to_writer(out, &json(value, schema, resolved.get_names(), binary)?)
        .map_err(Error::internal)
}

fn json(value: Avro, schema: &Schema, names: &Names<'_>, binary: Binary) -> Result<Json> {
    use PrimitiveType as T;
    let text = |value: Value<'_>, ty: &T| Json::from(format_value(&value, ty));
    let ticks = |count: i64, scale: i64, ty: T| text(Value::Int(count.saturating_mul(scale)), &ty);
    Ok(match (value, schema) {
        (value, Schema::Ref { name }) => {
            json(value, names.get(name).copied().unwrap_or(&Schema::Null), names, binary)?
        }
        (Avro::Union(branch, value), Schema::Union(union)) => json(
            *value,
            union.variants().get(branch as usize).unwrap_or(&Schema::Null),
            names,
            binary,
        )?,
        (Avro::Record(values), Schema::Record(record)) => {
            let members = values.into_iter().zip(&record.fields).map(|((name, value), field)| {
                Ok((name, json(value, &field.schema, names, binary)?))
            });
            Json::Object(members.collect::<Result<_>>()?)
        }
        (Avro::Array(items), Schema::Array(array)) => items
            .into_iter()
            .map(|item| json(item, &array.items, names, binary))
            .collect::<Result<_>>()?,
        (Avro::Map(entries), Schema::Map(map)) => {
            let mut entries = Vec::from_iter(entries);
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            Json::Object(
                entries
                    .into_iter()
                    .map(|(key, value)| Ok((key, json(value, &map.types, names, binary)?)))
                    .collect::<Result<_>>()?,
            )
        }
        (Avro::Float(v), _) if !v.is_finite() => text(Value::Float(v.into()), &T::Float),
        (Avro::Double(v), _) if !v.is_finite() => text(Value::Float(v), &T::Double),
        (Avro::Bytes(bytes) | Avro::Fixed(_, bytes), _) => binary(bytes).into(),
        (Avro::Duration(duration), _) => hex::encode(<[u8; 12]>::from(duration)).into(),
        (Avro::Decimal(decimal), schema) => {
            let (ty, bytes) =
                (primitive(schema), Vec::<u8>::try_from(decimal).map_err(Error::bad_input)?);
            text(
                Value::from_bytes(&bytes, &ty)
                    .ok_or_else(|| Error::bad_input("a decimal has more than 38 digits"))?,
                &ty,
            )
        }
        (Avro::BigDecimal(decimal), _) => decimal.to_string().into(),
        (Avro::Date(days), _) => ticks(days.into(), 1, T::Date),
        (Avro::TimeMillis(v), _) => ticks(v.into(), 1000, T::Time),
        (Avro::TimeMicros(v), _) => ticks(v, 1, T::Time),
        (Avro::TimestampMillis(v), _) => ticks(v, 1000, T::Timestamptz),
        (Avro::TimestampMicros(v), _) => ticks(v, 1, T::Timestamptz),
        (Avro::TimestampNanos(v), _) => ticks(v, 1, T::TimestamptzNs),
        (Avro::LocalTimestampMillis(v), _) => ticks(v, 1000, T::Timestamp),
        (Avro::LocalTimestampMicros(v), _) => ticks(v, 1, T::Timestamp),
        (Avro::LocalTimestampNanos(v), _) => ticks(v, 1, T::TimestampNs),
        (plain, _) => Json::try_from(plain).map_err(Error::bad_input)?,
    })
}
