//! The metrics of one table.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use calve_table::{Context, Health, Table};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::{Report, lock};

pub(super) type Labels = [(&'static str, String); 1];

/// A counter's name, its help, and what a commit adds to it.
type CommitCounter = (&'static str, &'static str, fn(&Report) -> u64);

const COMMIT_COUNTERS: [CommitCounter; 8] = [
    ("rows", "Rows committed", |it| it.rows),
    ("deletes", "Deletes of a key committed", |it| it.deletes),
    ("inserted_rows", "Upserted keys that had no row", |it| {
        it.upserted.unwrap_or_default().inserted
    }),
    ("updated_rows", "Upserted keys whose row was replaced", |it| {
        it.upserted.unwrap_or_default().updated
    }),
    ("deleted_rows", "Rows that upserts removed and did not replace", |it| {
        it.upserted.unwrap_or_default().deleted
    }),
    ("written_bytes", "Bytes of files committed", |it| it.bytes),
    ("dead_letters", "Rejected records set aside", |it| it.dead_letters),
    ("late_rows", "Rows from before the published complete time", |it| it.late_rows),
];

const COMMIT_SECONDS: (&str, &str) =
    ("commit_seconds", "Time to close the files of a batch and commit them");

fn commit_histogram() -> Histogram {
    Histogram::new(exponential_buckets(1.0 / 64.0, 2.0, 13))
}

/// What commits have done, to one table or to all.
pub(super) struct Counts {
    counters: [Counter; COMMIT_COUNTERS.len()],
    commit_seconds: Histogram,
}

impl Default for Counts {
    fn default() -> Self {
        Self { counters: Default::default(), commit_seconds: commit_histogram() }
    }
}

impl Counts {
    pub fn record_commit(&self, report: &Report, duration: Duration) {
        for (counter, (.., amount)) in self.counters.iter().zip(COMMIT_COUNTERS) {
            counter.inc_by(amount(report));
        }
        self.commit_seconds.observe(duration.as_secs_f64());
    }

    pub fn register(&self, registry: &mut Registry) {
        for (counter, (name, help, _)) in self.counters.iter().zip(COMMIT_COUNTERS) {
            registry.register(name, help, counter.clone());
        }
        registry.register(COMMIT_SECONDS.0, COMMIT_SECONDS.1, self.commit_seconds.clone());
    }
}

/// The counters of all tables, by their labels.
pub(super) struct Families {
    counters: [Family<Labels, Counter>; COMMIT_COUNTERS.len()],
    commit_seconds: Family<Labels, Histogram>,
    compacted_files: Family<Labels, Counter>,
    compaction_failures: Family<Labels, Counter>,
}

impl Default for Families {
    fn default() -> Self {
        Self {
            counters: Default::default(),
            commit_seconds: Family::new_with_constructor(commit_histogram),
            compacted_files: Family::default(),
            compaction_failures: Family::default(),
        }
    }
}

impl Families {
    pub fn register(&self, registry: &mut Registry) {
        for (family, (name, help, _)) in self.counters.iter().zip(COMMIT_COUNTERS) {
            registry.register(name, help, family.clone());
        }
        registry.register(COMMIT_SECONDS.0, COMMIT_SECONDS.1, self.commit_seconds.clone());
        let help = "Data files that maintenance has replaced";
        registry.register("compacted_files", help, self.compacted_files.clone());
        let help = "Rounds of maintenance that failed";
        registry.register("compaction_failures", help, self.compaction_failures.clone());
    }
}

pub(crate) struct TableMetrics {
    pub(super) labels: Labels,
    context: Context,
    counts: Counts,
    pub compacted_files: Counter,
    pub compaction_failures: Counter,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_commit_ms: Option<i64>,
    /// The health of the table's handles, and of its dead-letter table's.
    handles: Vec<Arc<Health>>,
    /// The retries of the handles that are gone.
    earlier_retries: u64,
    /// Why the table cannot be loaded.
    outage: Option<String>,
    /// The records that wait for a commit, in groups from the oldest.
    waiting: VecDeque<Waiting>,
}

struct Waiting {
    since: Duration,
    records: u64,
    bytes: u64,
}

impl TableMetrics {
    pub(super) fn new(name: &str, families: &Families, context: &Context) -> Self {
        let escaped = name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels = [("table", escaped)];
        let counter = |family: &Family<Labels, Counter>| family.get_or_create_owned(&labels);
        Self {
            context: context.clone(),
            counts: Counts {
                counters: families.counters.each_ref().map(counter),
                commit_seconds: families.commit_seconds.get_or_create_owned(&labels),
            },
            compacted_files: counter(&families.compacted_files),
            compaction_failures: counter(&families.compaction_failures),
            state: Mutex::default(),
            labels,
        }
    }

    pub(super) fn record_commit(&self, report: &Report, duration: Duration) {
        self.counts.record_commit(report, duration);
        lock(&self.state).last_commit_ms = Some(self.context.host().now_ms());
    }

    /// Follows the retries of `table` and its clones, even while a commit is still retrying.
    pub fn watch(&self, table: &Table) {
        let state = &mut *lock(&self.state);
        let gone = state.handles.extract_if(.., |health| Arc::strong_count(health) == 1);
        state.earlier_retries += gone.map(|health| health.retries()).sum::<u64>();
        state.handles.push(table.health().clone());
    }

    /// Says why the table cannot be loaded, or that it can.
    pub fn set_outage(&self, cause: Option<String>) {
        let mut state = lock(&self.state);
        state.earlier_retries += u64::from(cause.is_some());
        state.outage = cause;
    }

    /// Counts records that wait for a commit. They start a group, or join the newest.
    pub fn add_waiting(&self, records: u64, bytes: u64, starts_group: bool) {
        let waiting = &mut lock(&self.state).waiting;
        match waiting.back_mut().filter(|_| !starts_group) {
            Some(newest) => {
                (newest.records, newest.bytes) = (newest.records + records, newest.bytes + bytes)
            }
            None => waiting.push_back(Waiting {
                since: self.context.host().monotonic(),
                records,
                bytes,
            }),
        }
    }

    /// Forgets the oldest `groups` of waiting records, which were committed or dropped.
    pub fn end_waiting(&self, groups: usize) {
        let waiting = &mut lock(&self.state).waiting;
        waiting.drain(..groups.min(waiting.len()));
    }

    pub fn drop_newest_waiting(&self) {
        lock(&self.state).waiting.pop_back();
    }

    /// The failure that the table's commits are waiting out, if there is one.
    pub fn outage(&self) -> Option<String> {
        let state = lock(&self.state);
        let of_handles = || state.handles.iter().find_map(|health| health.outage());
        state.outage.clone().or_else(|| Some(of_handles()?.to_string()))
    }

    pub(super) fn cause_of_unreadiness(&self, patience: Option<Duration>) -> Option<String> {
        self.outage().or_else(|| {
            let since = lock(&self.state).waiting.front()?.since;
            let waited = self.context.host().monotonic().saturating_sub(since);
            (waited > patience?)
                .then(|| format!("records have waited {} s for a commit", waited.as_secs()))
        })
    }

    pub(super) fn retries(&self) -> u64 {
        let state = lock(&self.state);
        state.earlier_retries + state.handles.iter().map(|health| health.retries()).sum::<u64>()
    }

    pub(super) fn last_commit_ms(&self) -> Option<i64> {
        lock(&self.state).last_commit_ms
    }

    pub(super) fn waiting_records(&self) -> u64 {
        lock(&self.state).waiting.iter().map(|group| group.records).sum()
    }

    pub(super) fn waiting_bytes(&self) -> u64 {
        lock(&self.state).waiting.iter().map(|group| group.bytes).sum()
    }
}
