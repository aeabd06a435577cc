//! Writes rows and listings to stdout.

mod arrow;
mod parquet;
mod rows;

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::LazyLock;

use calve_core::Error;
use calve_core::text::{Cell, csv_field};
pub use rows::RowWriter;

use crate::Failure;
use crate::terminal::printable;

/// The most rows of an aligned table that are buffered and drawn together.
const MAX_PENDING_ROWS: usize = 1000;

/// The approximate limit on the bytes of the rows that are buffered and drawn together.
const MAX_PENDING_BYTES: usize = 4 << 20;

/// The approximate memory that a cell of an aligned table takes besides its text.
const CELL_OVERHEAD_BYTES: usize = 64;

/// Control characters are escaped for a terminal. A pipe or a file gets the data unchanged.
static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum RowFormat {
    /// Aligned columns, for people
    Table,
    /// Comma-separated values, with a header
    Csv,
    /// JSON Lines
    Json,
    /// An Apache Parquet file
    Parquet,
    /// An Arrow IPC stream
    Arrow,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ListFormat {
    /// Aligned columns, for people
    Table,
    /// Comma-separated values, with a header
    Csv,
    /// JSON Lines, with every detail
    Json,
}

pub fn stdout() -> BufWriter<Stdout> {
    BufWriter::with_capacity(256 << 10, io::stdout())
}

/// Writes a listing: each item whole as JSON, or else the columns that `row` picks from it.
pub fn write_list<T: serde::Serialize, const N: usize>(
    format: ListFormat,
    items: &[T],
    names: [&str; N],
    row: impl Fn(&T) -> [Cell; N],
) -> Result<(), Failure> {
    let mut out = stdout();
    if format == ListFormat::Json {
        for item in items {
            write_json(&mut out, &serde_json::to_string(item).map_err(Error::internal)?)?;
        }
    } else {
        let mut grid = Grid::new(format == ListFormat::Csv, names.into_iter());
        items.iter().try_for_each(|item| grid.push_row(&mut out, row(item).into_iter()))?;
        grid.draw(&mut out)?;
    }
    Ok(out.flush()?)
}

/// Rows of text, as CSV or as an aligned table.
struct Grid {
    names: Vec<String>,
    is_csv: bool,
    has_header: bool,
    /// The rows of an aligned table that are not drawn yet.
    pending_rows: Vec<Vec<String>>,
    /// The size of the longest pending row, to which the other rows are padded.
    longest_row_bytes: usize,
}

impl Grid {
    fn new<'a>(is_csv: bool, names: impl Iterator<Item = &'a str>) -> Self {
        Self {
            names: names.map(str::to_owned).collect(),
            is_csv,
            has_header: false,
            pending_rows: Vec::new(),
            longest_row_bytes: 0,
        }
    }

    fn push_row(
        &mut self,
        out: &mut impl Write,
        cells: impl Iterator<Item = Cell>,
    ) -> io::Result<()> {
        if self.is_csv {
            self.draw(out)?;
            return write_csv(out, cells);
        }
        let row = Vec::from_iter(cells.map(|cell| printable(cell.as_deref().unwrap_or("NULL"))));
        let size = row.iter().map(|cell| cell.len() + CELL_OVERHEAD_BYTES).sum();
        let rows = self.pending_rows.len();
        if rows == MAX_PENDING_ROWS
            || rows.saturating_mul(self.longest_row_bytes.max(size)) > MAX_PENDING_BYTES
        {
            self.draw(out)?;
        }
        self.longest_row_bytes =
            if self.pending_rows.is_empty() { size } else { self.longest_row_bytes.max(size) };
        self.pending_rows.push(row);
        Ok(())
    }

    /// Writes the pending rows, and the header if it is due.
    fn draw(&mut self, out: &mut impl Write) -> io::Result<()> {
        if std::mem::replace(&mut self.has_header, true) && self.pending_rows.is_empty() {
            return Ok(());
        }
        if self.is_csv {
            return write_csv(out, self.names.iter().cloned().map(Some));
        }
        let mut table = comfy_table::Table::new();
        table
            .load_preset(comfy_table::presets::NOTHING)
            .set_style(comfy_table::TableComponent::HeaderLines, '-');
        table
            .set_header(self.names.iter().map(|name| printable(name)))
            .add_rows(self.pending_rows.drain(..));
        writeln!(out, "{}", table.trim_fmt())
    }
}

/// Writes one line of JSON. For a terminal it escapes more characters, because JSON escapes only
/// some of the characters that a terminal acts on.
fn write_json(out: &mut impl Write, json: &str) -> io::Result<()> {
    if !*IS_TERMINAL || printable(json) == json {
        return writeln!(out, "{json}");
    }
    for c in json.chars() {
        if printable(c.encode_utf8(&mut [0; 4])).starts_with(c) {
            write!(out, "{c}")?;
        } else {
            write!(out, "\\u{:04x}", u32::from(c))?;
        }
    }
    writeln!(out)
}

fn write_csv(out: &mut impl Write, cells: impl Iterator<Item = Cell>) -> io::Result<()> {
    for (index, cell) in cells.enumerate() {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        if let Some(text) = cell.map(|text| if *IS_TERMINAL { printable(&text) } else { text }) {
            out.write_all(csv_field(&text).as_bytes())?;
        }
    }
    out.write_all(b"\n")
}
