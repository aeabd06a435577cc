//! Delivers each rejected record to the dead-letter table exactly once.
//!
//! The main table's commit alone decides what is a dead letter: it records the files, already
//! written, as pending. Any process can then append those files. The dead-letter table stores, as a
//! job's position, the number of the last batch that it took from each branch, so no batch is
//! appended twice.

use calve_core::positions::{Advance, Delivered};
use calve_core::{Error, ErrorKind, Result};

use crate::{Commit, Table};

/// The name of the job that delivers dead letters is this prefix and the main table's UUID.
pub const JOB_PREFIX: &str = "dead letters of ";

impl Table {
    /// Whether this is a dead-letter table. Only its columns show that before the first delivery.
    pub(crate) fn holds_dead_letters(&self) -> bool {
        let has = |name: &&str| self.schema().field_by_name(name).is_some();
        ["rejected_at", "target", "reason", "record"].iter().all(has)
    }

    /// Appends to `letters` each batch that this table has recorded as pending, and that `letters`
    /// lacks. Returns the batches that `letters` then holds, for
    /// [`DeadLetters`](crate::DeadLetters).
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn deliver_dead_letters(&self, letters: &mut Table) -> Result<Delivered> {
        let source = self
            .metadata()
            .uuid()
            .ok_or_else(|| Error::unsupported("a table with no UUID cannot have dead letters"))?;
        let job = format!("{JOB_PREFIX}{source}");
        let positions = self.positions()?;
        loop {
            let stored = letters.positions()?.job(&job)?;
            let parsed = stored.iter().map(|(branch, last)| match last.parse() {
                Ok(last) => Ok((branch.clone(), last)),
                Err(error) => Err(Error::corrupt(error).at(&job)),
            });
            let delivered: Delivered = parsed.collect::<Result<_>>()?;
            let mut pending = positions
                .dead_letters()
                .iter()
                .filter(|batch| Some(batch.table) == letters.metadata().uuid());
            let Some(next) = pending.find(|batch| !batch.is_among(&delivered)) else {
                return Ok(delivered);
            };
            let mut advance = Advance::new(&job);
            advance.step(
                &next.branch,
                stored.get(&next.branch).cloned(),
                Some(next.batch.to_string()),
            )?;
            let commit = Commit {
                files: next.files.clone(),
                advance: Some(advance),
                is_borrowed: true,
                expire: letters.is_maintained()?,
                ..Commit::default()
            };
            match letters.commit(commit).await {
                Err(error) if error.kind() != ErrorKind::Fenced => return Err(error),
                _ => {}
            }
        }
    }
}
