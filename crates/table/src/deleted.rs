//! The deleted rows of data files, kept in memory from one commit to the next.
//!
//! What is kept is the result of applying some delete files to one data file. Those files never
//! change, so it is never stale. Which of them apply always comes from the caller's snapshot.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use calve_core::Result;
use calve_core::deletes::{Positions, ScanTask};
use calve_core::manifest::{DataFile, FileId};

use crate::live::LiveFiles;
use crate::{MemoryPool, Reservation, Table, lock};

/// The cache takes at most one in this many bytes of the memory pool.
const POOL_SHARE: u64 = 4;

/// The deleted rows of one data file, by what deletes them.
#[derive(Default)]
pub(crate) struct DeletedRows {
    /// The deletion vector, or each position delete file that names no other data file.
    pub file_scoped: Vec<(DataFile, Arc<Positions>)>,
    /// By position delete files that name other data files too.
    pub shared: Arc<Positions>,
    pub by_equality: Arc<Positions>,
}

impl DeletedRows {
    fn layers(&self) -> impl Iterator<Item = &Positions> {
        let file_scoped = self.file_scoped.iter().map(|(_, positions)| &**positions);
        file_scoped.chain([&*self.shared, &*self.by_equality])
    }

    pub fn contains(&self, position: u64) -> bool {
        self.layers().any(|layer| layer.contains(position))
    }

    /// Those of `rows` that are not deleted.
    pub fn live_among(&self, rows: Positions) -> Positions {
        self.layers().fold(rows, |rows, layer| rows - layer)
    }

    pub fn all(&self) -> Positions {
        self.layers().fold(Positions::new(), |all, layer| all | layer)
    }
}

/// Some delete files, and the rows of one data file that they delete.
type Layer = (Vec<FileId>, Arc<Positions>);

#[derive(Default)]
pub(crate) struct DeletedRowsCache {
    /// The layers of each data file, with their size in memory.
    files: HashMap<String, (Vec<Layer>, u64)>,
    memory: Option<Reservation>,
}

impl DeletedRowsCache {
    fn get(&self, path: &str, ids: &[FileId]) -> Option<Arc<Positions>> {
        let (layers, _) = self.files.get(path)?;
        layers.iter().find(|(known, _)| known == ids).map(|(_, positions)| positions.clone())
    }

    /// Replaces the layers of a data file, or forgets the file if they do not fit.
    fn set(&mut self, pool: &MemoryPool, path: &str, layers: Vec<Layer>) {
        let memory = self.memory.get_or_insert_with(|| pool.reservation());
        let mut total = memory.bytes() - self.files.remove(path).map_or(0, |(_, size)| size);
        let size = layers.iter().map(|(_, rows)| rows.serialized_size() as u64).sum::<u64>();
        if !layers.is_empty() && total + size <= pool.limit() / POOL_SHARE {
            self.files.insert(path.to_owned(), (layers, size));
            total += size;
        }
        memory.resize(total);
    }
}

/// Splits the deletes of `task` into layers, each as a task of its own: the shared position deletes,
/// the equality deletes, and then each file-scoped delete.
fn layers_of(task: &ScanTask) -> Vec<ScanTask> {
    let (file_scoped, shared): (Vec<_>, _) = (task.position_deletes.iter().cloned())
        .partition(|delete| delete.file.single_referenced_data_file().is_some());
    let layer = |position_deletes, equality_deletes| {
        let mut layer = task.clone();
        (layer.position_deletes, layer.equality_deletes) = (position_deletes, equality_deletes);
        layer
    };
    let mut layers = vec![layer(shared, vec![]), layer(vec![], task.equality_deletes.clone())];
    layers.extend(file_scoped.into_iter().map(|delete| layer(vec![delete], vec![])));
    layers
}

fn delete_ids(task: &ScanTask) -> Vec<FileId> {
    let groups = task.equality_deletes.iter();
    let equalities = groups.flat_map(|group| group.newer_than(task.sequence_number));
    let all = task.position_deletes.iter().map(|delete| &**delete).chain(equalities);
    let mut ids = Vec::from_iter(all.map(|delete| delete.file.id()));
    ids.sort_unstable();
    ids
}

impl Table {
    /// The deleted rows of each of `tasks`. Only delete files that are new to this handle are read.
    pub(crate) async fn cached_deleted_rows(&self, tasks: &[ScanTask]) -> Result<Vec<DeletedRows>> {
        let layers = Vec::from_iter(tasks.iter().map(layers_of));
        let mut known = Vec::new();
        let mut unknown = Vec::new();
        for layer in layers.iter().flatten() {
            let positions = match layer.has_deletes() {
                true => lock(&self.shared.deleted).get(&layer.file.path, &delete_ids(layer)),
                false => Some(Arc::default()),
            };
            unknown.extend(positions.is_none().then(|| layer.clone()));
            known.push(positions);
        }
        let mut read = self.deleted_rows(&unknown).await?.into_iter().map(Arc::new);
        let mut found = known.into_iter().filter_map(|known| known.or_else(|| read.next()));
        let mut cache = lock(&self.shared.deleted);
        let each = tasks.iter().zip(layers).map(|(task, layers)| {
            let layers = Vec::from_iter(layers.into_iter().zip(found.by_ref()));
            let kept = layers.iter().filter(|(layer, _)| layer.has_deletes());
            let kept = kept.map(|(layer, positions)| (delete_ids(layer), positions.clone()));
            cache.set(self.context.pool(), &task.file.path, kept.collect());
            let file_scoped = layers[2..].iter().map(|(layer, positions)| {
                (layer.position_deletes[0].file.clone(), positions.clone())
            });
            DeletedRows {
                file_scoped: file_scoped.collect(),
                shared: layers[0].1.clone(),
                by_equality: layers[1].1.clone(),
            }
        });
        Ok(each.collect())
    }

    /// Remembers the `positions` in a file-scoped `delete` that has just been written, so that the
    /// next commit need not read it. It takes the place of the delete files in `replaced`.
    pub(crate) fn cache_written_deletes(
        &self,
        delete: &DataFile,
        positions: Arc<Positions>,
        replaced: &HashSet<FileId>,
    ) {
        let Some(path) = &delete.referenced_data_file else { return };
        let mut cache = lock(&self.shared.deleted);
        let mut layers = cache.files.get(path).map_or(Vec::new(), |(layers, _)| layers.clone());
        layers.retain(|(ids, _)| !ids.iter().any(|id| replaced.contains(id)));
        layers.push((vec![delete.id()], positions));
        cache.set(self.context.pool(), path, layers);
    }

    /// Frees what is cached for data files that are not in `live`.
    pub(crate) fn evict_deleted_rows(&self, live: &LiveFiles) {
        let paths = HashSet::<&String>::from_iter(live.data().map(|entry| &entry.file.path));
        let mut cache = lock(&self.shared.deleted);
        for path in Vec::from_iter(cache.files.keys().filter(|p| !paths.contains(p)).cloned()) {
            cache.set(self.context.pool(), &path, Vec::new());
        }
    }
}
