//! Columns that are filled from each message's metadata, and not from its value.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, Int32Array, Int64Array, LargeBinaryArray, RecordBatch, StringArray,
    TimestampMillisecondArray,
};
use arrow_schema::Field;
use calve_core::iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Schema, Type};
use calve_core::{Error, Result};

use super::MessageBatch;

/// A part of a message's metadata that can fill a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageField {
    /// The topic, as a string.
    Topic,
    /// The partition's number, as an int.
    Partition,
    /// The offset, as a long.
    Offset,
    /// The time, as a timestamp with a zone.
    Timestamp,
    /// The key. A new column is a string, in which a key that is not UTF-8 is hexadecimal after
    /// `0x`. An existing column may be binary.
    Key,
}

/// The metadata columns of a source, by name.
#[derive(Clone)]
pub(crate) struct MetadataColumns(Vec<(String, MessageField)>);

impl MetadataColumns {
    pub fn new(columns: Vec<(String, MessageField)>) -> Self {
        Self(columns)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|(column, _)| column == name)
    }

    /// The name of the column that holds each message's key, if there is one.
    pub fn key_column(&self) -> Option<&str> {
        let (name, _) = self.0.iter().find(|(_, field)| *field == MessageField::Key)?;
        Some(name)
    }

    /// The columns as a new table has them.
    pub fn fields(&self) -> Vec<NestedFieldRef> {
        let column = |(name, field): &(String, MessageField)| {
            let ty = match field {
                MessageField::Topic | MessageField::Key => PrimitiveType::String,
                MessageField::Partition => PrimitiveType::Int,
                MessageField::Offset => PrimitiveType::Long,
                MessageField::Timestamp => PrimitiveType::Timestamptz,
            };
            NestedField::optional(0, name, Type::Primitive(ty)).into()
        };
        self.0.iter().map(column).collect()
    }

    /// Appends to `rows` the metadata columns that `schema` has. `indexes` has the index in
    /// `messages` of each row's message.
    pub fn append_to(
        &self,
        rows: &RecordBatch,
        messages: &MessageBatch,
        indexes: &[u32],
        schema: &Schema,
    ) -> Result<RecordBatch> {
        if self.is_empty() {
            return Ok(rows.clone());
        }
        let mut fields = rows.schema_ref().fields().to_vec();
        let mut arrays = rows.columns().to_vec();
        for (name, field) in &self.0 {
            let Some(column) = schema.field_by_name(name) else { continue };
            let array = metadata_array(*field, &column.field_type, messages, indexes);
            fields.push(Field::new(name, array.data_type().clone(), true).into());
            arrays.push(array);
        }
        RecordBatch::try_new(arrow_schema::Schema::new(fields).into(), arrays)
            .map_err(Error::internal)
    }
}

fn metadata_array(
    field: MessageField,
    ty: &Type,
    messages: &MessageBatch,
    indexes: &[u32],
) -> ArrayRef {
    let indexes = indexes.iter().map(|index| *index as usize);
    let partitions = indexes.clone().map(|index| messages.partition(index));
    let origins = indexes.clone().map(|index| &messages.origins[index]);
    let keys = indexes.map(|index| messages.key(index));
    match field {
        MessageField::Topic => {
            Arc::new(StringArray::from_iter_values(partitions.map(|partition| &partition.topic)))
        }
        MessageField::Partition => {
            Arc::new(Int32Array::from_iter_values(partitions.map(|partition| partition.index)))
        }
        MessageField::Offset => {
            Arc::new(Int64Array::from_iter_values(origins.map(|origin| origin.offset)))
        }
        MessageField::Timestamp => {
            let fits_microseconds = |time_ms: &i64| time_ms.checked_mul(1000).is_some();
            let times = origins.map(|origin| origin.timestamp_ms.filter(fits_microseconds));
            Arc::new(TimestampMillisecondArray::from_iter(times))
        }
        MessageField::Key if *ty == Type::Primitive(PrimitiveType::Binary) => {
            Arc::new(LargeBinaryArray::from_iter(keys))
        }
        MessageField::Key => Arc::new(StringArray::from_iter(keys.map(|key| key.map(key_text)))),
    }
}

fn key_text(key: &[u8]) -> String {
    str::from_utf8(key).map_or_else(|_| format!("0x{}", hex::encode(key)), str::to_owned)
}
