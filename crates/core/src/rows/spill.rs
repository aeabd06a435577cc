//! Storage outside memory for data that a decoder cannot hold.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::Result;

/// Stores pieces of bytes, and reads any part of a piece back. The caller of a decoder provides the
/// spill.
pub trait Spill: Send + Sync {
    /// Stores `piece`, and returns its byte range in the spill.
    fn add(&self, piece: &[u8]) -> Result<Range<u64>>;

    /// Reads a byte range that lies within one stored piece.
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
