//! Finds or defines a job's table, and starts the pipeline on it.

use std::sync::Arc;
use std::time::Duration;

use calve_core::evolve::union;
use calve_core::iceberg::spec::{FormatVersion, Schema};
use calve_core::syntax::format_schema;
use calve_core::{Error, ErrorKind, Result};
use calve_decode::Decoder;
use calve_table::{Catalog, Context, Table, TableName};

use crate::messages::{KEY_COLUMN, metadata_fields};
use crate::read::{Purpose, Reader};
use crate::schema::{self, Found};
use crate::source_schema::SourceSchema;
use crate::transform::Reshape;
use crate::{Event, Ingest, Report, hive, pipeline, renamed};

/// How long a job that has failed waits for its Kafka consumer to close.
const LEAVING: Duration = Duration::from_secs(4);

/// A job, and the table that it writes to.
struct Run<'a> {
    job: &'a Ingest,
    catalog: Arc<dyn Catalog>,
    name: TableName,
    context: &'a Context,
}

impl Ingest {
    /// Runs the job to the end of its sources, or until it is stopped.
    pub async fn run(
        &self,
        catalog: Arc<dyn Catalog>,
        name: TableName,
        context: &Context,
    ) -> Result<Report> {
        self.check()?;
        let report = Box::pin(Run { job: self, catalog, name, context }.all()).await?;
        if self.until_end && self.stop.is_requested() {
            return Err(Error::new(
                ErrorKind::Interrupted,
                "the job was interrupted before the end",
            ));
        }
        Ok(report)
    }

    /// Creates a staged table with no rows, unless someone else has just done so.
    pub(crate) async fn create_empty(&self, table: &mut Table) -> Result<()> {
        match table.create().await {
            Ok(()) => self.emit(&Event::Created(table.metadata())),
            Err(error)
                if error.kind() == ErrorKind::Conflict && table.metadata_location().is_some() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Run<'_> {
    async fn load(&self) -> Result<Option<Table>> {
        let table = Table::load(self.catalog.clone(), self.name.clone(), self.context).await?;
        let Some(table) = table else { return Ok(None) };
        // The commit would check this too late for an input that cannot be read again.
        table.check_for_forks().await?;
        self.on_branch(table).map(Some)
    }

    fn on_branch(&self, mut table: Table) -> Result<Table> {
        self.job.branch.iter().try_for_each(|branch| table.set_branch(branch)).map(|()| table)
    }

    fn of<'a>(&'a self, job: &'a Ingest) -> Run<'a> {
        Run { job, catalog: self.catalog.clone(), name: self.name.clone(), context: self.context }
    }

    async fn existing(&self, table: Table) -> Result<Report> {
        let mut job = self.job.settled(Some(table.metadata()))?;
        job.options.has_nanosecond_types = table.metadata().format_version() >= FormatVersion::V3;
        match job.transform {
            Some(_) if job.sources.is_empty() => Ok(Report::default()),
            Some(_) => self.of(&job).by_source().await,
            None => self.of(&job).known(table).await,
        }
    }

    /// Runs a job whose columns the table does not show.
    async fn by_source(&self) -> Result<Report> {
        match self.job.stated_schema()? {
            Some(schema) => {
                let (job, table) = self.table_for(&schema).await?;
                self.of(&job).known(table).await
            }
            None => self.inferred().await,
        }
    }

    /// The table for rows with the columns of `source`, and the job that writes them there.
    async fn table_for(&self, source: &Schema) -> Result<(Ingest, Table)> {
        let mut job = self.job.clone();
        let Some(transform) = &job.transform else { return Ok((job, self.stage(source).await?)) };
        let bound = transform.bind(source).map_err(|error| match error.hint() {
            Some(_) => error,
            None => error.with_hint(format!("The source has: {}", format_schema(source))),
        })?;
        let mut table = match self.load().await? {
            Some(table) => table,
            None => self.stage(bound.schema()).await?,
        };
        let bound = renamed::with_current_names(bound, &table, &job)?;
        job.definition.check(None, table.metadata())?;
        let (result, last_id) = (bound.schema().as_struct(), table.metadata().last_column_id());
        let grown = union(table.schema(), result.fields(), true, last_id)?;
        if std::mem::take(&mut job.options.evolve)
            && grown.as_struct() != table.schema().as_struct()
        {
            job.emit(&Event::Note(&format!("evolving the schema to: {}", format_schema(&grown))));
            table.evolve(grown);
        }
        let reshape = Reshape::new(source, bound, table.schema())?;
        if job.is_debezium() {
            reshape.key()?;
        }
        // A fenced batch takes its change of schema with it, and no record would ask for it again.
        if table.schema() != table.metadata().schema()
            && (job.can_replay() || job.interval().is_some())
        {
            table.commit(calve_table::Commit::default()).await?;
        }
        job.reshape = Some(Arc::new(reshape));
        Ok((job, table))
    }

    async fn stage(&self, schema: &Schema) -> Result<Table> {
        let definition = self.job.keyed_definition()?;
        let (catalog, name) = (self.catalog.clone(), self.name.clone());
        self.on_branch(Table::stage(catalog, name, self.context, schema, &definition).await?)
    }

    fn reader(&self, purpose: Purpose, schema: Option<Arc<Schema>>) -> Result<Reader> {
        Reader::start(self.job, purpose, schema, self.context.memory())
    }

    async fn all(&self) -> Result<Report> {
        let table = self.load().await?;
        if self.job.sources.is_empty() {
            const NOTHING: &str = "there is no file to load";
            table.as_ref().ok_or_else(|| Error::new(ErrorKind::NotFound, NOTHING))?;
            self.job.emit(&Event::Note(NOTHING));
        }
        if let Some(table) = table {
            return self.existing(table).await;
        }
        let mut job = self.job.settled(None)?;
        job.options.has_nanosecond_types =
            job.definition.wanted_version()? >= Some(FormatVersion::V3);
        match self.of(&job).by_source().await {
            // Another writer made the table meanwhile, with other columns. Ours may still fit it.
            Err(error)
                if error.kind() == ErrorKind::Conflict
                    && !job.is_bounded_overwrite()
                    && (self.job.can_start_again() || self.job.can_replay()) =>
            {
                self.existing(self.load().await?.ok_or(error)?).await
            }
            other => other,
        }
    }

    async fn known(&self, mut table: Table) -> Result<Report> {
        let job = self.job;
        let stated = job.stated_schema()?.filter(|_| job.transform.is_none());
        job.definition.check(stated.as_ref(), table.metadata())?;
        let source = job.source_schema(table.schema());
        if job.kafka.with_metadata
            && metadata_fields().all(|field| source.field_by_name(&field.name).is_none())
        {
            if !job.options.evolve {
                return Err(Error::invalid(
                    "the table has none of the columns that --with-metadata fills",
                )
                .with_hint("Pass --evolve to add them."));
            }
            table.evolve(union(
                table.schema(),
                &Vec::from_iter(metadata_fields()),
                false,
                table.metadata().last_column_id(),
            )?);
            table.commit(calve_table::Commit::default()).await?;
        }
        let schema = job.payload_schema(table.schema())?;
        // What is wrong with the table or the flags should show before a quiet stream has a row.
        job.writer(&table, self.context.memory())?;
        let decoder = Decoder::new(&schema, &job.decode_options(Some(&table)))?;
        // A follower can then start before the first row has come. A Kafka job's first commit,
        // of where it starts, does the same.
        let may_be_quiet = job.total_bytes().is_none() && job.topics().is_none();
        if job.interval().is_some() && may_be_quiet && table.metadata_location().is_none() {
            job.create_empty(&mut table).await?;
        }
        self.pump(table, None, decoder).await
    }

    async fn pump(
        &self,
        mut table: Table,
        reader: Option<Reader>,
        decoder: Decoder,
    ) -> Result<Report> {
        if self.job.interval().is_some() {
            table.set_patient();
        }
        self.job.metrics.watch(&table);
        let mut job = self.job.clone();
        job.options = self.job.decode_options(Some(&table));
        job.needs_message_key = job.kafka.with_metadata
            && job
                .source_schema(table.schema())
                .field_by_name(KEY_COLUMN)
                .is_some_and(|field| field.required);
        let reader = reader.map_or_else(
            || self.of(&job).reader(Purpose::Load, Some(self.job.payload_schema(table.schema())?)),
            Ok,
        )?;
        let shared = reader.shared.clone();
        let result =
            Box::pin(pipeline::run(self.job, self.context, &mut table, reader, decoder)).await;
        // A consumer that is not given time to leave its group holds up the next run.
        if self.job.topics().is_some() {
            let _ = tokio::time::timeout(LEAVING, shared.done()).await;
        }
        result
    }

    /// Loads files by what their start shows, and only if that fails reads them all to do better.
    async fn inferred(&self) -> Result<Report> {
        let job = self.job;
        let mut reader =
            self.reader(if job.can_replay() { Purpose::Sample } else { Purpose::Load }, None)?;
        let found = schema::from_start(job, &mut reader).await;
        job.check_not_stopped()?;
        let has_nothing =
            reader.peeked.iter().all(|piece| piece.as_ref().is_ok_and(|piece| piece.size() == 0));
        if found.is_err() && job.stop.is_requested() && has_nothing {
            return Ok(Report::default());
        }
        hive::note(job).iter().for_each(|note| job.emit(&Event::Note(note)));
        let reader = Some(reader).filter(|_| !job.can_replay());
        if !job.can_start_again() {
            let found = match found? {
                Found::Inferred(inferred) => Found::Inferred(inferred.settled()),
                stated @ Found::Stated(_) => stated,
            };
            // Once a stream has made its table, `--schema` can no longer choose the types.
            let is_guess = matches!(found, Found::Inferred(_)) && job.interval().is_none();
            return self.found(&found, reader).await.map_err(|error| match error.kind() {
                ErrorKind::BadInput if is_guess => {
                    let hint = format!(
                        "{} The schema was inferred from the first rows, and --schema can choose other types.",
                        error.hint().unwrap_or_default()
                    );
                    error.with_hint(hint.trim_start())
                }
                _ => error,
            });
        }
        // With dead letters no late row fails, so none would lead to a wider type.
        let (first, error) = match found {
            Ok(Found::Inferred(_)) if job.dead_letters.is_some() => (None, None),
            Ok(found) => match self.found(&found, reader).await {
                Err(error) => (Some(found), Some(error)),
                done => return done,
            },
            Err(error) => (None, Some(error)),
        };
        // A column of `--partition-by` may be missing or empty at the start, too.
        let may_improve = |error: &&Error| {
            matches!(error.kind(), ErrorKind::BadInput | ErrorKind::InvalidArgument)
                && !matches!(first, Some(Found::Stated(_)))
        };
        if let Some(error) = error.iter().find(|error| !may_improve(error)) {
            return Err(error.clone());
        }
        let whole = schema::of_everything(job, self.context).await?.finish(&job.options)?.settled();
        match first.zip(error) {
            Some((Found::Inferred(first), error)) if first == whole => return Err(error),
            Some((first, error)) if first.schema() != whole.schema() => {
                job.emit(&Event::Note(&format!("starting again with a wider schema: {error}")));
            }
            _ => {}
        }
        self.found(&Found::Inferred(whole), None).await
    }

    async fn found(&self, found: &Found, reader: Option<Reader>) -> Result<Report> {
        let existing = if self.job.transform.is_some() { self.load().await? } else { None };
        let found = found.like(existing.as_ref().map(|table| &**table.schema()))?;
        let Found::Inferred(inferred) = &found else {
            return self.run_found(&found, false, reader).await;
        };
        let Some(source) = SourceSchema::of(self.job, inferred.schema(), existing.as_ref())? else {
            return self.run_found(&found, false, reader).await;
        };
        let found = Found::Inferred(inferred.clone().with_schema(source.columns.clone()));
        let mut job = self.job.clone();
        match &existing {
            None => job.definition.properties.extend([source.property()]),
            // Until they have loaded, files may still start again with wider types.
            Some(_) if job.can_start_again() => {}
            Some(table) => source.store(table.clone()).await?,
        }
        let report = self.of(&job).run_found(&found, source.is_inherited, reader).await;
        let report = report.map_err(|error| match error.kind() {
            ErrorKind::BadInput if source.is_inherited => {
                let hint = error.hint().unwrap_or_default();
                let hint = format!("{hint} The source has the types of the job's earlier runs, and --schema can choose others.");
                error.with_hint(hint.trim_start())
            }
            _ => error,
        })?;
        if let Some(table) = existing.filter(|_| job.can_start_again()) {
            source.store(table).await?;
        }
        Ok(report)
    }

    /// Loads a source whose columns are `found`. They are `is_final` if no better can be inferred.
    async fn run_found(
        &self,
        found: &Found,
        is_final: bool,
        reader: Option<Reader>,
    ) -> Result<Report> {
        let source = self.job.with_metadata_columns(found.schema().clone())?;
        let (job, table) = self.table_for(&source).await?;
        job.emit(&Event::Inferred(job.source_schema(table.schema())));
        let schema = job.payload_schema(table.schema())?;
        let mut options = job.decode_options(Some(&table));
        let decoder = match found {
            Found::Stated(_) => Decoder::new(&schema, &options)?,
            Found::Inferred(inferred) => {
                inferred.notes().iter().for_each(|note| job.emit(&Event::Note(note.as_str())));
                if job.is_debezium() {
                    job.emit(&Event::Note(
                        "the events have no schema, so dates, times and decimals stay as they are encoded; pass --schema to give them their types",
                    ));
                }
                // In files, a column that the start lacks is a reason to infer again.
                options.ignore_unknown &= !job.can_start_again();
                // Files can be loaded again under a better schema. Anywhere else a record's fate is
                // final, so it must meet the same rules as in a later run.
                if job.can_start_again() && job.dead_letters.is_none() && !is_final {
                    Decoder::inferred(
                        &inferred.clone().with_schema(Schema::clone(&schema)),
                        &options,
                    )?
                } else {
                    Decoder::new(&schema, &options)?
                }
            }
        };
        self.of(&job).pump(table, reader, decoder).await
    }
}
