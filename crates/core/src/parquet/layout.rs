//! How a table's schema and properties lay its rows out in Parquet.

use std::sync::Arc;

use iceberg::spec::{NestedField, PrimitiveType, Schema, SortOrder, Type};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::{
    ColumnDescPtr, SchemaDescPtr, SchemaDescriptor, Type as Node, TypePtr,
};

use super::compress::Codec;
use crate::encode::metrics::MetricsMode;
use crate::encode::plain;
use crate::properties::Properties;
use crate::schema::children;
use crate::value::decimal_width;
use crate::{Error, Result};

/// The schema and the settings that all Parquet files of one table schema share.
#[derive(Debug)]
pub struct ParquetLayout {
    pub(super) schema: SchemaDescPtr,
    pub(super) leaves: Vec<Arc<Leaf>>,
    row_group_bytes: u64,
}

/// One primitive column of the file.
#[derive(Debug)]
pub(super) struct Leaf {
    pub id: i32,
    pub ty: PrimitiveType,
    pub descriptor: ColumnDescPtr,
    pub metrics: MetricsMode,
    pub codec: Codec,
    pub page_bytes: usize,
    pub page_rows: usize,
    /// Zero where no dictionary may be used.
    pub dictionary_bytes: usize,
}

impl ParquetLayout {
    /// The layout of rows of `schema`, by the table's `write.*` properties.
    pub fn new(schema: &Schema, order: &SortOrder, properties: &Properties) -> Result<Self> {
        let fields =
            schema.as_struct().fields().iter().map(|field| node(field)).collect::<Result<_>>()?;
        let root = Node::group_type_builder("table")
            .with_fields(fields)
            .build()
            .map_err(Error::internal)?;
        let descriptor = Arc::new(SchemaDescriptor::new(Arc::new(root)));
        let leaves = descriptor.columns().iter().enumerate().map(|(index, descriptor)| {
            let id = descriptor.self_type().get_basic_info().id();
            let name = schema.name_by_field_id(id).unwrap_or_default();
            let ty = schema.field_by_id(id).and_then(|field| field.field_type.as_primitive_type());
            let dictionary = properties
                .parse(&format!("write.parquet.dict-encoding-enabled.column.{name}"), true)?;
            let dictionary_bytes = properties.parse("write.parquet.dict-size-bytes", 2 << 20)?;
            Ok(Arc::new(Leaf {
                id,
                ty: ty
                    .cloned()
                    .ok_or_else(|| Error::internal(format!("no primitive field {id}")))?,
                descriptor: descriptor.clone(),
                metrics: MetricsMode::for_field(id, index, schema, order, properties)?,
                codec: Codec::from_properties(properties)?,
                page_bytes: properties.parse("write.parquet.page-size-bytes", 1 << 20)?,
                page_rows: properties.parse("write.parquet.page-row-limit", 20_000)?.max(1),
                dictionary_bytes: if dictionary { dictionary_bytes } else { 0 },
            }))
        });
        Ok(Self {
            leaves: leaves.collect::<Result<_>>()?,
            schema: descriptor,
            row_group_bytes: properties.parse("write.parquet.row-group-size-bytes", 128 << 20)?,
        })
    }

    /// How many primitive columns a file has.
    pub fn leaf_count(&self) -> usize {
        self.leaves.len()
    }

    /// `write.parquet.row-group-size-bytes`.
    pub fn row_group_bytes(&self) -> u64 {
        self.row_group_bytes
    }
}

fn node(field: &NestedField) -> Result<TypePtr> {
    let repetition = if field.required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
    let members =
        children(&field.field_type).iter().map(|child| node(child)).collect::<Result<Vec<_>>>()?;
    let group = |logical, fields| {
        let builder = Node::group_type_builder(&field.name).with_repetition(repetition);
        builder.with_id(Some(field.id)).with_logical_type(logical).with_fields(fields).build()
    };
    let repeated = |logical, name, fields| {
        let inner = Node::group_type_builder(name)
            .with_repetition(Repetition::REPEATED)
            .with_fields(fields);
        group(Some(logical), vec![Arc::new(inner.build()?)])
    };
    let built = match &*field.field_type {
        Type::Struct(_) if !members.is_empty() => group(None, members),
        Type::List(_) => repeated(LogicalType::List, "list", members),
        Type::Map(_) => repeated(LogicalType::Map, "key_value", members),
        Type::Primitive(ty) => {
            let (physical, length, logical) = primitive(ty);
            let mut builder = Node::primitive_type_builder(&field.name, physical);
            if let PrimitiveType::Decimal { precision, scale } = ty {
                builder = builder.with_precision(*precision as i32).with_scale(*scale as i32);
            }
            let builder = builder.with_repetition(repetition).with_id(Some(field.id));
            builder.with_length(length).with_logical_type(logical).build()
        }
        Type::Struct(_) | Type::Variant(_) => {
            return Err(Error::unsupported(format!(
                "column {:?} cannot be written to Parquet",
                field.name
            )));
        }
    };
    built.map(Arc::new).map_err(|error| Error::invalid(format!("column {:?}: {error}", field.name)))
}

fn primitive(ty: &PrimitiveType) -> (Physical, i32, Option<LogicalType>) {
    use PrimitiveType as T;
    const FIXED: Physical = Physical::FIXED_LEN_BYTE_ARRAY;
    let instant = |is_adjusted_to_u_t_c, unit| {
        (Physical::INT64, -1, Some(LogicalType::Timestamp { is_adjusted_to_u_t_c, unit }))
    };
    match ty {
        T::Boolean => (Physical::BOOLEAN, -1, None),
        T::Int => (Physical::INT32, -1, None),
        T::Long => (Physical::INT64, -1, None),
        T::Float => (Physical::FLOAT, -1, None),
        T::Double => (Physical::DOUBLE, -1, None),
        T::Date => (Physical::INT32, -1, Some(LogicalType::Date)),
        T::Time => {
            let logical = LogicalType::Time { is_adjusted_to_u_t_c: false, unit: TimeUnit::MICROS };
            (Physical::INT64, -1, Some(logical))
        }
        T::Timestamp | T::Timestamptz => instant(*ty == T::Timestamptz, TimeUnit::MICROS),
        T::TimestampNs | T::TimestamptzNs => instant(*ty == T::TimestamptzNs, TimeUnit::NANOS),
        T::String => (Physical::BYTE_ARRAY, -1, Some(LogicalType::String)),
        T::Binary => (Physical::BYTE_ARRAY, -1, None),
        T::Uuid => (FIXED, 16, Some(LogicalType::Uuid)),
        T::Fixed(len) => (FIXED, *len as i32, None),
        T::Decimal { precision, scale } => {
            let logical =
                Some(LogicalType::Decimal { scale: *scale as i32, precision: *precision as i32 });
            match precision {
                ..=9 => (Physical::INT32, -1, logical),
                10..=18 => (Physical::INT64, -1, logical),
                _ => (FIXED, decimal_width(*precision) as i32, logical),
            }
        }
    }
}

impl Leaf {
    /// The bytes of each value in a page being filled, or `None` if each has its own length.
    /// Booleans take a byte until the page is sealed.
    pub fn width(&self) -> Option<usize> {
        plain::width(&self.ty)
    }
}
