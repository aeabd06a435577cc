//! Timestamps, read as Iceberg's Java readers read them.
//!
//! A value is seconds since 2015 began in the writer's zone, and nanoseconds. The file's calendar
//! flag is ignored: Iceberg's writers store proleptic values, and mark them as Julian.

use arrow_schema::TimeUnit;
use chrono::{DateTime, Datelike, FixedOffset, Offset, TimeZone};
use chrono_tz::{OffsetComponents, Tz};

use super::integers::Integers;
use super::stripe::Streams;
use crate::orc::proto::{Kind, StreamKind};
use crate::orc::types::Node;
use crate::orc::{EPOCH, NANOS_PER_SECOND};
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Timestamps {
    seconds: Integers,
    nanos: Integers,
    zone: Zone,
    is_from_cpp: bool,
}

const CPP_WRITER: u32 = 1;

#[derive(Clone, Copy)]
enum Zone {
    Fixed(i64),
    Named(Tz),
}

impl Zone {
    fn parse(name: &str) -> Result<Self> {
        if matches!(name, "" | "UTC" | "GMT" | "Etc/UTC" | "Z") {
            return Ok(Self::Fixed(0));
        }
        let fixed = name.strip_prefix("GMT").and_then(|offset| offset.parse::<FixedOffset>().ok());
        let fixed = fixed.map(|offset| Self::Fixed(offset.local_minus_utc().into()));
        fixed.or_else(|| name.parse().ok().map(Self::Named)).ok_or_else(|| {
            Error::unsupported(format!("the writer's time zone, {name:?}, is not known"))
        })
    }

    /// The seconds by which the zone's clocks are ahead at `instant`.
    #[inline]
    fn offset(self, instant: i64) -> i64 {
        let zone = match self {
            Self::Fixed(offset) => return offset,
            Self::Named(zone) => zone,
        };
        let known = DateTime::from_timestamp(instant, 0).filter(|time| time.year() >= 1900);
        let Some(mut time) = known.map(|time| time.naive_utc()) else {
            // Java's time zone history starts in 1900. For earlier times it uses the latest
            // standard offset.
            let latest = DateTime::from_timestamp(i32::MAX.into(), 0).unwrap_or_default();
            let offset = zone.offset_from_utc_datetime(&latest.naive_utc());
            return offset.base_utc_offset().num_seconds();
        };
        // The list of transitions ends in 2099, and Java repeats the last rule for ever.
        if time.year() >= 2100 {
            let mut same_days = (2072..2100).filter_map(|year| time.with_year(year));
            time = same_days.find(|day| day.weekday() == time.weekday()).unwrap_or(time);
        }
        zone.offset_from_utc_datetime(&time).fix().local_minus_utc().into()
    }
}

impl Timestamps {
    pub fn new(node: &Node, streams: &Streams) -> Result<Self> {
        let is_instant = node.kind == Some(Kind::TimestampInstant);
        Ok(Self {
            seconds: streams.integers(node, StreamKind::Data, true)?,
            nanos: streams.integers(node, StreamKind::Secondary, false)?,
            zone: Zone::parse(if is_instant { "UTC" } else { streams.writer_zone() })?,
            is_from_cpp: streams.writer == CPP_WRITER,
        })
    }

    pub fn read(&mut self, count: usize, unit: TimeUnit) -> Result<Vec<i64>> {
        const SCALES: [i32; 8] =
            [1, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
        let zone = self.zone;
        let is_from_cpp = self.is_from_cpp;
        let epoch = EPOCH - zone.offset(EPOCH - zone.offset(EPOCH));
        let convert = |seconds: i64, nanos: i64| {
            let nanos = i64::from(((nanos >> 3) as i32).wrapping_mul(SCALES[nanos as usize & 7]));
            let seconds = seconds.checked_add(epoch)?;
            // Negative nanoseconds from the C++ library are simply added.
            let carry = if is_from_cpp { 0 } else { (nanos / 1_000_000).div_euclid(1000) };
            let seconds = seconds.checked_add(carry)?;
            // Writers round milliseconds toward zero to get the seconds.
            let seconds = seconds.checked_sub((seconds < 0 && nanos > 999_999).into())?;
            let seconds = i128::from(seconds) + i128::from(zone.offset(seconds));
            i64::try_from(match unit {
                TimeUnit::Nanosecond => seconds * i128::from(NANOS_PER_SECOND) + i128::from(nanos),
                _ => seconds * 1_000_000 + i128::from(nanos.div_euclid(1000)),
            })
            .ok()
        };
        let mut values = self.seconds.read(count)?;
        for (value, nanos) in values.iter_mut().zip(self.nanos.read(count)?) {
            *value = convert(*value, nanos)
                .ok_or_else(|| Error::corrupt("a timestamp is out of its type's range"))?;
        }
        Ok(values)
    }
}
