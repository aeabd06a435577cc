//! A writer of the job. It uses a table as ingest's sink does.

use calve_core::positions::Advance;
use calve_core::{ErrorKind, Result};
use calve_table::{Commit, DeadLetters, Overwrite, Scope, Table};

use super::world::{END, JOB, Mode, Offsets, PARTITIONS, Process, World, offsets, records};
use crate::fixture::write_ids;
use crate::keyed::write_changes;
use crate::model::Cell;

pub struct Stream<'a> {
    world: &'a World,
    table: Table,
    letters: Table,
    /// The last batch that `letters` is known to hold.
    delivered: calve_core::positions::Delivered,
    /// Where this writer believes that each partition is.
    next: Offsets,
}

impl<'a> Stream<'a> {
    pub async fn start(world: &'a World, process: &Process) -> Result<Self> {
        let (mut table, mut letters) = (process.table().await?, process.letters().await?);
        table.set_patient();
        letters.set_patient();
        let delivered = table.deliver_dead_letters(&mut letters).await?;
        let next = offsets(&table.positions()?.job(JOB)?);
        Ok(Self { world, table, letters, delivered, next })
    }

    /// Goes back to the table's positions.
    pub async fn resume(&mut self) -> Result<()> {
        self.table.refresh().await?;
        self.next = offsets(&self.table.positions()?.job(JOB)?);
        Ok(())
    }

    /// Reads up to so many records of each partition, and commits them.
    pub async fn load(&mut self, most: [i64; PARTITIONS]) -> Result<()> {
        let (world, from) = (self.world, self.next);
        let to: Offsets = std::array::from_fn(|at| END.min(from[at] + most[at]));
        let mut advance = if world.has_fence { Advance::new(JOB) } else { Advance::forced(JOB) };
        for at in (0..PARTITIONS).filter(|at| from[*at] < to[*at]) {
            let stored = (from[at] > 0).then(|| from[at].to_string());
            advance.step(&at.to_string(), stored, Some(to[at].to_string()))?;
        }
        if advance.is_empty() {
            return Ok(());
        }
        let (bad, good): (Vec<_>, Vec<_>) =
            records(from, to).partition(|id| world.bad.contains(id));
        let mut commit = Commit::default();
        commit.files = match world.mode {
            Mode::Upsert => {
                let changes = Vec::from_iter(good.iter().map(|id| (vec![Cell::Int(*id)], false)));
                // Each row comes twice, so that there are position deletes too.
                write_changes(&self.table, [&changes[..], &changes]).await
            }
            _ => write_ids(&self.table, good).await,
        };
        let once = |scope| Some(Overwrite::Once { scope, job: JOB.to_owned() });
        commit.overwrite = match world.mode {
            Mode::Overwrite => once(Scope::Table),
            Mode::OverwritePartitions => once(Scope::Partitions),
            Mode::Append | Mode::Upsert => None,
        };
        commit.advance = Some(advance);
        commit.expire = true;
        let rollbacks =
            self.table.positions()?.rollback_count(self.table.metadata(), "main", JOB)?;
        commit.rollback_count = Some(rollbacks);
        commit.dead_letters = Some(DeadLetters {
            table: self.letters.metadata().uuid().unwrap(),
            delivered: self.delivered.clone(),
            files: write_ids(&self.letters, bad).await,
        });
        match self.table.commit(commit).await {
            Err(error) if error.kind() == ErrorKind::Fenced => {
                world.clock.note("fence", error);
                return self.resume().await;
            }
            other => world
                .clock
                .note("commit", format!("{from:?} to {to:?} in {}", other?.snapshot_id())),
        }
        self.next = to;
        self.delivered = self.table.deliver_dead_letters(&mut self.letters).await?;
        Ok(())
    }
}
