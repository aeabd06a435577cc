//! Avro's binary encoding. Reading checks every length, so a damaged file cannot panic.

use super::Shape;

/// Reads values from the front of a slice. `None` means that the data is damaged.
#[derive(Clone)]
pub(crate) struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    #[inline]
    pub fn long(&mut self) -> Option<i64> {
        let unzigzag = |n: u64| (n >> 1) as i64 ^ -((n & 1) as i64);
        if let [byte @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Some(unzigzag((*byte).into()));
        }
        let mut value = 0;
        for (index, byte) in self.0.iter().enumerate().take(10) {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if *byte < 0x80 {
                self.0 = &self.0[index + 1..];
                return Some(unzigzag(value));
            }
        }
        None
    }

    #[inline]
    pub fn fixed(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.long()?.try_into().ok()?;
        self.fixed(len)
    }

    pub fn string(&mut self) -> Option<String> {
        str::from_utf8(self.bytes()?).ok().map(str::to_owned)
    }

    /// Calls `block` with the item count of each block of an array or a map.
    #[inline]
    pub fn blocks(&mut self, mut block: impl FnMut(&mut Self, usize) -> Option<()>) -> Option<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Some(());
            }
            if count < 0 {
                self.long()?;
            }
            let count =
                usize::try_from(count.unsigned_abs()).ok().filter(|n| *n <= self.0.len())?;
            block(self, count)?;
        }
    }

    /// Calls `item` for each item of an array or a map.
    #[inline]
    pub fn items(&mut self, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.blocks(|decoder, count| (0..count).try_for_each(|_| item(decoder)))
    }

    /// Skips `count` integers, eight bytes at a time: each ends at a byte with its top bit clear.
    #[inline]
    pub fn skip_longs(&mut self, mut count: usize) -> Option<()> {
        while let (8.., Some((word, rest))) = (count, self.0.split_first_chunk::<8>()) {
            let ends = (!u64::from_le_bytes(*word) & 0x8080_8080_8080_8080) >> 7;
            count -= (ends.wrapping_mul(0x0101_0101_0101_0101) >> 56) as usize;
            self.0 = rest;
        }
        (0..count).try_for_each(|_| self.long().map(drop))
    }

    /// Returns the shape of the next value. For a union, this consumes the branch index.
    #[inline]
    pub fn branch<'s>(&mut self, shape: &'s Shape) -> Option<&'s Shape> {
        match shape {
            Shape::Union(branches) => branches.get(usize::try_from(self.long()?).ok()?),
            _ => Some(shape),
        }
    }

    pub fn skip(&mut self, shape: &Shape) -> Option<()> {
        match self.branch(shape)? {
            Shape::Null => Some(()),
            Shape::Boolean | Shape::Long | Shape::Enum(_) => self.long().map(drop),
            Shape::Float => self.fixed(4).map(drop),
            Shape::Double => self.fixed(8).map(drop),
            Shape::Bytes { len: Some(len), .. } => self.fixed(*len).map(drop),
            Shape::Bytes { len: None, .. } => self.bytes().map(drop),
            Shape::Record(fields) => fields.iter().try_for_each(|field| self.skip(&field.shape)),
            Shape::Array(item) => self.items(|decoder| decoder.skip(item)),
            Shape::Map(item) => {
                self.items(|decoder| decoder.bytes().and_then(|_| decoder.skip(item)))
            }
            Shape::Union(_) => None,
        }
    }
}

/// Appends `value` seven bits at a time, as both Avro and Parquet do.
#[inline]
pub(crate) fn write_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Appends values to a buffer. Optional values are unions with null first.
#[derive(Default)]
pub(crate) struct Encoder(pub Vec<u8>);

impl Encoder {
    pub fn long(&mut self, value: i64) {
        write_varint(&mut self.0, ((value << 1) ^ (value >> 63)) as u64);
    }

    pub fn boolean(&mut self, value: bool) {
        self.0.push(value.into());
    }

    pub fn fixed(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.fixed(bytes);
    }

    pub fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.long(value.is_some().into());
        if let Some(value) = value {
            write(self, value);
        }
    }

    pub fn array<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        if !items.is_empty() {
            self.long(items.len() as i64);
        }
        items.iter().for_each(|item| write(self, item));
        self.long(0);
    }
}
