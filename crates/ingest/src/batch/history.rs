//! The columns in which a history of change events says what each event was.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{ArrayRef, StringArray, TimestampMicrosecondArray};
use calve_core::iceberg::spec::{ListType, NestedField, NestedFieldRef, PrimitiveType, Type};
use calve_decode::HistoryEntry;

pub(crate) const COLUMNS: [&str; 4] = ["_op", "_source_time", "_source_position", "_unchanged"];

pub(crate) fn fields() -> Vec<NestedFieldRef> {
    let text = || Type::Primitive(PrimitiveType::String);
    let names = Type::List(ListType::new(NestedField::list_element(0, text(), false).into()));
    let types = [text(), PrimitiveType::Timestamptz.into(), text(), names];
    COLUMNS
        .into_iter()
        .zip(types)
        .map(|(name, ty)| NestedField::optional(0, name, ty).into())
        .collect()
}

/// The values of each of the [`COLUMNS`].
pub(super) fn arrays(events: &[HistoryEntry]) -> [ArrayRef; 4] {
    let mut unchanged = ListBuilder::new(StringBuilder::new());
    events.iter().for_each(|event| unchanged.append_value(event.unchanged.iter().map(Some)));
    [
        Arc::new(StringArray::from_iter(events.iter().map(|event| event.op.map(String::from)))),
        Arc::new(TimestampMicrosecondArray::from_iter(events.iter().map(|event| event.time_us))),
        Arc::new(StringArray::from_iter(events.iter().map(|event| event.position.as_ref()))),
        Arc::new(unchanged.finish()),
    ]
}
