//! Runs a task: reads its files without their deleted rows, and writes them anew.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_core::Result;
use calve_core::deletes::DeleteIndex;
use calve_core::iceberg::spec::SortOrder;
use calve_core::lineage::with_lineage;
use calve_core::manifest::DataFile;
use futures::stream::{self, StreamExt};
use serde::{Deserialize, Serialize};

use super::plan::{Origin, RewriteTask};
use crate::commit::{Basis, Input, Origins};
use crate::scan::Selection;
use crate::write::{PENDING_ORDER, RowNumbers, Target};
use crate::{Table, Writer};

/// The files that a task has written, and what they were made from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RewriteResult {
    pub(super) origin: Origin,
    pub(super) order: Option<SortOrder>,
    pub(super) basis: Basis,
}

/// Splits `tasks` into portions whose deleted positions, at one bit per row, fit in `memory`.
pub(super) fn portions(tasks: Vec<RewriteTask>, memory: u64) -> Vec<Vec<RewriteTask>> {
    let mut portions = Vec::<Vec<_>>::new();
    let mut rows = 0;
    for task in tasks {
        let task_rows: u64 = task.inputs.iter().map(|entry| entry.file.record_count).sum();
        rows += task_rows;
        match portions.last_mut() {
            Some(portion) if rows <= memory / 2 => portion.push(task),
            _ => {
                portions.push(vec![task]);
                rows = task_rows;
            }
        }
    }
    portions
}

impl RewriteTask {
    pub(crate) fn basis(&self, outputs: Vec<DataFile>) -> Basis {
        Basis {
            sequence_number: self.sequence_number,
            inputs: self
                .inputs
                .iter()
                .map(|e| (e.file.path.clone(), e.file.first_row_id))
                .collect(),
            deletes: self.deletes.iter().map(|entry| entry.file.id()).collect(),
            outputs,
            origins: None,
        }
    }
}

impl Table {
    /// Writes the output files of `task`, and commits nothing. A task may be run more than once.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn run_rewrite(&self, task: &RewriteTask) -> Result<RewriteResult> {
        self.check_writable()?;
        self.check_origin(task.origin)?;
        let rows = self.select_rows(std::slice::from_ref(task)).await?.swap_remove(0);
        let mut result = self.rewrite(task, rows).await?;
        // The result may be sent to another machine.
        result
            .basis
            .origins
            .take_if(|origins| origins.outputs.values().any(RowNumbers::is_spilled));
        Ok(result)
    }

    /// Returns the live rows of each input of each task. A shared delete file is read only once.
    pub(super) async fn select_rows(&self, tasks: &[RewriteTask]) -> Result<Vec<Vec<Selection>>> {
        let mut deletes = BTreeMap::new();
        deletes.extend(tasks.iter().flat_map(|task| &task.deletes).map(|e| (e.file.id(), e)));
        let index = DeleteIndex::new(self.metadata(), deletes.into_values().cloned());
        let inputs = tasks.iter().flat_map(|task| &task.inputs);
        let scans = Vec::from_iter(inputs.map(|entry| index.task(entry.clone())));
        let deleted = self.deleted_rows(&scans).await?;
        let mut all =
            scans.into_iter().zip(deleted).map(|(scan, rows)| Selection::without(scan, rows));
        Ok(tasks.iter().map(|task| all.by_ref().take(task.inputs.len()).collect()).collect())
    }

    pub(super) async fn rewrite(
        &self,
        task: &RewriteTask,
        mut rows: Vec<Selection>,
    ) -> Result<RewriteResult> {
        let mut target = Target { file_bytes: task.target_bytes, ..Target::rows(self)? };
        if let Some(order) = &task.order {
            (target.order, target.entry.sort_order_id) =
                (Arc::new(order.clone()), Some(PENDING_ORDER));
        }
        if task.inputs.iter().any(|entry| entry.file.first_row_id.is_some()) {
            target.schema = Arc::new(with_lineage(&target.schema)?);
        }
        let copier = self.take_copyable(&target, task, &mut rows).await?;
        // Only a table with a key has the upserts that keep deleting from a compaction's inputs.
        let is_keyed = self.schema().identifier_field_ids().len() > 0;
        let inputs =
            rows.iter().filter(|_| is_keyed).map(|Selection { file, positions, .. }| Input {
                path: file.path.clone(),
                rows: file.record_count,
                dropped: positions.clone(),
            });
        let mut origins = Origins { inputs: inputs.collect(), ..Origins::default() };
        rows.retain(|rows| rows.positions.len() < rows.file.record_count);
        // A handle that retries forever stores each file in one request, and so would end each file
        // after its first row group.
        let multipart = Self { retries_forever: false, ..self.clone() };
        let mut writer = Writer::new(&multipart, target.clone())?;
        if is_keyed {
            writer.trace_rows();
        }
        let written = self.copy_rows(&target, rows, &mut writer).await;
        origins.outputs.extend(writer.take_numbers());
        writer.abort().await;
        let outputs = match copier {
            Some(copier) => copier.finish(&multipart, written?, &mut origins).await?,
            None => written?,
        };
        Ok(RewriteResult {
            origin: task.origin,
            order: task.order.clone(),
            basis: Basis { origins: is_keyed.then(|| origins.into()), ..task.basis(outputs) },
        })
    }

    async fn copy_rows(
        &self,
        target: &Target,
        rows: Vec<Selection>,
        writer: &mut Writer,
    ) -> Result<Vec<DataFile>> {
        // The writer takes half of the memory.
        let scan =
            self.with_share(self.context.memory() / 2).scan().with_schema(target.schema.clone());
        writer.write_all(scan.read_selections(stream::iter(rows).map(Ok).boxed())?).await?;
        writer.finish().await
    }
}
