//! Judges letters by the load that rejected them. If that load was undone, the job may have loaded the
//! record since. If it reshaped its rows, a replay must too.

use std::collections::HashMap;
use std::ops::Range;

use calve_core::iceberg::spec::SnapshotLog;
use calve_core::{Error, ErrorKind, Message, Result, Setting, message};
use calve_table::Table;

use super::ReplaySpec;
use super::letter::Letter;
use super::order::Verdict;
use crate::sink::Load;

pub(super) struct Loads<'a> {
    spec: &'a ReplaySpec,
    table: &'a Table,
    /// The columns to which the replay gives one value.
    constants: &'a [(String, String)],
    /// For each rollback in the table's log, the times of the commits that it has undone.
    rolled_back: Vec<Range<i64>>,
    verdicts: HashMap<String, Verdict>,
}

impl<'a> Loads<'a> {
    pub fn new(spec: &'a ReplaySpec, table: &'a Table, constants: &'a [(String, String)]) -> Self {
        let metadata = table.metadata();
        let rollback = |pair: &[SnapshotLog]| {
            let (from, to) =
                (metadata.snapshot(pair[0].snapshot_id)?, metadata.snapshot(pair[1].snapshot_id)?);
            (to.timestamp_ms() < from.timestamp_ms())
                .then(|| to.timestamp_ms() + 1..from.timestamp_ms() + 1)
        };
        let rolled_back = metadata.snapshot_log().windows(2).filter_map(rollback).collect();
        Self { spec, table, constants, rolled_back, verdicts: HashMap::new() }
    }

    /// The verdict that the load of `letter` calls for.
    pub fn judge(&mut self, letter: &Letter) -> Result<Verdict> {
        let was_rolled_back = self.rolled_back.iter().any(|it| it.contains(&letter.rejected_at_ms));
        if was_rolled_back && !self.spec.includes_rolled_back {
            return Ok(undone());
        }
        let Some(json) = &letter.load else { return Ok(Verdict::Apply) };
        if !self.verdicts.contains_key(json) {
            let load =
                serde_json::from_str(json).map_err(|it| letter.failure(Error::corrupt(it)))?;
            self.verdicts.insert(json.clone(), self.judge_load(&load)?);
        }
        Ok(self.verdicts[json].clone())
    }

    fn judge_load(&self, load: &Load) -> Result<Verdict> {
        let is_set = |name: &&String| self.constants.iter().any(|(set, _)| set == *name);
        let needs = |why: Message| Verdict::Unknown(Error::described(ErrorKind::BadInput, why));
        Ok(if load.is_stranger && !self.spec.merges_sources {
            let advice = message!["If they belong together, pass ", Setting::MergeSources, "."];
            Verdict::Rejected(
                Error::bad_input("the table is for another value with the same name")
                    .with_advice(advice),
            )
        } else if load.has_query && !self.spec.has_query {
            needs(message!["its job had a query, so pass that as ", Setting::Transform])
        } else if let Some(name) = load.format.as_ref().filter(|_| self.spec.detects_format) {
            needs(message!["its job had a format, so pass ", Setting::Format.to(name)])
        } else if let Some(name) = load.constants.iter().find(|name| !is_set(name)) {
            needs(message![
                format!("its job gave column {name:?} a value, so pass that with "),
                Setting::Constant
            ])
        } else if self.spec.includes_rolled_back || load.stands_in(self.table)? {
            Verdict::Apply
        } else {
            undone()
        })
    }
}

fn undone() -> Verdict {
    let why = "it is from before a rollback or an overwrite, or from another branch or an earlier table, so its record may have been loaded since";
    Verdict::Unknown(Error::bad_input(why).with_advice(message![
        "If it has not, pass ",
        Setting::IncludeRolledBack,
        "."
    ]))
}
