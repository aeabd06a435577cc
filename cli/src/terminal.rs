//! Everything that goes to stderr. Text from users and tables cannot act on the terminal.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use calve_core::{Error, TableMetadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

static LOGS_JSON: AtomicBool = AtomicBool::new(false);

/// Returns `text` with its control characters and bidirectional overrides escaped.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Prints one line to stderr. Write errors are ignored, so that a closed stderr fails no command.
pub fn say(line: &str) {
    if logs_json() {
        return tracing::info!("{line}");
    }
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}

pub fn logs_json() -> bool {
    LOGS_JSON.load(Ordering::Relaxed)
}

/// Prints `error` and its hint. The caller must have [spelled](Error::spelled) the remedies.
pub fn report_error(error: &Error) {
    if logs_json() {
        return tracing::error!(kind = ?error.kind(), hint = error.hint(), "{error}");
    }
    say(&format!("error: {error}"));
    error.hint().inspect(|hint| say(&format!("  {hint}")));
}

pub fn start_logging(as_json: bool) {
    LOGS_JSON.store(as_json, Ordering::Relaxed);
    let logger = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_max_level(tracing::Level::INFO);
    // The clients of stores and databases log their requests, which may hold secrets, so only
    // Calve's events are logged.
    let calve_only = Targets::new().with_target("calve", tracing::Level::INFO);
    if as_json {
        logger.json().flatten_event(true).finish().with(calve_only).init()
    } else {
        logger.finish().with(calve_only).init()
    }
    // A panic of Parquet or Arrow on a worker comes back as an error that names the file being
    // read, so the hook does not print that panic.
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let is_outside_decoders = panic.location().is_none_or(|place| {
            !place.file().contains("parquet-") && !place.file().contains("arrow-")
        });
        if is_outside_decoders || std::thread::current().name() == Some("main") {
            default_hook(panic);
        }
    }));
}

/// Formats `count` with thousands separators, followed by `noun` in the singular or the plural.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Returns the line that announces a new table and its retention.
pub fn created(table: &TableMetadata) -> String {
    let mut line = format!("created {}", table.location());
    if let Ok(retention) = table.properties().retention() {
        let age = humantime::format_duration(retention.max_snapshot_age);
        let files = retention.metadata_files.map_or("all metadata files".to_owned(), |n| {
            format!("the last {}", counted(n as u64, "metadata file"))
        });
        line += &format!(
            "; retention: the last {}, all those of the last {age}, and {files}",
            counted(retention.min_snapshots as u64, "snapshot")
        );
    }
    line
}
