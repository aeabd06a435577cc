//! The job table. It holds no rows, and keeps the *floor*: the positions through which every table
//! of the job is committed. It also decides the dead letters that have no table.

use std::collections::BTreeSet;

use calve_core::syntax::parse_schema;
use calve_core::{Error, ErrorKind, Result, Setting, TableDefinition, message};
use calve_table::{Commit, Table, TableName};
use futures::{StreamExt, TryStreamExt};

use super::offsets::start_key;
use super::registry::{self, Registry};
use super::rewind::{REWINDS_KEY, inspect, rewind};
use super::round::Round;
use crate::batch::RejectedRecord;
use crate::driver::tables;
use crate::job::Job;
use crate::sink::{Background, DeadLetterSink, JobProgress};
use crate::{Checkpoint, Event, Report, RoutedSpec};

const JOB_TABLE_PROPERTY: &str = "calve.job-table";

/// Nothing follows the job table or travels in its time, so it keeps a short history.
const PROPERTIES: [(&str, &str); 4] = [
    (JOB_TABLE_PROPERTY, "true"),
    (
        "comment",
        "The positions of the Calve jobs that write the tables beside this one. It has no rows.",
    ),
    ("history.expire.min-snapshots-to-keep", "50"),
    ("history.expire.max-snapshot-age-ms", "60000"),
];

/// The key of the position that holds the placeholders of the job's template.
pub(super) const PLACEHOLDERS_KEY: &str = "placeholders";

/// How many tables are loaded at once in order to check them.
const CHECKS_AT_ONCE: usize = 8;

pub(crate) fn is_job_table(table: &Table) -> bool {
    table.metadata().properties().get(JOB_TABLE_PROPERTY).is_some()
}

pub(super) struct Floor<'a> {
    job: &'a Job,
    routed: &'a RoutedSpec,
    /// It stays staged in a job that has no positions, until there is a dead letter.
    table: Table,
    progress: JobProgress<'a>,
    dead_letters: Option<DeadLetterSink>,
    /// The tables to check at the next resumption. At the first, all are checked.
    suspects: Option<BTreeSet<TableName>>,
    pub report: Report,
}

impl<'a> Floor<'a> {
    pub async fn open(
        job: &'a Job,
        routed: &'a RoutedSpec,
        background: &Background,
    ) -> Result<Self> {
        let spec = &routed.tables;
        let mut table = match tables::load(job, spec).await? {
            Some(table) => table,
            None => {
                let mut definition = TableDefinition::default();
                definition.properties =
                    PROPERTIES.map(|(name, value)| (name.into(), value.into())).into();
                let (catalog, schema) = (spec.catalog.clone(), parse_schema("unused string")?);
                let staged =
                    Table::stage(catalog, spec.name.clone(), job.context(), &schema, &definition);
                tables::on_branch(staged.await?, spec)?
            }
        };
        if job.is_stream() {
            table.set_patient();
        }
        job.metrics.watch(&table);
        let dead_letters = match &spec.dead_letters {
            Some(letters) => {
                Some(DeadLetterSink::open(job, letters, &table, false, background).await?)
            }
            None => None,
        };
        let (progress, report) = (JobProgress::new(job), Report::default());
        Ok(Self { job, routed, table, progress, dead_letters, suspects: None, report })
    }

    pub fn dead_letter_table(&self) -> Option<&Table> {
        self.dead_letters.as_ref().map(|dead_letters| &dead_letters.table)
    }

    /// The names that no routed table may have: the job table's, and the dead-letter table's.
    pub fn reserved_names(&self) -> Vec<TableName> {
        let spec = &self.routed.tables;
        let letters = self.dead_letter_table().and_then(|table| {
            let Some(root) = spec.catalog.location_of(&TableName::default()) else {
                return Some(table.name().clone());
            };
            let below = table.metadata().location().strip_prefix(&root)?.strip_prefix('/')?;
            TableName::new(below.split('/')).ok()
        });
        [spec.name.clone()]
            .into_iter()
            .chain(letters.filter(|name| !name.levels().is_empty()))
            .collect()
    }

    /// The floor, after this process last committed it or resumed from it.
    pub fn positions(&self) -> &calve_core::positions::JobPositions {
        self.progress.committed()
    }

    /// Has the table `name` checked at the next resumption.
    pub fn suspect(&mut self, name: TableName) {
        self.suspects.iter_mut().for_each(|suspects| _ = suspects.insert(name.clone()));
    }

    /// The floor in the newest version of the table. If the source `resumes` from it, the floor is
    /// first moved back for any table that has lost records.
    pub async fn checkpoint(&mut self, resumes: bool) -> Result<Checkpoint> {
        self.table.refresh().await?;
        self.check_placeholders()?;
        while resumes && self.job.can_replay() {
            let regressed = self.find_regressed().await?;
            self.suspects = Some(regressed.clone());
            if regressed.is_empty() {
                break;
            }
            for name in &regressed {
                Box::pin(rewind(self.job, self.routed, &mut self.table, name)).await?;
            }
        }
        let checkpoint = self.progress.checkpoint(&self.table, resumes).await?;
        let may_repeat = self.progress.rollback_count() > 0 || self.has_rewound();
        self.dead_letters
            .iter_mut()
            .filter(|_| resumes)
            .for_each(|letters| letters.resume(may_repeat, &checkpoint));
        Ok(checkpoint)
    }

    /// Fails if the job has routed by other values. Its records would then land in a second table
    /// whenever they are read again.
    fn check_placeholders(&self) -> Result<()> {
        let name = self.job.name().unwrap_or_default();
        let stored = self.table.positions()?.job(name)?.remove(PLACEHOLDERS_KEY);
        let Some(stored) = stored.filter(|stored| *stored != self.placeholders()) else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "job {name:?} routes by {stored}, and not by {}",
            self.placeholders()
        ))
        .with_advice(message![
            "To load the records again by the new names, pass ",
            Setting::JobName,
            " with a new name."
        ]))
    }

    fn placeholders(&self) -> String {
        self.routed.template.placeholders().map(ToString::to_string).collect()
    }

    pub fn has_rewound(&self) -> bool {
        self.positions().contains_key(REWINDS_KEY)
    }

    async fn find_regressed(&self) -> Result<BTreeSet<TableName>> {
        let (job, spec) = (self.job, &self.routed.tables);
        let mut tables =
            registry::parse(&self.table.positions()?.job(job.name().unwrap_or_default())?)?;
        tables.retain(|name, _| {
            self.suspects.as_ref().is_none_or(|suspects| suspects.contains(name))
        });
        let checks = Vec::from_iter(tables.into_iter().map(|(name, registration)| async move {
            match inspect(job, spec, &name).await {
                // The table is checked again before it takes a record.
                Err(outage) if outage.kind() == ErrorKind::Io && job.is_stream() => {
                    tracing::warn!("could not check for a rollback: {outage}");
                    Ok(None)
                }
                other => {
                    other.map(|(_, epoch)| (epoch != Some(registration.epoch)).then_some(name))
                }
            }
        }));
        let found: Vec<_> =
            futures::stream::iter(checks).buffered(CHECKS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Writes dead letters for the next commit.
    pub async fn set_aside(&mut self, rejected: &[RejectedRecord]) -> Result<()> {
        match &mut self.dead_letters {
            Some(letters) => letters.write(rejected, &self.table).await,
            None => Ok(()),
        }
    }

    /// Moves the floor past `round`, whose tables have all committed and are among `tables`. Fails
    /// with [`ErrorKind::Fenced`] if the source must resume.
    pub async fn pass(&mut self, round: Round, tables: &Registry) -> Result<()> {
        let staged_uuid =
            self.table.metadata_location().is_none().then(|| self.table.metadata().uuid());
        let result = Box::pin(self.try_to_pass(round, tables)).await;
        if self.table.metadata_location().is_some()
            && staged_uuid == Some(self.table.metadata().uuid())
            && self.job.can_replay()
        {
            self.job.note(format!(
                "the job keeps its positions in the table {}",
                self.routed.tables.name
            ));
        }
        // The positions show whether the commit has landed.
        let may_resume = self.job.can_replay() && self.job.is_stream();
        result.map_err(|error| match error.kind() {
            ErrorKind::UnknownOutcome if may_resume && self.table.metadata_location().is_some() => {
                error.with_kind(ErrorKind::Fenced)
            }
            _ => error,
        })
    }

    async fn try_to_pass(&mut self, round: Round, tables: &Registry) -> Result<()> {
        let job_name = self.job.name().unwrap_or_default();
        if let Some(name) = registry::register(&mut self.table, job_name, tables).await? {
            let why = format!("table {name} has been rolled back or dropped");
            self.suspect(name);
            return Err(Error::new(ErrorKind::Fenced, why));
        }
        let starts = round.starts.into_iter().map(|(key, start)| (start_key(&key), start));
        for (key, value) in round.positions.into_iter().chain(starts) {
            self.progress.set(key, value)?;
        }
        round.files.into_iter().for_each(|(path, version)| self.progress.add_file(path, version));
        self.progress.observe(round.event_times);
        round.mark.into_iter().for_each(|mark| self.progress.mark(mark));

        let mut commit = Commit::default();
        self.set_aside(&round.rejected).await?;
        if let Some(letters) = &mut self.dead_letters {
            commit.dead_letters = letters.close_files().await?;
        }
        let files = commit.dead_letters.iter().flat_map(|pending| &pending.files);
        let mut report =
            Report { dead_letters: files.map(|file| file.record_count).sum(), ..Report::default() };
        if report.dead_letters == 0 && !self.progress.has_moved() {
            return self.publish_time(false).await;
        }
        if self.job.can_replay() {
            self.progress.set(PLACEHOLDERS_KEY.to_owned(), self.placeholders())?;
            self.progress.require_unmoved(REWINDS_KEY)?;
            commit.rollback_count = Some(self.progress.rollback_count());
        }
        let started = self.job.input.now();
        self.progress.fill(&mut commit, &self.table).await?;
        commit.expire = true;
        let snapshot = self.table.commit(commit).await?;
        self.progress.landed(&self.table)?;
        if report.dead_letters > 0 {
            report.set_snapshot(snapshot);
            let duration = self.job.input.now().saturating_sub(started);
            self.job.input.metrics.record_commit(&self.job.metrics, &report, duration);
            self.job.emit(&Event::Table {
                name: &self.routed.tables.name,
                event: &Event::Committed(&report),
            });
            self.report.add(&report);
        }
        match &mut self.dead_letters {
            Some(letters) => letters.deliver(&self.table).await,
            None => Ok(()),
        }
    }

    /// Publishes the complete time of a quiet job, if that is due or the job `is_ending`.
    pub async fn publish_time(&mut self, is_ending: bool) -> Result<()> {
        if is_ending || (self.job.is_stream() && self.progress.is_publishing_due()) {
            self.progress.publish(&mut self.table).await?;
        }
        Ok(())
    }

    /// Call this when some table has added dead letters.
    pub async fn maintain_dead_letters(&mut self) -> Result<()> {
        let Some(letters) = &mut self.dead_letters else { return Ok(()) };
        letters.table.refresh().await.map(|()| letters.maintain())
    }

    /// Drops all that was not committed.
    pub async fn discard(&mut self) -> Result<()> {
        self.progress.discard();
        match &mut self.dead_letters {
            Some(letters) => letters.discard_uncommitted().await,
            None => Ok(()),
        }
    }

    pub async fn close(self) -> Report {
        if let Some(letters) = self.dead_letters {
            letters.close(&self.job.stop).await;
        }
        self.report
    }
}
