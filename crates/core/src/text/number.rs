//! Numbers and booleans from text. No function here drops a digit of an exact type.

/// Reads `true` or `false` in any letter case, or their short forms `t`, `f`, `yes`, `no`, `y`,
/// `n`, `1` and `0`.
pub fn parse_bool(text: &[u8]) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|w| text.eq_ignore_ascii_case(w.as_bytes()));
    if among(["true", "t", "yes", "y", "1"]) {
        Some(true)
    } else {
        among(["false", "f", "no", "n", "0"]).then_some(false)
    }
}

/// Reads a whole number. `12.0` is accepted, and `12.5` is not.
pub fn parse_long(text: &[u8]) -> Option<i64> {
    let add =
        |sum: i64, byte: &u8| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0'));
    let plain = || (1..19).contains(&text.len()).then(|| text.iter().try_fold(0, add))?;
    plain().or_else(|| parse_decimal(text, 19, 0)?.try_into().ok())
}

/// Reads a double, `NaN` or `Infinity`. A number too large for a double is refused.
#[inline]
pub fn parse_double(text: &[u8]) -> Option<f64> {
    let value: f64 = fast_float2::parse(text).ok()?;
    (value.is_finite() || !text.iter().any(u8::is_ascii_digit)).then_some(value)
}

/// Reads a float, by the same rules as [`parse_double`].
#[inline]
pub fn parse_float(text: &[u8]) -> Option<f32> {
    let value: f32 = fast_float2::parse(text).ok()?;
    (value.is_finite() || !text.iter().any(u8::is_ascii_digit)).then_some(value)
}

/// Reads the unscaled value of a `decimal(precision, scale)` that needs no rounding.
pub fn parse_decimal(text: &[u8], precision: u32, scale: u32) -> Option<i128> {
    let (value, exact) = parse_scaled(text, scale)?;
    (exact && value.unsigned_abs() < 10_u128.checked_pow(precision)?).then_some(value)
}

/// Reads a number times `10^scale`, rounded down and saturated, and says whether that is exact.
pub(crate) fn parse_scaled(text: &[u8], scale: u32) -> Option<(i128, bool)> {
    let (negative, text) = match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    };
    let (digits, exponent) = match text.iter().position(|b| b.eq_ignore_ascii_case(&b'e')) {
        Some(index) => {
            (&text[..index], str::from_utf8(&text[index + 1..]).ok()?.parse::<i16>().ok()?)
        }
        None => (text, 0),
    };
    let point = digits.iter().position(|b| *b == b'.').unwrap_or(digits.len());
    let (whole, fraction) = (&digits[..point], digits.get(point + 1..).unwrap_or_default());
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut to_keep = point as i64 + i64::from(exponent) + i64::from(scale);
    let mut value = 0_i128;
    let mut exact = true;
    for byte in whole.iter().chain(fraction) {
        let digit = char::from(*byte).to_digit(10)?;
        if to_keep > 0 {
            value = value.saturating_mul(10).saturating_add(digit.into());
            to_keep -= 1;
        } else {
            exact &= digit == 0;
        }
    }
    value = value.saturating_mul(10_i128.saturating_pow(to_keep.clamp(0, 40) as u32));
    Some((if negative { -value - i128::from(!exact) } else { value }, exact))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_exact_or_refused() {
        for (text, expected) in [
            ("1.5", Some(150)),
            ("-.05", Some(-5)),
            ("+999.990", Some(99999)),
            ("1.2e2", Some(12000)),
            ("120e-3", Some(12)),
            ("1000", None),
            ("1.005", None),
            ("1e99", None),
            ("1.2.3", None),
            (".", None),
            ("-", None),
            ("", None),
        ] {
            assert_eq!(parse_decimal(text.as_bytes(), 5, 2), expected, "{text}");
        }
    }

    #[test]
    fn longs_cover_their_range_and_no_more() {
        assert_eq!(parse_long(b"-9223372036854775808"), Some(i64::MIN));
        assert_eq!(parse_long(b"9223372036854775807"), Some(i64::MAX));
        assert_eq!(parse_long(b"9223372036854775808"), None);
    }

    #[test]
    fn an_overflow_is_not_infinity() {
        assert_eq!(parse_double(b"1e999"), None);
        assert_eq!(parse_float(b"1e39"), None);
        assert_eq!(parse_double(b"-Infinity"), Some(f64::NEG_INFINITY));
    }
}
