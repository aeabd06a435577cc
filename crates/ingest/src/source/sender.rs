//! The way from a source to the driver.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use calve_core::evolve::field_count;
use calve_core::iceberg::spec::Schema;
use calve_core::{Error, ErrorKind, Message, Result};
use calve_decode::Options;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::batch::{MessagePolicy, Payload};
use crate::input::Input;
use crate::sink::FileVersion;
use crate::{Checkpoint, MessageBatchBuilder, RawBatch, ReadMark};

/// The most values, nulls included, that a batch of messages may hold.
const MAX_BATCH_VALUES: usize = 1 << 19;

/// What a source tells the driver. The driver takes events strictly in order.
pub(crate) enum SourceEvent {
    Batch(RawBatch),
    Note(Message),
    /// No commit may fall between this and the next `EndTransaction`.
    BeginTransaction,
    EndTransaction,
    /// Adds a file, by its absolute path, to the job's ledger.
    FileLoaded(String, FileVersion),
    Mark(ReadMark),
    /// Asks for a commit of all earlier events, and then for the table's positions.
    Commit {
        /// Whether the source will go on from exactly those positions, which lifts a fence.
        resumes: bool,
        reply: oneshot::Sender<Checkpoint>,
    },
}

/// Why a source is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To infer a schema. No position is read or moved.
    Sample,
    /// To answer a query, from where a new job would start. No position is read or moved.
    Scan,
    /// To load a table.
    Load,
}

/// What one reading of a source is for, and what the format needs to know in order to frame it.
pub(crate) struct ReadRequest {
    pub purpose: Purpose,
    /// The columns that the records fill, if they are known.
    pub schema: Option<Arc<Schema>>,
    pub options: Options,
    /// Whether a tombstone deletes its key, and is not skipped.
    pub applies_tombstones: bool,
    /// Whether a tombstone's key must be decoded, where `schema` does not decide that.
    pub decodes_keys: Option<bool>,
    /// The name of the required column that each message's key fills, if there is one.
    pub required_key_column: Option<String>,
    /// Whether the records are one delivery that replaces earlier ones in a single commit.
    pub is_replacement: bool,
}

impl ReadRequest {
    /// A request to read records whose columns are not known yet.
    pub fn new(purpose: Purpose, options: &Options) -> Self {
        Self {
            purpose,
            schema: None,
            options: options.clone(),
            applies_tombstones: false,
            decodes_keys: None,
            required_key_column: None,
            is_replacement: false,
        }
    }

    /// Whether a tombstone's key must be decoded. If the table's key is the metadata column for
    /// message keys, any bytes will do.
    pub fn decodes_keys(&self) -> bool {
        let has_key = |schema: &Arc<Schema>| schema.identifier_field_ids().len() > 0;
        self.decodes_keys.unwrap_or_else(|| self.schema.as_ref().is_none_or(has_key))
    }
}

/// The state of one reading, which the source and the driver share.
pub(crate) struct SourceLink {
    pub input: Arc<Input>,
    pub request: Arc<ReadRequest>,
    pub stop: CancellationToken,
    pub bytes_read: Arc<AtomicU64>,
    /// True from when a commit is fenced until the source resumes. The driver drops what it is sent
    /// in that time.
    pub is_fenced: watch::Sender<bool>,
}

impl SourceLink {
    pub fn message_batch(&self) -> MessageBatchBuilder {
        let SourceLink { input, request, .. } = self;
        let columns = request.schema.as_deref().map_or(1, field_count).max(1);
        MessageBatchBuilder::new(MessagePolicy {
            keeps_keys: input.keeps_envelopes || input.metadata.key_column().is_some(),
            keeps_headers: input.keeps_headers(),
            takes_json_nulls: input.format.has_changes() && !input.options.keeps_history,
            shares_schemas: input.format.has_changes() && input.routing.is_none(),
            keeps_tombstones: request.applies_tombstones,
            max_messages: (MAX_BATCH_VALUES / columns).clamp(16, 8192),
        })
    }
}

/// Takes a source's batches to the driver.
///
/// Its methods fail with [`ErrorKind::Interrupted`] when the job has ended, and with
/// [`ErrorKind::Fenced`] when the source must resume from the table's positions.
///
/// It cannot be cloned, so nothing can be sent once the [`read`](crate::Source::read) that it was
/// given to has ended. To read on other tasks or threads, pass their records to `read`.
pub struct SourceSender {
    pub(crate) link: Arc<SourceLink>,
    pub(super) events: mpsc::Sender<Result<SourceEvent>>,
}

/// The error by which a source ends when the job no longer wants its records.
pub(crate) fn interrupted() -> Error {
    Error::new(ErrorKind::Interrupted, "the job is stopping")
}

fn fenced() -> Error {
    Error::new(ErrorKind::Fenced, "the source must resume from the table's positions")
}

impl SourceSender {
    /// Sends a batch, and waits while the driver is behind. Outside a transaction, a commit may
    /// fall after any batch, so each batch must carry the positions that follow it.
    pub async fn send(&self, batch: RawBatch) -> Result<()> {
        self.check_not_fenced()?;
        self.send_event(SourceEvent::Batch(batch)).await
    }

    /// A builder of batches of messages.
    pub fn message_batch(&self) -> MessageBatchBuilder {
        self.link.message_batch()
    }

    /// Says how far in time the batches so far reach. Call it every few seconds, also while there are
    /// no records, and the job publishes the time through which it is complete.
    pub async fn mark(&self, mark: ReadMark) -> Result<()> {
        self.check_not_fenced()?;
        self.send_event(SourceEvent::Mark(mark)).await
    }

    /// Keeps any commit from falling before the next [`end_transaction`](Self::end_transaction).
    pub async fn begin_transaction(&self) -> Result<()> {
        self.check_not_fenced()?;
        self.send_event(SourceEvent::BeginTransaction).await
    }

    /// Lets commits fall again. If the job stops before this, the transaction's batches are
    /// dropped, and so is all else that was not committed.
    pub async fn end_transaction(&self) -> Result<()> {
        self.check_not_fenced()?;
        self.send_event(SourceEvent::EndTransaction).await
    }

    /// Commits all that was sent, without waiting for the commit interval. Returns the table's
    /// positions after that.
    pub async fn commit(&self) -> Result<Checkpoint> {
        let checkpoint = self.request_commit(false).await?;
        self.check_not_fenced().map(|()| checkpoint)
    }

    /// Tells the user of a choice that the source has made.
    pub async fn note(&self, note: impl Into<Message>) -> Result<()> {
        self.send_event(SourceEvent::Note(note.into())).await
    }

    /// Waits on the host's clock, as a source should between polls.
    pub async fn sleep(&self, duration: Duration) {
        self.link.input.context.host().sleep(duration).await;
    }

    /// The name under which the table keeps the job's positions.
    pub fn job_name(&self) -> &str {
        self.link.input.job_name.as_deref().unwrap_or_default()
    }

    pub(crate) async fn send_event(&self, event: SourceEvent) -> Result<()> {
        if let SourceEvent::Batch(RawBatch { payload: Payload::Messages(messages), .. }) = &event {
            let size = messages.bytes.len() + messages.schemas.bytes - messages.len();
            self.link.bytes_read.fetch_add(size as u64, Ordering::Relaxed);
        }
        self.events.send(Ok(event)).await.map_err(|_| interrupted())
    }

    /// Waits until all that was sent is committed or dropped, and returns the table's positions.
    pub(crate) async fn request_commit(&self, resumes: bool) -> Result<Checkpoint> {
        if self.link.request.purpose != Purpose::Load {
            return Ok(Checkpoint::default());
        }
        let (reply, checkpoint) = oneshot::channel();
        self.send_event(SourceEvent::Commit { resumes, reply }).await?;
        checkpoint.await.map_err(|_| interrupted())
    }

    /// Ends the job with `error`, after the events that were sent before. An interruption that the
    /// job has asked for is no failure.
    pub(super) async fn fail(&self, error: Error) {
        if !(error.kind() == ErrorKind::Interrupted && self.is_stopping()) {
            let _ = self.events.send(Err(error)).await;
        }
    }

    /// Whether the job was asked to stop, or has ended.
    pub(crate) fn is_stopping(&self) -> bool {
        self.link.stop.is_cancelled() || self.events.is_closed()
    }

    pub(crate) fn is_fenced(&self) -> bool {
        *self.link.is_fenced.borrow()
    }

    pub(super) fn check_not_fenced(&self) -> Result<()> {
        if self.is_fenced() { Err(fenced()) } else { Ok(()) }
    }

    /// Waits for a stop or a fence, and returns the error that stands for it.
    pub(super) async fn interruption(&self) -> Error {
        let mut is_fenced = self.link.is_fenced.subscribe();
        tokio::select! {
            biased;
            () = self.link.stop.cancelled() => interrupted(),
            () = self.events.closed() => interrupted(),
            _ = is_fenced.wait_for(|is_fenced| *is_fenced) => fenced(),
        }
    }
}
