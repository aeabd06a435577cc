//! The lanes of a routed job, and the job's side of their deliveries.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use calve_core::Result;
use calve_core::positions::JobPositions;
use calve_table::TableName;

use super::lane::{Committed, Delivery, Lane, Shared};
use super::offsets::TopicPositions;
use super::registry::{self, Registration, Registry};
use super::router::too_many_tables;
use super::spool::{Records, Spool};
use super::table_job;
use crate::RoutedSpec;
use crate::job::Job;
use crate::sink::Background;

/// How many failing tables may go on trying without a turn, which is outside the memory for turns.
const MAX_TABLES_WITHOUT_TURN: usize = 32;

struct Entry {
    lane: Arc<Lane>,
    delivered: u64,
    /// Since when the table's commits have been failing.
    failing_since: Option<Duration>,
    has_lost_turn: bool,
}

pub(super) struct Lanes<'a> {
    job: &'a Job,
    routed: &'a RoutedSpec,
    background: Background,
    shared: Arc<Shared>,
    entries: Vec<Entry>,
    by_name: BTreeMap<TableName, usize>,
    by_route: Vec<Option<usize>>,
    /// The tables that the job has had, in this run or before.
    known: BTreeSet<TableName>,
    /// It rises each time that the source resumes.
    generation: u64,
    /// What the job table had when the source resumed.
    registered: Registry,
    /// The tables that have committed since the floor last moved.
    unregistered: Registry,
    /// The positions after all that has been read, and the keys that have moved since the resumption.
    pub read: JobPositions,
    pub moved: BTreeSet<String>,
}

impl<'a> Lanes<'a> {
    pub fn new(
        job: &'a Job,
        routed: &'a RoutedSpec,
        background: &Background,
        shared: &Arc<Shared>,
    ) -> Self {
        Self {
            job,
            routed,
            background: background.clone(),
            shared: shared.clone(),
            entries: Vec::new(),
            by_name: BTreeMap::new(),
            by_route: Vec::new(),
            known: BTreeSet::new(),
            generation: 0,
            registered: Registry::new(),
            unregistered: Registry::new(),
            read: JobPositions::new(),
            moved: BTreeSet::new(),
        }
    }

    /// The index of the lane that `route` leads to. A table's first record starts its lane.
    #[inline]
    pub fn of_route(&mut self, route: u32) -> Result<usize> {
        match self.by_route.get(route as usize) {
            Some(Some(index)) => Ok(*index),
            _ => self.add_route(route),
        }
    }

    #[cold]
    fn add_route(&mut self, route: u32) -> Result<usize> {
        let name = self.shared.router.route(route).table.clone();
        if !self.known.contains(&name) && self.known.len() >= self.routed.max_tables {
            return Err(too_many_tables(self.routed.max_tables, &name));
        }
        self.known.insert(name.clone());
        let index = *self.by_name.entry(name.clone()).or_insert(self.entries.len());
        if index == self.entries.len() {
            let metrics = self.job.input.metrics.table(&name.to_string());
            let lane = Arc::new(Lane::new(
                index,
                name,
                metrics,
                self.shared.clone(),
                !self.job.is_stream(),
            ));
            let (job, source) = table_job::new(self.job, self.routed, &lane);
            self.background.spawn(self.job.context(), table_job::run(job, source, lane.clone()));
            self.entries.push(Entry {
                lane,
                delivered: 0,
                failing_since: None,
                has_lost_turn: false,
            });
        }
        self.by_route.resize(self.by_route.len().max(route as usize + 1), None);
        self.by_route[route as usize] = Some(index);
        Ok(index)
    }

    /// Gives each table its records. Returns the number of each lane's delivery.
    pub fn deliver(&mut self, tables: Vec<(usize, Records)>) -> BTreeMap<usize, u64> {
        if !self.job.is_stream() {
            let is_first = |(index, _): &&(usize, Records)| self.entries[*index].delivered == 0;
            let count = tables.iter().filter(is_first).count();
            self.shared.unready.send_modify(|unready| *unready = unready.map(|it| it + count));
        }
        let of_topic = |topic: &str| {
            // The character after a slash is a zero.
            let all = self.read.range(format!("{topic}/")..format!("{topic}0"));
            Arc::new(
                all.map(|(key, it)| (key.clone(), (it.clone(), self.moved.contains(key))))
                    .collect(),
            )
        };
        let mut by_topic = BTreeMap::<Arc<str>, Arc<TopicPositions>>::new();
        let deliver = |(index, records): (usize, Records)| {
            let topics =
                records.partitions.iter().map(|id| self.shared.router.partition(*id).topic);
            let mut positions = BTreeMap::new();
            for topic in BTreeSet::from_iter(topics) {
                let shared = by_topic.entry(topic.clone()).or_insert_with(|| of_topic(&topic));
                positions.insert(topic, shared.clone());
            }
            let entry = &mut self.entries[index];
            entry.delivered += 1;
            let registered_epoch = self.registered.get(&entry.lane.name).map(|it| it.epoch.clone());
            let (number, generation) = (entry.delivered, self.generation);
            entry.lane.deliver(Delivery {
                number,
                generation,
                registered_epoch,
                records,
                positions,
            });
            (index, number)
        };
        tables.into_iter().map(deliver).collect()
    }

    /// Notes a table's commit. Returns false if it is from before the source last resumed.
    pub fn note_commit(&mut self, commit: &mut Committed) -> bool {
        let is_current = commit.generation == self.generation;
        if let Some(epoch) = commit.epoch.take().filter(|_| is_current) {
            let name = self.entries[commit.lane].lane.name.clone();
            let entry = self
                .unregistered
                .entry(name)
                .or_insert(Registration { epoch, topics: BTreeSet::new() });
            entry.topics.append(&mut commit.topics);
        }
        is_current
    }

    /// The tables that have committed since this was last called.
    pub fn take_unregistered(&mut self) -> Registry {
        std::mem::take(&mut self.unregistered)
    }

    /// Drops the deliveries that no table has started on.
    pub fn abandon_deliveries(&mut self) {
        self.generation += 1;
        self.unregistered.clear();
        self.entries.iter().for_each(|entry| entry.lane.restart(self.generation));
    }

    /// Expects the source to go on from the `floor`.
    pub fn resume(&mut self, floor: &JobPositions, has_rewound: bool) -> Result<()> {
        self.abandon_deliveries();
        self.registered = registry::parse(floor)?;
        self.known.extend(self.registered.keys().cloned());
        (self.read, self.moved) = (floor.clone(), BTreeSet::new());
        self.shared.has_rewound.store(has_rewound, Ordering::Relaxed);
        Ok(())
    }

    /// Finds the tables whose commits are failing, and keeps them from holding the others up.
    pub fn set_failing_aside(&mut self, spool: &mut Spool) {
        let now = self.job.input.now();
        let mut without_turn = self.entries.iter().filter(|entry| entry.has_lost_turn).count();
        let context = self.job.context();
        for (index, entry) in self.entries.iter_mut().enumerate() {
            let is_failing = entry.lane.metrics.outage().is_some();
            entry.failing_since = is_failing.then(|| entry.failing_since.unwrap_or(now));
            entry.has_lost_turn &= is_failing;
            spool.set_held_up(index, is_failing);
            let has_room = without_turn < MAX_TABLES_WITHOUT_TURN
                && context.pool().available() >= context.memory() / 8;
            if is_failing && has_room && entry.lane.end_turn() {
                entry.has_lost_turn = true;
                without_turn += 1;
            }
        }
    }

    /// Whether the commits of a lane's table have been failing for `duration`.
    pub fn has_failed_for(&self, index: usize, duration: Duration) -> bool {
        self.entries[index]
            .failing_since
            .is_some_and(|since| since + duration <= self.job.input.now())
    }

    pub fn name(&self, index: usize) -> &TableName {
        &self.entries[index].lane.name
    }

    /// Says that no more deliveries will come. Returns the indexes of the lanes.
    pub fn close(&self) -> std::ops::Range<usize> {
        self.entries.iter().for_each(|entry| entry.lane.close());
        0..self.entries.len()
    }
}
