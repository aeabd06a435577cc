//! The manifests and the live files of one snapshot, read once and described on demand.
//!
//! A manifest that cannot be read is marked as damaged. The files of the other manifests are still
//! listed.

use std::ops::Range;
use std::sync::Arc;

use calve_core::deletes::DeleteIndex;
use calve_core::iceberg::spec::Schema;
use calve_core::manifest::{Content, DataFile, FileFormat, ManifestEntry};
use calve_core::parquet::footer_len;
use calve_core::rows::{RowGroupInfo, describe_parquet};
use calve_core::{Error, ErrorKind, Result};
use futures::StreamExt;

use super::files::{describe_file, describe_manifest, group_partitions, manifests_at};
use super::{FileInfo, ManifestInfo, PartitionInfo};
use crate::manifests::CONCURRENCY;
use crate::{At, Table};

/// What one snapshot holds. Its files are numbered from 0, in the order of its manifests.
pub struct Contents {
    table: Table,
    schema: Arc<Schema>,
    manifests: Vec<(ManifestInfo, Range<usize>)>,
    entries: Vec<ManifestEntry>,
    deletes: DeleteIndex,
}

impl Contents {
    /// Reads the manifests at a point in history. Fails only if the manifest list cannot be read.
    pub async fn load(table: &Table, at: &At) -> Result<Self> {
        let read = |manifest| async move {
            let info = describe_manifest(table.metadata(), &manifest);
            (info, table.entries(vec![manifest], |entry| entry.is_live().then_some(entry)).await)
        };
        let reads = Vec::from_iter(manifests_at(table, at).await?.into_iter().map(read));
        let mut all = futures::stream::iter(reads).buffered(CONCURRENCY);
        let (mut manifests, mut entries) = (Vec::new(), Vec::new());
        while let Some((mut info, found)) = all.next().await {
            let first = entries.len();
            match found {
                Ok(found) => entries.extend(found),
                Err(error) => info.damage = Some(error.to_string()),
            }
            manifests.push((info, first..entries.len()));
        }
        let deletes = entries.iter().filter(|entry| entry.file.content != Content::Data);
        let deletes = DeleteIndex::new(table.metadata(), deletes.cloned());
        Ok(Self { table: table.clone(), schema: table.resolve(at)?.1, manifests, entries, deletes })
    }

    /// Each manifest, with the numbers of its live files.
    pub fn manifests(&self) -> &[(ManifestInfo, Range<usize>)] {
        &self.manifests
    }

    /// Every live file, in the order of their numbers.
    pub fn files(&self) -> impl ExactSizeIterator<Item = &DataFile> {
        self.entries.iter().map(|entry| &entry.file)
    }

    /// The partitions of the live files.
    pub fn partitions(&self) -> Result<Vec<PartitionInfo>> {
        group_partitions(self.table.metadata(), self.files())
    }

    /// The number of the file whose location is `path`, or ends in a slash and `path`.
    pub fn find(&self, path: &str) -> Result<usize> {
        let mut found = self.files().enumerate().filter(|(_, file)| is_named(&file.path, path));
        let (number, first) = found.next().ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("the snapshot has no file {path}"))
        })?;
        match found.find(|(_, other)| other.path != first.path) {
            Some((_, other)) => Err(ambiguous(&first.path, &other.path)),
            None => Ok(number),
        }
    }

    /// The file with this number.
    pub fn file(&self, number: usize) -> Result<FileInfo> {
        describe_file(self.table.metadata(), &self.schema, self.entry(number)?)
    }

    /// The delete files that apply to a data file.
    pub fn deletes_of(&self, number: usize) -> Result<Vec<&DataFile>> {
        let entry = Some(self.entry(number)?).filter(|entry| entry.file.content == Content::Data);
        let applying = entry.into_iter().flat_map(|entry| self.deletes.applying(entry));
        Ok(applying.map(|delete| &delete.file).collect())
    }

    /// The numbers of the delete files that apply to a data file, or of the data files that a
    /// delete file applies to.
    pub fn related(&self, number: usize) -> Result<Vec<usize>> {
        let file = &self.entry(number)?.file;
        let applying =
            foldhash::HashSet::from_iter(self.deletes_of(number)?.iter().map(|d| d.id()));
        let is_related = |other: &ManifestEntry| match (file.content, other.file.content) {
            (Content::Data, Content::Data) => false,
            (Content::Data, _) => applying.contains(&other.file.id()),
            (_, Content::Data) => self.deletes.applying(other).any(|d| d.file.path == file.path),
            _ => false,
        };
        Ok((0..self.entries.len()).filter(|at| is_related(&self.entries[*at])).collect())
    }

    /// Reads the row groups of a Parquet file from its footer. Other formats have no row groups.
    pub async fn row_groups(&self, number: usize) -> Result<Vec<RowGroupInfo>> {
        let DataFile { path, size, format, .. } = &self.entry(number)?.file;
        if *format != FileFormat::Parquet {
            return Ok(Vec::new());
        }
        let tail = |len: u64| self.table.fetch(path, size.saturating_sub(len)..*size);
        let len = footer_len(&tail(8).await?).map_err(|error| error.at(path))?;
        describe_parquet(&tail(len).await?, &self.schema).map_err(|error| error.at(path))
    }

    fn entry(&self, number: usize) -> Result<&ManifestEntry> {
        self.entries.get(number).ok_or_else(|| Error::invalid(format!("there is no file {number}")))
    }
}

pub(super) fn is_named(location: &str, path: &str) -> bool {
    location.strip_suffix(path).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
}

pub(super) fn ambiguous(a: &str, b: &str) -> Error {
    Error::invalid(format!("both {a} and {b} have that name")).with_hint("Give more of the path.")
}
