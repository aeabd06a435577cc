//! Flink's options for reading what has been appended to a table, as a stream or in one batch.

use calve_core::{Error, Result};
use calve_ingest::FollowSpec;
use calve_table::{At, Scan, Start, Table};

use crate::syntax::Options;

/// Returns the start that `options` give. As in Flink, a start snapshot id is exclusive.
fn parse_start(options: &mut Options) -> Result<Start> {
    match (options.number("start-snapshot-id")?, options.number("start-snapshot-timestamp")?) {
        (Some(_), Some(_)) => Err(Error::invalid("give only one start")),
        (id, time) => Ok(id.map(Start::After).or(time.map(Start::Since)).unwrap_or_default()),
    }
}

/// Returns `table` as the source of a stream.
pub(super) fn follow_spec(mut table: Table, options: &mut Options) -> Result<FollowSpec> {
    if let Some(branch) = options.take("branch") {
        table.follow(Start::Everything).on_branch(&branch)?;
        table.set_branch(&branch)?;
    }
    let mut spec = FollowSpec::new(table);
    spec.appends_only = options.flag("appends-only")? == Some(true);
    spec.start = parse_start(options)?;
    spec.poll_interval = options.duration("monitor-interval")?;
    Ok(spec)
}

/// Returns the scans of the rows that were appended up to `end`, if `options` give a start.
pub(super) fn incremental_scans(
    table: &Table,
    end: &At,
    options: &mut Options,
) -> Result<Option<Vec<Scan>>> {
    let mut follower = match parse_start(options)? {
        Start::Everything => return Ok(None),
        start => table.follow(start).until(end)?,
    };
    if options.flag("appends-only")? == Some(true) {
        follower = follower.skipping_changes();
    }
    let mut scans = Vec::new();
    while let Some(increment) = follower.next_known()? {
        scans.push(increment.scan);
    }
    Ok(Some(scans))
}
