//! A lane as the source of its table's job.
//!
//! The source of a routed job resumes from the floor, so a table may have some of a delivery already.
//! Those records are skipped here, by the table's own positions.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use calve_core::Result;
use calve_table::TableName;
use futures::{StreamExt, TryStreamExt};

use super::batches::Selection;
use super::lane::{Delivery, Lane, Outcome};
use super::offsets;
use super::registry::{JOB_TABLE_KEY, job_table_position};
use super::spool::SpooledInput;
use crate::batch::CHUNK_BYTES;
use crate::event_time::EventTimes;
use crate::source::folder::changed_file;
use crate::source::{Purpose, SourceEvent};
use crate::{Capabilities, Checkpoint, Extent, OnChanged, RawBatch, Source, SourceSender, lock};

/// A table's job ends when it has had nothing to do for this long, which makes room for another.
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);

pub(super) struct LaneSource {
    lane: Arc<Lane>,
    job_table: String,
    on_changed: OnChanged,
    event_times: Arc<Mutex<EventTimes>>,
    /// The routing values that the table is for, unless it takes any.
    owner: Mutex<Option<Arc<str>>>,
}

/// The table's epoch, if it keeps positions of the job.
fn epoch(checkpoint: &Checkpoint) -> Option<&str> {
    checkpoint.positions.contains_key(JOB_TABLE_KEY).then_some(&checkpoint.epoch)
}

impl LaneSource {
    pub fn new(
        lane: &Arc<Lane>,
        job_table: &TableName,
        on_changed: OnChanged,
        event_times: Arc<Mutex<EventTimes>>,
    ) -> Self {
        Self {
            lane: lane.clone(),
            job_table: job_table_position(job_table),
            on_changed,
            event_times,
            owner: Mutex::default(),
        }
    }

    pub fn set_owner(&self, owner: Option<Arc<str>>) {
        *lock(&self.owner) = owner;
    }

    /// Whether the table still has all that was committed before `delivery`. If not, tells the job.
    fn is_whole(&self, delivery: &Delivery, checkpoint: &Checkpoint) -> bool {
        let is_whole = self.lane.has_same_epoch(delivery, epoch(checkpoint));
        if !is_whole {
            self.lane.drop_delivery();
            self.lane.shared.send(Outcome::Regressed(self.lane.name.clone()));
        }
        is_whole
    }

    /// Sends what the table lacks of `delivery` and the positions that follow it, and notes in `held`
    /// what the table will then have.
    async fn send_with_positions(
        &self,
        delivery: &Arc<Delivery>,
        held: &mut Checkpoint,
        sender: &SourceSender,
    ) -> Result<()> {
        let mut opening = vec![(JOB_TABLE_KEY.to_owned(), self.job_table.clone())];
        for (topic, positions) in &delivery.positions {
            if !held.positions.contains_key(&format!("{topic}/id"))
                || delivery.registered_epoch.is_none()
            {
                offsets::check_earlier_loads(sender.job_name(), topic, positions, held)?;
            }
            opening.extend(offsets::before_records(topic, positions, &held.positions));
        }
        set_positions(opening, held, sender).await?;
        let mut epochs = Vec::new();
        for positions in delivery.positions.values() {
            epochs.extend(offsets::leader_epochs(sender.job_name(), positions, &held.positions)?);
        }
        if epochs.iter().any(|(key, epoch)| held.positions.get(key) != Some(epoch)) {
            set_positions(epochs, held, sender).await?;
        }
        self.send_records(delivery, held, sender).await?;
        let topics = delivery.positions.values();
        let closing = topics.flat_map(|it| offsets::after_records(it, &held.positions)).collect();
        set_positions(closing, held, sender).await
    }

    async fn send_records(
        &self,
        delivery: &Arc<Delivery>,
        held: &mut Checkpoint,
        sender: &SourceSender,
    ) -> Result<()> {
        let (link, router) = (&sender.link, &self.lane.shared.router);
        let keeps_ledger =
            link.input.capabilities.can_replay && link.request.purpose == Purpose::Load;
        let mut held_inputs = BTreeSet::new();
        for input in delivery.records.inputs.values() {
            let Some((path, version)) = input.file.get() else { continue };
            // An overwrite reads such a file in order to repeat its delivery.
            if lock(&self.lane.shared.delivered_files).contains(path) {
                continue;
            }
            match (held.files.get(path).map(|loaded| loaded.version == *version), self.on_changed) {
                (None, _) | (Some(false), OnChanged::Reload) => {}
                (Some(false), OnChanged::Fail) => return Err(changed_file(path)),
                (Some(true), _) | (_, OnChanged::Skip) => _ = held_inputs.insert(input.id),
            }
        }
        let owner = lock(&self.owner).clone();
        let selection =
            Arc::new(Selection::new(delivery, router, &held.positions, held_inputs, owner, link));

        let mut groups = Vec::<(std::ops::Range<usize>, usize)>::new();
        for (at, piece) in delivery.records.pieces.iter().enumerate() {
            match groups.last_mut().filter(|(_, bytes)| bytes + piece.len() <= CHUNK_BYTES) {
                Some((pieces, bytes)) => (pieces.end, *bytes) = (at + 1, *bytes + piece.len()),
                None => groups.push((at..at + 1, piece.len())),
            }
        }
        let context = link.input.context.clone();
        let rebuild = move |(pieces, _)| {
            let selection = selection.clone();
            context.run(move || selection.batches(pieces))
        };
        let mut groups = futures::stream::iter(groups).map(rebuild).buffered(2);
        let mut open_file = None::<Arc<SpooledInput>>;
        while let Some(batches) = groups.try_next().await? {
            for (input, batch) in batches {
                let file = input.filter(|input| keeps_ledger && input.file.get().is_some());
                if file.as_ref().map(|it| it.file.get())
                    != open_file.as_ref().map(|it| it.file.get())
                {
                    end_file(std::mem::replace(&mut open_file, file), held, sender).await?;
                    sender.begin_transaction().await?;
                }
                sender.send(batch).await?;
            }
        }
        end_file(open_file, held, sender).await
    }
}

async fn set_positions(
    positions: Vec<(String, String)>,
    held: &mut Checkpoint,
    sender: &SourceSender,
) -> Result<()> {
    held.positions.extend(positions.iter().cloned());
    sender.send(RawBatch { positions, ..RawBatch::default() }).await
}

async fn end_file(
    input: Option<Arc<SpooledInput>>,
    held: &mut Checkpoint,
    sender: &SourceSender,
) -> Result<()> {
    let Some((path, version)) = input.and_then(|input| input.file.get().cloned()) else {
        return Ok(());
    };
    held.files.insert(path.clone(), version.loaded_at(0));
    sender.send_event(SourceEvent::FileLoaded(path, version)).await?;
    sender.end_transaction().await
}

#[async_trait]
impl Source for LaneSource {
    fn name(&self) -> String {
        format!("routed by {}", self.job_table)
    }

    /// The table's job takes its capabilities from the routed job's source instead.
    fn capabilities(&self) -> Capabilities {
        Capabilities::messages(Extent::Unbounded)
    }

    async fn read(&self, from: &Checkpoint, sender: &SourceSender) -> Result<()> {
        let (lane, input) = (&self.lane, &sender.link.input);
        let (mut held, mut generation) = (from.clone(), None);
        while let Some(delivery) = lane.start_delivery().await {
            if sender.link.request.purpose != Purpose::Load
                || !(input.is_stream() || input.capabilities.can_replay)
            {
                return self.send_records(&delivery, &mut held, sender).await;
            }
            if input.capabilities.can_replay {
                if generation
                    .replace(delivery.generation)
                    .is_some_and(|it| it != delivery.generation)
                {
                    held = sender.request_commit(true).await?;
                }
                if !self.is_whole(&delivery, &held) {
                    return Ok(());
                }
                self.send_with_positions(&delivery, &mut held, sender).await?;
            } else {
                self.send_records(&delivery, &mut held, sender).await?;
            }
            let committed = sender.commit().await?;
            if input.capabilities.can_replay && !self.is_whole(&delivery, &committed) {
                return Ok(());
            }
            drop(delivery);
            (held.epoch, held.snapshot_count) = (committed.epoch.clone(), committed.snapshot_count);
            let event_times = std::mem::take(&mut *lock(&self.event_times));
            lane.end_delivery(epoch(&committed).map(str::to_owned), event_times);
            if !input.is_stream() || !lane.try_to_stay(&held) {
                return Ok(());
            }
            lane.end_turn();
            tokio::select! {
                biased;
                _ = lane.wait() => {}
                () = sender.sleep(MAX_IDLE_TIME) => return Ok(()),
            }
        }
        Ok(())
    }
}
