//! The `Authorization` header of a catalog's requests: a fixed value, or an OAuth2 token that is
//! kept fresh.

use std::time::{Duration, Instant};

use base64::Engine;
use calve_core::{Error, Result};
use http::Method;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::http::{Call, Http};
use crate::settings::Settings;

#[derive(Deserialize)]
struct Token {
    access_token: String,
    /// The token's lifetime in seconds. Some servers send the number as a string.
    #[serde(default)]
    expires_in: serde_json::Value,
}

pub(super) struct Auth {
    pub signs: bool,
    /// The request for a new token, where there are client credentials.
    grant: Option<Call>,
    /// The header, and the time from which it should be renewed.
    held: Mutex<Option<(String, Option<Instant>)>>,
}

fn grant(root: &str, settings: &Settings) -> Result<Option<Call>> {
    let typed = settings
        .get("credential")
        .map(|text| text.split_once(':').map_or((None, text), |(id, secret)| (Some(id), secret)));
    let nested = || {
        Some((settings.get("auth.oauth2.client_id"), settings.get("auth.oauth2.client_secret")?))
    };
    let Some((id, secret)) = typed.or_else(nested) else { return Ok(None) };
    let fields = [
        ("grant_type", Some("client_credentials")),
        ("client_id", id),
        ("client_secret", Some(secret)),
        ("scope", settings.first(&["scope", "auth.oauth2.scope"]).or(typed.map(|_| "catalog"))),
        ("audience", settings.get("audience")),
        ("resource", settings.get("resource")),
    ];
    let fields = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish().into();
    let url = match settings
        .first(&["oauth2-server-uri", "auth.oauth2.token_url"])
        .unwrap_or("v1/oauth/tokens")
    {
        url if url.contains("://") => url.to_owned(),
        path => format!("{root}/{}", path.trim_start_matches('/')),
    };
    Call { body, ..Call::new(Method::POST, url) }
        .with("content-type", "application/x-www-form-urlencoded")
        .map(Some)
}

impl Auth {
    pub fn new(root: &str, settings: &Settings) -> Result<Self> {
        settings
            .reject_unsupported(&[("ssl.client.cert", "signing in with a client certificate")])?;
        let kind =
            settings.first(&["rest.auth.type", "auth.type"]).unwrap_or("oauth2").to_lowercase();
        let (header, grant) = match kind.as_str() {
            "oauth2" | "sigv4" => (
                settings.get("token").map(|token| format!("Bearer {token}")),
                grant(root, settings)?,
            ),
            "none" | "noop" => (None, None),
            "basic" => {
                let [user, password] = ["username", "password"].map(|part| {
                    settings
                        .first(&[&format!("rest.auth.basic.{part}"), &format!("auth.basic.{part}")])
                        .unwrap_or_default()
                });
                (
                    Some(format!(
                        "Basic {}",
                        base64::prelude::BASE64_STANDARD.encode(format!("{user}:{password}"))
                    )),
                    None,
                )
            }
            other => {
                return Err(Error::unsupported(format!(
                    "signing in to a catalog by {other} is not supported"
                ))
                .with_hint("Get a token in another way, and give it as the property `token`."));
            }
        };
        let signs = kind == "sigv4" || settings.is_on("rest.sigv4-enabled")?;
        Ok(Self { signs, grant, held: Mutex::new(header.map(|header| (header, None))) })
    }

    /// Returns the header, if there is one. If the cached header is `refused`, fetches a new token
    /// where that is possible.
    pub async fn header(&self, http: &Http, refused: Option<&str>) -> Result<Option<String>> {
        let mut held = self.held.lock().await;
        let is_good = |(header, renewal): &(String, Option<Instant>)| {
            Some(header.as_str()) != refused
                && renewal.is_none_or(|renewal| Instant::now() < renewal)
        };
        if let Some(grant) = self.grant.as_ref().filter(|_| !held.as_ref().is_some_and(is_good)) {
            let asked = Instant::now();
            let token: Token = match async { http.success(&http.send(grant, None).await?) }.await {
                Ok(token) => token,
                // The old token may stay valid until the outage ends.
                Err(_) if refused.is_none() && held.is_some() => {
                    return Ok(held.clone().map(|(header, _)| header));
                }
                Err(error) => return Err(Error::io(error).at("asking for a token")),
            };
            let seconds = token.expires_in.to_string().trim_matches('"').parse::<u32>().ok();
            let renewal =
                seconds.map(|seconds| asked + Duration::from_secs(seconds.into()) * 3 / 4);
            *held = Some((format!("Bearer {}", token.access_token), renewal));
        }
        Ok(held.as_ref().map(|(header, _)| header.clone()))
    }
}
