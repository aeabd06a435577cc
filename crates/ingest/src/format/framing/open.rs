//! Opens a file: decompresses it, finds its format, and turns its text into UTF-8.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use calve_core::{Error, ErrorKind, Message, Remedy, message};
use calve_decode::Format;

use super::{ByteInput, Reader};
use crate::{Encoding, FormatSpec};

/// The most text that is read in order to find its format.
const SNIFF_BYTES: usize = 4096;

pub(super) enum Opened {
    Text(Format, Reader),
    Parquet(File),
}

#[derive(Clone, Copy, PartialEq)]
enum FileFormat {
    Text(Format),
    Parquet,
}

/// A reader that adds the bytes that it reads to a count.
pub(super) struct Counted<R> {
    reader: R,
    count: Arc<AtomicU64>,
}

impl<R> Counted<R> {
    pub fn new(reader: R, count: &Arc<AtomicU64>) -> Self {
        Self { reader, count: count.clone() }
    }
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.reader.read(buffer)?;
        self.count.fetch_add(len as u64, Ordering::Relaxed);
        Ok(len)
    }
}

pub(super) struct Decompressed {
    pub reader: Reader,
    was_compressed: bool,
}

/// Decompresses `raw` if its first bytes are those of gzip or zstd.
pub(super) fn decompress(raw: impl Read + Send + 'static) -> io::Result<Decompressed> {
    let refusal = |why: Message| Err(io::Error::other(Error::described(ErrorKind::Io, why)));
    let mut raw = BufReader::new(raw);
    let reader: Reader = match raw.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(raw)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(raw)?)
        }
        [b'P', b'K', 3, 4, ..] => {
            return refusal("this is a zip or an Excel file; unpack it, or save it as CSV".into());
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..]
        | [0x04, 0x22, 0x4d, 0x18, ..] => {
            let why = "this is compressed with xz, bzip2 or lz4, not gzip or zstd; unpack it into ";
            return refusal(message![why, Remedy::LoadStdin]);
        }
        _ => return Ok(Decompressed { reader: Box::new(raw), was_compressed: false }),
    };
    Ok(Decompressed { reader, was_compressed: true })
}

/// Opens the file called `name`, and adds the bytes that are read from it to `bytes_read`.
pub(super) fn open(
    name: &str,
    bytes: ByteInput,
    spec: &FormatSpec,
    encoding: Option<Encoding>,
    bytes_read: &Arc<AtomicU64>,
) -> io::Result<Opened> {
    let again = bytes.try_clone();
    let Decompressed { reader, was_compressed } =
        decompress(Counted::new(bytes.into_reader()?, bytes_read))?;
    let mut plain = BufReader::new(reader);
    let format = match spec {
        FormatSpec::Parquet => Some(FileFormat::Parquet),
        _ => spec.text_format().map(FileFormat::Text).or_else(|| format_by_name(name)),
    };
    match (format, again) {
        (Some(FileFormat::Text(format)), _) => {
            Ok(Opened::Text(format, Box::new(as_utf8(plain, encoding))))
        }
        (None, _) if !plain.fill_buf()?.starts_with(b"PAR1") => {
            let mut text = as_utf8(plain, encoding);
            let head = first_bytes(&mut text)?;
            Ok(Opened::Text(format_by_content(&head), Box::new(io::Cursor::new(head).chain(text))))
        }
        (_, Some(ByteInput::Local { path, .. })) if !was_compressed => {
            File::open(path).map(Opened::Parquet)
        }
        // Parquet is read from its end, so an input that cannot seek is copied first.
        _ => {
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut plain, &mut copy)?;
            copy.rewind().map(|()| Opened::Parquet(copy))
        }
    }
}

/// `text` as UTF-8. A byte order mark wins over `encoding`.
pub(super) fn as_utf8<R: Read>(text: R, encoding: Option<Encoding>) -> impl Read + use<R> {
    let encoding =
        encoding.map(|encoding| encoding.0).filter(|encoding| *encoding != encoding_rs::UTF_8);
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(true)
        .build(text)
}

fn format_by_name(name: &str) -> Option<FileFormat> {
    let name = name.to_lowercase();
    let extension =
        name.rsplit('.').find(|part| !matches!(*part, "gz" | "gzip" | "zst" | "zstd"))?;
    Some(match extension {
        "csv" => FileFormat::Text(Format::Csv),
        "tsv" | "tab" => FileFormat::Text(Format::Tsv),
        "json" | "jsonl" | "ndjson" => FileFormat::Text(Format::Json),
        "parquet" | "pq" => FileFormat::Parquet,
        _ => return None,
    })
}

fn format_by_content(text: &[u8]) -> Format {
    match text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii_start() {
        // SQL Server writes a header as `[id],[name]`.
        [b'[', next, ..] if next.is_ascii_alphabetic() => Format::Csv,
        [b'{' | b'[', ..] => Format::Json,
        _ => Format::Csv,
    }
}

/// Reads until there is more than white space, and no longer: a stream may send no more for hours.
fn first_bytes(text: &mut impl Read) -> io::Result<Vec<u8>> {
    let (mut head, mut block) = (Vec::new(), [0; SNIFF_BYTES]);
    while head.len() < SNIFF_BYTES && !head.iter().any(u8::is_ascii_graphic) {
        match text.read(&mut block)? {
            0 => break,
            len => head.extend_from_slice(&block[..len]),
        }
    }
    Ok(head)
}
