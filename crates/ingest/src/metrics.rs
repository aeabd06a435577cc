//! The metrics of a running job.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use calve_table::Table;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::Report;

/// Counts what a job has done since it started. Any thread may read it.
pub struct Metrics {
    rows: Counter,
    deletes: Counter,
    inserted_rows: Counter,
    updated_rows: Counter,
    deleted_rows: Counter,
    bytes_written: Counter,
    dead_letters: Counter,
    commit_seconds: Histogram,
    pub(crate) bytes_read: Counter,
    pub(crate) lag: Gauge,
    pub(crate) fences: Counter,
    /// The retries of the source. Each table counts its own.
    pub(crate) source_retries: Counter,
    table_retries: Mutex<Vec<Arc<AtomicU64>>>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            rows: Counter::default(),
            deletes: Counter::default(),
            inserted_rows: Counter::default(),
            updated_rows: Counter::default(),
            deleted_rows: Counter::default(),
            bytes_written: Counter::default(),
            dead_letters: Counter::default(),
            commit_seconds: Histogram::new(exponential_buckets(1.0 / 64.0, 2.0, 13)),
            bytes_read: Counter::default(),
            lag: Gauge::default(),
            fences: Counter::default(),
            source_retries: Counter::default(),
            table_retries: Mutex::default(),
        }
    }
}

impl Metrics {
    /// The media type of [`to_prometheus`](Self::to_prometheus).
    pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    /// Counts the retries of `table` and its clones, even while a commit is still retrying.
    pub(crate) fn watch_retries(&self, table: &Table) {
        self.table_retries.lock().unwrap_or_else(PoisonError::into_inner).push(table.retries());
    }

    pub(crate) fn record_commit(&self, report: &Report, duration: Duration) {
        self.rows.inc_by(report.rows);
        self.deletes.inc_by(report.deletes);
        let upserted = report.upserted.unwrap_or_default();
        self.inserted_rows.inc_by(upserted.inserted);
        self.updated_rows.inc_by(upserted.updated);
        self.deleted_rows.inc_by(upserted.deleted);
        self.bytes_written.inc_by(report.bytes);
        self.dead_letters.inc_by(report.dead_letters);
        self.commit_seconds.observe(duration.as_secs_f64());
    }

    /// The metrics in the OpenMetrics text format, which Prometheus scrapes.
    pub fn to_prometheus(&self) -> String {
        let mut registry = Registry::with_prefix("calve");
        for (name, help, counter) in [
            ("rows", "Rows committed", &self.rows),
            ("deletes", "Deletes of a key committed", &self.deletes),
            ("inserted_rows", "Upserted keys that had no row", &self.inserted_rows),
            ("updated_rows", "Upserted keys whose row was replaced", &self.updated_rows),
            ("deleted_rows", "Rows that upserts removed and did not replace", &self.deleted_rows),
            ("read_bytes", "Bytes read from the source", &self.bytes_read),
            ("written_bytes", "Bytes of files committed", &self.bytes_written),
            ("dead_letters", "Rejected records set aside", &self.dead_letters),
            ("fences", "Batches dropped because their positions had moved", &self.fences),
        ] {
            registry.register(name, help, counter.clone());
        }
        let tables = self.table_retries.lock().unwrap_or_else(PoisonError::into_inner);
        let of_tables: u64 = tables.iter().map(|count| count.load(Ordering::Relaxed)).sum();
        let retries = self.source_retries.get() + of_tables;
        let help = "Attempts repeated after a conflict or an outage";
        registry.register("retries", help, ConstCounter::new(retries));
        let help = "Offsets of this process's partitions not yet in the table";
        registry.register("lag_records", help, self.lag.clone());
        let help = "Time to close the files of a batch and commit them";
        registry.register("commit_seconds", help, self.commit_seconds.clone());

        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}
