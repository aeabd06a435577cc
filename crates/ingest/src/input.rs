//! The reading half of a job: a source and its format, checked against each other.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use calve_core::iceberg::spec::Schema;
use calve_core::{Error, ErrorKind, Message, Result, Setting, message};
use calve_decode::{Format, Options};
use calve_table::Context;

use crate::batch::{MessageBatch, MetadataColumns};
use crate::event_time::EventColumn;
use crate::format::Decoders;
use crate::source::PayloadKind;
use crate::{
    Capabilities, Encoding, Extent, FormatSpec, Metrics, RecordOptions, Source, SourceSpec,
};

/// How often a stream commits, unless its spec says.
const DEFAULT_COMMIT_INTERVAL: Duration = Duration::from_secs(5);

/// A source with all that is needed to read and decode it. It knows no table.
#[derive(Clone)]
pub(crate) struct Input {
    pub source: Arc<dyn Source>,
    pub capabilities: Capabilities,
    /// The columns that are filled from each message's metadata.
    pub metadata: MetadataColumns,
    pub format: FormatSpec,
    pub decoders: Arc<Decoders>,
    pub encoding: Option<Encoding>,
    /// The decoders' options, before any table has added to them.
    pub options: Options,
    /// The columns that the user has stated.
    pub schema: Option<Schema>,
    /// The name under which positions are kept, if the source has positions.
    pub job_name: Option<String>,
    /// How often the job commits, if it is a stream.
    pub commit_interval: Option<Duration>,
    /// Whether each message's key, headers and time are needed, even where they fill no column.
    pub keeps_envelopes: bool,
    /// Whether the records of several source tables may meet in one table.
    pub merges_sources: bool,
    /// The number of partitions of each topic, as far as the source has said.
    pub partition_counts: Arc<Mutex<BTreeMap<String, i32>>>,
    /// It is set if the job writes many tables.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub routing: Option<Routing>,
    pub event_column: Option<Arc<EventColumn>>,
    pub context: Context,
    pub metrics: Arc<Metrics>,
}

/// What a source needs to know of a job that writes many tables.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) struct Routing {
    /// Whether the job is told to upsert into any of them.
    pub upserts: bool,
}

/// Fails with the message of the first rule that is broken.
pub(crate) fn check_rules(rules: impl IntoIterator<Item = (bool, Message)>) -> Result<()> {
    match rules.into_iter().find(|(is_broken, _)| *is_broken) {
        Some((_, rule)) => Err(Error::described(ErrorKind::InvalidArgument, rule)),
        None => Ok(()),
    }
}

impl Input {
    /// Fails if an option does not apply to the source, so that none is silently ignored.
    pub fn new(
        source: &SourceSpec,
        format: &FormatSpec,
        records: &RecordOptions,
        context: &Context,
    ) -> Result<Self> {
        let source = source.create()?;
        let capabilities = source.capabilities();
        let options = format.decode_options(records);
        options.check()?;
        let sends_messages = capabilities.payload == PayloadKind::Messages;
        let has_file_options =
            records.encoding.is_some() || records.skip_rows > 0 || options.header == Some(true);
        let is_parquet = matches!(format, FormatSpec::Parquet);
        check_rules([
            (
                format.registry().is_some() && !sends_messages,
                message![Setting::SchemaRegistry, " is for messages, such as Kafka's"],
            ),
            (
                matches!(format, FormatSpec::Protobuf(_)) && !sends_messages,
                "Protobuf is for messages, such as Kafka's".into(),
            ),
            (
                sends_messages && has_file_options,
                "Kafka messages are UTF-8, and have no header or rows to skip".into(),
            ),
            (
                is_parquet && (sends_messages || capabilities.payload == PayloadKind::Connections),
                "Parquet cannot be read from Kafka or a socket".into(),
            ),
            (
                format.has_changes() && records.decimal_separator.is_some(),
                message![Setting::DecimalSeparator, " is not for ", Setting::Format.to("debezium")],
            ),
        ])?;
        Ok(Self {
            metadata: MetadataColumns::new(source.metadata_columns()),
            decoders: Arc::new(Decoders::new(format)?),
            // The keys of Debezium's messages show the source's key.
            keeps_envelopes: format.has_changes(),
            merges_sources: false,
            partition_counts: Arc::default(),
            routing: None,
            event_column: None,
            format: format.clone(),
            encoding: records.encoding,
            options,
            schema: records.schema.clone(),
            job_name: source.default_job_name(),
            commit_interval: (capabilities.extent != Extent::Bounded)
                .then_some(DEFAULT_COMMIT_INTERVAL),
            context: context.clone(),
            metrics: Arc::new(Metrics::new(context)),
            capabilities,
            source,
        })
    }

    /// Whether each message's headers are needed. One may name the message's schema.
    pub fn keeps_headers(&self) -> bool {
        self.keeps_envelopes || self.metadata.has_headers() || self.format.registry().is_some()
    }

    /// Whether a topic of `messages` has several partitions, and so no one order.
    pub fn has_partitions(&self, messages: &MessageBatch) -> bool {
        let counts = crate::lock(&self.partition_counts);
        let mut partitions = messages.partitions.iter().map(|(partition, _)| partition);
        partitions.any(|it| it.index > 0 || counts.get(&*it.topic).is_some_and(|count| *count > 1))
    }

    /// Whether the job commits on a clock, and not only at its end.
    pub fn is_stream(&self) -> bool {
        self.commit_interval.is_some()
    }

    /// Whether nothing is committed before the end, and the whole input can be read again.
    pub fn can_restart(&self) -> bool {
        !self.is_stream() && self.capabilities.size.is_some()
    }

    /// Whether a record's fields go to the columns in order, and not by name.
    pub fn is_positional(&self) -> bool {
        let is_delimited = matches!(self.format.text_format(), Some(Format::Csv | Format::Tsv));
        self.options.header == Some(false)
            || (self.capabilities.payload == PayloadKind::Messages && is_delimited)
    }

    /// The host's monotonic clock.
    pub fn now(&self) -> Duration {
        self.context.host().monotonic()
    }
}
