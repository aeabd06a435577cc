//! Blocking requests to a schema registry or a token endpoint. No secret reaches an error.

use std::time::Duration;

use calve_core::{Error, Result};
use curl::easy::Easy;
use serde_json::Value as Json;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// The longest reply that is read.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// How a request has ended, unless it was refused.
pub(crate) enum Reply {
    Answer(u32, Json),
    /// Why there is no answer for now.
    Outage(String),
}

/// `text` as one segment of a path, or one value of a query.
pub(crate) fn escaped(text: &str) -> String {
    Easy::new().url_encode(text.as_bytes())
}

pub(crate) fn send(http: &mut Easy, url: &str) -> Result<Reply> {
    let mut body = Vec::new();
    let mut perform = || {
        http.timeout(REQUEST_TIMEOUT)?;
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
            // The address of a proxy may have a password in it.
            let why =
                detail.filter(|it| !it.contains('@')).unwrap_or(error.description()).to_owned();
            let is_refusal = error.is_url_malformed()
                || error.is_unsupported_protocol()
                || error.is_peer_failed_verification()
                || error.is_ssl_cacert()
                || error.is_ssl_cacert_badfile()
                || error.is_ssl_certproblem()
                || error.is_write_error()
                || ["certificate required", "bad certificate", "unknown ca", "certificate expired"]
                    .iter()
                    .any(|it| why.contains(it));
            if is_refusal { Err(Error::io(why)) } else { Ok(Reply::Outage(why)) }
        }
    }
}

/// Asks `issuer` for a token by OAuth's client credentials. Returns the token and how long it lasts,
/// or else the outage.
pub(crate) fn request_token(
    http: &mut Easy,
    issuer: &str,
    [id, secret]: [&str; 2],
    scope: &str,
) -> Result<Result<(String, Duration), String>> {
    let scope = if scope.is_empty() { String::new() } else { format!("&scope={}", escaped(scope)) };
    let form = format!("grant_type=client_credentials{scope}");
    let prepared = http.username(id).and_then(|()| http.password(secret));
    prepared.and_then(|()| http.post_fields_copy(form.as_bytes())).map_err(Error::invalid)?;
    let (status, reply) = match send(http, issuer)? {
        Reply::Answer(status, reply) => (status, reply),
        Reply::Outage(why) => return Ok(Err(why)),
    };
    let token =
        reply["access_token"].as_str().filter(|it| status == 200 && !it.contains(char::is_control));
    let token = token.ok_or_else(|| Error::io(format!("HTTP status {status}, with no token")))?;
    let seconds =
        reply["expires_in"].as_u64().or_else(|| reply["expires_in"].as_str()?.parse().ok());
    Ok(Ok((token.to_owned(), Duration::from_secs(seconds.unwrap_or(60).min(1 << 24)))))
}
