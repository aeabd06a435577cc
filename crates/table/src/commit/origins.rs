//! Where each row of a compaction's output came from.
//!
//! Upserts with random keys delete from every data file in every commit, so a compaction would never
//! find its inputs as it left them. With the origins, it moves the newer deletes to its outputs.

use std::collections::HashMap;
use std::sync::Arc;

use calve_core::deletes::{Positions, ScanTask};
use calve_core::manifest::DataFile;
use calve_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::Table;
use crate::write::{RowNumbers, as_base64};

/// The rows that were copied from the inputs are numbered from zero, in the order of `inputs`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Origins {
    pub inputs: Vec<Input>,
    /// The numbers of the rows of each output file, by its path.
    pub outputs: HashMap<String, RowNumbers>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Input {
    pub path: String,
    pub rows: u64,
    /// The rows that were not copied, because they were deleted already.
    #[serde(with = "as_base64")]
    pub dropped: Positions,
}

impl Input {
    pub fn copied_rows(&self) -> u64 {
        self.rows - self.dropped.len()
    }

    /// The index among the copied rows of each of `positions`, none of which was dropped.
    fn indexes_of(&self, positions: Positions) -> impl Iterator<Item = u64> {
        let mut dropped = self.dropped.iter().peekable();
        let mut dropped_before = 0;
        positions.into_iter().map(move |position| {
            while dropped.next_if(|dropped| *dropped < position).is_some() {
                dropped_before += 1;
            }
            position - dropped_before
        })
    }
}

impl Origins {
    /// Returns the positions in each of `outputs` of the rows that have been deleted since they were
    /// copied. `tasks` are the inputs as they are now, in order.
    pub(super) async fn deleted_since(
        self: &Arc<Self>,
        table: &Table,
        tasks: Vec<ScanTask>,
        outputs: &[DataFile],
    ) -> Result<Vec<Positions>> {
        let deleted = table.cached_deleted_rows(&tasks).await?;
        let (origins, outputs) = (self.clone(), outputs.to_vec());
        let conflict = |why: &str| Error::new(ErrorKind::Conflict, why);
        let translate = move || {
            let mut numbers = Positions::new();
            let mut first = 0;
            for (input, deleted) in origins.inputs.iter().zip(deleted) {
                let deleted = deleted.all();
                if !input.dropped.is_subset(&deleted) {
                    return Err(conflict("a rollback brought back rows that a compaction dropped"));
                }
                numbers.extend(input.indexes_of(deleted - &input.dropped).map(|at| first + at));
                first += input.copied_rows();
            }
            let positions = |file: &DataFile| match origins.outputs.get(&file.path) {
                Some(rows) if rows.len() == file.record_count => rows.positions_of(&numbers),
                _ => Err(Error::internal("the origins of a compacted file's rows are missing")),
            };
            outputs.iter().map(positions).collect()
        };
        table.context.run(translate).await
    }
}
