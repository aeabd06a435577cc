//! Estimates the memory that the rows of a leaf will take, from its pages and before they are
//! decoded.
//!
//! No figure in a footer can tell that size: a dictionary index, a shared prefix or a run of levels
//! takes almost no space in the file. Where no value of a page can be much longer than the others,
//! the page's size is spread evenly over its rows, and its values are not examined.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::Page;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::encodings::{Deltas, Hybrid};
use crate::parquet::hybrid::bit_width;

/// How many levels are looked at in one go.
const STRIDE: u64 = 1024;

/// A stride of fewer bytes than this is spread evenly over its rows.
const EVEN_STRIDE_BYTES: u64 = 64 << 10;

/// A page of plain values up to this size is spread evenly over its rows. This size also bounds the
/// error of that estimate.
const EVEN_PAGE_BYTES: usize = 2 << 20;

/// Dictionary-encoded pages are spread evenly over their rows if no dictionary value is longer than
/// this.
const EVEN_VALUE_BYTES: u32 = 512;

/// How many rows have begun, and how many bytes have gone by, at some level of the leaf.
#[derive(Clone, Copy, Default)]
struct Mark {
    rows: u64,
    bytes: u64,
}

/// The sizes of the rows of one leaf of one row group. `None` means that a page is damaged.
pub(super) struct RowSizes {
    column: ColumnDescPtr,
    /// Sizes are taken to be even between one mark and the next.
    marks: VecDeque<Mark>,
    last: Mark,
    dictionary: Dictionary,
    page: Option<OpenPage>,
}

enum Dictionary {
    /// The size to count for each value. No value is more than four times as long.
    Even(u64),
    Lengths(Vec<u32>),
}

/// The levels of a page that have not been looked at.
struct OpenPage {
    left: u64,
    /// What each level takes besides its value's own length.
    level_bytes: u64,
    repetitions: Option<Hybrid>,
    definitions: Option<Hybrid>,
    lengths: Option<Lengths>,
}

/// Where the lengths of a page's values come from.
enum Lengths {
    Dictionary(Hybrid),
    Prefixes(Deltas),
    Plain(Bytes),
}

/// Working memory that all leaves share.
#[derive(Default)]
pub(super) struct Scratch {
    repetitions: Vec<u32>,
    definitions: Vec<u32>,
    lengths: Vec<u32>,
}

/// Splits a data page into its repetition and definition levels, if its leaf has any, and its
/// values.
pub(super) fn split(
    page: &Page,
    column: &ColumnDescriptor,
) -> Option<([Option<Hybrid>; 2], Bytes)> {
    let mut rest = page.buffer().clone();
    let count = page.num_values().into();
    let mut levels = |max: i16, encoding: Encoding, len: Option<u32>| {
        let width = bit_width(max as u32);
        let len = match len {
            Some(len) => len as usize,
            None if max == 0 => 0,
            None if encoding == Encoding::RLE => rest.try_get_u32_le().ok()? as usize,
            None => return Some(Some(Hybrid::without_runs(&mut rest, count, width))),
        };
        let runs = Hybrid::new((len <= rest.len()).then(|| rest.split_to(len))?, width)?;
        Some((max > 0).then_some(runs))
    };
    let (max_repetition, max_definition) = (column.max_rep_level(), column.max_def_level());
    let levels = match page {
        Page::DataPage { rep_level_encoding, def_level_encoding, .. } => [
            levels(max_repetition, *rep_level_encoding, None)?,
            levels(max_definition, *def_level_encoding, None)?,
        ],
        Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => [
            levels(max_repetition, Encoding::RLE, Some(*rep_levels_byte_len))?,
            levels(max_definition, Encoding::RLE, Some(*def_levels_byte_len))?,
        ],
        Page::DictionaryPage { .. } => return None,
    };
    Some((levels, rest))
}

/// Replaces the contents of `out` by the lengths of the next `count` plain values.
fn plain_lengths(values: &mut Bytes, count: usize, out: &mut Vec<u32>) -> Option<()> {
    let mut rest = &values[..];
    out.clear();
    for _ in 0..count {
        let len = rest.try_get_u32_le().ok()?;
        rest = rest.get(len as usize..)?;
        out.push(len);
    }
    values.advance(values.len() - rest.len());
    Some(())
}

impl RowSizes {
    pub fn new(column: ColumnDescPtr) -> Self {
        let last = Mark::default();
        let dictionary = Dictionary::Even(0);
        Self { column, marks: [last].into(), last, dictionary, page: None }
    }

    /// How many rows have begun in the levels that were looked at.
    pub fn rows(&self) -> u64 {
        self.last.rows
    }

    /// The bytes of the rows before `row`, as far as they have been looked at.
    pub fn bytes_before(&self, row: u64) -> u64 {
        let next = self.marks.partition_point(|mark| mark.rows <= row).max(1);
        let (Some(to), from) = (self.marks.get(next), self.marks[next - 1]) else {
            return self.last.bytes;
        };
        let share = row.saturating_sub(from.rows) as f64 / (to.rows - from.rows) as f64;
        from.bytes + ((to.bytes - from.bytes) as f64 * share) as u64
    }

    /// Forgets the sizes of the rows before `row`.
    pub fn release(&mut self, row: u64) {
        self.marks.drain(..self.marks.partition_point(|mark| mark.rows <= row).saturating_sub(1));
    }

    pub fn add_dictionary(&mut self, page: &Page) -> Option<()> {
        if self.column.physical_type() == Physical::BYTE_ARRAY {
            let mut lengths = Vec::new();
            let count = page.num_values() as usize;
            plain_lengths(&mut page.buffer().clone(), count, &mut lengths)?;
            let longest = lengths.iter().copied().max().unwrap_or(0);
            let mean = (page.buffer().len() / count.max(1)) as u64;
            self.dictionary = match longest {
                ..=EVEN_VALUE_BYTES => Dictionary::Even(mean.max(u64::from(longest) / 4)),
                _ => Dictionary::Lengths(lengths),
            };
        }
        Some(())
    }

    /// Starts on a data page, once [`advance`](Self::advance) has finished the previous page.
    /// Returns the row to which the page's first level belongs.
    pub fn add_page(&mut self, page: &Page, scratch: &mut Scratch) -> Option<u64> {
        let ([repetitions, definitions], mut values) = split(page, &self.column)?;
        let left = u64::from(page.num_values());
        let mean = (values.len() as u64).div_ceil(left.max(1));
        let (value_bytes, lengths) = match (self.column.physical_type(), page.encoding()) {
            (Physical::BYTE_ARRAY, _) if values.is_empty() => (4, None),
            (Physical::BYTE_ARRAY, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY) => {
                match self.dictionary {
                    Dictionary::Even(bytes) => (bytes.max(4), None),
                    Dictionary::Lengths(_) => {
                        let width = values.get_u8().into();
                        (4, Some(Lengths::Dictionary(Hybrid::new(values, width)?)))
                    }
                }
            }
            (Physical::BYTE_ARRAY, Encoding::DELTA_BYTE_ARRAY) => {
                (4 + mean, Some(Lengths::Prefixes(Deltas::new(values)?)))
            }
            (Physical::BYTE_ARRAY, Encoding::PLAIN) if values.len() > EVEN_PAGE_BYTES => {
                (4, Some(Lengths::Plain(values)))
            }
            (Physical::BYTE_ARRAY, _) => (4 + mean, None),
            (Physical::FIXED_LEN_BYTE_ARRAY, _) => (self.column.type_length().max(16) as u64, None),
            _ => (8, None),
        };
        let mut first_row = self.last.rows;
        if let ([Some(mut repetitions), _], _) = split(page, &self.column)? {
            repetitions.read(1, &mut scratch.repetitions)?;
            first_row = first_row.checked_sub((scratch.repetitions[0] > 0).into())?;
        }
        let level_bytes = value_bytes + if repetitions.is_some() { 4 } else { 0 };
        self.page = Some(OpenPage { left, level_bytes, repetitions, definitions, lengths });
        Some(first_row)
    }

    /// Measures some more levels of the page. Returns false if the page has no levels left.
    pub fn advance(&mut self, scratch: &mut Scratch) -> Option<bool> {
        let Some(mut page) = self.page.take().filter(|page| page.left > 0) else {
            return Some(false);
        };
        let is_even = page.repetitions.is_none() && page.lengths.is_none();
        let count = if is_even { page.left } else { page.left.min(STRIDE) };
        let max_definition = self.column.max_def_level() as u32;
        page.read(count as usize, max_definition, &self.dictionary, scratch)?;
        let Scratch { repetitions, definitions, lengths } = scratch;
        let bytes = count * page.level_bytes + lengths.iter().copied().map(u64::from).sum::<u64>();
        if lengths.is_empty() && repetitions.is_empty() || bytes <= EVEN_STRIDE_BYTES {
            let continued = repetitions.iter().filter(|level| **level > 0).count();
            self.mark(count - continued as u64, bytes);
        } else {
            let mut lengths = lengths.iter().copied();
            for index in 0..count as usize {
                let has_value = definitions.get(index).is_none_or(|level| *level == max_definition);
                let len = if has_value { lengths.next().unwrap_or(0) } else { 0 };
                let begins_row = repetitions.get(index).is_none_or(|level| *level == 0);
                self.mark(begins_row.into(), page.level_bytes + u64::from(len));
            }
        }
        self.page = Some(page);
        Some(true)
    }

    fn mark(&mut self, rows: u64, bytes: u64) {
        self.last = Mark { rows: self.last.rows + rows, bytes: self.last.bytes + bytes };
        self.marks.push_back(self.last);
    }
}

impl OpenPage {
    /// Decodes the next `count` levels and value lengths, as far as row sizes depend on them. The
    /// other vectors of `out` are left empty.
    fn read(
        &mut self,
        count: usize,
        max_definition: u32,
        dictionary: &Dictionary,
        out: &mut Scratch,
    ) -> Option<()> {
        let Scratch { repetitions, definitions, lengths } = out;
        [&mut *repetitions, &mut *definitions, &mut *lengths].into_iter().for_each(Vec::clear);
        self.left -= count as u64;
        if let Some(levels) = &mut self.repetitions {
            levels.read(count, repetitions)?;
        }
        let Some(source) = &mut self.lengths else { return Some(()) };
        if let Some(levels) = &mut self.definitions {
            levels.read(count, definitions)?;
        }
        let values = count - definitions.iter().filter(|level| **level != max_definition).count();
        match (source, dictionary) {
            (Lengths::Dictionary(indices), Dictionary::Lengths(known)) => {
                indices.read(values, lengths)?;
                lengths
                    .iter_mut()
                    .try_for_each(|index| known.get(*index as usize).map(|len| *index = *len))
            }
            (Lengths::Dictionary(_), Dictionary::Even(_)) => None,
            (Lengths::Prefixes(prefixes), _) => prefixes.read(values, lengths),
            (Lengths::Plain(rest), _) => plain_lengths(rest, values, lengths),
        }
    }
}
