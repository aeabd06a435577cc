//! Recovers the job positions of a branch after another engine has expired Calve's snapshots on it.
//!
//! The table's earlier metadata files still show the ancestry of the snapshots. Failing that, a
//! live file that a snapshot added shows that the snapshot is an ancestor.

use std::sync::Arc;

use calve_core::manifest::{ManifestEntry, ManifestFile};
use calve_core::positions::AncestrySearch;
use calve_core::{ErrorKind, Result, TableMetadata};

use crate::Table;

/// Returns the metadata of `table`, with what can be learnt of its expired history. A search that
/// was made for the `earlier` version is not made again.
pub(crate) async fn recover_positions(
    table: &Table,
    earlier: Option<&Arc<TableMetadata>>,
) -> Result<Arc<TableMetadata>> {
    let mut recovered = table.metadata().clone();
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
