//! Credentials from the AWS SDK: the environment, profiles, SSO, web identity and instance
//! metadata.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::meta::region::ProvideRegion;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use calve_core::Error;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;

use crate::settings::root_cause;
use crate::store::refusal::to_store_error;

/// Keys with no expiry are treated as lasting this long, so that a change to their file is noticed.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(1800);

pub struct Role {
    pub arn: String,
    pub session: String,
    pub external_id: Option<String>,
}

pub struct Chain {
    region: String,
    profile: Option<String>,
    keys: Option<AwsCredential>,
    role: Option<Role>,
    is_for_bucket: bool,
    cached: Mutex<Option<CachedKeys>>,
}

struct CachedKeys {
    keys: Arc<AwsCredential>,
    renew_at: SystemTime,
    expires_at: SystemTime,
}

/// Returns the region of a profile. Only files are read.
pub fn region(profile: Option<&str>) -> Option<String> {
    let mut builder = ProfileFileRegionProvider::builder();
    if let Some(name) = profile {
        builder = builder.profile_name(name);
    }
    Some(futures::executor::block_on(ProvideRegion::region(&builder.build()))?.to_string())
}

impl Chain {
    pub fn new(
        region: String,
        profile: Option<&str>,
        keys: Option<AwsCredential>,
        role: Option<Role>,
        is_for_bucket: bool,
    ) -> Self {
        let profile = profile.map(str::to_owned);
        Self { region, profile, keys, role, is_for_bucket, cached: Mutex::default() }
    }

    async fn ask(&self) -> Result<Credentials, CredentialsError> {
        let http = aws_smithy_http_client::Builder::new()
            .tls_provider(Provider::Rustls(CryptoMode::Ring))
            .build_https();
        let region = Region::new(self.region.clone());
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .region(region.clone())
            .http_client(http.clone());
        if let Some(AwsCredential { key_id, secret_key, token }) = &self.keys {
            loader = loader.credentials_provider(Credentials::new(
                key_id,
                secret_key,
                token.clone(),
                None,
                "properties",
            ));
        } else if let Some(name) = &self.profile {
            // A profile that is named explicitly wins over keys in the environment.
            let config = ProviderConfig::empty().with_region(Some(region)).with_http_client(http);
            let config = config.with_behavior_version(Some(BehaviorVersion::latest()));
            let config = config.with_sleep_impl(aws_smithy_async::rt::sleep::TokioSleep::new());
            loader = loader.credentials_provider(
                ProfileFileCredentialsProvider::builder()
                    .configure(&config)
                    .profile_name(name)
                    .build(),
            );
        }
        let config = loader.load().await;
        let mut provider =
            config.credentials_provider().ok_or_else(CredentialsError::not_loaded_no_source)?;
        if let Some(Role { arn, session, external_id }) = &self.role {
            let mut builder =
                AssumeRoleProvider::builder(arn).session_name(session).configure(&config);
            if let Some(id) = external_id {
                builder = builder.external_id(id);
            }
            provider = SharedCredentialsProvider::new(builder.build().await);
        }
        provider.provide_credentials().await
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chain").finish_non_exhaustive()
    }
}

#[async_trait]
impl CredentialProvider for Chain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        let now = SystemTime::now();
        if let Some(CachedKeys { keys, .. }) =
            cached.as_ref().filter(|cached| now < cached.renew_at)
        {
            return Ok(keys.clone());
        }
        let found = self.ask().await;
        if let Some(CachedKeys { keys, renew_at, .. }) =
            cached.as_mut().filter(|cached| found.is_err() && now < cached.expires_at)
        {
            *renew_at = now + Duration::from_secs(5);
            return Ok(keys.clone());
        }
        let hint = match self.is_for_bucket {
            true => {
                "Set AWS_PROFILE or AWS_ACCESS_KEY_ID, or for a public bucket the property s3.anonymous=true."
            }
            false => "Set AWS_PROFILE or AWS_ACCESS_KEY_ID.",
        };
        let found = found.map_err(|error| {
            to_store_error(match error {
                CredentialsError::CredentialsNotLoaded(_) => {
                    Error::io("no AWS credentials were found").with_hint(hint)
                }
                _ => Error::io(format!("signing in to AWS failed: {}", root_cause(&error))),
            })
        })?;
        let lifetime = found
            .expiry()
            .map_or(DEFAULT_LIFETIME, |end| end.duration_since(now).unwrap_or_default());
        let key_id = found.access_key_id().to_owned();
        let secret_key = found.secret_access_key().to_owned();
        let keys = Arc::new(AwsCredential {
            key_id,
            secret_key,
            token: found.session_token().map(str::to_owned),
        });
        let renew_at = now + (lifetime / 2).max(Duration::from_secs(1));
        Ok(cached.insert(CachedKeys { keys, renew_at, expires_at: now + lifetime }).keys.clone())
    }
}
