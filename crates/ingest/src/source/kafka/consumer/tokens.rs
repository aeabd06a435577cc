//! Keeps every client of a reading supplied with a current `OAUTHBEARER` token.
//!
//! librdkafka asks for a token only when a client is polled, which a job that waits for its table does
//! not do. So a task of its own hands each new token to all the clients.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use calve_core::{Error, Result};
use calve_table::{Context, Token, TokenSource};
use rdkafka::bindings as rd;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::client::Callbacks;
use crate::lock;

/// How often the source is asked whether it has a new token.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How long a source that has failed is left alone.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

type SharedConsumer = Arc<BaseConsumer<Callbacks>>;

pub(super) struct Tokens {
    source: Box<dyn TokenSource>,
    /// The names and the values of the SASL extensions, in turn.
    extensions: Vec<CString>,
    state: Mutex<State>,
}

struct State {
    token: Token,
    clients: Vec<SharedConsumer>,
}

/// A client gets new tokens until this is dropped.
pub(super) struct Subscription(Arc<Tokens>, SharedConsumer);

impl Drop for Subscription {
    fn drop(&mut self) {
        lock(&self.0.state).clients.retain(|client| !Arc::ptr_eq(client, &self.1));
    }
}

impl Tokens {
    /// Fails if `source` gives no first token.
    pub async fn start(source: Box<dyn TokenSource>, extensions: Vec<String>) -> Result<Arc<Self>> {
        let state = State { token: source.token().await?, clients: Vec::new() };
        let extensions = extensions
            .into_iter()
            .map(CString::new)
            .collect::<Result<_, _>>()
            .map_err(Error::invalid)?;
        Ok(Arc::new(Self { source, extensions, state: Mutex::new(state) }))
    }

    pub fn subscribe(self: &Arc<Self>, client: &SharedConsumer) -> Subscription {
        let mut state = lock(&self.state);
        // A token that has expired in an outage of its source is replaced when the outage ends.
        let _ = set_token(client, &state.token, &self.extensions);
        state.clients.push(client.clone());
        Subscription(self.clone(), client.clone())
    }

    /// Runs until it is dropped.
    pub async fn renew(self: Arc<Self>, context: Context) {
        loop {
            context.host().sleep(CHECK_INTERVAL).await;
            if let Err(error) = self.source.token().await.and_then(|token| self.replace(token)) {
                tracing::warn!("trying again: renewing the token for Kafka: {error}");
                context.host().sleep(RETRY_INTERVAL).await;
            }
        }
    }

    fn replace(&self, token: Token) -> Result<()> {
        let mut state = lock(&self.state);
        if state.token.value != token.value {
            state
                .clients
                .iter()
                .try_for_each(|client| set_token(client, &token, &self.extensions))?;
            state.token = token;
        }
        Ok(())
    }
}

fn set_token(client: &SharedConsumer, token: &Token, extensions: &[CString]) -> Result<()> {
    let mut extensions = Vec::from_iter(extensions.iter().map(|text| text.as_ptr()));
    let value = CString::new(token.value.as_str()).map_err(Error::internal)?;
    let mut reason = [0 as c_char; 256];
    // SAFETY: the handle lives as long as `client`, and the call may be made on any thread. It copies
    // the texts, and ends what it writes to `reason` with a zero byte.
    unsafe {
        match rd::rd_kafka_oauthbearer_set_token(
            client.client().native_ptr(),
            value.as_ptr(),
            token.expires_at_ms,
            c"calve".as_ptr(),
            extensions.as_mut_ptr(),
            extensions.len(),
            reason.as_mut_ptr(),
            reason.len(),
        ) {
            rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
            _ => Err(Error::io(CStr::from_ptr(reason.as_ptr()).to_string_lossy())),
        }
    }
}
