//! Requests to a schema registry, and signing in to it. No secret reaches an error or a log.

use std::collections::BTreeMap;
use std::time::Duration;

use calve_core::{Error, ErrorKind, Result, Setting, message};
use curl::easy::{Easy, List};
use serde_json::Value as Json;

use crate::RegistrySpec;
use crate::source::kafka::REGISTRY_PREFIX;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// The longest reply that is read.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// The settings, as Confluent's clients call them. The `credentials.source` ones follow from the rest.
const SETTINGS: [&str; 15] = [
    "basic.auth.credentials.source",
    "basic.auth.user.info",
    "bearer.auth.credentials.source",
    "bearer.auth.token",
    "bearer.auth.issuer.endpoint.url",
    "bearer.auth.client.id",
    "bearer.auth.client.secret",
    "bearer.auth.scope",
    "bearer.auth.logical.cluster",
    "bearer.auth.identity.pool.id",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "proxy",
];

/// How a request has ended, unless it was refused.
pub(super) enum Reply {
    Answer(u32, Json),
    /// Why there is no answer for now.
    Outage(String),
}

pub(super) struct Client {
    /// The servers of the registry. The first is asked, until it is down.
    urls: Vec<String>,
    settings: BTreeMap<String, String>,
    http: Easy,
    /// The bearer token, and when it is to be renewed.
    token: Option<(String, Duration)>,
}

fn wrong_setting(key: &str, why: &str) -> Error {
    let setting = Setting::KafkaProperty.to(format!("{REGISTRY_PREFIX}{key}"));
    Error::described(ErrorKind::InvalidArgument, message![setting, why.to_owned()])
}

/// `text` as one segment of a path, or one value of a query.
pub(super) fn escaped(text: &str) -> String {
    Easy::new().url_encode(text.as_bytes())
}

impl Client {
    pub fn new(spec: &RegistrySpec) -> Result<Self> {
        // A password may have a comma.
        let starts = spec.url.match_indices(",http").map(|(at, _)| at).chain([spec.url.len()]);
        let urls = starts.scan(0, |start, end| {
            Some(spec.url[std::mem::replace(start, end + 1)..end].trim_end_matches('/').to_owned())
        });
        let urls = Vec::from_iter(urls);
        if !urls.iter().all(|url| matches!(url.split_once("://"), Some(("http" | "https", _)))) {
            let why = message![Setting::SchemaRegistry, " must be an http:// or https:// URL"];
            return Err(Error::described(ErrorKind::InvalidArgument, why));
        }
        for (key, value) in &spec.properties {
            if !SETTINGS.contains(&key.as_str()) {
                return Err(wrong_setting(key, " is not a setting")
                    .with_advice(format!("The registry takes {}.", SETTINGS.join(", "))));
            }
            if value.contains(['\0', '\r', '\n'])
                || (key == "basic.auth.user.info" && !value.contains(':'))
            {
                return Err(wrong_setting(key, " is not a setting as given")
                    .with_advice("A value is one line, and a login is USER:PASSWORD."));
            }
        }
        let settings = BTreeMap::from_iter(spec.properties.iter().cloned());
        let oauth = [
            "bearer.auth.issuer.endpoint.url",
            "bearer.auth.client.id",
            "bearer.auth.client.secret",
        ];
        if let Some(missing) = oauth.iter().find(|key| !settings.contains_key(**key))
            && oauth.iter().any(|key| settings.contains_key(*key))
        {
            return Err(wrong_setting(missing, " is needed for OAuth"));
        }
        let token = settings.get("bearer.auth.token").map(|token| (token.clone(), Duration::MAX));
        let http = connection(&settings, "basic.auth.user.info").map_err(Error::invalid)?;
        Ok(Self { urls, settings, http, token })
    }

    /// The registry's URL, with no password in it.
    pub fn public_url(&self) -> String {
        let (scheme, rest) = self.urls[0].split_once("://").unwrap_or_default();
        format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or_default())
    }

    /// Gets `path`. `now` is the time on a monotonic clock.
    pub fn get(&mut self, path: &str, now: Duration) -> Result<Reply> {
        let issuer = self.settings.get("bearer.auth.issuer.endpoint.url").cloned();
        let is_new = self.token.as_ref().is_none_or(|(_, renewal)| *renewal <= now);
        if let Some(issuer) = issuer.as_ref().filter(|_| is_new)
            && let Some(outage) =
                self.renew_token(issuer, now).map_err(|it| it.at("the token endpoint"))?
        {
            return Ok(Reply::Outage(format!("the token endpoint: {outage}")));
        }
        let bearer = self.token.as_ref().map(|(token, _)| format!("Authorization: Bearer {token}"));
        let others = [
            ("target-sr-cluster", "bearer.auth.logical.cluster"),
            ("Confluent-Identity-Pool-Id", "bearer.auth.identity.pool.id"),
        ];
        let others = others
            .iter()
            .filter_map(|(name, key)| Some(format!("{name}: {}", self.settings.get(*key)?)));
        let mut headers = List::new();
        bearer
            .into_iter()
            .chain(others)
            .try_for_each(|header| headers.append(&header))
            .map_err(Error::invalid)?;
        self.http.http_headers(headers).map_err(Error::internal)?;
        match send(&mut self.http, &format!("{}{path}", self.urls[0]))? {
            // A token may be revoked before its time.
            Reply::Answer(401, _) if issuer.is_some() && !is_new => {
                self.token = None;
                self.get(path, now)
            }
            Reply::Outage(why) => {
                self.urls.rotate_left(1);
                Ok(Reply::Outage(why))
            }
            answer => Ok(answer),
        }
    }

    /// Asks for a token by OAuth's client credentials. Returns the outage, if there is one.
    fn renew_token(&mut self, issuer: &str, now: Duration) -> Result<Option<String>> {
        let setting = |key: &str| self.settings.get(key).map_or("", String::as_str);
        let scope = Some(setting("bearer.auth.scope")).filter(|scope| !scope.is_empty());
        let scope = scope.map(|scope| format!("&scope={}", escaped(scope))).unwrap_or_default();
        let prepare = || {
            let mut http = connection(&self.settings, "")?;
            http.username(setting("bearer.auth.client.id"))?;
            http.password(setting("bearer.auth.client.secret"))?;
            http.post_fields_copy(format!("grant_type=client_credentials{scope}").as_bytes())
                .map(|()| http)
        };
        let (status, reply) = match send(&mut prepare().map_err(Error::invalid)?, issuer)? {
            Reply::Answer(status, reply) => (status, reply),
            Reply::Outage(why) => return Ok(Some(why)),
        };
        let token = reply["access_token"]
            .as_str()
            .filter(|token| status == 200 && !token.contains(char::is_control));
        let token =
            token.ok_or_else(|| Error::io(format!("HTTP status {status}, with no token")))?;
        let life = Duration::from_secs(reply["expires_in"].as_u64().unwrap_or(60).min(1 << 24));
        self.token = Some((token.to_owned(), now + life * 4 / 5));
        Ok(None)
    }
}

/// A connection with the TLS of `settings`, and the login in the setting `login` if there is one.
fn connection(settings: &BTreeMap<String, String>, login: &str) -> Result<Easy, curl::Error> {
    let mut http = Easy::new();
    http.timeout(REQUEST_TIMEOUT)?;
    for (key, value) in settings {
        match (key.as_str(), value.split_once(':')) {
            (key, Some((user, password))) if key == login => {
                http.username(user).and_then(|()| http.password(password))
            }
            ("ssl.ca.location", _) if std::path::Path::new(value).is_dir() => http.capath(value),
            ("ssl.ca.location", _) => http.cainfo(value),
            ("ssl.certificate.location", _) => http.ssl_cert(value),
            ("ssl.key.location", _) => http.ssl_key(value),
            ("ssl.key.password", _) => http.key_password(value),
            ("proxy", _) => http.proxy(value),
            _ => Ok(()),
        }?;
    }
    Ok(http)
}

fn send(http: &mut Easy, url: &str) -> Result<Reply> {
    let mut body = Vec::new();
    let mut perform = || {
        http.url(url)?;
        let mut transfer = http.transfer();
        transfer.write_function(|part| {
            body.extend_from_slice(part);
            Ok(if body.len() > MAX_REPLY_BYTES { 0 } else { part.len() })
        })?;
        transfer.perform()?;
        drop(transfer);
        http.response_code()
    };
    match perform() {
        Ok(status @ (408 | 429 | 500..)) => Ok(Reply::Outage(format!("HTTP status {status}"))),
        Ok(status) => Ok(Reply::Answer(status, serde_json::from_slice(&body).unwrap_or_default())),
        Err(error) => {
            let detail = error.extra_description().filter(|_| !error.is_url_malformed());
            let why = detail.unwrap_or(error.description()).to_owned();
            let is_refusal = error.is_url_malformed()
                || error.is_unsupported_protocol()
                || error.is_peer_failed_verification()
                || error.is_ssl_cacert()
                || error.is_ssl_cacert_badfile()
                || error.is_ssl_certproblem()
                || error.is_write_error()
                || why.contains("alert");
            if is_refusal { Err(Error::io(why)) } else { Ok(Reply::Outage(why)) }
        }
    }
}
