//! Decompresses zstd pages.
//!
//! The `parquet` crate makes two zstd contexts for every chunk, and copies every page once more.

use std::cell::RefCell;
use std::io;

use bytes::Bytes;
use zstd::bulk::Decompressor;

thread_local! {
    static CONTEXT: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Returns the bytes of `plain` followed by the decompressed `frames`. Together they must have
/// `len` bytes.
pub(super) fn decompress(plain: &[u8], frames: &[u8], len: usize) -> io::Result<Bytes> {
    let mut page = Vec::new();
    page.try_reserve_exact(len)?;
    page.extend_from_slice(plain);
    if page.len() < len {
        let mut rest = io::Cursor::new(&mut page);
        rest.set_position(plain.len() as u64);
        CONTEXT.with_borrow_mut(|context| context.decompress_to_buffer(frames, &mut rest))?;
    }
    match page.len() == len {
        true => Ok(page.into()),
        false => Err(io::Error::other("its size is not the one that its header states")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_with_and_without_a_size_give_their_bytes_or_an_error() -> io::Result<()> {
        for len in [1, 4096, 300_000] {
            let data = Vec::from_iter((0..len).map(|index| (index / 7 % 251) as u8));
            let (sized, unsized_) =
                (zstd::bulk::compress(&data, 1)?, zstd::encode_all(&data[..], 1)?);
            let both = decompress(b"levels", &[&sized[..], &unsized_].concat(), 6 + 2 * len)?;
            assert!(both == [&b"levels"[..], &data, &data].concat());
            for frame in [&sized, &unsized_] {
                assert!(decompress(&[], &frame[..frame.len() - 1], len).is_err());
                assert!(decompress(&[], &[&frame[..], b"x"].concat(), len).is_err());
                assert!(decompress(&[], frame, len + 1).is_err());
                assert!(decompress(&[], frame, len)? == data);
            }
        }
        assert_eq!(decompress(b"levels", &[], 6)?, b"levels"[..]);
        Ok(())
    }
}
