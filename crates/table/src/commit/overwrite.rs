//! Decides which files an overwrite removes.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use calve_core::iceberg::spec::Transform;
use calve_core::manifest::{Content, DataFile, Status};
use calve_core::positions::Advance;
use calve_core::snapshot::{changes_no_rows, is_first};
use calve_core::{Error, ErrorKind, Partition, Remedy, Result, Setting, TableMetadata, message};
use serde::{Deserialize, Serialize};

use super::edit::Edit;
use crate::Table;

/// The key under which a job's positions track an overwrite. The value is `done`, or the
/// compressed list of the partitions still to be replaced.
pub const OVERWRITE_KEY: &str = "overwrite";
const DONE: &str = "done";
const VERSION: u32 = 1;

/// In positions of version 1, the value is the path of a file with the list, which starts like this.
const LIST_FOLDER: &str = "_calve/";

/// What an overwrite replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// Every row.
    Table,
    /// The partitions in which the overwrite has rows (a dynamic partition overwrite).
    Partitions,
}

/// How a commit replaces rows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Overwrite {
    /// Replaces the rows in this commit. The commit [conflicts](ErrorKind::Conflict) if another
    /// writer has changed the rows in `scope` since `base`.
    Since {
        /// What is replaced.
        scope: Scope,
        /// The id of the branch's head snapshot when the load began, if there was one.
        base: Option<i64>,
    },
    /// Replaces the rows once in the life of a job: the table, or each partition, is replaced by
    /// the first commit that has rows for it, whichever process makes that commit. Pass this with
    /// every commit.
    Once {
        /// What is replaced.
        scope: Scope,
        /// The job whose positions record what is left to replace.
        job: String,
    },
}

/// The partitions that a job found, and has not replaced yet.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Pending {
    version: u32,
    spec_id: i32,
    partitions: Vec<Partition>,
}

/// A set of partitions of one partition spec.
struct Partitions<'a> {
    metadata: &'a TableMetadata,
    spec_id: i32,
    values: HashSet<Partition>,
}

fn conflict(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Conflict, message)
}

fn other_spec(file: &DataFile) -> Error {
    Error::unsupported(format!(
        "{} is partitioned in an older way, and may hold rows of the partitions to replace",
        file.path
    ))
    .with_advice(message![
        "Run ",
        Remedy::Compact,
        " first, which moves it to the current partitions."
    ])
}

impl<'a> Partitions<'a> {
    /// Returns the partitions to which `edit` adds rows.
    fn written(metadata: &'a TableMetadata, edit: &Edit) -> Result<Self> {
        let files =
            || edit.added.iter().map(|e| &e.file).filter(|file| file.content == Content::Data);
        let spec_id = metadata.spec().spec_id();
        if files().any(|file| file.spec_id != spec_id) {
            return Err(conflict(
                "another writer changed the table's partitioning at the same time",
            ));
        }
        Ok(Self { metadata, spec_id, values: files().map(|file| file.partition.clone()).collect() })
    }

    /// For each field of this set's partition spec, returns the value that all rows of `file` have,
    /// if the file's own spec shows that value.
    fn known_values(
        &self,
        file: &DataFile,
    ) -> Result<Vec<Option<Option<calve_core::Value<'static>>>>> {
        let theirs = self.metadata.spec_by_id(file.spec_id)?.fields();
        let each = self.metadata.spec_by_id(self.spec_id)?.fields().iter().map(|ours| {
            let at = theirs
                .iter()
                .position(|f| (f.source_id, f.transform) == (ours.source_id, ours.transform));
            if ours.transform == Transform::Void {
                Some(None)
            } else {
                file.partition.get(at?).cloned()
            }
        });
        Ok(each.collect())
    }

    /// Returns the partition that holds all rows of `file`, if the file's own spec shows it.
    fn partition_of(&self, file: &DataFile) -> Result<Option<Partition>> {
        Ok(self.known_values(file)?.into_iter().collect())
    }

    /// Whether the rows of `file` are in these partitions. Returns `None` if only some of the rows
    /// may be.
    fn holds(&self, file: &DataFile) -> Result<Option<bool>> {
        if let Some(partition) = self.partition_of(file)? {
            return Ok(Some(self.values.contains(&partition)));
        }
        let known = self.known_values(file)?;
        let may_match = |ours: &Partition| {
            ours.iter().zip(&known).all(|(a, b)| b.as_ref().is_none_or(|b| a == b))
        };
        Ok((!self.values.iter().any(may_match)).then_some(false))
    }
}

impl Overwrite {
    pub(super) async fn decide(&self, table: &Table, edit: &mut Edit) -> Result<()> {
        let (Self::Since { scope, .. } | Self::Once { scope, .. }) = self;
        let mut partitions = match scope {
            Scope::Table => None,
            Scope::Partitions => Some(Partitions::written(table.metadata(), edit)?),
        };
        match self {
            Self::Since { base, .. } => check_unchanged(table, *base, partitions.as_ref()).await?,
            Self::Once { job, .. } => {
                let stored = table.positions()?.job(job)?.remove(OVERWRITE_KEY);
                let has_rows = edit.added.iter().any(|entry| entry.file.content == Content::Data);
                if !has_rows || stored.as_deref() == Some(DONE) {
                    return Ok(());
                }
                let next = match &mut partitions {
                    Some(partitions) => keep_pending(table, stored.as_deref(), partitions).await?,
                    None => Some(DONE.to_owned()),
                };
                let Some(next) = next else { return Ok(()) };
                edit.advance.insert(Advance::new(job)).step(OVERWRITE_KEY, stored, Some(next))?;
            }
        }
        let live = table.live_files().await?;
        let mut ids = HashSet::new();
        for file in live.data().map(|entry| &entry.file) {
            let is_replaced =
                partitions.as_ref().map_or(Ok(Some(true)), |ours| ours.holds(file))?;
            ids.extend(is_replaced.ok_or_else(|| other_spec(file))?.then(|| file.id()));
        }
        edit.marks.extend(partitions.filter(|_| !ids.is_empty()).map(|_| "replace-partitions"));
        edit.remove(table, ids).await
    }
}

/// Fences a commit that has read the table at `base`, if the rows have changed since.
pub(super) async fn check_still_as_read(table: &Table, base: Option<i64>) -> Result<()> {
    check_unchanged(table, base, None).await.map_err(|error| match error.kind() {
        ErrorKind::Conflict => {
            Error::new(ErrorKind::Fenced, "another writer has changed the table's rows")
        }
        _ => error,
    })
}

/// Fails if a snapshot after `base` has changed rows in `partitions`, or in the whole table.
async fn check_unchanged(
    table: &Table,
    base: Option<i64>,
    partitions: Option<&Partitions<'_>>,
) -> Result<()> {
    let changed =
        |what: String| conflict(what).with_hint("Run the load again to replace that too.");
    let history = table.metadata().ancestors(table.head());
    let since = Vec::from_iter(history.take_while(|snapshot| Some(snapshot.snapshot_id()) != base));
    let is_whole = match since.last() {
        Some(oldest) => oldest.parent_snapshot_id() == base && (base.is_some() || is_first(oldest)),
        None => table.head().is_some() || base.is_none(),
    };
    if !is_whole {
        return Err(changed(
            "the table was rolled back, or its history expired, during the load".to_owned(),
        ));
    }
    for snapshot in since.into_iter().filter(|snapshot| !changes_no_rows(snapshot)) {
        let id = snapshot.snapshot_id();
        let mut manifests = table.manifests(snapshot).await?;
        manifests.retain(|manifest| manifest.added_snapshot_id == id);
        let files = table.entries(manifests, move |entry| {
            (entry.snapshot_id == id && entry.status != Status::Existing).then_some(entry.file)
        });
        for file in files.await? {
            if partitions.map_or(Ok(None), |ours| ours.holds(&file))? != Some(false) {
                return Err(changed(format!(
                    "another writer changed the rows to be replaced, in snapshot {id}"
                )));
            }
        }
    }
    Ok(())
}

/// Narrows `written` to the partitions that are still to be replaced. Returns the job's next
/// position, which lists the partitions that remain after those, or `None` if it is unchanged.
async fn keep_pending(
    table: &Table,
    stored: Option<&str>,
    written: &mut Partitions<'_>,
) -> Result<Option<String>> {
    let mut pending = match stored {
        Some(position) => Pending::read(table, position).await?,
        None => {
            let mut seen = HashSet::new();
            let mut partitions = Vec::new();
            for entry in table.live_files().await?.data() {
                let partition =
                    written.partition_of(&entry.file)?.ok_or_else(|| other_spec(&entry.file))?;
                partitions.extend(seen.insert(partition.clone()).then_some(partition));
            }
            Pending { version: VERSION, spec_id: written.spec_id, partitions }
        }
    };
    if pending.spec_id != written.spec_id {
        return Err(Error::unsupported(
            "the table's partitioning changed before the job had replaced all its partitions",
        )
        .with_advice(message!["Go on with ", Setting::Mode.to("append"), "."]));
    }
    written.values =
        pending.partitions.extract_if(.., |found| written.values.contains(found)).collect();
    if stored.is_some_and(|it| !it.starts_with(LIST_FOLDER)) && written.values.is_empty() {
        return Ok(None);
    }
    if pending.partitions.is_empty() {
        return Ok(Some(DONE.to_owned()));
    }
    let json = serde_json::to_vec(&pending).map_err(Error::internal)?;
    Ok(Some(BASE64_STANDARD.encode(calve_core::stored::compress(&json)?)))
}

impl Pending {
    async fn read(table: &Table, position: &str) -> Result<Self> {
        if position.starts_with(LIST_FOLDER) {
            let path = format!("{}/{position}", table.metadata().location());
            let json = table.with_retries(|| table.files().get(&path)).await?;
            return calve_core::stored::parse(&json, VERSION).map_err(|error| error.at(&path));
        }
        let bytes = BASE64_STANDARD.decode(position).map_err(Error::corrupt);
        let pending = bytes.and_then(|bytes| calve_core::stored::parse_compressed(&bytes, VERSION));
        pending.map_err(|error| error.at("the position of the overwrite"))
    }
}
