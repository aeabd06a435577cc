//! The files being written, one for each open partition.
//!
//! Rows are offered first and encoded later, many at once, so that the work can be split by
//! column and by partition across all cores with no locks.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use calve_core::encode::{ColumnEncoder, FileAssembler, FileLayout, Scratch};
use calve_core::manifest::DataFile;
use calve_core::{Partition, Result};
use futures::future::{join_all, try_join_all};

use super::upload::Upload;
use super::{Prepared, RowNumbers, Target};
use crate::{FileSpill, Reservation, Table};

/// The maximum number of open files. Each may hold a file handle.
const MAX_OPEN_FILES: usize = 64;

/// The minimum memory that makes an open column worth having.
const MIN_BYTES_PER_COLUMN: usize = 24 << 10;

/// Some rows of one partition of one batch.
#[derive(Clone)]
pub(super) struct RowSlice {
    batch: Arc<Prepared>,
    group: usize,
    range: Range<usize>,
}

impl RowSlice {
    pub fn new(batch: &Arc<Prepared>, group: usize) -> Self {
        Self { batch: batch.clone(), group, range: 0..batch.groups.rows(group).len() }
    }

    /// The numbers of the rows, if they have any.
    fn numbers(&self) -> impl Iterator<Item = u64> {
        let rows = &self.batch.groups.rows(self.group)[self.range.clone()];
        let numbers = self.batch.numbers.iter();
        numbers.flat_map(|numbers| rows.iter().map(|row| numbers.value(*row as usize)))
    }
}

/// An open partition.
struct OpenPartition {
    partition: Partition,
    offered: VecDeque<RowSlice>,
    file: Option<OpenFile>,
}

struct OpenFile {
    entry: DataFile,
    upload: Upload,
    assembler: FileAssembler,
    /// The row group being filled.
    encoders: Vec<ColumnEncoder>,
    rows: u64,
    /// It is empty unless the writer numbers its rows.
    numbers: RowNumbers,
}

/// What to do with a file after rows were added to it.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Continue,
    EndRowGroup,
    Close,
}

pub(super) struct OpenFiles {
    table: Table,
    layout: Arc<FileLayout>,
    /// The template for the manifest entry of each file.
    template: DataFile,
    target_bytes: u64,
    capacity: usize,
    partitions: Vec<OpenPartition>,
    positions: foldhash::HashMap<Partition, usize>,
    /// The path of every file started since the last `take_files`, whether finished or not.
    begun: Vec<String>,
    finished: Vec<DataFile>,
    /// The finished files whose rows have numbers.
    numbered: Vec<(DataFile, RowNumbers)>,
    /// Where row numbers go, if they may be in any order.
    pub number_spill: Option<Arc<FileSpill>>,
    /// The memory that the open files hold.
    memory: Reservation,
}

impl OpenFile {
    fn row_group_size(&self) -> u64 {
        self.encoders.iter().map(ColumnEncoder::estimated_size).sum()
    }

    fn memory(&self) -> usize {
        self.encoders.iter().map(ColumnEncoder::memory).sum::<usize>()
            + self.upload.memory()
            + self.assembler.memory()
    }
}

impl OpenFiles {
    pub fn new(table: &Table, target: Target, budget: usize) -> Result<Self> {
        let layout = FileLayout::new(&target.schema, &target.order, &target.properties)?;
        // Where a store takes no parts, each file is held whole however many are open.
        let part = table.files().locate(&table.folder("data"))?.min_part_size;
        let per_file = (layout.leaf_count() * MIN_BYTES_PER_COLUMN)
            .saturating_add(if part == usize::MAX { 0 } else { part });
        Ok(Self {
            table: table.clone(),
            layout: Arc::new(layout),
            template: target.entry,
            target_bytes: target.file_bytes,
            capacity: (budget / per_file.max(1)).clamp(1, MAX_OPEN_FILES),
            partitions: Vec::new(),
            positions: Default::default(),
            begun: Vec::new(),
            finished: Vec::new(),
            numbered: Vec::new(),
            number_spill: None,
            memory: table.context.pool().reservation(),
        })
    }

    /// Queues rows for their partition's file. Returns false if the partition has no open file, and
    /// there is no room for another.
    pub fn offer(&mut self, partition: &Partition, slice: RowSlice) -> bool {
        let at = self.positions.get(partition).copied().unwrap_or(self.partitions.len());
        if at == self.capacity {
            return false;
        }
        if at == self.partitions.len() {
            self.positions.insert(partition.clone(), at);
            self.partitions.push(OpenPartition {
                partition: partition.clone(),
                offered: VecDeque::new(),
                file: None,
            });
        }
        self.partitions[at].offered.push_back(slice);
        true
    }

    /// Encodes all offered rows, and leaves at most about `budget` bytes in memory, or less if the
    /// memory pool is short.
    pub async fn encode(&mut self, budget: usize) -> Result<()> {
        while self.partitions.iter().any(|open_partition| !open_partition.offered.is_empty()) {
            let budget = self.memory.allowance(budget);
            self.encode_some(budget).await?;
            let steps = self.next_steps(budget);
            self.take_steps(&steps).await?;
        }
        Ok(())
    }

    /// Encodes into each file as many of its offered rows as it has room for.
    async fn encode_some(&mut self, budget: usize) -> Result<()> {
        let mut slices = Vec::with_capacity(self.partitions.len());
        for at in 0..self.partitions.len() {
            if self.partitions[at].file.is_none() && !self.partitions[at].offered.is_empty() {
                self.partitions[at].file = Some(self.begin(self.partitions[at].partition.clone())?);
            }
            let taken = self.partitions[at].take(self.target_bytes, self.layout.row_group_bytes());
            if let Some(file) = &mut self.partitions[at].file {
                let numbers = Vec::from_iter(taken.iter().flat_map(RowSlice::numbers));
                file.numbers.push(&numbers, self.number_spill.as_ref())?;
            }
            slices.push(Arc::<[RowSlice]>::from(taken));
        }
        let leaves = self.layout.leaf_count();
        // Open pages are uncompressed, so they may take only a fraction of the budget, and only a
        // fraction of a small target size.
        let smallest = usize::try_from(self.target_bytes.min(self.layout.row_group_bytes()))
            .unwrap_or(usize::MAX);
        let allowance =
            ((budget / 2 / self.partitions.len()).min(smallest / 2) / leaves).max(2 << 10);

        let mut work = Vec::with_capacity(self.partitions.len() * leaves);
        for (at, (open_partition, slices)) in
            self.partitions.iter_mut().zip(slices).enumerate().filter(|(_, (_, s))| !s.is_empty())
        {
            let encoders = open_partition.file.iter_mut().flat_map(|file| file.encoders.drain(..));
            work.extend(
                encoders.enumerate().map(|(leaf, encoder)| (leaf, at, encoder, slices.clone())),
            );
        }
        // A job encodes one column for many partitions, while that column is in the CPU cache.
        work.sort_by_key(|(leaf, ..)| *leaf);
        let jobs = self.split_into_jobs(work).map(|mut job| {
            self.table.context.run(move || {
                let mut scratch = Scratch::default();
                for (leaf, _, encoder, slices) in &mut job {
                    for RowSlice { batch, group, range } in slices.iter() {
                        let rows = &batch.groups.rows(*group)[range.clone()];
                        encoder.append(&batch.leaves[*leaf], rows, allowance, &mut scratch)?;
                    }
                }
                Ok(job)
            })
        });
        for (_, at, encoder, _) in try_join_all(Vec::from_iter(jobs)).await?.into_iter().flatten() {
            if let Some(file) = &mut self.partitions[at].file {
                file.encoders.push(encoder);
            }
        }
        Ok(())
    }

    fn split_into_jobs<T>(&self, work: Vec<T>) -> impl Iterator<Item = Vec<T>> + use<T> {
        let size = work.len().div_ceil(4 * self.table.context.host().parallelism());
        let mut work = work.into_iter();
        std::iter::from_fn(move || {
            Some(Vec::from_iter(work.by_ref().take(size))).filter(|job| !job.is_empty())
        })
    }

    fn begin(&mut self, partition: Partition) -> Result<OpenFile> {
        let entry = self.table.new_file(&self.template, partition, self.layout.extension())?;
        self.begun.push(entry.path.clone());
        let upload = Upload::new(self.table.files(), entry.path.clone())?;
        let assembler = FileAssembler::new(self.layout.clone());
        let encoders = self.layout.encoders();
        Ok(OpenFile { entry, upload, assembler, encoders, rows: 0, numbers: RowNumbers::default() })
    }

    /// Chooses each file's next step. Full row groups end, and then the largest other row groups
    /// end until the rest fit in `budget`.
    fn next_steps(&self, budget: usize) -> Vec<Step> {
        let mut steps = vec![Step::Continue; self.partitions.len()];
        let mut growing = Vec::new();
        for (at, file) in self
            .partitions
            .iter()
            .enumerate()
            .filter_map(|(at, open_partition)| Some((at, open_partition.file.as_ref()?)))
        {
            let size = file.row_group_size();
            if file.assembler.size() + size >= self.target_bytes
                || size >= self.layout.row_group_bytes()
            {
                steps[at] = Step::EndRowGroup;
            } else {
                growing.push((file.memory(), at, file));
            }
        }
        growing.sort_by_key(|(memory, ..)| *memory);
        let mut total: usize = growing.iter().map(|(memory, ..)| memory).sum();
        while let (true, Some((memory, at, file))) = (total > budget, growing.pop()) {
            // Only closing a file frees its footer, and any buffered bytes that are too few for an
            // upload part.
            let is_mostly_stuck = 2 * (file.assembler.memory() + file.upload.memory()) > memory;
            steps[at] = if is_mostly_stuck { Step::Close } else { Step::EndRowGroup };
            total -= memory;
        }
        steps
    }

    async fn take_steps(&mut self, steps: &[Step]) -> Result<()> {
        let mut partitions = std::mem::take(&mut self.partitions);
        let due = partitions.iter_mut().zip(steps).filter(|(_, step)| **step != Step::Continue);
        // All steps run to their end even if one fails, so that no write continues unobserved.
        let results = join_all(
            due.map(|(open_partition, step)| self.take_step(&mut open_partition.file, *step)),
        )
        .await;
        self.partitions = partitions;
        let open = self.partitions.iter().filter_map(|open_partition| open_partition.file.as_ref());
        self.memory.resize(open.map(|file| file.memory() as u64).sum());
        for closed in results {
            let Some(OpenFile { entry, numbers, .. }) = closed? else { continue };
            if numbers.len() > 0 {
                self.numbered.push((entry.clone(), numbers));
            }
            self.finished.push(entry);
        }
        Ok(())
    }

    async fn take_step(&self, slot: &mut Option<OpenFile>, step: Step) -> Result<Option<OpenFile>> {
        let Some(file) = slot else { return Ok(None) };
        if file.rows > 0 {
            let encoders = std::mem::replace(&mut file.encoders, self.layout.encoders());
            let is_large = encoders.iter().map(ColumnEncoder::memory).sum::<usize>() > 1 << 20;
            let jobs =
                if is_large { self.split_into_jobs(encoders).collect() } else { vec![encoders] };
            let jobs = jobs.into_iter().map(|job| {
                self.table.context.run(move || {
                    let mut scratch = Scratch::default();
                    job.into_iter()
                        .map(|encoder| encoder.finish(&mut scratch))
                        .collect::<Result<Vec<_>>>()
                })
            });
            let chunks = try_join_all(Vec::from_iter(jobs)).await?.into_iter().flatten().collect();
            file.upload.push(file.assembler.row_group(std::mem::take(&mut file.rows), chunks)?);
        }
        // Sizes before compression are estimates, so a file that is nearly full counts as full. A
        // handle that retries forever stores each file in one request, which can be repeated.
        let is_full = file.assembler.size() >= self.target_bytes - self.target_bytes / 8;
        if step != Step::Close && !is_full && !self.table.retries_forever {
            return file.upload.send().await.map(|()| None);
        }
        let assembler =
            std::mem::replace(&mut file.assembler, FileAssembler::new(self.layout.clone()));
        file.upload.push([assembler.finish(&mut file.entry)?]);
        file.upload.complete(&self.table).await?;
        Ok(slot.take())
    }

    pub async fn close_all(&mut self) -> Result<()> {
        self.close_first(self.partitions.len()).await
    }

    /// Closes every file except the file of the partition that appeared last.
    pub async fn close_all_but_last(&mut self) -> Result<()> {
        self.close_first(self.partitions.len().saturating_sub(1)).await
    }

    async fn close_first(&mut self, count: usize) -> Result<()> {
        self.take_steps(&vec![Step::Close; count]).await?;
        self.partitions.drain(..count);
        self.positions = self
            .partitions
            .iter()
            .map(|open_partition| open_partition.partition.clone())
            .zip(0..)
            .collect();
        Ok(())
    }

    pub fn adopt(&mut self, files: Vec<DataFile>) {
        self.begun.extend(files.iter().map(|file| file.path.clone()));
        self.finished.extend(files);
    }

    /// Takes over the closed files of `other`.
    pub fn take_over(&mut self, other: &mut Self) {
        self.adopt(other.take_files());
        self.numbered.extend(other.take_numbers());
    }

    /// About how much memory the row numbers take.
    pub fn numbers_memory(&self) -> usize {
        let open = self
            .partitions
            .iter()
            .filter_map(|open_partition| Some(&open_partition.file.as_ref()?.numbers));
        open.chain(self.numbered.iter().map(|(_, rows)| rows)).map(RowNumbers::memory).sum()
    }

    pub fn take_numbers(&mut self) -> Vec<(DataFile, RowNumbers)> {
        std::mem::take(&mut self.numbered)
    }

    pub fn take_files(&mut self) -> Vec<DataFile> {
        self.begun.clear();
        std::mem::take(&mut self.finished)
    }

    pub async fn abort(self) {
        join_all(
            self.partitions
                .into_iter()
                .filter_map(|open_partition| Some(open_partition.file?.upload.abort())),
        )
        .await;
        self.table.files().discard(self.begun).await;
    }
}

impl OpenPartition {
    /// Takes about as many of the offered rows as fill the file or its row group.
    fn take(&mut self, target_bytes: u64, row_group_bytes: u64) -> Vec<RowSlice> {
        let Some((file, first)) = self.file.as_mut().zip(self.offered.front()) else {
            return Vec::new();
        };
        let size = file.row_group_size();
        let room = target_bytes
            .saturating_sub(file.assembler.size())
            .min(row_group_bytes)
            .saturating_sub(size);
        let row_bytes =
            size.checked_div(file.rows).unwrap_or((first.batch.size / first.batch.rows()) as u64);
        let mut wanted = usize::try_from(room / (row_bytes + 1)).unwrap_or(usize::MAX).max(64);
        let mut taken = Vec::new();
        while let (1.., Some(slice)) = (wanted, self.offered.front_mut()) {
            let count = slice.range.len().min(wanted);
            taken.push(RowSlice {
                range: slice.range.start..slice.range.start + count,
                ..slice.clone()
            });
            slice.range.start += count;
            if slice.range.is_empty() {
                self.offered.pop_front();
            }
            file.rows += count as u64;
            wanted -= count;
        }
        taken
    }
}
