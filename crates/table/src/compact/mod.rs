//! Compaction: plans independent rewrite tasks, runs them, and commits their results.
//!
//! Compaction never changes the table's rows. A task whose files another writer has changed
//! meanwhile is *overtaken*: it is not committed, and is planned again.

mod commit;
mod convert_deletes;
mod copy;
mod copy_on_write;
mod maintenance;
mod plan;
mod run;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use calve_core::iceberg::expr::Predicate;
use calve_core::iceberg::spec::Snapshot;
use calve_core::snapshot::summary_count;
use calve_core::{Error, ErrorKind, Result};
use commit::{Round, Runner};
use futures::stream::{self, FusedStream, StreamExt};
use plan::Choice;
pub use plan::{CompactionPlan, RewriteTask};
pub use run::RewriteResult;

use crate::commit::{Purpose, Rewrite};
use crate::{Commit, Table};

/// Finished tasks are committed once the oldest of them has waited this long.
const COMMIT_EVERY_MS: i64 = 2000;

/// How many rounds in a row may be overtaken with nothing committed.
const MAX_RETRIES: usize = 10;

/// What to compact, and into what.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompactOptions {
    /// The size of the files to make. The default is `write.target-file-size-bytes`.
    pub target_bytes: Option<u64>,
    /// Only files that may hold a row for which this is true are rewritten.
    pub filter: Option<Predicate>,
    /// The order in which to sort each partition, as in `ts desc, id`.
    pub sort_by: Option<String>,
}

/// What a compaction has done.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompactReport {
    /// How many data files were replaced.
    pub removed_files: u64,
    /// How many data files were added in their place.
    pub added_files: u64,
    /// The total size of the added data files.
    pub added_bytes: u64,
    /// How many delete files were removed because they no longer applied.
    pub removed_delete_files: u64,
    /// How many task results were skipped because they were already committed.
    pub repeated_tasks: u64,
    /// How many task results were skipped because another writer had changed their files.
    pub overtaken_tasks: u64,
    /// The last snapshot committed, if any was.
    pub snapshot: Option<Arc<Snapshot>>,
}

impl CompactReport {
    fn count(&mut self, snapshot: Arc<Snapshot>) {
        let count = |name| summary_count(&snapshot, name);
        self.removed_files += count("deleted-data-files");
        self.added_files += count("added-data-files");
        self.added_bytes += count("added-files-size");
        self.removed_delete_files += count("removed-delete-files");
        self.snapshot = Some(snapshot);
    }
}

impl Table {
    /// Rewrites small files, files with deletes and files of old partition specs, drops the delete
    /// files that no longer apply, and merges small manifests. It commits as it goes.
    pub async fn compact(&mut self, options: &CompactOptions) -> Result<CompactReport> {
        self.check_writable()?;
        let mut report = CompactReport::default();
        let mut retries = 0;
        let mut known =
            HashSet::from_iter(self.live_files().await?.data().map(|e| e.file.path.clone()));
        let mut tasks = self.plan_rewrites(options, &Choice::All).await?;
        for is_later in std::iter::once(false).chain(std::iter::repeat(true)) {
            let planned: usize = tasks.iter().map(RewriteTask::file_count).sum();
            let Round { committed, overtaken } =
                self.run_round(tasks, Runner::Compaction, &mut report).await?;
            retries = if committed.is_some() { 0 } else { retries + 1 };
            if retries > MAX_RETRIES {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    "other writers kept changing the files that were being compacted",
                )
                .with_hint("What was finished is committed. Run it again for the rest."));
            }
            // Each task may leave one small file. The next round merges those within each
            // partition.
            let made = committed.unwrap_or_default();
            if overtaken.is_empty() && (made.is_empty() || (is_later && made.len() >= planned)) {
                break;
            }
            known.extend(made.into_iter().map(|file| file.path));
            let inputs = overtaken.into_iter().flat_map(|basis| basis.inputs);
            let unfinished = &inputs.map(|(path, _)| path).collect();
            self.refresh().await?;
            tasks =
                self.plan_rewrites(options, &Choice::Again { known: &known, unfinished }).await?;
        }
        if report.snapshot.is_none() && self.needs_tidying().await? {
            let rewrite = Rewrite {
                purpose: Purpose::Compact { merges_all: true },
                parts: Vec::new(),
                order: None,
            };
            report.count(
                self.commit_as_is(Commit { rewrite: Some(rewrite), ..Commit::default() }).await?,
            );
        }
        Ok(report)
    }

    /// Runs `tasks`, and commits their results in groups. Once a task is overtaken or fails, no
    /// more tasks are started: the conflicting writer has probably changed their files too.
    async fn run_round(
        &mut self,
        tasks: Vec<RewriteTask>,
        runner: Runner,
        report: &mut CompactReport,
    ) -> Result<Round> {
        let mut round = Round::default();
        let reader = self.clone();
        let is_halted = AtomicBool::new(false);
        let host = reader.context.host();
        let memory = reader.context.memory();
        let at_once = tasks.len().clamp(1, host.parallelism().min(2));
        let worker = reader.with_share(memory / at_once as u64);
        for portion in run::portions(tasks, memory) {
            if is_halted.load(Ordering::Relaxed) {
                round.overtaken.extend(portion.iter().map(|task| task.basis(Vec::new())));
                continue;
            }
            let selections = reader.select_rows(&portion).await?;
            let work = portion.iter().zip(selections).map(|(task, rows)| {
                let worker = &worker;
                let is_halted = &is_halted;
                async move {
                    if is_halted.load(Ordering::Relaxed) {
                        return (task, None);
                    }
                    (task, Some(worker.rewrite(task, rows).await))
                }
            });
            let mut results = stream::iter(Vec::from_iter(work)).buffer_unordered(at_once).fuse();
            let mut finished = Vec::new();
            let mut failure = None;
            let mut since_ms = host.now_ms();
            while !results.is_terminated() {
                match results.next().await {
                    Some((_, Some(Ok(result)))) => finished.push(result),
                    Some((_, Some(Err(error)))) => failure = failure.or(Some(error)),
                    Some((task, None)) => round.overtaken.push(task.basis(Vec::new())),
                    None => {}
                }
                if results.is_terminated() || host.now_ms() - since_ms >= COMMIT_EVERY_MS {
                    let group = std::mem::take(&mut finished);
                    let group = self.commit_group(group, runner, report).await?;
                    let unused = group.overtaken.iter().flat_map(|basis| basis.outputs.clone());
                    self.discard(unused.collect()).await;
                    if let Some(files) = group.committed {
                        round.committed.get_or_insert_default().extend(files);
                    }
                    round.overtaken.extend(group.overtaken);
                    since_ms = host.now_ms();
                }
                is_halted
                    .store(failure.is_some() || !round.overtaken.is_empty(), Ordering::Relaxed);
            }
            failure.map_or(Ok(()), Err)?;
        }
        Ok(round)
    }
}
