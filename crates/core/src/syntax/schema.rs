//! Schemas as text: `id long not null, tags list<string>, place struct<lat double, lon double>`.

use iceberg::spec::{
    ListType, Literal, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType,
    Type,
};
use serde_json::Value as Json;

use super::filter::literal;
use super::tokens::{Token, Tokens, quote_name};
use crate::constant::{literal_json, value_json};
use crate::schema::new_schema;
use crate::text::parse_value;
use crate::{Error, ErrorPlace, Result};

/// Reads a list of columns, and numbers their fields as Java does.
///
/// Types have their Iceberg names or the usual SQL ones, such as `bigint` and `varchar(200)`.
/// `default VALUE` after a type is the field's write default. The default of a nested type is the
/// spec's JSON in quotes, such as `'{}'` for a struct that takes the defaults of its fields.
///
/// ```
/// let schema = calve_core::syntax::parse_schema("id bigint not null, tags array<string>")?;
/// assert_eq!(calve_core::syntax::format_schema(&schema), "id long not null, tags list<string>");
/// # Ok::<(), calve_core::Error>(())
/// ```
pub fn parse_schema(text: &str) -> Result<Schema> {
    let mut tokens = Tokens::new(text)?;
    let fields = tokens.list(field)?;
    tokens.end("a comma")?;
    new_schema(&fields)
}

fn field(tokens: &mut Tokens<'_>) -> Result<NestedFieldRef> {
    let name = tokens.name()?;
    tokens.eat(":");
    let mut field = typed(tokens, &name)?;
    if tokens.eat("default") {
        let default = literal(tokens)?.map(|text| default(&text, &field.field_type));
        field.write_default =
            default.transpose().map_err(|e| e.located(ErrorPlace::Column(name.to_owned())))?;
        field.required |= tokens.eat("not null");
    }
    if tokens.eat("comment") {
        let doc = tokens.take(|t| if let Token::Text(doc) = t { Some(doc.clone()) } else { None });
        field.doc = Some(doc.ok_or_else(|| tokens.expected("a comment in single quotes"))?);
    }
    Ok(field.into())
}

fn default(text: &str, ty: &Type) -> Result<Literal> {
    let json = match ty {
        Type::Primitive(ty) => parse_value(text, ty).map(|value| value_json(&value, ty)),
        _ => serde_json::from_str(text).ok(),
    };
    // The `iceberg` crate silently skips what it cannot read in a struct, so the result is compared
    // with the input.
    let literal = json.and_then(|json| {
        let literal = Literal::try_from_json(json.clone(), ty).ok()??;
        (ty.is_primitive() || literal_json(&literal, ty) == json).then_some(literal)
    });
    literal.ok_or_else(|| {
        Error::invalid(format!("{text:?} cannot be the default of type {}", format_type(ty)))
    })
}

fn typed(tokens: &mut Tokens<'_>, name: &str) -> Result<NestedField> {
    let ty = tokens.nested(any_type)?;
    let required = tokens.eat("not null");
    Ok(NestedField::new(0, name, ty, required))
}

fn any_type(tokens: &mut Tokens<'_>) -> Result<Type> {
    let nested = if tokens.eat("struct<") || tokens.eat("row<") {
        Type::Struct(StructType::new(tokens.list(field)?))
    } else if tokens.eat("list<") || tokens.eat("array<") {
        Type::List(ListType::new(typed(tokens, "element")?.into()))
    } else if tokens.eat("map<") {
        let key = NestedField { required: true, ..typed(tokens, "key")? };
        tokens.expect(",")?;
        Type::Map(MapType::new(key.into(), typed(tokens, "value")?.into()))
    } else {
        return primitive(tokens).map(Type::Primitive);
    };
    tokens.expect(">")?;
    Ok(nested)
}

fn primitive(tokens: &mut Tokens<'_>) -> Result<PrimitiveType> {
    use PrimitiveType as T;
    const PLAIN: &[(&[&str], T)] = &[
        (&["boolean", "bool"], T::Boolean),
        (&["int", "integer", "smallint", "tinyint"], T::Int),
        (&["long", "bigint"], T::Long),
        (&["float", "real"], T::Float),
        (&["double precision", "double"], T::Double),
        (&["date"], T::Date),
        (&["time"], T::Time),
        (&["timestamptz", "timestamp_ltz", "timestamp with time zone"], T::Timestamptz),
        (&["timestamp without time zone", "timestamp_ntz", "timestamp"], T::Timestamp),
        (&["timestamp_ns"], T::TimestampNs),
        (&["timestamptz_ns"], T::TimestamptzNs),
        (&["string", "text"], T::String),
        (&["uuid"], T::Uuid),
        (&["binary", "bytes", "varbinary"], T::Binary),
    ];
    if let Some((_, ty)) = PLAIN.iter().find(|(names, _)| names.iter().any(|n| tokens.eat(n))) {
        return Ok(ty.clone());
    }
    if tokens.eat("varchar") || tokens.eat("char") {
        return arguments(tokens).map(|_| T::String);
    }
    if tokens.eat("decimal") || tokens.eat("numeric") {
        return match arguments(tokens)?[..] {
            [precision @ 1..=38] => Ok(T::Decimal { precision, scale: 0 }),
            [precision @ 1..=38, scale] if scale <= precision => {
                Ok(T::Decimal { precision, scale })
            }
            _ => Err(Error::invalid("write decimal(P, S), with P from 1 to 38 and S at most P")),
        };
    }
    if tokens.eat("fixed") {
        return match arguments(tokens)?[..] {
            [len @ 1..=65_536] => Ok(T::Fixed(len.into())),
            _ => Err(Error::invalid("write fixed(N), with N from 1 to 65536")),
        };
    }
    Err(tokens.expected("a type").with_hint(
        "The types are boolean, int, long, float, double, decimal(P, S), date, time, timestamp, \
         timestamptz, timestamp_ns, timestamptz_ns, string, uuid, fixed(N), binary, list<T>, \
         map<K, V> and struct<name T, ...>.",
    ))
}

fn arguments(tokens: &mut Tokens<'_>) -> Result<Vec<u32>> {
    for (open, close) in [("(", ")"), ("[", "]")] {
        if tokens.eat(open) {
            let numbers = tokens.list(Tokens::count)?;
            return tokens.expect(close).map(|()| numbers);
        }
    }
    Ok(Vec::new())
}

/// The text that [`parse_schema`] reads back, without comments.
pub fn format_schema(schema: &Schema) -> String {
    format_fields(schema.as_struct())
}

fn format_fields(fields: &StructType) -> String {
    let quoted = |text: &str| format!(" default '{}'", text.replace('\'', "''"));
    let one = |field: &NestedFieldRef| {
        let default = field.write_default.as_ref().map(|v| literal_json(v, &field.field_type));
        let default = match default {
            None => String::new(),
            Some(Json::String(text)) => quoted(&text),
            Some(json @ (Json::Array(_) | Json::Object(_))) => quoted(&json.to_string()),
            Some(json) => format!(" default {json}"),
        };
        format!("{} {}{default}", quote_name(&field.name), format_typed(field))
    };
    fields.fields().iter().map(one).collect::<Vec<_>>().join(", ")
}

fn format_typed(field: &NestedField) -> String {
    format_type(&field.field_type) + if field.required { " not null" } else { "" }
}

/// A type as [`parse_schema`] reads it.
pub fn format_type(ty: &Type) -> String {
    match ty {
        Type::Struct(fields) => format!("struct<{}>", format_fields(fields)),
        Type::List(list) => format!("list<{}>", format_typed(&list.element_field)),
        Type::Map(map) => {
            let key = format_type(&map.key_field.field_type);
            format!("map<{key}, {}>", format_typed(&map.value_field))
        }
        Type::Primitive(_) | Type::Variant(_) => ty.to_string(),
    }
}
