//! The tokens of Amazon MSK's IAM sign-in. A token is a presigned URL, in base64.
//!
//! `object_store` presigns only for S3, so the signature (SigV4) is made here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use calve_core::{Error, Result};
use calve_table::{Token, TokenSource};
use chrono::{DateTime, Utc};
use futures::future::BoxFuture;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};
use tokio::sync::Mutex;

use crate::settings::{Settings, root_cause};
use crate::store::aws;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const LIFETIME: Duration = Duration::from_secs(900);

/// A connection's session ends with its token, so a token is replaced while most of its life is left.
const MAX_AGE: Duration = Duration::from_secs(60);

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) struct MskTokens {
    region: String,
    /// It renews credentials well before they end.
    credentials: AwsCredentialProvider,
    last: Mutex<Option<Signed>>,
}

struct Signed {
    keys: Arc<AwsCredential>,
    at: SystemTime,
    token: Token,
}

impl MskTokens {
    /// `properties` are those that start with `aws.`.
    pub fn new(brokers: &str, mut properties: BTreeMap<String, String>) -> Result<Self> {
        if let Some(id) = properties.remove("aws.external-id") {
            properties.insert("client.assume-role.external-id".to_owned(), id);
        }
        if let Some(region) = brokers.split(',').find_map(region_of_broker) {
            properties.entry("aws.region".to_owned()).or_insert_with(|| region.to_owned());
        }
        let settings = Settings(properties);
        let region = aws::find_region(&settings, "aws").ok_or_else(|| {
            Error::invalid("the names of the brokers do not show their AWS region")
                .with_hint("Set the Kafka property aws.region, or AWS_REGION.")
        })?;
        Ok(Self {
            region,
            credentials: aws::credentials(&settings, "aws")?,
            last: Mutex::default(),
        })
    }

    async fn current(&self) -> Result<Token> {
        let keys = self.credentials.get_credential().await.map_err(|error| {
            let ours = std::error::Error::source(&error).and_then(|it| it.downcast_ref::<Error>());
            ours.cloned().unwrap_or_else(|| Error::io(root_cause(&error)))
        })?;
        let (mut last, now) = (self.last.lock().await, SystemTime::now());
        let is_fresh = |last: &Signed| {
            last.keys == keys && now.duration_since(last.at).is_ok_and(|age| age < MAX_AGE)
        };
        let signed = last.take().filter(is_fresh).unwrap_or_else(|| Signed {
            token: sign(&keys, &self.region, now.into()),
            keys,
            at: now,
        });
        Ok(last.insert(signed).token.clone())
    }
}

impl TokenSource for MskTokens {
    fn token(&self) -> BoxFuture<'_, Result<Token>> {
        Box::pin(self.current())
    }
}

/// The region in a name such as `b-1.people.x1y2z3.c2.kafka.eu-west-1.amazonaws.com:9098`.
fn region_of_broker(broker: &str) -> Option<&str> {
    let (before, _) = broker.split_once(".amazonaws.com").or(broker.split_once(".api.aws"))?;
    let mut labels = before.rsplit('.');
    labels.next().filter(|_| labels.next().is_some_and(|service| service.starts_with("kafka")))
}

fn sha256_hex(text: &str) -> String {
    hex::encode(digest::digest(&digest::SHA256, text.as_bytes()))
}

fn sign(keys: &AwsCredential, region: &str, now: DateTime<Utc>) -> Token {
    let host = format!("kafka.{region}.amazonaws.com");
    let time = now.format("%Y%m%dT%H%M%SZ").to_string();
    let scope = format!("{}/{region}/kafka-cluster/aws4_request", now.format("%Y%m%d"));
    // The signature covers the parameters in the order of their names.
    let parameters = [
        ("Action", Some("kafka-cluster:Connect".to_owned())),
        ("X-Amz-Algorithm", Some(ALGORITHM.to_owned())),
        ("X-Amz-Credential", Some(format!("{}/{scope}", keys.key_id))),
        ("X-Amz-Date", Some(time.clone())),
        ("X-Amz-Expires", Some(LIFETIME.as_secs().to_string())),
        ("X-Amz-Security-Token", keys.token.clone()),
        ("X-Amz-SignedHeaders", Some("host".to_owned())),
    ];
    let query = parameters.iter().filter_map(|(name, value)| {
        Some(format!("{name}={}", utf8_percent_encode(value.as_ref()?, ESCAPED)))
    });
    let query = Vec::from_iter(query).join("&");
    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", sha256_hex(""));
    let text = format!("{ALGORITHM}\n{time}\n{scope}\n{}", sha256_hex(&request));
    let secret = format!("AWS4{}", keys.secret_key).into_bytes();
    let signature = scope.split('/').chain([text.as_str()]).fold(secret, |key, part| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
    });
    let (signature, version) = (hex::encode(signature), env!("CARGO_PKG_VERSION"));
    let url =
        format!("https://{host}/?{query}&X-Amz-Signature={signature}&User-Agent=calve%2F{version}");
    Token {
        value: base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(url),
        expires_at_ms: (now + LIFETIME).timestamp() * 1000,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_of_an_msk_broker_shows_a_region() {
        for (broker, region) in [
            ("b-1.people.x1y2z3.c2.kafka.eu-west-1.amazonaws.com:9098", Some("eu-west-1")),
            ("boot-x1y2z3.c1.kafka-serverless.us-east-2.amazonaws.com:9098", Some("us-east-2")),
            ("b-2.people.x1y2z3.c3.kafka.cn-north-1.amazonaws.com.cn:9098", Some("cn-north-1")),
            ("people-1234.elb.eu-west-1.amazonaws.com:9098", None),
            ("kafka.example.com:9098", None),
        ] {
            assert_eq!(region_of_broker(broker), region, "{broker}");
        }
    }
}
