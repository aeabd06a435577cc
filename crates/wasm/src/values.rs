//! Snapshots and files as the plain objects that `npm/src/types.ts` describes.

use calve_table::inspect::{FileInfo, SnapshotInfo};
use js_sys::{Array, Date, Object};
use serde::Serialize;
use wasm_bindgen::prelude::*;

/// Builds an object with these properties. The properties are defined and not assigned, so any name
/// is safe, even `__proto__`.
pub fn record(entries: impl IntoIterator<Item = (impl AsRef<str>, JsValue)>) -> JsValue {
    let pairs = entries.into_iter().map(|(name, value)| Array::of2(&name.as_ref().into(), &value));
    Object::from_entries(&Array::from_iter(pairs)).unwrap_or_default().into()
}

/// The name that `calve inspect` prints for an enum variant.
fn name(variant: impl Serialize) -> JsValue {
    serde_json::to_value(variant).unwrap_or_default().as_str().into()
}

pub fn snapshot(info: SnapshotInfo) -> JsValue {
    record([
        ("id", info.snapshot_id.0.into()),
        ("parentId", info.parent_id.map(|id| id.0).into()),
        ("committedAt", Date::new(&info.committed_at.into()).into()),
        ("operation", info.operation.into()),
        ("refs", Array::from_iter(info.refs.into_iter().map(JsValue::from)).into()),
        ("summary", record(info.summary.into_iter().map(|(key, text)| (key, text.into())))),
    ])
}

pub fn file(info: FileInfo) -> JsValue {
    let value =
        |(field, text): (_, Option<String>)| (field, text.map_or(JsValue::NULL, Into::into));
    record([
        ("location", info.file_path.into()),
        ("content", name(info.content)),
        ("format", name(info.file_format)),
        ("partition", record(info.partition.into_iter().map(value))),
        ("recordCount", (info.record_count as f64).into()),
        ("size", (info.file_size_in_bytes as f64).into()),
        ("snapshotId", info.snapshot_id.0.into()),
    ])
}
