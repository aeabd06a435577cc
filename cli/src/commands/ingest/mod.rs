//! `calve ingest`.

mod display;
mod stream;

use std::sync::Arc;
use std::time::Instant;

use calve_connect::{Connector, absolute_location};
use calve_core::{Error, Result};
use calve_decode::{
    DecimalEncoding, DecimalSeparator, Escape, Format, Options, Quote, TimeFormat, TimeUnit,
    TimeZone,
};
use calve_ingest::{Encoding, InputFormat, Mode, Source};
pub use display::Display;
use display::summary;
use stream::StreamOptions;

use crate::args::{Global, TableOptions, key_value};
use crate::signals;
use crate::terminal;

/// Load files, stdin, a socket or Kafka into a table, and create the table if it is missing
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  calve ingest events.csv warehouse/db/events --partition-by loc\n  tail -f app.jsonl | calve ingest - warehouse/db/log --format json --commit-every 2s\n  calve ingest kafka://localhost:9092/people warehouse/db/people --format json"
)]
pub struct Ingest {
    /// Files, folders or globs, also of gzip or zstd; - for stdin; tcp://HOST:PORT; or
    /// kafka://BROKERS/TOPICS
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<String>,
    /// The table to write to
    table: String,
    /// What the rows do to those that the table has [default: append; upsert for Debezium, or with
    /// the table's property write.upsert.enabled]
    #[arg(long)]
    mode: Option<ModeName>,
    /// Let an overwrite have no rows
    #[arg(long)]
    allow_empty: bool,
    /// The branch to write to. A new one starts from main
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Reshape the rows with a query, as in "select id, upper(name) as name from source where id > 0".
    /// --schema then describes the source
    #[cfg(feature = "sql")]
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    select: Option<String>,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    options: TableOptions,
    #[command(flatten)]
    stream: StreamOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The input")]
struct InputOptions {
    /// The format [default: by each source's name, or else its first bytes]
    #[arg(long)]
    format: Option<FormatName>,
    /// The CSV has no header: its fields go to the columns in order
    #[arg(long)]
    no_header: bool,
    /// The first line is the header, even if it looks like data, and no row is units or totals
    #[arg(long, conflicts_with = "no_header")]
    header: bool,
    /// The CSV delimiter: one character, or tab [default: as the input shows]
    #[arg(long, value_name = "C", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// The character that encloses a CSV value, or none if quotes are ordinary text [default: "]
    #[arg(long, value_name = "C|none")]
    quote: Option<Quote>,
    /// The character that escapes a quote, a delimiter or a line end in CSV, such as a backslash
    #[arg(long, value_name = "C")]
    escape: Option<Escape>,
    /// Skip the CSV lines that start with this text. An empty prefix says that no line is a comment
    #[arg(long, value_name = "PREFIX", allow_hyphen_values = true)]
    comment: Option<String>,
    /// The character encoding [default: UTF-8, or what a byte order mark says]
    #[arg(long, value_name = "NAME")]
    encoding: Option<Encoding>,
    /// Text that means null, besides an empty field. May be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,
    /// Skip this many lines at the start of each source
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip_rows: u64,
    /// How dates and times are written: a pattern such as '%d/%m/%Y %H:%M', or epoch-s, epoch-ms,
    /// epoch-us or epoch-ns. May be repeated
    #[arg(long, value_name = "PATTERN")]
    time_format: Vec<TimeFormat>,
    /// The zone of times that give no offset, as in Europe/Oslo [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<TimeZone>,
    /// Drop the digits of a time that its column cannot hold, such as nanoseconds
    #[arg(long)]
    truncate_times: bool,
    /// The sign before a number's fraction. The other sign may then group thousands
    #[arg(long, value_name = ".|,", value_parser = decimal_separator)]
    decimal_separator: Option<DecimalSeparator>,
    /// The unit of times in Debezium events with no schema: s, ms, us or ns. May be repeated
    #[arg(long, value_name = "[COLUMN=]UNIT")]
    time_unit: Vec<TimeUnit>,
    /// How Debezium events with no schema write decimals [default: as each value shows]
    #[arg(long, value_name = "ENCODING")]
    decimals: Option<DecimalsName>,
    /// Give a column this value in every row. May be repeated
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = key_value)]
    set: Vec<(String, String)>,
    /// Leave out columns that the table lacks
    #[arg(long)]
    ignore_unknown: bool,
    /// Add the columns that the table lacks, and widen its types as Iceberg allows
    #[arg(long)]
    evolve: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    Csv,
    Tsv,
    /// JSON Lines, an array of objects, or pretty-printed objects
    #[value(alias = "jsonl", alias = "ndjson")]
    Json,
    /// Lines, as one column named `value`
    Text,
    Parquet,
    /// Kafka messages, with --schema-registry
    Avro,
    /// Change events in JSON, or with --schema-registry in Avro
    Debezium,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DecimalsName {
    Base64,
    String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ModeName {
    /// Join them
    Append,
    /// Replace them all
    Overwrite,
    /// Replace those of their own partitions
    OverwritePartitions,
    /// Replace those with the same key
    Upsert,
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

impl InputOptions {
    fn apply(self, job: &mut calve_ingest::Ingest) {
        job.encoding = self.encoding;
        job.format = self.format.map(|name| match name {
            FormatName::Csv => InputFormat::Text(Format::Csv),
            FormatName::Tsv => InputFormat::Text(Format::Tsv),
            FormatName::Json => InputFormat::Text(Format::Json),
            FormatName::Text => InputFormat::Text(Format::Text),
            FormatName::Parquet => InputFormat::Parquet,
            FormatName::Avro => InputFormat::Avro,
            FormatName::Debezium => InputFormat::Text(Format::Debezium),
        });
        let options: &mut Options = &mut job.options;
        options.header = (self.header || self.no_header).then_some(self.header);
        options.delimiter = self.delimiter;
        options.quote = self.quote;
        options.escape = self.escape;
        options.comment = self.comment;
        options.nulls = self.null;
        options.skip_rows = self.skip_rows;
        options.time_formats = self.time_format;
        options.timezone = self.timezone;
        options.truncate_times = self.truncate_times;
        options.decimal_separator = self.decimal_separator;
        options.time_units = self.time_unit;
        options.decimals = self.decimals.map(|name| match name {
            DecimalsName::Base64 => DecimalEncoding::Base64,
            DecimalsName::String => DecimalEncoding::String,
        });
        options.constants = self.set;
        options.ignore_unknown = self.ignore_unknown;
        options.evolve = self.evolve;
    }
}

/// The sources that `patterns` stand for, in order and each once.
async fn sources(patterns: &[String], is_job: bool, connector: &Connector) -> Result<Vec<Source>> {
    let is_stored = |pattern: &String| {
        pattern
            .split_once("://")
            .is_some_and(|(scheme, _)| !matches!(scheme, "file" | "tcp" | "kafka"))
    };
    let (stored, others): (Vec<_>, Vec<_>) =
        patterns.iter().partition(|pattern| is_stored(pattern));
    if stored.is_empty() {
        return if is_job { Source::expand_for_job(patterns) } else { Source::expand(patterns) };
    }
    if let Some(other) = others.first() {
        return Err(Error::invalid(format!("{other} cannot be loaded together with a URL")));
    }
    let (files, mut all, mut seen) =
        (connector.files()?, Vec::new(), std::collections::HashSet::new());
    for url in stored {
        let found = Source::at_url(&absolute_location(url)?, &files).await?;
        all.extend(found.into_iter().filter(|source| seen.insert(source.to_string())));
    }
    Ok(all)
}

impl Ingest {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (started, context) = (Instant::now(), global.context()?);
        let address = global.address(&self.table, &context)?;
        let sources = if self.stream.watch {
            self.sources.into_iter().map(Source::Watch).collect()
        } else {
            sources(&self.sources, self.stream.job.is_some(), &global.connector(&context)).await?
        };
        let mut job = calve_ingest::Ingest::new(sources);
        self.stream.apply(&mut job, global, &context)?;
        job.schema = self.options.schema()?;
        #[cfg(feature = "sql")]
        if let Some(sql) = &self.select {
            job.transform =
                Some(Arc::new(calve_sql::Select::new(sql).map_err(|e| e.at("--select"))?));
        }
        job.definition = self.options.definition()?;
        job.mode = self.mode.map(|name| match name {
            ModeName::Append => Mode::Append,
            ModeName::Overwrite => Mode::Overwrite,
            ModeName::OverwritePartitions => Mode::OverwritePartitions,
            ModeName::Upsert => Mode::Upsert,
        });
        (job.allow_empty, job.branch) = (self.allow_empty, self.branch);
        self.input.apply(&mut job);
        let stop = job.stop.clone();
        signals::on_signal(move || stop.request())?;
        let display = Arc::new(Display::new(job.interval().is_some()));
        let listener = display.clone();
        job.on_event(move |event| listener.show(event));

        let result = job.run(address.catalog.clone(), address.name.clone(), &context).await;
        display.finish();
        let report = result.map_err(|error| {
            address.remove_empty_folders();
            display.with_outcome(error)
        })?;
        terminal::say(&summary(&report, Some(started.elapsed())));
        Ok(())
    }
}
