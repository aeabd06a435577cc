//! Spills a very large dictionary out of memory, and returns its data pages as plain values.
//!
//! PyArrow looks at a dictionary's size only after every 1,024 values, however long they are.

use std::ops::Range;
use std::sync::Arc;

use bytes::Buf;
use parquet::basic::{Compression, Type as Physical};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::body::Body;
use super::encodings::Hybrid;
use super::header::PageHeader;
use super::inflate::Inflater;
use super::parts::{PART_BYTES, Parts};
use super::sizes::split;
use super::{Stall, damaged};
use crate::Result;
use crate::rows::{Spill, Window};

/// The maximum size of a dictionary in memory, and the spill that takes larger dictionaries.
pub(super) struct DictionaryBudget {
    pub max_bytes: u64,
    pub spill: Arc<dyn Spill>,
}

impl DictionaryBudget {
    /// Whether this is the header of a dictionary that is to be spilled.
    pub fn spills(
        &self,
        header: &PageHeader,
        column: &ColumnDescriptor,
        codec: Compression,
    ) -> bool {
        header.is_dictionary
            && header.uncompressed_len > self.max_bytes
            && column.physical_type() == Physical::BYTE_ARRAY
            && Parts::supports(column)
            && Inflater::supports(codec)
    }
}

pub(super) struct LargeDictionary {
    spill: Arc<dyn Spill>,
    /// The dictionary's page until all of it is spilled, and how many values it has left.
    unread: Option<(Body, u64)>,
    /// Where each value lies in the spill, with its length in front of it.
    places: Vec<Range<u64>>,
    /// The levels and the indices of the data page that is being returned in parts.
    page: Option<(Parts, Hybrid)>,
}

impl LargeDictionary {
    pub fn new(budget: &DictionaryBudget, body: Body, values: u64) -> Self {
        let spill = budget.spill.clone();
        let places = Vec::new();
        Self { spill, unread: Some((body, values)), places, page: None }
    }

    /// Whether [`next_part`](Self::next_part) has nothing to do.
    pub fn is_idle(&self) -> bool {
        self.unread.is_none() && self.page.is_none()
    }

    /// Starts on a page of indices into the dictionary.
    pub fn add_page(&mut self, page: &Page, column: &ColumnDescriptor) -> Result<()> {
        let (runs, mut indices) = split(page, column).ok_or_else(damaged)?;
        let width = indices.try_get_u8().unwrap_or(0);
        let indices = Hybrid::new(indices, width.into()).ok_or_else(damaged)?;
        self.page = Some((Parts::new(column, runs, page.num_values().into()), indices));
        Ok(())
    }

    /// Returns the next part of the current data page, if any is left. A call that stalls can be
    /// repeated.
    pub fn next_part(&mut self, window: &mut Window) -> Result<Option<Page>, Stall> {
        self.spill_values(window)?;
        let Some((parts, indices)) = &mut self.page else { return Ok(None) };
        let mut count = 0;
        let mut values = Vec::new();
        let mut index = Vec::new();
        for has_value in parts.peek()? {
            if values.len() >= PART_BYTES {
                break;
            }
            if has_value {
                let place =
                    indices.read(1, &mut index).and_then(|()| self.places.get(index[0] as usize));
                values.append(&mut self.spill.read(place.ok_or_else(damaged)?)?);
            }
            count += 1;
        }
        let part = parts.take(count, &values);
        self.page.take_if(|(parts, _)| parts.left() == 0);
        Ok(Some(part))
    }

    fn spill_values(&mut self, window: &mut Window) -> Result<(), Stall> {
        while let Some((body, left)) = &mut self.unread {
            let mut places = Vec::new();
            let mut len = 0;
            while (places.len() as u64) < *left && len < PART_BYTES {
                let end = body.end_of_sized(len, window)?;
                places.push(len as u64..end as u64);
                len = end;
            }
            body.fill(len, window)?;
            if places.len() as u64 == *left {
                body.finish(window)?;
            }
            let start = self.spill.add(body.take(len).as_slice())?.start;
            self.places.extend(places.iter().map(|place| start + place.start..start + place.end));
            *left -= places.len() as u64;
            self.unread.take_if(|(_, left)| *left == 0);
        }
        Ok(())
    }
}
