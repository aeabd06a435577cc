//! An Iceberg table's record in the metastore, with what Hive and Spark look for in it.

use std::collections::BTreeMap;

use calve_core::TableMetadata;
use calve_core::iceberg::spec::{PrimitiveType, Type};
use calve_core::positions::POSITIONS_KEY;
use calve_table::Swap;
use serde_json::json;

use super::thrift::Record;

// Fields of the struct `Table`.
pub(super) const NAME: i16 = 1;
const STORAGE: i16 = 7;
pub(super) const PARAMETERS: i16 = 9;

pub(super) const METADATA_LOCATION: &str = "metadata_location";

/// The metastore's limit on the length of a table parameter.
const MAX_PARAMETER_LEN: usize = 32_672;

const WITH_ZONE: &str = "timestamp with local time zone";

pub(super) fn is_iceberg(table: &Record) -> bool {
    table.map(PARAMETERS).get("table_type").is_some_and(|kind| kind.eq_ignore_ascii_case("iceberg"))
}

pub(super) fn new_table(database: &str, table: &str, owner: &str, now_ms: i64) -> Record {
    let seconds = (now_ms / 1000) as i32;
    let external = BTreeMap::from([("EXTERNAL".to_owned(), "TRUE".to_owned())]);
    let record =
        Record::of(NAME, table).with(2, database).with(3, owner).with(4, seconds).with(5, seconds);
    record
        .with(6, i32::MAX)
        .with(8, Vec::new())
        .with(PARAMETERS, &external)
        .with(12, "EXTERNAL_TABLE")
}

/// Returns Hive's name for `ty`. `zoned` is the name to use for a timestamp with a time zone.
fn hive_type(ty: &Type, zoned: &str) -> String {
    use PrimitiveType as T;
    match ty {
        Type::Struct(struct_type) => {
            let fields = struct_type
                .fields()
                .iter()
                .map(|field| format!("{}:{}", field.name, hive_type(&field.field_type, zoned)));
            format!("struct<{}>", Vec::from_iter(fields).join(","))
        }
        Type::List(list) => format!("array<{}>", hive_type(&list.element_field.field_type, zoned)),
        Type::Map(map) => {
            let [key, value] =
                [&map.key_field, &map.value_field].map(|field| hive_type(&field.field_type, zoned));
            format!("map<{key},{value}>")
        }
        Type::Primitive(T::Decimal { precision, scale }) => format!("decimal({precision},{scale})"),
        Type::Primitive(primitive @ (T::Boolean | T::Int | T::Float | T::Double | T::Date)) => {
            primitive.to_string()
        }
        Type::Primitive(T::Long) => "bigint".to_owned(),
        Type::Primitive(T::Timestamp | T::TimestampNs) => "timestamp".to_owned(),
        Type::Primitive(T::Timestamptz | T::TimestamptzNs) => zoned.to_owned(),
        Type::Primitive(T::Binary | T::Fixed(_)) => "binary".to_owned(),
        _ => "string".to_owned(),
    }
}

fn storage(old: &Record, next: &TableMetadata, is_for_hive: bool) -> Record {
    // Spark's own client does not know the zoned type, so it is used only in a table that already
    // has it.
    let has_zones = old.items(1).iter().any(|column| column.record().text(2).contains(WITH_ZONE));
    let columns = next.schema().as_struct().fields().iter().map(|field| {
        let ty = hive_type(&field.field_type, if has_zones { WITH_ZONE } else { "timestamp" });
        field
            .doc
            .iter()
            .fold(Record::of(1, field.name.as_str()).with(2, ty.as_str()), |column, doc| {
                column.with(3, doc.as_str())
            })
    });
    let [input, output, serde] = if is_for_hive {
        ["InputFormat", "OutputFormat", "SerDe"]
            .map(|class| format!("org.apache.iceberg.mr.hive.HiveIceberg{class}"))
    } else {
        ["mapred.FileInputFormat", "mapred.FileOutputFormat", "hive.serde2.lazy.LazySimpleSerDe"]
            .map(|class| format!("org.apache.hadoop.{class}"))
    };
    let serde = Record::of(2, serde.as_str()).with(3, &BTreeMap::new());
    let record =
        Record::of(1, Vec::from_iter(columns)).with(2, next.location()).with(3, input.as_str());
    record.with(4, output.as_str()).with(5, false).with(6, 0).with(7, serde)
}

/// Returns the table parameters that describe the new version. A parameter whose value is `None` is
/// to be removed.
fn state(
    Swap { base, next, location, .. }: &Swap<'_>,
    is_for_hive: bool,
) -> Vec<(&'static str, Option<String>)> {
    let head = next.current_snapshot();
    let total =
        |name: &str| head.and_then(|head| head.summary().additional_properties.get(name).cloned());
    vec![
        ("table_type", Some("ICEBERG".to_owned())),
        (METADATA_LOCATION, Some((*location).to_owned())),
        ("previous_metadata_location", base.and_then(|base| base.metadata_location.clone())),
        ("uuid", next.uuid().map(|uuid| uuid.to_string())),
        (
            "storage_handler",
            is_for_hive.then(|| "org.apache.iceberg.mr.hive.HiveIcebergStorageHandler".to_owned()),
        ),
        ("numFiles", total("total-data-files")),
        ("numRows", total("total-records")),
        ("totalSize", total("total-files-size")),
        ("COLUMN_STATS_ACCURATE", None),
        ("DO_NOT_UPDATE_STATS", Some("true".to_owned())),
        ("snapshot-count", Some(next.snapshots().count().to_string())),
        ("current-snapshot-id", head.map(|head| head.snapshot_id().to_string())),
        ("current-snapshot-timestamp-ms", head.map(|head| head.timestamp_ms().to_string())),
        (
            "current-snapshot-summary",
            head.map(|head| json!(head.summary().additional_properties).to_string()),
        ),
        ("current-schema", Some(json!(next.schema()).to_string())),
        (
            "default-partition-spec",
            (!next.spec().fields().is_empty()).then(|| json!(next.spec()).to_string()),
        ),
        (
            "default-sort-order",
            (!next.sort_order().is_unsorted()).then(|| json!(next.sort_order()).to_string()),
        ),
    ]
}

/// Returns the record `table` as it is after `swap`. `for_hive` says whether Hive itself will query
/// the table, unless the table property `engine.hive.enabled` decides that.
pub(super) fn updated(table: Record, swap: &Swap<'_>, for_hive: bool) -> Record {
    let mut parameters = table.map(PARAMETERS);
    let stated = swap
        .next
        .properties()
        .get("engine.hive.enabled")
        .map(|text| text.eq_ignore_ascii_case("true"));
    let is_for_hive = stated.unwrap_or(for_hive || parameters.contains_key("storage_handler"));
    let removed = swap
        .base
        .iter()
        .flat_map(|base| base.metadata.properties().iter())
        .map(|(name, _)| (name, None));
    let properties =
        swap.next.properties().iter().filter(|(name, _)| !name.starts_with(POSITIONS_KEY));
    for (name, value) in removed
        .chain(properties.map(|(name, value)| (name, Some(value.to_owned()))))
        .chain(state(swap, is_for_hive))
    {
        let name = if name == "gc.enabled" { "external.table.purge" } else { name };
        match value.filter(|value| value.len() <= MAX_PARAMETER_LEN) {
            Some(value) => parameters.insert(name.to_owned(), value),
            None => parameters.remove(name),
        };
    }
    let storage = storage(&table.record(STORAGE), swap.next, is_for_hive);
    table.with(PARAMETERS, &parameters).with(STORAGE, storage)
}
