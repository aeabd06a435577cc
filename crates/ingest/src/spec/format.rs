//! The choice of a format, and the options by which records become rows.

use std::path::PathBuf;
use std::str::FromStr;

use calve_core::iceberg::spec::Schema;
use calve_core::{Error, Result};
use calve_decode::{
    BinaryEncoding, ColumnType, DecimalEncoding, DecimalSeparator, Escape, Format, Options, Quote,
    TimeFormat, TimeUnit, TimeZone,
};

/// The format of a source's bytes.
#[derive(Clone)]
#[non_exhaustive]
pub enum FormatSpec {
    /// The format that each file's name or first bytes show. Messages are then JSON, and a socket
    /// carries lines of text. The options apply to the files that are CSV.
    Detect(CsvOptions),
    /// Values that are delimited by commas, semicolons, tabs or bars, whichever the input shows.
    Csv(CsvOptions),
    /// Values that are delimited by tabs.
    Tsv(CsvOptions),
    /// JSON objects: one to a line, pretty-printed, or in an array.
    Json,
    /// Lines of text, as one column named `value`.
    Text,
    /// Apache Parquet files.
    Parquet,
    /// Avro messages in Confluent's framing. This needs the crate's `kafka` feature.
    Avro(RegistrySpec),
    /// Protobuf messages.
    Protobuf(ProtobufSpec),
    /// JSON messages whose JSON Schemas, and the schemas of whose keys, are in a registry.
    JsonSchema(RegistrySpec),
    /// Debezium's change events.
    Debezium(DebeziumOptions),
}

/// Where the definition of Protobuf messages is.
#[derive(Clone)]
#[non_exhaustive]
pub enum ProtobufSpec {
    /// The messages have Confluent's framing. This needs the crate's `kafka` feature.
    Registry(RegistrySpec),
    /// The messages are bare.
    File {
        /// A file whose name ends in `.proto`, or else a descriptor set.
        path: PathBuf,
        /// The message's name. It may be left out if the file has only one.
        message: Option<String>,
    },
}

impl Default for FormatSpec {
    fn default() -> Self {
        Self::Detect(CsvOptions::default())
    }
}

/// The dialect of CSV or TSV. By default the input shows it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CsvOptions {
    /// Whether a file starts with a header. By default it does, and a header that looks like data
    /// is an error. Messages have no header.
    pub header: Option<bool>,
    /// The delimiter.
    pub delimiter: Option<u8>,
    /// The quote. By default it is `"`, and input that may be quoted otherwise is refused.
    pub quote: Option<Quote>,
    /// The escape character. By default there is none, and a quote inside quotes is doubled.
    pub escape: Option<Escape>,
    /// The prefix of comment lines. An empty prefix says that there are no comments. By default a
    /// line that looks like a comment is refused.
    pub comment: Option<String>,
}

/// How to read Debezium's change events.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct DebeziumOptions {
    /// The registry of the events' schemas. Without one, the events are JSON.
    pub registry: Option<RegistrySpec>,
    /// The units of times in events that have no schema.
    pub time_units: Vec<TimeUnit>,
    /// The encoding of decimals in events that have no schema. By default a value must have only
    /// one reading.
    pub decimals: Option<DecimalEncoding>,
    /// The scale in the source of each decimal column whose events do not state it.
    pub scales: Vec<(String, i32)>,
    /// The encoding of binary values that are sent as strings, for one column or for all.
    pub binary: Vec<(Option<String>, BinaryEncoding)>,
}

/// A Confluent-style schema registry. It has no `Debug`, because it may hold secrets.
#[derive(Clone)]
#[non_exhaustive]
pub struct RegistrySpec {
    /// The registry's `http://` or `https://` URL.
    pub url: String,
    /// The client's settings, as Confluent's clients call them, such as `basic.auth.user.info`.
    pub properties: Vec<(String, String)>,
}

impl RegistrySpec {
    /// The registry at `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), properties: Vec::new() }
    }
}

/// How records of any format become rows. The defaults suit most inputs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RecordOptions {
    /// The table's columns. By default they are the existing table's, or else they are inferred.
    /// With a transform they are the source's columns, and by default they are inferred.
    pub schema: Option<Schema>,
    /// The types of some columns, in place of those that are inferred or that the input declares.
    pub column_types: Vec<ColumnType>,
    /// What to do with a column that the table lacks.
    pub unknown_columns: UnknownColumns,
    /// Columns that the input does not hold, each with its value for every row.
    pub constants: Vec<(String, String)>,
    /// The encoding of text. The default is UTF-8, or what a byte order mark says.
    pub encoding: Option<Encoding>,
    /// How many lines to skip at the start of each file or connection.
    pub skip_rows: u64,
    /// Texts that mean null, besides an empty CSV field.
    pub nulls: Vec<String>,
    /// Ways of writing dates and times, which are tried in order before ISO 8601.
    pub time_formats: Vec<TimeFormat>,
    /// The zone of times that have no offset. The default is UTC.
    pub timezone: Option<TimeZone>,
    /// Whether to drop the digits of a time that its column cannot hold, instead of failing.
    pub truncate_times: bool,
    /// How numbers are written. By default they have a point, and no grouping.
    pub decimal_separator: Option<DecimalSeparator>,
}

/// What a job does with a column that the input has and the table lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum UnknownColumns {
    /// Rejects the record.
    #[default]
    Reject,
    /// Leaves the column out. A record that has no known column is still rejected.
    Ignore,
    /// Leaves the column out, as a query does. A record that has no known column is a row of nulls.
    Project,
    /// Adds the column to the table, and widens the table's types as Iceberg allows.
    Evolve {
        /// How many fields one run may add. It guards against keys that are really data.
        max_new_columns: usize,
    },
}

impl UnknownColumns {
    /// Evolves the table by at most 100 new fields in one run.
    pub const EVOLVE: Self = Self::Evolve { max_new_columns: 100 };
}

/// A character encoding, by any of its usual names, such as `latin1`, `utf-16le` or `shift_jis`.
#[derive(Clone, Copy, Debug)]
pub struct Encoding(pub(crate) &'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = encoding_rs::Encoding::for_label_no_replacement(name.as_bytes());
        found.map(Self).ok_or_else(|| {
            Error::invalid(
                "use a name such as utf-8, utf-16le, latin1, windows-1252, gbk or shift_jis",
            )
        })
    }
}

impl FormatSpec {
    /// The text format, if the spec names one.
    pub(crate) fn text_format(&self) -> Option<Format> {
        match self {
            Self::Csv(_) => Some(Format::Csv),
            Self::Tsv(_) => Some(Format::Tsv),
            Self::Json | Self::JsonSchema(_) => Some(Format::Json),
            Self::Text => Some(Format::Text),
            Self::Debezium(_) => Some(Format::Debezium),
            Self::Detect(_) | Self::Parquet | Self::Avro(_) | Self::Protobuf(_) => None,
        }
    }

    /// The schema registry, if the format has one.
    pub(crate) fn registry(&self) -> Option<&RegistrySpec> {
        match self {
            Self::Avro(registry)
            | Self::JsonSchema(registry)
            | Self::Protobuf(ProtobufSpec::Registry(registry)) => Some(registry),
            Self::Debezium(debezium) => debezium.registry.as_ref(),
            _ => None,
        }
    }

    /// Whether the records are change events, which delete rows as well as adding them.
    pub fn has_changes(&self) -> bool {
        matches!(self, Self::Debezium(_))
    }

    /// The options of this format and of `records`, as the decoders take them.
    pub(crate) fn decode_options(&self, records: &RecordOptions) -> Options {
        let mut options = Options::default();
        match self.clone() {
            Self::Detect(csv) | Self::Csv(csv) | Self::Tsv(csv) => {
                options.header = csv.header;
                options.delimiter = csv.delimiter;
                options.quote = csv.quote;
                options.escape = csv.escape;
                options.comment = csv.comment;
            }
            Self::Debezium(debezium) => {
                options.time_units = debezium.time_units;
                options.decimals = debezium.decimals;
                options.scales = debezium.scales;
                options.binary = debezium.binary;
            }
            _ => {}
        }
        options.constants.clone_from(&records.constants);
        options.column_types.clone_from(&records.column_types);
        options.skip_rows = records.skip_rows;
        options.nulls.clone_from(&records.nulls);
        options.time_formats.clone_from(&records.time_formats);
        options.timezone = records.timezone;
        options.truncate_times = records.truncate_times;
        options.decimal_separator = records.decimal_separator;
        options.are_types_stated = records.schema.is_some();
        let unknown = records.unknown_columns;
        options.ignore_unknown =
            matches!(unknown, UnknownColumns::Ignore | UnknownColumns::Project);
        options.allows_null_rows = unknown == UnknownColumns::Project;
        options.evolve = matches!(unknown, UnknownColumns::Evolve { .. });
        options
    }
}
