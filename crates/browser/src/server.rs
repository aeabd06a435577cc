//! The tables of a `calve view` server, which holds the credentials and talks to the catalog.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use calve_core::iceberg::{TableRequirement, TableUpdate};
use calve_core::{Error, Result, TableMetadata};
use calve_table::{Catalog, Files, Outcome, Staged, TableName, TableState};
use object_store::PutMode;
use send_wrapper::SendWrapper;
use serde::Deserialize;
use serde_json::value::RawValue;
use web_sys::Response;

use crate::fetch::{self, encode};
use crate::store::{Backend, BrowserStorage};

/// The catalog of the `calve view` server that the page or the worker came from.
#[derive(Default)]
pub struct ServerCatalog {
    allows_writes: AtomicBool,
}

#[derive(Deserialize)]
struct Version<'a> {
    location: Option<String>,
    read_only: Option<String>,
    allows_writes: bool,
    #[serde(borrow)]
    metadata: &'a RawValue,
}

/// The files of a served table. The string is a URL to which a file's location is appended.
struct ServedFiles(String);

#[async_trait(?Send)]
impl Backend for ServedFiles {
    async fn read(&self, location: &str, range: Option<Range<u64>>) -> object_store::Result<Bytes> {
        fetch::read(&(self.0.clone() + &encode(location)), range).await
    }

    async fn size(&self, location: &str) -> object_store::Result<u64> {
        fetch::size(&(self.0.clone() + &encode(location))).await
    }

    /// The server accepts only new files, so the mode is ignored.
    async fn put(&self, location: &str, bytes: Bytes, _: PutMode) -> object_store::Result<()> {
        fetch::put(&(self.0.clone() + &encode(location)), &bytes).await
    }
}

fn url(route: &str, name: &TableName, known: Option<&TableState>) -> String {
    let known = known.and_then(|state| state.metadata_location.as_deref());
    let known = known.map(|location| format!("&known={}", encode(location))).unwrap_or_default();
    format!("api/{route}?table={}{known}", encode(&name.levels().join("/")))
}

fn unreachable<T>(_: T) -> Error {
    Error::io("the server of `calve view` cannot be reached")
        .with_hint("If it has stopped, start it again and open its new URL.")
}

async fn refusal(response: &Response) -> Error {
    let message = fetch::text(response).await;
    if response.status() == 403 { Error::invalid(message) } else { Error::io(message) }
}

impl ServerCatalog {
    /// Whether the server was started with `--allow-writes`. This is known once a table is loaded.
    pub fn allows_writes(&self) -> bool {
        self.allows_writes.load(Ordering::Relaxed)
    }

    async fn state(&self, name: &TableName, response: &Response) -> Result<TableState> {
        let bytes = fetch::body(response).await.map_err(unreachable)?;
        let version: Version<'_> = serde_json::from_slice(&bytes).map_err(Error::io)?;
        self.allows_writes.store(version.allows_writes, Ordering::Relaxed);
        let metadata = TableMetadata::from_bytes(version.metadata.get().as_bytes())?;
        let files = BrowserStorage::shared(ServedFiles(url("file", name, None) + "&location="));
        let mut state = TableState::new(metadata, version.location, Files::new(files));
        state.read_only = version.read_only.map(Error::invalid);
        Ok(state)
    }
}

#[async_trait]
impl Catalog for ServerCatalog {
    async fn load(
        &self,
        name: &TableName,
        known: Option<&TableState>,
    ) -> Result<Option<TableState>> {
        SendWrapper::new(async {
            let response = fetch::send("GET", &url("metadata", name, known), None, None).await;
            let response = response.map_err(unreachable)?;
            match response.status() {
                200 => self.state(name, &response).await.map(Some),
                204 => Ok(known.cloned()),
                404 => Ok(None),
                _ => Err(refusal(&response).await),
            }
        })
        .await
    }

    async fn stage(&self, name: &TableName, _: &TableMetadata, _: Option<&str>) -> Result<Staged> {
        Err(Error::invalid(format!("there is no table {name}, and the page cannot create one")))
    }

    async fn commit(
        &self,
        name: &TableName,
        base: Option<&TableState>,
        requirements: &[TableRequirement],
        updates: &[TableUpdate],
    ) -> Result<Outcome> {
        let body =
            serde_json::json!({"requirements": requirements, "updates": updates}).to_string();
        SendWrapper::new(async {
            let url = url("commit", name, base);
            let ty = ("content-type", "application/json");
            let response = match fetch::send("POST", &url, Some(ty), Some(body.as_bytes())).await {
                Ok(response) => response,
                Err(error) => return Ok(Outcome::Unknown(unreachable(error))),
            };
            Ok(match response.status() {
                200 => self
                    .state(name, &response)
                    .await
                    .map_or_else(Outcome::Unknown, Outcome::Committed),
                409 => Outcome::Conflict,
                400..500 => return Err(refusal(&response).await),
                _ => Outcome::Unknown(refusal(&response).await),
            })
        })
        .await
    }

    async fn list(&self, _: &TableName) -> Result<Vec<TableName>> {
        SendWrapper::new(async {
            let response =
                fetch::send("GET", "api/tables", None, None).await.map_err(unreachable)?;
            if !response.ok() {
                return Err(refusal(&response).await);
            }
            let names: Vec<String> =
                serde_json::from_str(&fetch::text(&response).await).map_err(Error::io)?;
            names.iter().map(|name| TableName::new(name.split('/'))).collect()
        })
        .await
    }
}
