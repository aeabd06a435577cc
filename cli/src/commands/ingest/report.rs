//! The report that `--report json` prints when a job ends.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Mutex, PoisonError};

use calve_core::text::format_millis;
use calve_core::{Error, Result};
use calve_ingest::{Event, Report};
use serde_json::{Value, json};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ReportFormat {
    /// One JSON object
    Json,
}

#[derive(Default)]
struct TableReport {
    committed: Report,
    /// They are kept as JSON text, since a thousand tables may have a thousand positions each.
    positions: Option<Box<serde_json::value::RawValue>>,
    complete_through_ms: Option<i64>,
}

/// Gathers what a job does to each table.
pub struct JobReport {
    /// The name of the table whose events name none.
    own_table: String,
    tables: Mutex<BTreeMap<String, TableReport>>,
}

impl JobReport {
    pub fn new(own_table: String) -> Self {
        let tables = Mutex::new([(own_table.clone(), TableReport::default())].into());
        Self { own_table, tables }
    }

    pub fn add(&self, event: &Event<'_>) {
        let (name, event) = match event {
            Event::Table { name, event } => (name.to_string(), *event),
            _ => (self.own_table.clone(), event),
        };
        let mut tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        let table = tables.entry(name).or_default();
        match event {
            Event::Committed(report) => table.committed.add(report),
            Event::Positions { positions, complete_through_ms } => {
                table.positions = serde_json::value::to_raw_value(positions).ok();
                table.complete_through_ms = *complete_through_ms;
            }
            _ => {}
        }
    }

    /// Prints the report to stdout. The remedies of `error` must have been spelled.
    pub fn print(&self, error: Option<&Error>) -> Result<()> {
        let tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        // A routed job has one time for all its tables.
        let complete_through = tables[&self.own_table].complete_through_ms.map(format_millis);
        let describe =
            |(name, TableReport { committed, positions, .. }): (&String, &TableReport)| {
                json!({
                "table": name,
                "rows": committed.rows,
                "deletes": committed.deletes,
                "dead_letters": committed.dead_letters,
                "late_rows": committed.late_rows,
                "files": committed.files,
                "bytes": committed.bytes,
                "snapshot_id": committed.snapshot.as_ref().map(|it| it.snapshot_id().to_string()),
                "positions": positions.as_ref().map_or_else(|| json!({}), |it| json!(it)),
                "complete_through": complete_through,
            })
            .to_string()
            };
        let error = error.map_or(Value::Null, |error| {
            json!({"kind": format!("{:?}", error.kind()), "message": error.to_string(), "hint": error.hint()})
        });
        let tables = Vec::from_iter(tables.iter().map(describe)).join(",");
        let line = format!(r#"{{"tables":[{tables}],"error":{error}}}"#);
        writeln!(std::io::stdout(), "{line}").map_err(|error| Error::from_io(error).at("stdout"))
    }
}
