//! An ingest job: what to read, and how.

use std::sync::Arc;
use std::time::Duration;

use calve_core::iceberg::spec::Schema;
use calve_core::{Error, ErrorKind, Result, TableDefinition, TableMetadata};
use calve_decode::Options;

use crate::transform::Reshape;
use crate::{
    DeadLetterTable, Encoding, Event, InputFormat, KafkaOptions, Metrics, Mode, OnChanged, Source,
    StartAt, Stop, Transform,
};

type Listener = dyn Fn(&Event<'_>) + Send + Sync;

/// How often an endless source commits, unless it is told.
const USUAL_INTERVAL: Duration = Duration::from_secs(5);

/// A load of sources into a table, which is created if it is missing.
///
/// Kafka, a socket, a watched folder, and anything with [`commit_every`](Self::commit_every) is a
/// stream. Any other load is one commit: if it fails or is stopped, it changes nothing and creates
/// no table.
#[derive(Clone)]
#[non_exhaustive]
pub struct Ingest {
    /// What to read, in order. Kafka or a socket stands alone.
    pub sources: Vec<Source>,
    /// The format of every source. By default a file's name or first bytes show it, Kafka carries
    /// JSON, and a socket text.
    pub format: Option<InputFormat>,
    /// The encoding of text. The default is UTF-8, or what a byte order mark says.
    pub encoding: Option<Encoding>,
    /// How to read text.
    pub options: Options,
    /// The table's columns. By default they are those of the table, or else inferred. With a
    /// transform they are the source's, and by default are inferred.
    pub schema: Option<Schema>,
    /// What reshapes the rows on their way to the table.
    pub transform: Option<Arc<dyn Transform>>,
    /// The table's layout and properties.
    pub definition: TableDefinition,
    /// What the rows do to those that the table has. By default they are appended, unless the format
    /// is Debezium's or the table's property `write.upsert.enabled` is true.
    pub mode: Option<Mode>,
    /// Whether a bounded overwrite may have no rows.
    pub allow_empty: bool,
    /// The branch to write to. One that is missing starts from the head of main.
    pub branch: Option<String>,
    /// How often to commit while there are rows. For an endless source the default is 5 seconds.
    pub commit_every: Option<Duration>,
    /// The name under which the table keeps the job's positions. Files need one in order to be
    /// loaded only once. For Kafka the default is the topics, as they were typed.
    pub name: Option<String>,
    /// Ends at the end that Kafka has at the start, or of a socket's first connection.
    pub until_end: bool,
    /// Accepts connections at the socket's address, instead of connecting to it.
    pub listen: bool,
    /// How long a watched file must stay unchanged before it is loaded.
    pub settle: Duration,
    /// What to do with a file that has changed since the job loaded it.
    pub on_changed: OnChanged,
    /// How to read Kafka.
    pub kafka: KafkaOptions,
    /// Where bad records go. Without it, the first one ends the job.
    pub dead_letters: Option<DeadLetterTable>,
    /// The share of a thousand records in a row, from 0 to 1, that may be dead letters.
    pub max_bad_share: f64,
    /// How many fields one run may add to the table.
    pub max_new_columns: usize,
    /// Whether to keep the table healthy while writing to it. By default a stream does where the
    /// table's property `calve.maintain` is true, and a bounded load does not.
    pub maintain: Option<bool>,
    /// Stops the job.
    pub stop: Stop,
    /// The job's figures.
    pub metrics: Arc<Metrics>,
    /// Where `--start` pointed while the schema was being inferred, before there was a table to
    /// commit it to.
    #[cfg(feature = "kafka")]
    pub(crate) sampled_start: Arc<std::sync::OnceLock<crate::kafka::Offsets>>,
    /// The fields of the messages' keys, as `--key` would name them.
    pub(crate) sampled_key: Arc<std::sync::OnceLock<String>>,
    /// Whether the column for each message's key is required.
    pub(crate) needs_message_key: bool,
    /// The transform, once the source and the table are known.
    pub(crate) reshape: Option<Arc<Reshape>>,
    listener: Arc<Listener>,
}

impl Ingest {
    /// A job that reads `sources`, with every default.
    pub fn new(sources: Vec<Source>) -> Self {
        Self {
            sources,
            format: None,
            encoding: None,
            options: Options::default(),
            schema: None,
            transform: None,
            reshape: None,
            definition: TableDefinition::default(),
            mode: None,
            allow_empty: false,
            branch: None,
            commit_every: None,
            name: None,
            until_end: false,
            listen: false,
            settle: Duration::from_secs(2),
            on_changed: OnChanged::default(),
            kafka: KafkaOptions::default(),
            dead_letters: None,
            max_bad_share: 0.5,
            max_new_columns: 100,
            maintain: None,
            stop: Stop::default(),
            metrics: Arc::default(),
            #[cfg(feature = "kafka")]
            sampled_start: Arc::default(),
            sampled_key: Arc::default(),
            needs_message_key: false,
            listener: Arc::new(|_| {}),
        }
    }

    /// Calls `listener` with each [`Event`].
    pub fn on_event(&mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.listener = Arc::new(listener);
    }

    /// How often the job commits, if it is a stream.
    pub fn interval(&self) -> Option<Duration> {
        let is_endless = self
            .sources
            .iter()
            .any(|source| !matches!(source, Source::File(_) | Source::Object(_) | Source::Stdin));
        self.commit_every.or(is_endless.then_some(USUAL_INTERVAL))
    }

    /// Fails if a setting does not apply to the sources, so that none is silently ignored.
    pub(crate) fn check(&self) -> Result<()> {
        let (is_kafka, is_socket) =
            (self.topics().is_some(), matches!(self.sources[..], [Source::Socket(_)]));
        let are_files = self
            .sources
            .iter()
            .all(|source| matches!(source, Source::Watch(_)) || source.size().is_some());
        let KafkaOptions { start, group, with_metadata, schema_registry, properties } = &self.kafka;
        let has_kafka_flag = *start != StartAt::Earliest
            || group.is_some()
            || *with_metadata
            || schema_registry.is_some()
            || !properties.is_empty();
        self.options.check()?;
        let Options { quote, escape, comment, .. } = &self.options;
        let has_csv_flag = quote.is_some() || escape.is_some() || comment.is_some();
        let may_be_csv = self.format.map_or(!is_kafka && !is_socket, InputFormat::is_delimited);
        let is_avro = self.format == Some(InputFormat::Avro);
        let is_watched_stream = |source: &Source| matches!(source, Source::Watch(text) if text == "-" || text.starts_with("tcp://") || text.starts_with("kafka://"));
        let rules = [
            (
                self.sources.len() > 1
                    && self
                        .sources
                        .iter()
                        .any(|s| matches!(s, Source::Kafka { .. } | Source::Socket(_))),
                "Kafka or a socket must be the only source",
            ),
            (is_kafka && cfg!(not(feature = "kafka")), "this build has no Kafka support"),
            (
                has_kafka_flag && !is_kafka,
                "--start, --group, --with-metadata, --schema-registry and -X are for a kafka:// source",
            ),
            (*start == StartAt::Committed && group.is_none(), "--start committed needs --group"),
            (
                is_avro && schema_registry.is_none(),
                "--format avro is for Kafka, and needs --schema-registry",
            ),
            (
                schema_registry.is_some()
                    && !is_avro
                    && !self.is_debezium()
                    && self.format.is_some(),
                "--schema-registry is for --format avro or debezium",
            ),
            (
                is_kafka
                    && (self.encoding.is_some()
                        || self.options.skip_rows > 0
                        || self.options.header == Some(true)),
                "Kafka messages are UTF-8, and have no header or rows to skip",
            ),
            (
                (is_kafka || is_socket) && self.format == Some(InputFormat::Parquet),
                "Parquet cannot be read from Kafka or a socket",
            ),
            (has_csv_flag && !may_be_csv, "--quote, --escape and --comment are for CSV and TSV"),
            (self.listen && !is_socket, "--listen is for a tcp:// source"),
            (
                self.until_end && !is_kafka && !is_socket,
                "--until-end is for a kafka:// or tcp:// source",
            ),
            (self.sources.iter().any(is_watched_stream), "--watch is for a folder or a glob"),
            (
                self.is_watching() && self.name.is_none(),
                "--watch needs --job, the name under which the loaded files are remembered",
            ),
            (
                self.name.is_some() && !is_kafka && !are_files,
                "--job is for Kafka and files: a socket or a pipe cannot be read again",
            ),
            (self.name.as_deref() == Some(""), "--job needs a name"),
            (
                self.on_changed != OnChanged::Fail && (self.name.is_none() || is_kafka),
                "--on-changed is for files with --job",
            ),
            (
                self.options.evolve && self.options.ignore_unknown,
                "--evolve adds unknown columns, and --ignore-unknown leaves them out: pass only one",
            ),
        ];
        rules
            .into_iter()
            .chain(self.mode_rules())
            .find(|(is_broken, _)| *is_broken)
            .map_or(Ok(()), |(_, rule)| Err(Error::invalid(rule)))
    }

    pub(crate) fn topics(&self) -> Option<&str> {
        if let [Source::Kafka { topics, .. }] = &self.sources[..] { Some(topics) } else { None }
    }

    /// The name under which positions are kept, if any are.
    pub(crate) fn job_name(&self) -> Option<String> {
        self.name.clone().or_else(|| self.topics().map(str::to_owned))
    }

    /// Whether the job keeps `table` healthy.
    pub(crate) fn maintains(&self, table: &TableMetadata) -> Result<bool> {
        match self.maintain {
            Some(maintains) => Ok(maintains),
            None => Ok(self.interval().is_some() && table.properties().is_maintained()?),
        }
    }

    pub(crate) fn is_watching(&self) -> bool {
        self.sources.iter().any(|source| matches!(source, Source::Watch(_)))
    }

    /// Whether the source can go back to the table's positions.
    pub(crate) fn can_replay(&self) -> bool {
        self.name.is_some() || self.topics().is_some()
    }

    pub(crate) fn emit(&self, event: &Event<'_>) {
        (self.listener)(event);
    }

    pub(crate) fn total_bytes(&self) -> Option<u64> {
        self.sources.iter().map(Source::size).sum()
    }

    /// Whether nothing is committed before the end, and every source can be read again.
    pub(crate) fn can_start_again(&self) -> bool {
        self.interval().is_none() && self.total_bytes().is_some()
    }

    /// Fails if a bounded load was asked to stop.
    pub(crate) fn check_not_stopped(&self) -> Result<()> {
        if self.interval().is_none() && self.stop.is_requested() {
            return Err(Error::new(ErrorKind::Interrupted, "the load was interrupted"));
        }
        Ok(())
    }
}
