//! Moves the time through which a quiet job is complete, with no snapshot.
//!
//! The time is stored in the table's copy of the positions. The job's next snapshot carries it on.

use calve_core::Result;
use calve_core::positions::Advance;

use super::{Attempt, Change, Landed};
use crate::Table;

struct Publish<'a>(&'a Advance);

impl Change for Publish<'_> {
    fn is_due(&mut self, table: &Table) -> Result<bool> {
        let before = table.positions()?;
        let mut after = before.clone();
        after.advance(self.0).map(|()| after != before)
    }

    async fn attempt(&mut self, table: &Table) -> Result<Attempt> {
        let (metadata, branch) = (table.metadata(), table.branch());
        let mut positions = table.positions()?;
        positions.advance(self.0)?;
        let mut attempt = Attempt::default();
        attempt.require_unmoved(metadata, branch);
        // Dropping a branch changes the copy of main.
        metadata.refs().keys().for_each(|name| attempt.require_unmoved(metadata, name));
        let head = table.head().map(|head| &**head);
        attempt.updates.extend(positions.copy_update(metadata, branch, head, true)?);
        Ok(attempt)
    }

    async fn landed(&self, table: &Table) -> Result<Landed> {
        Ok(if Publish(self.0).is_due(table)? { Landed::No } else { Landed::Yes })
    }
}

impl Table {
    /// Stores the watermarks of `advance`, whose steps must all end where they start.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn publish_watermarks(&mut self, advance: &Advance) -> Result<()> {
        // A branch has no copy until its first commit, unless the table is empty.
        let has_branch =
            self.metadata().refs().contains_key(self.branch()) || self.head().is_none();
        if self.creation.is_some() || !has_branch {
            return Ok(());
        }
        self.apply(&mut Publish(advance)).await.map(drop)
    }
}
