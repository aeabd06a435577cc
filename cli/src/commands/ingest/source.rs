//! The flags of `calve ingest` that choose and configure the source.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use calve_connect::{Connector, absolute_location};
use calve_core::{Error, Result};
use calve_ingest::{
    FolderFiles, FolderSpec, InputFile, KafkaSpec, OnChanged, RegistrySpec, SocketSpec, SourceSpec,
    StartAt,
};

use super::check_flags;
use crate::args::time_ms;

#[derive(clap::Args)]
pub struct SourceFlags {
    /// Keep looking for new files in the folders or globs. This needs --job
    #[arg(long, help_heading = "Folders")]
    watch: bool,
    /// Load a watched file once it has stayed unchanged for this long [default: 2s]
    #[arg(long, value_name = "INTERVAL", requires = "watch", value_parser = humantime::parse_duration, help_heading = "Folders")]
    settle: Option<Duration>,
    /// What to do with a file that has changed since the job loaded it
    #[arg(long, default_value = "fail", help_heading = "Folders")]
    on_changed: OnChangedName,
    /// Accept connections at the tcp:// address, instead of connecting to it
    #[arg(long, help_heading = "Sockets and Kafka")]
    listen: bool,
    /// Stop at the offsets that the topics have now, or when the socket's first connection closes
    #[arg(long, help_heading = "Sockets and Kafka")]
    until_end: bool,
    #[command(flatten)]
    kafka: KafkaFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sockets and Kafka")]
struct KafkaFlags {
    /// Where a new job starts: earliest, latest, committed (the offsets of --group) or a time
    #[arg(long, value_name = "WHERE", default_value = "earliest", value_parser = start)]
    start: StartAt,
    /// The consumer group [default: named after the table, the branch and the job]
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// Add the columns kafka_topic, kafka_partition, kafka_offset, kafka_timestamp and kafka_key
    #[arg(long)]
    with_metadata: bool,
    /// Add the column kafka_headers
    #[arg(long)]
    with_headers: bool,
    /// The Confluent-style registry that holds the messages' schemas
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
    /// Set a property of librdkafka. A VALUE of env:NAME or file:PATH is read from there
    #[arg(short = 'X', value_name = "KEY=VALUE")]
    kafka_property: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OnChangedName {
    /// Stop the job
    Fail,
    /// Skip the file
    Skip,
    /// Append all of the file's rows again
    Reload,
}

fn start(text: &str) -> Result<StartAt, String> {
    match text {
        "earliest" => Ok(StartAt::Earliest),
        "latest" => Ok(StartAt::Latest),
        "committed" => Ok(StartAt::Committed),
        time => time_ms(time)
            .map(StartAt::Time)
            .map_err(|advice| format!("{advice}, or earliest, latest or committed")),
    }
}

/// This is parsed here and not by clap, whose errors would show a secret.
pub fn kafka_property(text: &str) -> Result<(String, String)> {
    let (key, value) =
        text.split_once('=').ok_or_else(|| Error::invalid("write each -X as KEY=VALUE"))?;
    let value = match value.split_once(':') {
        Some(("env", name)) => std::env::var(name)
            .map_err(|_| format!("the variable {name} is not set, or is not text")),
        Some(("file", path)) => std::fs::read_to_string(path)
            .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
            .map_err(|error| format!("{path}: {error}")),
        _ => Ok(value.to_owned()),
    };
    Ok((key.to_owned(), value.map_err(|why| Error::invalid(why).at(format!("-X {key}")))?))
}

impl SourceFlags {
    pub fn schema_registry(&self, source: &SourceSpec) -> Option<RegistrySpec> {
        let SourceSpec::Kafka(kafka) = source else { return None };
        self.kafka.schema_registry.as_ref().map(|url| kafka.registry(url))
    }

    /// The source that `patterns` stand for. A job that `is_named` loads each file only once.
    pub async fn spec(
        &self,
        patterns: &[String],
        is_named: bool,
        connector: &Connector,
    ) -> Result<SourceSpec> {
        let after = |scheme: &str| patterns.iter().find_map(|pattern| pattern.strip_prefix(scheme));
        let (kafka, socket) = (after("kafka://"), after("tcp://"));
        let is_stream = kafka.is_some() || socket.is_some();
        check_flags([
            (
                self.watch && (is_stream || patterns.contains(&"-".into())),
                "--watch is for a folder or a glob",
            ),
            (is_stream && patterns.len() > 1, "Kafka or a socket must be the only source"),
            (
                self.kafka.is_given() && kafka.is_none(),
                "--start, --group, --with-metadata, --with-headers, --schema-registry and -X are for a kafka:// source",
            ),
            (self.listen && socket.is_none(), "--listen is for a tcp:// source"),
            (self.until_end && !is_stream, "--until-end is for a kafka:// or tcp:// source"),
            (
                self.watch && !is_named,
                "--watch needs --job, the name under which the loaded files are remembered",
            ),
            (
                self.on_changed != OnChangedName::Fail && (!is_named || is_stream),
                "--on-changed is for files with --job",
            ),
        ])?;
        if let Some(address) = kafka {
            return self.kafka.spec(address, self.until_end).map(SourceSpec::Kafka);
        }
        if let Some(address) = socket {
            let mut spec = SocketSpec::new(address.trim_end_matches('/'));
            spec.listen = self.listen;
            spec.until_end = self.until_end;
            return Ok(SourceSpec::Socket(spec));
        }
        if self.watch {
            let settle = self.settle.unwrap_or(FolderSpec::DEFAULT_SETTLE);
            return Ok(
                self.folder(FolderFiles::Watched { patterns: patterns.to_vec(), settle }, None)
            );
        }
        let listed_at_ms =
            SystemTime::UNIX_EPOCH.elapsed().ok().map(|since| since.as_millis() as i64);
        let files = files(patterns, is_named, connector).await?;
        if is_named && files.iter().all(|file| file.size().is_some()) {
            let paths = files.into_iter().filter_map(InputFile::into_path);
            return Ok(self.folder(FolderFiles::Listed(paths.collect()), listed_at_ms));
        }
        Ok(SourceSpec::Files(files))
    }

    fn folder(&self, files: FolderFiles, listed_at_ms: Option<i64>) -> SourceSpec {
        let mut spec = FolderSpec::new(files);
        spec.listed_at_ms = listed_at_ms;
        spec.on_changed = match self.on_changed {
            OnChangedName::Fail => OnChanged::Fail,
            OnChangedName::Skip => OnChanged::Skip,
            OnChangedName::Reload => OnChanged::Reload,
        };
        SourceSpec::Folder(spec)
    }
}

impl KafkaFlags {
    fn is_given(&self) -> bool {
        self.start != StartAt::Earliest
            || self.group.is_some()
            || self.with_metadata
            || self.with_headers
            || self.schema_registry.is_some()
            || !self.kafka_property.is_empty()
    }

    /// `address` is what follows `kafka://`.
    fn spec(&self, address: &str, until_end: bool) -> Result<KafkaSpec> {
        let (brokers, topics) = address.split_once('/').unwrap_or_default();
        if brokers.is_empty() || topics.is_empty() || brokers.contains('@') {
            return Err(Error::invalid("write Kafka as kafka://HOST:PORT/TOPIC")
                .with_hint("A user and a password go in -X sasl.username and -X sasl.password."));
        }
        let mut spec = KafkaSpec::new(brokers, topics);
        spec.start = self.start;
        spec.until_end = until_end;
        spec.group.clone_from(&self.group);
        spec.with_metadata = self.with_metadata;
        spec.with_headers = self.with_headers;
        let properties = self.kafka_property.iter().map(|text| kafka_property(text));
        spec.properties = properties.collect::<Result<_>>()?;
        Ok(spec)
    }
}

/// The files that `patterns` stand for, in order and each once.
async fn files(
    patterns: &[String],
    is_named: bool,
    connector: &Connector,
) -> Result<Vec<InputFile>> {
    let is_url = |pattern: &&String| pattern.contains("://") && !pattern.starts_with("file://");
    let (urls, local): (Vec<_>, Vec<_>) = patterns.iter().partition(is_url);
    match (&urls[..], &local[..]) {
        ([], _) if is_named => return InputFile::expand_allowing_empty(patterns),
        ([], _) => return InputFile::expand(patterns),
        (_, [path, ..]) => {
            return Err(Error::invalid(format!("{path} cannot be loaded together with a URL")));
        }
        _ => {}
    }
    let store = connector.files()?;
    let mut all = Vec::new();
    let mut seen = HashSet::new();
    for url in urls {
        let found = InputFile::at_url(&absolute_location(url)?, &store).await?;
        all.extend(found.into_iter().filter(|file| seen.insert(file.to_string())));
    }
    Ok(all)
}
