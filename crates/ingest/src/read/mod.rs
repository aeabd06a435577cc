//! The threads that read the sources, and cut them into pieces.
//!
//! A source that can replay starts with [`Outlet::resume`], which gives it the table's positions.
//! When a commit is fenced, all that it has sent since is dropped, and it must resume again.

mod again;
mod drain;
mod files;
mod folder;
mod parquet;
mod socket;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use arrow_array::RecordBatch;
use calve_core::iceberg::spec::{NestedFieldRef, Schema};
use calve_core::positions::JobPositions;
use calve_core::{Error, Result};
use calve_decode::Chunk;
use tokio::sync::{mpsc, oneshot, watch};

use crate::ledger::{LoadedFiles, Stamp};
use crate::messages::{Messages, Step};
use crate::{Ingest, Source, Stop};

/// The size of a chunk of text. It and its cells fit in a core's own cache.
pub(crate) const CHUNK_BYTES: usize = 512 << 10;

/// A part of the input that can be worked on by itself.
pub(crate) enum Piece {
    Text(Chunk),
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    Messages(Messages),
    /// The columns of a source that states them, before its rows.
    Columns(Result<Vec<NestedFieldRef>>),
    Rows(Rows),
    Note(String),
    /// The start of a file that is committed whole or not at all.
    FileBegun,
    FileEnded(String, Stamp),
    /// Positions that move with no records.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    Steps(Vec<Step>),
    /// Asks for all before it to be committed, and for the table's positions then. If the source
    /// `resumes`, it will read on from exactly those.
    Sync {
        resumes: bool,
        reply: oneshot::Sender<Checkpoint>,
    },
}

/// Rows of a source that is not text.
pub(crate) struct Rows {
    pub batch: RecordBatch,
    pub source: String,
    /// The number of the first, from 1.
    pub first: usize,
}

impl Rows {
    pub fn place(&self) -> String {
        match self.batch.num_rows() {
            1 => format!("{} row {}", self.source, self.first),
            rows => format!("{} rows {} to {}", self.source, self.first, self.first + rows - 1),
        }
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        let (batch, source) = (self.batch.slice(offset, len), self.source.clone());
        Self { batch, source, first: self.first + offset }
    }
}

/// What the table says of a job.
#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
pub(crate) struct Checkpoint {
    /// The table's UUID.
    pub table: String,
    pub positions: JobPositions,
    pub files: LoadedFiles,
}

impl Piece {
    pub fn chunk(&self) -> Option<&Chunk> {
        match self {
            Piece::Text(chunk) | Piece::Messages(Messages { chunk, .. }) => Some(chunk),
            _ => None,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Piece::Rows(rows) => rows.batch.get_array_memory_size(),
            _ => self.chunk().map_or(0, |chunk| chunk.bytes().len()),
        }
    }
}

/// What the pipeline and the reading threads both see.
#[derive(Default)]
pub(crate) struct Shared {
    /// The unit in which each column of durations has been read so far.
    duration_units: std::sync::Mutex<std::collections::HashMap<String, String>>,
    /// How many bytes of the sources have been read.
    pub bytes: Arc<AtomicU64>,
    /// Set from when a commit is fenced until the source resumes.
    pub must_resume: AtomicBool,
    /// The job's positions after its last commit.
    pub committed: watch::Sender<JobPositions>,
    /// Whether the thread is opening a named pipe, which waits for a writer.
    is_waiting: AtomicBool,
    is_done: AtomicBool,
}

impl Shared {
    /// Waits for the reading thread to end.
    pub async fn done(&self) {
        while !self.is_done.load(Ordering::SeqCst) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

/// Why the sources are read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To infer a schema. No position is asked for or moved.
    Sample,
    /// To read all from the job's start, likewise.
    Look,
    Load,
}

/// The pieces of all the sources, in order.
pub(crate) struct Reader {
    /// Pieces that were looked at, and put back.
    pub peeked: VecDeque<Result<Piece>>,
    pub shared: Arc<Shared>,
    pieces: mpsc::Receiver<Result<Piece>>,
    stop: Stop,
}

/// Where a reading thread puts its pieces.
#[derive(Clone)]
pub(crate) struct Outlet {
    pub job: Ingest,
    /// What the rows will become, if that is known.
    pub schema: Option<Arc<Schema>>,
    pub shared: Arc<Shared>,
    pub purpose: Purpose,
    pub memory: u64,
    pieces: mpsc::Sender<Result<Piece>>,
}

/// Why reading ended early.
pub(crate) enum Halt {
    /// It was asked to, or no one is listening.
    Unwanted,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Halt::Failed(error.into())
    }
}

impl Reader {
    pub fn start(
        job: &Ingest,
        purpose: Purpose,
        schema: Option<Arc<Schema>>,
        memory: u64,
    ) -> Result<Self> {
        let ((sender, pieces), shared) = (mpsc::channel(1), Arc::<Shared>::default());
        let outlet = Outlet {
            job: job.clone(),
            schema,
            shared: shared.clone(),
            purpose,
            memory,
            pieces: sender,
        };
        let read = move || {
            outlet.report(outlet.read_all());
            outlet.shared.is_done.store(true, Ordering::SeqCst);
        };
        std::thread::Builder::new().name("calve-read".to_owned()).spawn(read).map_err(Error::io)?;
        Ok(Self { peeked: VecDeque::new(), pieces, shared, stop: job.stop.clone() })
    }

    /// The next piece. After a request to stop, those that were already read still come.
    pub async fn next(&mut self) -> Option<Result<Piece>> {
        if let Some(piece) = self.peeked.pop_front() {
            return Some(piece);
        }
        let is_stuck = async {
            self.stop.requested().await;
            // A thread that is opening a pipe cannot be woken, so it is left behind.
            while {
                tokio::time::sleep(Duration::from_millis(20)).await;
                !self.shared.is_waiting.load(Ordering::SeqCst)
            } {}
        };
        tokio::select! {
            biased;
            piece = self.pieces.recv() => piece.or_else(|| {
                // The thread ends early only by a panic, which a damaged Parquet file can cause.
                let is_done = self.shared.is_done.swap(true, Ordering::SeqCst);
                (!is_done).then(|| Err(Error::bad_input("a source could not be decoded")))
            }),
            () = is_stuck => None,
        }
    }
}

impl Outlet {
    fn read_all(&self) -> Result<(), Halt> {
        match &self.job.sources[..] {
            #[cfg(feature = "kafka")]
            [Source::Kafka { brokers, topics }] => crate::kafka::read(self, brokers, topics),
            [Source::Socket(address)] => socket::read(self, address),
            _ if self.job.name.is_some() => folder::read(self),
            sources => sources.iter().try_for_each(|source| files::read(self, source)),
        }
    }

    /// Passes on the failure of a thread, if it failed.
    fn report(&self, result: Result<(), Halt>) {
        if let Err(Halt::Failed(error)) = result {
            let _ = self.pieces.blocking_send(Err(error));
        }
    }

    pub fn send(&self, piece: Piece) -> Result<(), Halt> {
        self.pieces.blocking_send(Ok(piece)).map_err(|_| Halt::Unwanted)
    }

    /// Whether the job was asked to stop, or has ended.
    pub fn should_stop(&self) -> bool {
        self.job.stop.is_requested() || self.pieces.is_closed()
    }

    /// Sleeps, unless the job stops first.
    pub fn pause(&self, duration: Duration) -> Result<(), Halt> {
        let end = std::time::Instant::now() + duration;
        while !self.should_stop() {
            let Some(left) = end.checked_duration_since(std::time::Instant::now()) else {
                return Ok(());
            };
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
        Err(Halt::Unwanted)
    }

    pub fn must_resume(&self) -> bool {
        self.shared.must_resume.load(Ordering::SeqCst)
    }

    /// Waits until all that was sent is committed or dropped, and gives the table's positions.
    pub fn sync(&self, resumes: bool) -> Result<Checkpoint, Halt> {
        let (reply, checkpoint) = oneshot::channel();
        self.send(Piece::Sync { resumes, reply })?;
        checkpoint.blocking_recv().map_err(|_| Halt::Unwanted)
    }

    /// As [`sync`](Self::sync), for a source that will read on from exactly those positions.
    pub fn resume(&self) -> Result<Checkpoint, Halt> {
        self.sync(true)
    }
}
