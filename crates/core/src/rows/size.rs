//! The memory that each row of a batch takes, for callers that gather rows into new batches.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, OffsetSizeTrait};
use arrow_schema::DataType;

/// Returns the cumulative sizes of the `rows` rows of `columns`: the offset at which each row would
/// start if they lay one after another, followed by the total.
pub fn row_offsets(columns: &[ArrayRef], rows: usize) -> Vec<u64> {
    let mut offsets = vec![0; rows + 1];
    let width: u64 = columns.iter().map(|column| add_lengths(column, &mut offsets)).sum();
    (0..).zip(&mut offsets).for_each(|(row, offset)| *offset += row * width);
    offsets
}

/// Adds the variable-length part of each row to `totals`, and returns the fixed width of the rest.
fn add_lengths(array: &dyn Array, totals: &mut [u64]) -> u64 {
    fn add<O: OffsetSizeTrait>(
        totals: &mut [u64],
        offsets: &[O],
        bytes_before: impl Fn(usize) -> u64,
    ) -> u64 {
        let first = bytes_before(offsets[0].as_usize());
        let pairs = totals.iter_mut().zip(offsets);
        pairs.for_each(|(total, offset)| *total += bytes_before(offset.as_usize()) - first);
        size_of::<O>() as u64
    }
    let nested = |totals: &mut [u64], offsets: &[i32], items: &[ArrayRef], len: usize| {
        let items = row_offsets(items, len);
        add(totals, offsets, |item| items[item])
    };
    match array.data_type() {
        DataType::Utf8 => add(totals, array.as_string::<i32>().offsets(), |offset| offset as u64),
        DataType::Binary => add(totals, array.as_binary::<i32>().offsets(), |offset| offset as u64),
        DataType::LargeUtf8 => {
            add(totals, array.as_string::<i64>().offsets(), |offset| offset as u64)
        }
        DataType::LargeBinary => {
            add(totals, array.as_binary::<i64>().offsets(), |offset| offset as u64)
        }
        DataType::FixedSizeBinary(len) => *len as u64,
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|member| add_lengths(member, totals)).sum()
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            nested(totals, list.offsets(), std::slice::from_ref(list.values()), list.values().len())
        }
        DataType::Map(..) => {
            let map = array.as_map();
            nested(totals, map.offsets(), map.entries().columns(), map.entries().len())
        }
        other => other.primitive_width().unwrap_or(1) as u64,
    }
}

/// The size of an array of one row.
pub fn row_size(row: &ArrayRef) -> u64 {
    row_offsets(std::slice::from_ref(row), 1)[1]
}
