//! Tests that the reader returns what the writer wrote.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Float32Array, Float64Array,
    Int32Array, Int64Array, LargeBinaryArray, RecordBatch, StringArray, make_array,
};
use arrow_schema::DataType;
use bytes::Bytes;
use iceberg::spec::{Schema, SortOrder};

use super::{LIMITS, Random, fetch, open, read, read_columns, read_within};
use crate::encode::{FileAssembler, FileLayout, LeafRows, Scratch};
use crate::manifest::DataFile;
use crate::properties::Properties;
use crate::rows::Limits;
use crate::schema::arrow_schema;
use crate::syntax::parse_schema;
use crate::value::for_each;

pub const CODECS: [&str; 5] = ["none", "zlib", "snappy", "zstd", "lz4"];

pub fn schema() -> Schema {
    parse_schema(
        "flag boolean, i int, n long, f float, d double, small decimal(9, 2), \
         mid decimal(18, 0), wide decimal(38, 10), day date, clock time, ts timestamp, \
         tstz timestamptz, ns timestamp_ns, nstz timestamptz_ns, s string, u uuid, \
         fix fixed(4), bin binary",
    )
    .unwrap()
}

/// Stretches of equal, evenly spaced, sorted, extreme and random numbers, some with nulls.
fn numbers(random: &mut Random, count: usize) -> Vec<Option<i64>> {
    let mut values = Vec::new();
    let has_nulls = random.below(3) > 0;
    while values.len() < count {
        let shape = random.below(7);
        let shift = random.below(64);
        let nulls = random.below(3);
        let mut last = random.next() as i64 >> random.below(64);
        let step = random.next() as i64 >> shift;
        for _ in 0..1 << random.below(count.ilog2().min(11) as usize + 1) {
            last = match shape {
                0 => last,
                1 => last.wrapping_add(step),
                2 => last.saturating_add((random.next() >> 1 >> shift) as i64),
                3 => last.saturating_sub((random.next() >> 1 >> shift) as i64),
                4 => {
                    [i64::MIN, i64::MAX, -1, 0, -1000, -1001, -999_999, -1_000_000][random.below(8)]
                }
                _ => random.next() as i64 >> shift,
            };
            values.push((!has_nulls || random.below(2) >= nulls).then_some(last));
        }
    }
    values.truncate(count);
    values
}

pub fn random_rows(random: &mut Random, count: usize) -> RecordBatch {
    let schema = arrow_schema(&schema()).unwrap();
    let column = |ty: &DataType, values: Vec<Option<i64>>| -> ArrayRef {
        fn each<T, A: FromIterator<Option<T>>>(all: Vec<Option<i64>>, f: impl Fn(i64) -> T) -> A {
            all.into_iter().map(|value| value.map(&f)).collect()
        }
        match ty {
            DataType::Boolean => Arc::new(each::<_, BooleanArray>(values, |v| v & 1 == 1)),
            DataType::Int32 | DataType::Date32 => {
                Arc::new(each::<_, Int32Array>(values, |v| v as i32))
            }
            DataType::Float32 => Arc::new(each::<_, Float32Array>(values, |v| v as f32)),
            DataType::Float64 => {
                Arc::new(each::<_, Float64Array>(values, |v| f64::from_bits(v as u64)))
            }
            DataType::Decimal128(digits, _) => Arc::new(each::<_, Decimal128Array>(values, |v| {
                i128::from(v) * i128::from(v.unsigned_abs()) % 10_i128.pow((*digits).into())
            })),
            DataType::Utf8 => Arc::new(each::<_, StringArray>(values, |v| {
                format!("é{v}").repeat(v as usize % 19)
            })),
            DataType::LargeBinary => Arc::new(each::<_, LargeBinaryArray>(values, |v| {
                v.to_le_bytes()[v as usize % 9..].to_vec()
            })),
            DataType::FixedSizeBinary(size) => {
                let bytes = |v| i128::from(v).to_le_bytes()[..*size as usize].to_vec();
                let values = values.into_iter().map(|value| value.map(bytes));
                Arc::new(
                    FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, *size).unwrap(),
                )
            }
            _ => Arc::new(Int64Array::from(values)),
        }
    };
    let columns = schema.fields().iter().map(|field| {
        let data = column(field.data_type(), numbers(random, count)).to_data().into_builder();
        make_array(data.data_type(field.data_type().clone()).build().unwrap())
    });
    RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()
}

fn write_as(
    schema: &Schema,
    rows: &RecordBatch,
    codec: &str,
    stripe_rows: usize,
    allowance: usize,
) -> Bytes {
    let properties = [("write.format.default", "ORC"), ("write.orc.compression-codec", codec)];
    let properties = Properties(properties.map(|(k, v)| (k.to_owned(), v.to_owned())).into());
    let layout =
        Arc::new(FileLayout::new(schema, &SortOrder::unsorted_order(), &properties).unwrap());
    let mut file = FileAssembler::new(layout.clone());
    let mut parts = Vec::new();
    let scratch = &mut Scratch::default();
    for stripe in Vec::from_iter(0..rows.num_rows() as u32).chunks(stripe_rows) {
        let chunks =
            layout.encoders().into_iter().zip(LeafRows::of(rows)).map(|(mut encoder, leaf)| {
                for part in stripe.chunks(333) {
                    encoder.append(&leaf, part, allowance, scratch).unwrap();
                }
                encoder.finish(scratch).unwrap()
            });
        parts.extend(file.row_group(stripe.len() as u64, chunks.collect()).unwrap());
    }
    let mut entry = DataFile::default();
    parts.push(file.finish(&mut entry).unwrap());
    let bytes = Bytes::from(parts.concat());
    assert_eq!((entry.size, entry.record_count), (bytes.len() as u64, rows.num_rows() as u64));
    bytes
}

pub fn write(rows: &RecordBatch, codec: &str, stripe_rows: usize, allowance: usize) -> Bytes {
    write_as(&schema(), rows, codec, stripe_rows, allowance)
}

fn assert_same(found: &[RecordBatch], expected: &RecordBatch) {
    let mut start = 0;
    for batch in found {
        assert_eq!(batch.schema(), expected.schema());
        for (index, column) in expected.slice(start, batch.num_rows()).columns().iter().enumerate()
        {
            assert!(batch.column(index) == column, "column {index}, from row {start}");
        }
        start += batch.num_rows();
    }
    assert_eq!(start, expected.num_rows());
}

#[test]
fn rows_come_back_within_their_bounds() {
    for seed in 0..20 {
        let random = &mut Random(seed);
        let rows = random_rows(random, [1, 9, 3000, 12_000][seed as usize % 4]);
        let stripe_rows = 1000 << random.below(5);
        let allowance = 64 << random.below(16);
        let bytes = write(&rows, CODECS[seed as usize % 5], stripe_rows, allowance);
        assert_same(&read(&bytes).unwrap(), &rows);

        let file = open(&bytes).unwrap();
        let mut start = 0;
        for (stripe, count) in file.stripe_rows().enumerate() {
            for (index, field) in schema().as_struct().fields().iter().enumerate() {
                let bounds =
                    file.bounds(stripe, &[index], field.field_type.as_primitive_type().unwrap());
                let check = |value: Option<crate::Value<'_>>| match value {
                    None => bounds.may_have_null,
                    Some(value) if value.is_nan() => bounds.may_have_nan,
                    Some(value) => {
                        bounds.may_have_value
                            && bounds.lower.as_ref().is_none_or(|low| low.sql_cmp(&value).is_le())
                            && bounds.upper.as_ref().is_none_or(|up| up.sql_cmp(&value).is_ge())
                    }
                };
                let column = rows.column(index).slice(start, count as usize);
                for_each(&column, |value| assert!(check(value), "seed {seed}, {}", field.name))
                    .unwrap();
            }
            start += count as usize;
        }
    }
}

fn strings(values: impl Iterator<Item = String>) -> (Schema, RecordBatch) {
    let schema = parse_schema("s string").unwrap();
    let column = Arc::new(StringArray::from_iter_values(values));
    let rows = RecordBatch::try_new(arrow_schema(&schema).unwrap(), vec![column]).unwrap();
    (schema, rows)
}

#[test]
fn a_dictionary_is_kept_until_it_outgrows_its_allowance() {
    let value =
        |index: usize| format!("a long value {}", if index < 9000 { index % 7 } else { index });
    for (count, is_small) in [(9000, true), (12_000, false)] {
        let (schema, rows) = strings((0..count).map(value));
        let bytes = write_as(&schema, &rows, "none", count, 16 << 10);
        assert_eq!(bytes.len() < count, is_small);
        assert_same(&read(&bytes).unwrap(), &rows);
    }
}

#[test]
fn long_values_come_in_short_batches() {
    let (schema, rows) = strings((0..40).map(|index| index.to_string().repeat(300_000)));
    let batches = read(&write_as(&schema, &rows, "lz4", 40, 1 << 20)).unwrap();
    assert!(batches.iter().all(|batch| batch.num_rows() <= 8));
    assert_same(&batches, &rows);
}

#[test]
fn a_long_value_that_repeats_among_short_ones_comes_in_short_batches() {
    let value =
        |index: usize| "x".repeat(if (20_000..20_200).contains(&index) { 200_000 } else { 1 });
    let (schema, rows) = strings((0..40_000).map(value));
    let batches = read(&write_as(&schema, &rows, "lz4", 40_000, 1 << 30)).unwrap();
    assert!(batches.iter().all(|batch| batch.get_array_memory_size() < 17 << 20));
    assert!(batches.len() < 100, "{}", batches.len());
    assert_same(&batches, &rows);
}

#[test]
fn a_large_stripe_is_fetched_in_windows() {
    let random = &mut Random(5);
    let (schema, rows) = strings((0..4000).map(|_| random.next().to_string().repeat(80)));
    let bytes = write_as(&schema, &rows, "none", 4000, 1 << 20);
    let mut file = open(&bytes).unwrap();
    file.add_footers(fetch(&bytes, file.missing_footers())).unwrap();
    let limits = Limits { fetch_bytes: 1 << 20, batch_bytes: 100 << 10, ..LIMITS };
    let mut lens = Vec::new();
    let batches =
        read_within(&file, &bytes, &[0], limits, |range| lens.push(range.end - range.start));
    assert_same(&batches.unwrap(), &rows);
    assert!(lens.len() > 4 && lens.iter().all(|len| *len < 2 << 20), "{lens:?}");
}

#[test]
fn columns_that_do_not_fit_together_are_read_in_groups() {
    let rows = random_rows(&mut Random(4), 3000);
    for codec in ["none", "zstd"] {
        let bytes = write(&rows, codec, 2000, 1 << 20);
        let mut file = open(&bytes).unwrap();
        file.add_footers(fetch(&bytes, file.missing_footers())).unwrap();
        let all = Vec::from_iter(0..rows.num_columns());
        let mut fetches = 0;
        let limits = Limits { page_bytes: 100 << 10, batch_bytes: 16 << 10, ..LIMITS };
        assert_same(&read_within(&file, &bytes, &all, limits, |_| fetches += 1).unwrap(), &rows);
        assert!(fetches > 0);
    }
}

#[test]
fn a_file_with_no_rows_has_its_columns() {
    let file = open(&write(&random_rows(&mut Random(0), 1).slice(0, 0), "zlib", 1, 1)).unwrap();
    assert_eq!(file.fields(), arrow_schema(&schema()).unwrap().fields());
    assert_eq!(file.stripe_rows().count(), 0);
}

#[test]
fn only_the_wanted_streams_are_fetched() {
    let rows = random_rows(&mut Random(3), 2000);
    let bytes = write(&rows, "none", 1000, 1 << 20);
    let mut file = open(&bytes).unwrap();
    file.add_footers(fetch(&bytes, file.missing_footers())).unwrap();
    // A float takes four bytes, and at most a little over a bit more for its presence.
    let ranges = file.ranges(1, &[3], LIMITS).unwrap();
    assert!(matches!(&ranges[..], [range] if range.end - range.start < 4200), "{ranges:?}");
    assert_same(&read_columns(&file, &bytes, &[3, 14]).unwrap(), &rows.project(&[3, 14]).unwrap());
    assert!(file.ranges(0, &[], LIMITS).unwrap().is_empty());
    assert_same(&read_columns(&file, &bytes, &[]).unwrap(), &rows.project(&[]).unwrap());
}
