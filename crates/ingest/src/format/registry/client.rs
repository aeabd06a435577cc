//! Requests to a schema registry, and signing in to it. No secret reaches an error or a log.

use std::collections::BTreeMap;
use std::time::Duration;

use calve_core::{Error, ErrorKind, Result, Setting, message};
use curl::easy::{Easy, List};

use crate::RegistrySpec;
use crate::http::{Reply, request_token, send};
use crate::source::kafka::REGISTRY_PREFIX;

/// The settings, as Confluent's clients call them. The `credentials.source` ones follow from the rest.
const SETTINGS: [&str; 14] = [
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
];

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

impl Client {
    pub fn new(spec: &RegistrySpec) -> Result<Self> {
        // A password may have a comma.
        let starts = spec
            .url
            .match_indices(',')
            .map(|(at, _)| at)
            .filter(|at| spec.url[at + 1..].trim_start().starts_with("http"))
            .chain([spec.url.len()]);
        let urls = starts.scan(0, |start, end| {
            Some(
                spec.url[std::mem::replace(start, end + 1)..end]
                    .trim()
                    .trim_end_matches('/')
                    .to_owned(),
            )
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
        let [id, secret, scope] = ["client.id", "client.secret", "scope"]
            .map(|key| setting(&format!("bearer.auth.{key}")));
        let mut http = connection(&self.settings, "").map_err(Error::invalid)?;
        let granted = request_token(&mut http, issuer, [id, secret], scope)?;
        Ok(granted.map(|(token, life)| self.token = Some((token, now + life * 4 / 5))).err())
    }
}

/// A connection with the TLS of `settings`, and the login in the setting `login` if there is one.
fn connection(settings: &BTreeMap<String, String>, login: &str) -> Result<Easy, curl::Error> {
    let mut http = Easy::new();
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
            _ => Ok(()),
        }?;
    }
    Ok(http)
}
