//! Flink's source tables, as the sources of an ingest job.

mod format;

use calve_connect::{Connector, absolute_location};
use calve_core::iceberg::spec::{NestedFieldRef, Schema};
use calve_core::schema::new_schema;
use calve_core::syntax::parse_schema;
use calve_core::{Error, Result};
use calve_ingest::{
    FolderFiles, FolderSpec, FormatSpec, InputFile, KafkaSpec, RecordOptions, SocketSpec,
    SourceRows, SourceSpec, StartAt,
};
use calve_table::Context;
use datafusion::sql::sqlparser::ast::{Expr, TableFactor};
pub(crate) use format::parse_format_name;
use format::parse_format_options;

use crate::catalogs::DEFAULT_CATALOG;
use crate::error::{mistake, refusal};
use crate::query::{derived, quoted};
use crate::syntax::{Column, CreateTable, Name, Options};

/// A table that a session has declared, and that no catalog keeps.
#[derive(Clone)]
pub(crate) struct SourceTable {
    pub name: Name,
    pub columns: Vec<Column>,
    /// The name of the table that keeps rejected records.
    pub dead_letters: Option<String>,
    pub format: FormatSpec,
    pub records: RecordOptions,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    /// Files, which each statement lists anew.
    Path(String),
    Stream(SourceSpec),
}

/// Lists the files at `path`, which is local or a URL.
pub(crate) async fn list_files(path: &str, connector: &Connector) -> Result<SourceSpec> {
    let files = match path.split_once("://") {
        Some((scheme, _)) if scheme != "file" => {
            InputFile::at_url(&absolute_location(path)?, &connector.files()?).await
        }
        _ if path == "-" => Err(Error::invalid("a query cannot read stdin")),
        _ => InputFile::expand(&[path]),
    };
    files.map(SourceSpec::Files)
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
        let mut stored = Vec::from_iter(columns.iter().filter_map(|column| match column {
            Column::Stored(field) => Some(NestedFieldRef::new(field.clone())),
            _ => None,
        }));
        if stored.is_empty() {
            return Err(mistake(name.at(), "a source table needs columns"));
        }
        if columns
            .iter()
            .any(|column| matches!(column, Column::Metadata(_, key) if key == "headers"))
        {
            stored.extend_from_slice(
                parse_schema("kafka_headers map<string, binary>")?.as_struct().fields(),
            );
        }
        let mut records = RecordOptions::default();
        records.schema = Some(new_schema(&stored)?);
        let connectors = ["kafka", "socket", "filesystem"];
        let connector = options.read("connector", "kafka, socket or filesystem", |given| {
            connectors.into_iter().find(|known| *known == given)
        })?;
        let origin = match connector {
            Some("kafka") => {
                let mut spec = parse_kafka_options(&mut options)?;
                spec.with_metadata =
                    columns.iter().any(|column| matches!(column, Column::Metadata(..)));
                Origin::Stream(SourceSpec::Kafka(spec))
            }
            Some("socket") => {
                let address = format!("{}:{}", options.need("hostname")?, options.need("port")?);
                options.allow("byte-delimiter", &["10"])?;
                Origin::Stream(SourceSpec::Socket(SocketSpec::new(address)))
            }
            _ => parse_filesystem_options(&mut options)?,
        };
        let format = parse_format_options(&origin, &mut records, &mut options)?;
        options.take("comment");
        let dead_letters = options.take("dead-letter");
        options.finish("the connector option")?;
        for column in &columns {
            if let Column::Metadata(name, key) = column
                && (connector != Some("kafka")
                    || !["topic", "partition", "offset", "timestamp", "headers"].contains(&&**key))
            {
                return Err(refusal(name.span.start, format!("the metadata '{key}'")).with_hint(
                    "Kafka's topic, partition, offset, timestamp and headers can be read.",
                ));
            }
        }
        Ok(Self { name, columns, dead_letters, format, records, origin })
    }

    /// Whether `name` means this table, with or without the qualifiers of its declaration.
    pub fn matches_name(&self, name: &Name) -> bool {
        let [declared, given] = [&self.name, name].map(|name| format!(".{name}").to_lowercase());
        let last = format!(".{}", self.name.last().value).to_lowercase();
        declared.ends_with(&given) || given == format!(".{DEFAULT_CATALOG}.default_database{last}")
    }

    /// Whether the source ends, and has plain rows instead of change events.
    pub fn is_bounded(&self) -> bool {
        let ends = match &self.origin {
            Origin::Path(_) => true,
            Origin::Stream(source) => matches!(source, SourceSpec::Kafka(kafka) if kafka.until_end),
        };
        ends && !self.format.has_changes()
    }

    /// Returns the source. A path is expanded to the files that exist now.
    pub async fn resolve_source(&self, connector: &Connector) -> Result<SourceSpec> {
        match &self.origin {
            Origin::Path(path) => list_files(path, connector).await,
            Origin::Stream(source) => Ok(source.clone()),
        }
    }

    /// Opens the source for a query whose result may go to a table with the schema `destination`.
    pub async fn open_rows(
        &self,
        destination: Option<&Schema>,
        connector: &Connector,
        context: &Context,
    ) -> Result<SourceRows> {
        let source = self.resolve_source(connector).await?;
        SourceRows::open(&source, &self.format, &self.records, destination, context).await
    }

    /// Wraps `raw`, which has the columns that the job reads, in a subquery that has the declared
    /// columns, including the computed and the metadata columns.
    pub fn with_declared_columns(&self, mut raw: TableFactor) -> Result<TableFactor> {
        if self.columns.iter().all(|column| matches!(column, Column::Stored(_))) {
            return Ok(raw);
        }
        let alias =
            if let TableFactor::Table { alias, .. } = &mut raw { alias.take() } else { None };
        let mut items = Vec::new();
        let mut values = Vec::new();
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

fn parse_filesystem_options(options: &mut Options) -> Result<Origin> {
    let path = options.need("path")?;
    let Some(interval) = options.duration("source.monitor-interval")? else {
        return Ok(Origin::Path(path));
    };
    let settle = FolderSpec::DEFAULT_SETTLE.min(interval);
    let files = FolderFiles::Watched { patterns: vec![path], settle };
    Ok(Origin::Stream(SourceSpec::Folder(FolderSpec::new(files))))
}

fn parse_kafka_options(options: &mut Options) -> Result<KafkaSpec> {
    let topics = match options.take("topic-pattern") {
        Some(pattern) => format!("^({pattern})$"),
        None => options.need("topic")?.replace(';', ","),
    };
    let mut spec = KafkaSpec::new(options.need("properties.bootstrap.servers")?, topics);
    spec.group = options.take("properties.group.id");
    let time = options.has("scan.startup.timestamp-millis").then_some("timestamp");
    let modes = "earliest-offset, latest-offset, group-offsets, or timestamp with 'scan.startup.timestamp-millis'";
    let start = options.read("scan.startup.mode", modes, |mode| match mode {
        "earliest-offset" => Some(StartAt::Earliest),
        "latest-offset" => Some(StartAt::Latest),
        "group-offsets" => Some(StartAt::Committed),
        other => time.filter(|known| *known == other).map(|_| StartAt::Time(0)),
    })?;
    spec.start = match start {
        Some(StartAt::Time(_)) => {
            StartAt::Time(options.number("scan.startup.timestamp-millis")?.unwrap_or(0))
        }
        Some(start) => start,
        None if spec.group.is_some() => StartAt::Committed,
        None => StartAt::Earliest,
    };
    let ends = options.read("scan.bounded.mode", "latest-offset or unbounded", |mode| {
        ["unbounded", "latest-offset"].iter().position(|known| *known == mode)
    })?;
    spec.until_end = ends == Some(1);
    // `auto.offset.reset` matters only where a group has no committed offset, and there Calve
    // starts at the earliest offset.
    let resets: &[_] =
        if spec.start == StartAt::Committed { &["earliest"] } else { &["earliest", "latest"] };
    options.allow("properties.auto.offset.reset", resets)?;
    let refresh = options.duration("scan.topic-partition-discovery.interval")?;
    let refresh = refresh.map(|interval| {
        ("topic.metadata.refresh.interval.ms".to_owned(), interval.as_millis().to_string())
    });
    let others = options.take_all(|key| key.starts_with("properties.")).into_iter();
    let others = others.map(|(key, value)| (key["properties.".len()..].to_owned(), value));
    spec.properties = others.chain(refresh).collect();
    Ok(spec)
}
