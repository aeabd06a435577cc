//! Conflict validation for rewrites: decides whether new files may still replace the files that
//! they were made from.
//!
//! Validation uses the table's live files and not its history, which may have expired.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use calve_core::deletes::{DeleteIndex, Positions, ScanTask};
use calve_core::filter::Filter;
use calve_core::iceberg::spec::{FormatVersion, Operation, SortOrder};
use calve_core::manifest::{Content, DataFile, FileId, ManifestEntry};
use calve_core::snapshot::{CONVERTS_EQUALITY_DELETES, changes_no_rows};
use calve_core::{Error, ErrorKind, Result, TableMetadata};
use serde::{Deserialize, Serialize};

use super::Origins;
use super::edit::{Edit, Removal};
use super::row_deletes::WrittenDeletes;
use crate::Table;
use crate::live::LiveFiles;
use crate::upsert::KeyFiles;

/// One file group of a rewrite: the new files, and the files that they were made from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Basis {
    /// Sequence number of the snapshot that the rewrite read.
    pub sequence_number: i64,
    /// The data files that were read, each with its first row id.
    pub inputs: Vec<(String, Option<i64>)>,
    /// The delete files that were applied.
    pub deletes: Vec<FileId>,
    /// The new files.
    pub outputs: Vec<DataFile>,
    /// With these, a compaction is still valid after rows of its inputs are deleted by position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origins: Option<Arc<Origins>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    /// The outputs hold the rows of the inputs, and take their place.
    Compact { merges_all: bool },
    /// The applied equality deletes are removed, and the `rows` that they match in each input are
    /// deleted by position.
    ConvertEqualityDeletes { rows: Arc<[Positions]> },
    /// The outputs hold the rows of the inputs, except the rows that have one of the `keys`. No data
    /// file outside `searched` may hold such a row.
    Upsert { keys: KeyFiles, searched: HashSet<String> },
    /// A `DELETE`, `UPDATE` or `MERGE` has changed rows of the inputs. The inputs in `removed` are
    /// dropped, and the other inputs get new position deletes. The new files are in
    /// `Commit::files`.
    Rows { removed: HashSet<String>, searched: Option<Searched> },
}

/// Where a serializable statement looked for rows.
#[derive(Clone, Debug)]
pub(crate) struct Searched {
    pub filter: Filter,
    pub files: HashSet<String>,
}

impl Searched {
    /// Finds a live file that was added after `sequence_number`, and may hold a row that the
    /// statement missed.
    fn missed<'a>(
        &self,
        metadata: &TableMetadata,
        live: &'a LiveFiles,
        sequence_number: i64,
    ) -> Option<&'a ManifestEntry> {
        let holds_old_rows = |entry: &ManifestEntry| {
            entry.sequence_number <= sequence_number
                && metadata.snapshot(entry.snapshot_id).is_some_and(|adder| {
                    changes_no_rows(adder) && adder.sequence_number() > sequence_number
                })
        };
        let mut candidates = live.matching(metadata, &self.filter);
        candidates.find(|entry| !self.files.contains(&entry.file.path) && !holds_old_rows(entry))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Rewrite {
    pub purpose: Purpose,
    pub parts: Vec<Basis>,
    /// What the outputs are sorted by, if not by the table's order.
    pub order: Option<SortOrder>,
}

/// A table's live files, indexed for validating rewrites.
pub(crate) struct RewriteValidator<'a> {
    metadata: &'a TableMetadata,
    live: &'a LiveFiles,
    entries: HashMap<(&'a str, Option<i64>), &'a ManifestEntry>,
    index: DeleteIndex,
}

impl<'a> RewriteValidator<'a> {
    pub fn new(metadata: &'a TableMetadata, live: &'a LiveFiles) -> Self {
        let entries = live.entries().map(|e| ((e.file.path.as_str(), e.file.content_offset), e));
        Self { metadata, live, entries: entries.collect(), index: live.index(metadata) }
    }

    pub fn is_live(&self, path: &str) -> bool {
        self.entries.contains_key(&(path, None))
    }

    /// The inputs of `basis`, if all are live and have the row ids that they were read with.
    fn inputs(&self, basis: &Basis) -> Option<Vec<&'a ManifestEntry>> {
        let find = |(path, first_row_id): &(String, Option<i64>)| {
            let entry = self.entries.get(&(path.as_str(), None)).copied();
            entry.filter(|entry| entry.file.first_row_id == *first_row_id)
        };
        basis.inputs.iter().map(find).collect()
    }

    /// Whether the deletes of `inputs` are those that `basis` applied, and others that are `harmless`.
    fn has_same_deletes(
        &self,
        basis: &Basis,
        inputs: &[&ManifestEntry],
        is_harmless: impl Fn(&ManifestEntry) -> bool,
    ) -> bool {
        let applied: HashSet<_> =
            basis.deletes.iter().map(|(path, at)| (path.as_str(), *at)).collect();
        let is_applied =
            |d: &ManifestEntry| applied.contains(&(d.file.path.as_str(), d.file.content_offset));
        let mut applying = inputs.iter().flat_map(|entry| self.index.applying(entry));
        applied.iter().all(|id| self.entries.contains_key(id))
            && applying.all(|delete| is_applied(delete) || is_harmless(delete))
    }

    /// Whether a compaction's outputs need no deletes of their own. A later equality delete applies
    /// to the outputs too, because they keep the starting sequence number.
    pub fn is_up_to_date(&self, basis: &Basis) -> bool {
        let is_later = |delete: &ManifestEntry| basis.precedes_equality_delete(delete);
        self.inputs(basis).is_some_and(|inputs| self.has_same_deletes(basis, &inputs, is_later))
    }

    /// Whether `basis` can be committed now, and leave the table's rows correct.
    pub fn allows(&self, table: &Table, purpose: &Purpose, basis: &Basis) -> bool {
        let Some(inputs) = self.inputs(basis) else { return false };
        match purpose {
            Purpose::Compact { .. } => {
                // A partition-scoped delete does not follow rows that move to another partition spec.
                let spec_id = basis.outputs.first().map(|file| file.spec_id);
                let moves =
                    inputs.iter().any(|entry| spec_id.is_some_and(|id| entry.file.spec_id != id));
                let is_left_behind = |delete: &ManifestEntry| {
                    basis.precedes_equality_delete(delete)
                        && !self.metadata.is_global_delete(&delete.file)
                };
                (basis.origins.is_some() || self.is_up_to_date(basis))
                    && !(moves && self.live.deletes().any(is_left_behind))
            }
            Purpose::ConvertEqualityDeletes { .. } => {
                let covered: HashSet<&str> = inputs.iter().map(|e| e.file.path.as_str()).collect();
                let converted: HashSet<&str> = basis.deletes.iter().map(|id| &*id.0).collect();
                let is_converted = |delete: &ManifestEntry| converted.contains(&*delete.file.path);
                let mut others = self.live.data().filter(|e| !covered.contains(&*e.file.path));
                converted.iter().all(|path| self.is_live(path))
                    && !others.any(|entry| self.index.applying(entry).any(is_converted))
            }
            Purpose::Upsert { keys, searched } => {
                let others = self.live.data().filter(|e| !searched.contains(&e.file.path));
                self.has_same_deletes(basis, &inputs, |_| false)
                    && keys.candidates(table, others).is_empty()
            }
            Purpose::Rows { .. } => self.has_same_deletes(basis, &inputs, |_| false),
        }
    }

    /// The task that reads the live data file at `path`.
    fn task(&self, path: &str) -> Result<ScanTask> {
        let entry = self.entries.get(&(path, None)).copied().cloned();
        let entry = entry.ok_or_else(|| Error::invalid(format!("{path} is no input of the task")));
        Ok(self.index.task(entry?))
    }
}

impl Basis {
    fn precedes_equality_delete(&self, delete: &ManifestEntry) -> bool {
        delete.file.content == Content::EqualityDeletes
            && delete.sequence_number > self.sequence_number
    }
}

impl Rewrite {
    pub(super) async fn decide(
        &self,
        table: &Table,
        edit: &mut Edit,
        written: &mut WrittenDeletes,
    ) -> Result<()> {
        let metadata = table.metadata();
        let live = table.live_files().await?;
        let mut ids = HashSet::new();
        let mut deleted = Vec::new();
        let validator = RewriteValidator::new(metadata, &live);
        for basis in &self.parts {
            if !validator.allows(table, &self.purpose, basis) {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    "another writer changed the files that were being rewritten",
                ));
            }
            let mut outputs = Vec::from_iter(
                basis.outputs.iter().map(|f| ManifestEntry::added(edit.snapshot_id, f.clone())),
            );
            let delete = |(path, at): &FileId| &validator.entries[&(path.as_str(), *at)].file;
            let is_of_one_file = |id: &&FileId| delete(id).single_referenced_data_file().is_some();
            match &self.purpose {
                Purpose::ConvertEqualityDeletes { rows } => {
                    ids.extend(basis.deletes.iter().cloned());
                    for ((path, _), rows) in basis.inputs.iter().zip(rows.iter()) {
                        let mut task = validator.task(path)?;
                        task.equality_deletes.clear();
                        deleted.push((task, rows.clone()));
                    }
                }
                Purpose::Rows { removed, searched } => {
                    let missed = |searched: &Searched| {
                        searched.missed(metadata, &live, basis.sequence_number)
                    };
                    if let Some(entry) = searched.as_ref().and_then(missed) {
                        let id = entry.snapshot_id;
                        let why =
                            format!("another writer added rows that may match, in snapshot {id}");
                        return Err(Error::new(ErrorKind::Conflict, why));
                    }
                    ids.extend(removed.iter().map(|path| (path.clone(), None)));
                    ids.extend(basis.deletes.iter().filter(is_of_one_file).cloned());
                }
                _ => ids.extend(basis.inputs.iter().map(|(path, _)| (path.clone(), None))),
            }
            let is_compaction = matches!(self.purpose, Purpose::Compact { .. });
            if is_compaction && metadata.format_version() > FormatVersion::V1 {
                outputs.iter_mut().for_each(|entry| entry.sequence_number = basis.sequence_number);
            }
            if let Some(origins) =
                basis.origins.as_ref().filter(|_| !validator.is_up_to_date(basis))
            {
                let inputs = origins.inputs.iter().map(|input| validator.task(&input.path));
                let inputs = inputs.collect::<Result<_>>()?;
                let rows = origins.deleted_since(table, inputs, &basis.outputs).await?;
                let no_deletes = DeleteIndex::default();
                deleted
                    .extend(outputs.iter().map(|entry| no_deletes.task(entry.clone())).zip(rows));
            }
            edit.added.extend(outputs);
        }
        match self.purpose {
            Purpose::Compact { .. } => edit.operation = Some(Operation::Replace),
            Purpose::ConvertEqualityDeletes { .. } => {
                (edit.operation, edit.marks) =
                    (Some(Operation::Overwrite), vec![CONVERTS_EQUALITY_DELETES])
            }
            Purpose::Upsert { .. } | Purpose::Rows { .. } if ids.is_empty() => return Ok(()),
            Purpose::Upsert { .. } | Purpose::Rows { .. } => {}
        }
        let merges_all = matches!(self.purpose, Purpose::Compact { merges_all: true });
        drop(validator);
        edit.removal = Some(Removal { live, ids, merges_all });
        edit.delete_rows(table, deleted, written).await.map(drop)
    }
}
