//! The loop of a routed job: it spools the source's records by table, hands them to the tables in
//! *rounds*, and moves the floor past each round whose tables have all committed.
//!
//! The source is read on while the tables commit. A table that fails holds back only the floor, until
//! the spool is full.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use calve_core::{Error, ErrorKind, Result, message};
use tokio::sync::{mpsc, watch};

use super::floor::Floor;
use super::intake::Step;
use super::lane::{Outcome, Shared};
use super::lanes::Lanes;
use super::round::Round;
use super::router::Routed;
use super::spool::{Spool, SpooledInput};
use crate::batch::{Payload, topic_of};
use crate::driver::clock::CommitClock;
use crate::driver::pass::open_transaction;
use crate::job::Job;
use crate::sink::ShareWindow;
use crate::source::{SourceEvent, SourceLink};
use crate::{Event, Report, event_time, lock};

/// While the floor is held back, later rounds are joined into the last of this many.
const MAX_ROUNDS: usize = 4;

/// How often the job looks for failing tables, while it waits for any.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// How long a source that asks for a commit is kept waiting for a table that fails.
const MAX_WAIT_FOR_FAILING: Duration = Duration::from_secs(10);

pub(super) struct RoutedPass<'a> {
    pub job: &'a Job,
    pub source: Arc<SourceLink>,
    pub shared: Arc<Shared>,
    pub outcomes: mpsc::UnboundedReceiver<Outcome>,
    pub floor: Floor<'a>,
    pub lanes: Lanes<'a>,
    /// Tells the audit of the floor.
    pub audited: watch::Sender<calve_core::positions::JobPositions>,
    pub state: State<'a>,
}

pub(super) struct State<'a> {
    spool: Spool,
    clock: CommitClock<'a>,
    open: Round,
    /// The rounds that the floor has yet to pass, oldest first.
    rounds: VecDeque<Round>,
    is_in_transaction: bool,
    /// The inputs of the file that is being read.
    file_inputs: Vec<Arc<SpooledInput>>,
    share: ShareWindow,
    /// The first failure of a table.
    failure: Option<Error>,
    ended_lanes: BTreeSet<usize>,
    checked_at: Duration,
    record_count: u64,
    counted_bytes: u64,
    maintained_dead_letters: u64,
}

impl<'a> State<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self {
            spool: Spool::new(job.context()),
            clock: CommitClock::start(job),
            open: Round::default(),
            rounds: VecDeque::new(),
            is_in_transaction: false,
            file_inputs: Vec::new(),
            share: ShareWindow::default(),
            failure: None,
            ended_lanes: BTreeSet::new(),
            checked_at: Duration::ZERO,
            record_count: 0,
            counted_bytes: 0,
            maintained_dead_letters: 0,
        }
    }
}

impl RoutedPass<'_> {
    pub async fn run(mut self, steps: mpsc::Receiver<Step>) -> Result<Report> {
        let result = Box::pin(self.take_steps(steps)).await;
        self.end_lanes().await;
        let mut report = Box::pin(self.floor.close()).await;
        report.add(&lock(&self.shared.report));
        self.state.failure.map_or(result, Err).map(|()| report)
    }

    async fn take_steps(&mut self, mut steps: mpsc::Receiver<Step>) -> Result<()> {
        while self.state.failure.is_none() {
            let (job, state) = (self.job, &self.state);
            let may_wait = job.is_stream() && !state.is_in_transaction && !job.stop.is_cancelled();
            let has_room = !may_wait || !self.is_full();
            let step = tokio::select! {
                biased;
                Some(outcome) = self.outcomes.recv() => Some(self.take_outcome(outcome).await?).and(None),
                step = steps.recv(), if has_room => Some(step),
                () = state.clock.wait(), if !state.is_in_transaction => None,
                () = job.context().host().sleep(CHECK_INTERVAL), if !state.rounds.is_empty() || !has_room => None,
            };
            job.check_not_stopped()?;
            let failure = match step {
                Some(None) => return self.finish().await,
                Some(Some(Step::Batch(routed, input, _reservation))) => {
                    routed.await.and_then(|routed| self.take_batch(routed, input)).err()
                }
                Some(Some(Step::Event(event))) => self.take_event(event).await.map(|()| None)?,
                Some(Some(Step::Failed(error))) => Some(error),
                None => None,
            };
            if let Some(failure) = failure {
                // A stream keeps what came before the failure.
                if job.is_stream() {
                    self.commit_all().await?;
                }
                return Err(failure);
            }
            if self.state.failure.is_some() {
                break;
            }
            self.set_rejected_aside().await?;
            let is_due = self.state.clock.is_due();
            if job.is_stream()
                && !self.state.is_in_transaction
                && (is_due || self.state.spool.has_enough() || self.is_full())
            {
                self.cut()?;
                if is_due {
                    self.state.clock.advance();
                }
            }
            self.move_floor().await?;
        }
        Ok(())
    }

    /// Writes the open round's records that have no table, once they take much memory. The floor's next
    /// commit takes all that was written, so no earlier round may be waiting.
    async fn set_rejected_aside(&mut self) -> Result<()> {
        let open = &mut self.state.open;
        if self.state.rounds.is_empty()
            && open.rejected_bytes as u64 > self.job.context().memory() / 32
        {
            self.floor.set_aside(&std::mem::take(&mut open.rejected)).await?;
            (open.rejected_bytes, open.has_set_aside) = (0, true);
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        let rounds = self.state.rounds.iter().chain([&self.state.open]);
        let rejected_bytes: usize = rounds.map(|round| round.rejected_bytes).sum();
        self.state.spool.is_full() || rejected_bytes as u64 > self.job.context().memory() / 8
    }

    fn is_fenced(&self) -> bool {
        *self.source.is_fenced.borrow()
    }

    fn take_batch(&mut self, mut routed: Routed, input: Option<Arc<SpooledInput>>) -> Result<()> {
        if self.is_fenced() {
            return Ok(());
        }
        let (job, state) = (self.job, &mut self.state);
        let mut bad_input = None;
        match &job.spec.sink.table().dead_letters {
            Some(letters) => state.share.check(
                letters.max_rejected_share,
                routed.record_count,
                &routed.rejected,
            )?,
            None => bad_input = routed.rejected.first().map(|record| record.to_bad_input()),
        }
        // Records must not commit without the positions that follow them.
        let Some(positions) = routed.positions(&self.shared.router) else {
            return bad_input.map_or(Ok(()), Err);
        };
        if let Payload::Messages(messages) = &routed.raw.payload {
            messages.check_follows(&self.lanes.read)?;
        }
        // Every table is found first, so that one too many leaves the whole batch out.
        routed.routes.iter().try_for_each(|route| self.lanes.of_route(*route).map(drop))?;
        let added = routed.for_each_frame(&self.shared.router, |frame| {
            state.spool.add(self.lanes.of_route(frame.route)?, frame, input.as_ref())
        });
        // The spool has then lost records, so nothing more may be committed.
        state.failure = added.and_then(|()| state.spool.settle()).err();
        if state.is_in_transaction {
            state.file_inputs.extend(input);
            state.file_inputs.dedup_by_key(|input| input.id);
        }
        for (key, value) in positions.into_iter().filter(|_| job.can_replay()) {
            let is_new = self.lanes.read.insert(key.clone(), value.clone()).is_none();
            if is_new && topic_of(&key).is_some() && matches!(routed.raw.payload, Payload::Empty) {
                state.open.starts.insert(key.clone(), value.clone());
                state.open.mark = None;
            }
            self.lanes.moved.insert(key.clone());
            state.open.positions.insert(key, value);
        }
        if bad_input.is_none() {
            state.open.rejected_bytes +=
                routed.rejected.iter().map(|it| it.bytes.len() + 512).sum::<usize>();
            state.open.rejected.append(&mut routed.rejected);
        }
        state.record_count += routed.record_count as u64;
        let (rows, bytes) = (state.record_count, self.source.bytes_read.load(Ordering::Relaxed));
        job.input
            .metrics
            .bytes_read
            .inc_by(bytes - std::mem::replace(&mut state.counted_bytes, bytes));
        job.emit(&Event::Progress { rows, bytes, total_bytes: job.input.capabilities.size });
        bad_input.map_or(Ok(()), Err)
    }

    async fn take_event(&mut self, event: SourceEvent) -> Result<()> {
        match event {
            SourceEvent::Commit { resumes, reply } => {
                if self.state.is_in_transaction {
                    return Err(open_transaction());
                }
                self.commit_all().await?;
                if self.state.failure.is_some() {
                    return Ok(());
                }
                let checkpoint = Box::pin(self.floor.checkpoint(resumes)).await?;
                if resumes {
                    self.lanes.resume(&checkpoint.positions, self.floor.has_rewound())?;
                    if self.source.request.is_replacement {
                        *lock(&self.shared.delivered_files) =
                            checkpoint.files.keys().cloned().collect();
                    }
                    self.source.is_fenced.send_replace(false);
                }
                self.audited.send_replace(checkpoint.positions.clone());
                self.job.input.source.acknowledge(&checkpoint.positions);
                let _ = reply.send(checkpoint);
            }
            _ if self.is_fenced() => {}
            SourceEvent::Note(note) => self.job.note(note),
            SourceEvent::BeginTransaction => self.state.is_in_transaction = true,
            SourceEvent::EndTransaction => {
                self.state.is_in_transaction = false;
                self.state.file_inputs.clear();
            }
            SourceEvent::FileLoaded(path, version) => {
                for input in self.state.file_inputs.drain(..) {
                    input.file.get_or_init(|| (path.clone(), version));
                }
                self.state.open.files.push((path, version));
            }
            SourceEvent::Mark(mark) => {
                self.state.open.mark = Some(mark);
                if self.job.is_stream()
                    && !self.state.is_in_transaction
                    && !self.state.open.has_progress()
                {
                    self.cut()?;
                }
            }
            SourceEvent::Batch(_) => return Err(Error::internal("a batch was not routed")),
        }
        Ok(())
    }

    async fn take_outcome(&mut self, outcome: Outcome) -> Result<()> {
        match outcome {
            Outcome::Committed(mut commit) => {
                if !self.lanes.note_commit(&mut commit) {
                    return Ok(());
                }
                let mut last = None;
                for round in &mut self.state.rounds {
                    let Some(number) = round.waits_for.get(&commit.lane).copied() else { continue };
                    if number <= commit.number {
                        round.waits_for.remove(&commit.lane);
                    }
                    last = Some(round);
                    if number >= commit.number {
                        break;
                    }
                }
                last.into_iter().for_each(|round| {
                    event_time::merge(
                        &mut round.event_times,
                        std::mem::take(&mut commit.event_times),
                    )
                });
            }
            Outcome::Regressed(name) => {
                let why = Error::new(
                    ErrorKind::Fenced,
                    format!("table {name} has been rolled back or dropped"),
                );
                self.floor.suspect(name);
                self.fence_source(&why).await?;
            }
            Outcome::Failed(error) => _ = self.state.failure.get_or_insert(error),
            Outcome::Ended(lane) => _ = self.state.ended_lanes.insert(lane),
        }
        Ok(())
    }

    /// Ends the open round, and gives the tables their records.
    fn cut(&mut self) -> Result<()> {
        let state = &mut self.state;
        let mut round = std::mem::take(&mut state.open);
        round.waits_for = self.lanes.deliver(state.spool.cut()?);
        let is_joined = state.rounds.len() >= MAX_ROUNDS || round.waits_for.is_empty();
        match state.rounds.back_mut().filter(|_| is_joined) {
            Some(last) => last.append(round),
            None if round.has_progress() || round.mark.is_some() || !round.waits_for.is_empty() => {
                state.rounds.push_back(round);
            }
            None => {}
        }
        Ok(())
    }

    /// Moves the floor past the rounds whose tables have all committed.
    async fn move_floor(&mut self) -> Result<()> {
        let now = self.job.input.now();
        if now >= self.state.checked_at + CHECK_INTERVAL {
            self.lanes.set_failing_aside(&mut self.state.spool);
            self.state.checked_at = now;
        }
        let rounds = &mut self.state.rounds;
        let ready = std::iter::from_fn(|| rounds.pop_front_if(|round| round.waits_for.is_empty()));
        let Some(round) = ready.reduce(|mut all, later| {
            all.append(later);
            all
        }) else {
            return Ok(());
        };
        match self.floor.pass(round, &self.lanes.take_unregistered()).await {
            Err(why) if why.kind() == ErrorKind::Fenced && self.job.can_replay() => {
                return self.fence_source(&why).await;
            }
            other => other?,
        }
        self.audited.send_replace(self.floor.positions().clone());
        self.job.input.source.acknowledge(self.floor.positions());
        let dead_letters = lock(&self.shared.report).dead_letters;
        if std::mem::replace(&mut self.state.maintained_dead_letters, dead_letters) < dead_letters {
            self.floor.maintain_dead_letters().await?;
        }
        Ok(())
    }

    /// Has the tables commit all that was read, and moves the floor past it, unless that would split a
    /// transaction. What a failing table holds back is read again instead, where it can be.
    async fn commit_all(&mut self) -> Result<()> {
        if self.state.is_in_transaction || self.state.failure.is_some() {
            return Ok(());
        }
        self.cut()?;
        self.move_floor().await?;
        while !self.state.rounds.is_empty() && self.state.failure.is_none() {
            let mut waited_for = self.state.rounds.iter().flat_map(|round| round.waits_for.keys());
            let first = waited_for.clone().next().copied();
            let is_stuck =
                waited_for.all(|lane| self.lanes.has_failed_for(*lane, MAX_WAIT_FOR_FAILING));
            if let Some(lane) = first.filter(|_| is_stuck && self.job.can_replay()) {
                let why = Error::io(format!("table {} takes no commits", self.lanes.name(lane)));
                return self.fence_source(&why).await;
            }
            self.wait_for_lanes().await?;
            self.move_floor().await?;
        }
        Ok(())
    }

    async fn wait_for_lanes(&mut self) -> Result<()> {
        tokio::select! {
            biased;
            Some(outcome) = self.outcomes.recv() => self.take_outcome(outcome).await,
            () = self.job.context().host().sleep(CHECK_INTERVAL) => Ok(()),
        }
    }

    /// Makes the source resume from the floor, and drops what it sends until then.
    async fn fence_source(&mut self, why: &Error) -> Result<()> {
        if self.source.is_fenced.send_replace(true) {
            return Ok(());
        }
        self.job.note(message![why.to_message(), "; reading on from the job table's positions"]);
        self.job.input.metrics.fences.inc();
        let state = &mut self.state;
        (state.open, state.is_in_transaction) = (Round::default(), false);
        state.file_inputs.clear();
        state.rounds.clear();
        state.spool.clear();
        self.lanes.abandon_deliveries();
        Box::pin(self.floor.discard()).await
    }

    async fn finish(&mut self) -> Result<()> {
        if self.state.is_in_transaction && !self.job.stop.is_cancelled() {
            return Err(open_transaction());
        }
        self.commit_all().await?;
        if self.state.failure.is_some() {
            return Ok(());
        }
        match self.floor.publish_time(true).await {
            Err(error) if error.kind() == ErrorKind::Fenced => Ok(()),
            other => other,
        }
    }

    /// Lets the tables finish what they were given, and their maintenance. One that fails is left, if
    /// its records can be read again.
    async fn end_lanes(&mut self) {
        let all = self.lanes.close();
        loop {
            self.lanes.set_failing_aside(&mut self.state.spool);
            let is_left = |lane| {
                self.job.can_replay() && self.lanes.has_failed_for(lane, MAX_WAIT_FOR_FAILING)
            };
            if all.clone().all(|lane| self.state.ended_lanes.contains(&lane) || is_left(lane)) {
                return;
            }
            // The lanes that end at once are counted together.
            let _ = self.wait_for_lanes().await;
            while let Ok(outcome) = self.outcomes.try_recv() {
                let _ = self.take_outcome(outcome).await;
            }
        }
    }
}
