//! The targets that the tests of `calve-decode` run too, on seeded inputs.

use calve_core::iceberg::spec::PartitionSpec;
use calve_core::manifest::{ManifestFile, read_manifest, read_manifest_list};
use calve_core::text::json_rows;
use calve_core::{ErrorKind, Result};
use calve_decode::{DecimalSeparator, Decoder, Format, Inference, Options, Splitter};

pub fn csv(data: &[u8]) -> bool {
    check_text(data, Format::Csv)
}

pub fn json(data: &[u8]) -> bool {
    check_text(data, Format::Json)
}

/// Checks that text is loaded or refused as bad input, and has the same rows wherever it is split.
fn check_text(data: &[u8], format: Format) -> bool {
    check_splits_agree(data, format, &unusual_options(data.len()));
    check_splits_agree(data, format, &Options::default())
}

/// The bits of `choice` turn on each option that changes how text is read.
fn unusual_options(choice: usize) -> Options {
    let is_on = |bit: usize| choice >> bit & 1 == 1;
    let mut options = Options::default();
    options.decimal_separator = is_on(0).then_some(DecimalSeparator::Comma);
    let formats = ["%d.%m.%y %H:%M", "%I:%M %p", "epoch-ms"].iter().filter(|_| is_on(1));
    options.time_formats = formats.map(|format| format.parse().unwrap()).collect();
    options.timezone = is_on(2).then(|| "Europe/Oslo".parse().unwrap());
    options.nulls.extend(is_on(3).then(|| "\\N".to_owned()));
    options.header = is_on(4).then_some(false);
    options.skip_rows = is_on(5).into();
    options
}

fn check_splits_agree(data: &[u8], format: Format, options: &Options) -> bool {
    let whole = decode_rows(data, format, options, data.len());
    match &whole {
        Err(error) => assert_ne!(error.kind(), ErrorKind::Internal, "{error}"),
        // CSV's dialect is detected from the first bytes, so a split can rightly change the rows.
        Ok(_) if format == Format::Csv => {}
        Ok(whole) => assert_eq!(&decode_rows(data, format, options, 7).unwrap(), whole),
    }
    whole.is_ok()
}

fn decode_rows(
    data: &[u8],
    format: Format,
    options: &Options,
    piece_bytes: usize,
) -> Result<Vec<String>> {
    let mut splitter = Splitter::new("input", format, options, None);
    let mut buffer = Vec::new();
    let mut chunks = Vec::new();
    for piece in data.chunks(piece_bytes.max(1)) {
        buffer.extend_from_slice(piece);
        chunks.extend(splitter.split(&mut buffer)?);
    }
    chunks.push(splitter.finish(&mut buffer)?);

    let mut inference = Inference::default();
    for chunk in &chunks {
        inference.merge(Inference::from_chunk(chunk, options)?)?;
    }
    let inferred = inference.finish(options)?;
    let decoder = Decoder::inferred(&inferred, options)?;
    let mut rows = Vec::new();
    for chunk in &chunks {
        rows.extend(json_rows(&decoder.decode(chunk)?.batch, inferred.schema().as_struct())?);
    }
    Ok(rows)
}

/// Checks that any bytes are read as a manifest and as a manifest list, or refused as damaged.
pub fn manifest(data: &[u8]) -> bool {
    let manifest_file = ManifestFile::default();
    let spec = PartitionSpec::unpartition_spec();
    let entries =
        read_manifest(data, &manifest_file, &spec, |entry| drop(entry.file.metrics.column(1)));
    let results = [entries, read_manifest_list(data).map(drop)];
    for error in results.iter().filter_map(|result| result.as_ref().err()) {
        assert!(matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported), "{error}");
    }
    results.iter().any(Result::is_ok)
}
