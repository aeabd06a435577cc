//! Flink's options for reading what has been appended to a table, as a stream or in one batch.

use calve_core::{Error, Result};
use calve_ingest::FollowSpec;
use calve_table::{At, Scan, Start, Table};

use crate::syntax::Options;

/// Where `options` say to start. As in Flink, a snapshot id is exclusive.
fn start(options: &mut Options) -> Result<Start> {
    match (options.number("start-snapshot-id")?, options.number("start-snapshot-timestamp")?) {
        (Some(_), Some(_)) => Err(Error::invalid("give only one start")),
        (id, time) => Ok(id.map(Start::After).or(time.map(Start::Since)).unwrap_or_default()),
    }
}

/// `table` as the source of a stream.
pub(super) fn follow_spec(mut table: Table, options: &mut Options) -> Result<FollowSpec> {
    if let Some(branch) = options.take("branch") {
        table.follow(Start::Everything).on_branch(&branch)?;
        table.set_branch(&branch)?;
    }
    let mut spec = FollowSpec::new(table);
    spec.appends_only = options.flag("appends-only")? == Some(true);
    spec.start = start(options)?;
    spec.poll_interval = options.duration("monitor-interval")?;
    Ok(spec)
}

/// The scans of what was appended up to `end`, if `options` give a start.
pub(super) fn appended(
    table: &Table,
    end: &At,
    options: &mut Options,
) -> Result<Option<Vec<Scan>>> {
    let mut follower = match start(options)? {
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
