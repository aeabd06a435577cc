//! Reads and writes the JSON of table metadata. An error names the field at fault.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, Operation, PartitionSpec, Snapshot, SnapshotReference,
    SnapshotRetention, SortOrder, Summary, Transform,
};
use serde::de::DeserializeOwned;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json, json};

use super::columns::read_schema;
use super::{Stored, TableMetadata, Versions};
use crate::{Error, Result};

/// The fields of the document that have not been read yet.
struct Document(BTreeMap<String, Box<RawValue>>);

impl Document {
    fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let json = self.0.remove(name);
        json.map_or(Ok(None), |json| parse(&json).map_err(|e| e.at(format!("field {name:?}"))))
    }

    fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::corrupt(format!("field {name:?} is missing")))
    }

    /// Reads the list `name`. If an old writer left the list out, `only` becomes its single item.
    fn list<T>(
        &mut self,
        name: &str,
        only: Option<Json>,
        read: fn(&RawValue) -> Result<T>,
    ) -> Result<Vec<Stored<T>>> {
        let items: Vec<Box<RawValue>> = match self.optional(name)? {
            Some(items) => items,
            None => only.iter().map(raw).collect::<Result<_>>()?,
        };
        let stored =
            |json: Box<RawValue>| Ok(Stored { value: read(&json)?.into(), json: json.into() });
        let items: Result<_> = items.into_iter().map(stored).collect();
        items.map_err(|error| error.at(format!("field {name:?}")))
    }

    fn versions<T>(
        &mut self,
        current: &str,
        items: Vec<Stored<T>>,
        id: fn(&T) -> i64,
    ) -> Result<Versions<T>> {
        let all: BTreeMap<_, _> = items.into_iter().map(|item| (id(&item.value), item)).collect();
        let chosen = match self.optional(current)? {
            Some(id) => all.get(&id),
            None => all.values().next().filter(|_| all.len() == 1),
        };
        let missing = || Error::corrupt(format!("field {current:?} names nothing in the table"));
        Ok(Versions { current: chosen.cloned().ok_or_else(missing)?, all })
    }
}

fn parse<T: DeserializeOwned>(json: &RawValue) -> Result<T> {
    serde_json::from_str(json.get()).map_err(Error::corrupt)
}

fn raw(value: &impl Serialize) -> Result<Box<RawValue>> {
    serde_json::value::to_raw_value(value).map_err(Error::internal)
}

impl<T> Stored<T> {
    pub(super) fn new(value: T, json: &impl Serialize) -> Result<Self> {
        Ok(Self { value: value.into(), json: raw(json)?.into() })
    }
}

impl<T> Serialize for Stored<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

impl TableMetadata {
    /// Reads a metadata file, gzipped or not.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut unzipped = Vec::new();
        let json = if bytes.starts_with(&[0x1f, 0x8b]) {
            flate2::read::GzDecoder::new(bytes)
                .read_to_end(&mut unzipped)
                .map_err(Error::corrupt)?;
            &unzipped
        } else {
            bytes
        };
        Self::from_document(Document(serde_json::from_slice(json).map_err(Error::corrupt)?))
    }

    fn from_document(mut doc: Document) -> Result<Self> {
        let format_version = match doc.required("format-version")? {
            1 => FormatVersion::V1,
            2 => FormatVersion::V2,
            3 => FormatVersion::V3,
            other @ ..=0_i64 | other @ 4.. => {
                return Err(Error::unsupported(format!("format version {other} is not supported")));
            }
        };
        let only = doc.optional("schema")?;
        let schemas = doc.list("schemas", only, read_schema)?;
        let only =
            doc.optional::<Json>("partition-spec")?.map(|f| json!({"spec-id": 0, "fields": f}));
        let specs = doc.list("partition-specs", only, read_spec)?;
        let unsorted = json!({"order-id": 0, "fields": []});
        let sort_orders = doc.list("sort-orders", Some(unsorted), read_sort_order)?;
        let mut refs: BTreeMap<_, _> = doc.optional("refs")?.unwrap_or_default();
        if let Some(id) = doc.optional("current-snapshot-id")?.filter(|id| *id != -1) {
            let main = SnapshotReference::new(id, SnapshotRetention::branch(None, None, None));
            refs.entry(MAIN_BRANCH.to_owned()).or_insert(main).snapshot_id = id;
        }
        let mut metadata = Self {
            format_version,
            uuid: doc.optional("table-uuid")?,
            location: doc.required("location")?,
            last_sequence_number: doc.optional("last-sequence-number")?.unwrap_or(0),
            last_updated_ms: doc.required("last-updated-ms")?,
            last_column_id: doc.required("last-column-id")?,
            last_partition_id: doc.optional("last-partition-id")?.unwrap_or(999),
            next_row_id: doc.optional("next-row-id")?,
            schemas: doc.versions("current-schema-id", schemas, |s| s.schema.schema_id().into())?,
            specs: doc.versions("default-spec-id", specs, |spec| spec.spec_id().into())?,
            sort_orders: doc
                .versions("default-sort-order-id", sort_orders, |order| order.order_id)?,
            properties: doc.optional("properties")?.unwrap_or_default(),
            snapshots: doc.list("snapshots", None, read_snapshot)?,
            snapshot_log: doc.optional("snapshot-log")?.unwrap_or_default(),
            metadata_log: doc.optional("metadata-log")?.unwrap_or_default(),
            refs,
            other: doc.0,
            recovered_positions: BTreeMap::new(),
            listed_positions: BTreeMap::new(),
        };
        metadata.raise_counters();
        match metadata.refs.keys().find(|name| metadata.head(name).is_none()) {
            Some(name) => Err(Error::corrupt(format!("ref {name:?} names a missing snapshot"))),
            None => Ok(metadata),
        }
    }

    /// Raises each counter to the highest number in use. A counter that is missing or behind would
    /// otherwise assign that number again.
    fn raise_counters(&mut self) {
        for schema in self.schemas.all.values() {
            self.last_column_id = self.last_column_id.max(schema.value.schema.highest_field_id());
        }
        let ids = self.specs.all.values().filter_map(|spec| spec.value.highest_field_id());
        self.last_partition_id = ids.fold(self.last_partition_id, i32::max);
        for Stored { value: snapshot, .. } in &self.snapshots {
            self.last_sequence_number = self.last_sequence_number.max(snapshot.sequence_number());
            let end = snapshot.row_range().map(|(first, added)| first.saturating_add(added));
            self.next_row_id = self.next_row_id.max(end);
        }
    }

    /// The bytes of a metadata file.
    pub fn to_bytes(&self, gzip: bool) -> Result<Vec<u8>> {
        let json = serde_json::to_vec(self).map_err(Error::internal)?;
        if !gzip {
            return Ok(json);
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&json).and_then(|()| encoder.finish()).map_err(Error::internal)
    }

    /// Returns the manifest locations of an early v1 snapshot, which has no manifest list.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn inline_manifests(&self, snapshot_id: i64) -> Vec<String> {
        let stored = self.snapshots.iter().find(|s| s.value.snapshot_id() == snapshot_id);
        let json = stored.and_then(|stored| parse::<SnapshotJson>(&stored.json).ok());
        json.and_then(|json| json.manifests).unwrap_or_default()
    }
}

impl Serialize for TableMetadata {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("format-version", &(self.format_version as u8))?;
        if let Some(uuid) = &self.uuid {
            map.serialize_entry("table-uuid", uuid)?;
        }
        map.serialize_entry("location", &self.location)?;
        if self.format_version == FormatVersion::V1 {
            map.serialize_entry("schema", &self.schemas.current)?;
            map.serialize_entry("partition-spec", self.spec().fields())?;
        } else {
            map.serialize_entry("last-sequence-number", &self.last_sequence_number)?;
        }
        map.serialize_entry("last-updated-ms", &self.last_updated_ms)?;
        map.serialize_entry("last-column-id", &self.last_column_id)?;
        map.serialize_entry("current-schema-id", &self.schema().schema_id())?;
        map.serialize_entry("schemas", &Vec::from_iter(self.schemas.all.values()))?;
        map.serialize_entry("default-spec-id", &self.spec().spec_id())?;
        map.serialize_entry("partition-specs", &Vec::from_iter(self.specs.all.values()))?;
        map.serialize_entry("last-partition-id", &self.last_partition_id)?;
        map.serialize_entry("default-sort-order-id", &self.sort_order().order_id)?;
        map.serialize_entry("sort-orders", &Vec::from_iter(self.sort_orders.all.values()))?;
        map.serialize_entry("properties", &self.properties)?;
        // Java writes -1 for no snapshot before v3, and its older readers need the field.
        let none = (self.format_version < FormatVersion::V3).then_some(-1);
        let current = self.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id);
        map.serialize_entry("current-snapshot-id", &current.or(none))?;
        if let Some(next_row_id) = &self.next_row_id {
            map.serialize_entry("next-row-id", next_row_id)?;
        }
        map.serialize_entry("refs", &self.refs)?;
        map.serialize_entry("snapshots", &self.snapshots)?;
        map.serialize_entry("snapshot-log", &self.snapshot_log)?;
        map.serialize_entry("metadata-log", &self.metadata_log)?;
        self.other.iter().try_for_each(|(name, json)| map.serialize_entry(name, json))?;
        map.end()
    }
}

/// Reads a partition spec. Early v1 writers left partition field ids out, so missing ids count from
/// 1000.
pub(super) fn read_spec(json: &RawValue) -> Result<PartitionSpec> {
    let mut spec: Json = parse(json)?;
    for (field, id) in fields_of(&mut spec).zip(1000..) {
        field.entry("field-id").or_insert(id.into());
        normalize_transform(field);
    }
    serde_json::from_value(spec).map_err(Error::corrupt)
}

fn read_sort_order(json: &RawValue) -> Result<SortOrder> {
    let mut order: Json = parse(json)?;
    fields_of(&mut order).for_each(normalize_transform);
    serde_json::from_value(order).map_err(Error::corrupt)
}

fn fields_of(json: &mut Json) -> impl Iterator<Item = &mut Map<String, Json>> {
    let fields = json.get_mut("fields").and_then(Json::as_array_mut).into_iter().flatten();
    fields.filter_map(Json::as_object_mut)
}

/// A transform that Calve does not know, or that takes several columns, becomes `unknown`, which
/// no filter uses and no writer accepts.
fn normalize_transform(field: &mut Map<String, Json>) {
    let sources = field.get("source-ids").and_then(Json::as_array).cloned().unwrap_or_default();
    if let Some(name) = field.get("transform").and_then(Json::as_str).map(str::to_lowercase) {
        let is_known = sources.len() < 2 && name.parse::<Transform>().is_ok();
        field["transform"] = if is_known { name.into() } else { "unknown".into() };
    }
    if let Some(first) = sources.into_iter().next() {
        field.entry("source-id").or_insert(first);
    }
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
struct SnapshotJson {
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_number: Option<i64>,
    snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_snapshot_id: Option<i64>,
    timestamp_ms: i64,
    #[serde(default)]
    summary: BTreeMap<String, String>,
    manifest_list: Option<String>,
    #[serde(skip_serializing)]
    manifests: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_row_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    added_rows: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_id: Option<String>,
}

impl SnapshotJson {
    fn check(mut self) -> Result<Snapshot> {
        let id = self.snapshot_id;
        if self.manifest_list.is_none() && self.manifests.is_none() {
            return Err(Error::corrupt(format!("snapshot {id} has no manifest list")));
        }
        // A snapshot with no known operation may have changed any row, so it counts as an
        // overwrite.
        let operation = match self.summary.remove("operation").as_deref() {
            Some("append") => Operation::Append,
            Some("replace") => Operation::Replace,
            Some("delete") => Operation::Delete,
            _ => Operation::Overwrite,
        };
        let builder = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(self.parent_snapshot_id)
            .with_sequence_number(self.sequence_number.unwrap_or(0))
            .with_timestamp_ms(self.timestamp_ms)
            .with_manifest_list(self.manifest_list.unwrap_or_default())
            .with_summary(Summary {
                operation,
                additional_properties: self.summary.into_iter().collect(),
            })
            .with_encryption_key_id(self.key_id)
            .schema_id_opt(self.schema_id);
        Ok(match self.first_row_id.zip(self.added_rows) {
            Some((first, added)) => builder.with_row_range(first, added).build(),
            None => builder.build(),
        })
    }
}

pub(super) fn read_snapshot(json: &RawValue) -> Result<Snapshot> {
    parse(json).and_then(SnapshotJson::check)
}

pub(super) fn store_snapshot(snapshot: &Snapshot) -> Result<Stored<Snapshot>> {
    let Summary { operation, additional_properties } = snapshot.summary().clone();
    let operation = ("operation".to_owned(), operation.as_str().to_owned());
    let json = SnapshotJson {
        sequence_number: Some(snapshot.sequence_number()).filter(|number| *number > 0),
        snapshot_id: snapshot.snapshot_id(),
        parent_snapshot_id: snapshot.parent_snapshot_id(),
        timestamp_ms: snapshot.timestamp_ms(),
        summary: additional_properties.into_iter().chain([operation]).collect(),
        manifest_list: Some(snapshot.manifest_list().to_owned()),
        manifests: None,
        schema_id: snapshot.schema_id(),
        first_row_id: snapshot.first_row_id(),
        added_rows: snapshot.added_rows_count(),
        key_id: snapshot.encryption_key_id().map(str::to_owned),
    };
    Stored::new(snapshot.clone(), &json)
}
