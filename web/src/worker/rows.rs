//! Rows as text: a page at a time for the screen, and all at once as CSV.

use arrow_array::RecordBatch;
use calve_core::iceberg::spec::Schema;
use calve_core::syntax::parse_filter;
use calve_core::text::{Cell, cells, csv_field};
use calve_core::{Error, Result};
use calve_table::{Changes, Scan, ScanTask, Table};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use js_sys::Array;
use wasm_bindgen::JsValue;
use web_sys::{Blob, BlobPropertyBag};

use super::engine::ends;
use super::session::{column, point};
use super::{Answer, to_answer};
use crate::protocol::{Column, PAGE, Page, Row, RowsOf};

/// The maximum number of characters of a value that are shown. A download has the whole value.
const MAX_CELL_CHARS: usize = 1000;

/// How many files are opened ahead.
const FILES_AT_ONCE: usize = 4;

pub enum Rows {
    Of(Scan),
    Changed(Changes),
}

/// Leaves out the columns of types that Calve cannot read.
fn readable(scan: Scan) -> Result<Scan> {
    let fields = scan.table_schema().as_struct().fields();
    let names = Vec::from_iter(fields.iter().map(|field| field.name.clone()));
    scan.select(&names)
}

pub fn scan(table: &Table, at: &str, filter: &str) -> Result<Scan> {
    let scan = readable(table.scan().at(&point(table, at)?)?)?;
    if filter.trim().is_empty() {
        return Ok(scan);
    }
    let predicate = parse_filter(filter, scan.table_schema())?;
    scan.filter(&predicate)
}

impl Rows {
    pub fn of(table: &Table, of: &RowsOf) -> Result<Self> {
        match of {
            RowsOf::Snapshot { at, filter } => scan(table, at, filter).map(Self::Of),
            RowsOf::Diff(pair) => {
                let (from, to) = ends(table, pair)?;
                table.changes_between(from.as_ref(), &to)?.narrow(readable).map(Self::Changed)
            }
        }
    }

    fn schema(&self) -> Result<Schema> {
        match self {
            Self::Of(scan) => scan.schema(),
            Self::Changed(changes) => changes.schema(),
        }
    }

    pub fn columns(&self) -> Result<Vec<Column>> {
        Ok(self.schema()?.as_struct().fields().iter().map(|field| column(field)).collect())
    }

    async fn batches(&self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        match self {
            Self::Of(scan) => scan.batches().await,
            Self::Changed(changes) => changes.batches().await,
        }
    }
}

fn text_of(batch: &RecordBatch, schema: &Schema) -> Result<Vec<Vec<Cell>>> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for (array, field) in batch.columns().iter().zip(schema.as_struct().fields()) {
        rows.iter_mut()
            .zip(cells(array, &field.field_type)?)
            .for_each(|(row, cell)| row.push(cell));
    }
    Ok(rows)
}

/// The rows that have been read so far. An error takes one row's place, and the rest follow.
pub struct Cursor {
    schema: Schema,
    rest: Option<BoxStream<'static, Result<RecordBatch>>>,
    /// The batches and errors so far, each with the number of its first row.
    read: Vec<(usize, Result<RecordBatch>)>,
    total: usize,
}

impl Cursor {
    pub async fn open(rows: Rows, undecodable: Vec<String>) -> Result<Self> {
        let rest = match &rows {
            Rows::Changed(_) => rows.batches().await?,
            Rows::Of(scan) => {
                let (tasks, damage) = scan.plan_readable().await?;
                let scan = scan.clone();
                let read = move |task: ScanTask| match undecodable.contains(&task.file.path) {
                    true => Err(Error::corrupt("the file cannot be decoded").at(task.file.path)),
                    false => scan.read(vec![task]),
                };
                // A stream ends at its first error, so each file has its own stream.
                let files = stream::iter(tasks).map(move |task| match read(task) {
                    Ok(batches) => batches.into_future(),
                    Err(error) => stream::iter([Err(error)]).boxed().into_future(),
                });
                let files = files
                    .buffered(FILES_AT_ONCE)
                    .flat_map(|(first, rest)| stream::iter(first).chain(rest));
                stream::iter(damage).map(Err).chain(files).boxed()
            }
        };
        Ok(Self { schema: rows.schema()?, rest: Some(rest), read: Vec::new(), total: 0 })
    }

    pub async fn page(&mut self, page: usize) -> Result<Answer> {
        let (start, end) = (page * PAGE, (page + 1) * PAGE);
        while let Some(rest) = self.rest.as_mut().filter(|_| self.total <= end + PAGE) {
            let Some(next) = rest.next().await else {
                self.rest = None;
                break;
            };
            let first = self.total;
            self.total += next.as_ref().map_or(1, RecordBatch::num_rows);
            self.read.push((first, next));
        }
        let mut items = Vec::new();
        let from = self.read.partition_point(|(first, _)| *first <= start);
        for (first, part) in self.read.iter().skip(from.saturating_sub(1)).take_while(|p| p.0 < end)
        {
            match part {
                Ok(batch) => {
                    let skipped = start.saturating_sub(*first).min(batch.num_rows());
                    let len = (batch.num_rows() - skipped).min(PAGE - items.len());
                    let rows = text_of(&batch.slice(skipped, len), &self.schema)?.into_iter();
                    items.extend(
                        rows.map(|row| Row::Cells(row.into_iter().map(shortened).collect())),
                    );
                }
                Err(error) => items.push(Row::Damage(error.to_string())),
            }
        }
        to_answer(&Page { total: self.total, is_whole: self.rest.is_none(), items })
    }
}

fn shortened(cell: Cell) -> Cell {
    cell.map(|text| match text.char_indices().nth(MAX_CELL_CHARS) {
        Some((at, _)) => format!("{}…", &text[..at]),
        None => text,
    })
}

/// Guards against CSV injection. A spreadsheet runs a cell that starts like a formula, unless an
/// apostrophe comes first. A spreadsheet that splits at semicolons or tabs ignores quotes inside a
/// line, so a cell can start after those characters too.
fn escape_formula(text: &str) -> String {
    let mut safe = String::from(if text.starts_with(['\t', '\r', '\n']) { "'" } else { "" });
    for part in text.split_inclusive([';', '\t', '\r', '\n']) {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let is_active = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        safe.extend([if is_active { "'" } else { "" }, part]);
    }
    safe
}

fn push_line(csv: &mut String, cells: impl Iterator<Item = (Cell, bool)>) {
    for (at, (cell, is_number)) in cells.enumerate() {
        csv.push_str(if at == 0 { "" } else { "," });
        let Some(text) = cell else { continue };
        let text = if is_number && text != "-Infinity" { text } else { escape_formula(&text) };
        match csv_field(&text) {
            bare if bare == text && text.contains([';', '\t']) => csv.extend(["\"", &text, "\""]),
            field => csv.push_str(&field),
        }
    }
    csv.push_str("\r\n");
}

/// Returns all of `rows` as a CSV file. Unlike the grid on screen, it fails if any row cannot be
/// read.
pub async fn download(rows: Rows) -> Result<Answer> {
    let schema = rows.schema()?;
    let columns = rows.columns()?;
    let parts = Array::new();
    let blob = |parts: &Array| {
        let options = BlobPropertyBag::new();
        options.set_type("text/csv");
        let made = Blob::new_with_str_sequence_and_options(parts, &options);
        made.map(JsValue::from).map_err(|_| Error::io("the browser has no room for the file"))
    };
    // Without the byte order mark, Excel does not read the file as UTF-8.
    let mut csv = "\u{feff}".to_owned();
    let mut count = 0;
    push_line(&mut csv, columns.iter().map(|column| (Some(column.name.clone()), false)));
    let mut batches = rows.batches().await?;
    loop {
        // Pass bytes, because a string loses a leading byte order mark on its way to JavaScript.
        parts.push(&blob(&Array::of1(&js_sys::Uint8Array::from(
            std::mem::take(&mut csv).as_bytes(),
        )))?);
        let Some(batch) = batches.try_next().await? else { break };
        count += batch.num_rows() as u64;
        for row in text_of(&batch, &schema)? {
            push_line(&mut csv, row.into_iter().zip(columns.iter().map(|column| column.is_number)));
        }
    }
    Ok(Answer(count.to_string(), blob(&parts)?))
}
