//! Decompresses one page a little at a time.

use std::io::Write;

use bytes::Buf;
use flate2::write::MultiGzDecoder;
use parquet::basic::Compression;
use zstd::stream::raw::{self, InBuffer, Operation, OutBuffer};

use super::encodings::varint;

/// About the most bytes that one call produces.
const STEP: usize = 256 << 10;

/// The longest copy distance that LZ4 allows, and that the usual Snappy compressors use.
const HISTORY: usize = 64 << 10;

/// Why a page could not be decompressed.
pub(super) enum Failure {
    Damaged,
    /// A copy reaches further back than the history that was kept.
    NeedsHistory,
}

pub(super) enum Inflater {
    Stored,
    Copies(Copies),
    Zstd(raw::Decoder<'static>),
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
}

impl Inflater {
    pub fn supports(codec: Compression) -> bool {
        use Compression as C;
        matches!(codec, C::UNCOMPRESSED | C::SNAPPY | C::LZ4_RAW | C::ZSTD(_) | C::GZIP(_))
    }

    pub fn new(codec: Compression, keeps_all_history: bool) -> Option<Self> {
        let copies = |next| {
            let kept = if keeps_all_history { usize::MAX } else { HISTORY };
            Self::Copies(Copies {
                next,
                output: Vec::new(),
                kept,
                literals: 0,
                copy: BackReference::default(),
            })
        };
        Some(match codec {
            Compression::UNCOMPRESSED => Self::Stored,
            Compression::SNAPPY => copies(Token::SnappyLength),
            Compression::LZ4_RAW => copies(Token::Lz4Sequence),
            Compression::ZSTD(_) => Self::Zstd(raw::Decoder::new().ok()?),
            Compression::GZIP(_) => Self::Gzip(MultiGzDecoder::new(Vec::new()).into()),
            _ => return None,
        })
    }

    /// Consumes some bytes from the front of `input`, and appends some output to `out`. A call that
    /// does neither needs a longer input.
    pub fn inflate(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<(), Failure> {
        let used = match self {
            Self::Stored => out.write(input),
            Self::Copies(copies) => return copies.inflate(input, out),
            Self::Zstd(decoder) => {
                let mut source = InBuffer::around(input);
                let filled = out.len();
                out.reserve(STEP);
                let outcome = decoder.run(&mut source, &mut OutBuffer::around_pos(out, filled));
                outcome.map(|_| source.pos())
            }
            Self::Gzip(decoder) => {
                let used = if input.is_empty() { Ok(0) } else { decoder.write(input) };
                let used = used.and_then(|used| decoder.flush().map(|()| used));
                out.append(decoder.get_mut());
                used
            }
        };
        input.advance(used.map_err(|_| Failure::Damaged)?);
        Ok(())
    }
}

/// Snappy and LZ4, which both alternate literals with copies of earlier output. Their libraries
/// decompress only whole blocks.
pub(super) struct Copies {
    next: Token,
    /// The latest output, of which at least `kept` bytes stay.
    output: Vec<u8>,
    kept: usize,
    /// How many literal bytes come next in the input.
    literals: usize,
    copy: BackReference,
}

/// A copy of earlier output that is in progress.
#[derive(Clone, Copy, Default)]
struct BackReference {
    distance: usize,
    /// How many bytes are left to copy.
    left: usize,
}

/// What the input holds after the current literals.
#[derive(Clone, Copy)]
enum Token {
    SnappyLength,
    SnappyTag,
    Lz4Sequence,
    /// An LZ4 copy, with the four bits that begin its length.
    Lz4Copy(u8),
}

impl Copies {
    fn inflate(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<(), Failure> {
        self.output.drain(..self.output.len().saturating_sub(self.kept));
        let start = self.output.len();
        while self.output.len() - start < STEP {
            if let BackReference { distance, left: left @ 1.. } = self.copy {
                let from = match self.output.len().checked_sub(distance) {
                    Some(from) if distance > 0 => from,
                    None if start == self.kept => return Err(Failure::NeedsHistory),
                    _ => return Err(Failure::Damaged),
                };
                let end = self.output.len() + left.min(STEP);
                // A copy may overlap its own output, which then repeats.
                while self.output.len() < end {
                    let len = (self.output.len() - from).min(end - self.output.len());
                    self.output.extend_from_within(from..from + len);
                }
                self.copy.left = left.saturating_sub(STEP);
            } else if self.literals > 0 && !input.is_empty() {
                let len = self.literals.min(input.len());
                self.output.extend_from_slice(&input[..len]);
                input.advance(len);
                self.literals -= len;
            } else if let Some(rest) = self.read_token(input) {
                *input = rest;
            } else {
                break;
            }
        }
        out.extend_from_slice(&self.output[start..]);
        Ok(())
    }

    /// Reads the token at the start of `input`, and returns the rest. Returns `None` if the token
    /// is incomplete.
    #[inline]
    fn read_token<'a>(&mut self, mut input: &'a [u8]) -> Option<&'a [u8]> {
        match self.next {
            Token::SnappyLength => {
                varint(&mut input)?;
                self.next = Token::SnappyTag;
            }
            Token::SnappyTag => {
                let tag = usize::from(*input.split_off_first()?);
                let mut number = |len| input.try_get_uint_le(len).ok().map(|n| n as usize);
                match (tag & 3, tag >> 2) {
                    (0, len @ ..60) => self.literals = len + 1,
                    (0, code) => self.literals = number(code - 59)?.saturating_add(1),
                    (1, bits) => {
                        let distance = bits >> 3 << 8 | number(1)?;
                        self.copy = BackReference { distance, left: (bits & 7) + 4 };
                    }
                    (2, len) => self.copy = BackReference { distance: number(2)?, left: len + 1 },
                    (_, len) => self.copy = BackReference { distance: number(4)?, left: len + 1 },
                }
            }
            Token::Lz4Sequence => {
                let token = *input.split_off_first()?;
                self.literals = lz4_length(token >> 4, &mut input)?;
                self.next = Token::Lz4Copy(token & 15);
            }
            Token::Lz4Copy(bits) => {
                let distance = input.try_get_u16_le().ok()?.into();
                let left = lz4_length(bits, &mut input)?.checked_add(4)?;
                self.copy = BackReference { distance, left };
                self.next = Token::Lz4Sequence;
            }
        }
        Some(input)
    }
}

fn lz4_length(bits: u8, input: &mut &[u8]) -> Option<usize> {
    let mut len = usize::from(bits);
    let mut goes_on = bits == 15;
    while goes_on {
        let more = *input.split_off_first()?;
        (len, goes_on) = (len.checked_add(more.into())?, more == u8::MAX);
    }
    Some(len)
}
