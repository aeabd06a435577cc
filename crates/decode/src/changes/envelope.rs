//! Kafka Connect's schemas, which say how each value of a message is encoded.

use calve_core::iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type,
};
use calve_core::{Error, Result};
use serde_json::Value as Json;

/// How a value is encoded. A unit `n` stands for `10^n` nanoseconds.
#[derive(Debug)]
pub(super) enum Encoding {
    /// As in any other JSON input.
    Plain(PrimitiveType),
    /// Days since the epoch.
    Days,
    /// `2026-03-31Z`.
    ZonedDate,
    /// Units since midnight.
    TimeOfDay(u32),
    /// `10:15:30Z`.
    ZonedTime,
    /// Units since the epoch, on a wall clock.
    Timestamp(u32),
    /// The unscaled value in two's complement, in base64.
    Decimal {
        precision: Option<i32>,
        scale: i32,
    },
    /// An object with a `scale`, and a `value` that is encoded as for `Decimal`.
    VariableDecimal,
    Base64,
    Struct(Vec<(String, Encoding)>),
    Array(Box<Encoding>),
    /// An object, or an array of pairs where the keys are not strings.
    Map(Box<[Encoding; 2]>),
}

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::bad_input(format!("the message's schema is not one of Kafka Connect: {why}"))
}

impl Encoding {
    pub fn parse(schema: &[u8]) -> Result<Self> {
        Self::from_json(&serde_json::from_slice(schema).map_err(malformed)?)
    }

    fn from_json(schema: &Json) -> Result<Self> {
        use PrimitiveType as T;
        let name = schema["name"].as_str().unwrap_or_default();
        let logical_type =
            ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."]
                .iter()
                .find_map(|prefix| name.strip_prefix(prefix));
        let parameter = |name: &str| {
            let value = &schema["parameters"][name];
            value.as_str().map_or_else(|| value.as_i64()?.try_into().ok(), |text| text.parse().ok())
        };
        let ty = schema["type"].as_str().ok_or_else(|| malformed("a field has no type"))?;
        Ok(match (ty, logical_type.unwrap_or_default()) {
            ("int32", "Date") => Self::Days,
            ("int32" | "int64", "Time") => Self::TimeOfDay(6),
            ("int64", "MicroTime") => Self::TimeOfDay(3),
            ("int64", "NanoTime") => Self::TimeOfDay(0),
            ("int64", "Timestamp") => Self::Timestamp(6),
            ("int64", "MicroTimestamp") => Self::Timestamp(3),
            ("int64", "NanoTimestamp") => Self::Timestamp(0),
            ("string", "IsoDate") => Self::ZonedDate,
            ("string", "ZonedTime" | "IsoTime") => Self::ZonedTime,
            ("string", "ZonedTimestamp") => Self::Plain(T::Timestamptz),
            ("string", "IsoTimestamp") => Self::Plain(T::Timestamp),
            ("string", "Uuid") => Self::Plain(T::Uuid),
            ("bytes", "Decimal") => Self::Decimal {
                precision: parameter("connect.decimal.precision"),
                scale: parameter("scale").ok_or_else(|| malformed("a decimal has no scale"))?,
            },
            ("struct", "VariableScaleDecimal") => Self::VariableDecimal,
            ("boolean", _) => Self::Plain(T::Boolean),
            ("int8" | "int16" | "int32", _) => Self::Plain(T::Int),
            ("int64", _) => Self::Plain(T::Long),
            ("float" | "float32", _) => Self::Plain(T::Float),
            ("double" | "float64", _) => Self::Plain(T::Double),
            ("string", _) => Self::Plain(T::String),
            ("bytes", _) => Self::Base64,
            ("array", _) => Self::Array(Self::from_json(&schema["items"])?.into()),
            ("map", _) => Self::Map(
                [Self::from_json(&schema["keys"])?, Self::from_json(&schema["values"])?].into(),
            ),
            ("struct", _) => {
                let fields = schema["fields"].as_array().into_iter().flatten().map(|field| {
                    let name = field["field"].as_str().filter(|name| !name.is_empty());
                    let name = name.ok_or_else(|| malformed("a field has no name"))?;
                    Ok((name.to_owned(), Self::from_json(field)?))
                });
                Self::Struct(fields.collect::<Result<_>>()?)
            }
            (other, _) => return Err(malformed(format!("{other:?} is not a type"))),
        })
    }

    /// Returns the encoding of a struct's field. The position `likely` is tried first.
    #[inline]
    pub fn field(&self, name: &str, likely: usize) -> Option<&Self> {
        let Self::Struct(fields) = self else { return None };
        let mut candidates = fields.get(likely).into_iter().chain(fields);
        candidates.find(|(field_name, _)| field_name == name).map(|(_, encoding)| encoding)
    }

    /// Returns the columns for a struct's fields. Every column is optional, since a source may drop
    /// a `NOT NULL` constraint at any time.
    pub fn columns(&self, has_nanos: bool) -> Vec<NestedFieldRef> {
        let Self::Struct(fields) = self else { return Vec::new() };
        let column = |(name, encoding): &(String, Self)| {
            NestedField::optional(0, name, encoding.iceberg_type(has_nanos)).into()
        };
        fields.iter().map(column).collect()
    }

    fn iceberg_type(&self, has_nanos: bool) -> Type {
        use PrimitiveType as T;
        Type::Primitive(match self {
            Self::Plain(ty) => ty.clone(),
            Self::Days | Self::ZonedDate => T::Date,
            Self::TimeOfDay(_) | Self::ZonedTime => T::Time,
            Self::Timestamp(0) if has_nanos => T::TimestampNs,
            Self::Timestamp(_) => T::Timestamp,
            Self::Decimal { precision, scale } => {
                let whole = precision.unwrap_or(38).saturating_sub(*scale).max(0);
                match (whole.saturating_add(*scale.max(&0)), *scale.max(&0)) {
                    (precision @ 1..=38, scale) => {
                        T::Decimal { precision: precision as u32, scale: scale as u32 }
                    }
                    _ => T::String,
                }
            }
            // The scale varies, so no single decimal type holds every value.
            Self::VariableDecimal => T::String,
            Self::Base64 => T::Binary,
            Self::Struct(fields) if fields.is_empty() => T::String,
            Self::Struct(_) => return Type::Struct(StructType::new(self.columns(has_nanos))),
            Self::Array(item) => {
                let element = NestedField::list_element(0, item.iceberg_type(has_nanos), false);
                return Type::List(ListType::new(element.into()));
            }
            Self::Map(pair) => {
                let [key, value] = pair.each_ref().map(|encoding| encoding.iceberg_type(has_nanos));
                return Type::Map(MapType::optional(0, key, 0, value));
            }
        })
    }
}
