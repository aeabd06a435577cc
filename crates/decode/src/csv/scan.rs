//! Finds the delimiters and the line ends that lie outside quotes, 64 bytes at a time.
//!
//! Each block becomes bit masks, with AVX2 where the processor has it and with word arithmetic
//! elsewhere. Only quotes are then looked at one by one.

use super::{Dialect, SpecialChars};

/// What a scan found out about the quotes.
pub(super) struct Scanned {
    /// The offset of a quote that is still open at the end.
    pub unclosed_quote: Option<usize>,
    pub has_quoted_line_end: bool,
}

/// Calls `visit` for each block with its offset, its delimiters and its line ends, one bit for
/// each byte.
#[inline]
#[allow(unsafe_code)]
pub(super) fn scan(text: &[u8], dialect: &Dialect, visit: impl FnMut(usize, u64, u64)) -> Scanned {
    if dialect.chars.escape.is_some() || dialect.has_comments() {
        return scan_bytewise(text, dialect, visit);
    }
    #[cfg(target_arch = "x86_64")]
    if avx2::is_available() {
        // SAFETY: the processor has every feature that the function enables.
        return unsafe { avx2::scan(text, dialect.chars, visit) };
    }
    scan_with(text, dialect.chars, visit, portable_mask)
}

#[inline(always)]
fn scan_with(
    text: &[u8],
    SpecialChars { delimiter, quote, .. }: SpecialChars,
    mut visit: impl FnMut(usize, u64, u64),
    mask: impl Fn(&[u8; 64], u8) -> u64,
) -> Scanned {
    let (blocks, tail) = text.as_chunks::<64>();
    let mut padded = [0; 64];
    padded[..tail.len()].copy_from_slice(tail);
    let mut quotes =
        Quotes { text, delimiter, opened: 0, is_inside: false, after_close: usize::MAX };
    let (quote, counted_quotes) = quote.map_or((0, 0), |quote| (quote, u64::MAX));
    let mut quoted_line_ends = 0;
    for at in 0..=blocks.len() {
        let (block, present) =
            blocks.get(at).map_or((&padded, !(u64::MAX << tail.len())), |block| (block, u64::MAX));
        let outside = present & !quotes.inside(at * 64, mask(block, quote) & counted_quotes);
        let line_ends = mask(block, b'\n') | mask(block, b'\r');
        quoted_line_ends |= line_ends & !outside;
        visit(at * 64, mask(block, delimiter) & outside, line_ends & outside);
    }
    Scanned {
        unclosed_quote: quotes.is_inside.then_some(quotes.opened),
        has_quoted_line_end: quoted_line_ends != 0,
    }
}

/// The position of [`scan_bytewise`] within a record.
#[derive(Clone, Copy, PartialEq)]
enum State {
    RecordStart,
    FieldStart,
    Unquoted,
    Quoted,
    AfterQuote,
    Comment,
}

/// Scans a dialect with escapes or comments, in which a byte's meaning depends on the bytes before
/// it. This is a separate function so that plain CSV does not pay for that work.
#[inline(never)]
fn scan_bytewise(
    text: &[u8],
    dialect: &Dialect,
    mut visit: impl FnMut(usize, u64, u64),
) -> Scanned {
    let SpecialChars { delimiter, quote, escape } = dialect.chars;
    let mut state = State::RecordStart;
    let mut is_escaped = false;
    let mut opened = 0;
    let mut has_quoted_line_end = false;
    for (base, block) in (0..).step_by(64).zip(text.chunks(64)) {
        let (mut delimiters, mut line_ends) = (0, 0);
        for (bit, byte) in block.iter().copied().enumerate() {
            if std::mem::take(&mut is_escaped) {
                continue;
            }
            if state == State::RecordStart && dialect.is_comment(&text[base + bit..]) {
                state = State::Comment;
            }
            state = match (state, byte) {
                (State::Quoted, b'\n' | b'\r') => {
                    has_quoted_line_end = true;
                    State::Quoted
                }
                (_, b'\n' | b'\r') => {
                    line_ends |= 1 << bit;
                    State::RecordStart
                }
                (State::Comment, _) => State::Comment,
                _ if Some(byte) == escape => {
                    is_escaped = true;
                    if state == State::Quoted { state } else { State::Unquoted }
                }
                (State::Quoted, _) if Some(byte) == quote => State::AfterQuote,
                (State::Quoted, _) => State::Quoted,
                _ if byte == delimiter => {
                    delimiters |= 1 << bit;
                    State::FieldStart
                }
                (State::AfterQuote, _) if Some(byte) == quote => State::Quoted,
                (State::RecordStart | State::FieldStart, _) if Some(byte) == quote => {
                    opened = base + bit;
                    State::Quoted
                }
                (State::RecordStart | State::FieldStart, b' ') => State::FieldStart,
                _ => State::Unquoted,
            };
        }
        visit(base, delimiters, line_ends);
    }
    Scanned { unclosed_quote: (state == State::Quoted).then_some(opened), has_quoted_line_end }
}

struct Quotes<'a> {
    text: &'a [u8],
    delimiter: u8,
    /// The offset of the quote that opened the last quoted field.
    opened: usize,
    is_inside: bool,
    /// The offset right after the last closing quote. A quote at this offset is the second half of
    /// `""`.
    after_close: usize,
}

impl Quotes<'_> {
    /// Returns a mask of the bytes that are inside quotes in the block at `base`.
    #[inline(always)]
    fn inside(&mut self, base: usize, mut quotes: u64) -> u64 {
        let mut inside = if self.is_inside { u64::MAX } else { 0 };
        while quotes != 0 {
            let bit = quotes.trailing_zeros();
            let at = base + bit as usize;
            quotes &= quotes - 1;
            if self.is_inside {
                self.after_close = at + 1;
            } else if at != self.after_close {
                if !self.starts_field(at) {
                    continue;
                }
                self.opened = at;
            }
            self.is_inside = !self.is_inside;
            inside ^= u64::MAX << bit;
        }
        inside
    }

    #[inline(always)]
    fn starts_field(&self, at: usize) -> bool {
        let before =
            self.text[..at].iter().rfind(|byte| **byte != b' ' || **byte == self.delimiter);
        before.is_none_or(|byte| [self.delimiter, b'\n', b'\r'].contains(byte))
    }
}

fn portable_mask(block: &[u8; 64], byte: u8) -> u64 {
    const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    block.as_chunks::<8>().0.iter().rev().fold(0, |mask, word| {
        let differences = u64::from_le_bytes(*word) ^ u64::from_le_bytes([byte; 8]);
        let zeros = !(((differences & LOW) + LOW) | differences | LOW);
        mask << 8 | (zeros >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx2 {
    use std::arch::x86_64::{
        _mm256_cmpeq_epi8, _mm256_loadu_si256, _mm256_movemask_epi8, _mm256_set1_epi8,
    };

    use super::{Scanned, SpecialChars};

    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt")
    }

    #[target_feature(enable = "avx2,bmi1,popcnt")]
    pub(super) fn scan(
        text: &[u8],
        chars: SpecialChars,
        visit: impl FnMut(usize, u64, u64),
    ) -> Scanned {
        super::scan_with(text, chars, visit, |block, byte| {
            let half = |half: &[u8; 32]| {
                // SAFETY: `half` is 32 readable bytes, and this load needs no alignment.
                let bytes = unsafe { _mm256_loadu_si256(half.as_ptr().cast()) };
                u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(
                    bytes,
                    _mm256_set1_epi8(byte as i8),
                )) as u32)
            };
            let halves = block.as_chunks::<32>().0;
            half(&halves[0]) | half(&halves[1]) << 32
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_portable_mask_marks_exactly_the_equal_bytes() {
        for step in [1_usize, 7, 127, 128] {
            let block: [u8; 64] = std::array::from_fn(|at| (at * step % 257 + 43) as u8);
            for byte in 0..=u8::MAX {
                let expected =
                    (0..64).filter(|at| block[*at] == byte).fold(0, |mask, at| mask | 1 << at);
                assert_eq!(super::portable_mask(&block, byte), expected);
            }
        }
    }
}
