//! The credentials that a catalog has vended for one table, renewed before they expire.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use calve_core::{Error, Result};
use futures::future::BoxFuture;
use object_store::CredentialProvider;
use serde::Deserialize;

use super::refusal::to_store_error;
use crate::settings::Settings;

/// Credentials are renewed after half their lifetime, or after this long if they state no expiry.
const DEFAULT_RENEWAL_WAIT: Duration = Duration::from_secs(300);

/// The minimum wait, so that a clock that runs ahead does not make every request renew the
/// credentials.
const MIN_RENEWAL_WAIT: Duration = Duration::from_millis(500);

/// The part of a catalog's response that holds a table's storage settings and vended credentials.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Grant {
    pub config: Option<Settings>,
    storage_credentials: Option<Vec<Scoped>>,
}

#[derive(Deserialize)]
struct Scoped {
    prefix: String,
    config: Settings,
}

impl Grant {
    fn scoped(&self) -> impl Iterator<Item = &Scoped> {
        self.storage_credentials.iter().flatten()
    }

    fn renewal(&self) -> Instant {
        let all = self
            .config
            .iter()
            .chain(self.scoped().map(|scoped| &scoped.config))
            .flat_map(|config| &config.0);
        let ends = all
            .filter(|(name, _)| name.contains("expires-at"))
            .filter_map(|(_, ms)| ms.parse().ok());
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let life = ends.min().map(|ms| Duration::from_millis(ms).saturating_sub(now));
        Instant::now()
            + life.map_or(DEFAULT_RENEWAL_WAIT, |life| {
                (life / 2).clamp(MIN_RENEWAL_WAIT, 12 * DEFAULT_RENEWAL_WAIT)
            })
    }
}

type Renew = Box<dyn Fn() -> BoxFuture<'static, Result<Grant>> + Send + Sync>;

pub(crate) struct Lease {
    /// The current grant, and the time at which to renew it, which is `None` once a store has
    /// refused the grant.
    held: Mutex<(Grant, Option<Instant>)>,
    /// Behind a lock, so that concurrent requests that find the grant stale share one renewal.
    renew: tokio::sync::Mutex<Renew>,
}

impl Lease {
    pub fn new(grant: Grant, renew: Renew) -> Arc<Self> {
        let renewal = Some(grant.renewal());
        Arc::new(Self { held: Mutex::new((grant, renewal)), renew: renew.into() })
    }

    fn held(&self) -> MutexGuard<'_, (Grant, Option<Instant>)> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn replace(&self, grant: Grant) {
        let renewal = Some(grant.renewal());
        *self.held() = (grant, renewal);
    }

    /// The bearer token that the catalog wants for this table's requests, if it sent one.
    pub fn token(&self) -> Option<String> {
        self.held().0.config.as_ref()?.get("token").map(str::to_owned)
    }

    /// Returns the credentials whose prefix is the longest match for `location`.
    pub fn credentials_for(self: &Arc<Self>, location: &str) -> VendedCredentials {
        let held = self.held();
        let plain = location.replacen("s3a:", "s3:", 1).replacen("s3n:", "s3:", 1);
        let prefixes = held.0.scoped().map(|scoped| &scoped.prefix);
        let fitting =
            prefixes.filter(|prefix| location.starts_with(*prefix) || plain.starts_with(*prefix));
        VendedCredentials {
            lease: self.clone(),
            prefix: fitting.max_by_key(|prefix| prefix.len()).cloned(),
        }
    }
}

/// The credentials in a lease for one location prefix.
#[derive(Clone)]
pub(crate) struct VendedCredentials {
    lease: Arc<Lease>,
    pub prefix: Option<String>,
}

impl VendedCredentials {
    pub fn held(&self) -> Settings {
        let (grant, _) = &*self.lease.held();
        let scoped = grant.scoped().find(|scoped| Some(&scoped.prefix) == self.prefix.as_ref());
        let shared = grant.config.clone().unwrap_or_default();
        scoped.map_or_else(|| shared.clone(), |scoped| shared.overridden_by(&scoped.config))
    }

    /// Makes the next request renew the credentials, because the store has refused them.
    pub fn invalidate(&self) {
        self.lease.held().1 = None;
    }

    async fn fresh(&self) -> Result<Settings> {
        let renew = self.lease.renew.lock().await;
        let due = self.lease.held().1;
        if due.is_none_or(|due| due <= Instant::now()) {
            match renew().await {
                Ok(grant) => self.lease.replace(grant),
                // The old credentials may stay valid until the outage ends.
                Err(_) if due.is_some() => {
                    self.lease.held().1 = Some(Instant::now() + 10 * MIN_RENEWAL_WAIT)
                }
                Err(error) => return Err(Error::io(error).at("renewing credentials")),
            }
        }
        Ok(self.held())
    }

    /// Returns a provider of the credentials that `read` extracts, if it finds any.
    pub(super) fn provider<C: Send + Sync + 'static>(
        vended: Option<Self>,
        read: impl Fn(&Settings) -> Option<C> + Send + Sync + 'static,
    ) -> Option<Arc<dyn CredentialProvider<Credential = C>>> {
        let vended = vended.filter(|vended| read(&vended.held()).is_some())?;
        Some(Arc::new(VendedProvider { vended, read: Box::new(read) }))
    }
}

type Read<C> = Box<dyn Fn(&Settings) -> Option<C> + Send + Sync>;

struct VendedProvider<C> {
    vended: VendedCredentials,
    read: Read<C>,
}

impl<C> fmt::Debug for VendedProvider<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VendedProvider").finish_non_exhaustive()
    }
}

#[async_trait]
impl<C: Send + Sync> CredentialProvider for VendedProvider<C> {
    type Credential = C;

    async fn get_credential(&self) -> object_store::Result<Arc<C>> {
        let found = (self.read)(&self.vended.fresh().await.map_err(to_store_error)?);
        found
            .map(Arc::new)
            .ok_or_else(|| to_store_error(Error::io("the catalog has stopped vending credentials")))
    }
}
