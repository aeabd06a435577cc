//! Which types can hold a value exactly as it was written. Inference is the intersection of these
//! sets over a column, and a column that fits no type is a string.

use calve_core::iceberg::spec::PrimitiveType;
use calve_core::text::{DateTime, parse_double, parse_long};

use super::number::{
    is_exponent_code, is_grouped, keeps_digits, plain_number, separator_shown, with_ascii_minus,
};
use super::time::by_order;
use super::{DayOrder, Rules};
use crate::cell::{Cell, Form, Syntax};
use crate::{DecimalSeparator, Options};

/// A set of types, and of readings that need a decision first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fits(u32);

const BOOLEAN: u32 = 1;
const LONG: u32 = 1 << 1;
const DOUBLE: u32 = 1 << 2;
const TIME: u32 = 1 << 3;
const DATE: u32 = 1 << 4;
const TIMESTAMP: u32 = 1 << 5;
const TIMESTAMPTZ: u32 = 1 << 6;
const DAY_FIRST: u32 = 1 << 7;
const MONTH_FIRST: u32 = 1 << 8;
/// With either order, that there is no time of day.
const WHOLE_DAY: u32 = 1 << 9;
/// A number, once it is known what its commas and points mean.
const SEPARATED: u32 = 1 << 10;
/// A number that has no comma, and so needs no such decision.
const PLAIN: u32 = 1 << 11;
/// A whole number, or one whose point may group its thousands.
const MAYBE_WHOLE: u32 = 1 << 12;
/// A time whose digits all fit in microseconds, and one within the range of nanoseconds.
const MICROS: u32 = 1 << 13;
const NANOS: u32 = 1 << 14;
/// How far `LONG` and `DOUBLE` are shifted to say what a number fits if its decimal separator
/// turns out to be a point, and if a comma.
const IF_POINT: u32 = 14;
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

/// The types in the order of preference. A number is a date only by a pattern of the user's.
const TYPES: [(u32, PrimitiveType); 7] = [
    (DATE, PrimitiveType::Date),
    (TIMESTAMP, PrimitiveType::Timestamp),
    (TIMESTAMPTZ, PrimitiveType::Timestamptz),
    (TIME, PrimitiveType::Time),
    (BOOLEAN, PrimitiveType::Boolean),
    (LONG, PrimitiveType::Long),
    (DOUBLE, PrimitiveType::Double),
];

/// Why values that are more than text get no other type.
pub(crate) enum Doubt {
    /// `1.500` may have a decimal point or grouped thousands.
    Point,
    /// `1,500` may have a decimal comma or grouped thousands.
    Comma,
    DayOrder,
    /// A time has digits below the microsecond. A timestamp could keep them in format version 3.
    FineTime {
        fits_version_3: bool,
    },
}

impl Fits {
    /// What a null fits.
    pub const ANYTHING: Self = Self(u32::MAX);
    pub const ONLY_TEXT: Self = Self(0);

    /// The text that `text` is, if that often means null. It stays text unless the user says so.
    pub fn like_null(text: &[u8]) -> Option<&'static str> {
        ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N", "-"]
            .into_iter()
            .find(|like| like.as_bytes() == text.trim_ascii())
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// The bits of which a value needs one for inference to give its column the type `ty`.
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

    /// Whether there were values, and they are more than text.
    pub fn is_typed(self) -> bool {
        self != Self::ANYTHING && ![0, SEPARATED | PLAIN].contains(&(self.0 & !QUALIFIERS))
    }

    /// The only order in which the values are dates, if there is just one.
    pub fn day_order(self) -> Option<DayOrder> {
        match self.0 & (DAY_FIRST | MONTH_FIRST) {
            DAY_FIRST => Some(DayOrder::DayFirst),
            MONTH_FIRST => Some(DayOrder::MonthFirst),
            _ => None,
        }
    }

    /// The type of a column with these values. `order` and `separator` are what the input shows.
    pub fn choose(
        self,
        order: Option<DayOrder>,
        separator: Option<DecimalSeparator>,
        options: &Options,
    ) -> Result<PrimitiveType, Doubt> {
        use PrimitiveType as T;
        let first = |bits: u32| TYPES.iter().find(|(bit, _)| bits & bit != 0);
        let timestamp = if options.timezone.is_some() { T::Timestamptz } else { T::Timestamp };
        let ty = match (first(self.0), separator) {
            _ if !self.is_typed() => return Ok(T::String),
            (Some((TIMESTAMP, _)), _) => timestamp,
            (Some((DOUBLE, _)), _) if self.0 & MAYBE_WHOLE != 0 => return Err(Doubt::Point),
            (Some((_, ty)), _) => ty.clone(),
            (None, Some(separator)) if self.0 & SEPARATED != 0 => {
                let shift = if separator == DecimalSeparator::Point { IF_POINT } else { IF_COMMA };
                first(self.0 >> shift & (LONG | DOUBLE)).map_or(T::String, |(_, ty)| ty.clone())
            }
            (None, None) if self.0 & SEPARATED != 0 => return Err(Doubt::Comma),
            (None, _) if order.is_none() => return Err(Doubt::DayOrder),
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
            _ => Err(Doubt::FineTime { fits_version_3 }),
        }
    }
}

impl Rules {
    /// What a cell fits. In JSON, only a string can be a time, and only what is bare a number.
    pub fn cell_fits(&self, cell: Cell, text: &[u8], syntax: Syntax) -> Fits {
        match (syntax, cell.form()) {
            (_, Form::Null) => Fits::ANYTHING,
            (Syntax::Csv(_), _) => self.fits(text),
            _ if self.options.is_null(text) => Fits::ANYTHING,
            (Syntax::Json, Form::Bare) => Fits(boolean_fits(text) | number_fits(text)),
            (Syntax::Json, _) => Fits(self.time_fits(text.trim_ascii())),
        }
    }

    /// What a CSV field fits.
    pub fn fits(&self, text: &[u8]) -> Fits {
        let text = text.trim_ascii();
        if text.is_empty() || self.options.is_null(text) {
            return Fits::ANYTHING;
        }
        let text = &*with_ascii_minus(text);
        let with =
            |separator| plain_number(text, separator).map_or(0, |own| text_number_fits(&own));
        let has_separators = || {
            text.len() < 40
                && (text.contains(&b',')
                    || (self.points_may_group && separator_shown(text, true).is_some()))
        };
        let number = match (self.options.decimal_separator, text_number_fits(text)) {
            (Some(separator), _) => with(separator),
            (None, 0) if has_separators() => {
                match with(DecimalSeparator::Point) << IF_POINT
                    | with(DecimalSeparator::Comma) << IF_COMMA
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
        Fits(number | if is_plain_number { 0 } else { boolean_fits(text) | self.time_fits(text) })
    }

    fn time_fits(&self, text: &[u8]) -> u32 {
        let zoned = if self.options.timezone.is_some() { TIMESTAMPTZ } else { 0 };
        let precision = |time: DateTime| {
            (if self.micros(time).is_some() { MICROS } else { 0 })
                | if time.nanos().is_some() { NANOS } else { 0 }
        };
        if let Some((time, has_time)) = self.written_without_order(text) {
            let date = if has_time { 0 } else { DATE };
            let types = if time.offset.is_some() { TIMESTAMPTZ } else { TIMESTAMP | zoned | date };
            return types | precision(time);
        }
        if let Some(time) = self.unmistakable_time_of_day(text) {
            return TIME | precision(time);
        }
        let orders = [(DayOrder::DayFirst, DAY_FIRST), (DayOrder::MonthFirst, MONTH_FIRST)];
        orders.iter().fold(0, |fits, (order, bit)| match by_order(text, Some(*order)) {
            Some((time, has_time)) => {
                fits | bit | precision(time) | if has_time { 0 } else { WHOLE_DAY }
            }
            None => fits,
        })
    }
}

fn boolean_fits(text: &[u8]) -> u32 {
    if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") {
        BOOLEAN
    } else {
        0
    }
}

/// What a number fits that was written as text, where it may be a code instead.
fn text_number_fits(text: &[u8]) -> u32 {
    match number_fits(text) {
        DOUBLE if is_exponent_code(text) => 0,
        fits => fits,
    }
}

/// `007` and `+47` are not numbers: they would not read back as they were written.
fn number_fits(text: &[u8]) -> u32 {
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
