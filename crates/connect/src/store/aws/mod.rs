//! S3, and the credentials with which requests to AWS are signed.

#[cfg(feature = "aws-profiles")]
mod profiles;

use std::env;
use std::sync::Arc;

use calve_core::{Error, Result};
use object_store::aws::{
    AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, AwsCredentialProvider,
};
use object_store::{ObjectStore, StaticCredentialProvider};

use super::lease::VendedCredentials;
use crate::network::{client_options, retries};
use crate::settings::Settings;

/// Returns the property `SERVICE.NAME`, such as `s3.region`, or else `client.NAME`.
fn service_property<'a>(settings: &'a Settings, service: &str, name: &str) -> Option<&'a str> {
    settings.first(&[&format!("{service}.{name}"), &format!("client.{name}")])
}

fn keys(settings: &Settings, service: &str) -> Option<AwsCredential> {
    let get = |name| service_property(settings, service, name).map(str::to_owned);
    Some(AwsCredential {
        key_id: get("access-key-id")?,
        secret_key: get("secret-access-key")?,
        token: get("session-token"),
    })
}

pub(crate) fn region(settings: &Settings, service: &str) -> String {
    find_region(settings, service).unwrap_or_else(|| "us-east-1".to_owned())
}

/// Returns the region that the settings, the environment or the profile names.
pub(crate) fn find_region(settings: &Settings, service: &str) -> Option<String> {
    let stated = service_property(settings, service, "region").map(str::to_owned);
    let region = stated.or_else(|| {
        ["AWS_REGION", "AWS_DEFAULT_REGION"].iter().find_map(|name| env::var(name).ok())
    });
    #[cfg(feature = "aws-profiles")]
    let region =
        region.or_else(|| profiles::region(service_property(settings, service, "profile-name")));
    region
}

/// Returns the keys in `settings`, or else the credentials that AWS's own tools would find.
/// `service` is the prefix of the properties: `s3`, `rest`, or `aws` for Kafka.
pub(crate) fn credentials(settings: &Settings, service: &str) -> Result<AwsCredentialProvider> {
    let keys = keys(settings, service);
    let profile = service_property(settings, service, "profile-name");
    let role =
        service_property(settings, service, "role-arn").or(settings.get("client.assume-role.arn"));
    if keys.is_none()
        && ["access-key-id", "secret-access-key"]
            .iter()
            .any(|name| service_property(settings, service, name).is_some())
    {
        return Err(Error::invalid(format!(
            "{service}.access-key-id and {service}.secret-access-key go together"
        )));
    }
    match (keys, role) {
        (Some(keys), None) => Ok(Arc::new(StaticCredentialProvider::new(keys))),
        #[cfg(feature = "aws-profiles")]
        (keys, role) => {
            let role = role.map(|arn| profiles::Role {
                arn: arn.to_owned(),
                session: service_property(settings, service, "role-session-name")
                    .unwrap_or("calve")
                    .to_owned(),
                external_id: settings.get("client.assume-role.external-id").map(str::to_owned),
            });
            let region = region(settings, service);
            Ok(Arc::new(profiles::Chain::new(region, profile, keys, role, service == "s3")))
        }
        #[cfg(not(feature = "aws-profiles"))]
        (_, role) if role.or(profile).is_some() || env::var_os("AWS_PROFILE").is_some() => {
            Err(Error::unsupported(
                "AWS profiles and roles need a build with the feature `aws-profiles`",
            ))
        }
        #[cfg(not(feature = "aws-profiles"))]
        _ => {
            let builder =
                AmazonS3Builder::from_env().with_client_options(client_options(settings)?);
            Ok(builder
                .with_bucket_name("any")
                .build()
                .map_err(Error::invalid)?
                .credentials()
                .clone())
        }
    }
}

pub(super) fn connect(
    bucket: &str,
    settings: &Settings,
    vended: Option<VendedCredentials>,
) -> Result<Arc<dyn ObjectStore>> {
    let provider = VendedCredentials::provider(vended, |settings| keys(settings, "s3"));
    if keys(settings, "s3").is_none() {
        let signing = "remote signing of S3 requests";
        settings.reject_unsupported(&[
            ("s3.remote-signing-enabled", signing),
            ("s3.signer", signing),
        ])?;
    }
    settings.reject_unsupported(&[
        ("client.credentials-provider", "a Java credentials provider"),
        ("s3.access-grants.enabled", "S3 Access Grants"),
    ])?;
    let mut options = client_options(settings)?;
    if let Some(proxy) = settings.get("s3.proxy-uri") {
        options = options.with_proxy_url(proxy);
    }
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_region(region(settings, "s3"))
        .with_client_options(options)
        .with_retry(retries())
        .with_disable_bulk_delete(true)
        .with_credentials(provider.map_or_else(|| credentials(settings, "s3"), Ok)?);
    let endpoint = settings.get("s3.endpoint").map(str::to_owned);
    let endpoint = endpoint.or_else(|| {
        builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint))
    });
    let by_path = settings.parsed::<bool>("s3.path-style-access")?;
    let by_host =
        by_path.map(|by_path| !by_path).or(settings.parsed("s3.force-virtual-addressing")?);
    // AWS's certificate does not cover the host name of a bucket whose name contains a dot.
    let by_host = by_host.unwrap_or(endpoint.is_none() && !bucket.contains('.'));
    builder = builder.with_virtual_hosted_style_request(by_host);
    if let Some(endpoint) = endpoint {
        let (scheme, host) =
            endpoint.trim_end_matches('/').split_once("://").unwrap_or(("https", &endpoint));
        let label = if by_host { format!("{bucket}.") } else { String::new() };
        builder = builder.with_config(Key::S3Endpoint, format!("{scheme}://{label}{host}"));
    }
    if settings.is_on("s3.anonymous")? {
        builder = builder.with_skip_signature(true);
    }
    Ok(Arc::new(encrypted(builder, settings)?.build().map_err(Error::invalid)?))
}

fn encrypted(mut builder: AmazonS3Builder, settings: &Settings) -> Result<AmazonS3Builder> {
    let key = settings.first(&["s3.sse.key", "s3.sse-kms-key-id"]);
    let ty = match settings.first(&["s3.sse.type", "s3.server-side-encryption"]) {
        None | Some("none") => return Ok(builder),
        Some("custom") => return Ok(builder.with_ssec_encryption(key.unwrap_or_default())),
        Some("s3") => "AES256",
        Some("kms") => "aws:kms",
        Some("dsse-kms") => "aws:kms:dsse",
        Some(other) => other,
    };
    for (name, value) in [("aws_server_side_encryption", ty)]
        .into_iter()
        .chain(key.map(|key| ("aws_sse_kms_key_id", key)))
    {
        builder = builder.with_config(name.parse().map_err(Error::internal)?, value);
    }
    Ok(builder)
}
