//! Commits the results of rewrite tasks, except results that are already committed or that conflict
//! with another writer.

use std::collections::HashSet;

use calve_core::manifest::DataFile;
use calve_core::{Error, ErrorKind, Result};
use futures::stream::{self, StreamExt, TryStreamExt};

use super::{CompactReport, RewriteResult};
use crate::commit::{Basis, Purpose, Rewrite, RewriteValidator};
use crate::{Commit, Table};

/// What ran the tasks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Runner {
    /// A stream's background maintenance, which rewrites only the manifests that lose a file.
    Maintenance,
    Compaction,
    /// Other processes. A task may have run on a machine with another disk, or so long ago that
    /// its files were removed as orphans.
    Others,
}

/// The outcome of the tasks of one plan.
#[derive(Default)]
pub(super) struct Round {
    /// The new files, if anything was committed.
    pub committed: Option<Vec<DataFile>>,
    pub overtaken: Vec<Basis>,
}

impl Table {
    /// Commits, in one snapshot, the `results` that are still valid. The call may be repeated, and
    /// deletes no file: the files of a skipped result become orphans.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn commit_rewrites(
        &mut self,
        results: Vec<RewriteResult>,
    ) -> Result<CompactReport> {
        results.iter().try_for_each(|result| self.check_origin(result.origin))?;
        let mut report = CompactReport::default();
        self.commit_group(results, Runner::Others, &mut report).await.map(|_| report)
    }

    pub(super) async fn commit_group(
        &mut self,
        mut results: Vec<RewriteResult>,
        runner: Runner,
        report: &mut CompactReport,
    ) -> Result<Round> {
        let purpose = Purpose::Compact { merges_all: runner != Runner::Maintenance };
        let mut round = Round::default();
        let mut conflict = None;
        if results.iter().any(|result| result.order != results[0].order) {
            return Err(Error::invalid(
                "the results are sorted in different orders, so they are not of one plan",
            ));
        }
        while !results.is_empty() {
            self.refresh_with_retries().await?;
            let live = self.live_files().await?;
            let before = results.len();
            let mut taken = HashSet::new();
            let validator = RewriteValidator::new(self.metadata(), &live);
            let is_conflict_explained =
                results.iter().any(|r| !validator.allows(self, &purpose, &r.basis));
            // A conflict that no result explains was over deletes that could not be moved.
            let allows = |basis: &Basis| {
                validator.allows(self, &purpose, basis)
                    && (conflict.is_none()
                        || validator.is_up_to_date(basis)
                        || is_conflict_explained)
            };
            let validated = Vec::from_iter(results.drain(..).map(|r| (allows(&r.basis), r)));
            if runner == Runner::Others && conflict.is_none() {
                let allowed = validated.iter().filter(|(is_allowed, _)| *is_allowed);
                let outputs = allowed.flat_map(|(_, result)| &result.basis.outputs);
                let checks = Vec::from_iter(outputs.map(|file| self.check_stored(file)));
                stream::iter(checks).buffer_unordered(16).try_collect::<()>().await?;
            }
            for (is_allowed, result) in validated {
                let inputs = || result.basis.inputs.iter().map(|(path, _)| path);
                if inputs().any(|path| taken.contains(path))
                    || result.basis.outputs.iter().any(|f| validator.is_live(&f.path))
                {
                    report.repeated_tasks += 1;
                } else if is_allowed {
                    taken.extend(inputs().cloned());
                    results.push(result);
                } else {
                    report.overtaken_tasks += 1;
                    round.overtaken.push(result.basis);
                }
            }
            drop(validator);
            // If no result was at fault, the conflict has another cause.
            conflict.take().filter(|_| results.len() == before).map_or(Ok(()), Err)?;
            let Some(first) = results.first() else { break };
            let parts = Vec::from_iter(results.iter().map(|result| result.basis.clone()));
            let rewrite = Rewrite { purpose: purpose.clone(), parts, order: first.order.clone() };
            match self.commit_as_is(Commit { rewrite: Some(rewrite), ..Commit::default() }).await {
                Ok(snapshot) => {
                    report.count(snapshot);
                    round.committed =
                        Some(results.drain(..).flat_map(|result| result.basis.outputs).collect());
                }
                Err(error) if error.kind() == ErrorKind::Conflict => conflict = Some(error),
                Err(error) => return Err(error),
            }
        }
        Ok(round)
    }

    async fn check_stored(&self, file: &DataFile) -> Result<()> {
        match self.files().head(&file.path).await? {
            Some(found) if found.size == file.size => Ok(()),
            _ => Err(Error::new(ErrorKind::NotFound, "a task's file is missing or not whole")
                .at(&file.path)
                .with_hint(
                    "Nothing was committed. Run the task again, where it can reach the table.",
                )),
        }
    }
}
