//! Waits for the Java writers whose rename could still replace a metadata version.
//!
//! Java writes `UUID.metadata.json`, checks that `vN` is absent, and renames the temporary file to
//! `vN`. Except on HDFS, that rename replaces a `vN` that was created after the check. The
//! temporary file exists for that whole time, so version N is safe once no temporary file is meant
//! to become version N.

use std::time::Duration;

use backon::BackoffBuilder;
use calve_core::{ErrorKind, Result, TableMetadata};
use futures::future::try_join_all;

use super::{FolderCatalog, is_same};
use crate::TableState;
use crate::catalog::versions::Versions;
use crate::commit::backoff;
use crate::metadata_file::{hadoop_version, is_temporary};

/// How long to wait for a Java writer's rename. After that the writer's temporary file is deleted,
/// which the writer treats as a commit conflict.
const RENAME_TIMEOUT: Duration = Duration::from_secs(2);

/// A temporary file older than this was left by a writer that died, and is not worth reading.
const ABANDONED_MS: i64 = 86_400_000;

impl FolderCatalog {
    /// Waits until no rename can replace version `number` or an earlier version. Returns false,
    /// without waiting, if the store has no quick listing.
    pub(super) async fn try_wait_for_renames(
        &self,
        versions: &Versions<'_>,
        number: u64,
    ) -> Result<bool> {
        let Some(listing) = self.files.list_quickly(&versions.folder, is_temporary) else {
            return Ok(false);
        };
        let names = listing.await?.into_iter();
        let temporary = Vec::from_iter(names.map(|name| format!("{}/{name}", versions.folder)));
        self.wait_for_renames(&temporary, number).await.map(|()| true)
    }

    /// Whether `state`, which is version `number`, is still in place once no rename can replace it.
    pub(super) async fn survives(
        &self,
        versions: &Versions<'_>,
        state: &TableState,
        number: u64,
    ) -> Result<bool> {
        if !self.try_wait_for_renames(versions, number).await? {
            let listing = versions.list().await?;
            // A bucket lists the temporary files before `vN`, so if it lists none, it shows `vN` as
            // it is after any rename.
            if listing.temporary.is_empty() {
                return Ok(listing.hadoop.iter().any(|version| is_same(state, version)));
            }
            self.wait_for_renames(&listing.temporary, number).await?;
        }
        Ok(versions.find(number).await?.is_some_and(|version| is_same(state, &version)))
    }

    async fn wait_for_renames(&self, temporary: &[String], number: u64) -> Result<()> {
        let wait_for_one = async |location: &String| {
            if self.read_rename_target(location).await?.is_none_or(|target| target > number) {
                return Ok(());
            }
            let waits = backoff(Duration::from_millis(1), RENAME_TIMEOUT).build();
            let mut waits = waits.take_while(|wait| *wait <= RENAME_TIMEOUT / 2);
            while self.files.head(location).await?.is_some() {
                let Some(wait) = waits.next() else { return self.files.delete(location).await };
                self.context.host().sleep(wait).await;
            }
            Ok(())
        };
        try_join_all(Vec::from_iter(temporary.iter().map(wait_for_one))).await.map(drop)
    }

    /// Returns the version number that a temporary file will be renamed to, if that rename can
    /// still replace a version. An incomplete file cannot: its writer has yet to check for `vN`,
    /// and will find the version taken.
    async fn read_rename_target(&self, location: &str) -> Result<Option<u64>> {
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
            Some(base) => hadoop_version(&base.metadata_file).map(|number| number + 1),
            None => Some(1),
        })
    }
}
