//! Finds the time through which each job of a table is complete.

use calve_core::{Error, Result};
use calve_ingest::{job_table_of, routed_complete_through, routed_tables};
use calve_table::{Context, Table, TableName};

use crate::args::Global;

/// The time of `job` in `table`, in milliseconds since the epoch, if it is known. A routed job keeps
/// the time in its job table, which is found by the `address` that `table` was typed with.
pub async fn complete_through(
    table: &Table,
    address: &str,
    job: &str,
    global: &Global,
    context: &Context,
) -> Result<Option<i64>> {
    let positions = table.positions()?;
    let Some(last_levels) = positions.job(job).map_or(Ok(None), |_| job_table_of(table, job))?
    else {
        return Ok(positions.complete_through(job));
    };
    match load_beside(table, address, &last_levels, global, context).await? {
        Some(job_table) => routed_complete_through(table, &job_table, job),
        None => Ok(None),
    }
}

/// The routed jobs that share a job table with `job`, and so may have records for `table` although they
/// have not written to it. Each comes with its time.
pub async fn neighbours(
    table: &Table,
    address: &str,
    job: &str,
    global: &Global,
    context: &Context,
) -> Result<Vec<(String, Option<i64>)>> {
    let Some(name) = job_table_of(table, job).unwrap_or_default() else { return Ok(Vec::new()) };
    let Some(job_table) = load_beside(table, address, &name, global, context).await? else {
        return Ok(Vec::new());
    };
    let positions = job_table.positions()?;
    let time = |job: &str| Ok((job.to_owned(), routed_complete_through(table, &job_table, job)?));
    positions.jobs().filter(|other| *other != job).map(time).collect()
}

/// If `job_table` is that of the routed `job`, one of its tables that has been rolled back or dropped
/// since the job last looked.
pub async fn find_regressed(
    job_table: &Table,
    address: &str,
    job: &str,
    global: &Global,
    context: &Context,
) -> Result<Option<TableName>> {
    for name in routed_tables(job_table, job)? {
        let table = load_beside(job_table, address, &name, global, context).await?;
        let time =
            table.map(|table| routed_complete_through(&table, job_table, job)).transpose()?;
        if time.flatten().is_none() {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// Loads the table whose name is that of `table`, with `last_levels` in the place of as many of its own.
async fn load_beside(
    table: &Table,
    address: &str,
    last_levels: &TableName,
    global: &Global,
    context: &Context,
) -> Result<Option<Table>> {
    let last_levels = last_levels.levels();
    let mut address = global.address(address, context)?;
    if address.is_path {
        let location = table.metadata().location();
        let folder = location.rsplitn(last_levels.len() + 1, '/').last().unwrap_or_default();
        address = global.address(&format!("{folder}/{}", last_levels.join("/")), context)?;
    } else {
        let levels = address.name.levels();
        let outer = levels.len().checked_sub(last_levels.len());
        let outer = outer.ok_or_else(|| Error::invalid("the job table is outside this catalog"))?;
        address.name = TableName::new([&levels[..outer], last_levels].concat())?;
    }
    let found = Table::load(address.catalog, address.name, context).await?;
    found.map(|mut other| other.set_branch(table.branch()).map(|()| other)).transpose()
}
