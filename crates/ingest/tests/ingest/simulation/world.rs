//! One run's log and job, and the model that its tables must equal at the end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use calve_core::syntax::parse_schema;
use calve_core::{Error, Result};
use calve_ingest::{JobSpec, Mode, SinkSpec, SourceSpec, UnknownColumns, routed_complete_through};
use calve_table::{At, Table};
use serde_json::{Value, json};

use super::log::{Log, LogSource, RECORDS, Record, TRANSACTION};
use crate::lake::{DEAD_LETTERS, Lake, Process, TABLE, rows_at};

/// Small enough that manifests merge, snapshots expire and versions retire within a few commits.
const PROPERTIES: [(&str, &str); 6] = [
    ("commit.manifest.min-count-to-merge", "4"),
    ("history.expire.max-snapshot-age-ms", "0"),
    ("history.expire.min-snapshots-to-keep", "4"),
    ("write.manifest.compression-codec", "uncompressed"),
    ("write.metadata.previous-versions-max", "5"),
    ("write.parquet.compression-codec", "uncompressed"),
];

/// The tables of a routed job. The last two have few records, which come late.
const ROUTED_TABLES: [&str; 4] = ["a", "b", "c", "d"];

#[derive(Clone, Copy)]
pub struct Scenario {
    /// The name with a placeholder, if the job is routed.
    pub template: Option<&'static str>,
    pub upserts: bool,
    /// Whether the job has no stated schema, so that processes race to infer and create the table.
    pub infers: bool,
    pub has_transactions: bool,
    pub repeats_records: bool,
}

impl Scenario {
    pub fn of(seed: u64) -> Self {
        let kind = seed % 4;
        Self {
            template: None,
            upserts: kind == 2,
            infers: seed % 3 == 1,
            has_transactions: kind == 3,
            repeats_records: false,
        }
    }

    /// A tombstone has no field to be routed by.
    pub fn routed(seed: u64) -> Self {
        let plain = Self::of(seed);
        let by_header = plain.upserts || seed.is_multiple_of(5);
        Self { template: Some(if by_header { "{header:table}" } else { "{field:table}" }), ..plain }
    }

    pub fn tables(&self) -> &'static [&'static str] {
        if self.template.is_some() { &ROUTED_TABLES } else { &[TABLE] }
    }
}

pub struct World {
    pub lake: Lake,
    pub log: Arc<Log>,
    pub scenario: Scenario,
}

impl World {
    pub fn new(seed: u64, scenario: Scenario) -> Self {
        let lake = Lake::new(seed);
        let clock = &lake.clock;
        let record = |partition: usize, offset: usize| {
            // As in Kafka, the records of one key are in one partition.
            let id = 100 * partition + if scenario.upserts { offset % 4 } else { offset };
            let table = match id {
                _ if scenario.template.is_none() => TABLE,
                7 | 103 | 210 => "c",
                3 | 111 => "d",
                _ => ROUTED_TABLES[(id + partition) % 2],
            };
            let mut row = json!({ "id": id, "offset": offset, "table": table });
            if clock.one_in(5) {
                row[format!("c{}", clock.pick(0..4))] = json!(id);
            }
            let value = match clock.pick(0..7) {
                0 if offset > 0 => Some(format!("{{\"id\": {id}, \"offset\"")),
                1 if offset > 0 && scenario.upserts => None,
                _ => Some(row.to_string()),
            };
            Record { key: id.to_string(), table, value }
        };
        let partitions =
            std::array::from_fn(|p| (0..RECORDS).map(|offset| record(p, offset)).collect());
        let log = Log { partitions, published: Default::default() };
        log.publish(1, clock);
        Self { log: Arc::new(log), lake, scenario }
    }

    pub fn publish_all(&self) {
        self.log.publish(RECORDS, &self.lake.clock);
    }

    pub fn job(&self, process: &Process, until_end: bool) -> JobSpec {
        let Scenario { template, upserts, infers, has_transactions, repeats_records } =
            self.scenario;
        let (log, clock) = (self.log.clone(), self.lake.clock.clone());
        let source = LogSource { log, clock, until_end, has_transactions, repeats_records };
        let routed = template.map(|template| process.routed_spec(template));
        let mut table =
            routed.as_ref().map_or_else(|| process.table_spec(), |it| it.tables.clone());
        table
            .definition
            .properties
            .extend(PROPERTIES.map(|(key, value)| (key.into(), value.into())));
        table.definition.key = upserts.then(|| "id".to_owned());
        table.mode = upserts.then_some(Mode::Upsert);
        table.dead_letters = Some(process.dead_letter_spec());
        let sink: SinkSpec = match routed {
            Some(mut routed) => {
                routed.tables = table;
                routed.into()
            }
            None => table.into(),
        };
        let mut job = JobSpec::new(SourceSpec::Custom(Arc::new(source)), sink);
        job.records.schema =
            (!infers).then(|| parse_schema("id long, offset long, table string").unwrap());
        job.records.unknown_columns = UnknownColumns::EVOLVE;
        job.commit_every = Some(Duration::from_millis(500));
        job
    }

    /// The rows by their ids, and the source and the offset of each bad record.
    fn model(&self) -> (BTreeMap<i64, Value>, Vec<Value>) {
        let mut rows = BTreeMap::new();
        let mut bad = Vec::new();
        for (partition, records) in self.log.partitions.iter().enumerate() {
            for (offset, Record { key, value, .. }) in records.iter().enumerate() {
                match value.as_deref().map(serde_json::from_str::<Value>) {
                    None => drop(rows.remove(&key.parse().unwrap())),
                    Some(Ok(row)) => drop(rows.insert(key.parse().unwrap(), row)),
                    Some(Err(_)) => {
                        bad.push(json!([
                            format!("topic log partition {partition}"),
                            offset,
                            value
                        ]));
                    }
                }
            }
        }
        (rows, bad)
    }

    /// Fails unless each record is where it belongs, once.
    pub async fn check(&self, process: &Process) -> Result<()> {
        let (rows, bad) = self.model();
        for name in self.scenario.tables() {
            let mut found = process.rows(name).await?;
            found.sort_by_key(|row| row["id"].as_i64());
            let mut own = rows.clone();
            own.retain(|_, row| row["table"] == *name);
            expect("the table", &found, &Vec::from_iter(own.values().cloned()))?;
            if let Some(table) =
                process.load(name).await?.filter(|_| self.scenario.has_transactions)
            {
                check_transactions(&table, &own).await?;
            }
        }

        let dead_letters = process.rows(DEAD_LETTERS).await?;
        let place = |row: &Value| json!([row["source"], row["position"], row["record_text"]]);
        let mut found = Vec::from_iter(dead_letters.iter().map(place));
        found.sort_by_key(|place| (place[0].to_string(), place[1].as_i64()));
        expect("the dead-letter table", &found, &bad)
    }

    /// Fails if the table `name` lacks a row from before the time through which it claims to be
    /// complete. No rollback may happen meanwhile.
    pub async fn check_complete(&self, process: &Process, name: &str) -> Result<()> {
        let job_table = process.load("calve_job").await?;
        let Some(table) = process.load(name).await? else { return Ok(()) };
        let through = match job_table {
            Some(job_table) => routed_complete_through(&table, &job_table, "log")?,
            None => table.positions()?.complete_through("log"),
        };
        let Some(through) = through.filter(|_| !self.scenario.upserts) else { return Ok(()) };
        self.lake.clock.note("complete", through);
        let found = rows_at(&table, &At::Current).await?;
        let end = self.log.published.lock().unwrap().partition_point(|time| *time <= through);
        let is_due =
            |row: &Value| row["table"] == name && row["offset"].as_u64() < Some(end as u64);
        match self.model().0.into_values().find(|row| is_due(row) && !found.contains(row)) {
            Some(row) => Err(Error::internal(format!("{row} is missing at {through}"))),
            None => Ok(()),
        }
    }
}

/// Fails if a snapshot of `table` has only some of a transaction's `rows`.
async fn check_transactions(table: &Table, rows: &BTreeMap<i64, Value>) -> Result<()> {
    for snapshot in table.metadata().snapshots() {
        let found = rows_at(table, &At::Snapshot(snapshot.snapshot_id())).await?;
        let transaction = |id: i64| (id / 100, id % 100 / TRANSACTION as i64);
        let ids = Vec::from_iter(found.iter().map(|row| row["id"].as_i64().unwrap()));
        let is_begun = |id: &&i64| ids.iter().any(|other| transaction(*other) == transaction(**id));
        if let Some(id) = rows.keys().filter(is_begun).find(|id| !ids.contains(id)) {
            return Err(Error::internal(format!("a snapshot has a transaction without {id}")));
        }
    }
    Ok(())
}

fn expect(place: &str, found: &[Value], wanted: &[Value]) -> Result<()> {
    if found == wanted {
        return Ok(());
    }
    Err(Error::internal(format!("{place} has {}, not {}", json!(found), json!(wanted))))
}
