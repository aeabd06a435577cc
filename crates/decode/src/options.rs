//! How to read an input.

use std::str::FromStr;
use std::sync::Arc;

use calve_core::evolve::ColumnNames;
use calve_core::iceberg::spec::Type;
use calve_core::{Error, ErrorKind, Result, Setting, message};
use chrono::format::{Item, StrftimeItems};

/// A format of text input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Delimited by commas, semicolons, tabs or bars. The delimiter is detected from the input.
    Csv,
    /// Delimited by tabs.
    Tsv,
    /// JSON objects: one to a line, pretty-printed, or in an array.
    Json,
    /// Lines, as one column named `value`.
    Text,
    /// Debezium's change events in JSON, with or without their schemas.
    Debezium,
}

/// How a Debezium event without a schema encodes a decimal as a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalEncoding {
    /// The unscaled value in base64, at the scale of the table's column.
    Base64,
    /// The number in decimal digits.
    String,
}

/// How Debezium encodes binary values as strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryEncoding {
    /// Base64, in either alphabet.
    Base64,
    /// Hexadecimal digits.
    Hex,
}

/// The type that a new column gets, whatever its input shows: `COLUMN=TYPE`.
#[derive(Clone, Debug)]
pub struct ColumnType {
    /// The name of the column, with dots if it is nested.
    pub column: String,
    /// The type.
    pub ty: Type,
}

impl FromStr for ColumnType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || Error::invalid("write COLUMN=TYPE, such as closes=string");
        let (column, ty) = text.rsplit_once('=').ok_or_else(wrong)?;
        match calve_core::syntax::parse_schema(&format!("c {ty}"))?.as_struct().fields() {
            [only] => Ok(Self { column: column.to_owned(), ty: Type::clone(&only.field_type) }),
            _ => Err(wrong()),
        }
    }
}

/// The unit of times in Debezium events without a schema: `s`, `ms`, `us` or `ns`. The prefix
/// `COLUMN=` limits the unit to one column.
#[derive(Clone, Debug)]
pub struct TimeUnit {
    pub(crate) column: Option<String>,
    /// The unit is `10^power` nanoseconds.
    pub(crate) power: u32,
}

impl TimeUnit {
    /// The column that the unit is for, unless it is for all.
    pub fn column(&self) -> Option<&str> {
        self.column.as_deref()
    }
}

impl FromStr for TimeUnit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (column, unit) = text.rsplit_once('=').map_or((None, text), |(c, u)| (Some(c), u));
        let step = ["ns", "us", "ms", "s"].iter().position(|known| *known == unit);
        let step = step.ok_or_else(|| Error::invalid("the units are s, ms, us and ns"))?;
        Ok(Self { column: column.map(str::to_owned), power: 3 * step as u32 })
    }
}

/// What separates the whole part of a number from its fraction. The other sign may group thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalSeparator {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

/// The character that encloses a CSV value: one punctuation mark, or `none`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quote(pub(crate) Option<u8>);

impl Quote {
    /// No value is enclosed, and quotes are ordinary characters.
    pub const NONE: Self = Self(None);
}

impl FromStr for Quote {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.as_bytes() {
            b"none" => Ok(Self::NONE),
            [mark] if mark.is_ascii_punctuation() => Ok(Self(Some(*mark))),
            _ => Err(Error::invalid("use one ASCII punctuation mark, or the word none")),
        }
    }
}

/// The punctuation mark that escapes a following quote, delimiter or line end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Escape(pub(crate) u8);

impl FromStr for Escape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.as_bytes() {
            [mark] if mark.is_ascii_punctuation() => Ok(Self(*mark)),
            _ => Err(Error::invalid("use one ASCII punctuation mark, such as a backslash")),
        }
    }
}

/// A way of writing dates and times other than ISO 8601: a `strftime` pattern such as `%d/%m/%Y`,
/// or one of `epoch-s`, `epoch-ms`, `epoch-us` and `epoch-ns`.
#[derive(Clone, Debug)]
pub struct TimeFormat(pub(crate) TimeSyntax);

#[derive(Clone, Debug)]
pub(crate) enum TimeSyntax {
    Pattern(Vec<Item<'static>>),
    /// A number of units since the epoch, where a unit is ten to this power nanoseconds.
    Epoch(u32),
}

impl FromStr for TimeFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let units = [("epoch-s", 9), ("epoch-ms", 6), ("epoch-us", 3), ("epoch-ns", 0)];
        if let Some((_, power)) = units.iter().find(|(name, _)| *name == text) {
            return Ok(Self(TimeSyntax::Epoch(*power)));
        }
        // chrono would skip the zone's name, and the time would be read as UTC.
        if text.replace("%%", "").contains("%Z") {
            return Err(Error::described(
                ErrorKind::InvalidArgument,
                message![
                    "%Z is a name such as CST, which can mean several zones; use %z for an offset, or write the name in the pattern and pass ",
                    Setting::TimeZone
                ],
            ));
        }
        // Nearly everyone writes `.%f` for a fraction of a second, but chrono reads `%f` as a count
        // of nanoseconds.
        match StrftimeItems::new(&text.replace(".%f", "%.f")).parse_to_owned() {
            Ok(items) if text.contains('%') => Ok(Self(TimeSyntax::Pattern(items))),
            _ => Err(Error::invalid(
                "use a pattern such as '%d/%m/%Y %H:%M', or epoch-s, epoch-ms, epoch-us or epoch-ns",
            )),
        }
    }
}

/// A time zone: a name such as `Europe/Oslo`, or an offset such as `+02:00`.
#[derive(Clone, Copy, Debug)]
pub struct TimeZone(pub(crate) Zone);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Zone {
    Named(chrono_tz::Tz),
    Fixed(chrono::FixedOffset),
}

impl FromStr for TimeZone {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let zone =
            text.parse().map(Zone::Named).ok().or_else(|| text.parse().map(Zone::Fixed).ok());
        zone.map(Self).ok_or_else(|| {
            Error::invalid("use a name such as Europe/Oslo, or an offset such as +02:00")
        })
    }
}

/// How to read an input. The defaults suit most files.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Whether CSV starts with a header. By default a header is expected, and a first line that
    /// looks like data is an error.
    pub header: Option<bool>,
    /// The CSV delimiter. By default it is detected from the input.
    pub delimiter: Option<u8>,
    /// The CSV quote. By default it is `"`, and input that may be quoted otherwise is refused.
    pub quote: Option<Quote>,
    /// The CSV escape character. By default there is none, and a quote inside quotes is doubled.
    pub escape: Option<Escape>,
    /// The prefix of CSV comment lines. An empty prefix means that there are no comments. By
    /// default a line that looks like a comment is rejected.
    pub comment: Option<String>,
    /// Texts that mean null, besides an empty CSV field.
    pub nulls: Vec<String>,
    /// How many lines to skip at the start of each input.
    pub skip_rows: u64,
    /// Ways of writing dates and times, tried in order before ISO 8601.
    pub time_formats: Vec<TimeFormat>,
    /// The zone of times that have no offset. The default is UTC.
    pub timezone: Option<TimeZone>,
    /// Whether to drop the digits of a time that its column cannot hold, instead of failing.
    pub truncate_times: bool,
    /// The decimal separator of numbers. The default is a point, with no grouping of thousands.
    pub decimal_separator: Option<DecimalSeparator>,
    /// The units of times in Debezium events without a schema.
    pub time_units: Vec<TimeUnit>,
    /// The encoding of decimals in Debezium events without a schema. By default a value that is
    /// valid in both encodings is rejected.
    pub decimals: Option<DecimalEncoding>,
    /// The scale in the source of each decimal column whose change events do not state it.
    pub scales: Vec<(String, i32)>,
    /// The encoding of binary values that Debezium sends as strings, for one column or for all. By
    /// default a value with no schema must have only one reading, and one whose schema says `string`
    /// is hexadecimal.
    pub binary: Vec<(Option<String>, BinaryEncoding)>,
    /// Whether each change event is a row of its own, and changes no other.
    pub keeps_history: bool,
    /// The types of some new columns.
    pub column_types: Vec<ColumnType>,
    /// The name and the value of each column that is the same in every row and is not in the input.
    pub constants: Vec<(String, String)>,
    /// Whether to leave out a column that the table lacks, instead of failing.
    pub ignore_unknown: bool,
    /// Whether a record that has only ignored columns becomes a row of nulls, as it does in a
    /// query.
    pub allows_null_rows: bool,
    /// Whether the table's schema will evolve to fit the input. An unknown column is then skipped
    /// until it has a value from which its type can be inferred.
    pub evolve: bool,
    /// Whether the user has stated the columns' types, so that `007` in a `long` is a padded number
    /// and not a code that inference missed.
    pub are_types_stated: bool,
    /// Whether inference may choose nanosecond timestamps, which need format version 3.
    pub has_nanosecond_types: bool,
    /// The former names of the table's columns, and the names that no new column may have.
    pub column_names: Arc<ColumnNames>,
}

impl Options {
    /// Fails if one character is given two meanings.
    pub fn check(&self) -> Result<()> {
        let marks = [self.quote.and_then(|quote| quote.0), self.escape.map(|escape| escape.0)];
        if self.delimiter.is_some() && marks.contains(&self.delimiter) {
            return Err(Error::invalid("the delimiter cannot also be the quote or the escape"));
        }
        Ok(())
    }

    pub(crate) fn stated_type(&self, path: &str) -> Option<&Type> {
        self.column_types.iter().rfind(|stated| stated.column == path).map(|stated| &stated.ty)
    }

    pub(crate) fn is_null(&self, text: &[u8]) -> bool {
        self.nulls
            .iter()
            .any(|null| null.as_bytes() == text || null.as_bytes() == text.trim_ascii())
    }
}
