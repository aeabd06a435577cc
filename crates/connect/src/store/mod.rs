//! Finds the store of a location, and keeps one client for each bucket.

pub(crate) mod aws;
mod azure;
mod gcs;
pub(crate) mod lease;
mod listings;
pub(crate) mod local;
mod parts;
mod refusal;
mod remote;
#[cfg(target_os = "linux")]
mod watch;

use std::collections::HashMap;
use std::net::ToSocketAddrs;
use std::sync::{Arc, Mutex, PoisonError};

use calve_core::{Error, Result, Setting, message};
use calve_table::{Place, QuickListing, Storage};
use futures::future::BoxFuture;
use lease::{Lease, VendedCredentials};
use local::{LocalStorage, local_path};
use object_store::{ObjectStore, ObjectStoreExt};
use remote::Remote;

use crate::network::{client_options, retries};
use crate::settings::{Settings, without_secrets};

/// S3's minimum part size, which suits the other stores too.
const MIN_PART_BYTES: usize = 5 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Service {
    S3,
    Gcs,
    Azure,
    Hdfs,
    Http,
    Https,
}

/// A bucket, a container, a cluster or a web server, whatever scheme it was spelled with.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Bucket {
    service: Service,
    authority: String,
}

impl Bucket {
    /// The bucket and the key of a location.
    fn of(location: &str) -> Result<(Self, &str)> {
        let (scheme, rest) = location.split_once(":/").unwrap_or_default();
        let (authority, key) = rest
            .strip_prefix('/')
            .map_or(("", rest), |rest| rest.split_once('/').unwrap_or((rest, "")));
        let (service, authority) = match scheme.to_lowercase().as_str() {
            "s3" | "s3a" | "s3n" => (Service::S3, authority.to_owned()),
            "gs" | "gcs" => (Service::Gcs, authority.to_owned()),
            "abfs" | "abfss" | "wasb" | "wasbs" => {
                (Service::Azure, authority.replace(".dfs.", ".blob."))
            }
            "hdfs" => (Service::Hdfs, authority.trim_end_matches(":8020").to_owned()),
            "http" => (Service::Http, authority.to_owned()),
            "https" => (Service::Https, authority.to_owned()),
            "" => {
                return Err(Error::unsupported(format!("{location} is not an absolute location")));
            }
            _ => {
                return Err(Error::unsupported(format!(
                    "{scheme}:// is not a supported store or catalog"
                )));
            }
        };
        Ok((Self { service, authority }, key))
    }

    /// Whether both are the same bucket. An HDFS name node is the same under its host name and
    /// under its IP address.
    fn is_same(&self, other: &Self) -> bool {
        let addresses = |Self { authority, .. }: &Self| {
            let found = authority
                .to_socket_addrs()
                .or_else(|_| format!("{authority}:8020").to_socket_addrs());
            Vec::from_iter(found.into_iter().flatten())
        };
        self == other
            || ((self.service, other.service) == (Service::Hdfs, Service::Hdfs) && {
                let theirs = addresses(other);
                addresses(self).iter().any(|address| theirs.contains(address))
            })
    }

    /// Fails if a typed URL would not serve other engines as a location, or holds a secret.
    pub fn check_typed(url: &str) -> Result<()> {
        let (Self { service, authority }, key) = Self::of(url)?;
        if (authority.contains('@') && service != Service::Azure) || key.contains('?') {
            return Err(Error::invalid(format!(
                "the address {} cannot hold a password or a query",
                without_secrets(url)
            ))
            .with_advice(message![
                "Give credentials with ",
                Setting::CatalogProperty,
                ", or in the environment."
            ]));
        }
        if authority.is_empty() {
            return Err(Error::invalid(format!("{url} names no bucket, host or name service")));
        }
        Ok(())
    }

    fn connect(
        &self,
        location: &str,
        settings: &Settings,
        vended: Option<VendedCredentials>,
    ) -> Result<Arc<dyn ObjectStore>> {
        let name = &self.authority;
        let scheme = location.split(':').next().unwrap_or_default();
        let store = match self.service {
            Service::S3 => aws::connect(name, settings, vended.clone())?,
            Service::Gcs => gcs::connect(name, settings, vended.clone())?,
            Service::Azure => azure::connect(name, settings, vended.clone())?,
            Service::Hdfs => hdfs(location, settings)?,
            Service::Http | Service::Https => {
                let builder =
                    object_store::http::HttpBuilder::new().with_url(format!("{scheme}://{name}"));
                Arc::new(
                    builder
                        .with_client_options(client_options(settings)?)
                        .with_retry(retries())
                        .build()
                        .map_err(Error::invalid)?,
                )
            }
        };
        Ok(Arc::new(Remote::new(store, self.clone(), vended)))
    }
}

#[cfg(feature = "hdfs")]
fn hdfs(location: &str, settings: &Settings) -> Result<Arc<dyn ObjectStore>> {
    let hadoop_settings =
        settings.0.iter().filter_map(|(name, value)| Some((name.strip_prefix("hadoop.")?, value)));
    // A location with no host is in the configuration's default file system.
    let host = location.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    // A single name node has no standby, and the client would spend minutes trying to fail over.
    let is_lone = host.is_some_and(|host| host.contains(':'));
    let attempts = is_lone.then_some(("dfs.client.failover.max.attempts", "3"));
    let config =
        attempts.into_iter().chain(hadoop_settings.map(|(name, value)| (name, value.as_str())));
    let mut builder = hdfs_native_object_store::HdfsObjectStoreBuilder::new().with_config(config);
    if let Some(host) = host.filter(|host| !host.is_empty()) {
        builder = builder.with_url(format!("hdfs://{host}"));
    }
    let failed = |error| {
        Error::io(crate::settings::root_cause(&error))
            .at(location)
            .with_hint("A name service must be described in HADOOP_CONF_DIR.")
    };
    Ok(Arc::new(builder.build().map_err(failed)?))
}

#[cfg(not(feature = "hdfs"))]
fn hdfs(_: &str, _: &Settings) -> Result<Arc<dyn ObjectStore>> {
    Err(Error::unsupported("hdfs:// needs a build with the feature `hdfs`"))
}

/// The clients, by bucket and by the prefix of the vended credentials that each client uses.
type Clients = HashMap<(Bucket, Option<String>), Arc<dyn ObjectStore>>;

pub(crate) struct Stores {
    local: LocalStorage,
    settings: Settings,
    lease: Option<Arc<Lease>>,
    clients: Mutex<Clients>,
}

impl Stores {
    /// Creates the storage. `lease` holds the credentials that a catalog has vended for one table,
    /// which override `settings`.
    pub fn shared(settings: Settings, lease: Option<Arc<Lease>>) -> Arc<dyn Storage> {
        Arc::new(Self { local: LocalStorage::new(), settings, lease, clients: Mutex::default() })
    }
}

impl Storage for Stores {
    fn locate(&self, location: &str) -> Result<Place> {
        if local_path(location).is_some() {
            return self.local.locate(location);
        }
        let (bucket, key) = Bucket::of(location)?;
        let vended = self.lease.as_ref().map(|lease| lease.credentials_for(location));
        let id = (bucket.clone(), vended.as_ref().and_then(|vended| vended.prefix.clone()));
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        let store = match clients.get(&id) {
            Some(store) => store.clone(),
            None => {
                let settings = self.settings.overridden_by(
                    &vended.as_ref().map(VendedCredentials::held).unwrap_or_default(),
                );
                clients.entry(id).or_insert(bucket.connect(location, &settings, vended)?).clone()
            }
        };
        let mut place = Place::new(store, key).map_err(|error| error.at(location))?;
        place.min_part_size = if bucket.service == Service::Hdfs { 0 } else { MIN_PART_BYTES };
        Ok(place)
    }

    fn same_place(&self, a: &str, b: &str) -> bool {
        self.local.same_place(a, b)
            || matches!((Bucket::of(a), Bucket::of(b)), (Ok(a), Ok(b)) if a.1 == b.1 && a.0.is_same(&b.0))
    }

    fn list_quickly(&self, folder: &str, wanted: fn(&str) -> bool) -> Option<QuickListing> {
        self.local.list_quickly(folder, wanted)
    }

    fn is_within(&self, folder: &str, root: &str) -> bool {
        local_path(folder).is_none() || self.local.is_within(folder, root)
    }

    fn escapes(&self, file: &str, root: &str) -> bool {
        local_path(file).is_some() && self.local.escapes(file, root)
    }

    fn remove_empty_folder<'a>(&'a self, folder: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            match local_path(folder) {
                Some(path) => local::remove_empty(path.as_ref()),
                None => remove_empty(&self.locate(folder)?)
                    .await
                    .map_err(|e| Error::io(e).at(folder))?,
            }
            Ok(())
        })
    }
}

/// Removes an empty folder tree. HDFS and some S3-compatible stores have real folders, and delete a
/// folder only if it is empty, so the innermost folders go first.
async fn remove_empty(Place { store, path, .. }: &Place) -> object_store::Result<()> {
    let mut folders = vec![path.clone()];
    let mut listed = 0;
    while let Some(folder) = folders.get(listed) {
        let inner = store.list_with_delimiter(Some(folder)).await?.common_prefixes;
        folders.extend(inner);
        listed += 1;
    }
    for folder in folders.iter().rev() {
        // In a store with no folders, an object may have the same name as the folder.
        if store.head(folder).await.is_ok_and(|object| object.size > 0) {
            continue;
        }
        match store.delete(folder).await {
            Err(object_store::Error::NotFound { .. }) => {}
            other => other?,
        }
    }
    Ok(())
}
