//! Walks Protobuf's wire format.
//!
//! Fields may come in any order and more than once. So a message is first scanned for where each
//! field lies, and its fields are then visited in the order of the schema.

use super::well_known::WellKnown;
use crate::fault::Fault;
use crate::typed::{
    Codec, Datum, Kind, MAX_DEPTH, TypeId, UNDECLARED, Visit, WriterSchema, too_deep,
};
use crate::varint::{read_varint, unzigzag};

/// A value, as far as its wire type shows it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Raw<'a> {
    Varint(u64),
    Fixed32(u32),
    Fixed64(u64),
    Bytes(&'a [u8]),
    Group(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scalar {
    /// Also an enum.
    Int32,
    Int64,
    UInt32,
    UInt64,
    SInt32,
    SInt64,
    Bool,
    Fixed32,
    Fixed64,
    SFixed32,
    SFixed64,
    Float,
    Double,
    String,
    Bytes,
}

/// How the values of a type are encoded.
#[derive(Clone, Debug)]
#[repr(u8)]
pub(super) enum Wire {
    Scalar(Scalar),
    WellKnown(WellKnown),
    Message(Layout),
    /// The number of a repeated field, and the type of its items or of its map's entries.
    Repeated(u32, TypeId),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    pub fields: Vec<WireField>,
    /// Each field's number and its index, sorted.
    pub numbers: Vec<(u32, usize)>,
}

#[derive(Clone, Debug)]
pub(super) struct WireField {
    pub number: u32,
    pub ty: TypeId,
    pub has_presence: bool,
    pub oneof: Option<usize>,
}

/// The encoding of each type of a schema.
#[derive(Debug)]
pub(super) struct Protobuf(pub Vec<Wire>);

/// Where a field was found.
#[derive(Clone, Copy)]
struct Slot<'a> {
    last: Option<Raw<'a>>,
    /// The bytes from the field's first tag to the end of its last value.
    span: (u32, u32),
    is_repeated: bool,
}

const EMPTY: Slot<'_> = Slot { last: None, span: (0, 0), is_repeated: false };

#[cold]
pub(super) fn damaged(why: &str) -> Fault {
    Fault::new(0, format!("the message is not Protobuf of its schema: {why}"))
}

#[cold]
fn other_type() -> Fault {
    damaged("a field has another type than its schema says")
}

#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Result<u64, Fault> {
    read_varint(bytes).ok_or_else(|| damaged("a number is cut short or too long"))
}

#[inline(always)]
fn take<'a>(bytes: &mut &'a [u8], len: u64) -> Result<&'a [u8], Fault> {
    bytes
        .split_off(..usize::try_from(len).unwrap_or(usize::MAX))
        .ok_or_else(|| damaged("it is too short"))
}

#[inline(always)]
fn fixed<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Fault> {
    take(bytes, N as u64).map(|taken| taken.first_chunk().copied().unwrap_or([0; N]))
}

/// Takes a field's number and its value.
#[inline(always)]
fn read_field<'a>(bytes: &mut &'a [u8], depth: usize) -> Result<(u32, Raw<'a>), Fault> {
    let tag = u32::try_from(varint(bytes)?).ok().filter(|tag| *tag >= 8);
    let tag = tag.ok_or_else(|| damaged("a field has no valid number"))?;
    let raw = match tag & 7 {
        0 => Raw::Varint(varint(bytes)?),
        2 => Raw::Bytes(varint(bytes).and_then(|len| take(bytes, len))?),
        1 => Raw::Fixed64(u64::from_le_bytes(fixed(bytes)?)),
        5 => Raw::Fixed32(u32::from_le_bytes(fixed(bytes)?)),
        3 => Raw::Group(read_group(bytes, tag + 1, depth)?),
        _ => return Err(damaged("a field has no valid wire type")),
    };
    Ok((tag >> 3, raw))
}

fn read_group<'a>(bytes: &mut &'a [u8], end_tag: u32, depth: usize) -> Result<&'a [u8], Fault> {
    let start = *bytes;
    if depth >= MAX_DEPTH {
        return Err(too_deep());
    }
    loop {
        let (len, mut ahead) = (start.len() - bytes.len(), *bytes);
        if varint(&mut ahead)? == u64::from(end_tag) {
            *bytes = ahead;
            return Ok(&start[..len]);
        }
        read_field(bytes, depth + 1)?;
    }
}

#[inline]
pub(super) fn for_each_raw<'a>(
    mut bytes: &'a [u8],
    mut visit: impl FnMut(u32, Raw<'a>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    while !bytes.is_empty() {
        let (number, raw) = read_field(&mut bytes, 0)?;
        visit(number, raw)?;
    }
    Ok(())
}

impl<'a> Raw<'a> {
    pub fn number(self) -> u64 {
        match self {
            Self::Varint(number) | Self::Fixed64(number) => number,
            _ => 0,
        }
    }

    pub fn bytes(self) -> &'a [u8] {
        self.message().unwrap_or_default()
    }

    #[inline]
    fn message(self) -> Result<&'a [u8], Fault> {
        if let Self::Bytes(bytes) | Self::Group(bytes) = self {
            Ok(bytes)
        } else {
            Err(other_type())
        }
    }
}

impl Scalar {
    pub fn named(name: &str) -> Option<(Self, Kind)> {
        Some(match name {
            "int32" => (Self::Int32, Kind::Int),
            "sint32" => (Self::SInt32, Kind::Int),
            "sfixed32" => (Self::SFixed32, Kind::Int),
            "uint32" => (Self::UInt32, Kind::Long),
            "fixed32" => (Self::Fixed32, Kind::Long),
            "int64" => (Self::Int64, Kind::Long),
            "sint64" => (Self::SInt64, Kind::Long),
            "sfixed64" => (Self::SFixed64, Kind::Long),
            "uint64" => (Self::UInt64, Kind::UnsignedLong),
            "fixed64" => (Self::Fixed64, Kind::UnsignedLong),
            "bool" => (Self::Bool, Kind::Boolean),
            "float" => (Self::Float, Kind::Float),
            "double" => (Self::Double, Kind::Double),
            "string" => (Self::String, Kind::String),
            "bytes" => (Self::Bytes, Kind::Bytes),
            _ => return None,
        })
    }

    #[inline]
    pub fn default(self) -> Datum<'static> {
        match self {
            Self::UInt64 | Self::Fixed64 => Datum::Unsigned(0),
            Self::Bool => Datum::Boolean(false),
            Self::Float => Datum::Float(0.0),
            Self::Double => Datum::Double(0.0),
            Self::String => Datum::Text(b""),
            Self::Bytes => Datum::Bytes(b""),
            _ => Datum::Int(0),
        }
    }

    #[inline(always)]
    pub fn read(self, raw: Raw<'_>) -> Result<Datum<'_>, Fault> {
        Ok(match (self, raw) {
            (Self::Int64, Raw::Varint(number)) | (Self::SFixed64, Raw::Fixed64(number)) => {
                Datum::Int(number as i64)
            }
            (Self::String, Raw::Bytes(text)) => Datum::Text(text),
            (Self::Int32, Raw::Varint(number)) => Datum::Int((number as i32).into()),
            (Self::Double, Raw::Fixed64(bits)) => Datum::Double(f64::from_bits(bits)),
            (Self::Bool, Raw::Varint(number)) => Datum::Boolean(number != 0),
            (Self::UInt32, Raw::Varint(number)) => Datum::Int((number as u32).into()),
            (Self::UInt64, Raw::Varint(number)) | (Self::Fixed64, Raw::Fixed64(number)) => {
                Datum::Unsigned(number)
            }
            (Self::SInt32, Raw::Varint(number)) => Datum::Int(unzigzag((number as u32).into())),
            (Self::SInt64, Raw::Varint(number)) => Datum::Int(unzigzag(number)),
            (Self::Fixed32, Raw::Fixed32(number)) => Datum::Int(number.into()),
            (Self::SFixed32, Raw::Fixed32(number)) => Datum::Int((number as i32).into()),
            (Self::Float, Raw::Fixed32(bits)) => Datum::Float(f32::from_bits(bits)),
            (Self::Bytes, Raw::Bytes(bytes)) => Datum::Bytes(bytes),
            _ => return Err(other_type()),
        })
    }

    /// Takes the next value of a packed field.
    #[inline]
    fn unpack(self, bytes: &mut &[u8]) -> Result<Raw<'static>, Fault> {
        Ok(match self {
            Self::Fixed32 | Self::SFixed32 | Self::Float => {
                Raw::Fixed32(u32::from_le_bytes(fixed(bytes)?))
            }
            Self::Fixed64 | Self::SFixed64 | Self::Double => {
                Raw::Fixed64(u64::from_le_bytes(fixed(bytes)?))
            }
            _ => Raw::Varint(varint(bytes)?),
        })
    }
}

impl Protobuf {
    /// Visits one value as the part `index` of another.
    #[inline(always)]
    fn visit(
        &self,
        schema: &WriterSchema,
        ty: TypeId,
        raw: Raw<'_>,
        index: usize,
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault> {
        let datum = match &self.0[ty as usize] {
            Wire::Scalar(scalar) => scalar.read(raw)?,
            Wire::WellKnown(known) => {
                return known.read(raw.message()?, |datum| visit(index, &schema.value(ty, datum)));
            }
            _ => Datum::Nested(raw.message()?),
        };
        visit(index, &schema.value(ty, datum))
    }

    fn walk_message(
        &self,
        schema: &WriterSchema,
        layout: &Layout,
        message: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault> {
        // Clearing the slots of a small message would cost more than reading it.
        match layout.fields.len() {
            0..=4 => self.walk_slots(schema, layout, message, &mut [EMPTY; 4], visit),
            5..=12 => self.walk_slots(schema, layout, message, &mut [EMPTY; 12], visit),
            13..=32 => self.walk_slots(schema, layout, message, &mut [EMPTY; 32], visit),
            len => self.walk_slots(schema, layout, message, &mut vec![EMPTY; len], visit),
        }
    }

    fn walk_slots<'a>(
        &self,
        schema: &WriterSchema,
        layout: &Layout,
        message: &'a [u8],
        slots: &mut [Slot<'a>],
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault> {
        let (mut rest, mut likely) = (message, 0);
        while !rest.is_empty() {
            let start = (message.len() - rest.len()) as u32;
            let (number, raw) = read_field(&mut rest, 0)?;
            let at = match layout.fields.get(likely) {
                Some(field) if field.number == number => likely,
                _ => match layout.numbers.binary_search_by_key(&number, |(number, _)| *number) {
                    Ok(found) => layout.numbers[found].1,
                    Err(_) => {
                        visit(UNDECLARED, &schema.value(0, Datum::Unsigned(number.into())))?;
                        continue;
                    }
                },
            };
            if let oneof @ Some(_) = layout.fields[at].oneof {
                let others = layout
                    .fields
                    .iter()
                    .zip(&mut *slots)
                    .filter(|(it, _)| it.oneof == oneof && it.number != number);
                others.for_each(|(_, slot)| *slot = EMPTY);
            }
            let (is_repeated, end) =
                (slots[at].last.is_some(), (message.len() - rest.len()) as u32);
            let span = (if is_repeated { slots[at].span.0 } else { start }, end);
            (slots[at], likely) = (Slot { last: Some(raw), span, is_repeated }, at + 1);
        }
        for (index, (field, slot)) in layout.fields.iter().zip(&*slots).enumerate() {
            let all = || &message[slot.span.0 as usize..slot.span.1 as usize];
            let datum = match (&self.0[field.ty as usize], slot.last) {
                (Wire::Scalar(scalar), Some(raw)) => scalar.read(raw)?,
                (Wire::Repeated(..), _) => Datum::Nested(all()),
                (_, None) if field.has_presence => Datum::Null,
                (Wire::Scalar(scalar), None) => scalar.default(),
                (Wire::Message(_), Some(raw)) if !slot.is_repeated => Datum::Nested(raw.message()?),
                (_, raw) => {
                    // The parts of a message that comes several times merge, as if they were joined.
                    let mut joined = Vec::new();
                    if slot.is_repeated {
                        for_each_raw(all(), |number, raw| match number == field.number {
                            true => raw.message().map(|part| joined.extend_from_slice(part)),
                            false => Ok(()),
                        })?;
                    }
                    let raw = raw.filter(|_| !slot.is_repeated).unwrap_or(Raw::Bytes(&joined));
                    self.visit(schema, field.ty, raw, index, visit)?;
                    continue;
                }
            };
            visit(index, &schema.value(field.ty, datum))?;
        }
        Ok(())
    }
}

impl Codec for Protobuf {
    fn read(
        &self,
        schema: &WriterSchema,
        ty: TypeId,
        message: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault> {
        self.visit(schema, ty, Raw::Bytes(message), 0, visit)
    }

    fn walk(
        &self,
        schema: &WriterSchema,
        ty: TypeId,
        bytes: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault> {
        let (wanted, item) = match &self.0[ty as usize] {
            Wire::Message(layout) => return self.walk_message(schema, layout, bytes, visit),
            Wire::Repeated(number, item) => (*number, *item),
            _ => return Ok(()),
        };
        let is_map = matches!(schema.kind(ty), Kind::Map(..));
        for_each_raw(bytes, |number, raw| match (&self.0[item as usize], raw) {
            _ if number != wanted => Ok(()),
            (Wire::Message(entry), _) if is_map => {
                self.walk_message(schema, entry, raw.message()?, &mut |part, value| {
                    if part == UNDECLARED {
                        Err(damaged("an entry of a map has a third field"))
                    } else {
                        visit(part, value)
                    }
                })
            }
            (Wire::Scalar(scalar), Raw::Bytes(mut packed))
                if !matches!(scalar, Scalar::String | Scalar::Bytes) =>
            {
                while !packed.is_empty() {
                    visit(0, &schema.value(item, scalar.read(scalar.unpack(&mut packed)?)?))?;
                }
                Ok(())
            }
            _ => self.visit(schema, item, raw, 0, visit),
        })
    }
}
