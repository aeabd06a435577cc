//! An index from keys to the rows that have them, so that a few keys cost no scan of the table.
//!
//! It is a set of [segments](segment), each of which covers some data files whole. Data files never
//! change, so a segment is never stale, and which files and rows are live is for the caller to say.
//! Small segments stay in memory, and the others go to the host's disk cache, where later processes
//! find them. Whatever goes wrong with a segment, the caller can still read the key columns.

mod build;
mod key;
mod segment;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use calve_core::deletes::ScanTask;
use calve_core::manifest::DataFile;
use calve_core::{Error, ErrorKind, Result};
use futures::future::join_all;
pub(super) use key::{Key, Probes};
pub(super) use segment::Match;
use segment::Segment;

use crate::Table;
use crate::live::LiveFiles;

/// This many segments of about the same size are built again as one, since each lookup goes through
/// every segment.
const FAN_IN: usize = 4;

/// Beyond this many rows in one segment, too many keys would share a hash.
const MAX_SEGMENT_ROWS: u64 = 1 << 30;

/// Indexing fewer rows than this is too quick to be worth keeping in the disk cache.
const FEW_ROWS: u64 = 250_000;

/// The segments in memory take at most one in this many bytes of the memory pool.
const POOL_SHARE: u64 = 8;

/// After failures in a row, up to two to the power of this many searches go without the index.
const MAX_BACKOFF_DOUBLINGS: u32 = 8;

#[derive(Default)]
pub(crate) struct KeyIndex {
    /// The [`Key::identity`] that the segments are for.
    identity: String,
    segments: Vec<Arc<Segment>>,
    has_searched: bool,
    /// How many searches in a row have failed, and how many more must not try.
    failures: u32,
    searches_to_skip: u32,
}

fn rows_of<'a>(files: impl IntoIterator<Item = &'a &'a DataFile>) -> u64 {
    files.into_iter().map(|file| file.record_count).sum()
}

fn size_class(rows: u64) -> u32 {
    rows.max(1).ilog(FAN_IN as u64)
}

impl KeyIndex {
    /// Makes the index cover the files of `tasks`, if that is possible and worth it. Returns whether
    /// it covers them.
    pub(super) async fn cover(
        &mut self,
        table: &Table,
        key: &Arc<Key>,
        live: &LiveFiles,
        tasks: &[ScanTask],
    ) -> Result<bool> {
        if self.identity != key.identity {
            *self = Self { identity: key.identity.clone(), ..Self::default() };
        }
        if let Some(left) = self.searches_to_skip.checked_sub(1) {
            self.searches_to_skip = left;
            return Ok(false);
        }
        match Box::pin(self.try_cover(table, key, live, tasks)).await {
            // A data file has expired, so the table has moved on.
            Err(error) if error.kind() == ErrorKind::NotFound => Err(error),
            Err(error) => {
                self.note_failure(&error);
                Ok(false)
            }
            is_covered => is_covered,
        }
    }

    async fn try_cover(
        &mut self,
        table: &Table,
        key: &Arc<Key>,
        live: &LiveFiles,
        tasks: &[ScanTask],
    ) -> Result<bool> {
        let live = HashMap::from_iter(live.data().map(|entry| (&*entry.file.path, &entry.file)));
        let mut has_searched = std::mem::replace(&mut self.has_searched, true);
        if rows_of(&self.uncovered(tasks)) >= FEW_ROWS || table.context.forces_key_collisions() {
            has_searched |= self.open_cached(table).await?;
        }
        self.retire_segments(&live);
        let mut files = self.uncovered(tasks);
        // Building costs more than one scan, so it pays only for a table that is searched again.
        let all_rows: u64 = tasks.iter().map(|task| task.file.record_count).sum();
        if !has_searched && rows_of(&files) > all_rows / 2 {
            return Ok(false);
        }
        while let Some(last) = files.pop() {
            let mut group = vec![last];
            let mut room = MAX_SEGMENT_ROWS.saturating_sub(last.record_count);
            while let Some(file) = files.pop_if(|file| file.record_count <= room) {
                room -= file.record_count;
                group.push(file);
            }
            self.absorb_peers(&mut group, &live);
            let held: u64 = self.segments.iter().map(|segment| segment.bytes_in_memory()).sum();
            let share = table.context.pool().limit() / POOL_SHARE;
            let is_kept =
                rows_of(&group) >= FEW_ROWS && table.context.host().disk_cache().is_some();
            let allowance = if is_kept { 0 } else { share.saturating_sub(held).min(share / 2) };
            self.segments.push(Arc::new(build::build(table, key, &group, allowance).await?));
        }
        Ok(true)
    }

    fn uncovered<'a>(&self, tasks: &'a [ScanTask]) -> Vec<&'a DataFile> {
        let covered = HashSet::<_>::from_iter(self.segments.iter().flat_map(|s| s.files()));
        let files = tasks.iter().map(|task| &task.file);
        files.filter(|file| !covered.contains(&segment::name_of(file))).collect()
    }

    /// Adds the segments that other processes have left in the disk cache. Returns whether any
    /// process has searched the table before, and leaves a mark that this one has.
    async fn open_cached(&mut self, table: &Table) -> Result<bool> {
        let known = HashSet::<_>::from_iter(self.segments.iter().map(|s| s.name().to_owned()));
        let (context, mark) = (table.context.clone(), self.identity.clone());
        let open = move || {
            let Some(cache) = context.host().disk_cache() else { return Ok((false, Vec::new())) };
            let mut names = cache.list(&mark).map_err(Error::from_io)?;
            if names.is_empty() {
                // Another process may be leaving the same mark.
                let _ = cache.create(&mark).and_then(|mut file| file.finish());
                return Ok((false, Vec::new()));
            }
            names.retain(|name| *name != mark && !known.contains(name));
            let open = |name: String| Segment::open(cache.open(&name).ok()?, name, context.pool());
            Ok((true, names.into_iter().filter_map(open).map(Arc::new).collect()))
        };
        let (has_searched, opened) = table.context.run(open).await?;
        self.segments.extend(opened);
        Ok(has_searched)
    }

    /// Removes each segment most of whose rows are in files that are gone, or that a larger segment
    /// covers too.
    fn retire_segments(&mut self, live: &HashMap<&str, &DataFile>) {
        self.segments.sort_by(|a, b| (b.rows(), b.name()).cmp(&(a.rows(), a.name())));
        let mut covered = HashSet::new();
        self.segments.retain(|segment| {
            let mut useful = segment.files_among(live);
            useful.retain(|file| !covered.contains(&file.path));
            let is_kept = 2 * rows_of(&useful) > segment.rows();
            match is_kept {
                true => covered.extend(useful.into_iter().map(|file| &file.path)),
                false => segment.remove(),
            }
            is_kept
        });
    }

    /// Removes the segments that are due to be merged with a new segment of `files`, and adds their
    /// live files to `files`.
    fn absorb_peers<'a>(
        &mut self,
        files: &mut Vec<&'a DataFile>,
        live: &HashMap<&str, &'a DataFile>,
    ) {
        loop {
            let rows = rows_of(&*files);
            let is_peer = |segment: &Arc<Segment>| size_class(segment.rows()) == size_class(rows);
            let peers = self.segments.iter().filter(|segment| is_peer(segment));
            let total = rows + peers.clone().map(|segment| segment.rows()).sum::<u64>();
            if peers.count() + 1 < FAN_IN || total > MAX_SEGMENT_ROWS {
                return;
            }
            for peer in self.segments.extract_if(.., |segment| is_peer(segment)) {
                files.extend(peer.files_among(live));
                peer.remove();
            }
            files.sort_by_key(|file| &file.path);
            files.dedup_by_key(|file| &file.path);
        }
    }

    /// Finds the rows of `tasks` that have the keys of `probes`. A match names its file by the index
    /// of its task. Returns `None` if a segment is damaged.
    pub(super) async fn find(
        &mut self,
        table: &Table,
        probes: Probes,
        tasks: &[ScanTask],
    ) -> Option<Vec<Match>> {
        let mut unassigned = HashMap::<_, _>::from_iter(
            tasks.iter().enumerate().map(|(at, task)| (segment::name_of(&task.file), at)),
        );
        let probes = Arc::new(probes);
        let mut jobs = Vec::new();
        for segment in &self.segments {
            let wanted =
                Arc::<[_]>::from_iter(segment.files().map(|file| unassigned.remove(&file)));
            if wanted.iter().all(Option::is_none) {
                continue;
            }
            for part in probes.parts(table.context.host().parallelism()) {
                let (searched, probes, wanted) = (segment.clone(), probes.clone(), wanted.clone());
                let job = move || searched.find(&probes, part, &wanted);
                jobs.push((segment.clone(), table.context.run(job)));
            }
        }
        let is_complete = unassigned.is_empty();
        let (searched, jobs): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        let mut matches = Vec::new();
        let mut failure = None;
        for (segment, found) in searched.into_iter().zip(join_all(jobs).await) {
            match found {
                Ok(found) => matches.extend(found),
                Err(error) => {
                    segment.remove();
                    self.segments.retain(|kept| !Arc::ptr_eq(kept, &segment));
                    failure = Some(error);
                }
            }
        }
        if let Some(error) = failure {
            self.note_failure(&error);
            return None;
        }
        self.failures = 0;
        is_complete.then_some(matches)
    }

    fn note_failure(&mut self, error: &Error) {
        tracing::warn!("reading the table's keys, since the key index cannot be used: {error}");
        self.searches_to_skip = (1 << self.failures.min(MAX_BACKOFF_DOUBLINGS)) - 1;
        self.failures += 1;
    }
}
