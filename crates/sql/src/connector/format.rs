//! The format of a source table, from Flink's options.

use calve_core::{Error, Result};
use calve_ingest::{
    CsvOptions, DebeziumOptions, FormatSpec, ProtobufSpec, Quote, RecordOptions, RegistrySpec,
    SourceSpec, UnknownColumns,
};

use super::Origin;
use crate::error::{mistake, refusal};
use crate::syntax::Options;

/// The formats whose schemas are in a file or in a registry.
const TYPED_FORMATS: [&str; 5] = [
    "protobuf",
    "avro-confluent",
    "protobuf-confluent",
    "json-confluent",
    "debezium-avro-confluent",
];

/// Returns the format that Flink or Spark calls `name`, if the format needs no schema registry.
pub(crate) fn parse_format_name(name: &str) -> Option<FormatSpec> {
    Some(match name {
        "csv" => FormatSpec::Csv(CsvOptions::default()),
        "tsv" => FormatSpec::Tsv(CsvOptions::default()),
        "json" => FormatSpec::Json,
        "raw" | "text" => FormatSpec::Text,
        "debezium-json" => FormatSpec::Debezium(DebeziumOptions::default()),
        "parquet" => FormatSpec::Parquet,
        _ => return None,
    })
}

/// Returns the table's format, and sets the parts of `records` that its options choose.
pub(super) fn parse_format_options(
    origin: &Origin,
    records: &mut RecordOptions,
    options: &mut Options,
) -> Result<FormatSpec> {
    let prefix = if options.has("value.format") { "value." } else { "" };
    let formats = format!("csv, json, raw, parquet, {} or debezium-json", TYPED_FORMATS.join(", "));
    let name = options.read(&format!("{prefix}format"), &formats, |name| {
        (TYPED_FORMATS.contains(&name) || parse_format_name(name).is_some())
            .then(|| name.to_owned())
    })?;
    let name = name.ok_or_else(|| Error::invalid("the option 'format' is missing"))?;
    let key = |option: &str| format!("{prefix}{name}.{option}");
    records.truncate_times = options.flag("truncate-times")?.unwrap_or(false);
    if options.flag(&key("ignore-parse-errors"))? == Some(true) {
        let key = key("ignore-parse-errors");
        return Err(refusal(options.at(&key), format!("'{key}'='true'")).with_hint(
            "No record is dropped unseen. Give 'dead-letter'='TABLE' to set bad ones aside.",
        ));
    }
    if let "csv" | "tsv" = name.as_str() {
        let mut csv = parse_csv_options(key, options)?;
        records.nulls.extend(options.take(&key("null-literal")));
        if name == "tsv" {
            return Ok(FormatSpec::Tsv(csv));
        }
        csv.delimiter.get_or_insert(b',');
        return Ok(FormatSpec::Csv(csv));
    }
    // As in Flink, a table declares only the fields that it wants.
    records.unknown_columns = UnknownColumns::Project;
    if let "json" | "debezium-json" = name.as_str() {
        options.allow(&key("fail-on-missing-field"), &["false"])?;
        options.allow(&key("timestamp-format.standard"), &["sql", "iso-8601"])?;
    }
    match name.as_str() {
        "debezium-json" => drop(options.flag(&key("schema-include"))?),
        "raw" => options.allow(&key("charset"), &["utf-8"])?,
        _ => {}
    }
    if let Some(format) = parse_format_name(&name) {
        return Ok(format);
    }
    if name == "protobuf" {
        // A field with no presence always has its default, and one with presence never.
        options.flag(&key("read-default-values"))?;
        let message = options.take(&key("message-class-name"));
        let path = options.need(&key("descriptor-file"))?.into();
        return Ok(FormatSpec::Protobuf(ProtobufSpec::File { path, message }));
    }
    let registry = parse_registry_options(origin, key, options)?;
    Ok(match name.as_str() {
        "avro-confluent" => FormatSpec::Avro(registry),
        "protobuf-confluent" => FormatSpec::Protobuf(ProtobufSpec::Registry(registry)),
        "json-confluent" => FormatSpec::JsonSchema(registry),
        _ => {
            let mut debezium = DebeziumOptions::default();
            debezium.registry = Some(registry);
            FormatSpec::Debezium(debezium)
        }
    })
}

/// `key` returns the full name of one of the format's options.
fn parse_registry_options(
    origin: &Origin,
    key: impl Fn(&str) -> String,
    options: &mut Options,
) -> Result<RegistrySpec> {
    let url = match options.take(&key("schema-registry.url")) {
        Some(url) => url,
        None => options.need(&key("url"))?,
    };
    let mut registry = match origin {
        Origin::Stream(SourceSpec::Kafka(kafka)) => kafka.registry(url),
        _ => RegistrySpec::new(url),
    };
    for option in [
        "basic-auth.credentials-source",
        "basic-auth.user-info",
        "bearer-auth.credentials-source",
        "bearer-auth.token",
    ] {
        registry
            .properties
            .extend(options.take(&key(option)).map(|value| (option.replace('-', "."), value)));
    }
    // These say how to write.
    for option in ["subject", "schema"] {
        options.take(&key(option));
    }
    let prefix = key("properties.");
    let others = options.take_all(|key| key.starts_with(&prefix)).into_iter();
    registry.properties.extend(others.map(|(key, value)| (key[prefix.len()..].to_owned(), value)));
    Ok(registry)
}

/// `key` returns the full name of one of the format's options.
fn parse_csv_options(key: impl Fn(&str) -> String, options: &mut Options) -> Result<CsvOptions> {
    let mut csv = CsvOptions::default();
    csv.header = Some(false);
    let delimiter = options.take(&key("field-delimiter"));
    csv.delimiter = match delimiter.as_deref().map(str::as_bytes) {
        None => None,
        Some(b"\\t") => Some(b'\t'),
        Some([byte]) if !b"\"\r\n".contains(byte) => Some(*byte),
        Some(_) => {
            let at = options.at(&key("field-delimiter"));
            return Err(mistake(at, "a delimiter is one ASCII character"));
        }
    };
    let mark = "one punctuation mark";
    csv.quote = options.read(&key("quote-character"), mark, |text| text.parse().ok())?;
    if options.flag(&key("disable-quote-character"))? == Some(true) {
        csv.quote = Some(Quote::NONE);
    }
    csv.escape = options.read(&key("escape-character"), mark, |text| text.parse().ok())?;
    let has_comments = options.flag(&key("allow-comments"))?;
    csv.comment = has_comments.map(|has| if has { "#" } else { "" }.to_owned());
    Ok(csv)
}
