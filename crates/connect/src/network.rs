//! What the clients of stores and catalogs share: TLS, timeouts and retries.

use std::time::Duration;

use calve_core::{Error, Result};
use object_store::{BackoffConfig, Certificate, ClientOptions, RetryConfig};

use crate::settings::Settings;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// Installs `ring` as the TLS provider, unless the program has installed a provider.
#[allow(
    deprecated,
    reason = "the other provider, with post-quantum ciphers, is a second large C library"
)]
pub(crate) fn prepare_tls() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Reads the CA certificates, as PEM, that are trusted in addition to the system's.
pub(crate) fn authorities(settings: &Settings) -> Result<Option<Vec<u8>>> {
    let read = |path| {
        std::fs::read(path)
            .map_err(|error| Error::invalid(error).at(format!("ssl.cabundle {path}")))
    };
    settings.get("ssl.cabundle").map(read).transpose()
}

pub(crate) fn client_options(settings: &Settings) -> Result<ClientOptions> {
    prepare_tls();
    let seconds = |name| {
        Ok::<_, Error>(settings.parsed(name)?.and_then(|s| Duration::try_from_secs_f64(s).ok()))
    };
    let mut options = ClientOptions::new()
        .with_allow_http(true)
        .with_connect_timeout(seconds("s3.connect-timeout")?.unwrap_or(CONNECT_TIMEOUT))
        .with_timeout_disabled()
        .with_read_timeout(seconds("s3.request-timeout")?.unwrap_or(Duration::from_secs(60)));
    if let Some(pem) = authorities(settings)? {
        let certificates = Certificate::from_pem_bundle(&pem).map_err(Error::invalid)?;
        options = certificates.into_iter().fold(options, ClientOptions::with_root_certificate);
    }
    Ok(options)
}

/// Returns enough retries for a busy store. A stream retries a longer outage by itself.
pub(crate) fn retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
    RetryConfig { backoff, max_retries: 8, retry_timeout: Duration::from_secs(6) }
}
