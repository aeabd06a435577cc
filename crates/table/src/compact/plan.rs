//! Chooses the files to rewrite, and groups them into tasks.

use std::collections::{BTreeMap, HashMap, HashSet};

use calve_core::deletes::DeleteIndex;
use calve_core::filter::Filter;
use calve_core::iceberg::spec::SortOrder;
use calve_core::manifest::{DataFile, ManifestEntry, Metrics};
use calve_core::partition::partition_label;
use calve_core::syntax::parse_sort_order;
use calve_core::{Error, Result, Setting};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{CompactOptions, copy, maintenance};
use crate::Table;

/// A task reads about this many times the target size, unless it must sort a whole partition.
const TARGETS_PER_TASK: u64 = 4;

/// The minimum input of a task, so that a small target size still gets tasks worth starting.
const MIN_TASK_BYTES: u64 = 64 << 20;

const VERSION: u32 = 1;

/// Which files a plan looks at.
pub(super) enum Choice<'a> {
    All,
    /// A later round. It merges small files among `known`, and takes other files only from
    /// `unfinished`, so that a busy writer cannot keep the compaction running forever.
    Again {
        known: &'a HashSet<String>,
        unfinished: &'a HashSet<String>,
    },
    /// The files that are due for a stream's background maintenance.
    Due,
}

/// All that a compaction would do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompactionPlan {
    /// The tasks. They can be run in any order, and by any process.
    pub tasks: Vec<RewriteTask>,
    /// Whether there are manifests to merge, or delete files that apply to nothing.
    pub needs_tidying: bool,
}

/// The version of a task's serialized form, and the UUID of the table that the task is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Origin {
    version: u32,
    table: Option<Uuid>,
}

/// A group of files to be rewritten together.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct RewriteTask {
    pub(super) origin: Origin,
    pub(super) partition: String,
    /// Sequence number of the snapshot that the task was planned from.
    pub(super) sequence_number: i64,
    pub(super) target_bytes: u64,
    pub(super) order: Option<SortOrder>,
    pub(super) inputs: Vec<ManifestEntry>,
    pub(super) deletes: Vec<ManifestEntry>,
}

impl RewriteTask {
    /// The partition of the task's files, as in `loc=oslo`. Empty if the files share no partition.
    pub fn partition(&self) -> &str {
        &self.partition
    }

    /// How many data files the task reads.
    pub fn file_count(&self) -> usize {
        self.inputs.len()
    }

    /// The total size of the data files that the task reads.
    pub fn bytes(&self) -> u64 {
        self.inputs.iter().map(|entry| entry.file.size).sum()
    }

    /// How many delete files the task applies.
    pub fn delete_file_count(&self) -> usize {
        self.deletes.len()
    }
}

pub(super) fn is_small(file: &DataFile, target_bytes: u64) -> bool {
    file.size < target_bytes - target_bytes / 4
}

/// Whether a file is over twice the target size. The slack allows for a target so small that a
/// footer and a few rows exceed it.
pub(super) fn is_too_large(file: &DataFile, target_bytes: u64) -> bool {
    file.size / 2 > target_bytes.saturating_add(64 << 10) && file.record_count > 1000
}

/// Splits `files` into runs of about `bytes`. A short last run joins the run before it.
fn runs(files: Vec<&ManifestEntry>, bytes: u64) -> Vec<Vec<&ManifestEntry>> {
    let mut left: u64 = files.iter().map(|entry| entry.file.size).sum();
    let mut runs = Vec::<Vec<_>>::new();
    let mut size = 0;
    for entry in files {
        match runs.last_mut() {
            Some(run) if size < bytes || run.len() < 2 || left < bytes / 2 => run.push(entry),
            _ => {
                runs.push(vec![entry]);
                size = 0;
            }
        }
        (size, left) = (size + entry.file.size, left - entry.file.size);
    }
    runs
}

impl Table {
    /// Returns the plan that [`compact`](Self::compact) would start with. Nothing is written.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn plan_compaction(&self, options: &CompactOptions) -> Result<CompactionPlan> {
        self.check_writable()?;
        let tasks = self.plan_rewrites(options, &Choice::All).await?;
        Ok(CompactionPlan { tasks, needs_tidying: self.needs_tidying().await? })
    }

    pub(crate) async fn preview_rewrites(&self, target_bytes: u64) -> Result<Vec<RewriteTask>> {
        let options = CompactOptions { target_bytes: Some(target_bytes), ..Default::default() };
        self.plan_rewrites(&options, &Choice::All).await
    }

    pub(super) async fn needs_tidying(&self) -> Result<bool> {
        let live = self.live_files().await?;
        let index = live.index(self.metadata());
        let needed: HashSet<_> = live
            .data()
            .flat_map(|e| index.applying(e))
            .map(|d| (&d.file.path, d.file.content_offset))
            .collect();
        Ok(live.mergeable(self.metadata()).contains(&true) || needed.len() < live.deletes().count())
    }

    pub(super) async fn plan_rewrites(
        &self,
        options: &CompactOptions,
        choice: &Choice<'_>,
    ) -> Result<Vec<RewriteTask>> {
        let metadata = self.metadata();
        let live = self.live_files().await?;
        let target_bytes = options
            .target_bytes
            .map_or_else(|| metadata.properties().target_file_bytes(), Ok)?
            .max(1);
        let order = options.sort_by.as_ref().map(|text| parse_sort_order(text, metadata.schema()));
        let order = order.transpose().map_err(|error| error.located(Setting::SortBy))?;
        let order_id = metadata
            .sort_orders()
            .find(|known| order.as_ref().is_some_and(|o| o.fields == known.fields));
        let order_id = order_id.map(|known| known.order_id as i32);
        let filter =
            options.filter.as_ref().map(|predicate| Filter::bind(predicate, metadata.schema()));
        let filter = filter.transpose()?.unwrap_or_default();
        let index = live.index(metadata);

        // Files of old partition specs form one group, whose rows may go to any partition.
        let mut groups = Vec::<Vec<_>>::new();
        let mut places = HashMap::new();
        let mut by_spec = HashMap::new();
        let mut all = Vec::from_iter(live.data());
        all.sort_by_key(|entry| entry.sequence_number);
        for entry in all {
            let file = &entry.file;
            let spec = metadata.spec_by_id(entry.file.spec_id)?;
            let partitions = by_spec.entry(file.spec_id).or_insert_with(|| filter.project(spec));
            let is_chosen =
                !matches!(choice, Choice::Again { known, .. } if !known.contains(&file.path));
            if is_chosen && partitions.may_match(&file.partition) && filter.may_match_file(file) {
                let place = (file.spec_id == metadata.spec().spec_id()).then_some(&file.partition);
                let at = *places.entry(place).or_insert(groups.len());
                groups.resize_with(groups.len().max(at + 1), Vec::new);
                groups[at].push(entry);
            }
        }

        let is_stale = |entry: &ManifestEntry| {
            if matches!(choice, Choice::Again { unfinished, .. } if !unfinished.contains(&entry.file.path))
            {
                return false;
            }
            entry.file.spec_id != metadata.spec().spec_id()
                || is_too_large(&entry.file, target_bytes)
                || (order.is_some() && (order_id.is_none() || entry.file.sort_order_id != order_id))
                || index.applying(entry).next().is_some()
        };
        let mut tasks = Vec::new();
        for mut files in groups {
            if let Choice::Due = choice {
                files =
                    maintenance::due_files(files, &index, metadata.spec().spec_id(), target_bytes);
            } else if files.iter().any(|e| is_stale(e))
                || files.iter().filter(|e| is_small(&e.file, target_bytes)).count() > 1
            {
                files.retain(|entry| {
                    order.is_some() || is_small(&entry.file, target_bytes) || is_stale(entry)
                });
            } else {
                continue;
            }
            let task_bytes = target_bytes.saturating_mul(TARGETS_PER_TASK).max(MIN_TASK_BYTES);
            for run in runs(files, if order.is_some() { u64::MAX } else { task_bytes }) {
                tasks.push(RewriteTask {
                    order: order.clone(),
                    ..self.new_rewrite_task(&run, &index, target_bytes)?
                });
            }
        }
        Ok(tasks)
    }

    /// Builds the task that rewrites `inputs`, which are live at the head of the branch.
    pub(crate) fn new_rewrite_task(
        &self,
        inputs: &[&ManifestEntry],
        index: &DeleteIndex,
        target_bytes: u64,
    ) -> Result<RewriteTask> {
        let applying = inputs.iter().flat_map(|entry| index.applying(entry));
        let mut deletes = BTreeMap::new();
        deletes.extend(applying.map(|d| ((&d.file.path, d.file.content_offset), d)));
        // Only a file that is copied needs its metrics, which are most of an entry.
        let slim = |entry: &ManifestEntry, may_be_copied: bool| {
            let mut entry = entry.clone();
            entry.file.referenced_data_file =
                entry.file.single_referenced_data_file().map(str::to_owned);
            if !may_be_copied || !copy::has_large_row_groups(&entry.file) {
                entry.file.metrics = Metrics::default();
            }
            entry
        };
        let in_current_spec =
            inputs.first().filter(|entry| entry.file.spec_id == self.metadata().spec().spec_id());
        Ok(RewriteTask {
            origin: self.origin(),
            partition: in_current_spec
                .map(|entry| partition_label(self.metadata(), &entry.file))
                .transpose()?
                .unwrap_or_default(),
            sequence_number: self.head().map_or(0, |head| head.sequence_number()),
            target_bytes,
            order: None,
            inputs: inputs.iter().map(|entry| slim(entry, true)).collect(),
            deletes: deletes.into_values().map(|entry| slim(entry, false)).collect(),
        })
    }

    fn origin(&self) -> Origin {
        Origin { version: VERSION, table: self.metadata().uuid() }
    }

    pub(super) fn check_origin(&self, origin: Origin) -> Result<()> {
        match origin {
            _ if origin == self.origin() => Ok(()),
            Origin { version: VERSION, .. } => Err(Error::invalid("the task is for another table")),
            _ => Err(Error::unsupported("the task was planned by another version of Calve")),
        }
    }
}
