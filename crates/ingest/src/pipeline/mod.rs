//! Moves pieces through the decoder and the writer, and commits on the clock.
//!
//! Decoding and encoding share the host's threads, and each fills the gaps that the other leaves.
//! Decoding goes on during a commit, up to its share of the memory, so a slow store slows the
//! source. Pieces are taken strictly in order, each with its positions, so a commit can fall
//! between any two of them that are not inside one file of a job.

mod commit;
mod feed;
mod grow;
mod held;
mod letters;
mod sift;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use calve_core::evolve::field_count;
use calve_core::positions::Advance;
use calve_core::{Error, ErrorKind, Result};
use calve_decode::Decoder;
use calve_table::{Context, Overwrite, Prepared, Table, Writer};
use feed::Pending;
use futures::FutureExt;
use letters::Letters;
pub(crate) use sift::Letter;
use sift::{Good, Plan, Sifted};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use crate::ledger::Ledger;
use crate::maintain::Upkeep;
use crate::messages::Step;
use crate::read::{CHUNK_BYTES, Piece, Reader, Shared};
use crate::{Event, Ingest, Report};

/// One pass over the sources.
struct Pipeline<'a> {
    job: &'a Ingest,
    /// The name under which positions are kept, if any are.
    name: Option<&'a str>,
    interval: Option<Duration>,
    context: &'a Context,
    shared: Arc<Shared>,
    table: &'a mut Table,
    writer: Writer,
    /// What `writer` and `plan` were made for.
    layout: grow::Layout,
    plan: watch::Sender<Arc<Plan>>,
    letters: Option<Letters>,
    /// Rows that the writer has not been given yet.
    waiting: Vec<Prepared>,
    /// The positions of all that was taken since the last commit.
    advance: Advance,
    ledger: Ledger,
    /// The rows and the deletes since then.
    changes: (u64, u64),
    overwrite: Option<Overwrite>,
    has_rows: bool,
    is_in_file: bool,
    is_evolving: bool,
    has_told_of_rollback: bool,
    first_field_count: usize,
    /// The rows and the skipped blank rows so far.
    counts: (u64, usize),
    report: Report,
    upkeep: Upkeep,
}

/// Loads all that `reader` has into `table`.
pub(crate) async fn run(
    job: &Ingest,
    context: &Context,
    table: &mut Table,
    reader: Reader,
    decoder: Decoder,
) -> Result<Report> {
    let (name, interval, writer) =
        (job.job_name(), job.interval(), job.writer(table, context.memory())?);
    let letters = match &job.dead_letters {
        Some(target) => Some(Letters::open(job, target, table, context).await?),
        None => None,
    };
    let plan = watch::Sender::new(Plan::new(job, table, &writer, decoder));
    let mut pipeline = Pipeline {
        job,
        name: name.as_deref(),
        interval,
        context,
        shared: reader.shared.clone(),
        writer,
        layout: grow::layout(table),
        plan: plan.clone(),
        letters,
        waiting: Vec::new(),
        advance: Advance::new(name.as_deref().unwrap_or_default()),
        ledger: Ledger::default(),
        changes: (0, 0),
        overwrite: job.overwrite(table),
        has_rows: false,
        is_in_file: false,
        is_evolving: false,
        has_told_of_rollback: false,
        first_field_count: field_count(table.schema()),
        counts: (0, 0),
        report: Report::default(),
        upkeep: Upkeep::default(),
        table,
    };
    pipeline.tell_of_earlier_overwrite()?;
    // The writer is given this many pieces at once. A stream's may be tiny, so more may wait.
    let window = (4 * context.host().parallelism())
        .min((context.memory() / 48) as usize / CHUNK_BYTES)
        .max(1);
    let (sender, receiver) = mpsc::channel(if interval.is_some() { 1024 } else { 2 * window });
    let result = tokio::select! {
        biased;
        result = pipeline.take_all(receiver, window) => result,
        never = feed::feed(context, reader, plan, sender).then(|()| std::future::pending()) => never,
    };
    pipeline.writer.abort().await;
    if let Some(letters) = &mut pipeline.letters {
        letters.reset().await?;
        letters.finish_upkeep(&job.stop).await;
    }
    if result.is_ok() {
        pipeline.upkeep.finish(pipeline.table, &job.stop).await;
    }
    result.map(|()| pipeline.report)
}

impl Pipeline<'_> {
    async fn take_all(&mut self, mut pending: mpsc::Receiver<Pending>, most: usize) -> Result<()> {
        let (mut due, total_bytes) =
            (self.interval.map(|interval| Instant::now() + interval), self.job.total_bytes());
        loop {
            let mut window = Vec::with_capacity(most);
            let received = match due.filter(|_| !self.is_in_file) {
                Some(due) => {
                    tokio::time::timeout_at(due, pending.recv_many(&mut window, most)).await.ok()
                }
                None => Some(pending.recv_many(&mut window, most).await),
            };
            self.job.check_not_stopped()?;
            if received == Some(0) {
                return self.finish().await;
            }
            for (sifting, _) in &mut window {
                let fault = match sifting.await {
                    Ok(sifted) => self.take(sifted).await?,
                    Err(error) => Some(error),
                };
                if let Some(fault) = fault {
                    // A stream keeps what came before the fault.
                    let keeps = self.interval.is_some() && !self.is_in_file;
                    return if keeps {
                        self.commit_last().await.and(Err(fault))
                    } else {
                        Err(fault)
                    };
                }
                self.commit_if_due(&mut due).await?;
            }
            self.flush().await?;
            self.commit_if_due(&mut due).await?;
            let bytes = self.shared.bytes.load(Ordering::Relaxed);
            self.job.metrics.bytes_read.store(bytes, Ordering::Relaxed);
            self.job.emit(&Event::Progress { rows: self.counts.0, bytes, total_bytes });
        }
    }

    async fn commit_if_due(&mut self, due: &mut Option<Instant>) -> Result<()> {
        if let Some((at, interval)) =
            due.zip(self.interval).filter(|(at, _)| *at <= Instant::now() && !self.is_in_file)
        {
            self.commit().await?;
            // After a commit that overran, the next batch still gets time to fill.
            *due = Some((at + interval).max(Instant::now() + interval / 2));
        }
        Ok(())
    }

    /// Takes the next piece. A fault in the input is given, not raised, since it ends the job
    /// without spoiling what came before.
    async fn take(&mut self, mut sifted: Sifted) -> Result<Option<Error>> {
        if let Piece::Sync { resumes, reply } = sifted.piece {
            let _ = reply.send(self.checkpoint(resumes).await?);
            return Ok(None);
        }
        loop {
            if self.shared.must_resume.load(Ordering::SeqCst) {
                return Ok(None);
            }
            sifted = match self.fit(sifted).await {
                Err(error) if error.kind() == ErrorKind::BadInput => return Ok(Some(error)),
                other => other?,
            };
            let fault = self.accept(&mut sifted).await?;
            if !self.is_evolving || self.interval.is_none() || self.job.can_replay() {
                return Ok(fault);
            }
            // This piece cannot be read again, so it is held until its schema has landed.
            let schema = self.table.metadata().schema().clone();
            match self.commit().await {
                Err(error)
                    if error.kind() == ErrorKind::Conflict
                        && *self.table.metadata().schema() != schema =>
                {
                    self.drop_uncommitted().await?
                }
                other => return other.map(|()| fault),
            }
        }
    }

    async fn accept(&mut self, sifted: &mut Sifted) -> Result<Option<Error>> {
        let Good { records, deletes, blank_rows, .. } = sifted.good;
        let (rows, mut stop_at) =
            (sifted.good.rows.iter().map(Prepared::rows).sum::<usize>(), None);
        if let Some(refusal) = sifted.refusal.take() {
            return Ok(Some(refusal));
        }
        match &mut self.letters {
            Some(letters) => match letters.judge(records, &sifted.letters) {
                Ok(()) => letters.write(&sifted.letters, self.table).await?,
                Err(too_many) => return Ok(Some(too_many)),
            },
            None => stop_at = sifted.letters.first(),
        }
        let added = (rows - deletes) as u64;
        self.changes = (self.changes.0 + added, self.changes.1 + deletes as u64);
        self.counts = (self.counts.0 + added, self.counts.1 + blank_rows);
        self.has_rows |= rows > 0 || !sifted.letters.is_empty();
        self.waiting.append(&mut sifted.good.rows);
        match &mut sifted.piece {
            Piece::Note(note) => self.job.emit(&Event::Note(note)),
            Piece::FileBegun => self.is_in_file = true,
            Piece::FileEnded(path, stamp) => {
                self.ledger.add(std::mem::take(path), *stamp);
                self.is_in_file = false;
            }
            Piece::Steps(steps) => self.step(std::mem::take(steps)).await?,
            Piece::Messages(messages) => {
                self.step(messages.steps(stop_at.map(|letter| letter.message))).await?
            }
            _ => {}
        }
        Ok(stop_at.map(|letter| {
            let advice = format!(
                "{} Pass --dead-letter TABLE to set such records aside.",
                letter.error.hint().unwrap_or_default()
            );
            letter.error.clone().with_hint(advice.trim_start())
        }))
    }

    async fn step(&mut self, steps: Vec<Step>) -> Result<()> {
        match steps
            .into_iter()
            .try_for_each(|step| self.advance.step(&step.key, step.from, Some(step.to)))
        {
            Ok(()) => Ok(()),
            Err(error) => self.rewind(&error).await,
        }
    }

    async fn flush(&mut self) -> Result<()> {
        self.writer.write_prepared(std::mem::take(&mut self.waiting)).await
    }

    async fn finish(&mut self) -> Result<()> {
        if !self.is_in_file {
            self.commit_last().await?;
        }
        if self.table.metadata_location().is_none() {
            self.job.create_empty(self.table).await?;
        }
        if let blank @ 1.. = self.counts.1 {
            self.job.emit(&Event::Note(&format!(
                "skipped {blank} blank {}",
                if blank == 1 { "row" } else { "rows" }
            )));
        }
        Ok(())
    }
}
