//! Run-length encodes bits, and integers in version 2 of ORC's encoding.
//!
//! Each call ends its last run, so the results of many calls can be concatenated.

use crate::orc::WIDTHS;

/// The most values in a run of integers.
const MAX_RUN_LEN: usize = 512;

/// The fewest evenly spaced integers that are worth a run of their own.
const MIN_RUN_LEN: usize = 8;

pub(super) fn varint(out: &mut Vec<u8>, mut value: u128) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(super) fn zigzag(value: i128) -> u128 {
    (value << 1 ^ value >> 127) as u128
}

/// Encodes bits that are given as one byte each. The last byte is filled up with zeros.
pub(super) fn bits(out: &mut Vec<u8>, bits: &[u8]) {
    let gather =
        |eight| (u64::from_le_bytes(eight).wrapping_mul(0x8040_2010_0804_0201) >> 56) as u8;
    let (whole, rest) = bits.as_chunks();
    let last =
        (!rest.is_empty()).then(|| std::array::from_fn(|index| *rest.get(index).unwrap_or(&0)));
    let bytes = Vec::from_iter(whole.iter().copied().chain(last).map(gather));
    let mut bytes = &bytes[..];
    while let [first, ..] = bytes {
        let mut len = bytes.iter().take(130).take_while(|byte| *byte == first).count();
        if len >= 3 {
            out.extend([len as u8 - 3, *first]);
        } else {
            let next_run = bytes.windows(3).take(128).position(|w| w[0] == w[1] && w[1] == w[2]);
            len = next_run.unwrap_or(bytes.len().min(128));
            out.push((len as u8).wrapping_neg());
            out.extend_from_slice(&bytes[..len]);
        }
        bytes = &bytes[len..];
    }
}

pub(super) fn integers(out: &mut Vec<u8>, values: &[i64], is_signed: bool) {
    let stored =
        |value: i64| if is_signed { (value << 1 ^ value >> 63) as u64 } else { value as u64 };
    for mut values in values.chunks(MAX_RUN_LEN) {
        while !values.is_empty() {
            let no_run = DeltaRun { start: values.len(), len: 0, step: 0 };
            let DeltaRun { start, len, step } = next_delta_run(values).unwrap_or(no_run);
            if start > 0 {
                literals(out, &values[..start], stored);
            }
            if len > 0 {
                header(out, 3, 0, len);
                varint(out, stored(values[start]).into());
                varint(out, zigzag(step.into()));
            }
            values = &values[start + len..];
        }
    }
}

/// A stretch of evenly spaced values.
struct DeltaRun {
    start: usize,
    len: usize,
    step: i64,
}

/// Finds the first stretch of evenly spaced values that is long enough for a run.
fn next_delta_run(values: &[i64]) -> Option<DeltaRun> {
    let mut len = 1;
    let mut step = 0;
    for (index, pair) in values.windows(2).enumerate() {
        let next = pair[1].wrapping_sub(pair[0]);
        len = if next == step { len + 1 } else { 2 };
        step = next;
        if len == MIN_RUN_LEN {
            let start = index + 2 - MIN_RUN_LEN;
            let pairs = values[start..].windows(2);
            let steady =
                pairs.take_while(|pair| pair[1].checked_sub(pair[0]) == Some(step)).count();
            return (steady > 0).then_some(DeltaRun { start, len: steady + 1, step });
        }
    }
    None
}

/// Bit-packs the values, or their deltas if the values are monotonic and the deltas are narrower.
fn literals(out: &mut Vec<u8>, values: &[i64], stored: impl Fn(i64) -> u64) {
    let code = width_code(values.iter().fold(0, |all, value| all | stored(*value)));
    if let [first, second, _, ..] = *values
        && let Some(step) = second.checked_sub(first).filter(|step| *step != 0)
        && values.is_sorted_by(|a, b| if step > 0 { a <= b } else { a >= b })
        && values[values.len() - 1].checked_sub(first).is_some_and(|span| span > i64::MIN)
    {
        let steps = values[1..].windows(2).map(|pair| pair[0].abs_diff(pair[1]));
        // The width code of one bit means a fixed delta, so packed deltas take at least two bits.
        let step_code = width_code(steps.clone().fold(2, |all, step| all | step));
        if step_code < code {
            header(out, 3, step_code, values.len());
            varint(out, stored(first).into());
            varint(out, zigzag(step.into()));
            return pack(out, step_code, steps);
        }
    }
    header(out, 1, code, values.len());
    pack(out, code, values.iter().map(|value| stored(*value)));
}

fn header(out: &mut Vec<u8>, encoding: u8, width_code: u8, len: usize) {
    out.extend([encoding << 6 | width_code << 1 | ((len - 1) >> 8) as u8, (len - 1) as u8]);
}

/// Returns the code of the narrowest width that holds `value` and does not straddle bytes.
fn width_code(value: u64) -> u8 {
    let bits = (64 - value.leading_zeros() as u8).max(1);
    let width = if bits < 8 { bits.next_power_of_two() } else { bits.next_multiple_of(8) };
    WIDTHS.partition_point(|known| *known < width) as u8
}

fn pack(out: &mut Vec<u8>, width_code: u8, values: impl ExactSizeIterator<Item = u64>) {
    let start = out.len();
    let width = usize::from(WIDTHS[usize::from(width_code)]);
    let end = start + (values.len() * width).div_ceil(8);
    out.resize(end + 8, 0);
    for (index, value) in values.enumerate() {
        let (byte, bit) = (start + index * width / 8, index * width % 8);
        if width < 8 {
            out[byte] |= (value as u8) << (8 - width - bit);
        } else {
            out[byte..byte + 8].copy_from_slice(&(value << (64 - width)).to_be_bytes());
        }
    }
    out.truncate(end);
}
