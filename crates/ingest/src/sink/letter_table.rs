//! The columns of a dead-letter table.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Int64Array, LargeBinaryArray, RecordBatch, StringArray,
    TimestampMillisecondArray,
};
use calve_core::evolve::union;
use calve_core::syntax::{format_schema, parse_schema};
use calve_core::{Error, Result, TableDefinition};
use calve_table::{Commit, Context, Table};

use super::Load;
use super::target::create_if_staged;
use crate::DeadLetterSpec;
use crate::batch::{RejectedRecord, headers};
use crate::job::Job;

/// The columns that every dead-letter table has had.
const FIRST_COLUMNS: &str = "rejected_at timestamptz, target string, source string, position long, reason string, record binary, record_text string";

/// What a replay needs besides those.
const LATER_COLUMNS: &str = "key binary, headers list<struct<key string, value binary>>, timestamp timestamptz, is_tombstone boolean, csv_header string, load string";

/// Fails unless `table` is a dead-letter table.
pub(crate) fn check_dead_letter_table(table: &Table) -> Result<()> {
    if format_schema(table.schema()).starts_with(FIRST_COLUMNS) {
        return Ok(());
    }
    Err(Error::invalid(format!("{} is not a dead-letter table", table.metadata().location())))
}

/// Loads or stages the table of `spec` for the records of `main`, and adds the columns that it lacks.
pub(super) async fn open_table(
    job: &Job,
    spec: &DeadLetterSpec,
    main: &Table,
    context: &Context,
) -> Result<Table> {
    let schema = parse_schema(&format!("{FIRST_COLUMNS}, {LATER_COLUMNS}"))?;
    let (catalog, name) = (spec.catalog.clone(), spec.name.clone());
    let mut table = match Table::load(catalog.clone(), name.clone(), context).await? {
        Some(table) => table,
        None => Table::stage(catalog, name, context, &schema, &TableDefinition::default()).await?,
    };
    let location = table.metadata().location();
    if location == main.metadata().location() {
        let why = format!("{location} is the job's own table, so it is not a dead-letter table");
        return Err(Error::invalid(why).with_advice("Name another table for the rejected records."));
    }
    check_dead_letter_table(&table).map_err(|error| {
        error.with_advice("Name a table that does not exist yet, and it is created.")
    })?;
    job.metrics.watch(&table);
    if job.is_stream() {
        table.set_patient();
        create_if_staged(&mut table).await?;
    }
    let last_id = table.metadata().last_column_id();
    let whole = union(table.schema(), schema.as_struct().fields(), false, last_id)?;
    if whole.as_struct() != table.schema().as_struct() {
        table.evolve(whole);
        table.commit(Commit::default()).await?;
    }
    Ok(table)
}

/// The rows of the dead-letter table for `records`, which were meant for the table at `target`.
pub(super) fn to_rows(
    records: &[&RejectedRecord],
    target: &str,
    load: &Load,
    now_ms: i64,
) -> Result<RecordBatch> {
    let each = || records.iter();
    let envelopes = || each().map(|record| record.envelope.as_deref());
    let texts = each().map(|record| str::from_utf8(&record.bytes).ok());
    let times =
        envelopes().map(|it| it?.timestamp_ms.filter(|time| time.checked_mul(1000).is_some()));
    let are_tombstones = envelopes().map(|it| Some(it.is_some_and(|it| it.is_tombstone)));
    let [own, stranger] = [false, true].map(|is_stranger| load.to_json(is_stranger));
    let columns: [(&str, ArrayRef); 13] = [
        ("rejected_at", Arc::new(TimestampMillisecondArray::from_value(now_ms, records.len()))),
        ("target", Arc::new(StringArray::from_iter_values(each().map(|_| target)))),
        ("source", Arc::new(StringArray::from_iter_values(each().map(|r| &r.input)))),
        ("position", Arc::new(Int64Array::from_iter_values(each().map(|r| r.position)))),
        ("reason", Arc::new(StringArray::from_iter_values(each().map(|r| r.error.to_string())))),
        ("record", Arc::new(LargeBinaryArray::from_iter_values(each().map(|r| &r.bytes)))),
        ("record_text", Arc::new(StringArray::from_iter(texts))),
        ("key", Arc::new(LargeBinaryArray::from_iter(envelopes().map(|it| it?.key.as_ref())))),
        ("headers", headers::to_lists(envelopes().map(|it| Some(&it?.headers[..])))),
        ("timestamp", Arc::new(TimestampMillisecondArray::from_iter(times))),
        ("is_tombstone", Arc::new(BooleanArray::from_iter(are_tombstones))),
        ("csv_header", Arc::new(StringArray::from_iter(each().map(|r| r.csv_header.as_ref())))),
        (
            "load",
            Arc::new(StringArray::from_iter_values(
                each().map(|it| if it.is_stranger { &stranger } else { &own }),
            )),
        ),
    ];
    RecordBatch::try_from_iter(columns).map_err(Error::internal)
}
