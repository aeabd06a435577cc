//! JSON records: one to a line, pretty-printed, or in arrays.
//!
//! The grammar is RFC 8259's, and also takes the `NaN` and `Infinity` that Python writes.

mod build;
mod frame;
mod keys;
mod lexer;

pub(crate) use build::{assemble, has_key, read_embedded, read_records, with_default};
pub(crate) use frame::{Framer, first_record_len, standalone_records_len};
pub(crate) use keys::KnownKeys;
pub(crate) use lexer::{Lexer, unescape};
