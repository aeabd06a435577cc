//! A routed record as bytes, which can wait in memory or in a scratch file.

use crate::LogMessage;

const IS_DELETE: u8 = 1;
const IS_TOMBSTONE: u8 = 2;
const HAS_TIME: u8 = 4;
const HAS_KEY: u8 = 8;
const HAS_HEADERS: u8 = 16;

/// The flags, the route, the place and the position.
const HEAD_BYTES: usize = 17;

/// One message, one record of text, or some typed rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Frame<'a> {
    /// The id of the route that the record takes.
    pub route: u32,
    /// The id of the record's partition or input.
    pub place: u32,
    /// The record's offset or line.
    pub position: i64,
    /// Whether the record only deletes a row.
    pub is_delete: bool,
    /// A tombstone has none.
    pub value: Option<&'a [u8]>,
    pub key: Option<&'a [u8]>,
    pub timestamp_ms: Option<i64>,
    /// The [encoded](crate::batch::headers::encode) headers.
    pub headers: &'a [u8],
}

impl<'a> Frame<'a> {
    /// How many bytes the frame takes.
    #[inline]
    pub fn size(&self) -> usize {
        let headers = Some(self.headers).filter(|headers| !headers.is_empty());
        let part = |part: Option<&[u8]>| part.map_or(0, |bytes| 4 + bytes.len());
        HEAD_BYTES
            + self.timestamp_ms.map_or(0, |_| 8)
            + part(self.value)
            + part(self.key)
            + part(headers)
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        let headers = Some(self.headers).filter(|headers| !headers.is_empty());
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let mut head = [0; HEAD_BYTES];
        head[0] = flag(self.is_delete, IS_DELETE)
            | flag(self.value.is_none(), IS_TOMBSTONE)
            | flag(self.timestamp_ms.is_some(), HAS_TIME)
            | flag(self.key.is_some(), HAS_KEY)
            | flag(headers.is_some(), HAS_HEADERS);
        head[1..5].copy_from_slice(&self.route.to_le_bytes());
        head[5..9].copy_from_slice(&self.place.to_le_bytes());
        head[9..].copy_from_slice(&self.position.to_le_bytes());
        out.extend_from_slice(&head);
        if let Some(time) = self.timestamp_ms {
            out.extend_from_slice(&time.to_le_bytes());
        }
        let mut write_part = |part: Option<&[u8]>| {
            if let Some(bytes) = part {
                out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
                out.extend_from_slice(bytes);
            }
        };
        write_part(self.value);
        write_part(self.key);
        write_part(headers);
    }

    /// Takes a frame from the front of `bytes`.
    #[inline]
    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let [flags] = take(bytes)?;
        let has = |flag: u8| flags & flag != 0;
        let (route, place) = (u32::from_le_bytes(take(bytes)?), u32::from_le_bytes(take(bytes)?));
        let position = i64::from_le_bytes(take(bytes)?);
        let timestamp_ms =
            if has(HAS_TIME) { Some(i64::from_le_bytes(take(bytes)?)) } else { None };
        let mut part = |is_there: bool| {
            if !is_there {
                return Some(None);
            }
            let len = u32::from_le_bytes(take(bytes)?);
            bytes.split_off(..len as usize).map(Some)
        };
        let (value, key) = (part(!has(IS_TOMBSTONE))?, part(has(HAS_KEY))?);
        let headers = part(has(HAS_HEADERS))?.unwrap_or_default();
        Some(Self {
            route,
            place,
            position,
            is_delete: has(IS_DELETE),
            value,
            key,
            timestamp_ms,
            headers,
        })
    }

    /// The frame as a message, without its headers.
    pub fn message(&self) -> LogMessage<'a> {
        let Self { position: offset, value, key, timestamp_ms, .. } = *self;
        LogMessage { offset, value, key, timestamp_ms, headers: &[] }
    }
}

pub(super) fn frames(mut bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || Frame::read(&mut bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_read_back_as_they_were_written() {
        let plain =
            Frame { route: 1, place: 2, position: -3, value: Some(b""), ..Frame::default() };
        let full = Frame { key: Some(b"k"), timestamp_ms: Some(0), headers: b"h", ..plain };
        let all = [plain, full, Frame { value: None, is_delete: true, ..full }];
        let mut bytes = Vec::new();
        all.iter().for_each(|frame| frame.write(&mut bytes));
        assert_eq!(Vec::from_iter(frames(&bytes)), all);
        assert_eq!(all.iter().map(Frame::size).sum::<usize>(), bytes.len());
    }
}
