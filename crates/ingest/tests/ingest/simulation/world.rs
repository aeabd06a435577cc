//! One run's log and job, and the model that its tables must equal at the end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use calve_core::syntax::parse_schema;
use calve_core::{Error, Result};
use calve_ingest::{JobSpec, Mode, SourceSpec, UnknownColumns};
use calve_table::At;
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

#[derive(Clone, Copy)]
pub struct Scenario {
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
            upserts: kind == 2,
            infers: seed % 3 == 1,
            has_transactions: kind == 3,
            repeats_records: false,
        }
    }
}

pub struct World {
    pub lake: Lake,
    pub log: Arc<Log>,
    scenario: Scenario,
}

impl World {
    pub fn new(seed: u64, scenario: Scenario) -> Self {
        let lake = Lake::new(seed);
        let clock = &lake.clock;
        let record = |partition: usize, offset: usize| {
            // As in Kafka, the records of one key are in one partition.
            let id = 100 * partition + if scenario.upserts { offset % 4 } else { offset };
            let mut row = json!({ "id": id, "offset": offset });
            if clock.one_in(5) {
                row[format!("c{}", clock.pick(0..4))] = json!(id);
            }
            let value = match clock.pick(0..7) {
                0 if offset > 0 => Some(format!("{{\"id\": {id}, \"offset\"")),
                1 if offset > 0 && scenario.upserts => None,
                _ => Some(row.to_string()),
            };
            Record { key: id.to_string(), value }
        };
        let partitions =
            std::array::from_fn(|p| (0..RECORDS).map(|offset| record(p, offset)).collect());
        Self { log: Arc::new(Log { partitions, published: 1.into() }), lake, scenario }
    }

    pub fn publish_all(&self) {
        self.log.published.store(RECORDS, Ordering::Relaxed);
    }

    pub fn job(&self, process: &Process, until_end: bool) -> JobSpec {
        let Scenario { upserts, infers, has_transactions, repeats_records } = self.scenario;
        let (log, clock) = (self.log.clone(), self.lake.clock.clone());
        let source = LogSource { log, clock, until_end, has_transactions, repeats_records };
        let mut table = process.table_spec();
        table
            .definition
            .properties
            .extend(PROPERTIES.map(|(key, value)| (key.into(), value.into())));
        table.definition.key = upserts.then(|| "id".to_owned());
        table.mode = upserts.then_some(Mode::Upsert);
        table.dead_letters = Some(process.dead_letter_spec());
        let mut job = JobSpec::new(SourceSpec::Custom(Arc::new(source)), table);
        job.records.schema = (!infers).then(|| parse_schema("id long, offset long").unwrap());
        job.records.unknown_columns = UnknownColumns::EVOLVE;
        job.commit_every = Some(Duration::from_millis(500));
        job
    }

    /// The rows by their ids, and the source and the offset of each bad record.
    fn model(&self) -> (BTreeMap<i64, Value>, Vec<Value>) {
        let mut rows = BTreeMap::new();
        let mut bad = Vec::new();
        for (partition, records) in self.log.partitions.iter().enumerate() {
            for (offset, Record { key, value }) in records.iter().enumerate() {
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
        let mut found = process.rows(TABLE).await?;
        found.sort_by_key(|row| row["id"].as_i64());
        expect("the table", &found, &Vec::from_iter(rows.values().cloned()))?;

        let dead_letters = process.rows(DEAD_LETTERS).await?;
        let place = |row: &Value| json!([row["source"], row["position"], row["record_text"]]);
        let mut found = Vec::from_iter(dead_letters.iter().map(place));
        found.sort_by_key(|place| (place[0].to_string(), place[1].as_i64()));
        expect("the dead-letter table", &found, &bad)?;

        let table = process.load(TABLE).await?.unwrap();
        for snapshot in table.metadata().snapshots().filter(|_| self.scenario.has_transactions) {
            let found = rows_at(&table, &At::Snapshot(snapshot.snapshot_id())).await?;
            let transaction = |id: i64| (id / 100, id % 100 / TRANSACTION as i64);
            let ids = Vec::from_iter(found.iter().map(|row| row["id"].as_i64().unwrap()));
            let is_begun =
                |id: &&i64| ids.iter().any(|other| transaction(*other) == transaction(**id));
            if let Some(id) = rows.keys().filter(is_begun).find(|id| !ids.contains(id)) {
                return Err(Error::internal(format!("a snapshot has a transaction without {id}")));
            }
        }
        Ok(())
    }
}

fn expect(place: &str, found: &[Value], wanted: &[Value]) -> Result<()> {
    if found == wanted {
        return Ok(());
    }
    Err(Error::internal(format!("{place} has {}, not {}", json!(found), json!(wanted))))
}
