//! ORC's compression. A stream is a series of chunks that are compressed separately. Each chunk has
//! a three-byte header with its length and a flag that says whether it is stored uncompressed.

use bytes::Bytes;

use super::proto::{Compression, PostScript};
use crate::encode::Scratch;
use crate::properties::Properties;
use crate::{Error, Result};

/// The maximum uncompressed size of a chunk, unless the file states another.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

/// Decompresses the chunks of one file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Decompressor {
    kind: Compression,
    chunk_bytes: usize,
}

impl Decompressor {
    pub fn new(script: &PostScript) -> Result<Self> {
        let code = script.compression.unwrap_or(0);
        let refused = |name| Error::unsupported(format!("ORC compression {name} is not supported"));
        match (Compression::try_from(code), script.compression_block_size) {
            (Ok(Compression::Lzo), _) => Err(refused("LZO".to_owned())),
            (Ok(Compression::Brotli), _) => Err(refused("Brotli".to_owned())),
            (Err(_), _) => Err(refused(format!("number {code}"))),
            (Ok(kind), Some(size)) if kind != Compression::None && size > 1 << 23 => {
                Err(Error::corrupt(format!("a compression block of {size} bytes is too large")))
            }
            (Ok(kind), size) => {
                Ok(Self { kind, chunk_bytes: size.map_or(CHUNK_BYTES, |size| size as usize) })
            }
        }
    }

    /// Whether streams are stored as they are, and so have no chunks.
    pub fn is_uncompressed(self) -> bool {
        self.kind == Compression::None
    }

    /// Returns the length of a chunk, including its header, from the three header bytes.
    pub fn chunk_len([a, b, c]: [u8; 3]) -> usize {
        3 + (u32::from_le_bytes([a, b, c, 0]) >> 1) as usize
    }

    /// Takes the next chunk from the front of `stream`.
    pub fn next_chunk(self, stream: &mut Bytes) -> Result<Bytes> {
        let cut_short = || Error::corrupt("a stream is cut short");
        if self.kind == Compression::None && !stream.is_empty() {
            return Ok(std::mem::take(stream));
        }
        let header = *stream.first_chunk().ok_or_else(cut_short)?;
        let end = Self::chunk_len(header);
        if end > stream.len() {
            return Err(cut_short());
        }
        let chunk = stream.split_to(end).slice(3..);
        if header[0] & 1 == 1 {
            return Ok(chunk);
        }
        let mut plain = self.decompress(&chunk).ok_or_else(|| {
            Error::corrupt(format!("a chunk is damaged, and is not valid {:?}", self.kind))
        })?;
        plain.shrink_to_fit();
        Ok(plain.into())
    }

    fn decompress(self, chunk: &[u8]) -> Option<Vec<u8>> {
        match self.kind {
            Compression::Zlib => {
                let mut plain = Vec::with_capacity(self.chunk_bytes + 1);
                let flush = flate2::FlushDecompress::Finish;
                let status =
                    flate2::Decompress::new(false).decompress_vec(chunk, &mut plain, flush);
                (status.ok()? == flate2::Status::StreamEnd).then_some(plain)
            }
            Compression::Snappy if snap::raw::decompress_len(chunk).ok()? <= self.chunk_bytes => {
                snap::raw::Decoder::new().decompress_vec(chunk).ok()
            }
            Compression::Lz4 => lz4_flex::block::decompress(chunk, self.chunk_bytes).ok(),
            Compression::Zstd => zstd::bulk::decompress(chunk, self.chunk_bytes).ok(),
            _ => None,
        }
    }

    /// Decompresses and decodes a footer or other protobuf message.
    pub fn decode_message<M: prost::Message + Default>(self, mut stream: Bytes) -> Result<M> {
        let mut plain = Vec::new();
        while !stream.is_empty() {
            plain.extend_from_slice(&self.next_chunk(&mut stream)?);
            if plain.len() > 256 << 20 {
                return Err(Error::corrupt("a footer is larger than 256 MiB"));
            }
        }
        M::decode(Bytes::from(plain)).map_err(|why| Error::corrupt(why).at("a footer is damaged"))
    }
}

/// How the chunks of new files are compressed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Codec {
    pub kind: Compression,
    /// Whether size matters more than speed.
    is_thorough: bool,
}

impl Codec {
    pub fn from_properties(properties: &Properties) -> Result<Self> {
        let name = "write.orc.compression-codec";
        let kind = match properties.parse(name, "zlib".to_owned())?.as_str() {
            "zlib" => Compression::Zlib,
            "zstd" => Compression::Zstd,
            "snappy" => Compression::Snappy,
            "lz4" => Compression::Lz4,
            "none" => Compression::None,
            other => {
                return Err(Error::unsupported(format!("table property {name} is {other:?}"))
                    .with_hint("Calve writes zlib, zstd, snappy, lz4 and none."));
            }
        };
        let name = "write.orc.compression-strategy";
        match properties.parse(name, "speed".to_owned())?.as_str() {
            "speed" => Ok(Self { kind, is_thorough: false }),
            "compression" => Ok(Self { kind, is_thorough: true }),
            other => Err(Error::invalid(format!(
                "table property {name} is {other:?}, not speed or compression"
            ))),
        }
    }

    /// Returns the decompressor for the chunks that this codec writes.
    pub fn decompressor(self) -> Decompressor {
        Decompressor { kind: self.kind, chunk_bytes: CHUNK_BYTES }
    }

    /// Compresses `plain` into a series of chunks.
    pub fn compress_chunks(self, plain: &[u8], scratch: &mut Scratch) -> Result<Bytes> {
        if self.kind == Compression::None {
            return Ok(Bytes::copy_from_slice(plain));
        }
        let mut out = Vec::new();
        for chunk in plain.chunks(CHUNK_BYTES) {
            let packed = (chunk.len() > 100).then(|| self.compress(chunk, scratch)).transpose();
            let packed = packed.map_err(Error::internal)?.filter(|p| p.len() < chunk.len());
            let body = packed.as_deref().unwrap_or(chunk);
            let header = (body.len() as u32) << 1 | u32::from(packed.is_none());
            out.reserve_exact(3 + body.len());
            out.extend_from_slice(&header.to_le_bytes()[..3]);
            out.extend_from_slice(body);
        }
        Ok(out.into())
    }

    fn compress(self, chunk: &[u8], scratch: &mut Scratch) -> std::io::Result<Vec<u8>> {
        match self.kind {
            Compression::Zlib => {
                let level = flate2::Compression::new(if self.is_thorough { 6 } else { 2 });
                let zlib = scratch.zlib.get_or_insert_with(|| flate2::Compress::new(level, false));
                let mut packed = Vec::with_capacity(2 * chunk.len());
                zlib.reset();
                let status =
                    zlib.compress_vec(chunk, &mut packed, flate2::FlushCompress::Finish)?;
                Ok(if status == flate2::Status::StreamEnd { packed } else { chunk.to_vec() })
            }
            Compression::Snappy => Ok(snap::raw::Encoder::new().compress_vec(chunk)?),
            Compression::Lz4 => Ok(lz4_flex::block::compress(chunk)),
            _ => {
                let zstd = scratch.zstd.get_or_insert_default();
                zstd.set_compression_level(if self.is_thorough { 3 } else { 1 })?;
                zstd.compress(chunk)
            }
        }
    }
}
