//! Buffers the pages of one leaf column between its column chunk and the Arrow reader.
//!
//! Pages are decompressed and measured before the Arrow reader asks for them, so the reader never
//! waits for bytes. A page is kept until its rows have been read, so that a new reader can start in
//! it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::Result as ParquetResult;
use parquet::schema::types::ColumnDescPtr;

use super::chunk::ChunkPages;
use super::sizes::{RowSizes, Scratch};
use super::{Stall, damaged, miscounted};

pub(super) struct Leaf {
    pub pages: ChunkPages,
    sizes: RowSizes,
    is_repeated: bool,
    /// How many more levels the footer counts than the pages so far have held.
    levels_left: i64,
    has_ended: bool,
    dictionary: Option<Page>,
    held: VecDeque<HeldPage>,
    feed: Feed,
}

struct HeldPage {
    page: Page,
    /// The row to which the page's first level belongs.
    first_row: u64,
    /// How many rows began before the page.
    rows_before: u64,
}

impl Leaf {
    pub fn new(column: ColumnDescPtr, levels: i64, pages: ChunkPages) -> Self {
        Self {
            pages,
            is_repeated: column.max_rep_level() > 0,
            sizes: RowSizes::new(column),
            levels_left: levels,
            has_ended: false,
            dictionary: None,
            held: VecDeque::new(),
            feed: Feed::default(),
        }
    }

    /// Loads the pages of `rows` and returns their decoded size, but stops once that size is over
    /// `limit`. The leaf must have `total` rows in all.
    pub fn load(
        &mut self,
        rows: Range<u64>,
        total: u64,
        limit: u64,
        scratch: &mut Scratch,
    ) -> Result<u64, Stall> {
        // A list is whole only once the next row has begun, and the last row once nothing follows.
        let needed = rows.end + u64::from(self.is_repeated || rows.end == total);
        loop {
            let found = self.sizes.rows();
            if found > total || (self.has_ended && found < total) {
                return Err(miscounted().into());
            }
            let bytes = self.sizes.bytes_before(rows.end) - self.sizes.bytes_before(rows.start);
            if found >= needed || self.has_ended || bytes > limit {
                return Ok(bytes);
            }
            if !self.sizes.advance(scratch).ok_or_else(damaged)? {
                match self.pages.next_page()? {
                    Some(page) => self.add(page, scratch).ok_or_else(damaged)?,
                    None => self.has_ended = true,
                }
            }
        }
    }

    fn add(&mut self, page: Page, scratch: &mut Scratch) -> Option<()> {
        if page.is_dictionary_page() {
            (self.dictionary.is_none() && self.held.is_empty()).then_some(())?;
            self.sizes.add_dictionary(&page)?;
            self.dictionary = Some(page.clone());
        } else {
            let rows_before = self.sizes.rows();
            let first_row = self.sizes.add_page(&page, scratch)?;
            self.levels_left = self.levels_left.saturating_sub(page.num_values().into());
            self.held.push_back(HeldPage { page: page.clone(), first_row, rows_before });
        }
        let mut queue = self.feed.queue();
        queue.has_last_page = self.levels_left == 0 || self.pages.is_done();
        queue.pages.push_back(page);
        Some(())
    }

    /// Drops the pages and the sizes that only rows before `row` need.
    pub fn release(&mut self, row: u64) {
        self.sizes.release(row);
        while self.held.get(1).is_some_and(|next| next.rows_before <= row) {
            self.held.pop_front();
        }
    }

    /// The pages for a new reader, which must skip the rows that were released.
    pub fn new_feed(&mut self) -> Feed {
        let pages = self.dictionary.iter().chain(self.held.iter().map(|held| &held.page));
        let queue = Queue {
            released_rows: self.held.front().map_or(0, |held| held.first_row as usize),
            pages: pages.cloned().collect(),
            has_last_page: self.feed.queue().has_last_page,
        };
        self.feed = Feed(Arc::new(Mutex::new(queue)));
        self.feed.clone()
    }
}

/// The pages that the Arrow reader has not taken yet.
#[derive(Clone, Default)]
pub(super) struct Feed(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    /// The number of rows before `pages`. The reader sees them as one page, which it skips unread.
    released_rows: usize,
    pages: VecDeque<Page>,
    has_last_page: bool,
}

impl Feed {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PageReader for Feed {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        Ok(self.queue().pages.pop_front())
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        let queue = self.queue();
        let num_rows = Some(queue.released_rows).filter(|rows| *rows > 0);
        let is_dict = |page: &Page| num_rows.is_none() && page.is_dictionary_page();
        let about = |page| PageMetadata { num_rows, num_levels: None, is_dict: is_dict(page) };
        Ok(queue.pages.front().map(about))
    }

    /// Only the page of released rows reports a row count, so no other page is ever skipped.
    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.queue().released_rows = 0;
        Ok(())
    }

    fn at_record_boundary(&mut self) -> ParquetResult<bool> {
        let queue = self.queue();
        Ok(queue.has_last_page && queue.pages.is_empty())
    }
}

impl Iterator for Feed {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
