//! The schemas of a Confluent-style registry.
//!
//! A registry that cannot be reached is an outage, and is waited for. A message is rejected only if
//! the registry answers that it does not have the message's schema.

mod client;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use calve_core::{Error, ErrorKind, Result};
use calve_decode::{MessageType, ProtoFile, ProtoSchema};
use client::Client;
use serde::Deserialize;
use serde_json::Value as Json;

use super::confluent::{SchemaId, framing, take_id, take_indexes};
use crate::batch::MessageBatch;
use crate::http::{Reply, escaped};
use crate::source::{SourceLink, interrupted, run_on_thread};
use crate::{RegistrySpec, lock};

/// The registry's own code for an id that it does not know.
const NO_SUCH_SCHEMA: u32 = 40403;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// How long an id that the registry lacks is not asked for again.
const MISSING_TIME: Duration = Duration::from_millis(100);

/// The most schemas that one schema may refer to, directly or not.
const MAX_REFERENCES: usize = 1000;

/// How many schemas of keys are fetched for a batch, only to learn the source's key.
const MAX_SAMPLED_KEYS: usize = 4;

/// A topic, whether the schema is that of keys, and its id. An id is unique only in its context, which
/// the registry finds by the subject.
type SchemaKey = (Arc<str>, bool, SchemaId);

enum Schema {
    One(MessageType),
    /// A file, and its messages that have been seen, by their indexes.
    Protobuf(ProtoSchema, Mutex<HashMap<Vec<i64>, MessageType>>),
}

pub(super) struct Registry {
    client: Arc<Mutex<Client>>,
    public_url: String,
    is_debezium: bool,
    /// Each schema, or else when the registry last said that it lacks the id.
    schemas: Mutex<HashMap<SchemaKey, Result<Arc<Schema>, Duration>>>,
}

#[derive(Deserialize)]
struct Registered {
    schema: String,
    #[serde(rename = "schemaType")]
    format: Option<String>,
    references: Option<Vec<Reference>>,
    subject: Option<String>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i32,
}

/// The context of a qualified subject, with its colons.
fn context_of(subject: &str) -> &str {
    subject.strip_prefix(":.").and_then(|rest| rest.find(':')).map_or("", |len| &subject[..len + 3])
}

impl Registry {
    pub fn new(spec: &RegistrySpec, is_debezium: bool) -> Result<Self> {
        let client = Client::new(spec)?;
        let public_url = client.public_url();
        Ok(Self {
            client: Arc::new(Mutex::new(client)),
            public_url,
            is_debezium,
            schemas: Mutex::default(),
        })
    }

    fn place(&self, id: SchemaId) -> String {
        format!("schema {id} of the registry at {}", self.public_url)
    }

    /// The type of a message that has a fetched schema. `framing` is what follows the schema's id.
    pub fn message_type(
        &self,
        topic: &str,
        is_key: bool,
        id: SchemaId,
        framing: &mut &[u8],
    ) -> Result<MessageType> {
        let schema = lock(&self.schemas).get(&(topic.into(), is_key, id)).cloned();
        let schema = schema.ok_or_else(|| Error::internal("a schema was not fetched"))?;
        let (file, types) = match schema.as_deref() {
            Err(_) => return Err(Error::bad_input(format!("there is no {}", self.place(id)))),
            Ok(Schema::One(ty)) => return Ok(ty.clone()),
            Ok(Schema::Protobuf(file, types)) => (file, types),
        };
        let (indexes, mut types) = (take_indexes(framing)?, lock(types));
        if let Some(ty) = types.get(&indexes) {
            return Ok(ty.clone());
        }
        let ty = file.message_at(&indexes).map_err(|error| error.at(self.place(id)))?;
        Ok(types.entry(indexes).or_insert(ty).clone())
    }

    /// Fetches the schemas of `messages` that are not known yet. An outage is waited out until the
    /// job stops.
    pub async fn fetch_all(&self, messages: &MessageBatch, link: &SourceLink) -> Result<()> {
        let (mut wanted, mut seen, mut sampled_keys) = (Vec::new(), HashSet::new(), 0);
        let mut last = [None; 2];
        let mut add = |index: usize, payload: &[u8], is_key: bool| {
            let id = take_id(&mut framing(messages, index, payload, is_key).0)?;
            let here = Some((messages.origins[index].partition, id));
            let key = || (messages.partition(index).topic.clone(), is_key, id);
            (std::mem::replace(&mut last[usize::from(is_key)], here) != here && seen.insert(key()))
                .then(|| wanted.push(key()))
        };
        for index in 0..messages.len() {
            let is_tombstone = messages.is_tombstone(index);
            if !is_tombstone || link.request.decodes_keys() {
                add(index, messages.payload(index), is_tombstone);
            }
            if self.is_debezium && sampled_keys < MAX_SAMPLED_KEYS {
                sampled_keys += usize::from(
                    messages.key(index).and_then(|key| add(index, key, true)).is_some(),
                );
            }
        }
        // Junk may name an id before a schema has it.
        let now = link.input.now();
        let is_known = |known: &Result<_, Duration>| {
            known.as_ref().err().is_none_or(|at| now < *at + MISSING_TIME)
        };
        wanted.retain(|key| !lock(&self.schemas).get(key).is_some_and(is_known));
        for key in wanted {
            let schema =
                self.fetch(&key, link).await.map_err(|error| error.at(self.place(key.2)))?;
            lock(&self.schemas).insert(key, schema.map(Arc::new).ok_or(now));
        }
        Ok(())
    }

    /// The status and the body of the reply to a `GET` of `path`, for the schema `id`.
    async fn get(&self, path: &str, id: SchemaId, link: &SourceLink) -> Result<(u32, Json)> {
        let metrics = &link.input.metrics.source;
        loop {
            let (client, path, now) = (self.client.clone(), path.to_owned(), link.input.now());
            let reply = run_on_thread(move || lock(&client).get(&path, now)).await?;
            match reply.ok_or_else(|| Error::internal("a request has panicked"))?? {
                Reply::Answer(status, body) => return Ok((status, body)),
                Reply::Outage(why) => tracing::warn!("trying again: {}: {why}", self.place(id)),
            }
            metrics.retries.inc();
            let wait = link.input.context.host().sleep(RETRY_INTERVAL);
            link.stop.run_until_cancelled(wait).await.ok_or_else(interrupted)?;
        }
    }

    /// Returns `None` if the registry says that it has no such schema.
    async fn get_schema(
        &self,
        path: &str,
        id: SchemaId,
        link: &SourceLink,
    ) -> Result<Option<Registered>> {
        match self.get(path, id, link).await? {
            (404, body) if body["error_code"] == NO_SUCH_SCHEMA => Ok(None),
            // A registry from before GUIDs has no such route, but answers for any id.
            (404, _) if path.starts_with("/schemas/guids/") => {
                Box::pin(self.get_schema("/schemas/ids/0", id, link)).await.map(|_| None)
            }
            (200, body) if let Ok(registered) = Registered::deserialize(&body) => {
                Ok(Some(registered))
            }
            (status, _) => Err(Error::io(format!("HTTP status {status}, with no schema"))),
        }
    }

    async fn fetch(
        &self,
        (topic, is_key, id): &SchemaKey,
        link: &SourceLink,
    ) -> Result<Option<Schema>> {
        let (id, subject) =
            (*id, escaped(&format!("{topic}-{}", if *is_key { "key" } else { "value" })));
        let (path, owners) = match id {
            SchemaId::Number(number) if i32::try_from(number).is_err() => return Ok(None),
            SchemaId::Number(_) => (
                format!("/schemas/ids/{id}?subject={subject}"),
                format!("/schemas/ids/{id}/versions?subject={subject}&deleted=true"),
            ),
            SchemaId::Guid(_) => {
                (format!("/schemas/guids/{id}"), format!("/schemas/guids/{id}/ids"))
            }
        };
        let mut found = self.get_schema(&path, id, link).await?;
        // Inside a context, the registry looks under the one subject alone.
        if let (None, Some((any_subject, _))) = (&found, path.split_once('?'))
            && self.public_url.contains("/contexts/")
        {
            found = self.get_schema(any_subject, id, link).await?;
        }
        let Some(mut root) = found else { return Ok(None) };
        if root.format.as_deref() == Some("JSON") {
            root.references = None;
        }
        // A reference is in the context of its parent, which older registries leave out of the reply.
        if root.subject.is_none() && root.references.as_ref().is_some_and(|all| !all.is_empty()) {
            let owner = &self.get(&owners, id, link).await?.1[0];
            let context = owner["context"]
                .as_str()
                .filter(|it| *it != ".")
                .map(|context| format!(":{context}:"));
            root.subject = context.or(owner["subject"].as_str().map(str::to_owned));
        }
        let format = root.format.clone();
        let all = self.with_references(root, id, link).await?;
        self.parse(format.as_deref().unwrap_or("AVRO"), &all)
            .map(Some)
            .map_err(|it| it.with_kind(ErrorKind::Unsupported))
    }

    /// The name and the text of each schema that `root` needs, each after its own references, and
    /// then of `root` itself.
    async fn with_references(
        &self,
        root: Registered,
        id: SchemaId,
        link: &SourceLink,
    ) -> Result<Vec<(String, String)>> {
        let (mut all, mut seen, mut open) =
            (Vec::new(), HashSet::new(), vec![(String::new(), root)]);
        while let Some((_, parent)) = open.last_mut() {
            let next =
                parent.references.as_mut().filter(|all| !all.is_empty()).map(|all| all.remove(0));
            let Some(Reference { name, mut subject, version }) = next else {
                all.extend(open.pop().map(|(name, done)| (name, done.schema)));
                continue;
            };
            if !seen.insert(name.clone()) {
                continue;
            }
            if seen.len() > MAX_REFERENCES {
                return Err(Error::unsupported(format!(
                    "it refers to more than the limit of {MAX_REFERENCES} schemas"
                )));
            }
            if context_of(&subject).is_empty() {
                subject.insert_str(0, context_of(parent.subject.as_deref().unwrap_or_default()));
            }
            let path = format!("/subjects/{}/versions/{version}?deleted=true", escaped(&subject));
            let found = self
                .get_schema(&path, id, link)
                .await
                .and_then(|it| it.ok_or_else(|| Error::io("there is no such schema")));
            let found = found.map_err(|error| {
                error.at(format!("its reference to version {version} of {subject:?}"))
            })?;
            open.push((name, Registered { subject: Some(subject), ..found }));
        }
        Ok(all)
    }

    fn parse(&self, format: &str, all: &[(String, String)]) -> Result<Schema> {
        let mut texts = Vec::from_iter(all.iter().map(|(_, text)| text.as_str()));
        let root = texts.pop().unwrap_or_default();
        let file = |(name, text): &(String, String)| match BASE64.decode(text) {
            Ok(descriptor) => ProtoFile::from_descriptor(&descriptor),
            Err(_) => ProtoFile::parse(name, text),
        };
        match format {
            "AVRO" => MessageType::avro(root, &texts, self.is_debezium).map(Schema::One),
            "JSON" => MessageType::json_schema(root, self.is_debezium).map(Schema::One),
            "PROTOBUF" => {
                let schema = ProtoSchema::new(
                    all.iter().map(file).collect::<Result<_>>()?,
                    self.is_debezium,
                )?;
                Ok(Schema::Protobuf(schema, Mutex::default()))
            }
            other => Err(Error::unsupported(format!(
                "its type is {other:?}, and not Avro, Protobuf or JSON Schema"
            ))),
        }
    }
}
