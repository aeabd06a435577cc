//! What the user sees of a running job.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use calve_core::syntax::format_schema;
use calve_core::{Error, ErrorKind, Remedy, UpsertCounts};
use calve_ingest::{Event, Report};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use crate::terminal::{self, counted};

fn if_any(count: u64, noun: &str) -> String {
    if count > 0 { format!(", {}", counted(count, noun)) } else { String::new() }
}

pub fn summary(report: &Report, time: Option<Duration>) -> String {
    let time = time.map_or(String::new(), |time| format!(", {:.2} s", time.as_secs_f64()));
    let snapshot = report
        .snapshot
        .as_ref()
        .map_or("no new snapshot".to_owned(), |s| format!("snapshot {}", s.snapshot_id()));
    let (deletes, letters) =
        (if_any(report.deletes, "delete"), if_any(report.dead_letters, "dead letter"));
    let late = if_any(report.late_rows, "late row");
    let rows = format!("{} row{}", report.rows, if report.rows == 1 { "" } else { "s" });
    let effects = report.upserted.map_or(String::new(), |counts| {
        let UpsertCounts { inserted, updated, deleted, .. } = counts;
        format!(" ({inserted} inserted, {updated} updated, {deleted} deleted)")
    });
    format!(
        "{rows}{deletes}{effects}{letters}{late}, {}, {}{time}, {snapshot}",
        counted(report.files, "file"),
        HumanBytes(report.bytes)
    )
}

/// The bar is drawn only on a terminal.
pub struct Display {
    bar: ProgressBar,
    committed_rows: AtomicU64,
    committed_deletes: AtomicU64,
    is_stream: bool,
    spelling: fn(&Remedy) -> Option<String>,
}

impl Display {
    pub fn new(is_stream: bool, spelling: fn(&Remedy) -> Option<String>) -> Self {
        let bar =
            if terminal::logs_json() { ProgressBar::hidden() } else { ProgressBar::no_length() };
        Self { bar, committed_rows: 0.into(), committed_deletes: 0.into(), is_stream, spelling }
    }

    pub fn finish(&self) {
        self.bar.finish_and_clear();
    }

    pub fn show(&self, event: &Event<'_>) {
        let (table, event) = match event {
            Event::Table { name, event } => (format!("{name}: "), *event),
            _ => (String::new(), event),
        };
        let line = match event {
            Event::Progress { rows, bytes, total_bytes } => {
                return self.progress(*rows, *bytes, *total_bytes);
            }
            Event::Note(note) => format!("note: {}", note.spell(self.spelling)),
            Event::Inferred(schema) => format!("inferred schema: {}", format_schema(schema)),
            Event::Created(table) => terminal::created(table),
            Event::Committed(report) => {
                self.committed_rows.fetch_add(report.rows, Ordering::Relaxed);
                self.committed_deletes.fetch_add(report.deletes, Ordering::Relaxed);
                if !self.is_stream && table.is_empty() {
                    return;
                }
                format!("committed {}", summary(report, None))
            }
            _ => return,
        };
        self.bar.suspend(|| terminal::say(&(table + &line)));
    }

    fn progress(&self, rows: u64, bytes: u64, total_bytes: Option<u64>) {
        if self.bar.message().is_empty() {
            let sized = "{bar:24} {bytes}/{total_bytes}, {msg}, {bytes_per_sec}, {eta} left";
            let template =
                if total_bytes.is_some() { sized } else { "{spinner} {bytes}, {msg}, {elapsed}" };
            self.bar.set_style(
                ProgressStyle::with_template(template)
                    .unwrap_or_else(|_| ProgressStyle::default_bar()),
            );
            self.bar.set_length(total_bytes.unwrap_or(0));
        }
        self.bar.set_position(bytes);
        self.bar.set_message(counted(rows, "row"));
    }

    /// Adds to `error` what became of the rows.
    pub fn with_outcome(&self, error: &Error) -> Error {
        let error = error.spelled(self.spelling);
        let deletes = if_any(self.committed_deletes.load(Ordering::Relaxed), "delete");
        let outcome = match (self.committed_rows.load(Ordering::Relaxed), error.kind()) {
            (_, ErrorKind::UnknownOutcome) => return error,
            (0, _) if deletes.is_empty() => "Nothing was committed.".to_owned(),
            (rows, _) => format!("Committed before this: {}{deletes}.", counted(rows, "row")),
        };
        let hint = format!("{outcome} {}", error.hint().unwrap_or_default());
        error.with_hint(hint.trim_end())
    }
}
