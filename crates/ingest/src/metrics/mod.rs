//! The metrics of a running job, and whether it is ready.

mod source;
mod table;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use calve_table::Context;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
pub(crate) use source::SourceMetrics;
pub(crate) use table::TableMetrics;
use table::{Counts, Families, Labels};

use crate::{Report, lock};

/// A table is overdue once a record has waited for three commit intervals and this long.
const OVERDUE_MARGIN: Duration = Duration::from_secs(30);

/// Counts what a job has done since it started. Any thread may read it.
pub struct Metrics {
    context: Context,
    totals: Counts,
    families: Families,
    tables: Mutex<BTreeMap<String, Arc<TableMetrics>>>,
    pub(crate) source: SourceMetrics,
    pub(crate) bytes_read: Counter,
    pub(crate) fences: Counter,
    /// How long a record may wait for its commit. A bounded load has no limit.
    patience: Mutex<Option<Duration>>,
    /// The time through which this process has committed its part of the source.
    committed_through_ms: Mutex<Option<i64>>,
    /// The time through which the job is complete, as the table has it.
    complete_through_ms: Mutex<Option<i64>>,
}

impl Metrics {
    /// The media type of [`to_prometheus`](Self::to_prometheus).
    pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    pub(crate) fn new(context: &Context) -> Self {
        Self {
            context: context.clone(),
            totals: Counts::default(),
            families: Families::default(),
            tables: Mutex::default(),
            source: SourceMetrics::new(context),
            bytes_read: Counter::default(),
            fences: Counter::default(),
            patience: Mutex::default(),
            committed_through_ms: Mutex::default(),
            complete_through_ms: Mutex::default(),
        }
    }

    pub(crate) fn set_commit_interval(&self, interval: Option<Duration>) {
        *lock(&self.patience) =
            interval.map(|it| it.saturating_mul(3).saturating_add(OVERDUE_MARGIN));
    }

    /// The metrics of the table called `name`.
    pub(crate) fn table(&self, name: &str) -> Arc<TableMetrics> {
        let new = || Arc::new(TableMetrics::new(name, &self.families, &self.context));
        lock(&self.tables).entry(name.to_owned()).or_insert_with(new).clone()
    }

    pub(crate) fn record_commit(&self, table: &TableMetrics, report: &Report, duration: Duration) {
        self.totals.record_commit(report, duration);
        table.record_commit(report, duration);
    }

    pub(crate) fn set_committed_through(&self, time_ms: Option<i64>) {
        *lock(&self.committed_through_ms) = time_ms;
    }

    pub(crate) fn set_complete_through(&self, time_ms: Option<i64>) {
        *lock(&self.complete_through_ms) = time_ms;
    }

    /// Why the job is not ready, if it is not: its source or one of its tables cannot be reached, or
    /// a commit is overdue.
    pub fn causes_of_unreadiness(&self) -> Vec<String> {
        let patience = *lock(&self.patience);
        let source = self.source.outage().map(|why| format!("the source cannot be reached: {why}"));
        let tables = lock(&self.tables);
        let of_tables = tables.iter().filter_map(|(name, table)| {
            table.cause_of_unreadiness(patience).map(|why| format!("table {name}: {why}"))
        });
        source.into_iter().chain(of_tables).collect()
    }

    /// The metrics in the OpenMetrics text format, which Prometheus scrapes.
    pub fn to_prometheus(&self) -> String {
        let mut registry = Registry::with_prefix("calve");
        let tables = Vec::from_iter(lock(&self.tables).values().cloned());
        self.totals.register(&mut registry);
        registry.register("read_bytes", "Bytes read from the source", self.bytes_read.clone());
        let help = "Batches dropped because their positions had moved";
        registry.register("fences", help, self.fences.clone());
        let retries = self.source.retries.get() + tables.iter().map(|it| it.retries()).sum::<u64>();
        let help = "Attempts repeated after a conflict or an outage";
        registry.register("retries", help, ConstCounter::new(retries));

        let lag = self.source.lag();
        let complete_ms = *lock(&self.complete_through_ms);
        let through_ms = complete_ms.max(*lock(&self.committed_through_ms));
        let now_ms = self.context.host().now_ms();
        let seconds = |time_ms: i64| time_ms as f64 / 1000.0;
        let lag_seconds = through_ms.map(|time_ms| seconds(now_ms.saturating_sub(time_ms).max(0)));
        let flag = |is_set: bool| Some(f64::from(u8::from(is_set)));
        let records = lag.map(|lag| (lag.unread + lag.uncommitted) as i64);
        if let Some(records) = records {
            let help = "Offsets of this process's partitions not yet in the table";
            registry.register("lag_records", help, ConstGauge::new(records));
        }
        for (name, help, value) in [
            (
                "lag_seconds",
                "Age of the time through which this process has committed",
                lag_seconds,
            ),
            ("ready", "Whether /ready succeeds", flag(self.causes_of_unreadiness().is_empty())),
            ("source_up", "Whether the source answers", flag(self.source.outage().is_none())),
            (
                "memory_bytes",
                "Bytes reserved in the pool",
                Some(self.context.pool().reserved() as f64),
            ),
        ] {
            value
                .into_iter()
                .for_each(|value| registry.register(name, help, ConstGauge::new(value)));
        }

        let by_table = registry.sub_registry_with_prefix("table");
        self.families.register(by_table);
        let patience = *lock(&self.patience);
        let mut gauge = |name, help, value: &dyn Fn(&TableMetrics) -> Option<f64>| {
            let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
            for table in &tables {
                value(table).map(|value| family.get_or_create(&table.labels).set(value));
            }
            by_table.register(name, help, family);
        };
        gauge("ready", "Whether the table takes commits in time", &|table| {
            flag(table.cause_of_unreadiness(patience).is_none())
        });
        gauge("last_commit_timestamp_seconds", "When this process last committed", &|table| {
            table.last_commit_ms().map(seconds)
        });
        gauge("complete_timestamp_seconds", "The time through which the job is complete", &|_| {
            complete_ms.map(seconds)
        });
        gauge("lag_records", "Records that wait for the table, and all unread records", &|table| {
            lag.map(|lag| (lag.unread + table.waiting_records()) as f64)
        });
        gauge("lag_seconds", "Age of the time through which this process has committed", &|_| {
            lag_seconds
        });
        gauge("memory_bytes", "Bytes of records that wait for the table's commit", &|table| {
            Some(table.waiting_bytes() as f64)
        });

        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}
