//! The Arrow buffers of one column, which grow by one value at a time.
//!
//! A fault leaves them in no useful state: the chunk is then cut around the record, and read again.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, FixedSizeBinaryArray, LargeBinaryArray, StringArray, make_array,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType};
use calve_core::Error;
use calve_core::iceberg::spec::PrimitiveType;

use super::Columns;
use super::nested::finish_list;
use crate::cell::{Cell, Form, Syntax};
use crate::convert::{self, Nulls, Rules};
use crate::fault::Fault;
use crate::plan::{Kind, Node};

/// The record that is being read.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub rules: &'a Rules,
    /// Where the record starts in its chunk.
    pub offset: usize,
    /// Whether JSON with no schema is in Debezium's encoding for the type of its column.
    pub is_debezium: bool,
}

pub(crate) struct Column<'p> {
    pub(super) node: &'p Node,
    pub(super) values: Values<'p>,
    pub(super) len: usize,
    nulls: Vec<u32>,
    /// The rows that take the column's default.
    absent: Vec<usize>,
    texts: Option<Box<Texts>>,
}

#[repr(u8)]
pub(super) enum Values<'p> {
    Booleans(Vec<bool>),
    Ints(Vec<i32>),
    Longs(Vec<i64>),
    Floats(Vec<f32>),
    Doubles(Vec<f64>),
    Decimals(Vec<i128>),
    /// The bytes, and the offsets between the values.
    Bytes(Vec<u8>, Vec<i32>),
    Fixed(Vec<u8>, usize),
    Struct(Columns<'p>),
    /// The items of a list or the keys and values of a map, and the offsets between the rows.
    Items(Vec<Column<'p>>, Vec<i32>),
}

/// The values that are text with no type, which the rules for text convert all at once.
#[derive(Default)]
struct Texts {
    bytes: Vec<u8>,
    cells: Vec<Cell>,
    /// The row of each cell, and the offset of its record.
    places: Vec<(u32, u32)>,
}

fn internal(error: ArrowError) -> Fault {
    Fault::from_error(0, Error::internal(error))
}

impl<'p> Column<'p> {
    pub fn new(node: &'p Node, capacity: usize) -> Self {
        use DataType as T;
        let offsets = || {
            let mut offsets = Vec::with_capacity(capacity + 1);
            offsets.push(0);
            offsets
        };
        let values = match (&node.kind, node.field.data_type()) {
            (Kind::Struct(members), _) => {
                Values::Struct(Columns::new(members, &node.path, capacity))
            }
            (Kind::List(nodes) | Kind::Map(nodes), _) => Values::Items(
                nodes.iter().map(|node| Self::new(node, capacity)).collect(),
                offsets(),
            ),
            (_, T::Boolean) => Values::Booleans(Vec::with_capacity(capacity)),
            (_, T::Int32 | T::Date32) => Values::Ints(Vec::with_capacity(capacity)),
            (_, T::Float32) => Values::Floats(Vec::with_capacity(capacity)),
            (_, T::Float64) => Values::Doubles(Vec::with_capacity(capacity)),
            (_, T::Decimal128(..)) => Values::Decimals(Vec::with_capacity(capacity)),
            (_, T::Utf8 | T::LargeBinary) => {
                Values::Bytes(Vec::with_capacity(8 * capacity), offsets())
            }
            (_, T::FixedSizeBinary(len)) => Values::Fixed(Vec::new(), *len as usize),
            _ => Values::Longs(Vec::with_capacity(capacity)),
        };
        Self { node, values, len: 0, nulls: Vec::new(), absent: Vec::new(), texts: None }
    }

    /// Appends a value that stands for nothing: a null, or else a zero where the column is required.
    pub fn push_filler(&mut self) {
        if self.node.field.is_nullable() {
            self.nulls.push(self.len as u32);
        }
        self.push_zero();
    }

    fn push_zero(&mut self) {
        match &mut self.values {
            Values::Booleans(all) => all.push(false),
            Values::Ints(all) => all.push(0),
            Values::Longs(all) => all.push(0),
            Values::Floats(all) => all.push(0.0),
            Values::Doubles(all) => all.push(0.0),
            Values::Decimals(all) => all.push(0),
            Values::Bytes(bytes, offsets) => offsets.push(bytes.len() as i32),
            Values::Fixed(bytes, len) => bytes.resize(bytes.len() + *len, 0),
            Values::Struct(members) => members.push_fillers(),
            Values::Items(parts, offsets) => offsets.push(parts[0].len as i32),
        }
        self.len += 1;
    }

    #[inline]
    pub fn push_null(&mut self) -> Result<(), Fault> {
        if !self.node.field.is_nullable() {
            return Err(convert::required(self.node, 0));
        }
        self.push_filler();
        Ok(())
    }

    /// Appends the default, or else a null, for a record that lacks the field.
    pub(super) fn push_absent(&mut self) -> Result<(), Fault> {
        if self.node.default.is_none() {
            return self.push_null();
        }
        self.absent.push(self.len);
        self.push_zero();
        Ok(())
    }

    /// Appends text for the rules for text to convert.
    pub(super) fn push_text(&mut self, text: &[u8], form: Form, place: &Place<'_>) {
        let texts = self.texts.get_or_insert_default();
        texts.cells.push(Cell::new(texts.bytes.len(), texts.bytes.len() + text.len(), form));
        texts.places.push((self.len as u32, place.offset as u32));
        texts.bytes.extend_from_slice(text);
        texts.bytes.push(b'\n');
        self.push_zero();
    }

    pub fn finish(self, rules: &Rules) -> Result<ArrayRef, Fault> {
        let Self { node, values, len, nulls: null_rows, absent, texts } = self;
        let mut nulls = Nulls::new(len);
        null_rows.into_iter().for_each(|row| nulls.set(row as usize));
        let mut array = values.finish(node, len, nulls.finish(), rules)?;
        if let (Some(texts), Kind::Leaf(ty)) = (texts, &node.kind) {
            array = texts.merge_into(&array, node, ty, rules)?;
        }
        match &node.default {
            Some(default) if !absent.is_empty() => {
                crate::json::with_default(&array, default, &absent)
            }
            _ => Ok(array),
        }
    }
}

impl Values<'_> {
    fn finish(
        self,
        node: &Node,
        len: usize,
        nulls: Option<NullBuffer>,
        rules: &Rules,
    ) -> Result<ArrayRef, Fault> {
        let ty = node.field.data_type();
        let buffer = match self {
            Self::Ints(all) => Buffer::from_vec(all),
            Self::Longs(all) => Buffer::from_vec(all),
            Self::Floats(all) => Buffer::from_vec(all),
            Self::Doubles(all) => Buffer::from_vec(all),
            Self::Decimals(all) => Buffer::from_vec(all),
            Self::Booleans(all) => {
                return Ok(Arc::new(BooleanArray::new(
                    BooleanBuffer::collect_bool(len, |row| all[row]),
                    nulls,
                )));
            }
            Self::Bytes(bytes, offsets) if *ty == DataType::Utf8 => {
                let array =
                    StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls);
                return Ok(Arc::new(array.map_err(internal)?));
            }
            Self::Bytes(bytes, offsets) => {
                let offsets = OffsetBuffer::new(offsets.into_iter().map(i64::from).collect());
                return Ok(Arc::new(
                    LargeBinaryArray::try_new(offsets, bytes.into(), nulls).map_err(internal)?,
                ));
            }
            Self::Fixed(bytes, size) => {
                let array = FixedSizeBinaryArray::try_new(size as i32, bytes.into(), nulls);
                return Ok(Arc::new(array.map_err(internal)?));
            }
            Self::Struct(members) => {
                let children = members.finish(rules)?.into_iter().flatten().collect();
                return crate::json::assemble(ty, children, &[], nulls, len).map_err(internal);
            }
            Self::Items(parts, offsets) => {
                let parts = parts.into_iter().map(|part| part.finish(rules));
                return finish_list(ty, parts.collect::<Result<_, _>>()?, offsets, nulls)
                    .map_err(internal);
            }
        };
        let data = ArrayData::builder(ty.clone()).len(len).add_buffer(buffer).nulls(nulls);
        data.build().map(make_array).map_err(internal)
    }
}

impl Texts {
    /// Returns `array` with the converted texts in their rows.
    fn merge_into(
        mut self,
        array: &ArrayRef,
        node: &Node,
        ty: &PrimitiveType,
        rules: &Rules,
    ) -> Result<ArrayRef, Fault> {
        let text = &self.bytes;
        convert::mark_nulls(text, &mut self.cells, Syntax::Json, &rules.options);
        let converted = convert::convert_primitive(
            node,
            ty,
            &node.path,
            text,
            &self.cells,
            Syntax::Json,
            rules,
        )
        .and_then(|array| convert::check_required(node, &array, &self.cells, None).map(|()| array))
        .map_err(|fault| {
            let cell = self.cells.partition_point(|cell| cell.start() <= fault.offset());
            fault.moved_to(self.places[cell.saturating_sub(1)].1 as usize)
        })?;
        if converted.len() == array.len() {
            return Ok(converted);
        }
        let mut picks = Vec::from_iter((0..array.len()).map(|row| (0, row)));
        self.places.iter().enumerate().for_each(|(at, (row, _))| picks[*row as usize] = (1, at));
        arrow_select::interleave::interleave(&[array, &converted], &picks).map_err(internal)
    }
}
