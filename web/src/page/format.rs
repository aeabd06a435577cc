//! Numbers, sizes, times and names as the page writes them.

use std::collections::BTreeMap;

use calve_core::manifest::Content;
use calve_table::inspect::format_partition;

/// Formats a number with commas between thousands.
pub fn number(value: impl ToString) -> String {
    let mut text = value.to_string();
    let sign = usize::from(text.starts_with('-'));
    (sign + 1..text.len().saturating_sub(2)).rev().step_by(3).for_each(|at| text.insert(at, ','));
    text
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

pub fn bytes(count: u64) -> String {
    bytesize::ByteSize(count).display().iec().to_string()
}

/// Shortens an ISO 8601 time to the second.
pub fn time(iso: &str) -> String {
    iso.get(..19).unwrap_or(iso).replace('T', " ")
}

pub fn file_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

pub fn partition(values: &BTreeMap<String, Option<String>>) -> String {
    if values.is_empty() { "unpartitioned".to_owned() } else { format_partition(values) }
}

pub fn content(content: Content) -> &'static str {
    match content {
        Content::PositionDeletes => "position deletes",
        Content::EqualityDeletes => "equality deletes",
        _ => "data",
    }
}
