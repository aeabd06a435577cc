//! Room outside memory for what a decoder cannot hold.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::Result;

/// Keeps pieces of bytes, and gives any part of them back. The caller of a decoder provides it.
pub trait Spill: Send + Sync {
    /// Stores `piece`, and says where.
    fn add(&self, piece: &[u8]) -> Result<Range<u64>>;

    /// The bytes at a place within a piece that was added.
    fn read(&self, place: &Range<u64>) -> Result<Vec<u8>>;
}

impl Spill for Mutex<Vec<u8>> {
    fn add(&self, piece: &[u8]) -> Result<Range<u64>> {
        let mut all = self.lock().unwrap_or_else(PoisonError::into_inner);
        all.extend_from_slice(piece);
        Ok((all.len() - piece.len()) as u64..all.len() as u64)
    }

    fn read(&self, place: &Range<u64>) -> Result<Vec<u8>> {
        let all = self.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(all[place.start as usize..place.end as usize].to_vec())
    }
}
