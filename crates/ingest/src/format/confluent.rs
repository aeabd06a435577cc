//! Confluent's framing, which names the schema of a message in its first bytes or in a header.
//!
//! The framing is a 0 and an id of 4 bytes, or a 1 and a GUID. For Protobuf, the indexes of the
//! message in its file follow.

#![cfg_attr(not(feature = "kafka"), allow(dead_code))]

use std::fmt;

use calve_core::{Error, Result};

use crate::batch::{MessageBatch, headers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(bytes) => {
                let groups =
                    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group]));
                f.write_str(&groups.join("-"))
            }
        }
    }
}

/// Takes the id of a schema from the front of `framing`.
#[inline]
pub(super) fn take_id(framing: &mut &[u8]) -> Option<SchemaId> {
    let (id, rest) = match framing.split_first()? {
        (0, rest) => rest
            .split_first_chunk()
            .map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest))?,
        (1, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(*id), rest))?,
        _ => return None,
    };
    *framing = rest;
    Some(id)
}

/// Takes the indexes of a Protobuf message from the front of `framing`.
pub(super) fn take_indexes(framing: &mut &[u8]) -> Result<Vec<i64>> {
    let mut number = || {
        let len = framing.iter().take(5).position(|byte| *byte < 0x80)?;
        let zigzag = framing
            .split_off(..=len)?
            .iter()
            .rfold(0, |all, byte| all << 7 | i64::from(byte & 0x7f));
        (zigzag % 2 == 0).then_some(zigzag / 2)
    };
    let indexes = match number() {
        Some(0) => Some(vec![0]),
        Some(count @ ..=100) => (0..count).map(|_| number()).collect(),
        _ => None,
    };
    indexes.ok_or_else(|| {
        Error::bad_input("the schema id is not followed by Protobuf's message indexes")
    })
}

/// The bytes that start with the framing of the `payload` of a message, which is its key or its
/// value, and whether they are that payload and not a header.
#[inline]
pub(super) fn framing<'a>(
    messages: &'a MessageBatch,
    index: usize,
    payload: &'a [u8],
    is_key: bool,
) -> (&'a [u8], bool) {
    let (all, wanted) =
        (messages.headers(index), if is_key { "__key_schema_id" } else { "__value_schema_id" });
    let header = if all.is_empty() { None } else { headers::last(all, wanted) };
    header.map_or((payload, true), |header| (header, false))
}

/// The JSON in `payload`, without the framing of JSON Schema if it has that.
#[inline]
pub(super) fn unframed_json(payload: &[u8]) -> &[u8] {
    let mut rest = payload;
    match take_id(&mut rest).map(|_| rest.trim_ascii_start()) {
        Some([b'{', ..]) => rest,
        _ => payload,
    }
}
