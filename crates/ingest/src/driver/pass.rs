//! One pass over the source: the loop that takes its steps in order, and commits on the clock.
//!
//! Decoding and encoding share the host's workers, and each fills the gaps that the other leaves.
//! Decoding goes on during a commit, up to its share of the memory, so a slow store slows the
//! source. Each batch comes with its positions, so a commit can fall between any two steps that are
//! not inside one of the source's transactions.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use calve_core::{Error, ErrorKind, Result, message};
use calve_decode::Decoder;
use tokio::sync::mpsc;

use super::clock::CommitClock;
use super::feed::{Step, feed};
use crate::batch::CHUNK_BYTES;
use crate::job::Job;
use crate::sink::{Background, CommitOutcome, PreparedBatch, TableSink, Target};
use crate::source::{SourceEvent, SourceLink, SourceStream};
use crate::{Event, Report};

/// A stream's batches may be tiny, so many may wait to be taken.
pub(crate) const MAX_QUEUED_STREAM_STEPS: usize = 1024;

struct Pass<'a> {
    job: &'a Job,
    source: Arc<SourceLink>,
    sink: TableSink<'a>,
    clock: CommitClock<'a>,
    is_in_transaction: bool,
    /// The bytes read that the job's metrics have been told of.
    counted_bytes: u64,
}

/// Loads the source into `target`. `converter` is for the target's columns. `started` is a reading
/// that has begun already and cannot be repeated.
pub(super) async fn run(
    target: Target<'_>,
    converter: Decoder,
    started: Option<SourceStream>,
) -> Result<Report> {
    let job = target.job;
    let mut source = match started {
        Some(source) => source,
        None => SourceStream::start(&job.input, Arc::new(target.read_request()?), &job.stop),
    };
    let (background, background_tasks) = Background::new();
    let load = Box::pin(async {
        let sink = Box::pin(TableSink::open(target, converter, &background)).await?;
        Pass::new(job, &source, sink).run(&mut source).await
    });
    let result = tokio::select! {
        biased;
        result = load => result,
        failure = background_tasks => failure,
    };
    source.close().await;
    result
}

pub(crate) fn open_transaction() -> Error {
    Error::invalid("the source has left a transaction open")
}

impl<'a> Pass<'a> {
    fn new(job: &'a Job, source: &SourceStream, sink: TableSink<'a>) -> Self {
        Self {
            job,
            source: source.link.clone(),
            sink,
            clock: CommitClock::start(job),
            is_in_transaction: false,
            counted_bytes: 0,
        }
    }

    async fn run(mut self, source: &mut SourceStream) -> Result<Report> {
        let context = self.job.context();
        // The writers are given this many batches at once.
        let window = (4 * context.host().parallelism())
            .min((context.memory() / 48) as usize / CHUNK_BYTES)
            .max(1);
        let capacity = if self.job.is_stream() { MAX_QUEUED_STREAM_STEPS } else { 2 * window };
        let (sender, steps) = mpsc::channel(capacity);
        let plan = self.sink.plan();
        let feed = async {
            feed(context, source, plan, sender).await;
            std::future::pending().await
        };
        let result = tokio::select! {
            biased;
            result = Box::pin(self.take_steps(steps, window)) => result,
            never = feed => never,
        };
        let report = Box::pin(self.sink.close(result.is_ok())).await;
        result.map(|()| report)
    }

    async fn take_steps(&mut self, mut steps: mpsc::Receiver<Step>, window: usize) -> Result<()> {
        loop {
            let mut taken = Vec::with_capacity(window);
            let has_ended = tokio::select! {
                biased;
                count = steps.recv_many(&mut taken, window) => count == 0,
                () = self.clock.wait(), if !self.is_in_transaction => false,
            };
            self.job.check_not_stopped()?;
            if has_ended {
                return self.finish().await;
            }
            // The batches' memory stays reserved until their rows are encoded.
            let mut reservations = Vec::with_capacity(taken.len());
            for step in taken {
                let is_batch = matches!(step, Step::Batch(..));
                let failure = match step {
                    Step::Batch(prepared, reservation) => {
                        reservations.push(reservation);
                        match prepared.await {
                            Ok(batch) => match self.take_batch(batch).await {
                                Err(why)
                                    if why.kind() == ErrorKind::Fenced && self.job.can_replay() =>
                                {
                                    Box::pin(self.fence_source(&why)).await.map(|()| None)?
                                }
                                other => other?,
                            },
                            Err(error) => Some(error),
                        }
                    }
                    Step::Event(event) => self.take_event(event).await.map(|()| None)?,
                    Step::Failed(error) => Some(error),
                };
                if let Some(failure) = failure {
                    // A stream keeps what came before the failure.
                    if self.job.is_stream() {
                        self.commit_last().await?;
                    }
                    // An earlier record has turned out to be bad too.
                    if !(is_batch && self.is_fenced() && self.sink.unmatched().is_some()) {
                        return Err(failure);
                    }
                }
                self.commit_if_due().await?;
            }
            self.sink.flush().await?;
            drop(reservations);
            self.commit_if_due().await?;
            self.report_progress();
        }
    }

    async fn take_event(&mut self, event: SourceEvent) -> Result<()> {
        match event {
            SourceEvent::Commit { resumes, reply } => {
                if self.is_in_transaction {
                    return Err(open_transaction());
                }
                self.commit().await?;
                // A routed job reads nothing again that its tables have answered for.
                if self.job.lane.is_some() && self.job.is_stream() && !resumes {
                    match Box::pin(self.sink.confirm_commits()).await {
                        Err(why) if why.kind() == ErrorKind::Fenced => {
                            self.follow(CommitOutcome::MustResume(why)).await?
                        }
                        other => other?,
                    }
                }
                let checkpoint = self.sink.checkpoint(resumes).await?;
                if resumes {
                    self.source.is_fenced.send_replace(false);
                }
                self.job.input.source.acknowledge(&checkpoint.positions);
                let _ = reply.send(checkpoint);
            }
            _ if self.is_fenced() => {}
            SourceEvent::Note(note) => self.job.note(note),
            SourceEvent::BeginTransaction => self.is_in_transaction = true,
            SourceEvent::EndTransaction => self.is_in_transaction = false,
            SourceEvent::FileLoaded(path, version) => self.sink.add_to_ledger(path, version),
            SourceEvent::Mark(mark) => {
                self.sink.mark(mark);
                if self.job.is_stream() && !self.is_in_transaction {
                    let outcome = self.sink.publish_time(false).await?;
                    self.follow(outcome).await?;
                }
            }
            SourceEvent::Batch(_) => return Err(Error::internal("a batch was not decoded")),
        }
        Ok(())
    }

    /// Returns bad input as `Ok(Some(error))`, so that the records before it can still commit.
    async fn take_batch(&mut self, mut batch: PreparedBatch) -> Result<Option<Error>> {
        while !self.is_fenced() {
            batch = match Box::pin(self.evolve_to_fit(batch)).await {
                Err(error) if error.kind() == ErrorKind::BadInput => return Ok(Some(error)),
                other => other?,
            };
            let bad_input = self.sink.write(&mut batch).await?;
            if !(self.sink.has_uncommitted_schema() && self.isolates_schema_changes()) {
                return Ok(bad_input);
            }
            // This batch cannot be read again, so it is held until its schema has landed.
            let schema = self.sink.table().metadata().schema().clone();
            match self.commit().await {
                Err(error)
                    if error.kind() == ErrorKind::Conflict
                        && *self.sink.table().metadata().schema() != schema =>
                {
                    self.sink.discard_uncommitted().await?;
                }
                other => return other.map(|()| bad_input),
            }
        }
        Ok(None)
    }

    /// Whether a change of schema gets a commit of its own. It may lose to another writer's change,
    /// and rows that cannot be read again must not share that fate.
    fn isolates_schema_changes(&self) -> bool {
        self.job.is_stream() && !self.job.can_replay() && !self.is_in_transaction
    }

    /// Evolves the table as far as `batch` asks and the job allows, and decodes the batch for it.
    async fn evolve_to_fit(&mut self, mut batch: PreparedBatch) -> Result<PreparedBatch> {
        loop {
            batch = self.sink.bring_up_to_date(batch).await?;
            let sink = &self.sink;
            // Files can all be read first, so that a new column's type fits every row of them.
            let whole_input = match sink.infers_columns_for(&batch) && self.job.input.can_restart()
            {
                true => Some(self.job.infer_from_all(&self.source.request.options).await?),
                false => None,
            };
            let Some(schema) = self.sink.evolved_schema(&batch, whole_input)? else {
                self.sink.report_decoder_notes();
                return Ok(batch);
            };
            if self.isolates_schema_changes() && self.sink.has_uncommitted_records() {
                self.commit().await?;
            } else {
                self.sink.evolve(schema).await?;
            }
        }
    }

    fn is_fenced(&self) -> bool {
        *self.source.is_fenced.borrow()
    }

    async fn commit_if_due(&mut self) -> Result<()> {
        if !self.clock.is_due() || self.is_in_transaction {
            return Ok(());
        }
        if self.sink.awaits_half() {
            self.clock.postpone();
        } else {
            self.commit().await?;
            self.clock.advance();
        }
        Ok(())
    }

    /// A fenced commit is dropped, and so is all that is queued behind it.
    async fn commit(&mut self) -> Result<()> {
        let outcome = self.sink.commit().await?;
        self.follow(outcome).await
    }

    async fn follow(&mut self, outcome: CommitOutcome) -> Result<()> {
        match outcome {
            CommitOutcome::Committed if self.job.can_replay() => {
                self.job.input.source.acknowledge(self.sink.committed_positions());
            }
            CommitOutcome::Committed | CommitOutcome::NothingToCommit => {}
            CommitOutcome::MustResume(why) => Box::pin(self.fence_source(&why)).await?,
        }
        Ok(())
    }

    /// Makes the source resume from the table's positions, and drops what it sends until then.
    async fn fence_source(&mut self, why: &Error) -> Result<()> {
        self.job.note(message![why.to_message(), "; reading on from the table's positions"]);
        self.job.input.metrics.fences.inc();
        self.source.is_fenced.send_replace(true);
        self.is_in_transaction = false;
        self.sink.discard_uncommitted().await
    }

    /// Commits for the last time, unless that would split a transaction.
    async fn commit_last(&mut self) -> Result<()> {
        if !self.is_in_transaction {
            self.commit().await?;
        }
        // No later commit will check that a stream's commits are still there.
        if self.job.is_stream() {
            Box::pin(self.sink.confirm_commits()).await?;
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        if self.is_in_transaction && !self.job.stop.is_cancelled() {
            return Err(open_transaction());
        }
        self.commit_last().await?;
        self.sink.unmatched().map_or(Ok(()), Err)?;
        Box::pin(self.sink.create_if_staged()).await?;
        self.sink.publish_time(true).await?;
        match self.sink.totals().blank_rows {
            0 => {}
            1 => self.job.note("skipped 1 blank row"),
            count => self.job.note(format!("skipped {count} blank rows")),
        }
        Ok(())
    }

    fn report_progress(&mut self) {
        if self.job.lane.is_some() {
            return;
        }
        let input = &self.job.input;
        let bytes = self.source.bytes_read.load(Ordering::Relaxed);
        input.metrics.bytes_read.inc_by(bytes - std::mem::replace(&mut self.counted_bytes, bytes));
        let rows = self.sink.totals().rows;
        self.job.emit(&Event::Progress { rows, bytes, total_bytes: input.capabilities.size });
    }
}
