//! Which types can hold a value exactly as it was written. Inference is the intersection of these
//! sets over a column, and a column that fits no type is a string.

use calve_core::iceberg::spec::PrimitiveType;
use calve_core::text::{DateTime, parse_double, parse_long};

use super::number::{
    implied_separator, is_exponent_code, is_grouped, keeps_digits, normalize_number,
    with_ascii_minus,
};
use super::time::{ParsedTime, parse_with_order};
use super::{DayOrder, Rules};
use crate::cell::{Cell, Form, Syntax};
use crate::{DecimalSeparator, Options};

/// A set of types, and of interpretations that apply once an ambiguity is resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TypeSet(u32);

const BOOLEAN: u32 = 1;
const LONG: u32 = 1 << 1;
const DOUBLE: u32 = 1 << 2;
const TIME: u32 = 1 << 3;
const DATE: u32 = 1 << 4;
const TIMESTAMP: u32 = 1 << 5;
const TIMESTAMPTZ: u32 = 1 << 6;
const DAY_FIRST: u32 = 1 << 7;
const MONTH_FIRST: u32 = 1 << 8;
/// Qualifies `DAY_FIRST` and `MONTH_FIRST`: the date has no time of day.
const WHOLE_DAY: u32 = 1 << 9;
/// A number, once it is known what its commas and points mean.
const SEPARATED: u32 = 1 << 10;
/// A number that has no comma, and so needs no decision on separators.
const PLAIN: u32 = 1 << 11;
/// A whole number, or one whose point may group its thousands.
const MAYBE_WHOLE: u32 = 1 << 12;
/// A time whose digits all fit in microseconds.
const MICROS: u32 = 1 << 13;
/// A time within the range of nanosecond timestamps.
const NANOS: u32 = 1 << 14;
/// Shifts `LONG` and `DOUBLE` to the bits for a number whose decimal separator is a point.
const IF_POINT: u32 = 14;
/// Shifts `LONG` and `DOUBLE` to the bits for a number whose decimal separator is a comma.
const IF_COMMA: u32 = 16;
/// The bits that only qualify others.
const QUALIFIERS: u32 = WHOLE_DAY
    | MAYBE_WHOLE
    | MICROS
    | NANOS
    | (LONG | DOUBLE) << IF_POINT
    | (LONG | DOUBLE) << IF_COMMA;
const EITHER_ORDER: u32 = DAY_FIRST | MONTH_FIRST;
const TEMPORAL: u32 = TIME | DATE | TIMESTAMP | TIMESTAMPTZ | DAY_FIRST | MONTH_FIRST | WHOLE_DAY;

/// The types in order of preference. A number is a date only if it matches a user's pattern.
const TYPES: [(u32, PrimitiveType); 7] = [
    (DATE, PrimitiveType::Date),
    (TIMESTAMP, PrimitiveType::Timestamp),
    (TIMESTAMPTZ, PrimitiveType::Timestamptz),
    (TIME, PrimitiveType::Time),
    (BOOLEAN, PrimitiveType::Boolean),
    (LONG, PrimitiveType::Long),
    (DOUBLE, PrimitiveType::Double),
];

/// Why no type can be chosen for values that look like numbers or times.
pub(crate) enum Ambiguity {
    /// `1.500` may have a decimal point or grouped thousands.
    Point,
    /// `1,500` may have a decimal comma or grouped thousands.
    Comma,
    DayOrder,
    /// A time has digits below the microsecond. A timestamp could keep them in format version 3.
    SubMicrosecond {
        fits_version_3: bool,
    },
}

impl TypeSet {
    /// The set for a null, which fits every type.
    pub const ANY: Self = Self(u32::MAX);
    pub const STRING_ONLY: Self = Self(0);

    /// Returns the common null marker that `text` spells, such as `NA`. A marker stays text unless
    /// the user declares it to mean null.
    pub fn as_null_marker(text: &[u8]) -> Option<&'static str> {
        ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N", "-"]
            .into_iter()
            .find(|marker| marker.as_bytes() == text.trim_ascii())
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Returns the bits that allow the type `ty`. A value needs at least one of them for inference
    /// to choose `ty`.
    pub fn of_type(ty: &PrimitiveType) -> Self {
        use PrimitiveType as T;
        let any_separator = |bit: u32| bit | bit << IF_POINT | bit << IF_COMMA;
        Self(match ty {
            T::Boolean => BOOLEAN,
            T::Long => any_separator(LONG),
            T::Double => any_separator(DOUBLE),
            T::Time => TIME,
            T::Date => DATE | WHOLE_DAY,
            T::Timestamp | T::TimestampNs => TIMESTAMP | EITHER_ORDER,
            T::Timestamptz | T::TimestamptzNs => TIMESTAMPTZ | EITHER_ORDER,
            _ => 0,
        })
    }

    pub fn allows(self, ty: &PrimitiveType) -> bool {
        self.and(Self::of_type(ty)).0 != 0
    }

    pub fn is_temporal(self) -> bool {
        self.0 & TEMPORAL != 0
    }

    /// Whether the values are numbers only once it is known what their separators mean.
    pub fn needs_separator(self) -> bool {
        self.0 & (SEPARATED | PLAIN) == SEPARATED
    }

    /// Whether the values are numbers, and not all whole.
    pub fn is_fractional(self) -> bool {
        self.0 & (LONG | DOUBLE) == DOUBLE
    }

    /// Whether there were values, and they fit some type other than string.
    pub fn is_typed(self) -> bool {
        self != Self::ANY && ![0, SEPARATED | PLAIN].contains(&(self.0 & !QUALIFIERS))
    }

    /// Returns the order of day and month, if the values are valid dates in only one order.
    pub fn day_order(self) -> Option<DayOrder> {
        match self.0 & (DAY_FIRST | MONTH_FIRST) {
            DAY_FIRST => Some(DayOrder::DayFirst),
            MONTH_FIRST => Some(DayOrder::MonthFirst),
            _ => None,
        }
    }

    /// Chooses the type of a column with these values. `order` and `separator` come from the
    /// evidence in the input.
    pub fn choose(
        self,
        order: Option<DayOrder>,
        separator: Option<DecimalSeparator>,
        options: &Options,
    ) -> Result<PrimitiveType, Ambiguity> {
        use PrimitiveType as T;
        let first = |bits: u32| TYPES.iter().find(|(bit, _)| bits & bit != 0);
        let timestamp = if options.timezone.is_some() { T::Timestamptz } else { T::Timestamp };
        let ty = match (first(self.0), separator) {
            _ if !self.is_typed() => return Ok(T::String),
            (Some((TIMESTAMP, _)), _) => timestamp,
            (Some((DOUBLE, _)), _) if self.0 & MAYBE_WHOLE != 0 => return Err(Ambiguity::Point),
            (Some((_, ty)), _) => ty.clone(),
            (None, Some(separator)) if self.0 & SEPARATED != 0 => {
                let shift = if separator == DecimalSeparator::Point { IF_POINT } else { IF_COMMA };
                first(self.0 >> shift & (LONG | DOUBLE)).map_or(T::String, |(_, ty)| ty.clone())
            }
            (None, None) if self.0 & SEPARATED != 0 => return Err(Ambiguity::Comma),
            (None, _) if order.is_none() => return Err(Ambiguity::DayOrder),
            (None, _) if self.0 & WHOLE_DAY != 0 => T::Date,
            (None, _) => timestamp,
        };
        let fits_version_3 = self.0 & NANOS != 0 && ty != T::Time;
        match ty {
            _ if !Self::of_type(&ty).is_temporal() || self.0 & MICROS != 0 => Ok(ty),
            T::Timestamp if fits_version_3 && options.has_nanosecond_types => Ok(T::TimestampNs),
            T::Timestamptz if fits_version_3 && options.has_nanosecond_types => {
                Ok(T::TimestamptzNs)
            }
            _ => Err(Ambiguity::SubMicrosecond { fits_version_3 }),
        }
    }
}

impl Rules {
    /// Returns the types that can hold a cell. In JSON, only a string can be a time, and only an
    /// unquoted value can be a number.
    pub fn infer_cell_types(&self, cell: Cell, text: &[u8], syntax: Syntax) -> TypeSet {
        match (syntax, cell.form()) {
            (_, Form::Null) => TypeSet::ANY,
            (Syntax::Csv(_), _) => self.infer_types(text),
            _ if self.options.is_null(text) => TypeSet::ANY,
            (Syntax::Json, Form::Bare) => TypeSet(boolean_types(text) | number_types(text)),
            (Syntax::Json, _) => TypeSet(self.time_types(text.trim_ascii())),
        }
    }

    /// Returns the types that can hold a CSV field.
    pub fn infer_types(&self, text: &[u8]) -> TypeSet {
        let text = text.trim_ascii();
        if text.is_empty() || self.options.is_null(text) {
            return TypeSet::ANY;
        }
        let text = &*with_ascii_minus(text);
        let with_separator = |separator| {
            normalize_number(text, separator).map_or(0, |number| text_number_types(&number))
        };
        let has_separators = || {
            text.len() < 40
                && (text.contains(&b',')
                    || (self.points_may_group && implied_separator(text, true).is_some()))
        };
        let number = match (self.options.decimal_separator, text_number_types(text)) {
            (Some(separator), _) => with_separator(separator),
            (None, 0) if has_separators() => {
                match with_separator(DecimalSeparator::Point) << IF_POINT
                    | with_separator(DecimalSeparator::Comma) << IF_COMMA
                {
                    0 => 0,
                    readings => readings | SEPARATED,
                }
            }
            (None, 0) => 0,
            (None, plain) => {
                let if_whole = match plain & LONG {
                    0 if self.points_may_group && is_grouped(text) => LONG | DOUBLE,
                    0 => 0,
                    _ => plain,
                };
                let maybe_whole = if if_whole == 0 { 0 } else { MAYBE_WHOLE };
                plain | SEPARATED | PLAIN | maybe_whole | plain << IF_POINT | if_whole << IF_COMMA
            }
        };
        let is_plain_number = number != 0 && self.options.time_formats.is_empty();
        TypeSet(
            number | if is_plain_number { 0 } else { boolean_types(text) | self.time_types(text) },
        )
    }

    fn time_types(&self, text: &[u8]) -> u32 {
        let zoned = if self.options.timezone.is_some() { TIMESTAMPTZ } else { 0 };
        let precision = |time: DateTime| {
            (if self.micros(time).is_some() { MICROS } else { 0 })
                | if time.nanos().is_some() { NANOS } else { 0 }
        };
        if let Some(ParsedTime { time, has_time }) = self.parse_unordered_date(text) {
            let date = if has_time { 0 } else { DATE };
            let types = if time.offset.is_some() { TIMESTAMPTZ } else { TIMESTAMP | zoned | date };
            return types | precision(time);
        }
        if let Some(time) = self.parse_unambiguous_time_of_day(text) {
            return TIME | precision(time);
        }
        let orders = [(DayOrder::DayFirst, DAY_FIRST), (DayOrder::MonthFirst, MONTH_FIRST)];
        orders.iter().fold(0, |types, (order, bit)| match parse_with_order(text, Some(*order)) {
            Some(ParsedTime { time, has_time }) => {
                types | bit | precision(time) | if has_time { 0 } else { WHOLE_DAY }
            }
            None => types,
        })
    }
}

fn boolean_types(text: &[u8]) -> u32 {
    if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") {
        BOOLEAN
    } else {
        0
    }
}

/// Returns the types of a number that was written as text, where it may be a code instead.
fn text_number_types(text: &[u8]) -> u32 {
    match number_types(text) {
        DOUBLE if is_exponent_code(text) => 0,
        types => types,
    }
}

/// `007` and `+47` are not numbers: they would not read back as they were written.
fn number_types(text: &[u8]) -> u32 {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    match unsigned {
        b"NaN" | b"nan" | b"Infinity" | b"inf" | b"Inf" => DOUBLE,
        [b'0', b'0'..=b'9', ..] => 0,
        [b'0'..=b'9', ..] if unsigned.iter().all(u8::is_ascii_digit) => match parse_long(text) {
            Some(value) if value.unsigned_abs() <= 1 << 53 => LONG | DOUBLE,
            Some(_) => LONG,
            None => 0,
        },
        [b'0'..=b'9' | b'.', ..]
            if parse_double(unsigned).is_some_and(|value| keeps_digits(unsigned, value)) =>
        {
            DOUBLE
        }
        _ => 0,
    }
}
