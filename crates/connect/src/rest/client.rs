//! The client of a REST catalog, with the routes that the catalog's `/config` defines.

use calve_core::{Error, ErrorKind, Result, Setting, message};
use calve_table::TableName;
use http::{Method, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::auth::Auth;
use super::http::{Call, Http, NoReply, Reply, Signer};
use crate::settings::{Settings, without_secrets};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

#[derive(Deserialize)]
struct Config {
    defaults: Option<Settings>,
    overrides: Option<Settings>,
}

pub(super) struct Client {
    root: String,
    configured: Settings,
    /// The merged settings: the server's defaults, then the client's settings, then the server's
    /// overrides.
    merged: OnceCell<Settings>,
    auth: Auth,
    signer: Option<Signer>,
    pub http: Http,
}

impl Client {
    pub fn new(uri: &str, settings: &Settings) -> Result<Self> {
        let root = uri.trim_end_matches('/').to_owned();
        if without_secrets(&root) != root {
            return Err(Error::invalid(format!(
                "the address {} cannot hold a password or a query",
                without_secrets(&root)
            ))
            .with_advice(message![
                "Give the warehouse and credentials with ",
                Setting::CatalogProperty,
                "."
            ]));
        }
        let auth = Auth::new(&root, settings)?;
        let signer = auth.signs.then(|| Signer::new(settings)).transpose()?;
        Ok(Self {
            root,
            configured: settings.clone(),
            merged: OnceCell::new(),
            auth,
            signer,
            http: Http::new(settings)?,
        })
    }

    pub async fn settings(&self) -> Result<&Settings> {
        let ask = || async {
            let query =
                self.configured.get("warehouse").map(|name| format!("?warehouse={}", encode(name)));
            let call = Call::new(
                Method::GET,
                format!("{}/v1/config{}", self.root, query.unwrap_or_default()),
            );
            let config: Config =
                self.http.success(&self.send(call, None).await?).map_err(|error| {
                    match error.kind() {
                        ErrorKind::NotFound => Error::io(error)
                            .with_hint("Check the catalog's URL, and its property `warehouse`."),
                        _ => error,
                    }
                })?;
            Ok::<_, Error>(
                config
                    .defaults
                    .unwrap_or_default()
                    .overridden_by(&self.configured)
                    .overridden_by(&config.overrides.unwrap_or_default()),
            )
        };
        self.merged.get_or_try_init(ask).await.map_err(|error| error.at(&self.root))
    }

    /// Sends `call`. `token` is a table's own token, if the catalog gave one. If the credentials
    /// are refused, the call is repeated once with a new token.
    pub async fn send(&self, mut call: Call, token: Option<String>) -> Result<Reply, NoReply> {
        call = call.with("x-iceberg-access-delegation", "vended-credentials")?;
        for (name, value) in &self.merged.get().unwrap_or(&self.configured).0 {
            if let Some(name) = name.strip_prefix("header.") {
                call = call.with(name, value)?;
            }
        }
        let mut authorization = match token {
            Some(token) => Some(format!("Bearer {token}")),
            None => self.auth.header(&self.http, None).await?,
        };
        let mut is_second = false;
        loop {
            if let Some(value) = &authorization {
                call = call.with(header::AUTHORIZATION.as_str(), value)?;
            }
            let reply = self.http.send(&call, self.signer.as_ref()).await?;
            if is_second || !matches!(reply.status.as_u16(), 401 | 419) {
                return Ok(reply);
            }
            match self.auth.header(&self.http, authorization.as_deref()).await? {
                Some(other) if Some(&other) != authorization.as_ref() => {
                    (authorization, is_second) = (Some(other), true)
                }
                _ => return Ok(reply),
            }
        }
    }

    pub async fn namespaces_url(&self) -> Result<String> {
        let settings = self.settings().await?;
        // Servers differ in whether they encode the prefix, and some have slashes in it.
        let prefix =
            settings.get("prefix").unwrap_or_default().split('/').filter(|part| !part.is_empty());
        let prefix = prefix.map(|part| encode(&percent_decode_str(part).decode_utf8_lossy()) + "/");
        let root = settings.get("uri").unwrap_or(&self.root).trim_end_matches('/');
        Ok(format!("{root}/v1/{}namespaces", String::from_iter(prefix)))
    }

    pub async fn encode_namespace(&self, levels: &[String]) -> Result<String> {
        let separator = self.settings().await?.get("namespace-separator").unwrap_or("%1F");
        Ok(Vec::from_iter(levels.iter().map(|level| encode(level))).join(separator))
    }

    pub async fn tables_url(&self, namespace: &[String]) -> Result<String> {
        Ok(format!(
            "{}/{}/tables",
            self.namespaces_url().await?,
            self.encode_namespace(namespace).await?
        ))
    }

    pub async fn table_url(&self, name: &TableName) -> Result<String> {
        let (namespace, table) = name.split()?;
        Ok(format!("{}/{}", self.tables_url(namespace).await?, encode(table)))
    }
}
