//! Rows that are typed already, such as those of a Parquet file or a followed table.

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::concat::concat_batches;
use arrow_select::filter::{filter, filter_record_batch};
use calve_core::iceberg::spec::Schema;
use calve_core::text::json_rows;
use calve_core::{Error, ErrorPlace, Result};
use calve_table::Unchanged;

use super::{Check, DecodeTarget, Observation, OnBadRecord, RecordDecoder};
use crate::RawBatch;
use crate::batch::{
    ChangeBatch, Changes, DeclaredColumns, Deletes, PartialRows, Payload, RejectedRecord, RowBatch,
    RowMarks,
};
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
        let batch = match &batch.payload {
            Payload::Rows(batch) => batch,
            Payload::Rejected(records) => {
                return Ok(ChangeBatch { changes: Vec::new(), rejected: records.clone() });
            }
            _ => return Ok(ChangeBatch::default()),
        };
        let rows = target.converter.conform(&batch.rows).map_err(|e| e.located(batch.place()))?;
        if let Some(marks) = &batch.marks {
            let changes = vec![marked_changes(&rows, batch, marks, target)?];
            return Ok(ChangeBatch { changes, rejected: Vec::new() });
        }
        let Some(check) = check else {
            return Ok(ChangeBatch { changes: vec![Changes::inserts(rows)], rejected: Vec::new() });
        };
        let mut bisection =
            Bisection { batch, target, check, good: Vec::new(), rejected: Vec::new() };
        bisection.visit(rows.clone(), 0)?;
        let good = concat_batches(rows.schema_ref(), &bisection.good).map_err(Error::internal)?;
        Ok(ChangeBatch { changes: vec![Changes::inserts(good)], rejected: bisection.rejected })
    }
}

/// Rejects `row`, which has this `number` in `input`.
pub(crate) fn reject_row(
    row: &RecordBatch,
    schema: &Schema,
    input: &str,
    number: u64,
    error: Error,
) -> Result<RejectedRecord> {
    let place = ErrorPlace::Rows { input: input.to_owned(), first: number, last: number };
    let bytes = json_rows(row, schema.as_struct())?.concat().into();
    Ok(RejectedRecord::new(error.located(place), input.to_owned(), number as i64, bytes))
}

/// The changes that `marks` make of `all`, which are the rows of `batch` in the target's columns.
fn marked_changes(
    all: &RecordBatch,
    batch: &RowBatch,
    marks: &RowMarks,
    target: &DecodeTarget,
) -> Result<Changes> {
    let lengths = marks.unchanged.iter().map(|(_, marks)| marks).chain(&marks.deletes);
    let mut lengths =
        lengths.map(BooleanArray::len).chain(marks.old_keys.iter().map(RecordBatch::num_rows));
    if lengths.any(|len| len != all.num_rows()) {
        return Err(Error::invalid("the marks do not fit their rows").located(batch.place()));
    }
    if let Some(record) = target.unmatched.as_ref().filter(|it| it.input == batch.input)
        && (0..all.num_rows()).any(|row| batch.number(row) as i64 == record.position)
    {
        return Err(record.to_bad_input());
    }
    let is_delete = match &marks.deletes {
        Some(deletes) => deletes.iter().map(|is_delete| is_delete == Some(true)).collect(),
        None => vec![false; all.num_rows()],
    };
    let [is_row, is_key] = [false, true]
        .map(|wanted| BooleanArray::from(Vec::from_iter(is_delete.iter().map(|is| *is == wanted))));
    let keep = |rows: &RecordBatch, kept| filter_record_batch(rows, kept).map_err(Error::internal);
    let (rows, keys) = (keep(all, &is_row)?, keep(all, &is_key)?);
    let column = |(name, marks): &(String, BooleanArray)| {
        Ok((name.clone(), filter(marks, &is_row).map_err(Error::internal)?.as_boolean().clone()))
    };
    let mut columns = marks.unchanged.iter().map(column).collect::<Result<Vec<_>>>()?;
    columns.retain(|(_, marks)| marks.true_count() > 0);
    let old_keys = marks.old_keys.as_ref().map(|keys| keep(keys, &is_row)).transpose()?;
    let partial = (!columns.is_empty() || old_keys.is_some()).then(|| {
        let numbers = Vec::from_iter((0..all.num_rows()).map(|row| batch.number(row)));
        let (all, schema, input) = (all.clone(), target.schema.clone(), batch.input.clone());
        let why = Error::bad_input(
            "a value is marked as unchanged, and the table has no row to take it from",
        );
        let reject =
            move |at| reject_row(&all.slice(at, 1), &schema, &input, numbers[at], why.clone());
        PartialRows {
            unchanged: Unchanged { columns, old_keys, ..Unchanged::default() },
            reject: Box::new(reject),
        }
    });
    let deletes =
        (keys.num_rows() > 0).then_some(Deletes { keys, is_delete, messages: Vec::new() });
    Ok(Changes { deletes, partial, ..Changes::inserts(rows) })
}

/// Halves the rows that fail a check, until each row that fails stands alone.
struct Bisection<'a> {
    batch: &'a RowBatch,
    target: &'a DecodeTarget,
    check: &'a Check<'a>,
    good: Vec<RecordBatch>,
    rejected: Vec<RejectedRecord>,
}

impl Bisection<'_> {
    fn visit(&mut self, rows: RecordBatch, first_row: usize) -> Result<()> {
        if !self.rejected.is_empty() && !self.target.continues_after_rejection {
            return Ok(());
        }
        match ((self.check)(&Changes::inserts(rows.clone())), rows.num_rows()) {
            (Ok(()), _) => self.good.push(rows),
            (Err(error), 0) => return Err(error),
            (Err(error), 1) => {
                let (schema, number) = (&self.target.schema, self.batch.number(first_row));
                self.rejected.push(reject_row(&rows, schema, &self.batch.input, number, error)?);
            }
            (Err(_), count) => {
                let half = count / 2;
                self.visit(rows.slice(0, half), first_row)?;
                self.visit(rows.slice(half, count - half), first_row + half)?;
            }
        }
        Ok(())
    }
}
