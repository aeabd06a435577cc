//! Converts the cells of one column to an Arrow array.
//!
//! Each type has a fast path, which accepts only the plainest spelling, and a slow path for spaces,
//! escapes and the user's formats. The two paths agree wherever the fast path returns a value.

mod advice;
mod evidence;
mod number;
mod rules;
mod slow;
mod time;
mod type_set;

use std::cell::OnceCell;
use std::sync::Arc;

use arrow_array::types::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType, TimestampNanosecondType,
};
use arrow_array::{
    Array, ArrayRef, BooleanArray, FixedSizeBinaryArray, LargeBinaryArray, PrimitiveArray,
    StringArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use calve_core::iceberg::spec::PrimitiveType;
use calve_core::text::{
    DateTime, parse_bool, parse_date, parse_date_time, parse_decimal, parse_double, parse_float,
    parse_long, parse_value,
};
use calve_core::{Error, Value};
pub(crate) use evidence::Evidence;
pub(crate) use number::{fast_double, fast_long, non_digits, normalize_number};
pub(crate) use rules::Rules;
pub(crate) use time::{DayOrder, FOUR_DIGIT_YEAR_SECONDS};
pub(crate) use type_set::{Ambiguity, TypeSet};

use crate::cell::{Cell, Form, Syntax};
use crate::fault::Fault;
use crate::plan::Node;
use crate::{DecimalSeparator, Options};

fn is_number(ty: &PrimitiveType) -> bool {
    use PrimitiveType as T;
    matches!(ty, T::Int | T::Long | T::Float | T::Double | T::Decimal { .. })
}

/// Replaces each cell whose text means null by a null cell.
pub(crate) fn mark_nulls(text: &[u8], cells: &mut [Cell], syntax: Syntax, options: &Options) {
    if !options.nulls.is_empty() {
        cells
            .iter_mut()
            .filter(|cell| cell.means_null(text, syntax, options))
            .for_each(|cell| *cell = Cell::null(cell.start()));
    }
}

/// Fails if a required field is null anywhere but inside a struct that is null.
pub(crate) fn check_required(
    node: &Node,
    array: &dyn Array,
    cells: &[Cell],
    parent: Option<&NullBuffer>,
) -> Result<(), Fault> {
    let Some(nulls) = array.nulls().filter(|_| !node.field.is_nullable()) else { return Ok(()) };
    let missing = (0..nulls.len())
        .find(|row| nulls.is_null(*row) && parent.is_none_or(|parent| parent.is_valid(*row)));
    missing.map_or(Ok(()), |row| Err(required(node, cells[row].start())))
}

/// The fault for a null in the required column `node`.
pub(crate) fn required(node: &Node, offset: usize) -> Fault {
    Fault::new(offset, "the column is required, and has no value").in_column(&node.path)
}

/// The cells of one column, and how to read them.
struct Column<'a> {
    node: &'a Node,
    ty: &'a PrimitiveType,
    text: &'a [u8],
    cells: &'a [Cell],
    syntax: Syntax,
    rules: &'a Rules,
    /// The column's name in the input, which is the lookahead's key.
    input_name: &'a str,
    /// The lookahead's separators for `1.500` and for `1,500`, cached once a value has needed them.
    separator_for_point: OnceCell<Option<DecimalSeparator>>,
    separator_for_comma: OnceCell<Option<DecimalSeparator>>,
}

/// Converts the cells of a primitive field to an array.
pub(crate) fn convert_primitive(
    node: &Node,
    ty: &PrimitiveType,
    input_name: &str,
    text: &[u8],
    cells: &[Cell],
    syntax: Syntax,
    rules: &Rules,
) -> Result<ArrayRef, Fault> {
    let (separator_for_point, separator_for_comma) = Default::default();
    Column {
        node,
        ty,
        text,
        cells,
        syntax,
        rules,
        input_name,
        separator_for_point,
        separator_for_comma,
    }
    .convert()
    .map_err(|fault| fault.in_column(&node.path))
}

impl Column<'_> {
    fn convert(&self) -> Result<ArrayRef, Fault> {
        use PrimitiveType as T;
        let rules = self.rules;
        let text = self.text;
        let has_point = matches!(self.ty, T::Float | T::Double | T::Decimal { .. })
            && self.are_points_decimal();
        let is_iso = rules.options.time_formats.is_empty();
        match self.ty {
            T::String => self.convert_strings(),
            T::Boolean => {
                let fast = |cell: Cell| match cell.raw(text) {
                    b"true" => Some(true),
                    b"false" => Some(false),
                    _ => None,
                };
                let (values, nulls) = self.parse_cells(fast, parse_bool)?;
                Ok(Arc::new(BooleanArray::new(
                    BooleanBuffer::collect_bool(values.len(), |row| values[row]),
                    nulls,
                )))
            }
            T::Int => self.convert_values::<Int32Type>(
                |c| number::fast_long(text, c)?.try_into().ok(),
                |v| parse_long(v)?.try_into().ok(),
            ),
            T::Long => {
                self.convert_values::<Int64Type>(|cell| number::fast_long(text, cell), parse_long)
            }
            T::Float => self.convert_values::<Float32Type>(
                |cell| {
                    let is_plain = |raw: &&[u8]| has_point && raw.iter().all(|byte| *byte <= b'9');
                    parse_float(Some(cell.raw(text)).filter(is_plain)?)
                },
                parse_float,
            ),
            T::Double => self.convert_values::<Float64Type>(
                |cell| number::fast_double(text, cell).filter(|_| has_point),
                parse_double,
            ),
            T::Decimal { precision, scale } => self.convert_values::<Decimal128Type>(
                |cell| number::fast_decimal(text, cell, *precision, *scale).filter(|_| has_point),
                |v| parse_decimal(v, *precision, *scale),
            ),
            T::Date => self.convert_values::<Date32Type>(
                |cell| parse_date(cell.raw(text)).filter(|_| is_iso),
                |v| rules.parse_days(v),
            ),
            T::Time => self
                .convert_values::<Time64MicrosecondType>(|_| None, |v| rules.parse_time_micros(v)),
            T::Timestamp | T::Timestamptz => self.convert_timestamps::<TimestampMicrosecondType>(
                *self.ty == T::Timestamptz,
                DateTime::micros,
                |time| rules.micros(time),
            ),
            T::TimestampNs | T::TimestamptzNs => self
                .convert_timestamps::<TimestampNanosecondType>(
                    *self.ty == T::TimestamptzNs,
                    DateTime::nanos,
                    DateTime::nanos,
                ),
            T::Uuid | T::Fixed(_) | T::Binary => self.convert_binaries(),
        }
    }

    fn convert_timestamps<T: ArrowPrimitiveType<Native = i64>>(
        &self,
        has_zone: bool,
        exact_ticks: impl Fn(DateTime) -> Option<i64>,
        ticks: impl Fn(DateTime) -> Option<i64>,
    ) -> Result<ArrayRef, Fault> {
        let is_iso = self.rules.options.time_formats.is_empty();
        let fast = |cell: Cell| {
            exact_ticks(
                parse_date_time(cell.raw(self.text))
                    .filter(|time| is_iso && time.offset.is_some() == has_zone)?,
            )
        };
        self.convert_values::<T>(fast, |v| {
            ticks(self.rules.apply_zone(self.rules.parse_timestamp(v)?, has_zone)?)
        })
    }

    #[inline]
    fn convert_values<T: ArrowPrimitiveType>(
        &self,
        fast: impl Fn(Cell) -> Option<T::Native>,
        slow: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> Result<ArrayRef, Fault> {
        let (values, nulls) = self.parse_cells(fast, slow)?;
        Ok(Arc::new(
            PrimitiveArray::<T>::new(values.into(), nulls)
                .with_data_type(self.node.field.data_type().clone()),
        ))
    }

    /// Parses every cell. `fast` sees each cell first, and must reject an empty cell. `slow` gets
    /// the unescaped text of the cells that `fast` rejects.
    #[inline]
    fn parse_cells<T: Clone + Default>(
        &self,
        fast: impl Fn(Cell) -> Option<T>,
        slow: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<(Vec<T>, Option<NullBuffer>), Fault> {
        // Inference treats a JSON string that holds a number as text.
        let needs_bare = self.rules.is_inferred
            && self.syntax == Syntax::Json
            && !TypeSet::of_type(self.ty).is_temporal();
        let (mut values, mut nulls) =
            (vec![T::default(); self.cells.len()], Nulls::new(self.cells.len()));
        for (row, (value, cell)) in values.iter_mut().zip(self.cells).enumerate() {
            match fast(*cell) {
                Some(parsed) if !needs_bare || cell.form() == Form::Bare => *value = parsed,
                _ if cell.form() == Form::Null => nulls.set(row),
                _ => match self.slow_value(*cell, &slow)? {
                    Some(parsed) => *value = parsed,
                    None => nulls.set(row),
                },
            }
        }
        Ok((values, nulls.finish()))
    }

    fn convert_strings(&self) -> Result<ArrayRef, Fault> {
        if self.node.is_unseen {
            self.check_unseen()?;
        }
        let mut bytes =
            Vec::with_capacity(self.cells.iter().map(|cell| cell.len()).sum::<usize>() + 32);
        let (mut offsets, mut nulls) =
            (vec![0; self.cells.len() + 1], Nulls::new(self.cells.len()));
        for (row, (offset, cell)) in offsets[1..].iter_mut().zip(self.cells).enumerate() {
            match (cell.form(), self.text[cell.start()..].first_chunk::<32>()) {
                (Form::Null, _) => nulls.set(row),
                (Form::Escaped, _) => cell.unescape(self.text, self.syntax, &mut bytes)?,
                // Copying a fixed 32 bytes and dropping the excess is much faster than memcpy.
                (_, Some(padded)) if cell.len() <= 32 => {
                    let len = bytes.len() + cell.len();
                    bytes.extend_from_slice(padded);
                    bytes.truncate(len);
                }
                _ => bytes.extend_from_slice(cell.raw(self.text)),
            }
            *offset = bytes.len() as i32;
        }
        let array =
            StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls.finish());
        Ok(Arc::new(array.map_err(|error| Fault::from_error(0, Error::internal(error)))?))
    }

    /// Fails if a column that was empty during inference has a value, because the column may then
    /// need a type other than string.
    fn check_unseen(&self) -> Result<(), Fault> {
        let is_seen = |cell: &&Cell| {
            let raw = cell.raw(self.text);
            let is_empty_object = self.syntax == Syntax::Json
                && cell.form() == Form::Bare
                && raw.iter().all(|b| b"{} \t\r\n".contains(b));
            cell.form() != Form::Null
                && !is_empty_object
                && self.rules.infer_cell_types(**cell, raw, self.syntax) != TypeSet::ANY
        };
        self.cells.iter().find(is_seen).map_or(Ok(()), |cell| {
            Err(Fault::new(
                cell.start(),
                "the column has a value, and had none when its type was inferred",
            ))
        })
    }

    fn convert_binaries(&self) -> Result<ArrayRef, Fault> {
        let parse = |text: &[u8]| match parse_value(str::from_utf8(text).ok()?, self.ty)? {
            Value::Bytes(bytes) => Some(bytes.into_owned()),
            _ => None,
        };
        let (values, nulls) = self.parse_cells(|_| None, parse)?;
        let rows = values
            .iter()
            .enumerate()
            .map(|(row, bytes)| nulls.as_ref().is_none_or(|n| n.is_valid(row)).then_some(bytes));
        Ok(match self.node.field.data_type() {
            arrow_schema::DataType::FixedSizeBinary(len) => {
                let array = FixedSizeBinaryArray::try_from_sparse_iter_with_size(rows, *len);
                Arc::new(array.map_err(|error| Fault::from_error(0, Error::internal(error)))?)
            }
            _ => Arc::new(LargeBinaryArray::from_iter(rows)),
        })
    }
}

/// A validity mask that costs nothing until the first null.
pub(crate) struct Nulls {
    bits: Vec<u8>,
    len: usize,
}

impl Nulls {
    pub fn new(len: usize) -> Self {
        Self { bits: Vec::new(), len }
    }

    #[inline]
    pub fn set(&mut self, row: usize) {
        if self.bits.is_empty() {
            self.bits = vec![u8::MAX; self.len.div_ceil(8)];
        }
        self.bits[row / 8] &= !(1 << (row % 8));
    }

    pub fn finish(self) -> Option<NullBuffer> {
        (!self.bits.is_empty())
            .then(|| NullBuffer::new(BooleanBuffer::new(self.bits.into(), 0, self.len)))
    }
}
