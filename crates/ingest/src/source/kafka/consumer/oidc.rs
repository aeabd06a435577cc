//! `OAUTHBEARER` tokens from an OAuth server, under librdkafka's names for its settings.
//!
//! librdkafka can ask for them itself only if it has found libcurl where it was built.

use std::collections::BTreeMap;
use std::sync::Mutex;

use calve_core::{Error, ErrorKind, Result, Setting, message};
use calve_table::{Context, Token, TokenSource};
use curl::easy::Easy;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::http::request_token;
use crate::lock;
use crate::source::run_on_thread;

const PREFIX: &str = "sasl.oauthbearer.";
const NEEDED: [&str; 3] = ["token.endpoint.url", "client.id", "client.secret"];
const OPTIONAL: [&str; 3] = ["method", "scope", "extensions"];
const AUTHORITY_KEY: &str = "https.ca.location";

/// The settings, without their prefix.
#[derive(Clone)]
pub(super) struct Oidc(BTreeMap<String, String>);

struct OidcTokens {
    settings: Oidc,
    context: Context,
    /// The current token, and when it is to be replaced.
    current: Mutex<Option<(Token, i64)>>,
}

impl Oidc {
    /// Takes the settings out of `properties`, if those ask for this method.
    pub fn take(properties: &mut Vec<(String, String)>) -> Result<Option<Self>> {
        let asks = |(key, value): &(String, String)| {
            key.strip_prefix(PREFIX) == Some("method") && value.eq_ignore_ascii_case("oidc")
        };
        if !properties.iter().any(asks) {
            return Ok(None);
        }
        let short = |key: &str| key.strip_prefix(PREFIX).unwrap_or(key).to_owned();
        let is_own = |(key, _): &mut (String, String)| {
            key == AUTHORITY_KEY
                || (key.starts_with(PREFIX)
                    && [NEEDED, OPTIONAL].concat().contains(&short(key).as_str()))
        };
        let settings = BTreeMap::from_iter(
            properties.extract_if(.., is_own).map(|(key, value)| (short(&key), value)),
        );
        let Some(missing) = NEEDED.iter().find(|key| !settings.contains_key(**key)) else {
            return Ok(Some(Self(settings)));
        };
        let why = message![
            Setting::KafkaProperty.to(format!("{PREFIX}{missing}")),
            " is needed for OIDC"
        ];
        Err(Error::described(ErrorKind::InvalidArgument, why))
    }

    fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    /// The names and the values of the SASL extensions, in turn.
    pub fn extensions(&self) -> Vec<String> {
        let pairs = self.get("extensions").split(',').filter_map(|pair| pair.split_once('='));
        pairs.flat_map(|(name, value)| [name.trim().to_owned(), value.trim().to_owned()]).collect()
    }

    pub fn tokens(&self, context: &Context) -> Box<dyn TokenSource> {
        Box::new(OidcTokens {
            settings: self.clone(),
            context: context.clone(),
            current: Mutex::default(),
        })
    }

    fn request(&self, now_ms: i64) -> Result<(Token, i64)> {
        let mut http = Easy::new();
        self.0
            .get(AUTHORITY_KEY)
            .map_or(Ok(()), |file| http.cainfo(file))
            .map_err(Error::invalid)?;
        let [issuer, id, secret] = NEEDED.map(|key| self.get(key));
        let (value, life) = request_token(&mut http, issuer, [id, secret], self.get("scope"))?
            .map_err(Error::io)?;
        let life_ms = life.as_millis() as i64;
        Ok((Token { value, expires_at_ms: now_ms + life_ms }, now_ms + life_ms * 4 / 5))
    }
}

impl TokenSource for OidcTokens {
    fn token(&self) -> BoxFuture<'_, Result<Token>> {
        let token = async {
            let (now_ms, settings) = (self.context.host().now_ms(), self.settings.clone());
            if let Some((token, _)) =
                lock(&self.current).clone().filter(|(_, until)| now_ms < *until)
            {
                return Ok(token);
            }
            let fresh = run_on_thread(move || settings.request(now_ms)).await?;
            let fresh = fresh.ok_or_else(|| Error::internal("a request has panicked"))?;
            Ok(lock(&self.current)
                .insert(fresh.map_err(|it| it.at("the token endpoint"))?)
                .0
                .clone())
        };
        token.boxed()
    }
}
