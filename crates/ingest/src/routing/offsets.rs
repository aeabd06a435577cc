//! How the offsets of one routed table follow those of the job.
//!
//! A table's offset is usually ahead of the floor, or far behind it if the table is quiet. The job table
//! also keeps where each partition began, and where a person has last moved it back to.

use std::collections::BTreeMap;

use calve_core::positions::{Advance, JobPositions};
use calve_core::{Error, ErrorKind, Remedy, Result, message};

use super::floor::PLACEHOLDERS_KEY;
use super::registry::JOB_TABLE_KEY;
use crate::Checkpoint;
use crate::batch::topic_of;
use crate::source::kafka::keys::{Fact, had_no_id_key, is_no_id};

/// The job's positions of one topic, each with whether this process has moved it.
pub(super) type TopicPositions = BTreeMap<String, (String, bool)>;

/// The key under which the job table keeps where the partition with the key `partition` began.
pub(super) fn start_key(partition: &str) -> String {
    partition.replacen('/', "/start/", 1)
}

/// The key of a partition's last reset, which is a count and an offset. Each table stores the reset that
/// it has followed.
fn reset_key(partition: &str) -> String {
    partition.replacen('/', "/reset/", 1)
}

pub(super) fn offset(text: &str) -> Option<i64> {
    text.parse().ok()
}

fn parse_reset(text: &str) -> Option<(u64, i64)> {
    let (count, to) = text.split_once(' ')?;
    count.parse().ok().zip(offset(to))
}

/// If a person's `advance` moves a routed job back from its `floor`, makes the job's tables go back too.
/// They would otherwise skip the records that replace those of a truncated log.
pub fn reset_routed_tables(floor: &JobPositions, advance: &mut Advance) -> Result<()> {
    let reset = |(key, to): (&str, Option<&str>)| {
        let to = offset(to?).filter(|to| Some(*to) < floor.get(key).and_then(|it| offset(it)))?;
        let key = reset_key(key);
        let count = floor.get(&key).and_then(|it| parse_reset(it)).map_or(0, |(count, _)| count);
        Some((key, format!("{} {to}", count + 1)))
    };
    let moves = advance.ends().filter(|_| floor.contains_key(PLACEHOLDERS_KEY));
    let resets = Vec::from_iter(moves.filter_map(reset));
    resets.into_iter().try_for_each(|(key, reset)| advance.step(&key, None, Some(reset)))
}

/// The offset from which a table with the positions `held` lacks the records of `partition`, which has
/// had the `reset` of the job table.
fn after_reset(held: &JobPositions, partition: &str, reset: Option<&String>) -> Option<i64> {
    let stored = offset(held.get(partition)?)?;
    let unseen = reset.filter(|reset| held.get(&reset_key(partition)) != Some(reset));
    Some(unseen.and_then(|it| parse_reset(it)).map_or(stored, |(_, to)| to.min(stored)))
}

/// Whether the offsets `held` of `topic` are from another topic than the one that now has `id`. A routed
/// table's offsets with no id are from that topic only if the job saw it when it `had_no_id`.
fn is_recreated(held: &JobPositions, topic: &str, id: Option<&String>, had_no_id: bool) -> bool {
    let Some((stored, id)) = held.get(&format!("{topic}/id")).zip(id) else { return false };
    let has_got_id = is_no_id(stored) && (had_no_id || !held.contains_key(JOB_TABLE_KEY));
    stored != id && !has_got_id
}

/// The offset from which a table with the positions `held` may lack records of `partition`.
pub(super) fn first_missing(
    held: &JobPositions,
    floor: &JobPositions,
    partition: &str,
) -> Option<i64> {
    let topic = topic_of(partition)?;
    let (id, had_no_id) = (format!("{topic}/id"), floor.contains_key(&had_no_id_key(topic)));
    let is_same_topic = held.contains_key(&id) == floor.contains_key(&id)
        && !is_recreated(held, topic, floor.get(&id), had_no_id);
    let own = after_reset(held, partition, floor.get(&reset_key(partition)));
    own.filter(|_| is_same_topic).or(floor.get(&start_key(partition)).and_then(|it| offset(it)))
}

/// The positions that a table must take before the records of `topic`.
pub(super) fn before_records(
    topic: &str,
    job: &TopicPositions,
    held: &JobPositions,
) -> Vec<(String, String)> {
    let id_key = format!("{topic}/id");
    let id = job.get(&id_key).map(|(id, _)| id);
    // The offsets of a topic that was deleted say nothing of a new topic of the same name.
    let is_recreated = is_recreated(held, topic, id, job.contains_key(&had_no_id_key(topic)));
    let mut positions = Vec::from_iter(id.map(|id| (id_key, id.clone())));
    if is_recreated {
        let old = held.keys().filter(|old| topic_of(old) == Some(topic));
        positions.extend(old.map(|old| (old.clone(), "0".to_owned())));
    }
    let resets = job.range(format!("{topic}/reset/")..format!("{topic}/reset0"));
    for (key, (reset, _)) in resets {
        let partition = key.replacen("/reset/", "/", 1);
        let lowered = after_reset(held, &partition, Some(reset)).filter(|_| !is_recreated);
        positions.extend(lowered.map(|offset| (partition, offset.to_string())));
        positions.push((key.clone(), reset.clone()));
    }
    positions
}

/// The leader epochs that a table must take before the records of a topic. Fails if the table is ahead
/// of the job `name` on a log that has since been cut, where it would skip the records that came anew.
pub(super) fn leader_epochs(
    name: &str,
    job: &TopicPositions,
    held: &JobPositions,
) -> Result<Vec<(String, String)>> {
    let of_job = |key: &str| offset(&job.get(key)?.0);
    let of_table = |key: &str| offset(held.get(key)?);
    let mut epochs = Vec::new();
    for (key, _) in job.iter().filter(|(key, (_, is_moved))| *is_moved && topic_of(key).is_some()) {
        let epoch_key = Fact::Epoch.key(key);
        let Some(epoch) = of_job(&epoch_key) else { continue };
        if let Some((start, stored)) = of_job(&Fact::EpochStart.key(key)).zip(of_table(key))
            && start < stored
            && of_table(&epoch_key).is_some_and(|old| old < epoch)
        {
            let why = format!(
                "{key} was cut back and written again from offset {start}, before the table's offset {stored}, so the table may have records that Kafka has lost"
            );
            let positions = vec![(key.clone(), start.to_string())];
            let set = Remedy::SetPositions { job: name.to_owned(), positions };
            return Err(Error::new(ErrorKind::NotFound, why).with_advice(message![
                "To accept the gap and go on, run ",
                set,
                " on this table."
            ]));
        }
        if of_job(key) >= of_table(key) {
            epochs.push((epoch_key, epoch.to_string()));
        }
    }
    Ok(epochs)
}

/// The positions that a table takes once it has the records.
pub(super) fn after_records(job: &TopicPositions, held: &JobPositions) -> Vec<(String, String)> {
    let moves = job.iter().filter(|(key, (position, is_moved))| {
        topic_of(key).is_some()
            && held.get(*key).is_none_or(|stored| *is_moved && offset(stored) < offset(position))
    });
    moves.map(|(key, (position, _))| (key.clone(), position.clone())).collect()
}

/// Fails if `table`, which the job `name` has not had so far, has been loaded from `topic` in a way that
/// would leave it with a record twice or not at all.
pub(super) fn check_earlier_loads(
    name: &str,
    topic: &str,
    job: &TopicPositions,
    table: &Checkpoint,
) -> Result<()> {
    let id_key = format!("{topic}/id");
    let Some((id, _)) = job.get(&id_key) else { return Ok(()) };
    let may_be_same = |stored: &String| stored == id || is_no_id(stored) || is_no_id(id);
    let of_topic = |positions: &JobPositions| {
        let is_same_topic = positions.get(&id_key).is_none_or(may_be_same);
        let offsets =
            positions.iter().filter(|(key, _)| is_same_topic && topic_of(key) == Some(topic));
        Vec::from_iter(offsets.map(|(key, offset)| (key.clone(), offset.clone())))
    };
    let set = |positions| Remedy::SetPositions { job: name.to_owned(), positions };
    let own = of_topic(&table.positions);
    let mut others =
        table.other_jobs.iter().filter(|(_, it)| it.get(&id_key).is_some_and(may_be_same));
    if let Some((other, positions)) = others.next().filter(|_| own.is_empty()) {
        let drop = Remedy::DropPositions { job: other.clone(), topic: None };
        return Err(Error::new(
            ErrorKind::Conflict,
            format!("job {other:?} has loaded topic {topic} here"),
        )
        .with_advice(message![
            "To go on from its offsets, stop it and run ",
            set(of_topic(positions)),
            "."
        ])
        .with_advice(message!["Then, or to load the topic again, run ", drop, "."]));
    }
    let gap = |(key, stored): (String, String)| {
        let start = offset(&job.get(&start_key(&key))?.0)?;
        let reset = job.get(&reset_key(&key)).and_then(|(reset, _)| parse_reset(reset));
        let start = reset.map_or(start, |(_, to)| to.min(start));
        (offset(&stored) < Some(start)).then(|| (key, start.to_string()))
    };
    let starts = Vec::from_iter(own.into_iter().filter_map(gap));
    if starts.is_empty() {
        return Ok(());
    }
    let why = format!(
        "its offsets of topic {topic} are before those at which the job began, so it may lack the records in between"
    );
    Err(Error::new(ErrorKind::NotFound, why)
        .with_advice("Set the job table's offsets to this table's.")
        .with_advice(message!["Or, to accept the gap and go on, run ", set(starts), "."]))
}
