//! Rows that are typed already, such as those of a Parquet file or a followed table.

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use calve_core::text::json_rows;
use calve_core::{Error, Result};

use super::{Check, DecodeTarget, Observation, OnBadRecord, RecordDecoder};
use crate::RawBatch;
use crate::batch::{ChangeBatch, Changes, DeclaredColumns, Payload, RejectedRecord, RowBatch};
use crate::source::ReadRequest;

pub(super) struct RowDecoder;

impl RecordDecoder for RowDecoder {
    fn declared_columns(&self, batch: &RawBatch) -> Vec<DeclaredColumns> {
        match &batch.payload {
            Payload::Columns(columns) | Payload::Rows(RowBatch { columns: Some(columns), .. }) => {
                vec![columns.clone()]
            }
            _ => Vec::new(),
        }
    }

    fn observe(&self, _: &RawBatch, _: &ReadRequest, _: OnBadRecord) -> Result<Observation> {
        Ok(Observation::default())
    }

    fn decode(
        &self,
        batch: &RawBatch,
        target: &DecodeTarget,
        check: Option<&Check<'_>>,
    ) -> Result<ChangeBatch> {
        let Payload::Rows(batch) = &batch.payload else { return Ok(ChangeBatch::default()) };
        let rows = target.converter.conform(&batch.rows).map_err(|e| e.located(batch.place()))?;
        let Some(check) = check else {
            return Ok(ChangeBatch { changes: Some(Changes::inserts(rows)), rejected: Vec::new() });
        };
        let mut bisection = Bisection {
            input: &batch.input,
            target,
            check,
            good: Vec::new(),
            rejected: Vec::new(),
        };
        bisection.visit(rows.clone(), batch.first_row)?;
        let good = concat_batches(rows.schema_ref(), &bisection.good).map_err(Error::internal)?;
        Ok(ChangeBatch { changes: Some(Changes::inserts(good)), rejected: bisection.rejected })
    }
}

/// Halves the rows that fail a check, until each row that fails stands alone.
struct Bisection<'a> {
    input: &'a str,
    target: &'a DecodeTarget,
    check: &'a Check<'a>,
    good: Vec<RecordBatch>,
    rejected: Vec<RejectedRecord>,
}

impl Bisection<'_> {
    fn visit(&mut self, rows: RecordBatch, first_row: u64) -> Result<()> {
        if !self.rejected.is_empty() && !self.target.continues_after_rejection {
            return Ok(());
        }
        match ((self.check)(&Changes::inserts(rows.clone())), rows.num_rows()) {
            (Ok(()), _) => self.good.push(rows),
            (Err(error), 0) => return Err(error),
            (Err(error), 1) => {
                let bytes = json_rows(&rows, self.target.schema.as_struct())?.concat().into();
                let row = RowBatch { rows, input: self.input.to_owned(), first_row, columns: None };
                self.rejected.push(RejectedRecord {
                    error: error.located(row.place()),
                    input: row.input,
                    position: first_row as i64,
                    bytes,
                    message: 0,
                    schema_change: None,
                });
            }
            (Err(_), count) => {
                let half = count / 2;
                self.visit(rows.slice(0, half), first_row)?;
                self.visit(rows.slice(half, count - half), first_row + half as u64)?;
            }
        }
        Ok(())
    }
}
