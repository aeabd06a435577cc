//! The files that a commit adds to and removes from one version of the table. Each attempt works
//! them out again.

use std::collections::HashSet;
use std::sync::Arc;

use calve_core::iceberg::spec::{FormatVersion, Operation, PartitionSpec, SortOrder};
use calve_core::iceberg::{TableRequirement, TableUpdate};
use calve_core::manifest::{Content, DataFile, FileId, ManifestEntry, ManifestFile};
use calve_core::positions::Advance;
use calve_core::{Error, ErrorKind, Result, UpsertCounts};

use super::row_deletes::WrittenDeletes;
use super::{Attempt, Commit};
use crate::Table;
use crate::live::LiveFiles;
use crate::upsert::Replacement;
use crate::write::{GLOBAL_SPEC, PENDING_ORDER};

#[derive(Default)]
pub(super) struct Edit {
    pub snapshot_id: i64,
    pub added: Vec<ManifestEntry>,
    pub removal: Option<Removal>,
    /// The snapshot's operation, where it cannot be derived from the files.
    pub operation: Option<Operation>,
    /// Extra keys to set to `true` in the snapshot summary.
    pub marks: Vec<&'static str>,
    /// An update of the job positions in which the table tracks an overwrite's progress.
    pub advance: Option<Advance>,
    pub counts: Option<UpsertCounts>,
}

pub(super) struct Removal {
    pub live: Arc<LiveFiles>,
    pub ids: HashSet<FileId>,
    /// Whether to merge all small manifests, and not only the manifests that lose a file.
    pub merges_all: bool,
}

impl Edit {
    /// Works out the edit. Any partition spec or sort order that the files need is added to both
    /// `table` and `attempt`.
    pub async fn new(
        table: &mut Table,
        attempt: &mut Attempt,
        commit: &Commit,
        snapshot_id: i64,
        manifests: &[ManifestFile],
        written: &mut WrittenDeletes,
    ) -> Result<Self> {
        let mut files = commit.files.clone();
        // With no older rows, equality deletes would only burden readers.
        if manifests.iter().all(|manifest| manifest.has_deletes) {
            files.retain(|file| file.content != Content::EqualityDeletes);
        }
        // The position deletes of a rewrite name stored files, and those of a writer its own.
        let is_checked =
            |file: &&DataFile| commit.rewrite.is_some() || file.content != Content::PositionDeletes;
        check_deletes(table, files.iter().filter(is_checked), manifests)?;
        assign_global_spec(table, attempt, &mut files)?;
        let added = files.into_iter().map(|file| ManifestEntry::added(snapshot_id, file));
        let mut edit =
            Self { snapshot_id, added: added.collect(), counts: commit.counts, ..Self::default() };
        edit.upgrade_own_deletes(table, written).await?;
        if let Some(rewrite) = &commit.rewrite {
            rewrite.decide(table, &mut edit, written).await?;
            check_deletes(table, edit.added.iter().map(|entry| &entry.file), manifests)?;
            assign_sort_order(table, attempt, rewrite.order.as_ref(), &mut edit.added)?;
        } else if let Some(overwrite) = &commit.overwrite {
            overwrite.decide(table, &mut edit).await?;
        }
        edit.drop_dead_deletes(table);
        Ok(edit)
    }

    /// Deletes the stored rows that an upsert replaces, unless their files are removed anyway.
    pub async fn replace_rows(
        &mut self,
        table: &Table,
        replacement: &mut Replacement,
        written: &mut WrittenDeletes,
    ) -> Result<()> {
        let live = table.live_files().await?;
        let found = replacement.resolve(table, &live).await?.into_iter();
        let stays =
            |file: &DataFile| self.removal.as_ref().is_none_or(|r| !r.ids.contains(&file.id()));
        let rows = found.map(|(_, task, rows)| (task, rows)).filter(|(task, _)| stays(&task.file));
        let removed = self.delete_rows(table, rows.collect(), written).await?;
        self.counts = Some(replacement.counts(removed));
        // What followers make of an upsert must not depend on which keys share its commit.
        if live.data().next().is_some() {
            let adds_rows = self.added.iter().any(|entry| entry.file.content == Content::Data);
            self.operation = Some(if adds_rows { Operation::Overwrite } else { Operation::Delete });
        }
        Ok(())
    }

    /// Removes the live files `ids`, besides any that are removed already.
    pub async fn remove(&mut self, table: &Table, ids: HashSet<FileId>) -> Result<()> {
        match &mut self.removal {
            Some(removal) => removal.ids.extend(ids),
            None if ids.is_empty() => {}
            None => {
                self.removal =
                    Some(Removal { live: table.live_files().await?, ids, merges_all: false })
            }
        }
        Ok(())
    }

    /// Also removes each delete file that will apply to no data file.
    fn drop_dead_deletes(&mut self, table: &Table) {
        let Some(Removal { live, ids, .. }) = &mut self.removal else { return };
        if live.deletes().next().is_none() {
            return;
        }
        let next = table.metadata().next_sequence_number();
        let rewritten =
            self.added.iter().filter(|e| e.file.content == Content::Data && e.sequence_number >= 0);
        let rewritten = Vec::from_iter(rewritten.cloned().map(|mut entry| {
            entry.file_sequence_number = Some(next);
            entry
        }));
        let index = live.index(table.metadata());
        let staying = live.data().filter(|entry| !ids.contains(&entry.file.id())).chain(&rewritten);
        let needed: HashSet<_> = staying
            .flat_map(|entry| index.applying(entry))
            .map(|delete| (&delete.file.path, delete.file.content_offset))
            .collect();
        let dead =
            live.deletes().filter(|d| !needed.contains(&(&d.file.path, d.file.content_offset)));
        ids.extend(dead.map(|delete| delete.file.id()));
    }

    pub fn removed(&self) -> Vec<DataFile> {
        let removed = self.removal.iter().flat_map(|Removal { live, ids, .. }| {
            live.entries().filter(|entry| ids.contains(&entry.file.id()))
        });
        removed.map(|entry| entry.file.clone()).collect()
    }

    pub fn operation(&self) -> Operation {
        let has = |is_data| self.added.iter().any(|e| (e.file.content == Content::Data) == is_data);
        let removes = has(false) || self.removal.as_ref().is_some_and(|r| !r.ids.is_empty());
        self.operation.clone().unwrap_or(match (has(true), removes) {
            (_, false) => Operation::Append,
            (true, true) => Operation::Overwrite,
            (false, true) => Operation::Delete,
        })
    }
}

/// Fails if a concurrent change to the table would make the delete files among `files` wrong.
fn check_deletes<'a>(
    table: &Table,
    files: impl IntoIterator<Item = &'a DataFile>,
    manifests: &[ManifestFile],
) -> Result<()> {
    let metadata = table.metadata();
    let is_out_of_date = |file: &DataFile| match file.content {
        Content::PositionDeletes => (metadata.format_version() >= FormatVersion::V3
            && file.content_offset.is_none())
        .then_some("format version"),
        Content::EqualityDeletes => {
            let misses =
                |manifest: &ManifestFile| !manifest.has_deletes && manifest.spec_id != file.spec_id;
            (!metadata.is_global_delete(file) && manifests.iter().any(misses))
                .then_some("partitioning")
        }
        _ => None,
    };
    files.into_iter().find_map(is_out_of_date).map_or(Ok(()), |what| {
        Err(Error::new(
            ErrorKind::Conflict,
            format!("another writer changed the table's {what} at the same time"),
        ))
    })
}

fn update(table: &mut Table, attempt: &mut Attempt, update: TableUpdate) -> Result<()> {
    table.state.metadata =
        Arc::new(table.metadata().updated(std::slice::from_ref(&update), None, 0)?);
    attempt.updates.push(update);
    Ok(())
}

/// Assigns global equality deletes to an unpartitioned spec, which is added if the table has none.
fn assign_global_spec(
    table: &mut Table,
    attempt: &mut Attempt,
    files: &mut [DataFile],
) -> Result<()> {
    let find = |table: &Table| {
        let mut specs = table.metadata().specs();
        specs.find(|spec| spec.fields().is_empty()).map(|spec| spec.spec_id())
    };
    for file in files.iter_mut().filter(|file| file.spec_id == GLOBAL_SPEC) {
        if find(table).is_none() {
            let metadata = table.metadata();
            attempt.requirements.extend([
                TableRequirement::DefaultSpecIdMatch { default_spec_id: metadata.spec().spec_id() },
                TableRequirement::LastAssignedPartitionIdMatch {
                    last_assigned_partition_id: metadata.last_partition_id(),
                },
            ]);
            let id = metadata.next_spec_id();
            let spec = PartitionSpec::unpartition_spec().with_spec_id(id).into_unbound();
            update(table, attempt, TableUpdate::AddSpec { spec })?;
        }
        file.spec_id = find(table).ok_or_else(|| Error::internal("a spec was not added"))?;
    }
    Ok(())
}

/// Sets the sort order id of sorted files, and adds that order to the table if it is missing. The
/// table's default sort order stays as it is.
fn assign_sort_order(
    table: &mut Table,
    attempt: &mut Attempt,
    order: Option<&SortOrder>,
    added: &mut [ManifestEntry],
) -> Result<()> {
    let Some(order) = order else { return Ok(()) };
    let metadata = table.metadata().clone();
    let known = metadata.sort_orders().find(|known| known.fields == order.fields);
    let next_id = metadata.sort_orders().map(|known| known.order_id).max().unwrap_or(0) + 1;
    let order_id = known.map_or(next_id, |known| known.order_id);
    if known.is_none() {
        let default_sort_order_id = metadata.sort_order().order_id;
        attempt
            .requirements
            .push(TableRequirement::DefaultSortOrderIdMatch { default_sort_order_id });
        let sort_order = order.clone().with_order_id(order_id);
        update(table, attempt, TableUpdate::AddSortOrder { sort_order })?;
    }
    for entry in added.iter_mut().filter(|entry| entry.file.sort_order_id == Some(PENDING_ORDER)) {
        entry.file.sort_order_id = Some(order_id as i32);
    }
    Ok(())
}
