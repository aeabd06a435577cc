//! Decodes Avro records into Arrow arrays, stepping over the fields that are not wanted.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, ListArray, MapArray, NullArray,
    StringArray, StructArray, cast::AsArray, make_array,
};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field};

use super::{Decoder, Shape};
use crate::value::decimal_from_bytes;

/// The values of one field so far.
pub(crate) struct Column {
    ty: DataType,
    nulls: NullBufferBuilder,
    values: MutableBuffer,
    offsets: Vec<i32>,
    /// A struct's fields, with `None` for those not wanted, or a list's element, or a map's entry.
    children: Vec<Option<Column>>,
}

impl Column {
    /// `leaves` yields the wanted type of each leaf, depth first. Returns `None` for a field with
    /// no wanted leaf.
    pub fn new<'a>(
        ty: &DataType,
        leaves: &mut impl Iterator<Item = &'a Option<DataType>>,
    ) -> Option<Self> {
        let mut ty = ty.clone();
        let mut children = Vec::new();
        match &ty {
            DataType::Struct(fields) => {
                children.extend(fields.iter().map(|field| Self::new(field.data_type(), leaves)));
                children.iter().flatten().next()?;
            }
            DataType::List(item) | DataType::Map(item, _) => {
                children.push(Some(Self::new(item.data_type(), leaves)?));
            }
            stored => match (stored, leaves.next()?.as_ref()?) {
                // Avro's own UUIDs are text.
                (DataType::Utf8, uuid @ DataType::FixedSizeBinary(16)) => ty = uuid.clone(),
                (DataType::Union(..), _) => ty = DataType::Null,
                _ => {}
            },
        }
        let nulls = NullBufferBuilder::new(0);
        let values = MutableBuffer::new(0);
        Some(Self { ty, nulls, values, offsets: vec![0], children })
    }

    /// Appends the next value. `None` means that the data is damaged.
    pub fn read(&mut self, decoder: &mut Decoder<'_>, shape: &Shape) -> Option<()> {
        use DataType as T;
        match (decoder.branch(shape)?, &self.ty) {
            (Shape::Null, _) => return self.append_null(),
            (shape, T::Null) => decoder.skip(shape)?,
            (Shape::Boolean, _) => {
                self.values.push(*decoder.fixed(1)?.first().filter(|b| **b < 2)?)
            }
            (Shape::Long, T::Int32 | T::Date32 | T::Time32(_)) => {
                self.values.push(i32::try_from(decoder.long()?).ok()?);
            }
            (Shape::Long, _) => self.values.push(decoder.long()?),
            (Shape::Float, _) => self.values.extend_from_slice(decoder.fixed(4)?),
            (Shape::Double, _) => self.values.extend_from_slice(decoder.fixed(8)?),
            (Shape::Enum(symbols), _) => {
                self.append_bytes(symbols.get(usize::try_from(decoder.long()?).ok()?)?.as_bytes())?;
            }
            (Shape::Bytes { len, .. }, ty) => {
                let bytes =
                    if let Some(len) = len { decoder.fixed(*len) } else { decoder.bytes() }?;
                match (ty, len) {
                    (T::Decimal128(..), _) => self.values.push(decimal_from_bytes(bytes)?),
                    (_, Some(_)) => self.values.extend_from_slice(bytes),
                    (_, None) => self.append_bytes(bytes)?,
                }
            }
            (Shape::Record(fields), _) => {
                for (field, child) in fields.iter().zip(&mut self.children) {
                    read_or_skip(child, decoder, &field.shape)?;
                }
            }
            (Shape::Array(shape), _) => {
                let item = self.children.first_mut()?.as_mut()?;
                decoder.items(|decoder| item.read(decoder, shape))?;
                self.offsets.push(item.nulls.len().try_into().ok()?);
            }
            (Shape::Map(shape), _) => {
                let entry = self.children.first_mut()?.as_mut()?;
                let key = Shape::Bytes { len: None, logical: String::new() };
                decoder.items(|decoder| {
                    entry.nulls.append_non_null();
                    let mut pair = entry.children.iter_mut().zip([&key, shape]);
                    pair.try_for_each(|(child, shape)| read_or_skip(child, decoder, shape))
                })?;
                self.offsets.push(entry.nulls.len().try_into().ok()?);
            }
            (Shape::Union(_), _) => return None,
        }
        self.nulls.append_non_null();
        Some(())
    }

    fn append_bytes(&mut self, bytes: &[u8]) -> Option<()> {
        if let DataType::FixedSizeBinary(_) = self.ty {
            self.values.extend_from_slice(uuid::Uuid::try_parse_ascii(bytes).ok()?.as_bytes());
        } else {
            self.values.extend_from_slice(bytes);
            self.offsets.push(self.values.len().try_into().ok()?);
        }
        Some(())
    }

    fn append_null(&mut self) -> Option<()> {
        use DataType as T;
        self.nulls.append_null();
        match &self.ty {
            T::Struct(_) => self.children.iter_mut().flatten().try_for_each(Self::append_null)?,
            T::Utf8 | T::Binary | T::List(_) | T::Map(..) => {
                self.offsets.push(*self.offsets.last()?)
            }
            T::FixedSizeBinary(len) => self.values.extend_zeros(*len as usize),
            other => self.values.extend_zeros(other.primitive_width().unwrap_or(1)),
        }
        Some(())
    }

    /// The bytes of the values so far.
    pub fn size(&self) -> usize {
        let children: usize = self.children.iter().flatten().map(Self::size).sum();
        children + self.values.len() + size_of_val(&self.offsets[..])
    }

    /// Returns the values so far as an array, and empties the column.
    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        use DataType as T;
        let len = self.nulls.len();
        let nulls = self.nulls.finish();
        let values = Buffer::from(std::mem::take(&mut self.values));
        let offsets = OffsetBuffer::new(std::mem::replace(&mut self.offsets, vec![0]).into());
        let children = self.children.iter_mut().flatten().map(Self::finish);
        let mut children = children.collect::<Result<Vec<_>, _>>()?;
        let field = |array: &ArrayRef| {
            Arc::new(Field::new("", array.data_type().clone(), array.is_nullable()))
        };
        Ok(match &self.ty {
            T::Null => Arc::new(NullArray::new(len)),
            T::Boolean => Arc::new(BooleanArray::new(
                BooleanBuffer::collect_bool(len, |i| values[i] != 0),
                nulls,
            )),
            T::Utf8 => Arc::new(StringArray::try_new(offsets, values, nulls)?),
            T::Binary => Arc::new(BinaryArray::try_new(offsets, values, nulls)?),
            T::FixedSizeBinary(len) => {
                Arc::new(FixedSizeBinaryArray::try_new(*len, values, nulls)?)
            }
            T::Struct(_) => Arc::new(StructArray::try_new(
                children.iter().map(field).collect(),
                children,
                nulls,
            )?),
            T::List(_) => {
                let items = children.swap_remove(0);
                Arc::new(ListArray::try_new(field(&items), offsets, items, nulls)?)
            }
            T::Map(..) => {
                let entry = field(&children[0]);
                let entries = children[0].as_struct().clone();
                Arc::new(MapArray::try_new(entry, offsets, entries, nulls, false)?)
            }
            ty => {
                let empty = arrow_array::new_empty_array(ty).to_data().into_builder();
                make_array(empty.len(len).buffers(vec![values]).nulls(nulls).build()?)
            }
        })
    }
}

fn read_or_skip(
    column: &mut Option<Column>,
    decoder: &mut Decoder<'_>,
    shape: &Shape,
) -> Option<()> {
    match column {
        Some(column) => column.read(decoder, shape),
        None => decoder.skip(shape),
    }
}
