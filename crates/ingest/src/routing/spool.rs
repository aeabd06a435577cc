//! Keeps each table's records until its turn comes: in memory while they fit, and then in scratch
//! files. A table then decodes a whole interval's records in large batches, however few of each of
//! the source's batches are its own.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use calve_core::Result;
use calve_core::rows::Spill;
use calve_decode::Chunk;
use calve_table::{Context, FileSpill, MemoryPool, Reservation};

use super::frame::Frame;
use crate::batch::{CHUNK_BYTES, DeclaredColumns};
use crate::sink::FileVersion;

/// A table's frames are kept in pieces of about this size.
const PIECE_BYTES: usize = CHUNK_BYTES / 2;

/// The records of a stream that wait in scratch files may take this many times the memory budget.
const DISK_FACTOR: u64 = 4;

/// A file, a connection or a part of one, which frames name by its id.
pub(super) struct SpooledInput {
    pub id: u32,
    pub kind: InputKind,
    /// The entry for the ledger, once the whole of a job's file has been read.
    pub file: OnceLock<(String, FileVersion)>,
}

pub(super) enum InputKind {
    /// A chunk of the input, with no records.
    Text(Chunk),
    Rows {
        name: String,
        columns: Option<DeclaredColumns>,
    },
}

/// Whole frames.
pub(super) enum Piece {
    Memory { frames: Vec<u8>, _reservation: Reservation },
    Disk(Arc<ScratchFile>, Range<u64>),
}

impl Drop for Piece {
    fn drop(&mut self) {
        if let Self::Disk(file, range) = self {
            file.bytes_on_disk.fetch_sub(range.end - range.start, Ordering::Relaxed);
        }
    }
}

impl Piece {
    pub fn len(&self) -> usize {
        match self {
            Self::Memory { frames, .. } => frames.len(),
            Self::Disk(_, range) => (range.end - range.start) as usize,
        }
    }

    pub fn read(&self) -> Result<Cow<'_, [u8]>> {
        match self {
            Self::Memory { frames, .. } => Ok(frames.into()),
            Self::Disk(file, range) => file.spill.read(range).map(Cow::Owned),
        }
    }
}

/// It is deleted with its last piece.
pub(super) struct ScratchFile {
    spill: FileSpill,
    bytes_on_disk: Arc<AtomicU64>,
}

/// The records of one table, in the source's order.
#[derive(Default)]
pub(super) struct Records {
    pub pieces: Vec<Piece>,
    pub frame_count: u64,
    pub bytes: u64,
    /// The route of the first record that is not a delete.
    pub first_row_route: Option<u32>,
    pub routes: BTreeSet<u32>,
    /// The ids of the messages' partitions.
    pub partitions: BTreeSet<u32>,
    pub inputs: BTreeMap<u32, Arc<SpooledInput>>,
}

impl Records {
    pub fn append(&mut self, later: Self) {
        self.pieces.extend(later.pieces);
        self.frame_count += later.frame_count;
        self.bytes += later.bytes;
        self.first_row_route = self.first_row_route.or(later.first_row_route);
        self.routes.extend(later.routes);
        self.partitions.extend(later.partitions);
        self.inputs.extend(later.inputs);
    }
}

#[derive(Default)]
struct Buffer {
    records: Records,
    /// The frames after the pieces.
    open: Vec<u8>,
    /// The route and the place of the last frame.
    last: Option<(u32, u32)>,
    is_held_up: bool,
}

pub(super) struct Spool {
    context: Context,
    memory: MemoryPool,
    /// By the index of the table.
    buffers: Vec<Buffer>,
    /// The capacity of all the open frames.
    open: Reservation,
    open_capacity: usize,
    /// The bytes that were added since the last cut.
    added_bytes: u64,
    /// The file of this round, and the file of the tables whose commits are failing. Those would
    /// otherwise keep the file of every round.
    files: [Weak<ScratchFile>; 2],
    /// The size of all the pieces in scratch files.
    bytes_on_disk: Arc<AtomicU64>,
}

impl Spool {
    pub fn new(context: &Context) -> Self {
        let memory = context.pool().share(context.memory() / 4);
        Self {
            context: context.clone(),
            buffers: Vec::new(),
            open: memory.reservation(),
            memory,
            open_capacity: 0,
            added_bytes: 0,
            files: Default::default(),
            bytes_on_disk: Arc::default(),
        }
    }

    fn disk_limit(&self) -> u64 {
        DISK_FACTOR * self.context.memory()
    }

    /// Whether a stream must wait for its tables before it reads on.
    pub fn is_full(&self) -> bool {
        self.bytes_on_disk.load(Ordering::Relaxed) >= self.disk_limit()
    }

    /// Whether the tables should start on what has been added, without waiting for the clock.
    pub fn has_enough(&self) -> bool {
        self.added_bytes >= self.disk_limit() / 2
    }

    /// Says whether the commits of a table are failing.
    pub fn set_held_up(&mut self, table: usize, is_held_up: bool) {
        self.buffers.get_mut(table).into_iter().for_each(|buffer| buffer.is_held_up = is_held_up);
    }

    /// Adds `frame`, which is from `input`, unless it is a message.
    #[inline]
    pub fn add(
        &mut self,
        table: usize,
        frame: &Frame<'_>,
        input: Option<&Arc<SpooledInput>>,
    ) -> Result<()> {
        if table >= self.buffers.len() {
            self.buffers.resize_with(table + 1, Buffer::default);
        }
        let Buffer { records, open, last, .. } = &mut self.buffers[table];
        if last.replace((frame.route, frame.place)) != Some((frame.route, frame.place)) {
            records.routes.insert(frame.route);
            match input {
                Some(input) => drop(records.inputs.insert(input.id, input.clone())),
                None => drop(records.partitions.insert(frame.place)),
            }
        }
        if !frame.is_delete {
            records.first_row_route.get_or_insert(frame.route);
        }
        let size = frame.size();
        records.frame_count += 1;
        records.bytes += size as u64;
        self.added_bytes += size as u64;
        let is_full = open.len() + size > PIECE_BYTES;
        let emptied = if is_full { self.seal(table)? } else { None };
        let open = &mut self.buffers[table].open;
        let capacity = open.capacity();
        if is_full {
            *open = emptied.unwrap_or_else(|| Vec::with_capacity(PIECE_BYTES));
        }
        if open.len() + size > open.capacity() {
            let wanted = (2 * open.len()).min(PIECE_BYTES).max(open.len() + size);
            open.reserve_exact(wanted - open.len());
        }
        frame.write(open);
        self.open_capacity += open.capacity() - capacity;
        Ok(())
    }

    /// Call this after each batch. It keeps the open frames within half of the spool's memory.
    pub fn settle(&mut self) -> Result<()> {
        self.open.resize(self.open_capacity as u64);
        if self.open_capacity as u64 > self.context.memory() / 8 {
            self.seal_all()?;
            self.open.resize(0);
        }
        Ok(())
    }

    fn seal_all(&mut self) -> Result<()> {
        (0..self.buffers.len()).try_for_each(|table| self.seal(table).map(drop))
    }

    /// Makes a piece of a table's open frames. Returns their buffer, empty, if it can be used again.
    fn seal(&mut self, table: usize) -> Result<Option<Vec<u8>>> {
        let buffer = &mut self.buffers[table];
        let mut frames = std::mem::take(&mut buffer.open);
        self.open_capacity -= frames.capacity();
        if frames.is_empty() {
            return Ok(None);
        }
        let in_pieces = self.memory.reserved() - self.open.bytes();
        if !buffer.is_held_up && in_pieces + frames.len() as u64 <= self.context.memory() / 8 {
            frames.shrink_to_fit();
            let mut reservation = self.memory.reservation();
            reservation.resize(frames.len() as u64);
            buffer.records.pieces.push(Piece::Memory { frames, _reservation: reservation });
            return Ok(None);
        }
        let slot = &mut self.files[usize::from(buffer.is_held_up)];
        let file = slot.upgrade().unwrap_or_else(|| {
            let bytes_on_disk = self.bytes_on_disk.clone();
            Arc::new(ScratchFile { spill: FileSpill::of(&self.context), bytes_on_disk })
        });
        *slot = Arc::downgrade(&file);
        let range = file.spill.add(&frames)?;
        self.bytes_on_disk.fetch_add(frames.len() as u64, Ordering::Relaxed);
        buffer.records.pieces.push(Piece::Disk(file, range));
        frames.clear();
        Ok(Some(frames).filter(|frames| frames.capacity() == PIECE_BYTES))
    }

    /// Takes the records of each table that has any.
    pub fn cut(&mut self) -> Result<Vec<(usize, Records)>> {
        self.seal_all()?;
        let all = self.buffers.iter_mut().map(|buffer| std::mem::take(&mut buffer.records));
        let taken = all.enumerate().filter(|(_, records)| records.frame_count > 0).collect();
        self.clear();
        Ok(taken)
    }

    /// Drops all that was added since the last cut.
    pub fn clear(&mut self) {
        for buffer in &mut self.buffers {
            *buffer = Buffer { is_held_up: buffer.is_held_up, ..Buffer::default() };
        }
        (self.open_capacity, self.added_bytes, self.files[0]) = (0, 0, Weak::new());
        self.open.resize(0);
    }
}
