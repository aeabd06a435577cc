//! Conflict validation for rewrites: decides whether new files may still replace the files that
//! they were made from.
//!
//! Validation uses the table's live files and not its history, which may have expired.

use std::collections::{HashMap, HashSet};

use calve_core::deletes::DeleteIndex;
use calve_core::filter::Filter;
use calve_core::iceberg::spec::{FormatVersion, Operation, SortOrder};
use calve_core::manifest::{Content, DataFile, FileId, ManifestEntry};
use calve_core::snapshot::{CONVERTS_EQUALITY_DELETES, changes_no_rows};
use calve_core::{Error, ErrorKind, Result, TableMetadata};
use serde::{Deserialize, Serialize};

use super::edit::{Edit, Removal};
use crate::Table;
use crate::live::LiveFiles;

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
}

#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    /// The outputs hold the rows of the inputs, and take their place.
    Compact { merges_all: bool },
    /// The outputs are position deletes for the inputs. They replace the applied delete files,
    /// except the delete files in `kept`.
    ConvertEqualityDeletes { kept: HashSet<FileId> },
    /// The outputs hold the rows of the inputs, except the rows that the equality deletes in `keys`
    /// match. No data file outside `searched` may hold such a row.
    Upsert { keys: Vec<ManifestEntry>, searched: HashSet<String> },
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

    /// Whether committing `basis` now would leave the table's rows correct.
    pub fn allows(&self, purpose: &Purpose, basis: &Basis) -> bool {
        let find = |(path, first_row_id): &(String, Option<i64>)| {
            let entry = self.entries.get(&(path.as_str(), None)).copied();
            entry.filter(|entry| entry.file.first_row_id == *first_row_id)
        };
        let Some(inputs) = basis.inputs.iter().map(find).collect::<Option<Vec<_>>>() else {
            return false;
        };
        let applied: HashSet<_> =
            basis.deletes.iter().map(|(path, at)| (path.as_str(), *at)).collect();
        let is_applied =
            |d: &ManifestEntry| applied.contains(&(d.file.path.as_str(), d.file.content_offset));
        let is_later = |delete: &ManifestEntry| {
            delete.file.content == Content::EqualityDeletes
                && delete.sequence_number > basis.sequence_number
        };
        let mut unapplied =
            inputs.iter().flat_map(|e| self.index.applying(e)).filter(|d| !is_applied(d));
        let is_scoped = |delete: &ManifestEntry| !self.metadata.is_global_delete(&delete.file);
        applied.iter().all(|id| self.entries.contains_key(id))
            && match purpose {
                // A later equality delete applies to the outputs too, because they keep the
                // starting sequence number. But a partition-scoped delete does not follow rows that
                // move to another partition spec.
                Purpose::Compact { .. } => {
                    let spec_id = basis.outputs.first().map(|file| file.spec_id);
                    let moves = inputs
                        .iter()
                        .any(|entry| spec_id.is_some_and(|id| entry.file.spec_id != id));
                    unapplied.all(is_later)
                        && !(moves && self.live.deletes().any(|d| is_later(d) && is_scoped(d)))
                }
                Purpose::ConvertEqualityDeletes { .. } => {
                    let covered: HashSet<&str> =
                        inputs.iter().map(|e| e.file.path.as_str()).collect();
                    let mut others =
                        self.live.data().filter(|e| !covered.contains(e.file.path.as_str()));
                    let is_converted = |d: &ManifestEntry| {
                        d.file.content == Content::EqualityDeletes && is_applied(d)
                    };
                    unapplied.all(is_later)
                        && !others.any(|e| self.index.applying(e).any(is_converted))
                }
                Purpose::Upsert { keys, searched } => {
                    let keys = DeleteIndex::new(self.metadata, keys.iter().cloned());
                    let mut others = self.live.data().filter(|e| !searched.contains(&e.file.path));
                    unapplied.next().is_none() && !others.any(|e| keys.applying(e).next().is_some())
                }
                Purpose::Rows { .. } => unapplied.next().is_none(),
            }
    }
}

impl Rewrite {
    pub(super) async fn decide(
        &self,
        table: &Table,
        edit: &mut Edit,
        snapshot_id: i64,
    ) -> Result<()> {
        let metadata = table.metadata();
        let live = table.live_files().await?;
        let mut ids = HashSet::new();
        let validator = RewriteValidator::new(metadata, &live);
        for basis in &self.parts {
            if !validator.allows(&self.purpose, basis) {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    "another writer changed the files that were being rewritten",
                ));
            }
            let mut outputs = Vec::from_iter(
                basis.outputs.iter().map(|f| ManifestEntry::added(snapshot_id, f.clone())),
            );
            let delete = |(path, at): &FileId| &validator.entries[&(path.as_str(), *at)].file;
            let is_of_one_file = |id: &&FileId| delete(id).single_referenced_data_file().is_some();
            match &self.purpose {
                Purpose::ConvertEqualityDeletes { kept } => {
                    let is_replaced = |id: &&FileId| {
                        delete(id).content == Content::EqualityDeletes || is_of_one_file(id)
                    };
                    let replaced = basis.deletes.iter().filter(is_replaced);
                    ids.extend(replaced.filter(|id| !kept.contains(id)).cloned());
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
            if matches!(self.purpose, Purpose::Compact { .. })
                && metadata.format_version() > FormatVersion::V1
            {
                outputs.iter_mut().for_each(|entry| entry.sequence_number = basis.sequence_number);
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
        Ok(())
    }
}
