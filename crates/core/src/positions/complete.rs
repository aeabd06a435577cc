//! The time through which a job is complete: the least over all the partitions of its source.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::JobPositions;

/// What is stored of one job. Times are in milliseconds since the epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Completeness {
    /// It is not known until each partition has reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub through: Option<i64>,
    /// The keys of the partitions that are complete through a later time, by that time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ahead: Vec<(i64, Vec<String>)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    newest_event: Option<NewestEvent>,
}

/// The latest event time that a job has seen, and when the job saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct NewestEvent {
    /// The event time.
    pub time: i64,
    /// The time on the job's clock.
    pub seen_at: i64,
}

/// What one process knows of how complete a job is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Watermarks {
    /// The position keys of all the source's partitions, whichever process reads them.
    pub all: BTreeSet<String>,
    /// The partitions that this process reads, by key.
    pub own: BTreeMap<String, Watermark>,
    /// It is set if the times are event times.
    pub events: Option<EventProgress>,
}

/// Says that one partition is complete through `time`, once the table has it up to `offset`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Watermark {
    /// Milliseconds since the epoch.
    pub time: i64,
    /// A source without offsets has none.
    pub offset: Option<i64>,
}

/// While no later event comes, event time moves on from the newest event at the speed of the clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EventProgress {
    /// The newest event that this process has seen.
    pub newest: Option<NewestEvent>,
    /// The time on the job's clock.
    pub now: i64,
    /// How far behind the newest event a row may be, in milliseconds.
    pub lateness: i64,
}

impl Completeness {
    /// Takes in those of `marks` that hold at the job's `positions`. The time never goes back.
    pub fn advance(&mut self, marks: &Watermarks, positions: &JobPositions) {
        let ahead = std::mem::take(&mut self.ahead).into_iter();
        let mut times = BTreeMap::from_iter(
            ahead.flat_map(|(time, keys)| keys.into_iter().map(move |key| (key, time))),
        );
        for (key, mark) in &marks.own {
            let stored = positions.get(key).and_then(|text| text.parse::<i64>().ok());
            if mark.offset.is_none_or(|offset| stored >= Some(offset)) {
                times.insert(key.clone(), mark.time);
            }
        }
        let mut least = marks.all.iter().map(|key| times.get(key).copied()).min().flatten();
        if let Some(EventProgress { newest, now, lateness }) = marks.events {
            self.newest_event = self.newest_event.max(newest);
            if let Some(NewestEvent { time, seen_at }) = self.newest_event {
                let front = time.saturating_add(now.saturating_sub(seen_at).max(0));
                least = least.min(Some(front.saturating_sub(lateness)));
            }
        }
        self.through = self.through.max(least);
        let mut ahead = BTreeMap::<_, Vec<_>>::new();
        for (key, time) in times {
            if Some(time) > self.through && marks.all.contains(&key) {
                ahead.entry(time).or_default().push(key);
            }
        }
        self.ahead = ahead.into_iter().collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(own: &[(&str, i64, i64)]) -> Watermarks {
        let mark = |(key, time, offset): &(&str, i64, i64)| {
            ((*key).to_owned(), Watermark { time: *time, offset: Some(*offset) })
        };
        let all = ["t/0", "t/1"].map(str::to_owned).into();
        Watermarks { all, own: own.iter().map(mark).collect(), events: None }
    }

    fn at_five() -> JobPositions {
        ["t/0", "t/1"].map(|key| (key.to_owned(), "5".to_owned())).into()
    }

    #[test]
    fn the_slowest_partition_decides() {
        let mut job = Completeness::default();
        let mut after = |own| {
            job.advance(&marks(own), &at_five());
            job.through
        };
        assert_eq!(after(&[("t/0", 100, 5)]), None);
        assert_eq!(after(&[("t/1", 70, 5)]), Some(70));
        assert_eq!(after(&[("t/1", 200, 6)]), Some(70), "the table lacks offset 5");
        assert_eq!(after(&[("t/1", 200, 5)]), Some(100));
        assert_eq!(after(&[("t/0", 50, 5)]), Some(100));
    }

    #[test]
    fn idle_partitions_move_event_time_on_from_the_newest_event() {
        let newest = Some(NewestEvent { time: 1_000, seen_at: 50_000 });
        let events = Some(EventProgress { newest, now: 53_000, lateness: 10 });
        let mut job = Completeness::default();
        job.advance(
            &Watermarks { events, ..marks(&[("t/0", 990, 5), ("t/1", 52_990, 5)]) },
            &at_five(),
        );
        assert_eq!(job.through, Some(990));
        job.advance(&Watermarks { events, ..marks(&[("t/0", 52_990, 5)]) }, &at_five());
        assert_eq!(job.through, Some(3_990));
    }
}
