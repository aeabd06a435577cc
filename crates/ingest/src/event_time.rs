//! Turns what a source has read into the time through which the job is complete: the source's own
//! time, or else that of a column.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int64Type};
use arrow_array::{Array, make_array};
use arrow_schema::{DataType, TimeUnit};
use calve_core::iceberg::spec::{PrimitiveType, Schema};
use calve_core::positions::{EventProgress, NewestEvent, Watermark, Watermarks};
use calve_core::schema::find_field;
use calve_core::{Error, Result, Setting, message};

use crate::batch::{Changes, Payload};
use crate::{EventTime, RawBatch, ReadMark};

/// A partition is idle once it has had no record for this long.
const IDLE_AFTER_MS: i64 = 10_000;

/// The column that a job's complete time follows.
pub(crate) struct EventColumn {
    name: String,
    lateness_ms: i64,
    /// The published time, before which a row is late.
    complete_through_ms: AtomicI64,
}

/// The newest event time of each partition, by its position key. Other sources have the empty key.
pub(crate) type EventTimes = BTreeMap<String, i64>;

pub(crate) fn merge(all: &mut EventTimes, more: EventTimes) {
    for (key, time) in more {
        all.entry(key).and_modify(|newest| *newest = time.max(*newest)).or_insert(time);
    }
}

impl EventColumn {
    pub fn new(spec: &EventTime) -> Self {
        Self {
            name: spec.column.clone(),
            lateness_ms: spec.lateness.as_millis().try_into().unwrap_or(i64::MAX),
            complete_through_ms: i64::MIN.into(),
        }
    }

    pub fn set_complete_through(&self, time_ms: Option<i64>) {
        self.complete_through_ms.store(time_ms.unwrap_or(i64::MIN), Ordering::Relaxed);
    }

    /// Fails unless `source` has the column, with a type of times.
    pub fn check(&self, source: &Schema) -> Result<()> {
        use PrimitiveType::{Date, Timestamp, TimestampNs, Timestamptz, TimestamptzNs};
        let fields = source.as_struct().fields();
        let name = &self.name;
        let why = match find_field(fields.iter().map(|field| field.name.as_str()), name) {
            None => format!("there is no column {name:?}"),
            Some(at) => match fields[at].field_type.as_primitive_type() {
                Some(Date | Timestamp | Timestamptz | TimestampNs | TimestamptzNs) => return Ok(()),
                _ => format!("column {name:?} is not a timestamp or a date"),
            },
        };
        let advice = message![Setting::Schema, " and ", Setting::TimeFormat, " can make it one."];
        Err(Error::invalid(why).located(Setting::EventTime).with_advice(advice))
    }

    /// The newest times among the `changes` of `raw`, and how many of its rows are late.
    pub fn measure(&self, changes: &Changes, raw: &RawBatch) -> Result<(EventTimes, u64)> {
        let fields = changes.rows.schema_ref().fields();
        let Some(at) = find_field(fields.iter().map(|field| field.name().as_str()), &self.name)
        else {
            return Ok(Default::default());
        };
        let messages =
            if let Payload::Messages(messages) = &raw.payload { Some(messages) } else { None };
        let mut newest = vec![None; messages.map_or(1, |messages| messages.partitions.len())];
        let (complete, mut late_rows) = (self.complete_through_ms.load(Ordering::Relaxed), 0);
        for (row, time) in millis(changes.rows.column(at))?.into_iter().enumerate() {
            let partition =
                messages.map_or(0, |it| it.origins[changes.messages[row] as usize].partition);
            newest[partition as usize] = time.max(newest[partition as usize]);
            late_rows += u64::from(time.is_some_and(|time| time < complete));
        }
        let key =
            |at: usize| messages.map_or(String::new(), |it| it.partitions[at].0.position_key());
        let times = newest.into_iter().enumerate().filter_map(|(at, time)| Some((key(at), time?)));
        Ok((times.collect(), late_rows))
    }
}

fn millis(column: &dyn Array) -> Result<Vec<Option<i64>>> {
    let (multiplier, divisor) = match column.data_type() {
        DataType::Timestamp(TimeUnit::Second, _) => (1000, 1),
        DataType::Timestamp(TimeUnit::Millisecond, _) => (1, 1),
        DataType::Timestamp(TimeUnit::Microsecond, _) => (1, 1000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => (1, 1_000_000),
        DataType::Date32 => {
            let days = column.as_primitive::<Date32Type>().iter();
            return Ok(days.map(|day| Some(i64::from(day?) * 86_400_000)).collect());
        }
        other => return Err(Error::internal(format!("an event time is of type {other}"))),
    };
    let ticks = column.to_data().into_builder().data_type(DataType::Int64).build();
    let ticks = make_array(ticks.map_err(Error::internal)?);
    let to_millis = |ticks: i64| ticks.saturating_mul(multiplier).div_euclid(divisor);
    Ok(ticks.as_primitive::<Int64Type>().iter().map(|ticks| ticks.map(to_millis)).collect())
}

/// What a job has seen of each partition's event times since it resumed.
#[derive(Default)]
pub(crate) struct EventClock {
    /// The newest time of each partition, and when the partition last had a record.
    partitions: BTreeMap<String, (i64, i64)>,
    newest: Option<NewestEvent>,
}

impl EventClock {
    /// A time in the future counts as `now_ms`, so that one wrong record cannot move the job far.
    pub fn observe(&mut self, times: EventTimes, now_ms: i64) {
        for (key, time) in times {
            let time = time.min(now_ms);
            let partition = self.partitions.entry(key).or_insert((time, now_ms));
            *partition = (partition.0.max(time), now_ms);
            self.newest = self.newest.max(Some(NewestEvent { time, seen_at: now_ms }));
        }
    }

    /// What `mark` shows, once all the records before it are committed.
    pub fn watermarks(
        &self,
        mark: ReadMark,
        column: Option<&EventColumn>,
        now_ms: i64,
    ) -> Watermarks {
        let time = |key: &String, read_through: Option<i64>| {
            let Some(column) = column else { return read_through };
            let time = match self.partitions.get(key) {
                Some((time, at)) if read_through < Some(at.saturating_add(IDLE_AFTER_MS)) => *time,
                _ => read_through?,
            };
            Some(time.saturating_sub(column.lateness_ms))
        };
        let own = mark.own.into_iter().filter_map(|(key, offset, read_through)| {
            time(&key, read_through).map(|time| (key, Watermark { time, offset }))
        });
        let events = column.map(|column| EventProgress {
            newest: self.newest,
            now: now_ms,
            lateness: column.lateness_ms,
        });
        Watermarks { all: mark.all, own: own.collect(), events }
    }
}
