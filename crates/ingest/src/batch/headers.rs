//! The headers of a message, as one run of bytes.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::{
    LargeBinaryBuilder, ListBuilder, MapBuilder, StringBuilder, StructBuilder,
};
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, Field};
use calve_core::{Error, Result};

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

/// The value of the last header that is called `name`, among those that [`encode`] has written.
pub(crate) fn last<'a>(bytes: &'a [u8], name: &str) -> Option<&'a [u8]> {
    decode(bytes).filter(|(it, _)| *it == name).last()?.1
}

/// The Arrow form of the encoded headers of each message: a list of pairs of a key and a value.
pub(crate) fn to_lists<'a>(all: impl Iterator<Item = Option<&'a [u8]>>) -> ArrayRef {
    let fields = [("key", DataType::Utf8), ("value", DataType::LargeBinary)];
    let fields = Vec::from(fields.map(|(name, ty)| Field::new(name, ty, true)));
    let mut lists = ListBuilder::new(StructBuilder::from_fields(fields, 0));
    for encoded in all {
        for (name, value) in decode(encoded.unwrap_or_default()) {
            let pair = lists.values();
            pair.field_builder::<StringBuilder>(0).into_iter().for_each(|it| it.append_value(name));
            pair.field_builder::<LargeBinaryBuilder>(1)
                .into_iter()
                .for_each(|it| it.append_option(value));
            pair.append(true);
        }
        lists.append(encoded.is_some());
    }
    Arc::new(lists.finish())
}

/// Encodes the headers in one `row` of what [`to_lists`] has made.
pub(crate) fn from_list(lists: &ArrayRef, row: usize) -> Option<Vec<u8>> {
    let pairs = lists.as_list_opt::<i32>()?.value(row);
    let [names, values] = pairs.as_struct_opt()?.columns() else { return None };
    let pairs = names.as_string_opt::<i32>()?.iter().zip(values.as_binary_opt::<i64>()?);
    let mut bytes = Vec::new();
    encode(&Vec::from_iter(pairs.filter_map(|(name, value)| Some((name?, value)))), &mut bytes);
    Some(bytes)
}

/// As [`to_lists`], with a map for each message. The last header of each name counts.
pub(crate) fn to_maps<'a>(all: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef> {
    let mut maps = MapBuilder::new(None, StringBuilder::new(), LargeBinaryBuilder::new());
    for encoded in all {
        for (name, value) in std::collections::BTreeMap::from_iter(decode(encoded)) {
            maps.keys().append_value(name);
            maps.values().append_option(value);
        }
        maps.append(true).map_err(Error::internal)?;
    }
    Ok(Arc::new(maps.finish()))
}
