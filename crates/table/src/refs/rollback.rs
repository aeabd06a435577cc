//! Rolls a branch back to one of its ancestors.
//!
//! Job positions change only with a snapshot. So if some positions must stay as they are, the
//! branch moves to a new child of that ancestor, which has the same files. Either way the rollback
//! is one commit, so no running job can see the old positions in between.

use std::sync::Arc;

use calve_core::iceberg::TableUpdate;
use calve_core::iceberg::spec::{MAIN_BRANCH, Operation, Snapshot, SnapshotReference};
use calve_core::manifest::ManifestFile;
use calve_core::positions::Positions;
use calve_core::snapshot::summarize;
use calve_core::text::format_millis;
use calve_core::{Error, ErrorKind, Remedy, Result, message};

use super::RefKind;
use super::change::{Step, is_ancestor};
use crate::commit::{Attempt, Change, Draft, Landed};
use crate::dead_letters::JOB_PREFIX;
use crate::{At, Table};

struct Rollback {
    target: Arc<Snapshot>,
    keeps_positions: bool,
    /// The id of the new snapshot, if one is needed. It is the same in every attempt.
    snapshot_id: i64,
    tried: Vec<Step>,
    /// The manifest lists written so far.
    lists: Vec<String>,
}

impl Table {
    /// Makes the [branch](Self::branch) hold the rows that it held at `to`, which must be in the
    /// branch's history. Returns the snapshot that the branch was rolled back to.
    ///
    /// Job positions are rolled back too, so jobs load their records again, unless `keep_positions`
    /// is set.
    pub async fn roll_back(&mut self, to: &At, keep_positions: bool) -> Result<Arc<Snapshot>> {
        let metadata = self.metadata();
        let branch = self.branch();
        self.find_ref(RefKind::Branch, branch)?;
        let target = match to {
            // Only the main branch has a snapshot log.
            At::Time(time_ms) if branch != MAIN_BRANCH => {
                let mut history = metadata.ancestors(metadata.head(branch));
                history.find(|s| s.timestamp_ms() <= *time_ms).cloned().ok_or_else(|| {
                    let time = format_millis(*time_ms);
                    let message = format!("branch {branch:?} keeps no snapshot as old as {time}");
                    Error::new(ErrorKind::NotFound, message)
                })?
            }
            _ => self.snapshot_at(to)?,
        };
        let mut rollback = Rollback {
            target,
            keeps_positions: keep_positions,
            snapshot_id: self.new_snapshot_id(),
            tried: Vec::new(),
            lists: Vec::new(),
        };
        let progress = self.apply(&mut rollback).await?;
        // An attempt that got no answer may still land, and then needs its manifest list.
        if let Some(landed) = self.metadata().snapshot(rollback.snapshot_id)
            && !progress.is_in_flight
        {
            rollback.lists.retain(|list| list != landed.manifest_list());
            self.files().discard(rollback.lists).await;
        }
        Ok(rollback.target)
    }
}

impl Rollback {
    /// Writes a child snapshot of the target, with the target's files and with `positions`.
    async fn write_child(&mut self, table: &Table, positions: &Positions) -> Result<Snapshot> {
        let metadata = table.metadata();
        let id = self.snapshot_id;
        let mut manifests = table.manifests(&self.target).await?;
        manifests.retain(ManifestFile::may_have_live_files);
        let mut summary =
            summarize(metadata, Some(self.target.summary()), Operation::Append, &[], &[])?;
        let facts = &mut summary.additional_properties;
        facts.insert("manifests-kept".to_owned(), manifests.len().to_string());
        let list = format!("{}/snap-{id}-{}.avro", table.folder("metadata"), table.context.uuid());
        let parent_id = Some(self.target.snapshot_id());
        let time_ms = table.next_time_ms();
        let draft = Draft { id, parent_id, time_ms, summary, positions, list: &list };
        let (snapshot, bytes) = draft.finish(table, &mut manifests)?;
        self.lists.push(list.clone());
        table.files().put(&list, bytes).await?;
        Ok(snapshot)
    }
}

impl Change for Rollback {
    async fn attempt(&mut self, table: &Table) -> Result<Attempt> {
        let metadata = table.metadata();
        let branch = table.branch();
        let id = self.target.snapshot_id();
        let head = table.find_ref(RefKind::Branch, branch)?;
        if !is_ancestor(metadata, id, head.snapshot_id) {
            let message = format!("snapshot {id} is not in the kept history of branch {branch:?}");
            return Err(Error::new(ErrorKind::Conflict, message)
                .with_advice(message![Remedy::ReplaceBranch, " moves a branch to any snapshot."]));
        }
        let now = Positions::of(metadata, branch)?;
        let then = table.positions_at(&self.target).await?;
        let mut kept = then.clone();
        // A dead-letter table never takes a batch again, because the batch's files may have expired
        // by then.
        kept.take_jobs(&now, |job| self.keeps_positions || job.starts_with(JOB_PREFIX));
        if kept == then {
            let back = SnapshotReference::new(id, head.retention.clone());
            let step = Step::new(metadata, branch, Some(back));
            let attempt = step.attempt(table, branch).await?;
            self.tried.push(step);
            return Ok(attempt);
        }
        kept.adopt_dead_letters(&now);
        let snapshot = self.write_child(table, &kept).await?;
        let copy = kept.for_property(&snapshot, branch, now.rolled_back(metadata, branch))?;
        let mut attempt = Attempt::default();
        attempt.move_head(metadata, branch, snapshot);
        attempt.updates.push(TableUpdate::SetProperties { updates: [copy].into() });
        Ok(attempt)
    }

    async fn landed(&self, table: &Table) -> Result<Landed> {
        let metadata = table.metadata();
        let has_landed = metadata.snapshot(self.snapshot_id).is_some()
            || self.tried.iter().any(|step| step.has_landed(metadata, table.branch()));
        Ok(match metadata.snapshot(self.target.snapshot_id()) {
            _ if has_landed => Landed::Yes,
            Some(_) => Landed::No,
            None => Landed::CannotTell,
        })
    }
}
