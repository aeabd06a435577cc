//! Splits a very large page of plain values into a series of small pages.
//!
//! DuckDB writes pages of 100 MB, and PyArrow puts 1,024 values in a page however long they are.
//! Such a page is fetched and decompressed only as far as its rows are wanted.

use parquet::basic::{Compression, Type as Physical};
use parquet::column::page::Page;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::Stall;
use super::body::Body;
use super::header::PageHeader;
use super::inflate::Inflater;
use super::parts::{PART_BYTES, Parts, max_levels};
use crate::rows::Window;

/// A page up to this size is decompressed whole, which is quicker.
const LARGE_PAGE_BYTES: u64 = 8 << 20;

pub(super) struct LargePage {
    column: ColumnDescPtr,
    body: Body,
    levels: u64,
    /// Present once the levels have been decompressed.
    parts: Option<Parts>,
}

/// The size of a plain value, or `None` if each has its length in front of it.
fn width(column: &ColumnDescriptor) -> Option<usize> {
    match column.physical_type() {
        Physical::INT32 | Physical::FLOAT => Some(4),
        Physical::INT64 | Physical::DOUBLE => Some(8),
        Physical::INT96 => Some(12),
        Physical::FIXED_LEN_BYTE_ARRAY => Some(column.type_length() as usize),
        Physical::BYTE_ARRAY | Physical::BOOLEAN => None,
    }
}

impl LargePage {
    /// About how much memory the parts and the codec take.
    pub const MEMORY: u64 = 4 << 20;

    pub fn is_needed_for(
        header: &PageHeader,
        column: &ColumnDescriptor,
        codec: Compression,
    ) -> bool {
        header.uncompressed_len > LARGE_PAGE_BYTES
            && header.levels > 0
            && header.is_plain([column.max_def_level() > 0, column.max_rep_level() > 0])
            && column.physical_type() != Physical::BOOLEAN
            && Parts::supports(column)
            && Inflater::supports(codec)
    }

    pub fn new(column: ColumnDescPtr, body: Body, levels: u64) -> Self {
        Self { column, body, levels, parts: None }
    }

    pub fn is_done(&self) -> bool {
        self.parts.as_ref().is_some_and(|parts| parts.left() == 0)
    }

    /// The next part. A call that stalls can be repeated.
    pub fn next_part(&mut self, window: &mut Window) -> Result<Page, Stall> {
        let parts = match &mut self.parts {
            Some(parts) => parts,
            None => {
                let runs = self.body.take_levels(max_levels(&self.column), window)?;
                self.parts.insert(Parts::new(&self.column, runs.map(Some), self.levels))
            }
        };
        let mut count = 0;
        let mut len = 0;
        let width = width(&self.column);
        for has_value in parts.peek()? {
            len = match width {
                _ if len >= PART_BYTES => break,
                _ if !has_value => len,
                Some(width) => len + width,
                None => self.body.end_of_sized(len, window)?,
            };
            count += 1;
        }
        self.body.fill(len, window)?;
        if parts.left() == count as u64 {
            self.body.finish(window)?;
        }
        Ok(parts.take(count, self.body.take(len).as_slice()))
    }
}
