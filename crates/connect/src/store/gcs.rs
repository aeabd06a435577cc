//! Google Cloud Storage.

use std::sync::Arc;

use calve_core::{Error, Result};
use object_store::ObjectStore;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};

use super::lease::VendedCredentials;
use crate::network::{client_options, retries};
use crate::settings::Settings;

const TOKEN: &str = "gcs.oauth2.token";

pub(super) fn connect(
    bucket: &str,
    settings: &Settings,
    vended: Option<VendedCredentials>,
) -> Result<Arc<dyn ObjectStore>> {
    settings.reject_unsupported(&[
        ("gcs.impersonate.service-account", "impersonating a service account"),
        ("gcs.encryption-key", "a customer's encryption key on GCS"),
    ])?;
    let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket);
    let mut builder = builder.with_client_options(client_options(settings)?).with_retry(retries());
    if let Some(host) = settings.get("gcs.service.host") {
        builder = builder.with_base_url(host.trim_end_matches('/'));
    }
    let read =
        |settings: &Settings| Some(GcpCredential { bearer: settings.get(TOKEN)?.to_owned() });
    builder = match (VendedCredentials::provider(vended, read), settings.get(TOKEN)) {
        (Some(provider), _) => builder.with_credentials(provider),
        (_, Some(token)) => builder.with_bearer_token(token),
        _ if settings.is_on("gcs.no-auth")? => builder.with_skip_signature(true),
        _ => builder,
    };
    Ok(Arc::new(builder.build().map_err(Error::invalid)?))
}
