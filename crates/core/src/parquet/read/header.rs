//! The header of a page, which the `parquet` crate reads but does not expose.

use parquet::basic::Encoding;

use super::encodings::{varint, zigzag};

/// Headers hold no structs that are nested more deeply than this.
const MAX_DEPTH: u32 = 8;

/// What must be known of a page before it is fetched and decompressed.
#[derive(Clone, Copy, Default)]
pub(super) struct PageHeader {
    /// The length of the header itself.
    pub len: u64,
    pub is_dictionary: bool,
    pub stored_len: u64,
    pub uncompressed_len: u64,
    pub crc: Option<u32>,
    /// The number of values and nulls in a data page, or of values in a dictionary.
    pub levels: u64,
    /// The encodings of a data page's values, definition levels and repetition levels.
    encodings: [Option<i64>; 3],
    /// The lengths of the repetition and definition levels of a version 2 page, which are never
    /// compressed.
    pub level_lens: Option<[u64; 2]>,
    pub has_uncompressed_values: bool,
}

impl PageHeader {
    /// The header at the start of `bytes`, unless it is damaged or cut short.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut header = Self::default();
        let mut rest = bytes;
        let len = |value: i64| u32::try_from(value).ok().map(u64::from);
        read_struct(&mut rest, 0, 0, &mut |parent, id, value| {
            match (parent, id) {
                (0, 1) => header.is_dictionary = value == 2,
                (0, 2) => header.uncompressed_len = len(value)?,
                (0, 3) => header.stored_len = len(value)?,
                (0, 4) => header.crc = Some(value as u32),
                (5 | 7 | 8, 1) => header.levels = len(value)?,
                (5, 2..=4) => header.encodings[id as usize - 2] = Some(value),
                (8, 4) => header.encodings[0] = Some(value),
                (8, 5) => header.level_lens.get_or_insert_default()[1] = len(value)?,
                (8, 6) => header.level_lens.get_or_insert_default()[0] = len(value)?,
                (8, 7) => header.has_uncompressed_values = value == 0,
                _ => {}
            }
            Some(())
        })?;
        Some(Self { len: (bytes.len() - rest.len()) as u64, ..header })
    }

    /// Whether this is a data page of plain values with RLE levels. `has_levels` says whether the
    /// column has definition levels and repetition levels, in that order.
    pub fn is_plain(&self, has_levels: [bool; 2]) -> bool {
        let [values, levels @ ..] = self.encodings;
        let mut levels = levels.into_iter().zip(has_levels);
        values == Some(Encoding::PLAIN as i64)
            && (self.level_lens.is_some()
                || levels.all(|(code, is_used)| !is_used || code == Some(Encoding::RLE as i64)))
    }
}

/// Reads a struct in Thrift's compact protocol. For each integer and boolean, calls `visit` with
/// the field id of the enclosing struct, the field's own id, and the value.
fn read_struct(
    bytes: &mut &[u8],
    parent: i64,
    depth: u32,
    visit: &mut dyn FnMut(i64, i64, i64) -> Option<()>,
) -> Option<()> {
    let mut id = 0_i64;
    loop {
        let head = *bytes.split_off_first()?;
        id = match (head, head >> 4) {
            (0, _) => return Some(()),
            (_, 0) => zigzag(bytes)?,
            (_, step) => id.checked_add(step.into())?,
        };
        match head & 15 {
            kind @ (1 | 2) => visit(parent, id, (kind == 1).into())?,
            4..=6 => visit(parent, id, zigzag(bytes)?)?,
            12 if depth == 0 && id > 0 => read_struct(bytes, id, 1, visit)?,
            kind => skip(bytes, kind, depth + 1)?,
        }
    }
}

fn skip(bytes: &mut &[u8], kind: u8, depth: u32) -> Option<()> {
    let len = match kind {
        _ if depth > MAX_DEPTH => return None,
        1..=3 => 1,
        4..=6 => return varint(bytes).map(drop),
        7 => 8,
        8 => varint(bytes)?.try_into().ok()?,
        9 | 10 => {
            let head = *bytes.split_off_first()?;
            let count = if head >> 4 == 15 { varint(bytes)? } else { (head >> 4).into() };
            return (0..count).try_for_each(|_| skip(bytes, head & 15, depth + 1));
        }
        12 => return read_struct(bytes, -1, depth, &mut |_, _, _| Some(())),
        _ => return None,
    };
    bytes.split_off(..len).map(drop)
}
