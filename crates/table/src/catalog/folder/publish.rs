//! Creates the next metadata version of a table in a folder, and cleans up old versions.
//!
//! A commit is a create-if-absent of `metadata/vN.metadata.json`. That alone is not enough, because
//! another engine's cleanup may have deleted version N long ago, or the table may have been dropped
//! and created again. So a commit is reported only if its base version still exists afterwards. In
//! addition, either the base is recent and the version hint points at it, or a listing shows no
//! version after N.

use std::io::ErrorKind as Os;

use calve_core::{Error, ErrorKind, Result, TableMetadata};
use futures::future::{OptionFuture, join, join3, try_join_all, try_join3};
use object_store::PutMode;

use super::{FolderCatalog, LAST_SEEN_TTL_MS, is_same};
use crate::catalog::obsolete_metadata_files;
use crate::catalog::versions::{LastSeen, Version, Versions};
use crate::storage::{os_error, store_error};
use crate::{Outcome, Place, TableState};

/// Old stubs (emptied metadata files) are deleted once in this many commits.
const SWEEP_EVERY: u64 = 100;

/// Once a version is this old, cleanup may have deleted the versions right after it. Only a listing
/// shows such a gap.
const LONG_STALL_MS: u64 = 60_000;

impl FolderCatalog {
    /// Creates version `number`, and verifies that it is the table's next version. If `last_seen`
    /// is fresh, the verification and the cleanup share one round trip.
    pub(super) async fn publish(
        &self,
        versions: &Versions<'_>,
        base: Option<&TableState>,
        last_seen: Option<&LastSeen>,
        number: u64,
        next: TableMetadata,
    ) -> Result<Outcome> {
        // The base's properties choose the codec, so that all writers that race for this version
        // number race for the same file name.
        let gzip = base.map_or(Ok(false), |base| base.metadata.properties().gzips_metadata())?;
        let location = versions.location(number, gzip);
        let bytes = next.to_bytes(gzip)?;
        let Place { store, path, .. } = self.files.locate(&location)?;
        let e_tag = match store.put_opts(&path, bytes.into(), PutMode::Create.into()).await {
            Ok(result) => result.e_tag,
            Err(error) => return self.failed_put(&location, &error).await,
        };
        let mut state = TableState {
            e_tag,
            ..TableState::new(next, Some(location.clone()), self.files.clone())
        };
        let next = state.metadata.clone();
        let now_ms = self.context.host().now_ms();
        let last_seen = last_seen.filter(|seen| seen.at_ms.abs_diff(now_ms) < LAST_SEEN_TTL_MS);
        let (evidence, swapped, retired) = join3(
            try_join3(versions.hint(), versions.find(number - 1), versions.find_all(number)),
            OptionFuture::from(last_seen.map(|seen| versions.swap_hint(seen, number))),
            OptionFuture::from(last_seen.map(|_| retire_old(versions, base, &next))),
        )
        .await;
        let is_hinted = swapped == Some(true);
        let confirm = async {
            let (hint, previous, named) = evidence?;
            let previous = previous.filter(|_| is_hinted || hint == number - 1);
            self.confirm(versions, base, previous, &named, number, &location).await
        };
        if let Err(error) = confirm.await {
            return Ok(Outcome::Unknown(error));
        }
        let settle = async {
            if !self.try_wait_for_renames(versions, number).await? {
                return Ok(false);
            }
            match versions.find(number).await? {
                Some(found) if is_same(&state, &found) => Ok(true),
                _ => Err(conflict(format!("another engine has replaced {location}"))),
            }
        };
        let cleanup = async {
            if !is_hinted {
                versions.set_hint(number).await?;
            }
            if !matches!(retired, Some(Ok(()))) {
                retire_old(versions, base, &next).await?;
            }
            if number.is_multiple_of(SWEEP_EVERY)
                && next.properties().retention()?.metadata_files.is_some()
            {
                versions.sweep(self.context.host().now_ms()).await?;
            }
            Ok::<_, Error>(())
        };
        // The cleanup is correct whichever writer's version survives. Running it concurrently hides
        // the latency of the listing.
        let (is_settled, cleaned) = join(settle, cleanup).await;
        if let Err(error) = cleaned {
            tracing::warn!("the commit landed, but the work after it failed: {error}");
        }
        Ok(match is_settled {
            Ok(is_settled) => {
                state.is_settled = is_settled;
                Outcome::Committed(state)
            }
            Err(error) => Outcome::Unknown(error),
        })
    }

    async fn failed_put(&self, location: &str, error: &object_store::Error) -> Result<Outcome> {
        use object_store::Error as E;
        let is_refusal = os_error(error).is_some_and(|os| {
            matches!(
                os.kind(),
                Os::StorageFull
                    | Os::QuotaExceeded
                    | Os::FileTooLarge
                    | Os::PermissionDenied
                    | Os::ReadOnlyFilesystem
                    | Os::Unsupported
            )
        });
        let found = self.files.head(location).await;
        match error {
            // S3 also returns these errors while another put is in flight, and that put may be a
            // retry of this one.
            E::AlreadyExists { .. } | E::Precondition { .. } if matches!(found, Ok(Some(_))) => {
                Ok(Outcome::Conflict)
            }
            E::NotImplemented { .. } | E::NotSupported { .. } => Err(Error::unsupported(format!(
                "the store of {location} cannot create a file only if it is absent, so a commit there is not safe"
            ))),
            _ if is_refusal && matches!(found, Ok(None)) => Err(store_error(location, error)),
            _ => Ok(Outcome::Unknown(store_error(location, error))),
        }
    }

    /// Fails unless the file at `location` is the table's version `number`. `hinted` is the file
    /// with the version number of `base`, if the version hint pointed there. `named` lists the
    /// files that claim version `number`.
    async fn confirm(
        &self,
        versions: &Versions<'_>,
        base: Option<&TableState>,
        hinted: Option<Version>,
        named: &[Version],
        number: u64,
        location: &str,
    ) -> Result<()> {
        if let Some(duplicate) = named.iter().find(|version| version.location != location) {
            // Another engine created this version under another codec's file name, and will not
            // withdraw it.
            self.files.delete(location).await?;
            return Err(conflict(format!("{} came first", duplicate.location)));
        }
        let is_recent = |base: &TableState| {
            self.context.host().now_ms().abs_diff(base.metadata.last_updated_ms()) < LONG_STALL_MS
        };
        if base.zip(hinted).is_some_and(|(base, found)| is_same(base, &found) && is_recent(base)) {
            return Ok(());
        }
        let mut listing = versions.list().await?.hadoop;
        let Some(newest) = listing.last().filter(|newest| newest.number > number) else {
            let Some(base) = base else { return Ok(()) };
            let previous = listing
                .iter()
                .find(|version| version.number == number - 1 && version.meta.size > 0);
            if previous.is_some_and(|previous| is_same(base, previous)) {
                return Ok(());
            }
            // Other writers may already rely on the new version, so it stays unless the table was
            // dropped.
            if let Some(previous) = previous
                && self.read(previous, None).await?.metadata.uuid() == base.metadata.uuid()
            {
                tracing::warn!(
                    "another engine overwrote {} after this commit had built on it, so that engine's commit is not in the table",
                    previous.location
                );
                return Ok(());
            }
            listing.retain(|version| version.number != number);
            self.withdraw(versions, location, listing).await?;
            return Err(conflict("the table was dropped during the commit"));
        };
        if listing.iter().all(|version| version.number != number + 1) {
            // No version builds on this one. Left as a stub, it makes any reader that finds it fall
            // back to a listing.
            versions.retire(location).await?;
            versions.set_hint(newest.number).await?;
        }
        Err(conflict(format!("{location} was overtaken by version {}", newest.number)))
    }

    /// Deletes a version whose base is gone, and undoes the cleanup that was done for it. The
    /// version would otherwise hide the `earlier` versions, which may belong to a new table.
    async fn withdraw(
        &self,
        versions: &Versions<'_>,
        location: &str,
        mut earlier: Vec<Version>,
    ) -> Result<()> {
        self.files.delete(location).await?;
        while let Some(stub) = earlier.pop_if(|version| version.meta.size == 0) {
            self.files.delete(&stub.location).await?;
        }
        match earlier.last() {
            Some(newest) => versions.set_hint(newest.number).await,
            None => self.files.delete(&versions.hint_location()).await,
        }
    }
}

fn conflict(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Conflict, message)
}

async fn retire_old(
    versions: &Versions<'_>,
    base: Option<&TableState>,
    next: &TableMetadata,
) -> Result<()> {
    let old = obsolete_metadata_files(base, next)?;
    try_join_all(old.iter().map(|location| versions.retire(location))).await.map(drop)
}
