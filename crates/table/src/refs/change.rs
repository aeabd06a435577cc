//! The commit that creates, moves or drops one ref, with no new snapshot.

use calve_core::iceberg::TableUpdate;
use calve_core::iceberg::spec::SnapshotReference;
use calve_core::positions::Positions;
use calve_core::{Error, Remedy, Result, TableMetadata, message};

use crate::Table;
use crate::commit::{Attempt, Change, Landed};
use crate::dead_letters::JOB_PREFIX;

/// Whether snapshot `id` is snapshot `of`, or a kept ancestor of snapshot `of`.
pub(super) fn is_ancestor(metadata: &TableMetadata, id: i64, of: i64) -> bool {
    metadata.ancestors(metadata.snapshot(of)).any(|snapshot| snapshot.snapshot_id() == id)
}

/// A ref before and after one attempt. `None` means that the ref does not exist.
pub(super) struct Step {
    from: Option<SnapshotReference>,
    to: Option<SnapshotReference>,
}

impl Step {
    pub fn new(metadata: &TableMetadata, name: &str, to: Option<SnapshotReference>) -> Self {
        Self { from: metadata.refs().get(name).cloned(), to }
    }

    pub async fn attempt(&self, table: &Table, name: &str) -> Result<Attempt> {
        let metadata = table.metadata();
        let mut attempt = Attempt::default();
        attempt.require_unmoved(metadata, name);
        let Some(reference) = self.to.clone() else {
            attempt.updates = Positions::drop_refs(metadata, &[name.to_owned()])?;
            return Ok(attempt);
        };
        if let Some(head) =
            metadata.snapshot(reference.snapshot_id).filter(|_| reference.is_branch())
        {
            let mut positions = table.positions_at(head).await?;
            let now = Positions::of(metadata, name)?;
            positions.adopt_dead_letters(&now);
            let old = self.from.as_ref().map(|old| old.snapshot_id);
            let is_forward = old.is_none_or(|id| is_ancestor(metadata, id, head.snapshot_id()));
            let mut deliveries = now.jobs().filter(|job| job.starts_with(JOB_PREFIX));
            if !is_forward && deliveries.any(|job| now.job(job).ok() != positions.job(job).ok()) {
                return Err(Error::invalid("the table would take its dead letters a second time")
                    .with_advice(message!["Use ", Remedy::Rollback, "."]));
            }
            attempt.updates.extend(positions.copy_update(
                metadata,
                name,
                Some(head),
                is_forward,
            )?);
        }
        attempt.updates.push(TableUpdate::SetSnapshotRef { ref_name: name.to_owned(), reference });
        Ok(attempt)
    }

    /// Whether the ref is as this step leaves it, or has only been committed to since.
    pub fn has_landed(&self, metadata: &TableMetadata, name: &str) -> bool {
        let now = metadata.refs().get(name);
        let (Some(from), Some(to), Some(now)) = (&self.from, &self.to, now) else {
            return now == self.to.as_ref();
        };
        let follows = |a: &SnapshotReference, b: &SnapshotReference| {
            a.snapshot_id == b.snapshot_id
                || (a.is_branch() && is_ancestor(metadata, b.snapshot_id, a.snapshot_id))
        };
        now.retention == to.retention
            && follows(now, to)
            && (follows(to, from) || !follows(now, from))
    }
}

struct RefChange<'a, F> {
    name: &'a str,
    choose: F,
    tried: Vec<Step>,
}

impl<F> Change for RefChange<'_, F>
where
    F: Fn(&Table) -> Result<Option<SnapshotReference>> + Send + Sync,
{
    async fn attempt(&mut self, table: &Table) -> Result<Attempt> {
        let step = Step::new(table.metadata(), self.name, (self.choose)(table)?);
        let attempt = step.attempt(table, self.name).await?;
        self.tried.push(step);
        Ok(attempt)
    }

    async fn landed(&self, table: &Table) -> Result<Landed> {
        let has_landed = self.tried.iter().any(|step| step.has_landed(table.metadata(), self.name));
        Ok(if has_landed { Landed::Yes } else { Landed::No })
    }
}

impl Table {
    /// Sets the ref `name` to the value that `choose` returns for the newest version of the table.
    pub(super) async fn change_ref(
        &mut self,
        name: &str,
        choose: impl Fn(&Table) -> Result<Option<SnapshotReference>> + Send + Sync,
    ) -> Result<()> {
        self.apply(&mut RefChange { name, choose, tried: Vec::new() }).await.map(drop)
    }
}
