//! Lets a source that blocks, as files, sockets and librdkafka do, run on a thread of its own.

use std::sync::Arc;
use std::time::Duration;

use calve_core::{Error, Message, Result};
use futures::executor::block_on;
use tokio::sync::oneshot;

use super::{ReadRequest, SourceEvent, SourceLink, SourceSender, interrupted};
use crate::input::Input;
use crate::{Checkpoint, RawBatch};

/// How often a thread that waits looks for a request to stop.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Runs `work` on a new thread. Returns `None` if the thread panics.
pub(crate) async fn run_on_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Option<T>> {
    let (reply, result) = oneshot::channel();
    let thread = std::thread::Builder::new().name("calve-read".to_owned());
    thread.spawn(move || drop(reply.send(work()))).map_err(Error::from_io)?;
    Ok(result.await.ok())
}

/// A [`SourceSender`] for a thread that may block.
#[derive(Clone)]
pub(crate) struct BlockingSender {
    sender: Arc<SourceSender>,
    /// Whether a fence makes this sender's methods fail.
    fails_on_fence: bool,
}

impl SourceSender {
    /// Runs `read` on a thread of its own.
    pub(super) async fn read_blocking(
        &self,
        read: impl FnOnce(BlockingSender) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let sender = Arc::new(Self { link: self.link.clone(), events: self.events.clone() });
        let sender = BlockingSender { sender, fails_on_fence: true };
        // A damaged Parquet file can make its decoder panic.
        let panicked = || Err(Error::bad_input("a source could not be decoded"));
        run_on_thread(move || read(sender)).await?.unwrap_or_else(panicked)
    }
}

impl BlockingSender {
    pub fn link(&self) -> &SourceLink {
        &self.sender.link
    }

    pub fn input(&self) -> &Input {
        &self.link().input
    }

    pub fn request(&self) -> &ReadRequest {
        &self.link().request
    }

    /// Whether the job was asked to stop, or has ended.
    pub fn is_stopping(&self) -> bool {
        self.sender.is_stopping()
    }

    pub fn send(&self, batch: impl Into<RawBatch>) -> Result<()> {
        self.send_event(SourceEvent::Batch(batch.into()))
    }

    pub fn note(&self, note: impl Into<Message>) -> Result<()> {
        self.send_event(SourceEvent::Note(note.into()))
    }

    pub fn send_event(&self, event: SourceEvent) -> Result<()> {
        self.check_not_fenced()?;
        block_on(self.sender.send_event(event))
    }

    /// Ends the job with `error`, from a thread that the source has started.
    pub fn fail(&self, error: Error) {
        block_on(self.sender.fail(error));
    }

    /// Fails if the job is stopping, or if the source must resume.
    pub fn check(&self) -> Result<()> {
        if self.is_stopping() { Err(interrupted()) } else { self.check_not_fenced() }
    }

    fn check_not_fenced(&self) -> Result<()> {
        if self.fails_on_fence { self.sender.check_not_fenced() } else { Ok(()) }
    }

    /// Sleeps, but fails as soon as [`check`](Self::check) does.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let end = self.input().now() + duration;
        loop {
            self.check()?;
            match end.checked_sub(self.input().now()).filter(|left| !left.is_zero()) {
                Some(left) => sleep_thread(left.min(POLL_INTERVAL)),
                None => return Ok(()),
            }
        }
    }
}

/// For a source that resumes in place, as a Kafka consumer does in order to stay in its group.
#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
impl BlockingSender {
    /// A sender that does not fail on a fence. Its user must watch [`is_fenced`](Self::is_fenced).
    pub fn resuming_in_place(self) -> Self {
        Self { fails_on_fence: false, ..self }
    }

    pub fn is_fenced(&self) -> bool {
        self.sender.is_fenced()
    }

    /// Waits until all that was sent is committed or dropped, and returns the table's positions.
    pub fn commit(&self) -> Result<Checkpoint> {
        block_on(self.sender.request_commit(false))
    }

    /// As [`commit`](Self::commit), for a source that will go on from exactly those positions.
    pub fn resume(&self) -> Result<Checkpoint> {
        block_on(self.sender.request_commit(true))
    }

    pub fn message_batch(&self) -> crate::MessageBatchBuilder {
        self.sender.message_batch()
    }

    pub fn job_name(&self) -> &str {
        self.sender.job_name()
    }
}

#[expect(clippy::disallowed_methods, reason = "a host's sleep needs the host's own runtime")]
pub(super) fn sleep_thread(duration: Duration) {
    std::thread::sleep(duration);
}
