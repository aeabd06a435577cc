//! What the job table records of each table, so that the job notices one that has lost records.
//!
//! The floor says that every table has its records up to some position, though a quiet table's own
//! positions are far behind. That holds only while the table is the same one and has not been rolled
//! back, which its *epoch* shows. A table is registered before the floor passes any record of it.

use std::collections::{BTreeMap, BTreeSet};

use calve_core::positions::{Advance, JobPositions};
use calve_core::{ErrorKind, Result};
use calve_table::{Commit, Table, TableName};

use crate::sink::epoch;

/// In a routed table, the key of the position that names the job table.
pub(super) const JOB_TABLE_KEY: &str = "job-table";

const TABLE_PREFIX: &str = "table:";

/// What is registered of one table.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Registration {
    pub epoch: String,
    /// The topics from which the table has had records.
    pub topics: BTreeSet<String>,
}

pub(super) type Registry = BTreeMap<TableName, Registration>;

pub(super) fn job_table_position(name: &TableName) -> String {
    name.levels().join("/")
}

pub(super) fn key(name: &TableName) -> String {
    format!("{TABLE_PREFIX}{}", name.levels().join("/"))
}

impl Registration {
    pub fn parse(position: &str) -> Self {
        let mut words = position.split(' ').map(str::to_owned);
        Self { epoch: words.next().unwrap_or_default(), topics: words.collect() }
    }

    pub fn to_position(&self) -> String {
        Vec::from_iter([&self.epoch].into_iter().chain(&self.topics).map(String::as_str)).join(" ")
    }
}

/// The tables among the `positions` of a job table.
pub(super) fn parse(positions: &JobPositions) -> Result<Registry> {
    let tables =
        positions.iter().filter_map(|(key, it)| Some((key.strip_prefix(TABLE_PREFIX)?, it)));
    tables
        .map(|(name, it)| Ok((TableName::new(name.split('/'))?, Registration::parse(it))))
        .collect()
}

/// The epoch of `table`, if it keeps positions of the routed `job`.
pub(super) fn epoch_of(table: &Table, job: &str) -> Result<Option<String>> {
    let all = table.positions()?;
    let rollback_count = all.rollback_count(table.metadata(), table.branch(), job)?;
    Ok(all.job(job)?.contains_key(JOB_TABLE_KEY).then(|| epoch(table, rollback_count)))
}

/// Registers `tables` in `job_table`, unless they are. Returns a table that is registered with another
/// epoch instead, if there is one.
pub(super) async fn register(
    job_table: &mut Table,
    job: &str,
    tables: &Registry,
) -> Result<Option<TableName>> {
    loop {
        let stored = job_table.positions()?.job(job)?;
        let mut advance = Advance::new(job);
        for (name, registration) in tables {
            let (key, mut merged) = (key(name), registration.clone());
            let before = stored.get(&key).map(|position| Registration::parse(position));
            if before.as_ref().is_some_and(|before| before.epoch != registration.epoch) {
                return Ok(Some(name.clone()));
            }
            merged.topics.extend(before.iter().flat_map(|before| before.topics.iter().cloned()));
            if before.as_ref() != Some(&merged) {
                advance.step(&key, stored.get(&key).cloned(), Some(merged.to_position()))?;
            }
        }
        if advance.is_empty() {
            return Ok(None);
        }
        let mut commit = Commit::default();
        commit.advance = Some(advance);
        match job_table.commit(commit).await {
            Err(error) if error.kind() == ErrorKind::Fenced => {}
            other => return other.map(|_| None),
        }
    }
}

/// The last levels of the names of the tables of `job`, if `job_table` is its job table.
pub fn routed_tables(job_table: &Table, job: &str) -> Result<Vec<TableName>> {
    Ok(parse(&job_table.positions()?.job(job)?)?.into_keys().collect())
}

/// If the routed `job` writes to `table`, the last levels of the name of its job table. The job table's
/// name is the table's own, with these in the place of as many last levels.
pub fn job_table_of(table: &Table, job: &str) -> Result<Option<TableName>> {
    let position = table.positions()?.job(job)?.remove(JOB_TABLE_KEY);
    position.map(|levels| TableName::new(levels.split('/'))).transpose()
}

/// The time through which `job` is complete in the routed `table`, in milliseconds since the epoch.
/// It is the time of the `job_table`, unless the table has lost records that the job has yet to notice.
pub fn routed_complete_through(table: &Table, job_table: &Table, job: &str) -> Result<Option<i64>> {
    let all = job_table.positions()?;
    let epoch = epoch_of(table, job)?;
    let uuid = |epoch: &str| epoch.split('-').next().map(str::to_owned);
    let is_ours = |(name, it): &(TableName, Registration)| {
        let location = table.metadata().location();
        epoch.as_deref().and_then(uuid) == uuid(&it.epoch)
            || table.name().levels().ends_with(name.levels())
            || (table.name().levels().is_empty()
                && location.ends_with(&format!("/{}", name.levels().join("/"))))
    };
    let mut registered = parse(&all.job(job)?)?.into_iter().filter(is_ours);
    let is_whole = registered.all(|(_, it)| Some(it.epoch) == epoch);
    Ok(all.complete_through(job).filter(|_| is_whole))
}
