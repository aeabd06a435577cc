//! Counts the rollbacks of each job.
//!
//! Positions alone cannot show a rollback to a process that stood still: they may be back exactly
//! where that process left them. The records in between have been read once already, which matters
//! for dead letters, since a rollback does not take them out of the dead-letter table.

use super::Positions;
use crate::{Error, Result, TableMetadata};

fn property_name(branch: &str, job: &str) -> String {
    format!("calve.rollbacks.{branch}.{job}")
}

impl Positions {
    /// How many rollbacks have moved `job` back. `self` must be the positions at the head of
    /// `branch`. Rollbacks with no commit of the job between them count as one.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn rollback_count(
        &self,
        table: &TableMetadata,
        branch: &str,
        job: &str,
    ) -> Result<u64> {
        let name = property_name(branch, job);
        let earlier = table.properties().get(&name).map_or(Ok(0), str::parse::<u64>);
        let earlier = earlier.map_err(|error| Error::corrupt(error).at(name))?;
        Ok(earlier.saturating_add(self.rolled_back(table, branch).contains(job).into()))
    }

    /// The name and the value of the table property that keeps the count. The job's first commit
    /// after a rollback must set it, because that commit erases the other signs of the rollback.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn rollback_count_property(
        &self,
        table: &TableMetadata,
        branch: &str,
        job: &str,
    ) -> Result<(String, String)> {
        Ok((property_name(branch, job), self.rollback_count(table, branch, job)?.to_string()))
    }
}
