//! The Kafka source itself, on librdkafka.

mod admin;
mod batcher;
mod client;
mod cluster;
mod continuity;
mod damage;
mod gaps;
mod headers;
mod horizon;
mod leader_epochs;
mod lookup;
mod member;
mod oidc;
mod preview;
mod resume;
mod sign_in;
mod tokens;
mod tombstones;
mod topic_configs;
mod topic_ids;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use calve_core::Result;
use calve_core::positions::JobPositions;
use cluster::Cluster;
use oidc::Oidc;
use tokens::Tokens;
use tokio::sync::watch;

use super::{KafkaSpec, METADATA_COLUMNS};
use crate::batch::HEADERS_COLUMN;
use crate::source::{BlockingSender, PayloadKind, Purpose, interrupted};
use crate::{Capabilities, Checkpoint, Extent, MessageField, Partition, Source, SourceSender};

/// An offset in each of some partitions.
type Offsets = BTreeMap<Partition, i64>;

pub(super) struct KafkaSource(Arc<Kafka>);

/// What lasts from one reading of the topics to the next.
struct Kafka {
    spec: KafkaSpec,
    /// For Amazon MSK's IAM sign-in, the properties that choose the credentials.
    aws: Option<BTreeMap<String, String>>,
    oidc: Option<Oidc>,
    /// Where the spec's start pointed while the schema was being inferred, before there was a table
    /// to commit those offsets to.
    sampled_start: OnceLock<Offsets>,
    /// The job's positions after its last commit.
    acknowledged: watch::Sender<JobPositions>,
}

impl KafkaSource {
    pub fn new(mut spec: KafkaSpec) -> Result<Self> {
        let aws = sign_in::take_msk_iam(&mut spec.properties)?;
        let oidc = Oidc::take(&mut spec.properties)?;
        let acknowledged = watch::Sender::default();
        Ok(Self(Arc::new(Kafka { spec, aws, oidc, sampled_start: OnceLock::new(), acknowledged })))
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn name(&self) -> String {
        format!("kafka://{}/{}", self.0.spec.brokers, self.0.spec.topics)
    }

    fn capabilities(&self) -> Capabilities {
        let extent = Extent::of_stream(self.0.spec.until_end);
        let blocking = Capabilities::blocking(PayloadKind::Messages, extent);
        Capabilities { can_replay: true, commits_start: true, ..blocking }
    }

    fn default_job_name(&self) -> Option<String> {
        Some(self.0.spec.topics.clone())
    }

    fn metadata_columns(&self) -> Vec<(String, MessageField)> {
        let columns = METADATA_COLUMNS.into_iter().filter(|_| self.0.spec.with_metadata);
        let headers = self.0.spec.with_headers.then_some((HEADERS_COLUMN, MessageField::Headers));
        columns.chain(headers).map(|(name, field)| (name.to_owned(), field)).collect()
    }

    /// The consumer asks for the table's positions itself, whenever it is assigned partitions.
    async fn read(&self, _: &Checkpoint, sender: &SourceSender) -> Result<()> {
        let (kafka, context) = (self.0.clone(), &sender.link.input.context);
        let source =
            kafka.aws.clone().map(|aws| context.host().msk_tokens(&kafka.spec.brokers, aws));
        let oidc = kafka.oidc.as_ref();
        let tokens = match source.transpose()?.or_else(|| oidc.map(|oidc| oidc.tokens(context))) {
            Some(source) => {
                let tokens = Tokens::start(source, oidc.map(Oidc::extensions).unwrap_or_default());
                let tokens = sender.link.stop.run_until_cancelled(tokens).await;
                Some(tokens.ok_or_else(interrupted)??)
            }
            None => None,
        };
        let renewal = tokens.clone().map(|tokens| Box::pin(tokens.renew(context.clone())));
        let renewal = async {
            if let Some(renewal) = renewal {
                context.host().run_in_background(renewal).await;
            }
            std::future::pending().await
        };
        let read = move |sender: BlockingSender| {
            let sender = sender.resuming_in_place();
            let cluster = Cluster::connect(&kafka, &sender, tokens)?;
            match sender.request().purpose {
                Purpose::Sample => preview::sample(&cluster),
                Purpose::Scan => preview::scan(&cluster),
                Purpose::Load => member::run(&cluster),
            }
        };
        tokio::select! {
            biased;
            never = renewal => never,
            result = sender.read_blocking(read) => result,
        }
    }

    fn acknowledge(&self, positions: &JobPositions) {
        self.0.acknowledged.send_replace(positions.clone());
    }
}
