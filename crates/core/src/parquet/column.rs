//! Encodes one column chunk, a page at a time.
//!
//! Only the page being filled is held uncompressed, so a row group costs about its size on disk.

use std::sync::Arc;

use arrow_array::Array;
use iceberg::spec::PrimitiveType;
use parquet::basic::Encoding;
use parquet::column::page::Page;

use super::compress::SealedPage;
use super::hybrid;
use super::layout::{Leaf, ParquetLayout};
use super::stats::ColumnStats;
use crate::Result;
use crate::encode::dictionary::Dictionary;
use crate::encode::levels::ABSENT;
use crate::encode::{LeafRows, Scratch, plain};

/// The most rows added between two checks of a page's size.
const STRIDE: usize = 512;

/// One leaf of one row group, while it is being filled.
pub struct ColumnEncoder {
    chunk: ColumnChunk,
    /// The open page: its rows, its values in plain encoding, and its levels.
    rows: usize,
    values: Vec<u8>,
    definition: Vec<u8>,
    repetition: Vec<u8>,
    /// The dictionary, from the first page until it is full, if dictionary encoding suits the
    /// column.
    dictionary: Option<Dictionary>,
    /// The size of the sealed pages before they were encoded.
    consumed: u64,
}

/// One leaf of one row group, encoded.
pub struct ColumnChunk {
    pub(super) leaf: Arc<Leaf>,
    pub(super) dictionary: Option<SealedPage>,
    pub(super) pages: Vec<SealedPage>,
    /// How many of the first pages use the dictionary.
    pub(super) dictionary_pages: usize,
    pub(super) stats: ColumnStats,
}

impl ParquetLayout {
    /// An empty encoder for each leaf.
    pub fn encoders(&self) -> Vec<ColumnEncoder> {
        let encoder = |leaf: &Arc<Leaf>| ColumnEncoder {
            chunk: ColumnChunk {
                leaf: leaf.clone(),
                dictionary: None,
                pages: Vec::new(),
                dictionary_pages: 0,
                stats: ColumnStats::default(),
            },
            rows: 0,
            values: Vec::new(),
            definition: Vec::new(),
            repetition: Vec::new(),
            dictionary: None,
            consumed: 0,
        };
        self.leaves.iter().map(encoder).collect()
    }
}

impl ColumnEncoder {
    /// Adds the given rows of `source`. The open page and the dictionary each try to stay within
    /// `allowance` bytes.
    pub fn append(
        &mut self,
        source: &LeafRows,
        mut rows: &[u32],
        allowance: usize,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let leaf = self.chunk.leaf.clone();
        while !rows.is_empty() {
            let (now, later) =
                rows.split_at(rows.len().min(STRIDE).min(leaf.page_rows - self.rows));
            let indices = self.add_levels(source, now, &mut scratch.indices);
            plain::gather(&mut self.values, &source.values, indices, leaf.width())?;
            self.rows += now.len();
            if self.rows == leaf.page_rows || self.open_bytes() >= leaf.page_bytes.min(allowance) {
                self.seal_page(allowance, false, scratch)?;
            }
            rows = later;
        }
        Ok(())
    }

    /// Adds the levels of `rows`, and returns the array indices of their values.
    fn add_levels<'a>(
        &mut self,
        source: &LeafRows,
        rows: &'a [u32],
        indices: &'a mut Vec<u32>,
    ) -> &'a [u32] {
        let descriptor = &self.chunk.leaf.descriptor;
        let before = self.definition.len();
        indices.clear();
        let indices = match (&source.slots, source.values.nulls().filter(|n| n.null_count() > 0)) {
            (Some(slots), _) if descriptor.max_rep_level() > 0 => {
                for row in rows {
                    for slot in slots.row_starts[*row as usize]..slots.row_starts[*row as usize + 1]
                    {
                        self.definition.push(slots.definition[slot as usize]);
                        self.repetition.push(slots.repetition[slot as usize]);
                        indices.push(slots.index[slot as usize]);
                    }
                }
                indices.retain(|index| *index != ABSENT);
                indices
            }
            (Some(slots), _) => {
                self.definition.extend(rows.iter().map(|row| slots.definition[*row as usize]));
                indices.extend_from_slice(rows);
                indices.retain(|row| slots.index[*row as usize] != ABSENT);
                indices
            }
            (None, Some(nulls)) => {
                self.definition
                    .extend(rows.iter().map(|row| u8::from(nulls.is_valid(*row as usize))));
                indices.resize(rows.len(), 0);
                let mut count = 0;
                for (row, is_valid) in rows.iter().zip(&self.definition[before..]) {
                    indices[count] = *row;
                    count += usize::from(*is_valid);
                }
                &indices[..count]
            }
            (None, None) => {
                self.definition.resize(before + rows.len(), 1);
                rows
            }
        };
        let slots = self.definition.len() - before;
        self.chunk.stats.values += slots as u64;
        self.chunk.stats.nulls += (slots - indices.len()) as u64;
        indices
    }

    fn open_bytes(&self) -> usize {
        self.values.len() + self.definition.len() + self.repetition.len()
    }

    fn seal_page(&mut self, allowance: usize, is_last: bool, scratch: &mut Scratch) -> Result<()> {
        let leaf = self.chunk.leaf.clone();
        scratch.page.clear();
        let descriptor = &leaf.descriptor;
        write_levels(&mut scratch.page, &self.repetition, descriptor.max_rep_level());
        write_levels(&mut scratch.page, &self.definition, descriptor.max_def_level());
        let limit = leaf.dictionary_bytes.min(allowance);
        let encoding = self.write_values(&leaf, limit, is_last, scratch);
        let num_values = self.definition.len() as u32;
        let page = scratch.seal(leaf.codec, |buf| Page::DataPage {
            buf,
            num_values,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        self.chunk.stats.bytes += page.bytes.len() as u64;
        self.chunk.pages.push(page);
        self.consumed += self.open_bytes() as u64;
        self.rows = 0;
        self.values.clear();
        self.definition.clear();
        self.repetition.clear();
        if self.dictionary.as_ref().is_some_and(|dictionary| dictionary.values.len() > limit) {
            self.seal_dictionary(scratch)?;
        }
        Ok(())
    }

    fn write_values(
        &mut self,
        leaf: &Leaf,
        limit: usize,
        is_last: bool,
        scratch: &mut Scratch,
    ) -> Encoding {
        let known = self.dictionary.as_ref().map_or(0, |dictionary| dictionary.values.len());
        scratch.indices.clear();
        if let Some(dictionary) = &mut self.dictionary {
            dictionary.encode(&self.values, leaf.width(), &mut scratch.indices);
        } else if self.chunk.pages.is_empty() && leaf.ty != PrimitiveType::Boolean {
            self.dictionary = Dictionary::try_first_page(
                &self.values,
                leaf.width(),
                limit,
                is_last,
                &mut scratch.indices,
            );
        }
        let Some(dictionary) = &self.dictionary else {
            self.chunk.stats.observe(&leaf.ty, &self.values);
            if leaf.ty == PrimitiveType::Boolean {
                hybrid::pack(&mut scratch.page, &self.values, 1);
            } else {
                scratch.page.extend_from_slice(&self.values);
            }
            return Encoding::PLAIN;
        };
        let is_float = matches!(leaf.ty, PrimitiveType::Float | PrimitiveType::Double);
        self.chunk
            .stats
            .observe(&leaf.ty, if is_float { &self.values } else { &dictionary.values[known..] });
        let width = hybrid::bit_width(dictionary.len() as u32 - 1).max(1);
        scratch.page.push(width as u8);
        hybrid::encode(&mut scratch.page, &scratch.indices, width);
        self.chunk.dictionary_pages += 1;
        Encoding::RLE_DICTIONARY
    }

    fn seal_dictionary(&mut self, scratch: &mut Scratch) -> Result<()> {
        let Some(dictionary) = self.dictionary.take() else { return Ok(()) };
        let num_values = dictionary.len() as u32;
        scratch.page.clone_from(&dictionary.values);
        let page = scratch.seal(self.chunk.leaf.codec, |buf| Page::DictionaryPage {
            buf,
            num_values,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })?;
        self.chunk.stats.bytes += page.bytes.len() as u64;
        self.chunk.dictionary = Some(page);
        Ok(())
    }

    /// The memory that the encoder holds.
    pub fn memory(&self) -> usize {
        let open = self.values.capacity() + self.definition.capacity() + self.repetition.capacity();
        open + self.dictionary.as_ref().map_or(0, Dictionary::memory)
            + self.chunk.stats.bytes as usize
    }

    /// About how many bytes the chunk would take in the file if it ended now.
    pub fn estimated_size(&self) -> u64 {
        let sealed = self.chunk.stats.bytes;
        let ratio = if self.consumed == 0 { 1.0 } else { sealed as f64 / self.consumed as f64 };
        let dictionary =
            self.dictionary.as_ref().map_or(0, |dictionary| dictionary.values.len() / 2);
        sealed + (self.open_bytes() as f64 * ratio) as u64 + dictionary as u64
    }

    /// Ends the chunk.
    pub fn finish(mut self, scratch: &mut Scratch) -> Result<ColumnChunk> {
        if self.rows > 0 {
            self.seal_page(usize::MAX, true, scratch)?;
        }
        self.seal_dictionary(scratch).map(|()| self.chunk)
    }
}

pub(super) fn write_levels(page: &mut Vec<u8>, levels: &[u8], max: i16) {
    if max > 0 {
        let start = page.len() + 4;
        page.resize(start, 0);
        hybrid::encode(page, levels, hybrid::bit_width(max as u32));
        let len = (page.len() - start) as u32;
        page[start - 4..start].copy_from_slice(&len.to_le_bytes());
    }
}
