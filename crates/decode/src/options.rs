//! How to read an input.

use std::str::FromStr;
use std::sync::Arc;

use calve_core::evolve::ColumnNames;
use calve_core::{Error, ErrorKind, Result, Setting, message};
use chrono::format::{Item, StrftimeItems};

/// A format of text input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Delimited by commas, semicolons, tabs or bars, whichever the input shows.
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

/// How Debezium's events write a decimal as a string, where they have no schema to say so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalEncoding {
    /// The unscaled value in base64, at the scale of the table's column.
    Base64,
    /// Its digits.
    String,
}

/// The unit in which Debezium's events count times, where they have no schema to say so: `s`, `ms`,
/// `us` or `ns`, after `COLUMN=` if it is for one column.
#[derive(Clone, Debug)]
pub struct TimeUnit {
    pub(crate) column: Option<String>,
    /// The unit is ten to this power nanoseconds.
    pub(crate) power: u32,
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

/// The punctuation mark that makes an ordinary character of a quote, a delimiter or a line end
/// after it.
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
        // chrono would skip the name, and the time would be taken for UTC.
        if text.replace("%%", "").contains("%Z") {
            return Err(Error::described(
                ErrorKind::InvalidArgument,
                message![
                    "%Z is a name such as CST, which can mean several zones; use %z for an offset, or write the name in the pattern and pass ",
                    Setting::TimeZone
                ],
            ));
        }
        // `%f` is written after a point by nearly everyone, and chrono alone reads it as nanoseconds.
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
    /// Whether CSV starts with a header. By default it does, unless that looks like data, which is
    /// then an error.
    pub header: Option<bool>,
    /// The CSV delimiter. By default the input shows it.
    pub delimiter: Option<u8>,
    /// The CSV quote. By default it is `"`, and input that may be quoted otherwise is refused.
    pub quote: Option<Quote>,
    /// The CSV escape character. By default there is none, and a quote inside quotes is doubled.
    pub escape: Option<Escape>,
    /// What the CSV lines that are comments start with. An empty prefix says that there are none.
    /// By default a line that looks like a comment is refused.
    pub comment: Option<String>,
    /// Texts that mean null, besides an empty CSV field.
    pub nulls: Vec<String>,
    /// How many lines to skip at the start of each input.
    pub skip_rows: u64,
    /// Ways of writing dates and times, tried in order before ISO 8601.
    pub time_formats: Vec<TimeFormat>,
    /// The zone of times that give no offset. The default is UTC.
    pub timezone: Option<TimeZone>,
    /// Whether to drop the digits of a time that its column cannot hold, instead of failing.
    pub truncate_times: bool,
    /// How numbers are written. By default with a point, and no grouping.
    pub decimal_separator: Option<DecimalSeparator>,
    /// The units of times in Debezium's events that have no schema.
    pub time_units: Vec<TimeUnit>,
    /// How those events write decimals. By default a value must have only one reading.
    pub decimals: Option<DecimalEncoding>,
    /// Columns that have one value in every row, which the input does not hold.
    pub constants: Vec<(String, String)>,
    /// Whether to leave out a column that the table lacks, instead of failing.
    pub ignore_unknown: bool,
    /// Whether a record that has only such columns is then a row of nulls, as it is in a query.
    pub allows_null_rows: bool,
    /// Whether the table will grow to fit. An unknown column is then passed over until it has a
    /// value, from which its type can be inferred.
    pub evolve: bool,
    /// Whether the user has stated the columns' types, so that `007` in a `long` is a padded number
    /// and not a code that inference missed.
    pub are_types_stated: bool,
    /// Whether inference may choose the timestamps of nanoseconds, which need format version 3.
    pub has_nanosecond_types: bool,
    /// The names that the table's columns once had, and those that no new column may have.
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

    pub(crate) fn is_null(&self, text: &[u8]) -> bool {
        self.nulls
            .iter()
            .any(|null| null.as_bytes() == text || null.as_bytes() == text.trim_ascii())
    }
}
