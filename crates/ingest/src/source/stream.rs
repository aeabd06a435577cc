//! Runs a source, and resumes it from the table's positions after each fence.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use calve_core::{ErrorKind, Result};
use futures::future::{BoxFuture, Fuse, FusedFuture};
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::{Purpose, ReadRequest, SourceEvent, SourceLink, SourceSender};
use crate::Checkpoint;
use crate::input::Input;

/// How long a job that has ended waits for its source to close.
const MAX_CLOSE_TIME: Duration = Duration::from_secs(4);

/// The events of one reading of a source, in order. Each batch is ready to be decoded. After a
/// request to stop, the events that the source has already read still come.
pub(crate) struct SourceStream {
    pub link: Arc<SourceLink>,
    /// Events that were taken, and then put back.
    returned: VecDeque<Result<SourceEvent>>,
    events: BoxStream<'static, Result<SourceEvent>>,
    /// The source's own work, which runs whenever this stream is polled.
    reading: Fuse<BoxFuture<'static, ()>>,
}

impl SourceStream {
    pub fn start(input: &Arc<Input>, request: Arc<ReadRequest>, stop: &CancellationToken) -> Self {
        let link = Arc::new(SourceLink {
            input: input.clone(),
            request,
            stop: stop.clone(),
            bytes_read: Arc::default(),
            is_fenced: watch::Sender::new(false),
        });
        let (events, receiver) = mpsc::channel(1);
        let sender = SourceSender { link: link.clone(), events };
        let reading = async move {
            if let Err(error) = read_to_end(&sender).await {
                sender.fail(error).await;
            }
        };
        let events =
            futures::stream::unfold((receiver, link.clone()), |(mut receiver, link)| async {
                let event = with_schemas(receiver.recv().await?, &link).await?;
                Some((event, (receiver, link)))
            });
        Self {
            link,
            returned: VecDeque::new(),
            events: events.fuse().boxed(),
            reading: reading.boxed().fuse(),
        }
    }

    /// Makes `events` the next ones that the stream gives.
    pub fn put_back(&mut self, events: Vec<Result<SourceEvent>>) {
        events.into_iter().rev().for_each(|event| self.returned.push_front(event));
    }

    /// Whether any event that was put back holds input.
    pub fn has_returned_input(&self) -> bool {
        self.returned
            .iter()
            .any(|event| matches!(event, Ok(SourceEvent::Batch(raw)) if raw.size() > 0))
    }

    /// Ends the reading. A source that can replay is given time to close, because a Kafka consumer
    /// that does not leave its group holds up the next run.
    pub async fn close(self) {
        let Self { link, reading, events, .. } = self;
        drop(events);
        if link.input.capabilities.can_replay && !reading.is_terminated() {
            futures::future::select(reading, link.input.context.host().sleep(MAX_CLOSE_TIME)).await;
        }
    }
}

impl Stream for SourceStream {
    type Item = Result<SourceEvent>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(event) = self.returned.pop_front() {
            return Poll::Ready(Some(event));
        }
        let _ = self.reading.poll_unpin(task);
        self.events.poll_next_unpin(task)
    }
}

/// Returns `event` once the decoder has the schemas that it needs, or `None` if the job is stopped
/// while it waits for them.
async fn with_schemas(
    event: Result<SourceEvent>,
    link: &SourceLink,
) -> Option<Result<SourceEvent>> {
    let Ok(SourceEvent::Batch(raw)) = &event else { return Some(event) };
    match link.input.decoders.of(raw).fetch_schemas(raw, link).await {
        Ok(()) => Some(event),
        Err(error) if error.kind() == ErrorKind::Interrupted => None,
        Err(error) => Some(Err(error)),
    }
}

/// Reads the source until all of it is committed, or the job stops.
async fn read_to_end(sender: &SourceSender) -> Result<()> {
    let input = &sender.link.input;
    let resumes = input.capabilities.can_replay && sender.link.request.purpose == Purpose::Load;
    loop {
        let from = if resumes { sender.request_commit(true).await? } else { Checkpoint::default() };
        let read = async {
            input.source.read(&from, sender).await?;
            // The last batch may yet be fenced, and must then be read again.
            if resumes && !sender.is_stopping() {
                sender.commit().await?;
            }
            Ok(())
        };
        let result = if input.capabilities.winds_down {
            read.await
        } else {
            tokio::select! {
                biased;
                interruption = sender.interruption() => Err(interruption),
                result = read => result,
            }
        };
        match result {
            Err(error) if resumes && error.kind() == ErrorKind::Fenced && sender.is_fenced() => {}
            other => return other,
        }
    }
}
