//! Those who act at the same time in a run: writers, the group, maintenance, another engine and a
//! follower.

use calve_core::expire::Limits;
use calve_core::positions::{Advance, JobPositions, POSITIONS_KEY};
use calve_core::{ErrorKind, Result};
use calve_simulator::Hazards;
use calve_table::{Commit, CompactOptions, Start};
use iceberg::spec::Operation;

use super::stream::Stream;
use super::world::{END, JOB, Mode, PARTITIONS, Process, WRITERS, World, offsets, records};
use crate::fixture::read_ids;

/// How many batches each writer begins, and how often each of the others acts.
const TURNS: usize = 4;

fn hazards(world: &World) -> Hazards {
    // A commit and the delivery of its dead letters take about a hundred requests.
    let crash_after = world.clock.one_in(2).then(|| world.clock.pick(0..200));
    Hazards { is_unreliable: true, crash_after }
}

/// A member of the group, which is started again whenever it dies.
pub async fn writer(world: &World, member: usize) -> Result<()> {
    let (clock, mut turns) = (&world.clock, 0..TURNS);
    while !turns.is_empty() {
        let program = async |process: Process| {
            let mut owners = world.owners.get();
            let mut stream = match Stream::start(world, &process).await {
                // A process that cannot load its tables ends, having promised nothing.
                Err(error) if error.kind() == ErrorKind::Io => return Ok(()),
                other => other?,
            };
            while turns.next().is_some() {
                // It hears of a rebalance late, and reads what is no longer its own until then.
                if owners != world.owners.get() && clock.one_in(2) {
                    owners = world.owners.get();
                    stream.resume().await?;
                }
                clock.wait(0..1000).await;
                stream
                    .load(owners.map(|owner| if owner == member { clock.pick(1..3) } else { 0 }))
                    .await?;
            }
            Result::<()>::Ok(())
        };
        world.spawn(hazards(world), program).await.transpose()?;
    }
    Ok(())
}

/// A writer that has every partition, and reads them to their ends.
pub async fn sole_writer(world: &World, hazards: Hazards) -> Option<Result<()>> {
    let program = async |process: Process| {
        Stream::start(world, &process).await?.load([END; PARTITIONS]).await
    };
    world.spawn(hazards, program).await
}

pub async fn group(world: &World) -> Result<()> {
    for _ in 0..TURNS {
        world.clock.wait(0..3000).await;
        world.owners.set(std::array::from_fn(|_| world.clock.pick(0..WRITERS as i64) as usize));
        world.clock.note("rebalance", format!("{:?}", world.owners.get()));
    }
    Ok(())
}

/// Compacts, converts equality deletes and expires. It may fail, but only as an unreliable store explains.
pub async fn keeper(world: &World) -> Result<()> {
    use ErrorKind::{Conflict, Io, NotFound, UnknownOutcome};
    for _ in 0..TURNS / 2 {
        world.clock.wait(0..4000).await;
        let program = async |process: Process| {
            let mut table = process.table().await?;
            match world.clock.pick(0..4) {
                0 => table.compact(&CompactOptions::default()).await.map(|_| "compaction"),
                1 if world.mode == Mode::Upsert => {
                    table.convert_equality_deletes().await.map(|_| "delete conversion")
                }
                1 | 2 => table.maintain().await.map(|_| "maintenance"),
                _ => table.expire(Limits::default()).await.map(|_| "expiry"),
            }
        };
        match world.spawn(hazards(world), program).await.transpose() {
            Err(error) if matches!(error.kind(), Conflict | Io | NotFound | UnknownOutcome) => {}
            other => other?.into_iter().for_each(|what| world.clock.note(what, "")),
        }
    }
    Ok(())
}

/// Each of its actions falls whole between two requests of the others.
pub async fn other_engine(world: &World) -> Result<()> {
    let (clock, folder, mut rolled_back_to) = (&world.clock, &world.folder, None);
    for _ in 0..clock.pick(0..=TURNS as i64) {
        clock.wait(500..4000).await;
        let table = folder.load().await;
        let (metadata, head) = (table.metadata(), table.metadata().current_snapshot());
        if head.is_none() {
            continue;
        }
        let mut earlier = metadata.ancestors(head).skip(clock.pick(1..3) as usize);
        let target =
            earlier.find(|s| s.summary().additional_properties.contains_key(POSITIONS_KEY));
        if let Some(target) = target.filter(|_| rolled_back_to.is_none() && clock.one_in(3)) {
            clock.note("rollback", target.snapshot_id());
            folder.roll_back(target.snapshot_id()).await;
            rolled_back_to = Some(target.snapshot_id());
            let [from, to] = [&folder.load().await, &table]
                .map(|table| offsets(&table.positions().unwrap().job(JOB).unwrap()));
            world.rolled_back.borrow_mut().extend(records(from, to));
            continue;
        }
        let is_at_rollback = head.map(|head| head.snapshot_id()) == rolled_back_to;
        let positions = table.positions()?.job(JOB)?;
        // More commits than the metadata log holds leave nothing to show what came before them.
        let count = if is_at_rollback { clock.pick(1..8) } else { 1 };
        let mut has_expired = false;
        for _ in 0..count {
            let operation = if clock.one_in(2) { Operation::Append } else { Operation::Replace };
            clock.note("foreign commit", folder.commit_foreign(operation).await);
            if clock.one_in(2) {
                clock.note("foreign expiry", "");
                folder.expire_all_but(1).await;
                has_expired = true;
            }
        }
        match folder.load().await.positions()?.job(JOB) {
            Ok(_) if is_at_rollback && has_expired && count > 1 => {
                clock.note("buried rollback", "")
            }
            Ok(_) => {}
            Err(stop) => {
                clock.note("unclear positions", stop);
                set_positions(world, positions).await?;
            }
        }
    }
    Ok(())
}

/// What a person does with `calve job`, when the job has stopped for want of its positions.
async fn set_positions(world: &World, positions: JobPositions) -> Result<()> {
    let (mut commit, mut advance) = (Commit::default(), Advance::forced(JOB));
    positions
        .into_iter()
        .try_for_each(|(key, position)| advance.step(&key, None, Some(position)))?;
    commit.advance = Some(advance);
    world.folder.load().await.commit(commit).await.map(drop)
}

/// A reader of the table as a stream. Its rows and its cursor are stored together.
#[derive(Default)]
pub struct Reader {
    pub rows: Vec<i128>,
    start: Start,
}

impl Reader {
    pub async fn follow(&mut self, world: &World) -> Result<()> {
        for _ in 0..TURNS {
            world.clock.wait(0..3000).await;
            self.catch_up(world, hazards(world)).await?;
        }
        Ok(())
    }

    /// Reads what is new. At a gap it reads the whole table again, as the error advises.
    pub async fn catch_up(&mut self, world: &World, hazards: Hazards) -> Result<()> {
        loop {
            match world.spawn(hazards, async |process| self.read(world, process).await).await {
                Some(Err(error))
                    if error.kind() == ErrorKind::NotFound
                        && matches!(self.start, Start::After(_)) =>
                {
                    world.clock.note("gap", error);
                    *self = Self::default();
                }
                // The snapshot that it was reading may have expired meanwhile.
                Some(Err(error))
                    if hazards.is_unreliable
                        && matches!(error.kind(), ErrorKind::Io | ErrorKind::NotFound) =>
                {
                    return Ok(());
                }
                other => return other.unwrap_or(Ok(())),
            }
        }
    }

    async fn read(&mut self, world: &World, process: Process) -> Result<()> {
        let mut follower = process.table().await?.follow(self.start);
        while let Some(increment) = follower.next_known()? {
            self.rows.extend(read_ids(&increment.scan).await?);
            self.rows.sort_unstable();
            if let Start::After(_) =
                std::mem::replace(&mut self.start, Start::After(increment.snapshot_id))
            {
                world.clock.note("increment", increment.snapshot_id);
            }
        }
        Ok(())
    }
}
