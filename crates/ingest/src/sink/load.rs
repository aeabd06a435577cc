//! What a dead letter keeps of the load that rejected it, so that a replay can tell whether it is safe.

use calve_core::Result;
use calve_table::Table;
use serde::{Deserialize, Serialize};

use super::epoch;
use crate::FormatSpec;
use crate::job::Job;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Load {
    branch: String,
    /// It is empty for a load that keeps no positions.
    job: String,
    /// See [`Checkpoint::epoch`](crate::Checkpoint::epoch).
    epoch: String,
    /// How many overwrites the table has had once the load is committed.
    overwrites: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_query: bool,
    /// The load's format, if a record in it may pass for one in another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// The columns that the load gave one value in every row.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub constants: Vec<String>,
    /// Whether the table is for another value with the same name as the record's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_stranger: bool,
}

impl Load {
    /// The load of `job`, which `overwrites` if it replaces rows in its one commit.
    pub(super) fn of(job: &Job, overwrites: bool) -> Self {
        let format = match job.input.format {
            FormatSpec::Avro(_) => Some("avro"),
            FormatSpec::Protobuf(_) => Some("protobuf"),
            FormatSpec::Debezium(_) => Some("debezium"),
            _ => None,
        };
        Self {
            format: format.map(str::to_owned),
            job: job.name().unwrap_or_default().to_owned(),
            overwrites: overwrites.into(),
            has_query: job.spec.transform.is_some(),
            constants: job.input.options.constants.iter().map(|(name, _)| name.clone()).collect(),
            ..Self::default()
        }
    }

    /// This load as it is in `table`, where its job had been rolled back so often when it resumed.
    pub(super) fn in_table(&self, table: &Table, rollback_count: u64) -> Self {
        Self {
            branch: table.branch().to_owned(),
            epoch: epoch(table, rollback_count),
            overwrites: self.overwrites + table.overwrite_count(),
            ..self.clone()
        }
    }

    pub(super) fn to_json(&self, is_stranger: bool) -> String {
        serde_json::json!(Self { is_stranger, ..self.clone() }).to_string()
    }

    /// Whether this was a load of `table` and its branch, which no rollback or overwrite has undone.
    pub fn stands_in(&self, table: &Table) -> Result<bool> {
        let count =
            table.positions()?.rollback_count(table.metadata(), table.branch(), &self.job)?;
        Ok(self.branch == table.branch()
            && self.epoch == epoch(table, count)
            && self.overwrites == table.overwrite_count())
    }
}
