//! The REST catalog, following Iceberg's OpenAPI specification.

mod auth;
mod client;
mod http;
mod namespaces;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ::http::Method;
use async_trait::async_trait;
use calve_core::iceberg::{TableRequirement, TableUpdate};
use calve_core::{Error, ErrorKind, Result, TableMetadata};
use calve_table::{Catalog, Files, Namespaces, Outcome, Staged, TableName, TableState};
use client::Client;
use futures::FutureExt;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use self::http::{Call, Reply};
use crate::settings::Settings;
use crate::store::Stores;
use crate::store::lease::{Grant, Lease};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Version<'a> {
    metadata_location: Option<String>,
    #[serde(borrow)]
    metadata: &'a RawValue,
}

impl Version<'_> {
    fn metadata(&self) -> Result<TableMetadata> {
        TableMetadata::from_bytes(self.metadata.get().as_bytes())
    }

    fn state(self, files: Files, e_tag: Option<String>) -> Result<TableState> {
        let mut state = TableState::new(self.metadata()?, self.metadata_location, files);
        state.e_tag = e_tag;
        Ok(state)
    }
}

/// Access to one table's files, with its vended credentials.
#[derive(Clone)]
struct Access {
    files: Files,
    lease: Arc<Lease>,
    /// When the requests that overlapped the last commit should have ended.
    quiet_at: Option<Instant>,
}

/// A request that overlapped a commit is assumed to last this many times as long as the commit, and
/// at least `MIN_OVERLAP`.
const OVERLAP_FACTOR: u32 = 4;
const MIN_OVERLAP: Duration = Duration::from_millis(500);

pub(crate) struct RestCatalog {
    client: Arc<Client>,
    tables: Mutex<BTreeMap<TableName, Access>>,
}

/// Requests a table's vended credentials again. For a table that is only staged, repeats the
/// `staging` call.
async fn renew(client: Arc<Client>, name: TableName, staging: Option<Call>) -> Result<Grant> {
    let load = Call::new(Method::GET, client.table_url(&name).await? + "?snapshots=refs");
    let mut reply = client.send(load, None).await?;
    if let Some(staging) = staging.filter(|_| reply.status == 404) {
        reply = client.send(staging, None).await?;
    }
    client.http.success(&reply)
}

impl RestCatalog {
    pub fn new(uri: &str, settings: &Settings) -> Result<Self> {
        Ok(Self { client: Arc::new(Client::new(uri, settings)?), tables: Mutex::default() })
    }

    fn tables(&self) -> MutexGuard<'_, BTreeMap<TableName, Access>> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns access to a table's files, with the vended credentials in `reply`.
    async fn files(&self, name: &TableName, reply: &Reply, staging: Option<Call>) -> Result<Files> {
        let (grant, settings): (Grant, _) =
            (self.client.http.success(reply)?, self.client.settings().await?);
        if grant.config.as_ref().and_then(|config| config.get("scan-planning-mode"))
            == Some("server")
        {
            return Err(Error::unsupported(
                "the catalog insists on planning scans itself, which is not supported",
            ));
        }
        let mut tables = self.tables();
        if let Some(known) = tables.get(name).filter(|_| staging.is_none()) {
            known.lease.replace(grant);
            return Ok(known.files.clone());
        }
        let (client, table_name) = (self.client.clone(), name.clone());
        let lease = Lease::new(
            grant,
            Box::new(move || renew(client.clone(), table_name.clone(), staging.clone()).boxed()),
        );
        let files = Files::new(Stores::shared(settings.clone(), Some(lease.clone())));
        tables.insert(name.clone(), Access { files: files.clone(), lease, quiet_at: None });
        Ok(files)
    }

    /// Returns the outcome of a commit that was refused with `reason`. It is a conflict if the
    /// table has changed: another commit may have taken the sequence number, or a proxy may have
    /// sent a duplicate request first.
    async fn after_refusal(
        &self,
        name: &TableName,
        base: Option<&TableState>,
        reason: Error,
    ) -> Result<Outcome> {
        match (self.load(name, base).await, base) {
            (Ok(None), None) => Err(reason),
            (Ok(Some(newest)), Some(base)) if newest.is_same_version(base) => Err(reason),
            (Ok(_), _) => Ok(Outcome::Conflict),
            (Err(error), _) => Ok(Outcome::Unknown(error)),
        }
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn load(
        &self,
        name: &TableName,
        known: Option<&TableState>,
    ) -> Result<Option<TableState>> {
        let mut call = Call::new(Method::GET, self.client.table_url(name).await?);
        if let Some(e_tag) = known.and_then(|known| known.e_tag.as_deref()) {
            call = call.with("if-none-match", e_tag)?;
        }
        let reply = self.client.send(call, None).await?;
        match reply.status.as_u16() {
            304 => return Ok(known.cloned()),
            404 => {
                // A 404 need not mean that the table is missing. A gateway with no server behind it
                // returns 404 too, and so does Java's server for a lost metadata file.
                let message = reply.error_message();
                if message.is_empty() || message.starts_with("NotFoundException") {
                    let error = Error::io(self.client.http.refusal(&reply)).at(name);
                    return Err(if message.is_empty() { error.transient(None) } else { error });
                }
                return Ok(None);
            }
            _ => {}
        }
        let files = self.files(name, &reply, None).await.map_err(|error| error.at(name))?;
        let version: Version<'_> = reply.json()?;
        let known = known.filter(|known| {
            known.metadata_location.is_some()
                && known.metadata_location == version.metadata_location
        });
        if let Some(known) = known.filter(|known| !known.has_shared_name()) {
            return Ok(Some(known.clone()));
        }
        let state = version.state(files, reply.e_tag.clone()).map_err(|error| error.at(name))?;
        Ok(Some(known.filter(|known| known.is_same_version(&state)).cloned().unwrap_or(state)))
    }

    async fn stage(
        &self,
        name: &TableName,
        draft: &TableMetadata,
        wanted: Option<&str>,
    ) -> Result<Staged> {
        let (namespace, table) = name.split()?;
        let version = (draft.format_version() as u8).to_string();
        let properties = BTreeMap::from_iter(
            draft.properties().iter().chain([("format-version", version.as_str())]),
        );
        let mut body = json!({
            "name": table, "schema": draft.schema(), "partition-spec": draft.spec(),
            "write-order": draft.sort_order(), "properties": properties, "stage-create": true,
        });
        wanted.inspect(|location| body["location"] = json!(location));
        let url = self.client.tables_url(namespace).await?;
        // Some servers stage a table in a namespace that does not exist, and then fail at the
        // commit.
        self.client.ensure_namespace(namespace, &BTreeMap::new()).await?;
        let mut reply = self.client.send(Call::post(url.clone(), &body), None).await?;
        if matches!(reply.status.as_u16(), 400 | 406 | 501)
            && reply.error_message().to_lowercase().contains("stage")
        {
            tracing::warn!(
                "the catalog cannot stage a table, so {name} is created now, and stays if its load fails"
            );
            body["stage-create"] = json!(false);
            reply = self.client.send(Call::post(url.clone(), &body), None).await?;
        }
        let is_staged =
            reply.status.is_success() && reply.json::<Version<'_>>()?.metadata_location.is_none();
        // Another writer may have created the table first. The caller finds that out at the commit,
        // just as if that writer had come later.
        let existing = if is_staged { None } else { self.load(name, None).await? };
        if let Some(state) = existing {
            let mut staged = Staged::at(state.metadata.location(), state.files.clone());
            staged.created = reply.status.is_success().then_some(state);
            return Ok(staged);
        }
        if !reply.status.is_success() {
            return Err(self.client.http.refusal(&reply).at(name));
        }
        let metadata = reply.json::<Version<'_>>()?.metadata()?;
        body["location"] = json!(metadata.location());
        let mut staged = Staged::at(
            metadata.location(),
            self.files(name, &reply, Some(Call::post(url, &body))).await?,
        );
        let defaults = metadata.properties().iter().filter(|(key, _)| *key != "format-version");
        (staged.uuid, staged.properties) =
            (metadata.uuid(), defaults.map(|(key, value)| (key.into(), value.into())).collect());
        Ok(staged)
    }

    async fn commit(
        &self,
        name: &TableName,
        base: Option<&TableState>,
        requirements: &[TableRequirement],
        updates: &[TableUpdate],
    ) -> Result<Outcome> {
        let (namespace, table) = name.split()?;
        let access = self.tables().get(name).cloned();
        let Access { files, lease, .. } =
            access.ok_or_else(|| Error::internal("a commit to a table that was never loaded"))?;
        // Up to Iceberg 1.8, a server accepts only one snapshot in each `remove-snapshots` update.
        let updates = Vec::from_iter(updates.iter().flat_map(|update| {
            match update {
                TableUpdate::RemoveSnapshots { snapshot_ids } => Vec::from_iter(
                    snapshot_ids
                        .iter()
                        .map(|id| TableUpdate::RemoveSnapshots { snapshot_ids: vec![*id] }),
                ),
                other => vec![other.clone()],
            }
        }));
        let body = json!({"identifier": {"namespace": namespace, "name": table}, "requirements": requirements, "updates": updates});
        let call = Call::post(self.client.table_url(name).await?, &body);
        let sent_at = Instant::now();
        let reply = self.client.send(call, lease.token()).await;
        if let Some(access) = self.tables().get_mut(name) {
            let overlap = MIN_OVERLAP.max(OVERLAP_FACTOR * sent_at.elapsed());
            access.quiet_at = Some(Instant::now() + overlap);
        }
        let reply = match reply {
            Ok(reply) => reply,
            Err(no_reply) if no_reply.was_sent => return Ok(Outcome::Unknown(no_reply.error)),
            Err(no_reply) => return Err(no_reply.error),
        };
        let refusal = || self.client.http.refusal(&reply).at(name);
        Ok(match reply.status.as_u16() {
            200..300 => {
                let state = reply
                    .json::<Version<'_>>()
                    .and_then(|version| version.state(files, reply.e_tag.clone()));
                state.map_or_else(Outcome::Unknown, Outcome::Committed)
            }
            409 => Outcome::Conflict,
            400 | 404 => return self.after_refusal(name, base, refusal()).await,
            status @ 300..500 if status != 408 => return Err(refusal()),
            _ => Outcome::Unknown(refusal()),
        })
    }

    /// A server that gives overlapping commits the same metadata file name, as SeaweedFS does, lets
    /// the later commit overwrite the earlier, so this waits for overlapping requests to end. Any
    /// other server is only asked whether it still has the commit.
    async fn settle(&self, name: &TableName, state: &TableState) -> Result<Option<TableState>> {
        let quiet_at = self.tables().get(name).and_then(|access| access.quiet_at);
        if let Some(quiet_at) = quiet_at.filter(|_| state.has_shared_name()) {
            tokio::time::sleep_until(quiet_at.into()).await;
        }
        Ok(self.load(name, Some(state)).await?.filter(|newest| !newest.is_same_version(state)))
    }

    async fn list(&self, namespace: &TableName) -> Result<Vec<TableName>> {
        let mut names = BTreeSet::new();
        let mut pending = vec![namespace.levels().to_vec()];
        while let Some(levels) = pending.pop() {
            let (tables, below) = match self.client.children(&levels).await {
                Err(error) if error.kind() == ErrorKind::NotFound && !levels.is_empty() => continue,
                other => other?,
            };
            names.extend(
                tables.iter().flat_map(|table| TableName::new(levels.iter().chain([table]))),
            );
            pending.extend(below);
        }
        Ok(names.into_iter().collect())
    }

    fn namespaces(&self) -> Option<&dyn Namespaces> {
        Some(&*self.client)
    }

    async fn drop_table(&self, name: &TableName, purge: bool) -> Result<bool> {
        let url = format!("{}?purgeRequested={purge}", self.client.table_url(name).await?);
        let reply = self.client.send(Call::new(Method::DELETE, url), None).await?;
        self.tables().remove(name);
        if reply.status.is_success() {
            Ok(true)
        } else {
            Err(self.client.http.refusal(&reply).at(name))
        }
    }
}
