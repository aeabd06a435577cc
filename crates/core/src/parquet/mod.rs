//! Parquet data files.
//!
//! Calve encodes pages itself, and leaves page headers, footers and the decoding of values to the
//! `parquet` crate. Calve's encoder gathers values by row number, so partitioning copies nothing.
//! It allocates nothing ahead, so an open file is cheap. It chooses between a dictionary and plain
//! values for each column chunk, and writes only v1 pages with those two encodings, which every
//! engine reads.

mod column;
mod compress;
mod file;
mod footer;
mod hybrid;
mod input;
mod layout;
pub(crate) mod read;
mod splice;
mod stats;

pub(crate) use column::{ColumnChunk, ColumnEncoder};
pub(crate) use file::FileAssembler;
pub use footer::footer_len;
pub(crate) use footer::{dictionary_offset, read_footer};
pub use input::ParquetInput;
pub(crate) use layout::ParquetLayout;
pub use splice::{SpliceInput, Splicer};
