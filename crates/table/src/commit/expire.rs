//! Incremental file cleanup: deletes the files that were used only by the snapshots which a commit
//! expired.
//!
//! This runs inside a stream, so it does not read the whole table. A snapshot has its parent's
//! files plus the files that it adds. So every file of a kept snapshot is in a *root*, which is a
//! kept snapshot whose parent is gone, or was added by a kept snapshot. And a file that an expired
//! snapshot removed is in no descendant of that snapshot, unless another engine added the file
//! again, or it is a Puffin file that holds other deletion vectors too.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use calve_core::Result;
use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{FileFormat, ManifestEntry, ManifestFile, Status};
use calve_core::snapshot::is_written_by_calve;

use crate::Table;
use crate::expire::{DeleteCandidates, FileKind};

/// What is known of the files that expired snapshots removed.
#[derive(Default)]
struct Removed {
    /// The ids of the snapshots that removed the files.
    by: HashSet<i64>,
    /// The sequence numbers of the snapshots that added the files, where known.
    added_at: HashSet<Option<i64>>,
    has_vectors: bool,
}

fn may_have(manifest: &ManifestFile, status: Status) -> bool {
    manifest.file_count(status) != Some(0)
}

/// The ancestors of `root` that are among `expired`, nearest first.
fn lineage<'a>(
    root: &'a Snapshot,
    expired: &'a HashMap<i64, &'a Arc<Snapshot>>,
) -> impl Iterator<Item = &'a Arc<Snapshot>> {
    let parent = |child: &Snapshot| expired.get(&child.parent_snapshot_id()?).copied();
    std::iter::successors(parent(root), move |child| parent(child)).take(expired.len())
}

impl Table {
    /// Deletes the files of the `expired` snapshots, which the loaded metadata no longer has.
    ///
    /// The files that a kept snapshot removed stay until that snapshot expires, so that its
    /// changelog can be read.
    pub(super) async fn delete_expired(&self, expired: &[Arc<Snapshot>]) -> Result<()> {
        let metadata = self.metadata();
        let kept: Arc<HashSet<i64>> =
            Arc::new(metadata.snapshots().map(|snapshot| snapshot.snapshot_id()).collect());
        let expired =
            Vec::from_iter(expired.iter().filter(|s| !kept.contains(&s.snapshot_id())).cloned());
        let by_id: HashMap<_, _> = expired.iter().map(|s| (s.snapshot_id(), s)).collect();
        let is_root =
            |s: &&Arc<Snapshot>| s.parent_snapshot_id().is_none_or(|id| !kept.contains(&id));
        let roots = Vec::from_iter(metadata.snapshots().filter(is_root).cloned());
        let continued: HashSet<i64> =
            roots.iter().flat_map(|root| lineage(root, &by_id)).map(|s| s.snapshot_id()).collect();

        let mut candidates = DeleteCandidates::default();
        self.add_side_file_candidates(&expired, &mut candidates).await?;
        if continued.len() == expired.len() {
            self.find_removed_candidates(&expired, &roots, kept, &mut candidates).await?;
        } else {
            // A line of history ends here, as after a rollback. It has files that no snapshot
            // removed.
            self.add_all_candidates(&expired, &mut candidates).await?;
            let in_use = move |e: &ManifestEntry| e.is_live() || kept.contains(&e.snapshot_id);
            self.mark_reachable(&mut candidates, in_use).await?;
        }
        let unused = self.find_unused(candidates).await?;
        self.files().discard(unused.into_iter().map(|(_, location)| location).collect()).await;
        Ok(())
    }

    /// Adds the manifests of `expired`, and the files that those snapshots removed, to
    /// `candidates`. Then marks as used the candidates that a kept snapshot has. Each expired
    /// snapshot must be an ancestor of one of `roots`.
    async fn find_removed_candidates(
        &self,
        expired: &[Arc<Snapshot>],
        roots: &[Arc<Snapshot>],
        kept: Arc<HashSet<i64>>,
        candidates: &mut DeleteCandidates,
    ) -> Result<()> {
        let by_id: HashMap<_, _> = expired.iter().map(|s| (s.snapshot_id(), s)).collect();
        let manifests = self.add_manifest_candidates(expired, candidates).await?;
        let removing = manifests
            .iter()
            .filter(|m| by_id.contains_key(&m.added_snapshot_id) && may_have(m, Status::Deleted));
        let removing = Vec::from_iter(removing.cloned());
        let mut removed = Removed::default();
        removed.by.extend(removing.iter().map(|manifest| manifest.added_snapshot_id));
        let note = |entry: ManifestEntry| {
            removed.added_at.insert(entry.file_sequence_number);
            removed.has_vectors |= entry.file.format == FileFormat::Puffin;
            candidates.add(FileKind::Content, entry.file.path);
        };
        self.for_each_expired_entry(removing, |e| (!e.is_live()).then_some(e), note).await?;

        for manifest in manifests.iter().filter(|m| kept.contains(&m.added_snapshot_id)) {
            candidates.mark_used(&manifest.path);
        }
        let mut to_check = Vec::new();
        for root in roots {
            // Find out whether this root descends from every snapshot that removed files, and
            // whether another engine has committed since one of those removals.
            let mut removers = 0;
            let mut may_have_added = !is_written_by_calve(root);
            for ancestor in lineage(root, &by_id).take_while(|_| !removed.by.is_empty()) {
                may_have_added |= removers < removed.by.len() && !is_written_by_calve(ancestor);
                removers += usize::from(removed.by.contains(&ancestor.snapshot_id()));
            }
            let is_past_them = removers == removed.by.len();
            let since = removed.by.iter().map(|id| by_id[id].sequence_number()).min();
            let listed = self.mark_manifests_used(std::slice::from_ref(root), candidates).await?;
            to_check.extend(listed.into_iter().filter(|manifest| {
                !is_past_them
                    || (manifest.has_deletes && removed.has_vectors)
                    || (may_have_added && since.is_some_and(|n| manifest.sequence_number >= n))
            }));
        }
        if removed.by.is_empty() {
            return Ok(());
        }
        let may_be_adder = |snapshot: &&Arc<Snapshot>| {
            let numbers = [Some(snapshot.sequence_number()), None];
            !is_written_by_calve(snapshot)
                || numbers.iter().any(|number| removed.added_at.contains(number))
        };
        let adders = Vec::from_iter(self.metadata().snapshots().filter(may_be_adder).cloned());
        let ids: HashSet<i64> = adders.iter().map(|snapshot| snapshot.snapshot_id()).collect();
        let listed = self.mark_manifests_used(&adders, candidates).await?.into_iter();
        to_check.extend(
            listed.filter(|m| ids.contains(&m.added_snapshot_id) && may_have(m, Status::Added)),
        );
        let in_use = move |e: &ManifestEntry| e.is_live() || kept.contains(&e.snapshot_id);
        candidates.mark_entries_used(self, to_check, in_use).await
    }
}
