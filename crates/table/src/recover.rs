//! Finds the job positions that the metadata document alone does not show.
//!
//! Where another engine has moved a branch, they are in a manifest list. Where it has expired
//! Calve's snapshots, the table's earlier metadata files still show their ancestry. Failing that, a
//! live file that a snapshot added shows that the snapshot is an ancestor.

use std::sync::Arc;

use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{ManifestEntry, ManifestFile};
use calve_core::positions::{AncestrySearch, Positions};
use calve_core::{ErrorKind, Result, TableMetadata};

use crate::Table;

impl Table {
    /// The positions that `snapshot` itself holds. Only Calve's snapshots hold any.
    pub(crate) async fn positions_in(&self, snapshot: &Snapshot) -> Result<Option<Positions>> {
        if !Positions::are_listed(snapshot)? {
            return Positions::in_summary(snapshot);
        }
        let list = self.manifest_list(snapshot).await?;
        Positions::in_manifest_list(&list).map(Some).map_err(|e| e.at(snapshot.manifest_list()))
    }

    /// The positions at any snapshot of the table.
    pub(crate) async fn positions_at(&self, snapshot: &Arc<Snapshot>) -> Result<Positions> {
        let mut metadata = self.metadata().clone();
        let branch = Positions::branch_of(self.metadata(), snapshot);
        if let Some(holder) = Positions::unread(self.metadata(), branch, snapshot) {
            let listed = self.positions_in(holder).await?.unwrap_or_default();
            Positions::remember(Arc::make_mut(&mut metadata), holder.snapshot_id(), Ok(listed));
        }
        Positions::at(&metadata, snapshot)
    }
}

/// Returns the metadata of `table`, with what can be learnt of the positions of its branches. What
/// was learnt for the `earlier` version is not looked for again.
pub(crate) async fn recover_positions(
    table: &Table,
    earlier: Option<&Arc<TableMetadata>>,
) -> Result<Arc<TableMetadata>> {
    let mut recovered = table.metadata().clone();
    let metadata = table.metadata();
    for (branch, _) in metadata.refs().iter().filter(|(_, head)| head.is_branch()) {
        let unread = metadata.head(branch).and_then(|it| Positions::unread(metadata, branch, it));
        let Some(holder) = unread else { continue };
        let id = holder.snapshot_id();
        let listed = match earlier.and_then(|earlier| Positions::remembered(earlier, id)) {
            Some(positions) => Ok(positions),
            None => table.positions_in(holder).await.map(Option::unwrap_or_default),
        };
        // A damaged list must not keep the rest of the table from being read.
        match listed {
            Err(outage) if outage.kind() == ErrorKind::Io => return Err(outage),
            listed => Positions::remember(Arc::make_mut(&mut recovered), id, listed),
        }
    }
    for mut search in Vec::from_iter(AncestrySearch::needed(table.metadata())) {
        if !earlier.is_some_and(|earlier| search.reuse(earlier)) {
            while !search.is_done() && visit_earlier_version(table, &mut search).await? {}
            if !search.is_done() && false_if_gone(has_file_of_copy(table, &search).await)? {
                search.accept_copy()?;
            }
        }
        search.record(Arc::make_mut(&mut recovered));
    }
    Ok(recovered)
}

/// Treats a deleted or emptied file as no evidence. An outage must not be mistaken for that, and
/// stays an error.
fn false_if_gone(result: Result<bool>) -> Result<bool> {
    result.or_else(|error| if error.kind() == ErrorKind::Io { Err(error) } else { Ok(false) })
}

/// Whether one of the versions in the metadata log led the search any further.
async fn visit_earlier_version(table: &Table, search: &mut AncestrySearch<'_>) -> Result<bool> {
    for version in search.versions() {
        let bytes = table.files().get(&version.metadata_file).await;
        if false_if_gone(bytes.and_then(|bytes| search.visit(&TableMetadata::from_bytes(&bytes)?)))?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the branch has a live file that was added by the snapshot which the table's copy of the
/// positions names.
async fn has_file_of_copy(table: &Table, search: &AncestrySearch<'_>) -> Result<bool> {
    let Some(((id, sequence_number), head)) =
        search.copied_snapshot().zip(table.metadata().head(search.branch()))
    else {
        return Ok(false);
    };
    let mut manifests = table.manifests(head).await?;
    if manifests.iter().any(|manifest| manifest.added_snapshot_id == id) {
        return Ok(true);
    }
    manifests.retain(|manifest: &ManifestFile| {
        (manifest.min_sequence_number..=manifest.sequence_number).contains(&sequence_number)
    });
    let is_added_by_copy = move |entry: ManifestEntry| (entry.snapshot_id == id).then_some(());
    Ok(!table.entries(manifests, is_added_by_copy).await?.is_empty())
}
