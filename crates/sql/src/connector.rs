//! Flink's source tables, as the sources of an ingest job.

use calve_connect::{Connector, absolute_location};
use calve_core::iceberg::spec::NestedFieldRef;
use calve_core::schema::new_schema;
use calve_core::{Error, Result};
use calve_decode::{Format, Quote};
use calve_ingest::{Ingest, InputFormat, Source, StartAt};
use datafusion::sql::sqlparser::ast::{Expr, TableFactor};

use crate::catalogs::DEFAULT_CATALOG;
use crate::error::{mistake, refusal};
use crate::query::{derived, quoted};
use crate::syntax::{Column, CreateTable, Name, Options};

/// A table that a session has declared, and that no catalog keeps.
#[derive(Clone)]
pub(crate) struct SourceTable {
    pub name: Name,
    pub columns: Vec<Column>,
    /// Where bad records go.
    pub dead_letters: Option<String>,
    /// With the sources still to be found, if there is a `path`.
    job: Ingest,
    path: Option<String>,
}

/// The files at `path`, which is local or a URL.
pub(crate) async fn files_at(path: &str, connector: &Connector) -> Result<Vec<Source>> {
    match path.split_once("://") {
        Some((scheme, _)) if scheme != "file" => {
            Source::at_url(&absolute_location(path)?, &connector.files()?).await
        }
        _ if path == "-" => Err(Error::invalid("a query cannot read stdin")),
        _ => Source::expand(&[path]),
    }
}

pub(crate) fn format_named(name: &str) -> Option<InputFormat> {
    Some(InputFormat::Text(match name {
        "csv" => Format::Csv,
        "tsv" => Format::Tsv,
        "json" => Format::Json,
        "raw" | "text" => Format::Text,
        "debezium-json" | "debezium-avro-confluent" => Format::Debezium,
        "parquet" => return Some(InputFormat::Parquet),
        "avro-confluent" => return Some(InputFormat::Avro),
        _ => return None,
    }))
}

impl SourceTable {
    pub fn new(table: CreateTable) -> Result<Self> {
        let CreateTable { name, columns, mut options, .. } = table;
        if let Some((_, at)) = table.partition_by.first() {
            return Err(refusal(*at, "PARTITIONED BY in a source table"));
        }
        if table.query.is_some() || table.location.is_some() {
            return Err(refusal(name.at(), "AS or LOCATION in a source table"));
        }
        let stored = columns.iter().filter_map(|column| match column {
            Column::Stored(field) => Some(NestedFieldRef::new(field.clone())),
            _ => None,
        });
        let (mut job, mut path, stored) = (Ingest::new(Vec::new()), None, Vec::from_iter(stored));
        if stored.is_empty() {
            return Err(mistake(name.at(), "a source table needs columns"));
        }
        job.schema = Some(new_schema(&stored)?);
        let connectors = ["kafka", "socket", "filesystem"];
        let connector = options.read("connector", "kafka, socket or filesystem", |own| {
            connectors.into_iter().find(|known| *known == own)
        })?;
        match connector {
            Some("kafka") => kafka(&mut job, &mut options)?,
            Some("socket") => {
                let address = format!("{}:{}", options.need("hostname")?, options.need("port")?);
                options.allow("byte-delimiter", &["10"])?;
                job.sources = vec![Source::Socket(address)];
            }
            _ => {
                path = Some(options.need("path")?);
                if let Some(interval) = options.duration("source.monitor-interval")? {
                    job.sources = path.take().map(Source::Watch).into_iter().collect();
                    (job.settle, job.name) =
                        (job.settle.min(interval), Some(name.last().value.clone()));
                }
            }
        }
        format(&mut job, &mut options)?;
        options.take("comment");
        let dead_letters = options.take("dead-letter");
        options.finish("the connector option")?;
        job.kafka.with_metadata =
            columns.iter().any(|column| matches!(column, Column::Metadata(..)));
        for column in &columns {
            if let Column::Metadata(name, key) = column
                && (connector != Some("kafka")
                    || !["topic", "partition", "offset", "timestamp"].contains(&&**key))
            {
                return Err(refusal(name.span.start, format!("the metadata '{key}'"))
                    .with_hint("Kafka's topic, partition, offset and timestamp can be read."));
            }
        }
        Ok(Self { name, columns, dead_letters, job, path })
    }

    /// Whether `name` means this table, with or without the qualifiers that it was given.
    pub fn is_called(&self, name: &Name) -> bool {
        let [own, given] = [&self.name, name].map(|name| format!(".{name}").to_lowercase());
        let last = format!(".{}", self.name.last().value).to_lowercase();
        own.ends_with(&given) || given == format!(".{DEFAULT_CATALOG}.default_database{last}")
    }

    /// Whether it has plain rows, and they end.
    pub fn is_bounded(&self) -> bool {
        (self.path.is_some() || self.job.until_end) && !self.has_changes()
    }

    pub fn has_changes(&self) -> bool {
        self.job.format == Some(InputFormat::Text(Format::Debezium))
    }

    pub fn is_socket(&self) -> bool {
        matches!(self.job.sources[..], [Source::Socket(_)])
    }

    pub async fn job(&self, connector: &Connector) -> Result<Ingest> {
        let mut job = self.job.clone();
        if let Some(path) = &self.path {
            job.sources = files_at(path, connector).await?;
        }
        Ok(job)
    }

    /// `raw`, which has the columns that the job reads, with the columns that were declared.
    pub fn view(&self, mut raw: TableFactor) -> Result<TableFactor> {
        if self.columns.iter().all(|column| matches!(column, Column::Stored(_))) {
            return Ok(raw);
        }
        let alias =
            if let TableFactor::Table { alias, .. } = &mut raw { alias.take() } else { None };
        let (mut items, mut values) = (Vec::new(), Vec::new());
        for (number, column) in (1..).zip(&self.columns) {
            let (name, value) = match column {
                Column::Stored(field) => (&field.name, Expr::Identifier(quoted(&field.name))),
                Column::Metadata(name, key) => {
                    (&name.value, Expr::Identifier(quoted(&format!("kafka_{key}"))))
                }
                Column::Computed(name, value) => (&name.value, Expr::clone(value)),
            };
            items.push(format!("${number} AS {}", quoted(name)));
            values.push(value);
        }
        derived(&items.join(", "), &values, raw, alias)
    }
}

fn kafka(job: &mut Ingest, options: &mut Options) -> Result<()> {
    let topics = match options.take("topic-pattern") {
        Some(pattern) => format!("^({pattern})$"),
        None => options.need("topic")?.replace(';', ","),
    };
    job.sources =
        vec![Source::Kafka { brokers: options.need("properties.bootstrap.servers")?, topics }];
    job.kafka.group = options.take("properties.group.id");
    let time = options.has("scan.startup.timestamp-millis").then_some("timestamp");
    let modes = "earliest-offset, latest-offset, group-offsets, or timestamp with 'scan.startup.timestamp-millis'";
    let start = options.read("scan.startup.mode", modes, |mode| match mode {
        "earliest-offset" => Some(StartAt::Earliest),
        "latest-offset" => Some(StartAt::Latest),
        "group-offsets" => Some(StartAt::Committed),
        other => time.filter(|own| *own == other).map(|_| StartAt::Time(0)),
    })?;
    job.kafka.start = match start {
        Some(StartAt::Time(_)) => {
            StartAt::Time(options.number("scan.startup.timestamp-millis")?.unwrap_or(0))
        }
        Some(start) => start,
        None if job.kafka.group.is_some() => StartAt::Committed,
        None => StartAt::Earliest,
    };
    let ends = options.read("scan.bounded.mode", "latest-offset or unbounded", |mode| {
        ["unbounded", "latest-offset"].iter().position(|own| *own == mode)
    })?;
    job.until_end = ends == Some(1);
    // It matters only where a group has no offset, and there Calve takes the earliest.
    let resets: &[_] =
        if job.kafka.start == StartAt::Committed { &["earliest"] } else { &["earliest", "latest"] };
    options.allow("properties.auto.offset.reset", resets)?;
    let refresh = options.duration("scan.topic-partition-discovery.interval")?;
    let refresh = refresh
        .map(|own| ("topic.metadata.refresh.interval.ms".to_owned(), own.as_millis().to_string()));
    let others = options.take_all(|key| key.starts_with("properties.")).into_iter();
    let others = others.map(|(key, value)| (key["properties.".len()..].to_owned(), value));
    job.kafka.properties = others.chain(refresh).collect();
    Ok(())
}

fn format(job: &mut Ingest, options: &mut Options) -> Result<()> {
    let lead = if options.has("value.format") { "value." } else { "" };
    let all = "csv, json, raw, parquet, avro-confluent, debezium-json or debezium-avro-confluent";
    let found = options
        .read(&format!("{lead}format"), all, |name| Some((name.to_owned(), format_named(name)?)))?;
    let (name, format) = found.ok_or_else(|| Error::invalid("the option 'format' is missing"))?;
    let key = |option: &str| format!("{lead}{name}.{option}");
    job.format = Some(format);
    job.options.truncate_times = options.flag("truncate-times")?.unwrap_or(false);
    if options.flag(&key("ignore-parse-errors"))? == Some(true) {
        return Err(refusal(
            options.at(&key("ignore-parse-errors")),
            format!("'{}'='true'", key("ignore-parse-errors")),
        )
        .with_hint(
            "No record is dropped unseen. Give 'dead-letter'='TABLE' to set bad ones aside.",
        ));
    }
    match name.as_str() {
        "csv" | "tsv" => {
            job.options.header = Some(false);
            let delimiter = options.take(&key("field-delimiter"));
            job.options.delimiter = match delimiter.as_deref().map(str::as_bytes) {
                None => (name == "csv").then_some(b','),
                Some(b"\\t") => Some(b'\t'),
                Some([byte]) if !b"\"\r\n".contains(byte) => Some(*byte),
                Some(_) => {
                    return Err(mistake(
                        options.at(&key("field-delimiter")),
                        "a delimiter is one ASCII character",
                    ));
                }
            };
            job.options.nulls.extend(options.take(&key("null-literal")));
            let mark = "one punctuation mark";
            job.options.quote =
                options.read(&key("quote-character"), mark, |text| text.parse().ok())?;
            if options.flag(&key("disable-quote-character"))? == Some(true) {
                job.options.quote = Some(Quote::NONE);
            }
            job.options.escape =
                options.read(&key("escape-character"), mark, |text| text.parse().ok())?;
            let has_comments = options.flag(&key("allow-comments"))?;
            job.options.comment = has_comments.map(|has| if has { "#" } else { "" }.to_owned());
            return Ok(());
        }
        "json" | "debezium-json" => {
            options.allow(&key("fail-on-missing-field"), &["false"])?;
            options.allow(&key("timestamp-format.standard"), &["sql", "iso-8601"])?;
            if name != "json" {
                options.flag(&key("schema-include"))?;
            }
        }
        "avro-confluent" | "debezium-avro-confluent" => {
            job.kafka.schema_registry = Some(options.need(&key("url"))?)
        }
        "raw" => options.allow(&key("charset"), &["utf-8"])?,
        _ => {}
    }
    // As in Flink, a table declares only the fields that it wants.
    job.options.ignore_unknown = true;
    job.options.allows_null_rows = true;
    Ok(())
}
