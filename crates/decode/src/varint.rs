//! Integers of seven bits to a byte, as Avro and Protobuf write them.

/// Takes an integer from the front of `bytes`. Returns `None` if it is cut short or over 64 bits.
#[inline(always)]
pub(crate) fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    if let [byte @ ..0x80, rest @ ..] = *bytes {
        *bytes = rest;
        return Some((*byte).into());
    }
    let mut value = 0;
    for (index, byte) in bytes.iter().enumerate().take(10) {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return (index < 9 || *byte < 2).then_some(value);
        }
    }
    None
}

/// The signed integer that `number` stands for, in the order 0, -1, 1, -2 and so on.
#[inline(always)]
pub(crate) fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}
