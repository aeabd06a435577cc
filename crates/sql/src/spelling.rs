//! Spells the remedies in errors and notes as SQL options.

use calve_core::{Remedy, Setting};

/// The option or the clause for `remedy`, if SQL has one.
pub fn as_option(remedy: &Remedy) -> Option<String> {
    let Remedy::Set(setting, value) = remedy else { return None };
    let option = |key: &str, value: Option<&str>| match value {
        Some(value) => format!("'{key}'='{}'", value.replace('\'', "''")),
        None => format!("'{key}'"),
    };
    Some(match (setting, value.as_deref()) {
        (Setting::PartitionBy, None) => "PARTITIONED BY".to_owned(),
        (Setting::Key, None) => "PRIMARY KEY".to_owned(),
        (Setting::Location, None) => "LOCATION".to_owned(),
        (Setting::Purge, None) => "PURGE".to_owned(),
        (Setting::FormatVersion, value) => option("format-version", value),
        (Setting::Branch, value) => option("branch", value),
        (Setting::Format, Some("text")) => option("format", Some("raw")),
        (Setting::Format, value) => option("format", value),
        (Setting::Delimiter, Some("tab")) => option("csv.field-delimiter", Some("\\t")),
        (Setting::Delimiter, value) => option("csv.field-delimiter", value),
        (Setting::Quote, Some("none")) => option("csv.disable-quote-character", Some("true")),
        (Setting::Quote, value) => option("csv.quote-character", value),
        (Setting::Escape, value) => option("csv.escape-character", value),
        (Setting::Comment, Some("#" | "# ")) => option("csv.allow-comments", Some("true")),
        (Setting::Comment, Some("")) => option("csv.allow-comments", Some("false")),
        (Setting::Null, value) => option("csv.null-literal", value),
        (Setting::TruncateTimes, _) => option("truncate-times", Some("true")),
        (Setting::DeadLetters, value) => option("dead-letter", value),
        (Setting::JobName, value) => option("pipeline.name", value),
        (Setting::CommitInterval, value) => option("execution.checkpointing.interval", value),
        (Setting::Start, None) => option("scan.startup.mode", None),
        (Setting::Group, value) => option("properties.group.id", value),
        (Setting::KafkaProperty, Some(key)) => option(&format!("properties.{key}"), None),
        (Setting::SchemaRegistry, None) => option("avro-confluent.url", None),
        (Setting::Message, value) => option("protobuf.message-class-name", value),
        (Setting::AppendsOnly, _) => option("appends-only", Some("true")),
        _ => return None,
    })
}
