//! The credentials that a catalog has vended for one table, renewed before they expire.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use calve_core::{Error, Result};
use futures::future::BoxFuture;
use object_store::CredentialProvider;
use serde::Deserialize;

use super::refusal::carried;
use crate::settings::Settings;

/// Credentials are renewed after half their lifetime, or after this long if they state no expiry.
const USUAL_WAIT: Duration = Duration::from_secs(300);

/// The minimum wait, so that a clock that runs ahead does not make every request renew the
/// credentials.
const LEAST_WAIT: Duration = Duration::from_millis(500);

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
            + life.map_or(USUAL_WAIT, |life| (life / 2).clamp(LEAST_WAIT, 12 * USUAL_WAIT))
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
    pub fn share(self: &Arc<Self>, location: &str) -> Share {
        let (held, plain) =
            (self.held(), location.replacen("s3a:", "s3:", 1).replacen("s3n:", "s3:", 1));
        let prefixes = held.0.scoped().map(|scoped| &scoped.prefix);
        let fitting =
            prefixes.filter(|prefix| location.starts_with(*prefix) || plain.starts_with(*prefix));
        Share { lease: self.clone(), prefix: fitting.max_by_key(|prefix| prefix.len()).cloned() }
    }
}

/// The credentials in a lease for one location prefix.
#[derive(Clone)]
pub(crate) struct Share {
    lease: Arc<Lease>,
    pub prefix: Option<String>,
}

impl Share {
    pub fn held(&self) -> Settings {
        let (grant, _) = &*self.lease.held();
        let own = grant.scoped().find(|scoped| Some(&scoped.prefix) == self.prefix.as_ref());
        let shared = grant.config.clone().unwrap_or_default();
        own.map_or_else(|| shared.clone(), |own| shared.under(&own.config))
    }

    /// Makes the next request renew the credentials, because the store has refused them.
    pub fn distrust(&self) {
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
                    self.lease.held().1 = Some(Instant::now() + 10 * LEAST_WAIT)
                }
                Err(error) => return Err(Error::io(error).at("renewing credentials")),
            }
        }
        Ok(self.held())
    }

    /// Returns a provider of the credentials that `read` extracts, if it finds any.
    pub(super) fn provider<C: Send + Sync + 'static>(
        share: Option<Self>,
        read: impl Fn(&Settings) -> Option<C> + Send + Sync + 'static,
    ) -> Option<Arc<dyn CredentialProvider<Credential = C>>> {
        let share = share.filter(|share| read(&share.held()).is_some())?;
        Some(Arc::new(Vended { share, read: Box::new(read) }))
    }
}

type Read<C> = Box<dyn Fn(&Settings) -> Option<C> + Send + Sync>;

struct Vended<C> {
    share: Share,
    read: Read<C>,
}

impl<C> fmt::Debug for Vended<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vended").finish_non_exhaustive()
    }
}

#[async_trait]
impl<C: Send + Sync> CredentialProvider for Vended<C> {
    type Credential = C;

    async fn get_credential(&self) -> object_store::Result<Arc<C>> {
        let found = (self.read)(&self.share.fresh().await.map_err(carried)?);
        found
            .map(Arc::new)
            .ok_or_else(|| carried(Error::io("the catalog has stopped vending credentials")))
    }
}
