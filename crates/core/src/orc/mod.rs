//! ORC data files, with Iceberg's type attributes.
//!
//! A file is a series of stripes and a tail. A stripe holds a few streams for each column, and a
//! footer that locates those streams. The tail holds the types, the stripe offsets and the
//! statistics.

mod compress;
mod proto;
mod read;
#[cfg(test)]
mod tests;
mod types;
mod write;

pub(crate) use read::{OrcFile, Tail};
pub(crate) use write::{ColumnChunk, ColumnEncoder, FileAssembler, OrcLayout};

/// The seconds from 1970 to 2015, from which timestamps are counted.
const EPOCH: i64 = 1_420_070_400;

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// The bit widths of packed integers, by their five-bit codes.
const WIDTHS: [u8; 32] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 26, 28,
    30, 32, 40, 48, 56, 64,
];
