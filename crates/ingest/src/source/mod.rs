//! Sources: what a job reads. Each has a module here, and a line in [`crate::SourceSpec`].

mod blocking;
mod drain;
pub(crate) mod files;
pub(crate) mod folder;
pub(crate) mod kafka;
mod mark;
pub(crate) mod replay;
mod sender;
pub(crate) mod socket;
mod stream;
pub(crate) mod table;

use async_trait::async_trait;
pub(crate) use blocking::BlockingSender;
#[cfg(feature = "kafka")]
pub(crate) use blocking::run_on_thread;
use calve_core::Result;
use calve_core::positions::JobPositions;
pub use mark::ReadMark;
pub use sender::SourceSender;
pub(crate) use sender::{Purpose, ReadRequest, SourceEvent, SourceLink, interrupted};
pub(crate) use stream::SourceStream;

use crate::MessageField;
use crate::sink::LoadedFiles;

/// Something that a job reads. A source knows its own records and positions, and no table.
///
/// To be loaded exactly once, a source must do two things:
///
/// 1. Send each batch with the positions that follow it. Messages carry their own offsets, and any
///    other batch takes [`RawBatch::with_position`](crate::RawBatch::with_position).
/// 2. In [`read`](Self::read), send the records that follow the positions in the checkpoint.
///
/// The driver commits the positions together with the rows. If another process has moved them in
/// the meantime, the commit is *fenced*: the driver drops the uncommitted batches, and calls `read`
/// again with the table's positions. A source that sends an offset twice, or lets a commit fall
/// after records that have moved no position, fails the job.
#[async_trait]
pub trait Source: Send + Sync {
    /// The source's name, as a user would type it.
    fn name(&self) -> String;

    /// What the source can do. The driver asks once, before it reads.
    fn capabilities(&self) -> Capabilities;

    /// Sends the records that follow `from`, and returns at the end of the source.
    ///
    /// Return any error that `sender` gives, since that is how the driver stops or restarts the
    /// source. Any other error ends the job. At a stop or a fence the driver may also drop this
    /// future, so a source that cannot replay should not hold records across an `await`.
    ///
    /// The driver may call this with an empty checkpoint in order to infer a schema, and then
    /// commits nothing of what is sent.
    async fn read(&self, from: &Checkpoint, sender: &SourceSender) -> Result<()>;

    /// The name under which the table keeps the positions of a job that has no name of its own.
    fn default_job_name(&self) -> Option<String> {
        None
    }

    /// The names of the columns to fill from each message's metadata.
    fn metadata_columns(&self) -> Vec<(String, MessageField)> {
        Vec::new()
    }

    /// Tells the source that the records before `positions` are committed. It must not block. A
    /// rollback of the table can move the positions back.
    fn acknowledge(&self, positions: &JobPositions) {
        let _ = positions;
    }
}

/// What a source can do.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Capabilities {
    pub(crate) payload: PayloadKind,
    /// Whether and when the source ends.
    pub extent: Extent,
    /// Whether the source sends positions, and can resume from them.
    pub can_replay: bool,
    /// The size in bytes of a source that can be read from its start any number of times. If late
    /// rows of a bounded load do not fit the inferred schema, such a source is loaded again.
    pub size: Option<u64>,
    /// Whether the source may mark values as unchanged, or give the old keys of rows.
    #[doc(hidden)]
    pub marks_unchanged: bool,
    /// Whether the source commits its starting positions before it reads, which creates the table.
    pub(crate) commits_start: bool,
    /// Whether the records are dead letters, of which those that are rejected again stay as they are.
    pub(crate) is_replay: bool,
    /// Whether `read` notices a stop or a fence by itself. Otherwise the driver drops its future.
    pub(crate) winds_down: bool,
}

/// What a source's batches hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PayloadKind {
    Files,
    Connections,
    Messages,
    Rows,
}

/// Whether and when a source ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Extent {
    /// The source ends, and by default all of it goes into one commit.
    Bounded,
    /// The source is a stream that ends. A stop before the end is an error.
    UntilEnd,
    /// The source is a stream that runs until the job is stopped.
    Unbounded,
}

impl Capabilities {
    /// A source that sends messages with their offsets, and can resume from those offsets.
    pub fn messages(extent: Extent) -> Self {
        Self { can_replay: true, ..Self::new(PayloadKind::Messages, extent) }
    }

    /// A source that sends typed rows with their positions, and can resume from those positions.
    pub fn rows(extent: Extent) -> Self {
        Self { can_replay: true, ..Self::new(PayloadKind::Rows, extent) }
    }

    fn new(payload: PayloadKind, extent: Extent) -> Self {
        Self {
            payload,
            extent,
            can_replay: false,
            size: None,
            marks_unchanged: false,
            commits_start: false,
            is_replay: false,
            winds_down: false,
        }
    }

    /// A source that reads on a thread of its own, which cannot be dropped.
    fn blocking(payload: PayloadKind, extent: Extent) -> Self {
        Self { winds_down: true, ..Self::new(payload, extent) }
    }
}

impl Extent {
    fn of_stream(until_end: bool) -> Self {
        if until_end { Self::UntilEnd } else { Self::Unbounded }
    }
}

/// How far a job has read its source, according to the table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The committed positions. They are empty if the job has never committed.
    pub positions: JobPositions,
    /// Identifies the job, its table and its branch. It is the same in each of the job's processes.
    pub job_id: String,
    /// The time through which the job is complete, if that is known.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub(crate) complete_through_ms: Option<i64>,
    /// The files that a folder job has loaded.
    pub(crate) files: LoadedFiles,
    /// It changes whenever the table is replaced, or a rollback moves the job back.
    pub(crate) epoch: String,
    /// How many rollbacks have moved the job back.
    pub(crate) rollback_count: u64,
    /// How many snapshots the table keeps, which is what a handle's memory depends on.
    pub(crate) snapshot_count: usize,
    /// For a new job that has not been given a name, and in a routed table, the table's other jobs.
    pub(crate) other_jobs: Vec<(String, JobPositions)>,
}
