//! Finds the deletes that apply to a data file, by sequence number, partition, path and bounds.
//!
//! The index may return a delete that turns out to match no row. It must never leave out a delete
//! that matches.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use iceberg::spec::PrimitiveType;

use super::{EqualityDeletes, FILE_PATH_ID, ScanTask};
use crate::manifest::{Content, DataFile, FileFormat, ManifestEntry, Metrics};
use crate::{Error, Partition, Result, TableMetadata, Value};

/// The live delete files of one snapshot.
#[derive(Debug, Default)]
pub struct DeleteIndex {
    location: String,
    /// Position deletes that reference one data file, keyed by that file's [`path_in_table`].
    by_file: HashMap<String, Vec<Arc<ManifestEntry>>>,
    by_partition: HashMap<i32, HashMap<Partition, Scope>>,
    global: Scope,
    /// The type of each field that an equality delete compares.
    types: BTreeMap<i32, PrimitiveType>,
}

#[derive(Debug, Default)]
struct Scope {
    positions: Vec<Arc<ManifestEntry>>,
    equalities: Vec<Arc<EqualityDeletes>>,
}

/// What follows the scheme and the host of a location.
pub fn without_host(location: &str) -> &str {
    match location.split_once(":/") {
        Some((_, rest)) if rest.starts_with('/') => {
            rest[1..].find('/').map_or("", |slash| &rest[slash + 1..])
        }
        Some((scheme, _)) => &location[scheme.len() + 1..],
        None => location,
    }
}

/// Returns the path by which position deletes are matched to a data file: the path below the
/// table's location, or the whole location of a file elsewhere. A copied table may spell the same
/// folder in several ways.
pub fn path_in_table<'a>(table_location: &str, file: &'a str) -> &'a str {
    let inside = without_host(file).strip_prefix(without_host(table_location));
    inside.filter(|rest| rest.starts_with('/')).unwrap_or(file)
}

fn path_bounds(delete: &DataFile) -> Option<(&str, &str)> {
    let bounds = delete.metrics.bounds(FILE_PATH_ID, &PrimitiveType::String);
    match bounds.lower.zip(bounds.upper)? {
        (
            Value::Bytes(std::borrow::Cow::Borrowed(lower)),
            Value::Bytes(std::borrow::Cow::Borrowed(upper)),
        ) => str::from_utf8(lower).ok().zip(str::from_utf8(upper).ok()),
        _ => None,
    }
}

impl DataFile {
    /// Where a deletion vector lies in its Puffin file.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn vector_range(&self) -> Result<Range<u64>> {
        let range = self.content_offset.zip(self.content_size).and_then(|(start, len)| {
            Some(u64::try_from(start).ok()?..u64::try_from(start.checked_add(len.max(0))?).ok()?)
        });
        range.ok_or_else(|| Error::corrupt("a deletion vector has no offset").at(&self.path))
    }

    /// Returns the only data file that this position delete references, if its manifest entry shows
    /// that there is only one.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn single_referenced_data_file(&self) -> Option<&str> {
        let by_bounds = || path_bounds(self).filter(|(a, b)| a == b).map(|(path, _)| path);
        let path = self.referenced_data_file.as_deref().or_else(by_bounds);
        path.filter(|_| self.content == Content::PositionDeletes)
    }
}

impl DeleteIndex {
    /// Indexes the live delete files among `entries`.
    pub fn new(table: &TableMetadata, entries: impl IntoIterator<Item = ManifestEntry>) -> Self {
        let mut index = Self { location: table.location().to_owned(), ..Self::default() };
        let mut deletes = Vec::from_iter(
            entries.into_iter().filter(|e| e.is_live() && e.file.content != Content::Data),
        );
        deletes.sort_by_key(|entry| entry.sequence_number);
        deletes.into_iter().for_each(|entry| index.insert(table, entry));
        index
    }

    fn insert(&mut self, table: &TableMetadata, entry: ManifestEntry) {
        let file = &entry.file;
        if let Some(path) = file.single_referenced_data_file() {
            let path = path_in_table(&self.location, path).to_owned();
            return self.by_file.entry(path).or_default().push(Arc::new(entry));
        }
        let scope = if table.is_global_delete(file) {
            &mut self.global
        } else {
            let partitions = self.by_partition.entry(file.spec_id).or_default();
            partitions.entry(file.partition.clone()).or_default()
        };
        if file.content == Content::PositionDeletes {
            return scope.positions.push(Arc::new(entry));
        }
        let mut field_ids = file.equality_ids.clone();
        field_ids.sort_unstable();
        if let Some(group) = scope.equalities.iter_mut().find(|g| g.field_ids == field_ids) {
            return Arc::make_mut(group).files.push(entry);
        }
        self.types.extend(field_ids.iter().filter_map(|id| {
            let field = table.schemas_newest_first().find_map(|schema| schema.field_by_id(*id))?;
            Some((*id, field.field_type.as_primitive_type()?.clone()))
        }));
        scope.equalities.push(Arc::new(EqualityDeletes { field_ids, files: vec![entry] }));
    }

    /// The task that reads the data file of `entry`.
    pub fn task(&self, entry: ManifestEntry) -> ScanTask {
        let position_deletes = self.position_deletes(&entry).into_iter().cloned().collect();
        let groups = self.equality_groups(&entry.file);
        let applying = groups.filter(|group| self.matching(group, &entry).next().is_some());
        let equality_deletes = applying.cloned().collect();
        let file = DataFile { metrics: Metrics::default(), ..entry.file };
        ScanTask {
            file,
            sequence_number: entry.sequence_number,
            position_deletes,
            equality_deletes,
        }
    }

    /// Every delete file that applies to the data file of `entry`.
    pub fn applying<'a>(
        &'a self,
        entry: &'a ManifestEntry,
    ) -> impl Iterator<Item = &'a ManifestEntry> {
        let equalities =
            self.equality_groups(&entry.file).flat_map(|group| self.matching(group, entry));
        self.position_deletes(entry).into_iter().map(|delete| &**delete).chain(equalities)
    }

    fn scope(&self, data: &DataFile) -> Option<&Scope> {
        self.by_partition.get(&data.spec_id)?.get(&data.partition)
    }

    fn equality_groups(
        &self,
        data: &DataFile,
    ) -> impl Iterator<Item = &Arc<EqualityDeletes>> + use<'_> {
        self.scope(data).into_iter().chain([&self.global]).flat_map(|scope| &scope.equalities)
    }

    fn matching<'a>(
        &'a self,
        group: &'a EqualityDeletes,
        data: &'a ManifestEntry,
    ) -> impl Iterator<Item = &'a ManifestEntry> {
        let fields = group.field_ids.iter().filter_map(|id| Some((*id, self.types.get(id)?)));
        let data_bounds =
            Vec::from_iter(fields.map(|(id, ty)| (id, ty, data.file.metrics.bounds(id, ty))));
        group.newer_than(data.sequence_number).iter().filter(move |delete| {
            data_bounds.iter().all(|(id, ty, data_bounds)| {
                data_bounds.may_overlap(&delete.file.metrics.bounds(*id, ty))
            })
        })
    }

    fn position_deletes(&self, data: &ManifestEntry) -> Vec<&Arc<ManifestEntry>> {
        if self.by_file.is_empty() && self.by_partition.is_empty() {
            return Vec::new();
        }
        let path = path_in_table(&self.location, &data.file.path);
        // A delete cannot name a file that was committed after it, however old that file's rows.
        let may_name = |delete: &&Arc<ManifestEntry>| {
            let added = data.file_sequence_number.zip(delete.file_sequence_number);
            added.is_none_or(|(data, delete)| data <= delete)
                && self.may_reference(&delete.file, path)
        };
        let shared = self.scope(&data.file).into_iter().flat_map(|scope| &scope.positions);
        let all = self.by_file.get(path).into_iter().flatten().chain(shared.filter(may_name));
        let mut all = Vec::from_iter(all.filter(|d| d.sequence_number >= data.sequence_number));
        if all.iter().any(|delete| delete.file.format == FileFormat::Puffin) {
            all.retain(|delete| delete.file.format == FileFormat::Puffin);
        }
        all
    }

    /// Returns false if the `file_path` bounds of a position delete file exclude `path`.
    fn may_reference(&self, delete: &DataFile, path: &str) -> bool {
        let Some((lower, upper)) = path_bounds(delete) else { return true };
        let (low, high) =
            (path_in_table(&self.location, lower), path_in_table(&self.location, upper));
        let folder = &lower[..lower.len() - low.len()];
        let are_comparable = !folder.is_empty() && folder == &upper[..upper.len() - high.len()];
        !are_comparable || (low..=high).contains(&path)
    }
}
