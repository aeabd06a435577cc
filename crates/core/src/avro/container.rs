//! Avro's object container file: a header, then compressed blocks of records.

use std::collections::HashMap;
use std::io::Write;

use bytes::Bytes;

use super::{Decoder, Encoder, Inflater, Shape};
use crate::properties::Properties;
use crate::{Error, Result};

const MAGIC: &[u8] = b"Obj\x01";
const BLOCK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Codec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
}

impl Codec {
    pub fn for_manifests(properties: &Properties) -> Result<Self> {
        let name = "write.manifest.compression-codec";
        match properties.parse(name, "gzip".to_owned())?.as_str() {
            "gzip" => Ok(Codec::Deflate),
            "zstd" => Ok(Codec::Zstandard),
            "snappy" => Ok(Codec::Snappy),
            "uncompressed" | "none" => Ok(Codec::Null),
            other => Err(Error::invalid(format!("table property {name} is {other:?}"))
                .with_hint("Use gzip, zstd, snappy or uncompressed.")),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Codec::Null => "null",
            Codec::Deflate => "deflate",
            Codec::Snappy => "snappy",
            Codec::Zstandard => "zstandard",
        }
    }

    pub fn decompress(self, stored: &[u8], inflater: &mut Inflater) -> Option<Vec<u8>> {
        match self {
            Codec::Null => Some(stored.to_vec()),
            Codec::Deflate => inflater.inflate(stored),
            Codec::Snappy => {
                let (stored, checksum) = stored.split_last_chunk()?;
                snap::raw::Decoder::new()
                    .decompress_vec(stored)
                    .ok()
                    .filter(|d| crc(d) == *checksum)
            }
            Codec::Zstandard => zstd::decode_all(stored).ok(),
        }
    }

    fn compress(self, data: &[u8]) -> std::io::Result<Vec<u8>> {
        match self {
            Codec::Null => Ok(data.to_vec()),
            Codec::Deflate => {
                let mut encoder =
                    flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
                encoder.write_all(data).and_then(|()| encoder.finish())
            }
            Codec::Snappy => {
                Ok([snap::raw::Encoder::new().compress_vec(data)?, crc(data).into()].concat())
            }
            Codec::Zstandard => zstd::bulk::compress(data, 1),
        }
    }
}

/// The CRC-32 of `data`, as both Avro and deletion vectors store it.
pub(crate) fn crc(data: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(data);
    crc.sum().to_be_bytes()
}

/// A container file whose header has been read.
pub(crate) struct Container<'a> {
    pub shape: Shape,
    pub header: HashMap<&'a [u8], &'a [u8]>,
    pub codec: Codec,
    pub sync: &'a [u8],
    /// The data blocks that follow the header.
    pub blocks: Decoder<'a>,
}

pub(crate) fn damaged() -> Error {
    Error::corrupt("the Avro data is damaged or cut short")
}

impl<'a> Container<'a> {
    pub fn open(file: &'a [u8]) -> Result<Self> {
        let rest = file.strip_prefix(MAGIC).ok_or_else(|| Error::corrupt("not an Avro file"))?;
        let mut blocks = Decoder(rest);
        let mut header = HashMap::new();
        let entry = |decoder: &mut Decoder<'a>| {
            header.insert(decoder.bytes()?, decoder.bytes()?);
            Some(())
        };
        let sync = blocks.items(entry).and_then(|()| blocks.fixed(16)).ok_or_else(damaged)?;
        let name = header.get(&b"avro.codec"[..]).copied().unwrap_or(b"null");
        let codec = [Codec::Null, Codec::Deflate, Codec::Snappy, Codec::Zstandard]
            .into_iter()
            .find(|codec| codec.name().as_bytes() == name)
            .ok_or_else(|| Error::unsupported(format!("Avro codec {}", name.escape_ascii())))?;
        let shape = header.get(&b"avro.schema"[..]).and_then(|json| Shape::parse(json));
        let shape = shape.ok_or_else(|| Error::corrupt("the Avro schema cannot be read"))?;
        Ok(Self { shape, header, codec, sync, blocks })
    }

    /// Calls `read` once for each record, with the block that holds it. The file is divided into
    /// `parts` equal parts, and only the blocks that start in `part` are read. Returns the record
    /// count of the whole file.
    pub fn for_each_record(
        &self,
        (part, parts): (usize, usize),
        mut read: impl FnMut(&mut Decoder<'_>, &Bytes) -> Option<()>,
    ) -> Result<i64> {
        let mut blocks = self.blocks.clone();
        let mut inflater = Inflater::default();
        let mut total = 0_i64;
        let part_len = blocks.0.len().div_ceil(parts);
        let mut next_block = |blocks: &mut Decoder<'a>| {
            let is_wanted = (self.blocks.0.len() - blocks.0.len()) / part_len == part;
            let (count, stored) = self.read_block(blocks)?;
            total = total.checked_add_unsigned(count)?;
            if !is_wanted {
                return Some(());
            }
            let block = Bytes::from(self.codec.decompress(stored, &mut inflater)?);
            let mut records = Decoder(&block);
            (0..count)
                .try_for_each(|_| (!records.0.is_empty()).then(|| read(&mut records, &block))?)?;
            records.0.is_empty().then_some(())
        };
        while !blocks.0.is_empty() {
            next_block(&mut blocks).ok_or_else(damaged)?;
        }
        Ok(total)
    }

    fn read_block(&self, rest: &mut Decoder<'a>) -> Option<(u64, &'a [u8])> {
        let (count, stored) = (rest.long()?.try_into().ok()?, rest.bytes()?);
        (rest.fixed(16)? == self.sync).then_some((count, stored))
    }
}

/// Builds a container file in memory.
pub(crate) struct ContainerWriter {
    file: Encoder,
    block: Encoder,
    count: i64,
    codec: Codec,
    sync: [u8; 16],
}

impl ContainerWriter {
    /// The sync marker is a hash of `location`, so that writing needs no source of randomness.
    pub fn new(location: &str, schema: &str, header: &[(&str, String)], codec: Codec) -> Self {
        let hash = murmur3::murmur3_x64_128(&mut location.as_bytes(), 0).unwrap_or_default();
        let standard =
            [("avro.schema", schema.to_owned()), ("avro.codec", codec.name().to_owned())];
        let mut file = Encoder(MAGIC.to_vec());
        file.array(&[&standard, header].concat(), |file, (name, value)| {
            file.bytes(name.as_bytes());
            file.bytes(value.as_bytes());
        });
        file.fixed(&hash.to_le_bytes());
        Self { file, block: Encoder::default(), count: 0, codec, sync: hash.to_le_bytes() }
    }

    pub fn append_record(&mut self, write: impl FnOnce(&mut Encoder)) -> Result<()> {
        write(&mut self.block);
        self.count += 1;
        if self.block.0.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    fn end_block(&mut self) -> Result<()> {
        if self.count > 0 {
            self.file.long(std::mem::take(&mut self.count));
            self.file.bytes(&self.codec.compress(&self.block.0).map_err(Error::internal)?);
            self.file.fixed(&self.sync);
            self.block.0.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Bytes> {
        self.end_block().map(|()| self.file.0.into())
    }
}
