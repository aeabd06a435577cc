//! Sends a catalog's requests, and retries the requests that are safe to repeat.

use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use calve_core::{Error, ErrorKind, Result};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpErrorKind, HttpRequest};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::network::{CONNECT_TIMEOUT, authorities, prepare_tls};
use crate::settings::{Settings, root_cause, without_secrets};
use crate::store::aws;

const RETRIES: usize = 4;

/// A reply that asks for a longer wait than this is returned to the caller, who knows how long it
/// can afford to wait.
const MAX_RETRY_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Call {
    pub method: Method,
    pub url: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    pub fn new(method: Method, url: String) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Bytes::new() }
    }

    pub fn post(url: String, body: &Value) -> Self {
        let mut call = Self { body: body.to_string().into(), ..Self::new(Method::POST, url) };
        call.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        call
    }

    pub fn with(mut self, name: &str, value: &str) -> Result<Self> {
        let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        let (name, value) = pair.ok_or_else(|| {
            Error::invalid(format!("the header {name} has a character that none may have"))
        })?;
        self.headers.insert(name, value);
        Ok(self)
    }
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub e_tag: Option<String>,
    pub retry_after: Option<Duration>,
    pub body: Bytes,
}

impl Reply {
    /// Parses the body. The parser's own error is dropped, because it quotes the text, which may be
    /// a credential.
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| {
            Error::io(format!(
                "the catalog's answer is not as the REST specification says, at column {}",
                error.column()
            ))
        })
    }

    /// Returns the type and the message in an error response from the catalog or a token server.
    pub fn error_message(&self) -> String {
        let message: Value = self.json().unwrap_or_default();
        let places = ["/error/type", "/error/message", "/error", "/error_description", "/message"];
        Vec::from_iter(places.iter().filter_map(|place| message.pointer(place)?.as_str()))
            .join(": ")
    }
}

/// The wait in a `Retry-After` header, which is a number of seconds or a date.
fn parse_wait(text: &str) -> Option<Duration> {
    let until_date = || {
        let date = SystemTime::from(chrono::DateTime::parse_from_rfc2822(text).ok()?);
        Some(Duration::from_secs(date.duration_since(SystemTime::now()).ok()?.as_secs() + 1))
    };
    text.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// A request that got no reply.
pub(super) struct NoReply {
    pub error: Error,
    /// Whether the server may have received the request.
    pub was_sent: bool,
}

impl From<Error> for NoReply {
    fn from(error: Error) -> Self {
        Self { error, was_sent: false }
    }
}

impl From<NoReply> for Error {
    fn from(no_reply: NoReply) -> Self {
        no_reply.error
    }
}

pub(super) struct Signer {
    credentials: AwsCredentialProvider,
    service: String,
    region: String,
}

impl Signer {
    pub fn new(settings: &Settings) -> Result<Self> {
        let region = settings
            .get("rest.signing-region")
            .map_or_else(|| aws::region(settings, "rest"), str::to_owned);
        let service = settings.get("rest.signing-name").unwrap_or("execute-api").to_owned();
        Ok(Self { credentials: aws::credentials(settings, "rest")?, service, region })
    }

    async fn sign(&self, request: &mut HttpRequest) -> Result<()> {
        let keys = self
            .credentials
            .get_credential()
            .await
            .map_err(|error| Error::io(root_cause(&error)))?;
        if let Some(bearer) = request.headers_mut().remove(header::AUTHORIZATION) {
            request.headers_mut().insert("original-authorization", bearer);
        }
        AwsAuthorizer::new(&keys, &self.service, &self.region)
            .try_authorize(request, None)
            .map_err(Error::from_io)
    }
}

pub(super) struct Http {
    client: HttpClient,
    settings: Settings,
}

impl Http {
    pub fn new(settings: &Settings) -> Result<Self> {
        let read_timeout = Duration::from_millis(
            settings.parsed("rest.client.socket-timeout-ms")?.unwrap_or(60_000),
        );
        prepare_tls();
        // A redirect would turn a commit into a `GET`, whose answer looks like success.
        let mut builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("calve/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(read_timeout);
        if let Some(pem) = authorities(settings)? {
            builder = builder.tls_certs_merge(
                reqwest::Certificate::from_pem_bundle(&pem).map_err(Error::invalid)?,
            );
        }
        Ok(Self {
            client: HttpClient::new(builder.build().map_err(Error::invalid)?),
            settings: settings.clone(),
        })
    }

    async fn send_once(&self, call: &Call, signer: Option<&Signer>) -> Result<Reply, NoReply> {
        let mut request = HttpRequest::new(call.body.clone().into());
        *request.uri_mut() = call
            .url
            .parse()
            .map_err(|_| Error::invalid(format!("{} is not a URL", without_secrets(&call.url))))?;
        (*request.method_mut(), *request.headers_mut()) =
            (call.method.clone(), call.headers.clone());
        let host =
            request.uri().authority().map(|host| host.as_str().to_owned()).unwrap_or_default();
        if let Some(signer) = signer {
            signer.sign(&mut request).await?;
        }
        let exchange = async {
            let (head, body) = self.client.execute(request).await?.into_parts();
            let text = |name| Some(head.headers.get(name)?.to_str().ok()?.to_owned());
            let status = head.status;
            let e_tag = text(header::ETAG);
            let retry_after = text(header::RETRY_AFTER).and_then(|text| parse_wait(&text));
            Ok(Reply { status, e_tag, retry_after, body: body.bytes().await? })
        };
        exchange.await.map_err(|error: object_store::client::HttpError| {
            let was_sent = error.kind() != HttpErrorKind::Connect;
            let what = if was_sent { "gave no answer" } else { "cannot be reached" };
            let error = Error::io(format!("{host} {what}: {}", root_cause(&error)));
            NoReply { error: error.transient(None), was_sent }
        })
    }

    /// Sends `call`, with retries. Only a `GET` is retried after a failure in which the server may
    /// have acted.
    pub async fn send(&self, call: &Call, signer: Option<&Signer>) -> Result<Reply, NoReply> {
        let is_safe = call.method == Method::GET;
        let mut is_first = true;
        let waits = ExponentialBuilder::new().with_min_delay(Duration::from_millis(200));
        let mut waits = waits.with_max_times(RETRIES).build();
        loop {
            let found = self.send_once(call, signer).await;
            let (is_transient, asked) = match &found {
                Ok(Reply { status, retry_after, .. }) => {
                    (*status == 429 || (is_safe && status.is_server_error()), *retry_after)
                }
                // Retry once, in case the server had just closed the connection.
                Err(no_reply) => (is_safe && no_reply.was_sent && is_first, None),
            };
            match waits.next().map(|wait| asked.unwrap_or(wait)) {
                Some(wait) if is_transient && wait <= MAX_RETRY_WAIT => {
                    tokio::time::sleep(wait).await
                }
                _ => return found,
            }
            is_first = false;
        }
    }

    /// The error that a reply stands for.
    pub fn refusal(&self, reply: &Reply) -> Error {
        let (kind, what) = match reply.status.as_u16() {
            // A refused token may become valid again, so this is an I/O error, which a stream
            // retries.
            401 | 419 => (ErrorKind::Io, "refused the credentials"),
            403 => (ErrorKind::Io, "denied access"),
            404 => (ErrorKind::NotFound, "answered"),
            408 | 429 | 500.. => (ErrorKind::Io, "answered"),
            _ => (ErrorKind::Unsupported, "answered"),
        };
        let message = format!(
            "the catalog {what}: {}. {}",
            reply.status,
            self.settings.scrub(&reply.error_message())
        );
        let error = Error::new(kind, message.trim_end_matches([' ', '.']));
        match reply.status.as_u16() {
            401 | 403 => error.refusal(),
            408 | 429 | 500 | 502..=504 => error.transient(reply.retry_after),
            _ => error,
        }
    }

    pub fn success<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        if reply.status.is_success() { reply.json() } else { Err(self.refusal(reply)) }
    }
}
