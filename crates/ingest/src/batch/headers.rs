//! The headers of a message, as one run of bytes.

/// A header's name, and its value if it has one.
pub type Header<'a> = (&'a str, Option<&'a [u8]>);

const NO_VALUE: u32 = u32::MAX;

/// Appends `headers` to `out`.
pub(crate) fn encode(headers: &[Header<'_>], out: &mut Vec<u8>) {
    for part in headers.iter().flat_map(|(name, value)| [Some(name.as_bytes()), *value]) {
        out.extend(part.map_or(NO_VALUE, |part| part.len() as u32).to_le_bytes());
        out.extend_from_slice(part.unwrap_or_default());
    }
}

/// The headers that [`encode`] has written.
pub(crate) fn decode(mut bytes: &[u8]) -> impl Iterator<Item = Header<'_>> {
    let mut next_part = move || {
        let len = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
        Some(if len == NO_VALUE { None } else { bytes.split_off(..len as usize) })
    };
    std::iter::from_fn(move || Some((str::from_utf8(next_part()??).ok()?, next_part()?)))
}
