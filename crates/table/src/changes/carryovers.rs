//! Removes carry-over rows: pairs of a deleted row and an equal inserted row, which copy-on-write
//! produces.
//!
//! Rows are compared by a 128-bit hash of all their columns, whichever columns are selected. The
//! hashes are partitioned into enough buckets for each bucket to fit in memory, and are spilled.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, BufWriter, Cursor, Read, Write};
use std::sync::Arc;

use arrow_array::RecordBatch;
use calve_core::deletes::Positions;
use calve_core::iceberg::spec::Schema;
use calve_core::text::json_rows;
use calve_core::{Error, Result};
use foldhash::HashMap;
use futures::TryStreamExt;

use super::diff::{Diff, Rows};
use crate::{SpillFile, Table};

/// The memory that one row takes while its bucket is matched.
const ROW_BYTES: u64 = 96;

/// The maximum number of spill files. Further buckets share files.
const MAX_FILES: u64 = 32;

/// The hash and the row number of each row. The deleted rows are numbered first.
struct Hashes {
    files: Vec<BufWriter<Box<dyn SpillFile>>>,
    buckets: u64,
    rows: u64,
}

fn hash_rows(batch: &RecordBatch, schema: &Schema) -> Result<Vec<u128>> {
    let half = |salt: u8, row: &String| {
        let mut hasher = DefaultHasher::new();
        (salt, row).hash(&mut hasher);
        u128::from(hasher.finish())
    };
    let rows = json_rows(batch, schema.as_struct())?;
    Ok(rows.iter().map(|row| half(0, row) << 64 | half(1, row)).collect())
}

fn count(rows: &Rows) -> u64 {
    rows.iter().map(|(_, positions)| positions.len()).sum()
}

impl Hashes {
    fn new(table: &Table, rows: u64) -> std::io::Result<Self> {
        let buckets = rows.saturating_mul(ROW_BYTES).div_ceil((table.context.memory() / 4).max(1));
        let open = |_| match buckets {
            1 => Ok(Box::new(Cursor::new(Vec::new())) as Box<dyn SpillFile>),
            _ => table.context.host().spill_file(),
        };
        let files = (0..buckets.min(MAX_FILES)).map(open).map(|file| file.map(BufWriter::new));
        Ok(Self { files: files.collect::<Result<_, _>>()?, buckets, rows: 0 })
    }

    fn push(&mut self, hash: u128) -> std::io::Result<()> {
        let file = &mut self.files[(hash as u64 % self.buckets % MAX_FILES) as usize];
        file.write_all(&hash.to_le_bytes())?;
        file.write_all(&self.rows.to_le_bytes())?;
        self.rows += 1;
        Ok(())
    }

    fn for_each_in(
        &mut self,
        bucket: u64,
        mut visit: impl FnMut(u128, u64),
    ) -> std::io::Result<()> {
        let file = &mut self.files[(bucket % MAX_FILES) as usize];
        file.flush()?;
        file.get_mut().rewind()?;
        let mut reader = BufReader::new(file.get_mut());
        let mut hash = [0; 16];
        let mut number = [0; 8];
        while !reader.fill_buf()?.is_empty() {
            reader.read_exact(&mut hash)?;
            reader.read_exact(&mut number)?;
            let hash = u128::from_le_bytes(hash);
            if hash as u64 % self.buckets == bucket {
                visit(hash, u64::from_le_bytes(number));
            }
        }
        Ok(())
    }

    /// Returns the numbers of the rows that cancel each other. Numbers below `deleted` belong to
    /// deleted rows.
    fn pair(mut self, deleted: u64) -> std::io::Result<Positions> {
        let mut cancelled = Positions::new();
        for bucket in 0..self.buckets {
            // How many more times each row is deleted than it is inserted.
            let mut surplus = HashMap::<u128, i64>::default();
            let mut paired = Positions::new();
            let sign = |number: u64| if number < deleted { 1 } else { -1 };
            self.for_each_in(bucket, |hash, number| {
                *surplus.entry(hash).or_default() += sign(number)
            })?;
            self.for_each_in(bucket, |hash, number| match surplus.get_mut(&hash) {
                Some(left) if left.signum() == sign(number) => *left -= sign(number),
                _ => drop(paired.insert(number)),
            })?;
            cancelled |= paired;
        }
        Ok(cancelled)
    }
}

impl Diff {
    pub(super) async fn remove_carryovers(
        &mut self,
        table: &Table,
        schema: &Arc<Schema>,
    ) -> Result<()> {
        let (deleted, inserted) = (count(&self.deleted), count(&self.inserted));
        // Two rows may differ only in a column that cannot be read.
        let is_readable = table.metadata().unsupported_columns(schema.schema_id()).is_empty();
        if deleted == 0 || inserted == 0 || !is_readable {
            return Ok(());
        }
        let spill_error = |error: std::io::Error| Error::from_io(error).at("a spill file");
        let scan = table.scan().with_schema(schema.clone());
        let context = &table.context;
        let mut hashes = Hashes::new(table, deleted + inserted).map_err(spill_error)?;
        let hash = |batch| {
            let schema = schema.clone();
            context.run(move || hash_rows(&batch, &schema))
        };
        let batches = scan.read_rows([&self.deleted[..], &self.inserted].concat())?;
        let mut hashed = batches.map_ok(hash).try_buffered(context.host().parallelism());
        while let Some(batch_hashes) = hashed.try_next().await? {
            batch_hashes.into_iter().try_for_each(|hash| hashes.push(hash)).map_err(spill_error)?;
        }
        if hashes.rows != deleted + inserted {
            return Err(Error::internal("the rows read are not those asked for"));
        }
        let cancelled = context.run(move || hashes.pair(deleted).map_err(spill_error)).await?;
        let mut numbers = 0..;
        for (_, positions) in self.deleted.iter_mut().chain(&mut self.inserted) {
            let numbered = positions.iter().zip(numbers.by_ref());
            *positions =
                numbered.filter(|(_, n)| !cancelled.contains(*n)).map(|(at, _)| at).collect();
        }
        Ok(())
    }
}
