//! Parquet's hybrid of run lengths and bit packing, for levels and dictionary indices.

use crate::avro::write_varint;

/// Shorter runs cost more as runs than packed.
const MIN_RUN_LEN: usize = 24;

/// Java packs at most 63 groups of eight values at a time, so every reader supports that many.
const MAX_PACKED_VALUES: usize = 63 * 8;

/// The bits needed for numbers up to `max`.
pub(super) fn bit_width(max: u32) -> u32 {
    32 - max.leading_zeros()
}

/// Appends `values`, each of which fits in `width` bits.
pub(super) fn encode<T: Copy + PartialEq + Into<u32>>(out: &mut Vec<u8>, values: &[T], width: u32) {
    let mut written = 0;
    let mut position = 0;
    while position < values.len() {
        let run = run_length(&values[position..]);
        if run >= MIN_RUN_LEN {
            packed(out, &values[written..position], width);
            write_varint(out, (run as u64) << 1);
            out.extend_from_slice(
                &values[position].into().to_le_bytes()[..width.div_ceil(8) as usize],
            );
            position += run;
            written = position;
        } else {
            position += 8;
        }
    }
    packed(out, &values[written..], width);
}

/// How many values equal the first, counted in whole groups of eight.
#[inline]
fn run_length<T: Copy + PartialEq>(values: &[T]) -> usize {
    let same = [values[0]; 8];
    let groups = values.as_chunks::<8>().0;
    8 * groups.iter().position(|group| *group != same).unwrap_or(groups.len())
}

fn packed<T: Copy + Into<u32>>(out: &mut Vec<u8>, values: &[T], width: u32) {
    for part in values.chunks(MAX_PACKED_VALUES) {
        let groups = part.len().div_ceil(8);
        write_varint(out, (groups as u64) << 1 | 1);
        let end = out.len() + groups * width as usize;
        pack(out, part, width);
        out.resize(end, 0);
    }
}

/// Appends the low `width` bits of each value, lowest bit first, to a whole number of bytes.
pub(super) fn pack<T: Copy + Into<u32>>(out: &mut Vec<u8>, values: &[T], width: u32) {
    let (groups, mut rest) = values.as_chunks::<8>();
    if width <= 8 {
        out.reserve(groups.len() * width as usize + 8);
        for group in groups {
            let word = group.iter().rev().fold(0, |word, v| word << width | u64::from((*v).into()));
            let end = out.len() + width as usize;
            out.extend_from_slice(&word.to_le_bytes());
            out.truncate(end);
        }
    } else {
        rest = values;
    }
    let (mut word, mut bits) = (0_u64, 0);
    for value in rest {
        word |= u64::from((*value).into()) << bits;
        bits += width;
        if bits >= 32 {
            out.extend_from_slice(&(word as u32).to_le_bytes());
            (word, bits) = (word >> 32, bits - 32);
        }
    }
    out.extend_from_slice(&word.to_le_bytes()[..bits.div_ceil(8) as usize]);
}
