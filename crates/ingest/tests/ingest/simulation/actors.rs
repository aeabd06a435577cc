//! Those who act at the same time in a run: the job's processes, and an operator.

use std::pin::pin;

use calve_core::alter::{Alteration, Position};
use calve_core::iceberg::spec::{NestedField, PrimitiveType};
use calve_core::{ErrorKind, Result};
use calve_ingest::{CancellationToken, Driver, Event};
use calve_simulator::Hazards;
use calve_table::At;
use futures::future::{Either, select};

use super::log::RECORDS;
use super::world::World;
use crate::lake::Process;

/// How many processes each worker starts, one after another.
const LIVES: usize = 3;

fn of_any_table<'a>(event: &'a Event<'a>) -> &'a Event<'a> {
    if let Event::Table { event, .. } = event { event } else { event }
}

/// Runs the job in `process`, and notes in the trace what it does.
pub async fn run_job(
    world: &World,
    process: &Process,
    until_end: bool,
    stop: &CancellationToken,
) -> Result<()> {
    let clock = world.lake.clock.clone();
    let driver = Driver::new(world.job(process, until_end), &process.context)?;
    let metrics = driver.metrics();
    let driver = driver.on_event(move |event| match of_any_table(event) {
        Event::Committed(report) => {
            clock.note(
                "commit",
                format!(
                    "{} rows in {}",
                    report.rows,
                    report.snapshot.as_ref().unwrap().snapshot_id()
                ),
            );
            (report.dead_letters > 0).then(|| clock.note("dead letter", report.dead_letters));
            (report.deletes > 0).then(|| clock.note("delete", report.deletes));
        }
        Event::Note(note) if note.as_str().starts_with("evolving") => {
            clock.note("evolution", note.as_str())
        }
        _ => {}
    });
    let result = driver.run(stop).await;
    if !metrics.to_prometheus().contains("calve_fences_total 0\n") {
        world.lake.clock.note("fence", "");
    }
    assert_eq!(process.context.pool().reserved(), 0, "the job has ended, and still holds memory");
    result.map(drop)
}

/// Runs the job for a while, freezes it now and then, and then asks it to stop.
async fn run_for_a_while(world: &World, process: &Process) -> Result<()> {
    let (clock, stop) = (&world.lake.clock, CancellationToken::new());
    let mut job = pin!(run_job(world, process, false, &stop));
    for _ in 0..2 {
        if let Either::Left((result, _)) = select(&mut job, pin!(clock.wait(500..4000))).await {
            return result;
        }
        if clock.one_in(3) {
            clock.note("pause", "");
            clock.wait(500..6000).await;
        }
    }
    clock.note("stop", "");
    stop.cancel();
    job.await
}

/// A machine that starts the job again whenever it ends or dies.
pub async fn worker(world: &World) -> Result<()> {
    use ErrorKind::{Conflict, Io, UnknownOutcome};
    let clock = &world.lake.clock;
    for _ in 0..LIVES {
        clock.wait(0..1000).await;
        let crash_after = clock.one_in(2).then(|| clock.pick(0..300));
        let hazards = Hazards { is_unreliable: true, crash_after };
        match world
            .lake
            .spawn(hazards, async |process| run_for_a_while(world, &process).await)
            .await
        {
            // A job waits out an outage only once it has its tables.
            Some(Err(error)) if matches!(error.kind(), Conflict | Io | UnknownOutcome) => {
                clock.note("failure", error);
            }
            other => other.unwrap_or(Ok(()))?,
        }
    }
    Ok(())
}

/// Publishes the log bit by bit, and meanwhile checks the complete time, rolls a table back and adds
/// columns to it.
pub async fn operator(world: &World) -> Result<()> {
    let clock = &world.lake.clock;
    for published in 2..=RECORDS {
        clock.wait(0..2000).await;
        world.log.publish(published, clock);
        let tables = world.scenario.tables();
        let name = tables[clock.pick(0..tables.len() as i64) as usize];
        let act = async |process: Process| {
            world.check_complete(&process, name).await?;
            let Some(mut table) = process.load(name).await? else { return Ok(()) };
            let metadata = table.metadata().clone();
            let earlier =
                metadata.ancestors(metadata.current_snapshot()).nth(clock.pick(1..3) as usize);
            match (clock.pick(0..8), earlier) {
                (0, Some(target)) => {
                    table.roll_back(&At::Snapshot(target.snapshot_id()), false).await?;
                    clock.note("rollback", target.snapshot_id());
                }
                (1, _) => {
                    let name = format!("c{}", clock.pick(0..6));
                    if metadata.schema().field_by_name(&name).is_none() {
                        let field = NestedField::optional(0, &name, PrimitiveType::Long.into());
                        table
                            .alter(&[Alteration::AddColumn(
                                Vec::new(),
                                field.into(),
                                Position::Last,
                            )])
                            .await?;
                        clock.note("foreign column", name);
                    }
                }
                _ => {}
            }
            Ok(())
        };
        let result: Result<()> = world.lake.spawn(Hazards::default(), act).await.unwrap();
        // The job may have moved the table on, expired the target, or added the column first.
        let lost_race = [ErrorKind::Conflict, ErrorKind::NotFound, ErrorKind::InvalidArgument];
        result
            .or_else(|error| if lost_race.contains(&error.kind()) { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}
