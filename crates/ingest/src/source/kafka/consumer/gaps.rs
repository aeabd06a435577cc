//! Finds the partitions that cannot be read on from their stored offsets without missing records.

use std::ops::Range;

use calve_core::{Error, ErrorKind, Remedy, Result, message};

use super::Offsets;
use super::cluster::{Cluster, Ends};
use super::leader_epochs::Epochs;
use super::lookup::{Found, Lookup};
use crate::{Partition, StartAt};

/// Fails if a partition no longer holds the offset that it is to be read from, or has records before
/// that offset which were written after its epoch in `epochs`. Returns the ends that were checked.
pub(super) fn check_gaps(
    cluster: &Cluster<'_>,
    offsets: &Offsets,
    epochs: &Epochs,
) -> Result<Ends> {
    let partitions = Vec::from_iter(offsets.keys().cloned());
    let lows = cluster.offsets(&partitions, StartAt::Earliest)?;
    let ends = cluster.ends(&partitions)?;
    let mut lookup = Lookup::new(cluster);
    let (mut gaps, mut positions) = (Vec::new(), Vec::new());
    for (partition, &offset) in offsets {
        let (low, high) = (lows[partition], ends.offsets[partition]);
        // A log is cut only when its leader changes.
        let old_epoch = epochs.get(partition).filter(|it| ends.epochs.get(partition) > Some(it));
        let rewritten = match old_epoch {
            Some(epoch) => {
                first_after_epoch(&mut lookup, partition, low..offset.min(high), *epoch)?
            }
            None => None,
        };
        let (gap, next) = match rewritten {
            Some(first) => (
                format!(
                    "{partition} was cut back and written again from offset {first}, before the stored offset {offset}, so the table may have records that Kafka has lost"
                ),
                first,
            ),
            None if offset < low => {
                let last = low - 1;
                let why = format!(
                    "offsets {offset} to {last} of {partition} were deleted before they were read"
                );
                (why, low)
            }
            None if offset > high => (
                format!("{partition} ends at offset {high}, before the stored offset {offset}"),
                high.max(low),
            ),
            None => continue,
        };
        gaps.push(gap);
        positions.push((partition.position_key(), next.to_string()));
    }
    if gaps.is_empty() {
        return Ok(ends);
    }
    let skip = Remedy::SetPositions { job: cluster.sender.job_name().to_owned(), positions };
    Err(Error::new(ErrorKind::NotFound, gaps.join("; ")).with_advice(message![
        "To accept the gap and go on, run ",
        skip,
        "."
    ]))
}

/// The offset of the first committed record in `range` that was written after `epoch`. The search
/// starts at the end, where one look usually shows that there is none.
fn first_after_epoch(
    lookup: &mut Lookup<'_>,
    partition: &Partition,
    range: Range<i64>,
    epoch: i32,
) -> Result<Option<i64>> {
    let (mut unknown, mut step, mut first) = (range.clone(), 1_i64, None);
    while !unknown.is_empty() {
        let at = (unknown.end - step).max(unknown.start.midpoint(unknown.end));
        match lookup.first_from(partition, at)? {
            Found::Record { offset, epoch: its } if its <= epoch => unknown.start = offset + 1,
            Found::Record { offset, .. } if offset < range.end => {
                (first, unknown.end) = (Some(offset), at);
            }
            Found::Record { .. } | Found::End | Found::Damage => unknown.end = at,
            Found::OutOfRange => unknown.start = at + 1,
        }
        step = step.saturating_mul(2);
    }
    Ok(first)
}
