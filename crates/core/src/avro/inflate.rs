//! Inflates Avro blocks. One inflater serves all blocks of a file, because PyIceberg writes a block
//! for every record. Most of the work is then building Huffman tables, at which libdeflate is the
//! fastest.

/// Estimates the inflated size of `stored`.
fn estimate_len(stored: &[u8]) -> usize {
    stored.len() * 6 + 512
}

#[cfg(not(target_arch = "wasm32"))]
#[derive(Default)]
pub(crate) struct Inflater(libdeflater::Decompressor, Vec<u8>);

#[cfg(not(target_arch = "wasm32"))]
impl Inflater {
    pub fn inflate(&mut self, stored: &[u8]) -> Option<Vec<u8>> {
        let Self(decompressor, buffer) = self;
        buffer.resize(buffer.len().max(estimate_len(stored)), 0);
        loop {
            match decompressor.deflate_decompress(stored, buffer) {
                Ok(len) => return Some(buffer[..len].to_vec()),
                // Deflate shrinks nothing by more than 1,032 times.
                Err(libdeflater::DecompressionError::InsufficientSpace)
                    if buffer.len() / 1032 <= stored.len() =>
                {
                    buffer.resize(2 * buffer.len(), 0);
                }
                Err(_) => return None,
            }
        }
    }
}

/// WebAssembly uses `flate2`, because libdeflate would bring its own `memcpy` into the module.
#[cfg(target_arch = "wasm32")]
#[derive(Default)]
pub(crate) struct Inflater(Option<flate2::Decompress>);

#[cfg(target_arch = "wasm32")]
impl Inflater {
    pub fn inflate(&mut self, stored: &[u8]) -> Option<Vec<u8>> {
        let inflater = self.0.get_or_insert_with(|| flate2::Decompress::new(false));
        inflater.reset(false);
        let mut data = Vec::with_capacity(estimate_len(stored));
        loop {
            let rest = &stored[inflater.total_in() as usize..];
            match inflater.decompress_vec(rest, &mut data, flate2::FlushDecompress::None).ok()? {
                flate2::Status::StreamEnd => return Some(data),
                _ if data.len() < data.capacity() => return None,
                _ => data.reserve(data.len()),
            }
        }
    }
}
