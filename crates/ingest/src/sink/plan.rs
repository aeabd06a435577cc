//! The work that is done on a batch before the sink takes it: decoding, the transform, and finding
//! each row's partition. It runs on the host's workers, in any order.

use std::collections::BTreeSet;
use std::sync::Arc;

use calve_core::Result;
use calve_decode::{Decoder, Origin};
use calve_table::{Prepared, Preparer, Writer};

use super::Target;
use crate::batch::{ChangeBatch, Changes, PartialRows, RejectedRecord};
use crate::columns::ColumnMapping;
use crate::event_time::{self, EventTimes};
use crate::format::DecodeTarget;
use crate::{Mode, RawBatch};

/// How batches become rows of the table as it is now. A change of schema makes a new plan.
pub(crate) struct Plan {
    pub target: DecodeTarget,
    mapping: ColumnMapping,
    preparer: Preparer,
}

/// A raw batch, and what a plan has made of it.
pub(crate) struct PreparedBatch {
    /// It is kept so that it can be decoded again under a newer plan.
    pub(super) raw: RawBatch,
    pub(super) plan: Arc<Plan>,
    /// An error means that no record of the batch's input can be read.
    pub(super) changes: Result<PreparedChanges>,
}

/// A [`ChangeBatch`] whose rows are ready for the writer.
#[derive(Default)]
pub(super) struct PreparedChanges {
    pub runs: Vec<Run>,
    /// How many good records there were. A transform may have made more rows of them, or fewer.
    pub records: usize,
    pub blank_rows: usize,
    pub rejected: Vec<RejectedRecord>,
    pub source_tables: BTreeSet<String>,
    pub event_times: EventTimes,
    pub late_rows: u64,
}

/// Changes with no truncate between them.
pub(super) struct Run {
    pub rows: Prepared,
    pub partial: Option<PartialRows>,
    /// It is set if the source table was truncated after them.
    pub truncate: Option<Origin>,
}

impl Plan {
    pub(super) fn new(
        target: &Target<'_>,
        writer: &Writer,
        converter: Decoder,
    ) -> Result<Arc<Self>> {
        let decode_target = DecodeTarget {
            converter,
            schema: target.mapping.source_schema(&target.table).clone(),
            request: Arc::new(target.read_request()?),
            input: target.job.input.clone(),
            continues_after_rejection: target.job.continues_after_rejection(),
            unmatched: target.unmatched.clone(),
            has_merged_sources: super::source_table::has_merged(&target.table),
            follows_source_key: target.mode == Mode::Upsert
                && target.spec.definition.key.is_none()
                && matches!(target.mapping, ColumnMapping::Direct),
        };
        if let Some(column) = &target.job.input.event_column {
            column.check(&decode_target.schema)?;
        }
        let mapping = target.mapping.clone();
        Ok(Arc::new(Self { target: decode_target, mapping, preparer: writer.preparer() }))
    }

    pub fn prepare(self: Arc<Self>, raw: RawBatch) -> PreparedBatch {
        let changes = self.target.decode(&raw, None).and_then(|decoded| {
            match (self.prepare_changes(decoded, &raw), &self.mapping) {
                // The transform has failed on some record, so each record is put to the test.
                (Err(_), ColumnMapping::Transformed(_)) => {
                    let check = |changes: &Changes| self.prepare_rows(changes).map(drop);
                    self.prepare_changes(self.target.decode(&raw, Some(&check))?, &raw)
                }
                (prepared, _) => prepared,
            }
        });
        PreparedBatch { raw, plan: self, changes }
    }

    fn prepare_changes(&self, batch: ChangeBatch, raw: &RawBatch) -> Result<PreparedChanges> {
        let mut prepared =
            PreparedChanges { rejected: batch.rejected, ..PreparedChanges::default() };
        for mut changes in batch.changes {
            if let Some(column) = &self.target.input.event_column {
                let (event_times, late_rows) = column.measure(&changes, raw)?;
                event_time::merge(&mut prepared.event_times, event_times);
                prepared.late_rows += late_rows;
            }
            let rows = self.prepare_rows(&changes)?;
            if let (ColumnMapping::Transformed(reshape), Some(partial)) =
                (&self.mapping, &mut changes.partial)
            {
                let expected = partial.unchanged.expected.iter();
                partial.unchanged.expected =
                    expected.filter_map(|(at, row)| Some((*at, reshape.copied(row)?))).collect();
            }
            prepared.records +=
                changes.rows.num_rows() + changes.delete_count() + changes.truncate.iter().len();
            prepared.blank_rows += changes.blank_rows;
            prepared.source_tables.append(&mut changes.source_tables);
            prepared.runs.push(Run { rows, partial: changes.partial, truncate: changes.truncate });
        }
        Ok(prepared)
    }

    fn prepare_rows(&self, changes: &Changes) -> Result<Prepared> {
        let changes = match &self.mapping {
            ColumnMapping::Direct => changes,
            ColumnMapping::Transformed(reshape) => &reshape.apply(changes)?,
        };
        match &changes.deletes {
            Some(deletes) => {
                self.preparer.prepare_changes(&changes.rows, &deletes.keys, &deletes.is_delete)
            }
            None => self.preparer.prepare(&changes.rows),
        }
    }
}

impl PreparedBatch {
    /// The rejected records that a change of the table's schema would make fit.
    pub(super) fn misfits(&self) -> impl Iterator<Item = &RejectedRecord> {
        let rejected = self.changes.iter().flat_map(|changes| &changes.rejected);
        rejected.filter(|record| record.schema_change.is_some())
    }
}
