//! Sort keys: bytes that order rows by partition, then by the table's sort order.

use arrow_array::RecordBatch;
use iceberg::spec::{NullOrder, Schema, SortDirection, SortOrder, Transform};

use crate::Result;
use crate::partition::{Partitioner, Term};
use crate::value::{Value, canonicalize_nan};

const SAMPLE_ROWS: usize = 16;
const MAX_GUESS: usize = 1 << 20;

/// Makes the sort key of each row.
#[derive(Clone, Debug)]
pub struct SortKeyEncoder(Vec<(Term, SortDirection, NullOrder)>);

/// The keys of the rows of one batch.
#[derive(Debug, Default)]
pub struct SortKeys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl SortKeys {
    /// The key of a row. Keys compare as plain bytes.
    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        &self.bytes[row.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[row]]
    }

    /// The memory that the keys take.
    pub fn size(&self) -> usize {
        self.bytes.capacity() + size_of_val(&self.ends[..])
    }
}

impl SortKeyEncoder {
    /// A keyer for rows of `schema`.
    pub fn new(partitioner: &Partitioner, order: &SortOrder, schema: &Schema) -> Result<Self> {
        let partition =
            |term: &Term| Ok((term.clone(), SortDirection::Ascending, NullOrder::First));
        let sort = order.fields.iter().map(|field| {
            Ok((
                Term::new(schema, field.source_id, field.transform)?,
                field.direction,
                field.null_order,
            ))
        });
        partitioner.0.iter().map(partition).chain(sort).collect::<Result<_>>().map(Self)
    }

    /// A keyer by partition, then by the values of the fields `ids`.
    pub fn of_fields(partitioner: &Partitioner, ids: &[i32], schema: &Schema) -> Result<Self> {
        let fields = ids.iter().map(|id| Term::new(schema, *id, Transform::Identity));
        let terms = partitioner.0.iter().cloned().map(Ok).chain(fields);
        let ascending = terms.map(|term| Ok((term?, SortDirection::Ascending, NullOrder::First)));
        ascending.collect::<Result<_>>().map(Self)
    }

    /// The keys of the rows of `batch`.
    pub fn keys(&self, batch: &RecordBatch) -> Result<SortKeys> {
        let mut columns = Vec::with_capacity(self.0.len());
        for (term, direction, nulls) in &self.0 {
            let (source, rows) = (term.source(batch)?, batch.num_rows());
            let mut column = SortKeys { bytes: Vec::new(), ends: Vec::with_capacity(rows) };
            term.for_each(&source, |value| {
                // The first values show about how much room all will take.
                if column.ends.len() == SAMPLE_ROWS {
                    column.bytes.reserve((column.bytes.len() / SAMPLE_ROWS * rows).min(MAX_GUESS));
                }
                encode(&mut column.bytes, value, *direction, *nulls);
                column.ends.push(column.bytes.len());
            })?;
            columns.push(column);
        }
        if columns.len() == 1 {
            return Ok(columns.swap_remove(0));
        }
        let mut keys = SortKeys {
            bytes: Vec::with_capacity(columns.iter().map(|column| column.bytes.len()).sum()),
            ends: Vec::with_capacity(batch.num_rows()),
        };
        for row in 0..batch.num_rows() {
            columns.iter().for_each(|column| keys.bytes.extend_from_slice(column.get(row)));
            keys.ends.push(keys.bytes.len());
        }
        Ok(keys)
    }
}

/// No encoded value is a prefix of another, so keys can be joined and their bits inverted.
#[inline]
fn encode(out: &mut Vec<u8>, value: Option<Value<'_>>, direction: SortDirection, nulls: NullOrder) {
    let Some(value) = value else { return out.push(if nulls == NullOrder::First { 0 } else { 2 }) };
    out.push(1);
    let start = out.len();
    match value {
        Value::Int(v) => out.extend((v ^ i64::MIN).to_be_bytes()),
        Value::Decimal(v) => out.extend((v ^ i128::MIN).to_be_bytes()),
        Value::Float(v) => {
            let bits = canonicalize_nan(v).to_bits() as i64;
            out.extend((if bits < 0 { !bits } else { bits ^ i64::MIN }).to_be_bytes());
        }
        Value::Bytes(bytes) => {
            let mut rest = &bytes[..];
            while let Some(zero) = memchr::memchr(0, rest) {
                out.extend_from_slice(&rest[..=zero]);
                out.push(1);
                rest = &rest[zero + 1..];
            }
            out.extend_from_slice(rest);
            out.extend([0, 0]);
        }
    }
    if direction == SortDirection::Descending {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}
