//! Walks Avro's binary encoding. Every length is checked, and a value must fill its bytes exactly.

use crate::fault::Fault;
use crate::typed::{Codec, Datum, MAX_DEPTH, TypeId, Value, Visit, WriterSchema, too_deep};
use crate::varint::{read_varint, unzigzag};

/// The most items of one array that may take no bytes, such as nulls.
const MAX_EMPTY_ITEMS: usize = 1024;

/// How the values of a type are encoded.
#[derive(Clone, Debug)]
#[repr(u8)]
pub(super) enum Wire {
    Null,
    Boolean,
    Int,
    Long,
    /// The number of symbols.
    Enum(usize),
    Float,
    Double,
    String,
    /// The length, if it is fixed.
    Bytes(Option<usize>),
    Decimal(Option<usize>, i32),
    /// Bytes that hold the digits and then the scale.
    BigDecimal,
    Record(Vec<TypeId>),
    Array(TypeId),
    /// The type of the keys, which is a string, and that of the values.
    Map(TypeId, TypeId),
    /// The branches, and whether several of them are not null.
    Union(Vec<TypeId>, bool),
}

/// The encoding of each type of a schema, and the types that Kafka Connect has named.
#[derive(Debug)]
pub(super) struct Avro(pub Vec<Wire>, pub Vec<TypeId>);

#[cold]
fn damaged(why: &str) -> Fault {
    Fault::new(0, format!("the message is not Avro of its schema: {why}"))
}

#[inline]
fn long(bytes: &mut &[u8]) -> Result<i64, Fault> {
    read_varint(bytes).map(unzigzag).ok_or_else(|| damaged("a number is cut short or too long"))
}

/// Takes `len` bytes, or else as many as the number before them says.
#[inline]
fn take<'a>(bytes: &mut &'a [u8], len: Option<usize>) -> Result<&'a [u8], Fault> {
    let len = match len {
        Some(len) => len,
        None => long(bytes)?.try_into().unwrap_or(usize::MAX),
    };
    bytes.split_off(..len).ok_or_else(|| damaged("it is too short"))
}

#[inline]
fn fixed<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Fault> {
    take(bytes, Some(N)).map(|taken| taken.first_chunk().copied().unwrap_or([0; N]))
}

fn check_end(rest: &[u8]) -> Result<(), Fault> {
    if rest.is_empty() { Ok(()) } else { Err(damaged("it is too long")) }
}

/// Calls `item` for each item of an array or a map.
#[inline]
fn items<'a>(
    bytes: &mut &'a [u8],
    mut item: impl FnMut(&mut &'a [u8]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut empty_items = 0;
    loop {
        let count = long(bytes)?;
        match count {
            0 => return Ok(()),
            ..0 => drop(long(bytes)?),
            _ => {}
        }
        for _ in 0..count.unsigned_abs() {
            let len = bytes.len();
            item(bytes)?;
            empty_items += usize::from(bytes.len() == len);
            if empty_items > MAX_EMPTY_ITEMS {
                return Err(Fault::new(
                    0,
                    format!(
                        "an array has more than the limit of {MAX_EMPTY_ITEMS} items that take no bytes"
                    ),
                ));
            }
        }
    }
}

impl Avro {
    /// Takes the branch of a union. Returns the type of the value, and the union if that matters.
    #[inline]
    fn branch(&self, ty: TypeId, bytes: &mut &[u8]) -> Result<(TypeId, Option<TypeId>), Fault> {
        let Wire::Union(branches, has_several) = &self.0[ty as usize] else {
            return Ok((ty, None));
        };
        let branch = usize::try_from(long(bytes)?).ok().and_then(|at| branches.get(at));
        Ok((
            *branch.ok_or_else(|| damaged("a union has no such branch"))?,
            has_several.then_some(ty),
        ))
    }

    #[inline(always)]
    fn value<'a>(
        &self,
        schema: &'a WriterSchema,
        ty: TypeId,
        bytes: &mut &'a [u8],
    ) -> Result<Value<'a>, Fault> {
        let (ty, union) = self.branch(ty, bytes)?;
        Ok(Value { schema, ty, union, datum: self.datum(ty, bytes, 1)? })
    }

    #[inline(always)]
    fn datum<'a>(
        &self,
        ty: TypeId,
        bytes: &mut &'a [u8],
        depth: usize,
    ) -> Result<Datum<'a>, Fault> {
        Ok(match &self.0[ty as usize] {
            Wire::Null => Datum::Null,
            Wire::Long => Datum::Int(long(bytes)?),
            Wire::Int => Datum::Int(
                i32::try_from(long(bytes)?).map_err(|_| damaged("an int is too large"))?.into(),
            ),
            Wire::String => Datum::Text(take(bytes, None)?),
            Wire::Double => Datum::Double(f64::from_le_bytes(fixed(bytes)?)),
            Wire::Float => Datum::Float(f32::from_le_bytes(fixed(bytes)?)),
            Wire::Boolean => match fixed(bytes)? {
                [byte @ (0 | 1)] => Datum::Boolean(byte == 1),
                _ => return Err(damaged("a boolean is neither 0 nor 1")),
            },
            Wire::Enum(count) => match long(bytes)? {
                number if (0..*count as i64).contains(&number) => Datum::Int(number),
                _ => return Err(damaged("an enum has no such symbol")),
            },
            Wire::Bytes(len) => Datum::Bytes(take(bytes, *len)?),
            Wire::Decimal(len, scale) => Datum::Decimal(take(bytes, *len)?, *scale),
            Wire::BigDecimal => {
                let inner = &mut take(bytes, None)?;
                let (digits, scale) = (take(inner, None)?, long(inner)?);
                Datum::Decimal(
                    digits,
                    scale.try_into().map_err(|_| damaged("a scale is too large"))?,
                )
            }
            Wire::Record(_) | Wire::Array(_) | Wire::Map(..) | Wire::Union(..) => {
                let start = *bytes;
                self.skip_parts(ty, bytes, depth)?;
                Datum::Nested(&start[..start.len() - bytes.len()])
            }
        })
    }

    fn skip_parts(&self, ty: TypeId, bytes: &mut &[u8], depth: usize) -> Result<(), Fault> {
        if depth >= MAX_DEPTH {
            return Err(too_deep());
        }
        let skip = |ty: TypeId, bytes: &mut &[u8]| {
            let (ty, _) = self.branch(ty, bytes)?;
            self.datum(ty, bytes, depth + 1).map(drop)
        };
        match &self.0[ty as usize] {
            Wire::Record(fields) => fields.iter().try_for_each(|field| skip(*field, bytes)),
            Wire::Array(item) => items(bytes, |bytes| skip(*item, bytes)),
            Wire::Map(_, value) => {
                items(bytes, |bytes| take(bytes, None).and_then(|_| skip(*value, bytes)))
            }
            _ => Err(damaged("a union holds a union")),
        }
    }
}

impl Codec for Avro {
    /// A later schema may order its symbols otherwise, or count time in another unit.
    fn is_number(&self, ty: TypeId) -> bool {
        self.1.contains(&ty)
    }

    fn read(
        &self,
        schema: &WriterSchema,
        ty: TypeId,
        mut message: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault> {
        let (ty, _) = self.branch(ty, &mut message)?;
        let datum = match self.0[ty as usize] {
            Wire::Record(_) => Datum::Nested(message),
            _ => self
                .datum(ty, &mut message, 0)
                .and_then(|datum| check_end(message).map(|()| datum))?,
        };
        visit(0, &schema.value(ty, datum))
    }

    fn walk(
        &self,
        schema: &WriterSchema,
        ty: TypeId,
        bytes: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault> {
        let bytes = &mut &*bytes;
        match &self.0[ty as usize] {
            Wire::Record(fields) => {
                for (index, field) in fields.iter().enumerate() {
                    visit(index, &self.value(schema, *field, bytes)?)?;
                }
            }
            Wire::Array(item) => {
                items(bytes, |bytes| visit(0, &self.value(schema, *item, bytes)?))?
            }
            Wire::Map(key, value) => items(bytes, |bytes| {
                visit(0, &schema.value(*key, Datum::Text(take(bytes, None)?)))?;
                visit(1, &self.value(schema, *value, bytes)?)
            })?,
            _ => {}
        }
        check_end(bytes)
    }
}
