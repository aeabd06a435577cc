//! Tests of round trips and damaged files. Tests against other engines are in `tests/orc`.

mod foreign;
mod written;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use bytes::Bytes;

use super::{OrcFile, Tail};
use crate::Result;
use crate::rows::{Limits, batches};

/// A seeded source of numbers.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, end: usize) -> usize {
        (self.next() % end as u64) as usize
    }
}

/// Opens a file from the shortest tail that will do, which holds no stripe's footer.
fn open(bytes: &Bytes) -> Result<OrcFile> {
    let mut len = 1;
    loop {
        match OrcFile::open(&bytes.slice(bytes.len() - len..), bytes.len() as u64)? {
            Tail::Ready(file) => return Ok(file),
            Tail::Needs(more) => len = more as usize,
        }
    }
}

fn fetch(bytes: &Bytes, ranges: Vec<Range<u64>>) -> Vec<Bytes> {
    ranges.into_iter().map(|range| bytes.slice(range.start as usize..range.end as usize)).collect()
}

const LIMITS: Limits =
    Limits { fetch_bytes: 1 << 30, page_bytes: 1 << 30, batch_bytes: 4 << 20, batch_rows: 8192 };

fn read_columns(file: &OrcFile, bytes: &Bytes, columns: &[usize]) -> Result<Vec<RecordBatch>> {
    read_within(file, bytes, columns, LIMITS, |range| panic!("{range:?} was not fetched at first"))
}

/// Reads `columns` within `limits`. Calls `on_fetch` for each range that is fetched after a
/// stripe's initial ranges.
fn read_within(
    file: &OrcFile,
    bytes: &Bytes,
    columns: &[usize],
    limits: Limits,
    mut on_fetch: impl FnMut(&Range<u64>),
) -> Result<Vec<RecordBatch>> {
    let mut all = Vec::new();
    for stripe in 0..file.stripe_rows().count() {
        let first = fetch(bytes, file.ranges(stripe, columns, limits)?);
        let decoders = file.decoders(stripe, columns, limits, first)?;
        let read = |range| {
            on_fetch(&range);
            Ok(fetch(bytes, vec![range]).remove(0))
        };
        for batch in batches(decoders.joined(Arc::new(Mutex::new(Vec::new()))), read) {
            all.push(batch?);
        }
    }
    Ok(all)
}

fn read(bytes: &Bytes) -> Result<Vec<RecordBatch>> {
    let file = open(bytes)?;
    read_columns(&file, bytes, &Vec::from_iter(0..file.fields().len()))
}

#[test]
fn a_damaged_file_is_an_error_or_gives_all_its_rows() {
    let mut random = Random(1);
    let schema = written::schema();
    let rows = written::random_rows(&mut random, 40);
    let written_files = written::CODECS.map(|codec| written::write(&rows, codec, 25, 1 << 20));
    for original in
        written_files.into_iter().chain([foreign::nested(), foreign::old_hive("Asia/Tokyo")])
    {
        let expected: u64 = open(&original).unwrap().stripe_rows().sum();
        let mut refused = 0;
        for _ in 0..600 {
            let mut bytes = original.to_vec();
            for _ in 0..=random.below(3) {
                let offset = random.below(bytes.len());
                match random.below(8) {
                    0 => bytes.truncate(offset + 1),
                    1 => bytes[offset..].iter_mut().take(9).for_each(|byte| *byte = 0xff),
                    2 | 3 => bytes[offset] ^= 1 << random.below(8),
                    _ => bytes[offset] = random.next() as u8,
                }
            }
            let bytes = Bytes::from(bytes);
            if let Ok(file) = open(&bytes) {
                for (index, field) in schema.as_struct().fields().iter().enumerate() {
                    let ty = field.field_type.as_primitive_type().unwrap();
                    (0..file.stripe_rows().count())
                        .for_each(|s| drop(file.bounds(s, &[index], ty)));
                }
            }
            match read(&bytes) {
                Ok(batches) => {
                    assert_eq!(batches.iter().map(|b| b.num_rows() as u64).sum::<u64>(), expected);
                    let mut columns = batches.iter().flat_map(RecordBatch::columns);
                    assert!(columns.all(|column| column.to_data().validate_full().is_ok()));
                }
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 120, "only {refused} were refused");
    }
}
