//! Makes librdkafka clients, and handles their callbacks. No secret reaches an error or a log.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use calve_core::{Error, ErrorKind, Result, Setting, message};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::tokens::{Subscription, Tokens};
use super::{Offsets, damage};
use crate::input::Input;
use crate::source::kafka::REGISTRY_PREFIX;
use crate::{KafkaSpec, Partition};

/// The properties that exactly-once delivery depends on.
const FIXED: [(&str, &str); 7] = [
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "false"),
    ("auto.offset.reset", "error"),
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "roundrobin,range"),
];

/// The properties that a user may change. A killed process holds its partitions for one session
/// timeout.
const DEFAULTS: [(&str, &str); 9] = [
    ("check.crcs", "true"),
    ("session.timeout.ms", "6000"),
    ("heartbeat.interval.ms", "500"),
    ("topic.metadata.refresh.interval.ms", "3000"),
    ("reconnect.backoff.max.ms", "2000"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.max.bytes", "8388608"),
    ("queued.min.messages", "50000"),
];

/// Change events may compress twentyfold, and librdkafka unpacks all of a fetch at once.
const CHANGE_DEFAULTS: [(&str, &str); 1] = [("max.partition.fetch.bytes", "262144")];

const MIN_WARNING_INTERVAL: Duration = Duration::from_secs(3);

/// A change of this process's share of the partitions, which the consumer must answer.
pub(super) enum Rebalance {
    Assign(Vec<Partition>),
    Revoke,
}

pub(super) struct Callbacks {
    input: Arc<Input>,
    secrets: Secrets,
    /// Set when no one will answer a rebalance any more.
    pub is_closing: AtomicBool,
    pending: Mutex<Pending>,
}

/// What the callbacks have left for the consumer's thread.
#[derive(Default)]
struct Pending {
    rebalance: Option<Rebalance>,
    /// A failure that trying again will not fix.
    refusal: Option<String>,
    /// What was wrong with the first batch that could not be read.
    damage: Option<String>,
    last_warning: Option<Duration>,
}

pub(super) struct Client {
    /// It is dropped first, so that the client is closed on the thread that owns it.
    _tokens: Option<Subscription>,
    consumer: Arc<BaseConsumer<Callbacks>>,
}

impl Deref for Client {
    type Target = BaseConsumer<Callbacks>;

    fn deref(&self) -> &Self::Target {
        &self.consumer
    }
}

impl Callbacks {
    fn pending(&self) -> std::sync::MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take_rebalance(&self) -> Option<Rebalance> {
        self.pending().rebalance.take()
    }

    pub fn take_refusal(&self) -> Option<String> {
        self.pending().refusal.take()
    }

    pub fn take_damage(&self) -> Option<String> {
        self.pending().damage.take()
    }

    /// Logs a request that got no answer. The source counts as unreachable until one gets an answer.
    pub fn report_outage(&self, reason: &dyn std::fmt::Display) {
        self.input.metrics.source.set_outage(Some(format!("Kafka: {reason}")));
        self.warn(reason);
    }

    /// Logs an outage, at most once in a few seconds.
    pub fn warn(&self, reason: &dyn std::fmt::Display) {
        self.input.metrics.source.retries.inc();
        let now = self.input.now();
        let mut pending = self.pending();
        if pending.last_warning.is_none_or(|last| now > last + MIN_WARNING_INTERVAL) {
            pending.last_warning = Some(now);
            tracing::warn!("trying again: Kafka: {reason}");
        }
    }
}

impl ClientContext for Callbacks {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        let reason = self.secrets.hide(reason);
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL) => {
                self.pending().refusal = Some(reason)
            }
            // In TLS 1.3 a broker refuses a client's certificate after the handshake. librdkafka tells
            // that from a lost connection only by OpenSSL's words.
            _ if reason.contains("SSL alert number") => self.pending().refusal = Some(reason),
            _ if damage::is_damage(&error) => _ = self.pending().damage.get_or_insert(reason),
            // Neither is an outage, and whoever polls the client acts on them.
            Some(RDKafkaErrorCode::PartitionEOF | RDKafkaErrorCode::AutoOffsetReset) => {}
            _ => self.warn(&reason),
        }
    }
}

impl ConsumerContext for Callbacks {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        if self.is_closing.load(Ordering::SeqCst) {
            let _ = consumer.unassign();
        } else if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            let partitions = partitions
                .elements()
                .into_iter()
                .map(|element| Partition::new(element.topic(), element.partition()));
            self.pending().rebalance = Some(Rebalance::Assign(partitions.collect()));
        } else {
            self.pending().rebalance = Some(Rebalance::Revoke);
        }
    }
}

/// Makes the clients of one reading.
pub(super) struct ClientFactory<'a> {
    pub spec: &'a KafkaSpec,
    pub input: &'a Arc<Input>,
    pub tokens: Option<Arc<Tokens>>,
}

impl ClientFactory<'_> {
    /// A client in `group`. Its client id ends with `job_id`, by which the processes of one job know
    /// each other.
    pub fn member(&self, group: &str, job_id: &str) -> Result<Client> {
        create(self, group, job_id, &[])
    }

    /// A client that joins no group. `overrides` win over all other properties.
    pub fn probe(&self, overrides: &[(&str, &str)]) -> Result<Client> {
        create(self, self.spec.group.as_deref().unwrap_or("calve-probe"), "probe", overrides)
    }
}

fn create(
    ClientFactory { spec, input, tokens }: &ClientFactory<'_>,
    group: &str,
    id_suffix: &str,
    overrides: &[(&str, &str)],
) -> Result<Client> {
    let mut config = ClientConfig::new();
    let queue_kib = (input.context.memory() / 16 / 1024).min(1 << 20);
    config.set("queued.max.messages.kbytes", queue_kib.to_string());
    let for_changes = CHANGE_DEFAULTS.into_iter().filter(|_| input.format.has_changes());
    for (key, value) in DEFAULTS.into_iter().chain(for_changes).chain(FIXED) {
        config.set(key, value);
    }
    for (key, value) in spec.properties.iter().filter(|(key, _)| !key.starts_with(REGISTRY_PREFIX))
    {
        if ["group.id", "bootstrap.servers"].contains(&key.as_str())
            || FIXED.iter().any(|(fixed, required)| fixed == key && required != value)
        {
            let why = message![Setting::KafkaProperty.to(key), " cannot be set"];
            return Err(Error::described(ErrorKind::InvalidArgument, why)
                .with_advice("Calve keeps the offsets itself.")
                .with_advice(message![
                    "Name brokers in the source, a group with ",
                    Setting::Group,
                    ", and where to start with ",
                    Setting::Start,
                    "."
                ]));
        }
        config.set(key, value);
    }
    let client_id = format!("{}-{id_suffix}", config.get("client.id").unwrap_or("calve"));
    config
        .set("bootstrap.servers", &spec.brokers)
        .set("group.id", group)
        .set("client.id", client_id);
    for (key, value) in overrides {
        config.set(*key, *value);
    }
    // The OpenSSL that is built in does not know where the system keeps its authorities.
    let names_authorities = spec.properties.iter().any(|(key, _)| key.starts_with("ssl.ca."))
        || ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
    if cfg!(unix) && !names_authorities {
        config.set("ssl.ca.location", "probe");
    }
    let secrets = Secrets::among(&spec.properties);
    let callbacks = Callbacks {
        input: Arc::clone(input),
        secrets: secrets.clone(),
        is_closing: false.into(),
        pending: Mutex::default(),
    };
    let consumer = config.create_with_context(callbacks).map_err(|error| match error {
        KafkaError::ClientConfig(_, why, key, value) => {
            let why = why.replace(&format!("value {value:?}"), "value");
            let why = message![Setting::KafkaProperty.to(key), ": ", secrets.hide(&why)];
            Error::described(ErrorKind::InvalidArgument, why)
        }
        other => Error::invalid(secrets.hide(&other.to_string())),
    });
    let consumer = Arc::new(consumer?);
    Ok(Client { _tokens: tokens.as_ref().map(|tokens| tokens.subscribe(&consumer)), consumer })
}

/// The words of the properties that hold secrets, which librdkafka sometimes quotes.
#[derive(Clone)]
struct Secrets(Vec<String>);

impl Secrets {
    fn among(properties: &[(String, String)]) -> Self {
        let is_secret = |key: &str| {
            [
                "password",
                "secret",
                "key.pem",
                "passphrase",
                "oauthbearer.config",
                "jaas",
                "user.info",
            ]
            .iter()
            .any(|word| key.contains(word))
        };
        let values = properties.iter().filter(|(key, _)| is_secret(key));
        Self(values.flat_map(|(_, value)| value.split_whitespace().map(str::to_owned)).collect())
    }

    fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

pub(super) fn failed(error: KafkaError) -> Error {
    Error::from_io(error).at("Kafka")
}

/// Partitions with their offsets, as librdkafka takes them.
pub(super) fn to_list(offsets: &Offsets) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (Partition { topic, index }, offset) in offsets {
        list.add_partition_offset(topic, *index, Offset::from_raw(*offset)).map_err(failed)?;
    }
    Ok(list)
}

/// The partitions of `list` that have an offset.
pub(super) fn from_list(list: &TopicPartitionList) -> Offsets {
    let known = list.elements().into_iter().filter_map(|element| match element.offset() {
        Offset::Offset(offset) => {
            Some((Partition::new(element.topic(), element.partition()), offset))
        }
        _ => None,
    });
    known.collect()
}
