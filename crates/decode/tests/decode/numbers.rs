//! Numbers, against `str::parse`.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowPrimitiveType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
};
use calve_core::syntax::parse_schema;
use calve_decode::{Decoder, Format};
use fastrand::Rng;

use crate::input::{chunks, csv_options, pick};

fn digits(rng: &mut Rng, max_len: usize) -> String {
    let alphabet = pick(rng, &[&b"0123456789"[..], b"0123456789", b"9", b"01"]);
    (0..rng.usize(1..=max_len)).map(|_| char::from(pick(rng, alphabet))).collect()
}

fn whole(rng: &mut Rng) -> String {
    let edge = (1_i128 << pick(rng, &[31, 53, 63, 64])) + rng.i128(-1..=1);
    let size = if rng.u8(..8) == 0 { edge.to_string() } else { digits(rng, 21) };
    // `/` and `:` are the neighbours of the digits in ASCII.
    let stray = if rng.u8(..10) == 0 { pick(rng, &["-1", "x", "/1", ":1"]) } else { "" };
    format!("{}{size}{stray}", pick(rng, &["", "", "-", "+"]))
}

fn fractional(rng: &mut Rng) -> String {
    format!("{}{}.{}", pick(rng, &["", "-"]), digits(rng, 10), digits(rng, 12))
}

fn any(rng: &mut Rng) -> String {
    match rng.u8(..4) {
        0 => whole(rng),
        1 => format!("{}e{}", fractional(rng), rng.i32(-330..330)),
        _ => fractional(rng),
    }
}

/// The fast paths read eight bytes at a time, so digits follow the number in the next field.
fn check<T: ArrowPrimitiveType>(
    ty: &str,
    text: fn(&mut Rng) -> String,
    expected: fn(&str) -> Option<T::Native>,
) {
    let (rng, mut options) = (&mut Rng::with_seed(1), csv_options(b','));
    options.are_types_stated = true;
    let schema = parse_schema(&format!("v {ty}, next string")).unwrap();
    let decoder = Decoder::new(&schema, &options).unwrap();
    for _ in 0..4000 {
        let text = text(rng);
        let input = format!("v,next\n{text},{}\n", pick(rng, &["", "1.2345678"]));
        let chunks = chunks(rng, input.as_bytes(), Format::Csv, &options).unwrap();
        let decoded = decoder.decode(chunks.iter().find(|chunk| chunk.has_records()).unwrap());
        let found =
            decoded.ok().map(|decoded| decoded.batch.column(0).as_primitive::<T>().value(0));
        // The values are compared as text, so that the sign of a zero counts.
        assert_eq!(format!("{found:?}"), format!("{:?}", expected(&text)), "{text} as {ty}");
    }
}

#[test]
fn integers() {
    check::<Int32Type>("int", whole, |text| text.parse().ok());
    check::<Int64Type>("long", whole, |text| text.parse().ok());
}

#[test]
fn floats() {
    check::<Float32Type>("float", any, |text| text.parse().ok().filter(|v: &f32| v.is_finite()));
    check::<Float64Type>("double", any, |text| {
        let value = text.parse().ok().filter(|v: &f64| v.is_finite())?;
        let Ok(whole) = text.parse::<i128>() else { return Some(value) };
        // A whole number is refused unless its digits, apart from final zeros, are the double's.
        let places = whole.abs().to_string().trim_end_matches('0').len().saturating_sub(1);
        let is_kept = format!("{value:.places$e}") == format!("{whole:e}")
            || format!("{value:e}") == format!("{whole:e}");
        (is_kept || whole == 0).then_some(value)
    });
}

#[test]
fn decimals() {
    check::<Decimal128Type>("decimal(14, 6)", fractional, |text| {
        let (whole, fraction) = text.split_once('.')?;
        let fraction = Some(fraction.trim_end_matches('0')).filter(|digits| digits.len() <= 6)?;
        format!("{whole}{fraction:0<6}").parse().ok().filter(|v: &i128| v.abs() < 10_i128.pow(14))
    });
}
