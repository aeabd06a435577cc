//! The parts of ORC's protobuf messages that Calve reads or writes.
//!
//! A `required` field is always written, and is zero where a file lacks it. Enumerations are kept
//! as numbers, so that an unknown one is never taken for the default.

use bytes::Bytes;
use prost::{Enumeration, Message};

#[derive(Clone, Copy, Debug, PartialEq, Enumeration)]
pub enum Compression {
    None = 0,
    Zlib = 1,
    Snappy = 2,
    Lzo = 3,
    Lz4 = 4,
    Zstd = 5,
    Brotli = 6,
}

#[derive(Clone, Copy, Debug, PartialEq, Enumeration)]
pub enum Kind {
    Boolean = 0,
    Byte = 1,
    Short = 2,
    Int = 3,
    Long = 4,
    Float = 5,
    Double = 6,
    String = 7,
    Binary = 8,
    Timestamp = 9,
    List = 10,
    Map = 11,
    Struct = 12,
    Union = 13,
    Decimal = 14,
    Date = 15,
    Varchar = 16,
    Char = 17,
    TimestampInstant = 18,
}

#[derive(Clone, Copy, Debug, PartialEq, Enumeration)]
pub enum StreamKind {
    Present = 0,
    Data = 1,
    Length = 2,
    DictionaryData = 3,
    DictionaryCount = 4,
    Secondary = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Enumeration)]
pub enum Encoding {
    Direct = 0,
    Dictionary = 1,
    DirectV2 = 2,
    DictionaryV2 = 3,
}

/// The part of a file just before its last byte, and the only part that is never compressed.
#[derive(Clone, Message)]
pub struct PostScript {
    #[prost(uint64, required, tag = 1)]
    pub footer_length: u64,
    #[prost(int32, optional, tag = 2)]
    pub compression: Option<i32>,
    #[prost(uint64, optional, tag = 3)]
    pub compression_block_size: Option<u64>,
    #[prost(uint32, repeated, tag = 4)]
    pub version: Vec<u32>,
    #[prost(uint64, required, tag = 5)]
    pub metadata_length: u64,
    #[prost(uint32, required, tag = 6)]
    pub writer_version: u32,
    #[prost(string, optional, tag = 8000)]
    pub magic: Option<String>,
}

#[derive(Clone, Message)]
pub struct Footer {
    #[prost(uint64, required, tag = 1)]
    pub header_length: u64,
    #[prost(uint64, required, tag = 2)]
    pub content_length: u64,
    #[prost(message, repeated, tag = 3)]
    pub stripes: Vec<StripeInformation>,
    #[prost(message, repeated, tag = 4)]
    pub types: Vec<Type>,
    #[prost(uint64, required, tag = 6)]
    pub number_of_rows: u64,
    #[prost(bytes = "bytes", repeated, tag = 7)]
    pub statistics: Vec<Bytes>,
    #[prost(uint32, required, tag = 8)]
    pub row_index_stride: u32,
    #[prost(uint32, required, tag = 9)]
    pub writer: u32,
    #[prost(bytes = "bytes", optional, tag = 10)]
    pub encryption: Option<Bytes>,
    #[prost(int32, optional, tag = 11)]
    pub calendar: Option<i32>,
    #[prost(string, optional, tag = 12)]
    pub software_version: Option<String>,
}

#[derive(Clone, Message)]
pub struct StripeInformation {
    #[prost(uint64, required, tag = 1)]
    pub offset: u64,
    #[prost(uint64, required, tag = 2)]
    pub index_length: u64,
    #[prost(uint64, required, tag = 3)]
    pub data_length: u64,
    #[prost(uint64, required, tag = 4)]
    pub footer_length: u64,
    #[prost(uint64, required, tag = 5)]
    pub number_of_rows: u64,
}

/// One node of the tree of types, which is listed in pre-order.
#[derive(Clone, Message)]
pub struct Type {
    #[prost(int32, required, tag = 1)]
    pub kind: i32,
    #[prost(uint32, repeated, tag = 2)]
    pub subtypes: Vec<u32>,
    #[prost(string, repeated, tag = 3)]
    pub field_names: Vec<String>,
    #[prost(uint32, optional, tag = 5)]
    pub precision: Option<u32>,
    #[prost(uint32, optional, tag = 6)]
    pub scale: Option<u32>,
    #[prost(message, repeated, tag = 7)]
    pub attributes: Vec<StringPair>,
}

#[derive(Clone, Message)]
pub struct StringPair {
    #[prost(string, required, tag = 1)]
    pub key: String,
    #[prost(string, required, tag = 2)]
    pub value: String,
}

#[derive(Clone, Message)]
pub struct Metadata {
    #[prost(message, repeated, tag = 1)]
    pub stripes: Vec<StripeStatistics>,
}

/// Each column's [`ColumnStatistics`] stay encoded until they are asked for.
#[derive(Clone, Message)]
pub struct StripeStatistics {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    pub columns: Vec<Bytes>,
}

#[derive(Clone, Message)]
pub struct ColumnStatistics {
    #[prost(uint64, optional, tag = 1)]
    pub number_of_values: Option<u64>,
    #[prost(message, optional, tag = 2)]
    pub integers: Option<IntegerStatistics>,
    #[prost(message, optional, tag = 3)]
    pub doubles: Option<DoubleStatistics>,
    #[prost(message, optional, tag = 4)]
    pub strings: Option<StringStatistics>,
    #[prost(message, optional, tag = 5)]
    pub booleans: Option<BucketStatistics>,
    #[prost(message, optional, tag = 6)]
    pub decimals: Option<DecimalStatistics>,
    #[prost(message, optional, tag = 7)]
    pub dates: Option<IntegerStatistics>,
    #[prost(message, optional, tag = 8)]
    pub binaries: Option<BinaryStatistics>,
    #[prost(message, optional, tag = 9)]
    pub timestamps: Option<TimestampStatistics>,
    #[prost(bool, optional, tag = 10)]
    pub has_null: Option<bool>,
    #[prost(uint64, optional, tag = 11)]
    pub bytes_on_disk: Option<u64>,
}

/// Also used for dates, whose narrower numbers are encoded in the same way.
#[derive(Clone, Message)]
pub struct IntegerStatistics {
    #[prost(sint64, optional, tag = 1)]
    pub minimum: Option<i64>,
    #[prost(sint64, optional, tag = 2)]
    pub maximum: Option<i64>,
}

#[derive(Clone, Message)]
pub struct DoubleStatistics {
    #[prost(double, optional, tag = 1)]
    pub minimum: Option<f64>,
    #[prost(double, optional, tag = 2)]
    pub maximum: Option<f64>,
    #[prost(double, optional, tag = 3)]
    pub sum: Option<f64>,
}

/// A bound replaces a minimum or a maximum that is too long. `sum` is the total length of the
/// strings.
#[derive(Clone, Message)]
pub struct StringStatistics {
    #[prost(bytes = "bytes", optional, tag = 1)]
    pub minimum: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = 2)]
    pub maximum: Option<Bytes>,
    #[prost(sint64, optional, tag = 3)]
    pub sum: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = 4)]
    pub lower_bound: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = 5)]
    pub upper_bound: Option<Bytes>,
}

/// The first count is the number of `true` values.
#[derive(Clone, Message)]
pub struct BucketStatistics {
    #[prost(uint64, repeated, tag = 1)]
    pub count: Vec<u64>,
}

#[derive(Clone, Message)]
pub struct DecimalStatistics {
    #[prost(string, optional, tag = 1)]
    pub minimum: Option<String>,
    #[prost(string, optional, tag = 2)]
    pub maximum: Option<String>,
}

#[derive(Clone, Message)]
pub struct BinaryStatistics {
    #[prost(sint64, optional, tag = 1)]
    pub sum: Option<i64>,
}

/// Milliseconds since 1970, and the nanoseconds within them plus one.
#[derive(Clone, Message)]
pub struct TimestampStatistics {
    #[prost(sint64, optional, tag = 3)]
    pub minimum_utc: Option<i64>,
    #[prost(sint64, optional, tag = 4)]
    pub maximum_utc: Option<i64>,
    #[prost(int32, optional, tag = 5)]
    pub minimum_nanos: Option<i32>,
    #[prost(int32, optional, tag = 6)]
    pub maximum_nanos: Option<i32>,
}

#[derive(Clone, Message)]
pub struct StripeFooter {
    #[prost(message, repeated, tag = 1)]
    pub streams: Vec<Stream>,
    #[prost(message, repeated, tag = 2)]
    pub columns: Vec<ColumnEncoding>,
    #[prost(string, optional, tag = 3)]
    pub writer_timezone: Option<String>,
}

#[derive(Clone, Message)]
pub struct Stream {
    #[prost(int32, required, tag = 1)]
    pub kind: i32,
    #[prost(uint32, required, tag = 2)]
    pub column: u32,
    #[prost(uint64, required, tag = 3)]
    pub length: u64,
}

#[derive(Clone, Message)]
pub struct ColumnEncoding {
    #[prost(int32, required, tag = 1)]
    pub kind: i32,
    #[prost(uint32, optional, tag = 2)]
    pub dictionary_size: Option<u32>,
}
