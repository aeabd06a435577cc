//! The pages of one column chunk, decompressed one at a time from a window on the file.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::body::Body;
use super::header::PageHeader;
use super::large_dictionary::{DictionaryBudget, LargeDictionary};
use super::large_page::LargePage;
use super::{Stall, damaged, zstd};
use crate::rows::{MIN_WINDOW, Window};
use crate::{Error, Result};

/// A page header holds little besides two bounds, so a header longer than this is damaged.
const MAX_HEADER_BYTES: u64 = 64 << 20;

pub(super) struct ChunkPages {
    pub window: Window,
    column: ColumnDescPtr,
    codec: Compression,
    /// Where the next page's header starts.
    offset: u64,
    /// The large page that is being returned in parts.
    large: Option<Box<LargePage>>,
    budget: DictionaryBudget,
    spilled: Option<Box<LargeDictionary>>,
}

impl ChunkPages {
    pub fn new(
        column: ColumnDescPtr,
        codec: Compression,
        start: u64,
        window: Window,
        budget: DictionaryBudget,
    ) -> Self {
        Self { window, column, codec, offset: start, large: None, budget, spilled: None }
    }

    /// Whether the last page has been returned.
    pub fn is_done(&self) -> bool {
        self.large.is_none()
            && self.spilled.as_ref().is_none_or(|spilled| spilled.is_idle())
            && self.offset >= self.window.end()
    }

    /// About how much memory the open pages take, by the headers that have been fetched.
    /// `uncompressed` is the size of the whole chunk.
    pub fn memory(&self, uncompressed: u64) -> u64 {
        let mut offset = self.offset;
        let mut dictionary = 0;
        let mut largest = None;
        while let Some(header) = PageHeader::parse(&self.window.contiguous(offset)) {
            if LargePage::is_needed_for(&header, &self.column, self.codec)
                || self.budget.spills(&header, &self.column, self.codec)
            {
                largest = largest.max(Some(LargePage::MEMORY));
            } else if header.is_dictionary {
                dictionary = header.uncompressed_len;
            } else {
                largest = largest.max(Some(header.uncompressed_len));
            }
            offset += header.len + header.stored_len;
        }
        // A dictionary is held both as a page and decoded.
        2 * dictionary + largest.unwrap_or(uncompressed.saturating_sub(dictionary).min(MIN_WINDOW))
    }

    /// The next page that holds a dictionary or any levels.
    pub fn next_page(&mut self) -> Result<Option<Page>, Stall> {
        while !self.is_done() {
            if let Some(large) = &mut self.large {
                let part = large.next_part(&mut self.window)?;
                self.large.take_if(|large| large.is_done());
                return Ok(Some(part));
            }
            if let Some(spilled) = self.spilled.as_mut().filter(|spilled| !spilled.is_idle()) {
                match spilled.next_part(&mut self.window)? {
                    Some(part) => return Ok(Some(part)),
                    None => continue,
                }
            }
            let header = self.header()?;
            let start = self.offset + header.len;
            let body = |codec| Body::new(header, codec, start);
            let end = start + header.stored_len;
            if end > self.window.end() {
                return Err(Error::corrupt("a column is cut short").into());
            }
            if LargePage::is_needed_for(&header, &self.column, self.codec) {
                let large = LargePage::new(self.column.clone(), body(self.codec)?, header.levels);
                (self.large, self.offset) = (Some(large.into()), end);
                continue;
            }
            if self.budget.spills(&header, &self.column, self.codec) {
                let spilled = LargeDictionary::new(&self.budget, body(self.codec)?, header.levels);
                (self.spilled, self.offset) = (Some(spilled.into()), end);
                continue;
            }
            let stored = self.window.get(self.offset..end).ok_or(Stall::Starved)?;
            self.window.release(end);
            self.offset = end;
            if !header.is_dictionary && header.levels == 0 {
                continue;
            }
            let page = self.decompress(stored, &header)?;
            let has_indices = page.is_data_page()
                && matches!(page.encoding(), Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY);
            match self.spilled.as_mut().filter(|_| has_indices) {
                Some(spilled) => spilled.add_page(&page, &self.column)?,
                None => return Ok(Some(page)),
            }
        }
        Ok(None)
    }

    fn header(&mut self) -> Result<PageHeader, Stall> {
        let max_len = (self.window.end() - self.offset).min(MAX_HEADER_BYTES);
        let mut bytes = self.window.contiguous(self.offset);
        loop {
            match PageHeader::parse(&bytes) {
                Some(header) => return Ok(header),
                None if bytes.len() as u64 >= max_len => return Err(damaged().into()),
                None => {
                    let len = (2 * bytes.len() as u64).max(256).min(max_len);
                    bytes =
                        self.window.get(self.offset..self.offset + len).ok_or(Stall::Starved)?;
                }
            }
        }
    }

    /// Reads a page with its header as a chunk of its own, so that no codec outlives the page.
    fn decompress(&self, stored: Bytes, header: &PageHeader) -> Result<Page> {
        let is_zstd = matches!(self.codec, Compression::ZSTD(_));
        let page = ColumnChunkMetaData::builder(self.column.clone())
            .set_compression(if is_zstd { Compression::UNCOMPRESSED } else { self.codec })
            .set_total_compressed_size(stored.len() as i64)
            .build()
            .and_then(|chunk| SerializedPageReader::new(Arc::new(stored), &chunk, 0, None))
            .and_then(|mut pages| pages.get_next_page());
        let mut page = page.map_err(Error::corrupt)?.ok_or_else(damaged)?;
        if is_zstd && !header.has_uncompressed_values {
            let (Page::DataPage { buf, .. }
            | Page::DataPageV2 { buf, .. }
            | Page::DictionaryPage { buf, .. }) = &mut page;
            let levels = header.level_lens.map_or(0, |[a, b]| (a + b) as usize);
            let (levels, frames) = buf.split_at_checked(levels).ok_or_else(damaged)?;
            *buf = zstd::decompress(levels, frames, header.uncompressed_len as usize)
                .map_err(|error| Error::corrupt(error).at("a zstd page is damaged"))?;
        }
        Ok(page)
    }
}
