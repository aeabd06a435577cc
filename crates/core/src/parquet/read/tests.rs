//! Files that the `parquet` crate wrote, read back under small limits.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataWriter};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};

use super::inflate::{Failure, Inflater};
use crate::parquet::{ParquetInput, footer_len, read_footer};
use crate::rows::{Limits, row_offsets};
use crate::{ErrorKind, Result};

const LIMITS: Limits =
    Limits { fetch_bytes: 1 << 30, page_bytes: 1 << 30, batch_bytes: 128 << 10, batch_rows: 1024 };

const VERSIONS: [WriterVersion; 2] = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];

/// The batches that reading a file returned, and the fetches and the spill that it needed.
#[derive(Default)]
struct Reading {
    batches: Vec<RecordBatch>,
    fetches: Vec<Range<u64>>,
    spilled: usize,
}

impl Reading {
    fn assert_rows(&self, expected: &RecordBatch) {
        let mut start = 0;
        for batch in &self.batches {
            let wanted = expected.slice(start, batch.num_rows());
            assert!(batch.columns() == wanted.columns(), "from row {start}");
            start += batch.num_rows();
        }
        assert_eq!(start, expected.num_rows());
    }

    fn largest_batch(&self) -> u64 {
        let size =
            |rows: &RecordBatch| row_offsets(rows.columns(), rows.num_rows())[rows.num_rows()];
        self.batches.iter().map(size).max().unwrap()
    }

    fn largest_fetch(&self) -> u64 {
        self.fetches.iter().map(|range| range.end - range.start).max().unwrap()
    }
}

fn write(rows: &RecordBatch, properties: WriterPropertiesBuilder) -> Bytes {
    let mut writer =
        ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap().into()
}

fn read(file: &Bytes, limits: Limits) -> Result<Reading> {
    let input = ParquetInput::open(file, file.len() as u64)?;
    let mut reading = Reading::default();
    let spill = Arc::new(Mutex::new(Vec::<u8>::new()));
    for group in 0..input.row_counts().len() {
        let fetch = |range: Range<u64>| {
            reading.fetches.push(range.clone());
            Ok(file.slice(range.start as usize..range.end as usize))
        };
        for batch in input.batches(group, limits, spill.clone(), fetch)? {
            reading.batches.push(batch?);
        }
    }
    reading.spilled = spill.lock().unwrap().len();
    Ok(reading)
}

/// `count` rows of an id, an optional text and an optional list of optional texts.
fn rows(count: usize, text: impl Fn(usize) -> String) -> RecordBatch {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for row in 0..count {
        let items = (0..row % 4).map(|item| (item != 1).then(|| text(row + item)));
        lists.append_option((row % 11 != 3).then_some(items));
    }
    let texts = StringArray::from_iter((0..count).map(|row| (row % 7 != 2).then(|| text(row))));
    let columns: [(_, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..count as i64))),
        ("text", Arc::new(texts)),
        ("list", Arc::new(lists.finish())),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// `len` letters that differ for each `seed`, and of which half repeat.
fn letters(seed: usize, len: usize) -> String {
    let mut state = seed as u64;
    let word = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        format!("{state:016x}").repeat(2)
    };
    (0..len / 32).map(word).collect()
}

#[test]
fn batches_shrink_for_long_values_and_grow_again_in_every_encoding() {
    let is_long = |row| matches!(row, 1500..1700 | 9000..9003);
    let text =
        |row| format!("{}{}", if is_long(row) { "x".repeat(20_000) } else { "y".into() }, row % 3);
    let expected = rows(12_000, text);
    let encodings =
        [Encoding::PLAIN, Encoding::DELTA_BYTE_ARRAY, Encoding::DELTA_LENGTH_BYTE_ARRAY];
    for version in VERSIONS {
        for encoding in encodings.map(Some).into_iter().chain([None]) {
            let mut properties = WriterProperties::builder()
                .set_writer_version(version)
                .set_compression(Compression::ZSTD(Default::default()))
                .set_dictionary_enabled(encoding.is_none())
                .set_write_batch_size(4)
                .set_data_page_size_limit(32 << 10)
                .set_data_page_row_count_limit(700);
            for path in [vec!["text"], vec!["list", "list", "item"]] {
                let path = Vec::from_iter(path.into_iter().map(str::to_owned)).into();
                properties =
                    properties.set_column_encoding(path, encoding.unwrap_or(Encoding::PLAIN));
            }
            let reading = read(&write(&expected, properties), LIMITS).unwrap();
            reading.assert_rows(&expected);
            assert!(reading.largest_batch() < 512 << 10, "{version:?}, {encoding:?}");
            assert!(reading.batches.len() < 250, "{version:?}, {encoding:?}");
        }
    }
}

#[test]
fn an_ordinary_row_group_takes_one_fetch_a_column_and_full_batches() {
    let expected = rows(3000, |row| row.to_string());
    let reading = read(&write(&expected, WriterProperties::builder()), LIMITS).unwrap();
    reading.assert_rows(&expected);
    assert_eq!(Vec::from_iter(reading.batches.iter().map(|b| b.num_rows())), [1024, 1024, 952]);
    assert_eq!((reading.fetches.len(), reading.spilled), (3, 0));
}

#[test]
fn a_huge_page_is_fetched_and_decompressed_in_parts() {
    let expected = rows(1200, |row| letters(row, 10_000));
    let codecs = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::LZ4_RAW,
        Compression::ZSTD(Default::default()),
        Compression::GZIP(Default::default()),
    ];
    for (codec, version) in codecs.into_iter().zip(VERSIONS.into_iter().cycle()) {
        let properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_compression(codec)
            .set_dictionary_enabled(false)
            .set_encoding(Encoding::PLAIN)
            .set_data_page_size_limit(1 << 30);
        let file = write(&expected, properties);
        let reading = read(&file, Limits { fetch_bytes: 1 << 20, ..LIMITS }).unwrap();
        reading.assert_rows(&expected);
        assert!(reading.largest_fetch() <= 2 << 20, "{codec}");
        assert!(reading.largest_batch() < 512 << 10, "{codec}");
    }
}

#[test]
fn a_huge_dictionary_is_spilled() {
    let expected = rows(900, |row| letters(row * 7 % 400, 4000));
    for version in VERSIONS {
        let properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_compression(Compression::SNAPPY)
            .set_write_batch_size(100)
            .set_data_page_row_count_limit(200)
            .set_dictionary_page_size_limit(1_300_000);
        for (name, column) in [("text", 1), ("list", 2)] {
            let expected = expected.project(&[column]).unwrap();
            let file = write(&expected, properties.clone());
            let reading = read(&file, Limits { page_bytes: 1 << 20, ..LIMITS }).unwrap();
            reading.assert_rows(&expected);
            assert!(reading.spilled > 1_000_000, "{name}");
        }
    }
}

#[test]
fn columns_whose_pages_do_not_fit_together_are_read_in_groups() {
    let expected = rows(2000, |row| letters(row, 32 * (row % 9)));
    let file = write(&expected, WriterProperties::builder());
    let reading = read(&file, Limits { page_bytes: 100 << 10, ..LIMITS }).unwrap();
    reading.assert_rows(&expected);
    assert!(reading.spilled > 0);
}

/// `file` with other counts of rows in its footer, and in its only row group.
fn with_counts(file: &Bytes, total: i64, of_group: i64) -> Bytes {
    let footer = read_footer(file, None).unwrap().unwrap();
    let group = footer.row_group(0).clone().into_builder().set_num_rows(of_group).build().unwrap();
    let metadata = FileMetaData::new(1, total, None, None, group.schema_descr_ptr(), None);
    let mut bytes = file[..file.len() - footer_len(file).unwrap() as usize].to_vec();
    let start = bytes.len();
    ParquetMetaDataWriter::new(&mut bytes, &ParquetMetaData::new(metadata, vec![group]))
        .finish()
        .unwrap();
    // The writer sums the row groups for the total, which is the first field 3 of type i64.
    let field = bytes[start..].windows(3).position(|w| w == [0x16, 2 * of_group as u8, 0x19]);
    bytes[start + field.unwrap() + 1] = 2 * total as u8;
    bytes.into()
}

#[test]
fn a_count_that_disagrees_is_read_by_row_group_or_refused() {
    let all = rows(30, |row| row.to_string());
    for column in 0..3 {
        let expected = all.project(&[column]).unwrap();
        let file = write(&expected, WriterProperties::builder());
        for total in [0, 29, 30] {
            read(&with_counts(&file, total, 30), LIMITS).unwrap().assert_rows(&expected);
        }
        for (total, of_group) in [(31, 30), (31, 31), (29, 29), (0, 0), (1, 1)] {
            let error = read(&with_counts(&file, total, of_group), LIMITS).err().unwrap();
            assert_eq!(error.kind(), ErrorKind::Corrupt);
            assert!(error.to_string().contains("rows"), "{error}");
        }
    }
}

#[test]
fn a_damaged_page_is_an_error_or_gives_all_its_rows() {
    let expected = rows(60, |row| letters(row % 5, 640));
    let mut refused = 0;
    for (version, page_bytes) in VERSIONS.into_iter().zip([1 << 30, 4 << 10]) {
        let file = write(&expected, WriterProperties::builder().set_writer_version(version));
        let pages = file.len() - footer_len(&file).unwrap() as usize;
        for offset in (4..pages).filter(|offset| !file[*offset].is_ascii_hexdigit()) {
            let mut bytes = file.to_vec();
            bytes[offset] ^= 1 << (offset % 8);
            match read(&bytes.into(), Limits { page_bytes, ..LIMITS }) {
                Ok(found) => {
                    assert_eq!(found.batches.iter().map(|b| b.num_rows()).sum::<usize>(), 60)
                }
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > 100, "only {refused} were refused");
}

#[test]
fn a_snappy_copy_from_far_back_needs_all_history() {
    let text = letters(1, 400_000).into_bytes();
    // The length, which is not checked here, one literal, and a copy of 64 bytes from its start.
    let len = (text.len() as u32 - 1).to_le_bytes();
    let distance = (text.len() as u32).to_le_bytes();
    let block = [&[0, 63 << 2][..], &len, &text, &[63 << 2 | 3], &distance].concat();
    let inflate = |keeps_all_history| {
        let mut inflater = Inflater::new(Compression::SNAPPY, keeps_all_history).unwrap();
        let mut input = &block[..];
        let mut out = Vec::new();
        while !input.is_empty() {
            inflater.inflate(&mut input, &mut out)?;
        }
        Ok(out)
    };
    assert!(matches!(inflate(false), Err(Failure::NeedsHistory)));
    assert!(inflate(true).is_ok_and(|out| out == [&text[..], &text[..64]].concat()));
}
