//! Compresses pages and puts their headers on them.

use std::io::Write;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

use crate::encode::Scratch;
use crate::properties::Properties;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(super) enum Codec {
    None,
    Snappy,
    Gzip(u32),
    Zstd(i32),
}

impl Codec {
    pub fn from_properties(properties: &Properties) -> Result<Self> {
        let name = "write.parquet.compression-codec";
        let level = "write.parquet.compression-level";
        match properties.parse(name, "zstd".to_owned())?.as_str() {
            "zstd" => Ok(Self::Zstd(properties.parse(level, 1)?)),
            "gzip" => Ok(Self::Gzip(properties.parse(level, 6)?.min(9))),
            "snappy" => Ok(Self::Snappy),
            "uncompressed" | "none" => Ok(Self::None),
            other => Err(Error::unsupported(format!("table property {name} is {other:?}"))
                .with_hint("Calve writes zstd, snappy, gzip and uncompressed.")),
        }
    }

    pub fn in_footer(self) -> Compression {
        match self {
            Self::None => Compression::UNCOMPRESSED,
            Self::Snappy => Compression::SNAPPY,
            Self::Gzip(_) => Compression::GZIP(Default::default()),
            Self::Zstd(_) => Compression::ZSTD(Default::default()),
        }
    }
}

/// A page as it lies in the file.
pub(super) struct SealedPage {
    pub bytes: Bytes,
    /// The uncompressed size of the page, including its header.
    pub plain_size: usize,
}

impl Scratch {
    /// Compresses `self.page`, and adds the header of the page that `describe` builds from the
    /// compressed bytes.
    pub(super) fn seal(
        &mut self,
        codec: Codec,
        describe: impl FnOnce(Bytes) -> Page,
    ) -> Result<SealedPage> {
        let body = self.compress(codec).map_err(Error::internal)?;
        let mut sink = TrackedWrite::new(Vec::with_capacity(body.len() + 40));
        let page = CompressedPage::new(describe(body.into()), self.page.len());
        let written =
            SerializedPageWriter::new(&mut sink).write_page(page).map_err(Error::internal)?;
        let bytes = sink.into_inner().map_err(Error::internal)?.into();
        Ok(SealedPage { bytes, plain_size: written.uncompressed_size })
    }

    fn compress(&mut self, codec: Codec) -> std::io::Result<Vec<u8>> {
        match codec {
            Codec::None => Ok(self.page.clone()),
            Codec::Snappy => Ok(snap::raw::Encoder::new().compress_vec(&self.page)?),
            Codec::Gzip(level) => {
                let mut encoder =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(level));
                encoder.write_all(&self.page).and_then(|()| encoder.finish())
            }
            Codec::Zstd(level) => {
                let zstd = self.zstd.get_or_insert_default();
                zstd.set_compression_level(level)?;
                zstd.compress(&self.page)
            }
        }
    }
}
