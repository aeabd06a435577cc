//! The queue of one table of a routed job, and what the tables share.
//!
//! The job puts *deliveries* in a lane, and [a job of the table's own](super::table_job) takes them.
//! A lane needs a *turn* in order to work, which bounds the memory of all lanes together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use calve_core::{Error, ErrorKind, Result};
use calve_table::{Context, MemoryPool, Reservation, Table, TableName};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, watch};

use super::offsets::TopicPositions;
use super::router::Router;
use super::spool::Records;
use crate::event_time::EventTimes;
use crate::metrics::TableMetrics;
use crate::{Checkpoint, Report, lock};

/// What a turn takes besides its records: a writer, a decoder and the table's metadata.
const TURN_KIB: u64 = 4 << 10;

/// What a table's job holds between its turns, and what it holds more for each snapshot, and for each
/// position or file of its ledger.
const RESIDENT_BYTES: u64 = 448 << 10;
const SNAPSHOT_BYTES: u64 = 4 << 10;
const POSITION_BYTES: u64 = 512;

/// Records for a table, and the positions that follow them.
pub(super) struct Delivery {
    /// It rises with each delivery to a lane.
    pub number: u64,
    /// It rises each time that the source resumes.
    pub generation: u64,
    /// The table's epoch according to the job table, when the source resumed.
    pub registered_epoch: Option<String>,
    pub records: Records,
    /// The job's positions in each of the records' topics.
    pub positions: BTreeMap<Arc<str>, Arc<TopicPositions>>,
}

/// What a lane tells the job.
pub(super) enum Outcome {
    Committed(Committed),
    /// The table may have lost records that the job counts as committed.
    Regressed(TableName),
    Failed(Error),
    /// The lane with this index has ended.
    Ended(usize),
}

/// Says that the table has the deliveries up to `number`.
pub(super) struct Committed {
    pub lane: usize,
    pub number: u64,
    pub generation: u64,
    /// It is `None` if the table keeps no positions of the job.
    pub epoch: Option<String>,
    pub topics: BTreeSet<String>,
    pub event_times: EventTimes,
}

/// What all the lanes of a job share.
pub(super) struct Shared {
    pub context: Context,
    pub router: Router,
    pub outcomes: mpsc::UnboundedSender<Outcome>,
    pub dead_letter_table: Option<Table>,
    /// Whether the job has ever gone back for one of its tables.
    pub has_rewound: AtomicBool,
    /// In an overwrite, the files that every table had when the source resumed.
    pub delivered_files: Mutex<BTreeSet<String>>,
    /// What all the tables' commits have done.
    pub report: Mutex<Report>,
    /// A permit stands for a KiB.
    turns: Arc<Semaphore>,
    /// The memory for the jobs that stay alive between turns.
    residents: MemoryPool,
    /// For a bounded load, how many tables are not yet ready to commit, or `None` if one has failed.
    pub unready: watch::Sender<Option<usize>>,
}

impl Shared {
    pub fn new(
        context: &Context,
        router: Router,
        outcomes: mpsc::UnboundedSender<Outcome>,
        dead_letter_table: Option<Table>,
    ) -> Self {
        Self {
            context: context.clone(),
            router,
            outcomes,
            dead_letter_table,
            has_rewound: false.into(),
            delivered_files: Mutex::default(),
            report: Mutex::default(),
            turns: Arc::new(Semaphore::new(2 * largest_turn_kib(context) as usize)),
            residents: context.pool().share(context.memory() / 4),
            unready: watch::Sender::new(Some(0)),
        }
    }

    pub fn send(&self, outcome: Outcome) {
        let _ = self.outcomes.send(outcome);
    }
}

/// The budget of one table's job.
pub(super) fn table_memory(context: &Context) -> u64 {
    context.memory() / 4
}

fn largest_turn_kib(context: &Context) -> u32 {
    (table_memory(context) / 2 / 1024).clamp(1, 1 << 30) as u32
}

pub(crate) struct Lane {
    pub(super) index: usize,
    pub(super) name: TableName,
    pub(super) metrics: Arc<TableMetrics>,
    pub(super) shared: Arc<Shared>,
    is_bounded: bool,
    state: Mutex<State>,
    has_changed: Notify,
}

#[derive(Default)]
struct State {
    /// The delivery that the table is taking, and all that has come since.
    current: Option<Arc<Delivery>>,
    next: Option<Delivery>,
    /// Deliveries of an earlier generation are no longer wanted.
    generation: u64,
    is_closed: bool,
    turn: Option<OwnedSemaphorePermit>,
    residence: Option<Reservation>,
    /// The table's epoch as the lane first saw it, and the generation in which it did.
    epoch: Option<(u64, String)>,
    has_been_ready: bool,
    commits: u64,
    /// How often the table's job has ended before the lane did.
    evictions: u64,
}

impl Lane {
    pub(super) fn new(
        index: usize,
        name: TableName,
        metrics: Arc<TableMetrics>,
        shared: Arc<Shared>,
        is_bounded: bool,
    ) -> Self {
        Self {
            index,
            name,
            metrics,
            shared,
            is_bounded,
            state: Mutex::default(),
            has_changed: Notify::new(),
        }
    }

    /// Queues `delivery`. It joins any that the table has not started on.
    pub(super) fn deliver(&self, mut delivery: Delivery) {
        let mut state = lock(&self.state);
        let Records { frame_count, bytes, .. } = delivery.records;
        self.metrics.add_waiting(frame_count, bytes, state.next.is_none());
        if let Some(mut earlier) = state.next.take() {
            earlier.records.append(delivery.records);
            earlier.positions.extend(delivery.positions);
            (delivery.records, delivery.positions) = (earlier.records, earlier.positions);
        }
        state.generation = delivery.generation;
        state.next = Some(delivery);
        self.has_changed.notify_one();
    }

    /// Drops what the table has not started on, since the source will send it again in `generation`.
    pub(super) fn restart(&self, generation: u64) {
        let mut state = lock(&self.state);
        state.generation = generation;
        if state.next.take().is_some() {
            self.metrics.drop_newest_waiting();
        }
    }

    /// Says that no more deliveries will come.
    pub(super) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.has_changed.notify_one();
    }

    /// Waits until there is a delivery. Returns false if none will come.
    pub(super) async fn wait(&self) -> bool {
        loop {
            {
                let mut state = lock(&self.state);
                let generation = state.generation;
                if state.current.take_if(|current| current.generation < generation).is_some() {
                    state.turn = None;
                    self.metrics.end_waiting(1);
                }
                if state.current.is_some() || state.next.is_some() {
                    return true;
                }
                if state.is_closed {
                    return false;
                }
            }
            self.has_changed.notified().await;
        }
    }

    /// Waits for a delivery and for a turn. The delivery stays the current one until it has
    /// [ended](Self::end_delivery).
    pub(super) async fn start_delivery(&self) -> Option<Arc<Delivery>> {
        while self.wait().await {
            let bytes = {
                let state = lock(&self.state);
                if state.current.is_some() {
                    return state.current.clone();
                }
                state.next.as_ref().map_or(0, |next| next.records.bytes)
            };
            let kib = (TURN_KIB + bytes / 512).min(largest_turn_kib(&self.shared.context).into());
            lock(&self.state).turn = None;
            let turn = self.shared.turns.clone().acquire_many_owned(kib as u32).await.ok();
            let mut state = lock(&self.state);
            if let Some(delivery) = state.next.take() {
                (state.current, state.turn) = (Some(Arc::new(delivery)), turn);
            }
        }
        None
    }

    /// Ends the current delivery, which the table has committed.
    pub(super) fn end_delivery(&self, epoch: Option<String>, event_times: EventTimes) {
        let Some(delivery) = self.drop_delivery() else { return };
        lock(&self.state).commits += 1;
        let topic = |id: &u32| self.shared.router.partition(*id).topic.to_string();
        let topics = delivery.records.partitions.iter().map(topic).collect();
        let Delivery { number, generation, .. } = *delivery;
        drop(delivery);
        let lane = self.index;
        self.shared.send(Outcome::Committed(Committed {
            lane,
            number,
            generation,
            epoch,
            topics,
            event_times,
        }));
    }

    /// How many deliveries have been committed.
    pub(super) fn commits(&self) -> u64 {
        lock(&self.state).commits
    }

    pub(super) fn drop_delivery(&self) -> Option<Arc<Delivery>> {
        lock(&self.state).current.take().inspect(|_| self.metrics.end_waiting(1))
    }

    /// Lets another lane have this one's turn. Returns whether it had one.
    pub(super) fn end_turn(&self) -> bool {
        lock(&self.state).turn.take().is_some()
    }

    pub(super) fn end_turn_unless_delivering(&self) {
        let mut state = lock(&self.state);
        if state.current.is_none() {
            state.turn = None;
        }
    }

    /// Whether `epoch` is the one under which the records before `delivery` were committed.
    pub(super) fn has_same_epoch(&self, delivery: &Delivery, epoch: Option<&str>) -> bool {
        let mut state = lock(&self.state);
        let seen = state.epoch.take().filter(|(generation, _)| *generation == delivery.generation);
        let expected = seen.map(|(_, epoch)| epoch).or_else(|| delivery.registered_epoch.clone());
        let expected = expected.or_else(|| epoch.map(str::to_owned));
        state.epoch = expected.clone().map(|epoch| (delivery.generation, epoch));
        expected.as_deref() == epoch
    }

    /// Reserves the memory for the table's job to stay alive until its next turn, if there is room.
    pub(super) fn try_to_stay(&self, table: &Checkpoint) -> bool {
        let bytes = RESIDENT_BYTES
            + SNAPSHOT_BYTES * table.snapshot_count as u64
            + POSITION_BYTES * (table.positions.len() + table.files.len()) as u64;
        let (pool, mut state) = (&self.shared.residents, lock(&self.state));
        let mut residence = state.residence.take().unwrap_or_else(|| pool.reservation());
        if pool.reserved() - residence.bytes() + bytes <= self.shared.context.memory() / 4 {
            residence.resize(bytes);
            state.residence = Some(residence);
        }
        state.residence.is_some()
    }

    /// Call this when the table's job has ended.
    pub(super) fn leave(&self) {
        let mut state = lock(&self.state);
        (state.residence, state.evictions) = (None, state.evictions + 1);
    }

    /// A round of maintenance reads all of a table's manifests, so a job that ends after every turn
    /// runs one only now and then.
    pub fn ends_with_maintenance(&self) -> bool {
        let state = lock(&self.state);
        state.is_closed || state.evictions.is_multiple_of(8)
    }

    /// See [`Router::check_key`].
    pub fn check_key(&self, table: &Table) -> Result<()> {
        self.shared.router.check_key(table.schema())
    }

    pub fn dead_letter_table(&self) -> Option<Table> {
        self.shared.dead_letter_table.clone()
    }

    /// Whether the table may be sent records that it has rejected before.
    pub fn may_repeat(&self) -> bool {
        self.shared.has_rewound.load(Ordering::Relaxed)
    }

    /// Says that the table of a bounded load needs nothing more before the commits, once.
    pub(super) fn set_ready(&self) {
        if self.is_bounded && !std::mem::replace(&mut lock(&self.state).has_been_ready, true) {
            self.shared.unready.send_modify(|count| *count = count.map(|count| count - 1));
        }
    }

    /// In a bounded load, waits until every table has written its files, so that a bad record in one
    /// leaves them all as they were.
    pub async fn wait_for_all_tables(&self) -> Result<()> {
        if !self.is_bounded {
            return Ok(());
        }
        self.end_turn();
        self.set_ready();
        let mut unready = self.shared.unready.subscribe();
        let is_ready = unready
            .wait_for(|count| count.is_none_or(|count| count == 0))
            .await
            .is_ok_and(|it| it.is_some());
        if !is_ready {
            return Err(Error::new(ErrorKind::Interrupted, "another table of the load has failed"));
        }
        let kib = TURN_KIB.min(largest_turn_kib(&self.shared.context).into()) as u32;
        let turn = self.shared.turns.clone().acquire_many_owned(kib).await.ok();
        lock(&self.state).turn = turn;
        Ok(())
    }
}
