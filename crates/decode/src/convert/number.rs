//! Numbers: the fast paths, eight digits at a time, and the user's separators.
//!
//! The fast paths accept only what inference would call a number: no `+`, and no leading zero.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use calve_core::text::parse_double;

use crate::DecimalSeparator;
use crate::cell::Cell;

const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);
const POWERS: [u64; 20] = {
    let (mut powers, mut at) = ([1; 20], 1);
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

/// Returns a word whose bytes are zero up to the first byte of `word` that is not a digit.
#[inline(always)]
pub(crate) fn non_digits(word: u64) -> u64 {
    let values = word ^ ZEROS;
    (values.wrapping_add(0x7676_7676_7676_7676) | values) & 0x8080_8080_8080_8080
}

/// Parses the `len` digits at `start`, where `len` is from 1 to 8.
#[inline(always)]
fn parse_short_digits(text: &[u8], start: usize, len: usize) -> Option<u64> {
    let word = u64::from_le_bytes(*text.get(start..)?.first_chunk()?);
    let unused = 8 * (8 - len as u32);
    if non_digits(word) << unused != 0 {
        return None;
    }
    let digits = (word ^ ZEROS) << unused;
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some(fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

#[inline(always)]
fn parse_digits(text: &[u8], start: usize, len: usize) -> Option<u64> {
    let last_eight = || parse_short_digits(text, start + len - 8, 8);
    match len {
        1..=8 => parse_short_digits(text, start, len),
        9..=16 => Some(parse_short_digits(text, start, len - 8)? * POWERS[8] + last_eight()?),
        17..=19 => {
            let high = parse_short_digits(text, start, len - 16)?;
            let middle = parse_short_digits(text, start + len - 16, 8)?;
            Some(high * POWERS[16] + middle * POWERS[8] + last_eight()?)
        }
        _ => None,
    }
}

/// A number's sign, and the span of the text after the sign.
struct Magnitude {
    is_negative: bool,
    start: usize,
    len: usize,
}

#[inline(always)]
fn split_sign(text: &[u8], cell: Cell) -> Option<Magnitude> {
    let is_negative = *text.get(cell.start())? == b'-';
    Some(Magnitude {
        is_negative,
        start: cell.start() + usize::from(is_negative),
        len: cell.len().checked_sub(is_negative.into())?,
    })
}

#[inline(always)]
fn parse_whole(text: &[u8], start: usize, len: usize) -> Option<u64> {
    parse_digits(text, start, len).filter(|_| len == 1 || text[start] != b'0')
}

#[inline(always)]
pub(crate) fn fast_long(text: &[u8], cell: Cell) -> Option<i64> {
    let Magnitude { is_negative, start, len } = split_sign(text, cell)?;
    let value = i64::try_from(parse_whole(text, start, len)?).ok()?;
    Some(if is_negative { -value } else { value })
}

/// A decimal number of at most 19 digits.
struct Scaled {
    is_negative: bool,
    /// All the digits, without the point.
    unscaled: u64,
    /// How many digits follow the point.
    scale: usize,
}

#[inline(always)]
fn parse_scaled(text: &[u8], cell: Cell) -> Option<Scaled> {
    let Magnitude { is_negative, start, len } = split_sign(text, cell)?;
    let before = non_digits(u64::from_le_bytes(*text.get(start..)?.first_chunk()?)).trailing_zeros()
        as usize
        / 8;
    if before >= len || text.get(start + before) != Some(&b'.') {
        return Some(Scaled { is_negative, unscaled: parse_whole(text, start, len)?, scale: 0 });
    }
    let scale = Some(len - before - 1).filter(|_| len <= 20)?;
    let unscaled = parse_whole(text, start, before)? * POWERS[scale]
        + parse_digits(text, start + before + 1, scale)?;
    Some(Scaled { is_negative, unscaled, scale })
}

#[inline(always)]
pub(crate) fn fast_double(text: &[u8], cell: Cell) -> Option<f64> {
    let Scaled { is_negative, unscaled, scale } = parse_scaled(text, cell)?;
    if unscaled >= POWERS[15] {
        return parse_many_digits(cell.raw(text), unscaled, scale);
    }
    // Both numbers are exact as doubles, so their quotient is rounded correctly.
    let value = unscaled as f64 / POWERS[scale] as f64;
    Some(if is_negative { -value } else { value })
}

/// Parses a double that has more than 15 digits, if the double is within half a unit of the last
/// digit.
fn parse_many_digits(text: &[u8], unscaled: u64, scale: usize) -> Option<f64> {
    let value: f64 = fast_float2::parse(text).ok().filter(|_| scale > 0)?;
    let bits = value.abs().to_bits();
    let mantissa = u128::from(bits & ((1 << 52) - 1) | 1 << 52);
    let shift = 1075_u64.checked_sub(bits >> 52)?;
    let unit = 1_u128.checked_shl(shift as u32)?;
    let error =
        (mantissa * u128::from(POWERS[scale])).abs_diff(u128::from(unscaled).checked_mul(unit)?);
    (error < unit / 2).then_some(value)
}

#[inline(always)]
pub(super) fn fast_decimal(text: &[u8], cell: Cell, precision: u32, scale: u32) -> Option<i128> {
    let Scaled { is_negative, unscaled, scale: written_scale } = parse_scaled(text, cell)?;
    let value = unscaled.checked_mul(*POWERS.get((scale as usize).checked_sub(written_scale)?)?)?;
    let is_in_range = POWERS.get(precision as usize).is_none_or(|limit| value < *limit);
    is_in_range.then_some(if is_negative { -i128::from(value) } else { value.into() })
}

/// Returns `text` with a decimal point and no grouping. Returns `None` if it has groups that are
/// not of three digits.
pub(crate) fn normalize_number(text: &[u8], separator: DecimalSeparator) -> Option<Cow<'_, [u8]>> {
    let (point, grouping) =
        if separator == DecimalSeparator::Comma { (b',', b'.') } else { (b'.', b',') };
    let text = str::from_utf8(text).ok()?.replace('\u{2212}', "-");
    let (whole, fraction) = text.split_at(text.find(char::from(point)).unwrap_or(text.len()));
    let fraction = fraction.as_bytes();
    // Many countries group with a space of some width, and Switzerland with an apostrophe.
    let mut groups = whole
        .split([char::from(grouping), ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'])
        .map(str::as_bytes);
    let mut plain = groups.next()?.to_vec();
    let lead = plain.strip_prefix(b"-").unwrap_or(&plain);
    let may_be_grouped = matches!(lead, [b'1'..=b'9', ..]) && lead.len() <= 3;
    for group in groups {
        plain.extend_from_slice(Some(group).filter(|group| may_be_grouped && group.len() == 3)?);
    }
    if let [_, digits @ ..] = fraction {
        plain.push(b'.');
        plain.extend_from_slice(digits);
    }
    Some(plain.into())
}

/// Replaces a leading typographic minus sign by a hyphen.
#[inline]
pub(super) fn with_ascii_minus(text: &[u8]) -> Cow<'_, [u8]> {
    text.strip_prefix("\u{2212}".as_bytes())
        .map_or(text.into(), |rest| [b"-", rest].concat().into())
}

/// Whether a number has the form of `1.500`.
#[inline]
pub(super) fn is_grouped(number: &[u8]) -> bool {
    match number.strip_prefix(b"-").unwrap_or(number) {
        [b'1'..=b'9', more @ .., b'.', a, b, c] if more.len() <= 2 => {
            more.iter().chain([a, b, c]).all(u8::is_ascii_digit)
        }
        _ => false,
    }
}

/// Returns the decimal separator of a number that has two or more separators, and so is
/// unambiguous. Points can group thousands only if `points_may_group`.
pub(super) fn implied_separator(text: &[u8], points_may_group: bool) -> Option<DecimalSeparator> {
    let is_number = |separator| {
        normalize_number(text, separator).is_some_and(|plain| parse_double(&plain).is_some())
    };
    let is_ip_address = || str::from_utf8(text).is_ok_and(|text| text.parse::<Ipv4Addr>().is_ok());
    match text.iter().filter(|byte| matches!(byte, b',' | b'.')).count() {
        0 | 1 => None,
        _ if is_number(DecimalSeparator::Point) => Some(DecimalSeparator::Point),
        _ => (points_may_group && is_number(DecimalSeparator::Comma) && !is_ip_address())
            .then_some(DecimalSeparator::Comma),
    }
}

fn are_digits(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

/// Whether `text` is a code such as `02134` or `+4712345678`. Hours and months such as `09` are
/// not codes.
pub(super) fn is_padded_code(text: &[u8]) -> bool {
    match text {
        [b'0', rest @ ..] => rest.len() >= 2 && are_digits(rest),
        [b'+', rest @ ..] => rest.len() >= 7 && are_digits(rest),
        _ => false,
    }
}

/// Whether `text` is a code such as `92343E102`, which only happens to parse as a number.
///
/// A program that writes an exponent puts a point or a sign in the number, and a person who types
/// one writes `1e3`.
pub(super) fn is_exponent_code(text: &[u8]) -> bool {
    match (text, memchr::memchr2(b'e', b'E', text)) {
        ([b'1'..=b'9', b'e', b'1'..=b'9', ..] | [b'1'..=b'9', b'E', b'1'..=b'9', _], _) => false,
        ([b'1'..=b'9', b'e' | b'E', _], _) | (_, None) => false,
        (_, Some(at)) => are_digits(&text[..at]) && are_digits(&text[at + 1..]),
    }
}

/// Whether `value` preserves the digits of `text`. A double holds any 15 digits. It preserves more
/// only if they are the digits that it prints as.
pub(super) fn keeps_digits(text: &[u8], value: f64) -> bool {
    let significant = |text: &[u8]| {
        let digits = text
            .iter()
            .take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'))
            .filter(|byte| byte.is_ascii_digit());
        String::from_iter(digits.map(|byte| char::from(*byte))).trim_matches('0').to_owned()
    };
    if text.len() <= 15 && value.is_normal() {
        return true;
    }
    let digits = significant(text);
    match digits.len() {
        0 => true,
        1..=15 if value.is_normal() => true,
        _ if significant(format!("{value:e}").as_bytes()) == digits => true,
        len => len < 60 && significant(format!("{value:.*e}", len - 1).as_bytes()) == digits,
    }
}
