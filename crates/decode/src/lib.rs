//! CSV, JSON, Avro, Protobuf, Debezium and text bytes to Arrow, and schema inference.
//!
//! This crate is a part of the `calve` binary. Its interface may change in any release.
//!
//! A `Splitter` cuts an input into `Chunk`s of whole records. Chunks are independent, so any
//! number of threads can pass them to an `Inference` or a `Decoder`. Nothing here does I/O,
//! and it builds for `wasm32-unknown-unknown`.
//!
//! Text is decoded in two passes over a chunk, which fits in a core's cache. The first pass locates
//! each value. The second converts one column at a time, straight into Arrow buffers. Typed messages
//! and change events are appended to such buffers one record at a time.
//!
//! ```
//! use calve_decode::{Decoder, Format, Inference, Options, Splitter};
//!
//! let options = Options::default();
//! let mut bytes = b"id;name\r\n1;Ada\r\n2;Grace".to_vec();
//! let chunk = Splitter::new("people.csv", Format::Csv, &options, None).finish(&mut bytes)?;
//! let inferred = Inference::from_chunk(&chunk, &options)?.finish(&options)?;
//! assert_eq!(calve_core::syntax::format_schema(inferred.schema()), "id long, name string");
//! assert_eq!(Decoder::inferred(&inferred, &options)?.decode(&chunk)?.batch.num_rows(), 2);
//! # Ok::<(), calve_core::Error>(())
//! ```

#![deny(clippy::disallowed_methods)]

mod avro;
mod cell;
mod changes;
mod chunk;
mod connect;
mod convert;
mod csv;
mod decoder;
mod fault;
mod infer;
mod isolate;
mod json;
mod labels;
mod lookahead;
mod notes;
mod options;
mod plan;
mod protobuf;
mod splitter;
mod typed;
mod varint;

pub use {
    changes::{Deletes, Dependent, HistoryEntry, MessageTypes, Need, Origin},
    chunk::{BadRecord, Chunk, SchemaChange},
    decoder::{Decoded, Decoder},
    infer::{Inference, Inferred, with_constants},
    labels::{Label, LabeledRecord, Labels},
    options::{
        BinaryEncoding, ColumnType, DecimalEncoding, DecimalSeparator, Escape, Format, Options,
        Quote, TimeFormat, TimeUnit, TimeZone,
    },
    plan::former_name_note,
    protobuf::{ProtoFile, ProtoSchema},
    splitter::{MAX_RECORD_BYTES, Splitter},
    typed::{MessageType, with_stated_types},
};
