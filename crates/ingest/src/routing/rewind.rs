//! Moves the floor back for a table that was rolled back or dropped, so that its records are read
//! again. The other tables skip theirs.

use std::collections::HashSet;
use std::path::Path;

use calve_core::positions::pins::PinChange;
use calve_core::positions::{Advance, JobPositions};
use calve_core::{Error, ErrorKind, Remedy, Result, message};
use calve_table::{Commit, Table, TableName};

use super::offsets::{first_missing, offset};
use super::registry::{self, Registration, epoch_of};
use crate::batch::topic_of;
use crate::driver::tables;
use crate::job::Job;
use crate::sink::{LEDGER_KEY, Ledger, LoadedFiles};
use crate::source::folder::version_of;
use crate::{RoutedSpec, TableSpec};

/// The key of the position that counts the rewinds. Every commit of the floor requires that it has
/// not moved, since a rewind need not move the partitions of that commit.
pub(super) const REWINDS_KEY: &str = "rewinds";

/// Loads the table `name`, and returns it with its epoch.
pub(super) async fn inspect(
    job: &Job,
    spec: &TableSpec,
    name: &TableName,
) -> Result<(Option<Table>, Option<String>)> {
    let inspect = async {
        let table =
            tables::try_load(job, &TableSpec { name: name.clone(), ..spec.clone() }).await?;
        let epoch =
            table.as_ref().map(|it| epoch_of(it, job.name().unwrap_or_default())).transpose()?;
        Ok((table, epoch.flatten()))
    };
    inspect.await.map_err(|error: Error| error.at(format!("table {name}")))
}

/// Moves the floor in `job_table` back to what the table `name` has, unless another process does.
pub(super) async fn rewind(
    job: &Job,
    routed: &RoutedSpec,
    job_table: &mut Table,
    name: &TableName,
) -> Result<()> {
    let job_name = job.name().unwrap_or_default();
    let floor = job_table.positions()?.job(job_name)?;
    let key = registry::key(name);
    let Some(registration) = floor.get(&key).map(|position| Registration::parse(position)) else {
        return Ok(());
    };
    let (table, epoch) = inspect(job, &routed.tables, name).await?;
    if epoch.as_ref() == Some(&registration.epoch) {
        return Ok(());
    }
    let mut table = table.filter(|_| epoch.is_some());
    let (mut held, mut held_files, mut epoch) = (JobPositions::new(), LoadedFiles::new(), None);
    if let Some(table) = &mut table {
        // Rollbacks with no commit between them count as one, and the next must change the epoch.
        let mut commit = Commit::default();
        commit.advance = Some(Advance::new(job_name));
        table.commit(commit).await?;
        (held, epoch) = (table.positions()?.job(job_name)?, epoch_of(table, job_name)?);
        held_files = Ledger::load(table, &held).await?.1;
    }

    let mut advance = Advance::new(job_name);
    advance.forget_completeness();
    let mut step = |key: &str, to: Option<String>| advance.step(key, floor.get(key).cloned(), to);
    let count = floor.get(REWINDS_KEY).and_then(|count| count.parse::<u64>().ok()).unwrap_or(0);
    step(REWINDS_KEY, Some((count + 1).to_string()))?;
    step(&key, epoch.map(|epoch| Registration { epoch, ..registration.clone() }.to_position()))?;
    for (key, position) in &floor {
        if topic_of(key).is_some_and(|topic| registration.topics.contains(topic)) {
            let back_to = first_missing(&held, &floor, key).min(offset(position));
            step(key, back_to.map(|offset| offset.to_string()))?;
        }
    }
    let mut commit = Commit::default();
    if floor.contains_key(LEDGER_KEY) {
        commit.pins = rewind_ledger(job, job_table, &floor, &held_files, &mut advance)
            .await
            .map_err(|error| error.at(format!("table {name}")))?;
    }
    commit.advance = Some(advance);
    match job_table.commit(commit).await {
        Err(error) if error.kind() == ErrorKind::Fenced => return Ok(()),
        other => other?,
    };
    job.note(format!("table {name} was rolled back or dropped, so its records are read again"));
    Ok(())
}

/// Takes the files that the table lacks out of the job's ledger. `held` has the table's files.
async fn rewind_ledger(
    job: &Job,
    job_table: &Table,
    floor: &JobPositions,
    held: &LoadedFiles,
    advance: &mut Advance,
) -> Result<PinChange> {
    let (ledger, mut files) = Ledger::load(job_table, floor).await?;
    let is_held = |path: &String, version| held.get(path).is_some_and(|it| it.version == version);
    let names = job.spec.source.file_names().into_iter();
    let listed = HashSet::<_>::from_iter(names.filter_map(|name| std::fs::canonicalize(name).ok()));
    let can_be_read =
        |path: &Path, version| listed.contains(path) && version_of(path).ok() == Some(version);
    files.retain(|path, file| {
        is_held(path, file.version) || !can_be_read(Path::new(path), file.version)
    });
    let last_ms = held.values().map(|file| file.committed_ms).max();
    let mut gone = files.iter().filter(|(path, file)| !is_held(path, file.version));
    if let Some((path, _)) = gone.find(|(_, file)| Some(file.committed_ms) > last_ms) {
        let why = format!(
            "it was rolled back or dropped, and {path}, which may have had rows of it, is gone, changed or not among the files of this run"
        );
        let reset =
            Remedy::DropPositions { job: job.name().unwrap_or_default().to_owned(), topic: None };
        return Err(Error::new(ErrorKind::NotFound, why)
            .with_advice("Put the file back, and give it to the job.")
            .with_advice(message!["To go on without it, run ", reset, " on the job table."]));
    }
    ledger.replace(files, job_table, job.context(), advance).await
}
