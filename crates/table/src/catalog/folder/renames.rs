//! Waits out the Java writers that could still replace a version.
//!
//! Java writes `UUID.metadata.json`, checks that `vN` is absent, and renames the first to the
//! second. Except on HDFS, that rename replaces a `vN` that was created after the check. The file is
//! there for all that time, so a version is safe once no such file is meant for its number.

use std::time::Duration;

use backon::BackoffBuilder;
use calve_core::{ErrorKind, Result, TableMetadata};
use futures::future::try_join_all;

use super::{FolderCatalog, is_same};
use crate::TableState;
use crate::catalog::versions::{Versions, is_temporary, number_of};
use crate::commit::backoff;

/// How long a writer is given for its rename. Then its file is deleted, which it takes for a conflict.
const PATIENCE: Duration = Duration::from_secs(2);

/// An older file was left by a writer that died, and is not worth reading.
const ABANDONED_MS: i64 = 86_400_000;

impl FolderCatalog {
    /// Waits until no rename can replace version `number` or an earlier one, if the store can show
    /// that quickly. Says whether it can.
    pub(super) async fn outwait_quickly(
        &self,
        versions: &Versions<'_>,
        number: u64,
    ) -> Result<bool> {
        let Some(listing) = self.files.list_quickly(&versions.folder, is_temporary) else {
            return Ok(false);
        };
        let names = listing.await?.into_iter();
        let temporary = Vec::from_iter(names.map(|name| format!("{}/{name}", versions.folder)));
        self.outwait(&temporary, number).await.map(|()| true)
    }

    /// Whether `state`, which is version `number`, is still there once no rename can replace it.
    pub(super) async fn survives(
        &self,
        versions: &Versions<'_>,
        state: &TableState,
        number: u64,
    ) -> Result<bool> {
        if !self.outwait_quickly(versions, number).await? {
            let listing = versions.list().await?;
            // A bucket lists the temporary files first, so it shows `vN` as a rename has left it.
            if listing.temporary.is_empty() {
                return Ok(listing.own.iter().any(|version| is_same(state, version)));
            }
            self.outwait(&listing.temporary, number).await?;
        }
        Ok(versions.find(number).await?.is_some_and(|version| is_same(state, &version)))
    }

    async fn outwait(&self, temporary: &[String], number: u64) -> Result<()> {
        let outwait = async |location: &String| {
            if self.target_of(location).await?.is_none_or(|target| target > number) {
                return Ok(());
            }
            let waits = backoff(Duration::from_millis(1), PATIENCE).build();
            let mut waits = waits.take_while(|wait| *wait <= PATIENCE / 2);
            while self.files.head(location).await?.is_some() {
                let Some(wait) = waits.next() else { return self.files.delete(location).await };
                self.context.host().sleep(wait).await;
            }
            Ok(())
        };
        try_join_all(Vec::from_iter(temporary.iter().map(outwait))).await.map(drop)
    }

    /// The number of the version that a temporary file is to become, if it is still a danger. The
    /// writer of one that is not whole has yet to make its check, and will find the version taken.
    async fn target_of(&self, location: &str) -> Result<Option<u64>> {
        let now_ms = self.context.host().now_ms();
        let file = self.files.head(location).await?;
        if file.is_none_or(|file| now_ms - file.last_modified.timestamp_millis() > ABANDONED_MS) {
            return Ok(None);
        }
        let bytes = match self.files.get(location).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let Ok(metadata) = TableMetadata::from_bytes(&bytes) else { return Ok(None) };
        Ok(match metadata.metadata_log().last() {
            Some(base) => number_of(&base.metadata_file).map(|number| number + 1),
            None => Some(1),
        })
    }
}
