//! Azure's Blob Storage and Data Lake Storage.

use std::sync::Arc;

use calve_core::{Error, Result};
use object_store::ObjectStore;
use object_store::azure::{
    AzureConfigKey as Key, AzureCredential, MicrosoftAzureBuilder, split_sas,
};

use super::lease::VendedCredentials;
use crate::network::{client_options, retries};
use crate::settings::Settings;

/// Looks up a property that Java sets per account, by host or by account name, and that PyIceberg
/// sets once for all accounts.
fn for_account<'a>(settings: &'a Settings, name: &str, host: &str) -> Option<&'a str> {
    let account = host.split('.').next().unwrap_or_default();
    let names =
        [host, &host.replace(".blob.", ".dfs."), account].map(|end| format!("{name}.{end}"));
    names.iter().find_map(|name| settings.get(name)).or(settings.get(name))
}

fn token(settings: &Settings, host: &str) -> Option<AzureCredential> {
    let signature =
        for_account(settings, "adls.sas-token", host).and_then(|sas| split_sas(sas).ok());
    let bearer = || Some(AzureCredential::BearerToken(settings.get("adls.token")?.to_owned()));
    signature.map(AzureCredential::SASToken).or_else(bearer)
}

/// `authority` is `CONTAINER@ACCOUNT.blob.SUFFIX`, or only the container.
pub(super) fn connect(
    authority: &str,
    settings: &Settings,
    vended: Option<VendedCredentials>,
) -> Result<Arc<dyn ObjectStore>> {
    settings
        .reject_unsupported(&[("adls.token-credential-provider", "a Java credentials provider")])?;
    let (container, host) = authority.split_once('@').unwrap_or((authority, ""));
    let builder = MicrosoftAzureBuilder::from_env().with_container_name(container);
    let mut builder = builder.with_client_options(client_options(settings)?).with_retry(retries());
    let in_environment = std::env::var("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let connection =
        for_account(settings, "adls.connection-string", host).unwrap_or(&in_environment);
    let part = |name: &str| {
        connection.split(';').find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
    };
    // Java's connection string is only a URL.
    let endpoint = part("BlobEndpoint").or(connection.starts_with("http").then_some(connection));
    let own_endpoint = format!("https://{host}");
    let is_addressed = !host.is_empty() && builder.get_config_value(&Key::Endpoint).is_none();
    let account = host.split('.').next().filter(|name| !name.is_empty());
    for (key, value) in [
        (Key::AccountName, account.or(settings.get("adls.account-name")).or(part("AccountName"))),
        (Key::Endpoint, endpoint.or(is_addressed.then_some(&own_endpoint))),
        (
            Key::AccessKey,
            settings
                .first(&["adls.account-key", "adls.auth.shared-key.account.key"])
                .or(part("AccountKey")),
        ),
        (
            Key::SasKey,
            for_account(settings, "adls.sas-token", host).or(part("SharedAccessSignature")),
        ),
        (Key::Token, settings.get("adls.token")),
        (Key::AuthorityId, settings.get("adls.tenant-id")),
        (Key::ClientId, settings.get("adls.client-id")),
        (Key::ClientSecret, settings.get("adls.client-secret")),
        (Key::SkipSignature, settings.get("adls.anon")),
    ] {
        if let Some(value) = value {
            builder = builder.with_config(key, value);
        }
    }
    let host = host.to_owned();
    if let Some(provider) =
        VendedCredentials::provider(vended, move |settings| token(settings, &host))
    {
        builder = builder.with_credentials(provider);
    }
    Ok(Arc::new(
        builder.build().map_err(|error| Error::invalid(settings.scrub(&error.to_string())))?,
    ))
}
