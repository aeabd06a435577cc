//! Columns that are filled from each message's metadata or from its change event, and not from its row.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, Int32Array, Int64Array, LargeBinaryArray, RecordBatch, StringArray,
    TimestampMillisecondArray,
};
use arrow_schema::Field;
use calve_core::iceberg::spec::{
    ListType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type,
};
use calve_core::{Error, Result};
use calve_decode::HistoryEntry;

use super::{MessageBatch, headers, history};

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
    /// The headers, as a list of a `key` and a binary `value`. An existing column may be a map.
    Headers,
}

/// A table that has this column gets the headers along with Kafka's other metadata.
pub(crate) const HEADERS_COLUMN: &str = "kafka_headers";

/// The columns that a record's own values do not fill.
#[derive(Clone)]
pub(crate) struct MetadataColumns {
    /// The source's columns by name. A new table gets only the first `stated`.
    columns: Vec<(String, MessageField)>,
    stated: usize,
    /// Whether each row also says which change event it is.
    pub keeps_history: bool,
}

impl MetadataColumns {
    pub fn new(mut columns: Vec<(String, MessageField)>) -> Self {
        let (stated, has) = (columns.len(), |name| columns.iter().any(|(it, _)| it == name));
        if has("kafka_offset") && !has(HEADERS_COLUMN) {
            columns.push((HEADERS_COLUMN.to_owned(), MessageField::Headers));
        }
        Self { columns, stated, keeps_history: false }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.columns.iter().any(|(column, _)| column == name)
            || (self.keeps_history && history::COLUMNS.contains(&name))
    }

    /// The name of the column that holds each message's key, if there is one.
    pub fn key_column(&self) -> Option<&str> {
        let (name, _) = self.columns.iter().find(|(_, field)| *field == MessageField::Key)?;
        Some(name)
    }

    pub fn has_headers(&self) -> bool {
        self.columns.iter().any(|(_, field)| *field == MessageField::Headers)
    }

    /// The columns as a new table has them: those of the messages, the headers and the history.
    pub fn groups(&self) -> [Vec<NestedFieldRef>; 3] {
        let column = |(name, field): &(String, MessageField)| {
            let ty = match field {
                MessageField::Topic | MessageField::Key => PrimitiveType::String.into(),
                MessageField::Partition => PrimitiveType::Int.into(),
                MessageField::Offset => PrimitiveType::Long.into(),
                MessageField::Timestamp => PrimitiveType::Timestamptz.into(),
                MessageField::Headers => {
                    let pair = [("key", PrimitiveType::String), ("value", PrimitiveType::Binary)];
                    let pair =
                        pair.map(|(name, ty)| NestedField::optional(0, name, ty.into()).into());
                    let element = NestedField::list_element(
                        0,
                        Type::Struct(StructType::new(pair.into())),
                        false,
                    );
                    Type::List(ListType::new(element.into()))
                }
            };
            NestedFieldRef::new(NestedField::optional(0, name, ty))
        };
        let (plain, headers) = self.columns[..self.stated]
            .iter()
            .map(column)
            .partition(|it| it.field_type.is_primitive());
        [plain, headers, if self.keeps_history { history::fields() } else { Vec::new() }]
    }

    /// Appends to `rows` the metadata columns that `schema` has. `messages` has the index of each
    /// row's message, and `history` its event.
    pub fn append_to(
        &self,
        rows: &RecordBatch,
        messages: Option<(&MessageBatch, &[u32])>,
        history: &[HistoryEntry],
        schema: &Schema,
    ) -> Result<RecordBatch> {
        let mut added = Vec::new();
        for (name, field) in &self.columns {
            if let Some((column, (messages, indexes))) = schema.field_by_name(name).zip(messages) {
                added.push((
                    name.as_str(),
                    metadata_array(*field, &column.field_type, messages, indexes)?,
                ));
            }
        }
        if self.keeps_history {
            let columns = history::COLUMNS.into_iter().zip(history::arrays(history));
            added.extend(columns.filter(|(name, _)| schema.field_by_name(name).is_some()));
        }
        if added.is_empty() {
            return Ok(rows.clone());
        }
        let mut fields = rows.schema_ref().fields().to_vec();
        let mut arrays = rows.columns().to_vec();
        for (name, array) in added {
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
) -> Result<ArrayRef> {
    let indexes = indexes.iter().map(|index| *index as usize);
    let partitions = indexes.clone().map(|index| messages.partition(index));
    let origins = indexes.clone().map(|index| &messages.origins[index]);
    let all_headers = indexes.clone().map(|index| messages.headers(index));
    let keys = indexes.map(|index| messages.key(index));
    Ok(match field {
        MessageField::Headers if matches!(ty, Type::Map(_)) => headers::to_maps(all_headers)?,
        MessageField::Headers => headers::to_lists(all_headers.map(Some)),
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
    })
}

fn key_text(key: &[u8]) -> String {
    str::from_utf8(key).map_or_else(|_| format!("0x{}", hex::encode(key)), str::to_owned)
}
