//! Keeps the inferred types of a query's source the same in every run of a job.
//!
//! The table shows only the types of the query's result. If each run inferred those of the source
//! afresh, `n / 2` would be 3 in one run and 3.5 in the next.

use calve_core::Result;
use calve_core::alter::Alteration;
use calve_core::evolve::union;
use calve_core::iceberg::spec::Schema;
use calve_core::syntax::{format_schema, parse_schema};
use calve_table::Table;

use crate::job::Job;

/// The columns of a job's source, and the table property that holds them.
pub(super) struct SourceSchema {
    /// The columns of earlier runs, and then the columns that only this run has seen.
    pub columns: Schema,
    /// Whether an earlier run chose some of the types.
    pub is_inherited: bool,
    property: String,
}

/// A table of a routed stream has many runs, even if the stream has no name.
fn property_name(job: &Job) -> Option<String> {
    let name = job.name().or((job.lane.is_some() && job.is_stream()).then_some("routed"));
    name.filter(|_| job.spec.transform.is_some()).map(|name| format!("calve.source-schema.{name}"))
}

impl SourceSchema {
    /// The source schema of `job`, if the job has a query and can resume. `inferred` has the columns
    /// that this run has found.
    pub fn of(job: &Job, inferred: &Schema, table: Option<&Table>) -> Result<Option<Self>> {
        let Some(property) = property_name(job) else { return Ok(None) };
        let stored = Self::stored(job, table)?;
        let columns = match &stored {
            Some(earlier) => union(earlier, inferred.as_struct().fields(), false, 0)?,
            None => inferred.clone(),
        };
        Ok(Some(Self { columns, is_inherited: stored.is_some(), property }))
    }

    /// The columns that earlier runs of `job` have stored in `table`.
    pub fn stored(job: &Job, table: Option<&Table>) -> Result<Option<Schema>> {
        let Some((property, table)) = property_name(job).zip(table) else { return Ok(None) };
        let text = table.metadata().properties().get(&property);
        text.map(parse_schema).transpose().map_err(|error| error.at(&property))
    }

    /// The name and the value of the property.
    pub fn property(&self) -> (String, String) {
        (self.property.clone(), format_schema(&self.columns))
    }

    /// Sets the property, unless `table` already has this value.
    pub async fn store(&self, mut table: Table) -> Result<()> {
        let (name, value) = self.property();
        if table.metadata().properties().get(&name) == Some(&value) {
            return Ok(());
        }
        table.alter(&[Alteration::SetProperties([(name, value)].into())]).await
    }
}
