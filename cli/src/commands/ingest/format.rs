//! The flags of `calve ingest` that say how records become rows.

use std::path::PathBuf;

use calve_core::{Error, Result};
use calve_ingest::{
    BinaryEncoding, ColumnType, CsvOptions, DebeziumOptions, DecimalEncoding, DecimalSeparator,
    Encoding, Escape, FormatSpec, ProtobufSpec, Quote, RecordOptions, RegistrySpec, SourceSpec,
    TimeFormat, TimeUnit, TimeZone, UnknownColumns,
};

use super::check_flags;
use crate::args::key_value;

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct FormatFlags {
    /// The format of the input [default: what each file's name or first bytes show; json for Kafka;
    /// text for a socket]
    #[arg(long)]
    format: Option<FormatName>,
    /// The .proto file or the descriptor set that defines bare Protobuf messages
    #[arg(long, value_name = "FILE")]
    proto: Option<PathBuf>,
    /// The name of the message in --proto [default: the file's only message]
    #[arg(long, value_name = "NAME", requires = "proto")]
    message: Option<String>,
    /// Give a new column this type, whatever the input shows. May be repeated
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = column_type)]
    types: Vec<ColumnType>,
    /// The character encoding [default: UTF-8, or what a byte order mark says]
    #[arg(long, value_name = "NAME")]
    encoding: Option<Encoding>,
    /// Skip this many lines at the start of each file
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip_rows: u64,
    /// Give a column this value in every row. May be repeated
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = key_value)]
    set: Vec<(String, String)>,
    /// Leave out the columns that the table lacks
    #[arg(long)]
    ignore_unknown: bool,
    /// Add the columns that the table lacks, and widen its types as Iceberg allows
    #[arg(long)]
    evolve: bool,
    /// Stop if --evolve would add more than this many columns in one run [default: 100]
    #[arg(long, value_name = "N", requires = "evolve")]
    max_new_columns: Option<usize>,
    #[command(flatten)]
    csv: CsvFlags,
    #[command(flatten)]
    values: ValueFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "CSV")]
struct CsvFlags {
    /// Read the first line as data. The fields then go to the columns in order
    #[arg(long)]
    no_header: bool,
    /// Read the first line as the header, and every other line as data, whatever they look like
    #[arg(long, conflicts_with = "no_header")]
    header: bool,
    /// The delimiter: one character, or tab [default: what the input shows]
    #[arg(long, value_name = "C", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// The character that encloses a value, or none if quotes are ordinary text [default: "]
    #[arg(long, value_name = "C|none")]
    quote: Option<Quote>,
    /// The character that escapes a quote, a delimiter or a line end, such as a backslash
    #[arg(long, value_name = "C")]
    escape: Option<Escape>,
    /// Skip the lines that start with this text. An empty prefix says that no line is a comment
    #[arg(long, value_name = "PREFIX", allow_hyphen_values = true)]
    comment: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Values")]
struct ValueFlags {
    /// Read this text as null, as an empty field is. May be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,
    /// How dates and times are written: a pattern such as '%d/%m/%Y %H:%M', or epoch-s, epoch-ms,
    /// epoch-us or epoch-ns. May be repeated
    #[arg(long, value_name = "PATTERN", value_parser = time_format)]
    time_format: Vec<TimeFormat>,
    /// The zone of times that have no offset, such as Europe/Oslo [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<TimeZone>,
    /// Drop the digits of a time that its column cannot hold, such as nanoseconds
    #[arg(long)]
    truncate_times: bool,
    /// The sign before a number's fraction. The other sign may then group thousands
    #[arg(long, value_name = ".|,", value_parser = decimal_separator)]
    decimal_separator: Option<DecimalSeparator>,
    /// The unit of times in Debezium events that have no schema: s, ms, us or ns. May be repeated
    #[arg(long, value_name = "[COLUMN=]UNIT")]
    time_unit: Vec<TimeUnit>,
    /// The encoding of decimals in Debezium events that have no schema [default: what each value
    /// shows]
    #[arg(long, value_name = "ENCODING")]
    decimals: Option<DecimalsName>,
    /// The scale that a decimal column has in the source, if Debezium's events do not say. May be
    /// repeated
    #[arg(long, value_name = "COLUMN=N", value_parser = scale)]
    scale: Vec<(String, i32)>,
    /// The encoding of binary values that Debezium sends as strings: base64 or hex. May be repeated
    /// [default: what each value shows]
    #[arg(long, value_name = "[COLUMN=]ENCODING", value_parser = binary)]
    binary: Vec<(Option<String>, BinaryEncoding)>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum FormatName {
    /// Values that are delimited by commas, semicolons, tabs or bars
    Csv,
    /// Values that are delimited by tabs
    Tsv,
    /// JSON Lines, an array of objects, or pretty-printed objects
    #[value(alias = "jsonl", alias = "ndjson")]
    Json,
    /// Lines of text, as one column named `value`
    Text,
    /// Apache Parquet files
    Parquet,
    /// Kafka messages in Avro. This needs --schema-registry
    Avro,
    /// Kafka messages in Protobuf. This needs --schema-registry or --proto
    Protobuf,
    /// Debezium's change events, in JSON or, with --schema-registry, in the registry's formats
    Debezium,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DecimalsName {
    Base64,
    String,
}

fn column_type(text: &str) -> Result<ColumnType> {
    text.parse()
}

fn binary(text: &str) -> Result<(Option<String>, BinaryEncoding), &'static str> {
    let (column, name) =
        text.rsplit_once('=').map_or((None, text), |(a, b)| (Some(a.to_owned()), b));
    match name {
        "base64" => Ok((column, BinaryEncoding::Base64)),
        "hex" => Ok((column, BinaryEncoding::Hex)),
        _ => Err("expected base64 or hex"),
    }
}

fn scale(text: &str) -> Result<(String, i32), &'static str> {
    let parts = text
        .rsplit_once('=')
        .and_then(|(column, scale)| Some((column.to_owned(), scale.parse().ok()?)));
    parts.ok_or("write COLUMN=N, such as price=2")
}

fn time_format(text: &str) -> Result<TimeFormat> {
    text.parse().map_err(|error: Error| error.spelled(crate::spelling::as_flag))
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => {
            Err("it must be one ASCII character other than a quote or a line end, or the word tab")
        }
    }
}

fn decimal_separator(text: &str) -> Result<DecimalSeparator, &'static str> {
    match text {
        "." => Ok(DecimalSeparator::Point),
        "," => Ok(DecimalSeparator::Comma),
        _ => Err("it must be . or ,"),
    }
}

impl FormatFlags {
    /// The format of `source`, whose schemas may be in `registry`.
    pub fn spec(&self, source: &SourceSpec, registry: Option<RegistrySpec>) -> Result<FormatSpec> {
        use FormatName::{Avro, Csv, Debezium, Json, Parquet, Protobuf, Text, Tsv};
        let (csv, values) = (&self.csv, &self.values);
        let default = match source {
            _ if self.proto.is_some() => Some(Protobuf),
            _ if registry.is_some() => Some(Avro),
            SourceSpec::Kafka(_) => Some(Json),
            SourceSpec::Socket(_) => Some(Text),
            _ => None,
        };
        let name = self.format.or(default);
        let has_dialect = csv.quote.is_some() || csv.escape.is_some() || csv.comment.is_some();
        check_flags([
            (
                registry.is_some() && !matches!(name, Some(Avro | Protobuf | Json | Debezium)),
                "--schema-registry is for --format avro, protobuf, json or debezium",
            ),
            (self.proto.is_some() && name != Some(Protobuf), "--proto is for --format protobuf"),
            (
                self.proto.is_some() && registry.is_some(),
                "--proto is for bare messages, and --schema-registry for framed ones: pass only one",
            ),
            (
                name != Some(Debezium) && !(values.binary.is_empty() && values.scale.is_empty()),
                "--scale and --binary are for --format debezium",
            ),
            (
                csv.header && matches!(source, SourceSpec::Kafka(_)),
                "Kafka messages are UTF-8, and have no header or rows to skip",
            ),
            (
                has_dialect && !matches!(name, None | Some(Csv | Tsv)),
                "--quote, --escape and --comment are for CSV and TSV",
            ),
            (
                name != Some(Debezium)
                    && (values.decimals.is_some() || !values.time_unit.is_empty()),
                "--time-unit and --decimals are for --format debezium",
            ),
        ])?;
        Ok(match name {
            None => FormatSpec::Detect(csv.options()),
            Some(Csv) => FormatSpec::Csv(csv.options()),
            Some(Tsv) => FormatSpec::Tsv(csv.options()),
            Some(Json) => registry.map_or(FormatSpec::Json, FormatSpec::JsonSchema),
            Some(Protobuf) => {
                let file = self
                    .proto
                    .clone()
                    .map(|path| ProtobufSpec::File { path, message: self.message.clone() });
                FormatSpec::Protobuf(file.or(registry.map(ProtobufSpec::Registry)).ok_or_else(|| {
                    Error::invalid("--format protobuf is for Kafka, and needs --schema-registry or --proto")
                })?)
            }
            Some(Text) => FormatSpec::Text,
            Some(Parquet) => FormatSpec::Parquet,
            Some(Avro) => FormatSpec::Avro(registry.ok_or_else(|| {
                Error::invalid("--format avro is for Kafka, and needs --schema-registry")
            })?),
            Some(Debezium) => {
                let mut options = DebeziumOptions::default();
                options.registry = registry;
                options.time_units.clone_from(&values.time_unit);
                options.decimals = values.decimals.map(|name| match name {
                    DecimalsName::Base64 => DecimalEncoding::Base64,
                    DecimalsName::String => DecimalEncoding::String,
                });
                options.scales.clone_from(&values.scale);
                options.binary.clone_from(&values.binary);
                FormatSpec::Debezium(options)
            }
        })
    }

    pub fn record_options(self) -> Result<RecordOptions> {
        check_flags([(
            self.evolve && self.ignore_unknown,
            "--evolve adds unknown columns, and --ignore-unknown leaves them out: pass only one",
        )])?;
        let mut options = RecordOptions::default();
        options.unknown_columns = match self.max_new_columns {
            Some(max_new_columns) => UnknownColumns::Evolve { max_new_columns },
            None if self.evolve => UnknownColumns::EVOLVE,
            None if self.ignore_unknown => UnknownColumns::Ignore,
            None => UnknownColumns::Reject,
        };
        options.constants = self.set;
        options.column_types = self.types;
        options.encoding = self.encoding;
        options.skip_rows = self.skip_rows;
        options.nulls = self.values.null;
        options.time_formats = self.values.time_format;
        options.timezone = self.values.timezone;
        options.truncate_times = self.values.truncate_times;
        options.decimal_separator = self.values.decimal_separator;
        Ok(options)
    }
}

impl CsvFlags {
    fn options(&self) -> CsvOptions {
        let mut options = CsvOptions::default();
        options.header = (self.header || self.no_header).then_some(self.header);
        options.delimiter = self.delimiter;
        options.quote = self.quote;
        options.escape = self.escape;
        options.comment.clone_from(&self.comment);
        options
    }
}
