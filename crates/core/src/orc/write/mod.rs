//! Writes ORC files of primitive columns.
//!
//! Files have statistics for each stripe, and no row index. Timestamps are stored in UTC.

mod column;
mod file;
mod runs;
mod statistics;
mod values;

use std::sync::Arc;

pub(crate) use column::{ColumnChunk, ColumnEncoder};
pub(crate) use file::FileAssembler;
use iceberg::spec::{PrimitiveType, Schema, SortOrder};

use super::compress::Codec;
use super::proto::{Kind, Type};
use super::types;
use crate::encode::metrics::MetricsMode;
use crate::properties::Properties;
use crate::{Error, Result};

/// The types and the settings that all ORC files of one schema share.
#[derive(Debug)]
pub(crate) struct OrcLayout {
    types: Vec<Type>,
    leaves: Vec<Arc<Leaf>>,
    codec: Codec,
    stripe_bytes: u64,
}

/// One column of the file.
#[derive(Debug)]
struct Leaf {
    id: i32,
    ty: PrimitiveType,
    metrics: MetricsMode,
    codec: Codec,
}

impl OrcLayout {
    pub fn new(schema: &Schema, order: &SortOrder, properties: &Properties) -> Result<Self> {
        let fields = schema.as_struct().fields();
        let codec = Codec::from_properties(properties)?;
        let mut types = vec![Type {
            kind: Kind::Struct.into(),
            subtypes: (1..=fields.len() as u32).collect(),
            field_names: fields.iter().map(|field| field.name.clone()).collect(),
            ..Type::default()
        }];
        let mut leaves = Vec::with_capacity(fields.len());
        for (index, field) in fields.iter().enumerate() {
            let ty = field.field_type.as_primitive_type().ok_or_else(|| {
                let kind = match *field.field_type {
                    iceberg::spec::Type::Struct(_) => "struct",
                    iceberg::spec::Type::List(_) => "list",
                    iceberg::spec::Type::Map(_) => "map",
                    _ => "variant",
                };
                let name = &field.name;
                Error::unsupported(format!(
                    "column {name:?} is a {kind}, which cannot be written as ORC"
                ))
                .with_hint("Use write.format.default=parquet, or make the column a string.")
            })?;
            let metrics = MetricsMode::for_field(field.id, index, schema, order, properties)?;
            types.push(types::primitive_type(field, ty));
            leaves.push(Arc::new(Leaf { id: field.id, ty: ty.clone(), metrics, codec }));
        }
        let stripe_bytes = properties.parse("write.orc.stripe-size-bytes", 64 << 20)?;
        Ok(Self { types, leaves, codec, stripe_bytes })
    }

    pub fn leaf_count(&self) -> usize {
        self.leaves.len()
    }

    pub fn row_group_bytes(&self) -> u64 {
        self.stripe_bytes
    }

    pub fn encoders(&self) -> Vec<ColumnEncoder> {
        self.leaves.iter().cloned().map(ColumnEncoder::new).collect()
    }
}
