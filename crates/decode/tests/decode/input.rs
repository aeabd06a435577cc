//! Random text, and decoding it in the pieces in which it might arrive.

use arrow_array::RecordBatch;
use calve_core::Result;
use calve_core::iceberg::spec::Schema;
use calve_decode::{Chunk, Decoder, Format, Options, Splitter};
use fastrand::Rng;

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Joins up to `max_parts` random picks from `parts`.
pub fn random_text(rng: &mut Rng, parts: &[&str], max_parts: usize) -> String {
    (0..rng.usize(..=max_parts)).map(|_| pick(rng, parts)).collect()
}

/// Returns `bytes` with one or two bytes inserted, replaced or removed, or with its end cut off.
pub fn mutated(rng: &mut Rng, bytes: &[u8], alphabet: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..=2) {
        let at = rng.usize(..=bytes.len());
        let removed = pick(rng, &[0, 0, 0, 1, 1, 1, 1, 1, bytes.len()]).min(bytes.len() - at);
        bytes.splice(at..at + removed, (removed == 0 || rng.bool()).then(|| pick(rng, alphabet)));
    }
    bytes
}

pub fn chunks(
    rng: &mut Rng,
    mut text: &[u8],
    format: Format,
    options: &Options,
) -> Result<Vec<Chunk>> {
    let mut splitter = Splitter::new("input", format, options, None);
    let (longest, mut buffer, mut chunks) = (pick(rng, &[3, 40, 10_000]), Vec::new(), Vec::new());
    while !text.is_empty() {
        buffer.extend_from_slice(text.split_off(..rng.usize(1..=longest).min(text.len())).unwrap());
        chunks.extend(splitter.split(&mut buffer)?);
    }
    chunks.push(splitter.finish(&mut buffer)?);
    Ok(chunks)
}

pub fn decode(
    rng: &mut Rng,
    text: &[u8],
    format: Format,
    options: &Options,
    schema: &Schema,
) -> Result<Vec<RecordBatch>> {
    let decoder = Decoder::new(schema, options)?;
    chunks(rng, text, format, options)?
        .iter()
        .map(|chunk| Ok(decoder.decode(chunk)?.batch))
        .collect()
}

/// Returns options for CSV with a stated header and delimiter, so that nothing is detected.
pub fn csv_options(delimiter: u8) -> Options {
    let mut options = Options::default();
    (options.header, options.delimiter) = (Some(true), Some(delimiter));
    options
}
