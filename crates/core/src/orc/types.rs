//! ORC's types with Iceberg's attributes, as they are written and as they are read into Arrow.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};
use iceberg::spec::{NestedField, PrimitiveType};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::proto::{Kind, StringPair, Type};
use crate::{Error, Result};

const ID: &str = "iceberg.id";
const REQUIRED: &str = "iceberg.required";
const LONG_TYPE: &str = "iceberg.long-type";
const BINARY_TYPE: &str = "iceberg.binary-type";
const LENGTH: &str = "iceberg.length";
const TIMESTAMP_UNIT: &str = "iceberg.timestamp-unit";

/// The maximum nesting depth of a file's types. It bounds the recursion of all reading code.
const MAX_DEPTH: usize = 64;

/// A column of a file, at any depth.
#[derive(Clone, Debug)]
pub(super) struct Node {
    /// The column's own number, followed by the numbers of all columns nested in it.
    pub numbers: Range<usize>,
    /// `None` for a kind that is newer than this code.
    pub kind: Option<Kind>,
    pub field: FieldRef,
    pub children: Vec<Node>,
}

impl Node {
    /// The struct that holds a file's columns.
    pub fn root(types: &[Type]) -> Result<Self> {
        let root = Self::new(types, 0, "", 0).filter(|root| root.numbers.end == types.len());
        match root {
            Some(root) if root.kind == Some(Kind::Struct) => Ok(root),
            Some(_) => Err(Error::unsupported("the rows of the ORC file are not structs")),
            None => Err(Error::corrupt("the types in the footer are damaged")),
        }
    }

    fn new(types: &[Type], number: usize, name: &str, depth: usize) -> Option<Self> {
        let ty = types.get(number).filter(|_| depth <= MAX_DEPTH)?;
        let kind = Kind::try_from(ty.kind).ok();
        let names = match kind {
            Some(Kind::Struct) => ty.field_names.iter().map(String::as_str).collect(),
            Some(Kind::List) => vec!["element"],
            Some(Kind::Map) => vec!["key", "value"],
            Some(Kind::Union) | None => vec![""; ty.subtypes.len()],
            Some(_) => Vec::new(),
        };
        let mut children = Vec::new();
        let mut end = number + 1;
        for (index, name) in names.iter().enumerate() {
            ty.subtypes.get(index).filter(|child| **child as usize == end)?;
            let child = Self::new(types, end, name, depth + 1)?;
            end = child.numbers.end;
            children.push(child);
        }
        let data_type = kind.map_or(Some(DataType::Null), |kind| data_type(ty, kind, &children))?;
        let id = attribute(ty, ID).map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_owned()));
        let field = Field::new(name, data_type, true).with_metadata(id.into_iter().collect());
        Some(Self { numbers: number..end, kind, field: Arc::new(field), children })
    }

    pub fn number(&self) -> usize {
        self.numbers.start
    }

    /// Fails if the column, or a column nested in it, has a type that cannot be read.
    pub fn check_readable(&self) -> Result<()> {
        match self.kind {
            Some(Kind::Union) => Err(Error::unsupported("ORC's union type is not supported")),
            None => Err(Error::unsupported("its ORC type is not known")),
            Some(_) => self.children.iter().try_for_each(Self::check_readable),
        }
    }
}

fn attribute<'a>(ty: &'a Type, key: &str) -> Option<&'a str> {
    ty.attributes.iter().find(|pair| pair.key == key).map(|pair| pair.value.as_str())
}

fn data_type(ty: &Type, kind: Kind, children: &[Node]) -> Option<DataType> {
    let is_nanos = attribute(ty, TIMESTAMP_UNIT) == Some("NANOS");
    let unit = if is_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    Some(match kind {
        Kind::Boolean => DataType::Boolean,
        Kind::Long if attribute(ty, LONG_TYPE) == Some("TIME") => {
            DataType::Time64(TimeUnit::Microsecond)
        }
        Kind::Long => DataType::Int64,
        Kind::Byte | Kind::Short | Kind::Int => DataType::Int32,
        Kind::Float => DataType::Float32,
        Kind::Double => DataType::Float64,
        Kind::Date => DataType::Date32,
        Kind::Timestamp => DataType::Timestamp(unit, None),
        Kind::TimestampInstant => DataType::Timestamp(unit, Some("+00:00".into())),
        Kind::String | Kind::Varchar | Kind::Char => DataType::Utf8,
        Kind::Binary => match attribute(ty, BINARY_TYPE) {
            Some("UUID") => DataType::FixedSizeBinary(16),
            Some("FIXED") => {
                DataType::FixedSizeBinary(attribute(ty, LENGTH)?.parse().ok().filter(|n| *n > 0)?)
            }
            _ => DataType::LargeBinary,
        },
        Kind::Decimal => match (ty.precision.unwrap_or(0), ty.scale.unwrap_or(0)) {
            // The first version of ORC had no precision.
            (0, _) => DataType::Decimal128(38, 10),
            (precision @ ..=38, scale) if scale <= precision => {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            _ => return None,
        },
        Kind::Struct => DataType::Struct(fields(children)),
        Kind::List => DataType::List(children.first()?.field.clone()),
        Kind::Map => {
            let [key, value] = children else { return None };
            let key = Arc::new(Field::clone(&key.field).with_nullable(false));
            let entry = Field::new_struct("key_value", [key, value.field.clone()], false);
            DataType::Map(Arc::new(entry), false)
        }
        Kind::Union => DataType::Null,
    })
}

pub(super) fn fields<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Fields {
    nodes.into_iter().map(|node| node.field.clone()).collect()
}

/// The ORC type of `field`, whose type is `ty`.
pub(super) fn primitive_type(field: &NestedField, ty: &PrimitiveType) -> Type {
    use PrimitiveType as T;
    let (kind, detail) = match ty {
        T::Boolean => (Kind::Boolean, None),
        T::Int => (Kind::Int, None),
        T::Long => (Kind::Long, Some((LONG_TYPE, "LONG"))),
        T::Time => (Kind::Long, Some((LONG_TYPE, "TIME"))),
        T::Float => (Kind::Float, None),
        T::Double => (Kind::Double, None),
        T::Decimal { .. } => (Kind::Decimal, None),
        T::Date => (Kind::Date, None),
        T::Timestamp => (Kind::Timestamp, Some((TIMESTAMP_UNIT, "MICROS"))),
        T::TimestampNs => (Kind::Timestamp, Some((TIMESTAMP_UNIT, "NANOS"))),
        T::Timestamptz => (Kind::TimestampInstant, Some((TIMESTAMP_UNIT, "MICROS"))),
        T::TimestamptzNs => (Kind::TimestampInstant, Some((TIMESTAMP_UNIT, "NANOS"))),
        T::String => (Kind::String, None),
        T::Binary => (Kind::Binary, Some((BINARY_TYPE, "BINARY"))),
        T::Uuid => (Kind::Binary, Some((BINARY_TYPE, "UUID"))),
        T::Fixed(_) => (Kind::Binary, Some((BINARY_TYPE, "FIXED"))),
    };
    let pair =
        |key: &str, value: &dyn ToString| StringPair { key: key.into(), value: value.to_string() };
    let attributes = vec![pair(ID, &field.id), pair(REQUIRED, &field.required)];
    let mut orc = Type { kind: kind.into(), attributes, ..Type::default() };
    orc.attributes.extend(detail.map(|(key, value)| pair(key, &value)));
    match ty {
        T::Fixed(len) => orc.attributes.push(pair(LENGTH, len)),
        T::Decimal { precision, scale } => {
            (orc.precision, orc.scale) = (Some(*precision), Some(*scale))
        }
        _ => {}
    }
    orc
}
