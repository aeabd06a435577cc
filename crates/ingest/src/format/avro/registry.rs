//! A client of a Confluent-style schema registry.
//!
//! A registry that cannot be reached is an outage, and is waited for. A message is rejected only if
//! the registry answers that it does not have the message's schema.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use apache_avro::Schema;
use calve_core::{Error, ErrorKind, Result, Setting, message};
use curl::easy::Easy;
use serde::Deserialize;

use super::{connect, json};
use crate::RegistrySpec;
use crate::batch::DeclaredColumns;
use crate::source::kafka::REGISTRY_PREFIX;
use crate::source::{SourceLink, interrupted, run_on_thread};

/// The registry's own code for an id that it does not know.
const NO_SUCH_SCHEMA: u32 = 40403;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The schemas that have been asked for, by id. An error says that the registry lacks the id.
pub(super) type Schemas = HashMap<u32, Arc<Result<WriterSchema>>>;

/// The schema that some messages were written with.
pub(super) struct WriterSchema {
    pub schema: Schema,
    pub columns: DeclaredColumns,
    /// For Debezium, the JSON that is written before each record.
    pub envelope: Option<String>,
}

pub(super) struct Registry {
    url: String,
    /// The URL with no password in it.
    public_url: String,
    is_debezium: bool,
    http: Arc<Mutex<Easy>>,
    /// A decoder takes a snapshot, so that no lock is held while it decodes.
    schemas: Mutex<Arc<Schemas>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    schema: Option<String>,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Vec<serde_json::Value>,
    error_code: u32,
}

impl Registry {
    pub fn new(spec: &RegistrySpec, is_debezium: bool) -> Result<Self> {
        let url = spec.url.trim_end_matches('/');
        let Some((scheme @ ("http" | "https"), rest)) = url.split_once("://") else {
            let why = message![Setting::SchemaRegistry, " must be an http:// or https:// URL"];
            return Err(Error::described(ErrorKind::InvalidArgument, why));
        };
        let mut http = Easy::new();
        http.timeout(REQUEST_TIMEOUT).map_err(Error::internal)?;
        for (key, value) in &spec.properties {
            configure(&mut http, key, value)?;
        }
        Ok(Self {
            url: url.to_owned(),
            public_url: format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or_default()),
            is_debezium,
            http: Arc::new(Mutex::new(http)),
            schemas: Mutex::default(),
        })
    }

    /// The schemas that have been fetched so far.
    pub fn schemas(&self) -> Arc<Schemas> {
        self.schemas.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Fetches schema `id`, unless that has been done. An outage is waited out until the job stops.
    pub async fn fetch(&self, id: u32, link: &SourceLink) -> Result<()> {
        if self.schemas().contains_key(&id) {
            return Ok(());
        }
        let place = format!("schema {id} of the registry at {}", self.public_url);
        let fetched = loop {
            let (http, url) = (self.http.clone(), format!("{}/schemas/ids/{id}", self.url));
            let reply = run_on_thread(move || get(&http, &url)).await?;
            let outage = match reply.ok_or_else(|| Error::internal("a request has panicked"))? {
                Ok((200, Reply { schema: Some(text), kind, references, .. })) => {
                    if kind.is_some_and(|kind| kind != "AVRO") || !references.is_empty() {
                        let why = format!("{place} is not Avro, or refers to other schemas");
                        return Err(Error::unsupported(why));
                    }
                    break Ok(self.parse(&text).map_err(|error| error.at(&place))?);
                }
                Ok((404, Reply { error_code: NO_SUCH_SCHEMA, .. })) => {
                    break Err(Error::bad_input(format!("there is no {place}")));
                }
                Ok((status @ (408 | 429 | 500..), _)) => format!("HTTP status {status}"),
                Ok((status, _)) => {
                    return Err(
                        Error::io(format!("HTTP status {status}, with no schema")).at(place)
                    );
                }
                Err(error) => error.description().to_owned(),
            };
            tracing::warn!("trying again: {place}: {outage}");
            link.input.metrics.source.retries.inc();
            let wait = link.input.context.host().sleep(RETRY_INTERVAL);
            link.stop.run_until_cancelled(wait).await.ok_or_else(interrupted)?;
        };
        let mut schemas = self.schemas.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::make_mut(&mut schemas).insert(id, Arc::new(fetched));
        Ok(())
    }

    fn parse(&self, text: &str) -> Result<WriterSchema> {
        let mut json = serde_json::from_str(text).map_err(Error::unsupported)?;
        let envelope = self.is_debezium.then(|| connect::envelope(&mut json));
        let schema = Schema::parse(&json).map_err(Error::unsupported)?;
        Ok(WriterSchema { columns: json::columns(&schema), schema, envelope })
    }
}

fn configure(http: &mut Easy, key: &str, value: &str) -> Result<()> {
    let result = match (key, value.split_once(':')) {
        ("basic.auth.user.info", Some((user, password))) => {
            http.username(user).and_then(|()| http.password(password))
        }
        ("ssl.ca.location", _) => http.cainfo(value),
        _ => {
            let setting = Setting::KafkaProperty.to(format!("{REGISTRY_PREFIX}{key}"));
            let why = message![setting, " is not a setting as given"];
            return Err(Error::described(ErrorKind::InvalidArgument, why).with_advice(
                "The registry takes basic.auth.user.info=USER:PASSWORD and ssl.ca.location=FILE.",
            ));
        }
    };
    result.map_err(Error::invalid)
}

/// The status and the body of the reply to a `GET` of `url`.
fn get(http: &Mutex<Easy>, url: &str) -> Result<(u32, Reply), curl::Error> {
    let mut http = http.lock().unwrap_or_else(PoisonError::into_inner);
    let mut body = Vec::new();
    http.url(url)?;
    let mut transfer = http.transfer();
    transfer.write_function(|part| {
        body.extend_from_slice(part);
        Ok(part.len())
    })?;
    transfer.perform()?;
    drop(transfer);
    Ok((http.response_code()?, serde_json::from_slice(&body).unwrap_or_default()))
}
