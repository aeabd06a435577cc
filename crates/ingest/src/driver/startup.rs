//! Finds the columns of a job's source, and starts a pass into the table that fits them.
//!
//! The columns come from the existing table, from the spec, or from inference. Files are loaded by
//! what their start shows, and only if that fails are they all read in order to do better.

use std::sync::Arc;

use calve_core::iceberg::spec::Schema;
use calve_core::{Error, ErrorKind, Result, Setting, TableDefinition, message};
use calve_decode::Decoder;
use calve_table::Table;

use super::pass;
use super::source_schema::SourceSchema;
use super::tables::TableOpener;
use crate::columns::ColumnMapping;
use crate::format::path_columns_note;
use crate::inference::{self, Sample, SourceColumns};
use crate::job::Job;
use crate::sink::{Target, soft_delete};
use crate::source::{Purpose, ReadRequest, SourceStream};
use crate::{Event, Mode, Report};

/// Runs `job`, and creates its table if that is missing.
pub(crate) async fn run(job: &Job) -> Result<Report> {
    let spec = job.spec.sink.table();
    let existing = super::tables::load(job, spec).await?;
    if job.spec.source.has_no_files() {
        const NO_FILES: &str = "there is no file to load";
        existing.as_ref().ok_or_else(|| Error::new(ErrorKind::NotFound, NO_FILES))?;
        job.note(NO_FILES);
    }
    let tables = TableOpener::new(job, spec, existing.as_ref())?;
    if let Some(table) = existing {
        return run_into_existing(&tables, table).await;
    }
    let can_read_again = job.input.can_restart() || job.can_replay();
    match run_with_source_columns(&tables).await {
        // Another writer has created the table with other columns. The records may still fit it.
        Err(error)
            if error.kind() == ErrorKind::Conflict
                && can_read_again
                && !tables.is_bounded_overwrite() =>
        {
            let table = super::tables::load(job, spec).await?.ok_or(error)?;
            run_into_existing(&TableOpener::new(job, spec, Some(&table))?, table).await
        }
        other => other,
    }
}

async fn run_into_existing(tables: &TableOpener<'_>, mut table: Table) -> Result<Report> {
    if tables.mode == Mode::Upsert && (tables.spec.soft_delete || soft_delete::is_set_in(&table)) {
        Box::pin(soft_delete::set_in(&mut table)).await?;
    }
    match &tables.job.spec.transform {
        Some(_) if tables.job.spec.source.has_no_files() => Ok(Report::default()),
        Some(_) => run_with_source_columns(tables).await,
        None => run_with_known_columns(tables, tables.target(table, ColumnMapping::Direct)).await,
    }
}

/// Runs a job whose columns no table shows.
async fn run_with_source_columns(tables: &TableOpener<'_>) -> Result<Report> {
    match tables.job.input.stated_schema()? {
        Some(schema) => {
            let target = Box::pin(tables.open_for(&schema, &tables.spec.definition)).await?;
            run_with_known_columns(tables, target).await
        }
        None => Box::pin(run_with_inferred_columns(tables)).await,
    }
}

async fn run_with_known_columns(
    tables: &TableOpener<'_>,
    mut target: Target<'_>,
) -> Result<Report> {
    let job = tables.job;
    let stated = job.input.stated_schema()?.filter(|_| job.spec.transform.is_none());
    let stated = match stated {
        Some(stated) if target.deletes_softly() => Some(soft_delete::with_column(&stated, 0)?),
        other => other,
    };
    tables.spec.definition.check(stated.as_ref(), target.table.metadata())?;
    Box::pin(super::tables::add_metadata_columns(&mut target)).await?;
    check_column_types(&target)?;
    // What is wrong with the table or the spec should show before a quiet stream has a row.
    target.writer()?;
    let new_converter =
        |target: &Target<'_>| Decoder::new(&*payload_schema(target)?, &target.decode_options());
    let mut converter = new_converter(&target)?;
    // A follower can then start before the first row has come.
    let capabilities = job.input.capabilities;
    if job.is_stream() && capabilities.size.is_none() && !capabilities.commits_start {
        Box::pin(target.create_if_staged()).await?;
        // Another process may have created the table first, and added columns to it.
        converter = new_converter(&target)?;
    }
    Box::pin(pass::run(target, converter, None)).await
}

/// One of a routed job's tables need not have a column whose type is stated.
fn check_column_types(target: &Target<'_>) -> Result<()> {
    let may_lack = target.evolves() || target.job.lane.is_some();
    super::tables::check_column_types(
        target.job,
        target.mapping.source_schema(&target.table),
        may_lack,
    )
}

fn payload_schema(target: &Target<'_>) -> Result<Arc<Schema>> {
    target.job.input.payload_schema(target.mapping.source_schema(&target.table))
}

async fn run_with_inferred_columns(tables: &TableOpener<'_>) -> Result<Report> {
    let (job, options) = (tables.job, tables.inference_options()?);
    // A source that cannot replay is read only once, so the pass goes on from the sample.
    let purpose = if job.can_replay() { Purpose::Sample } else { Purpose::Load };
    let applies_tombstones = purpose == Purpose::Load && tables.mode == Mode::Upsert;
    let request = ReadRequest { applies_tombstones, ..ReadRequest::new(purpose, &options) };
    // A routed table is sampled one delivery at a time, and that may hold only deletes.
    let existing = match job.lane.is_some() && job.spec.transform.is_some() {
        true => super::tables::load(job, tables.spec).await?,
        false => None,
    };
    let known = SourceSchema::stored(job, existing.as_ref())?;
    let mut source = SourceStream::start(&job.input, Arc::new(request), &job.stop);
    let sample = inference::sample(&mut source, job.on_bad_record(), known).await;
    job.check_not_stopped()?;
    if sample.is_err()
        && job.stop.is_cancelled()
        && job.lane.is_none()
        && !source.has_returned_input()
    {
        return Ok(Report::default());
    }
    if let Some(note) = path_columns_note(&options, &job.spec.source.file_names()) {
        job.note(note);
    }
    let started = Some(source).filter(|_| !job.can_replay());
    match job.input.can_restart() {
        true => run_restartable(tables, sample, started).await,
        false => run_on_sample(tables, sample?, started).await,
    }
}

/// Loads an input that cannot be loaded a second time, so the sample decides.
async fn run_on_sample(
    tables: &TableOpener<'_>,
    mut sample: Sample,
    started: Option<SourceStream>,
) -> Result<Report> {
    // Once a stream has made its table, a stated schema can no longer choose the types.
    let is_guess = matches!(sample.columns, SourceColumns::Inferred(_)) && !tables.job.is_stream();
    if let SourceColumns::Inferred(inferred) = sample.columns {
        sample.columns = SourceColumns::Inferred(inferred.accept_untyped_columns());
    }
    run_with_sample(tables, &sample, started).await.map_err(|error| match error.kind() {
        ErrorKind::BadInput if is_guess => error.with_advice(message![
            "The schema was inferred from the first rows, and ",
            Setting::Schema,
            " can choose other types."
        ]),
        _ => error,
    })
}

/// Loads files by their sample, and again by all their records if a late one does not fit.
async fn run_restartable(
    tables: &TableOpener<'_>,
    sample: Result<Sample>,
    started: Option<SourceStream>,
) -> Result<Report> {
    let job = tables.job;
    let (first, error) = match sample {
        // With dead letters no late row fails, so none would lead to a wider type.
        Ok(Sample { columns: SourceColumns::Inferred(_), .. })
            if job.continues_after_rejection() =>
        {
            (None, None)
        }
        Ok(sample) => match run_with_sample(tables, &sample, started).await {
            Err(error) => (Some(sample.columns), Some(error)),
            done => return done,
        },
        Err(error) => (None, Some(error)),
    };
    // A partition column may be missing or empty at the start, which is an invalid argument.
    let may_improve = |error: &&Error| {
        matches!(error.kind(), ErrorKind::BadInput | ErrorKind::InvalidArgument)
            && !matches!(first, Some(SourceColumns::Declared(_)))
    };
    if let Some(error) = error.iter().find(|error| !may_improve(error)) {
        return Err(error.clone());
    }
    let options = tables.inference_options()?;
    let whole = job.infer_from_all(&options).await?.finish(&options)?.accept_untyped_columns();
    match first.zip(error) {
        Some((SourceColumns::Inferred(first), error)) if first == whole => return Err(error),
        Some((first, error)) if first.schema() != whole.schema() => {
            job.note(message!["starting again with a wider schema: ", error.to_message()]);
        }
        _ => {}
    }
    let sample = Sample { columns: SourceColumns::Inferred(whole), key_fields: None };
    run_with_sample(tables, &sample, None).await
}

/// Loads the source with the sample's columns, or with the types that earlier runs gave them.
async fn run_with_sample(
    tables: &TableOpener<'_>,
    sample: &Sample,
    started: Option<SourceStream>,
) -> Result<Report> {
    let job = tables.job;
    let existing = match job.spec.transform {
        Some(_) => super::tables::load(job, tables.spec).await?,
        None => None,
    };
    let columns =
        sample.columns.keeping_text_of(existing.as_ref().map(|table| &**table.schema()))?;
    let mut definition = tables.spec.definition.clone();
    let quoted = |name: &String| format!("`{}`", name.replace('`', "``"));
    let sampled_key =
        sample.key_fields.as_ref().map(|names| Vec::from_iter(names.iter().map(quoted)));
    definition.key = definition.key.or(sampled_key
        .filter(|_| existing.is_none() && tables.mode == Mode::Upsert)
        .map(|key| key.join(", ")));
    let stored = match &columns {
        SourceColumns::Inferred(inferred) => {
            SourceSchema::of(job, inferred.schema(), existing.as_ref())?
                .map(|stored| (inferred, stored))
        }
        SourceColumns::Declared(_) => None,
    };
    let Some((inferred, stored)) = stored else {
        return Box::pin(run_with_columns(tables, &columns, &definition, false, started)).await;
    };

    let columns = SourceColumns::Inferred(inferred.clone().with_schema(stored.columns.clone()));
    match &existing {
        None => definition.properties.extend([stored.property()]),
        // Until they have loaded, files may still start again with wider types.
        Some(_) if job.input.can_restart() => {}
        Some(table) => Box::pin(stored.store(table.clone())).await?,
    }
    let report =
        Box::pin(run_with_columns(tables, &columns, &definition, stored.is_inherited, started));
    let report = report.await.map_err(|error| match error.kind() {
        ErrorKind::BadInput if stored.is_inherited => error.with_advice(message![
            "The source has the types of the job's earlier runs, and ",
            Setting::Schema,
            " can choose others."
        ]),
        _ => error,
    })?;
    if let Some(table) = existing.filter(|_| job.input.can_restart()) {
        Box::pin(stored.store(table)).await?;
    }
    Ok(report)
}

/// Loads a source that has `columns`. They are `is_final` if no better ones can be inferred.
async fn run_with_columns(
    tables: &TableOpener<'_>,
    columns: &SourceColumns,
    definition: &TableDefinition,
    is_final: bool,
    started: Option<SourceStream>,
) -> Result<Report> {
    let job = tables.job;
    let source = job.input.with_metadata_columns(columns.schema().clone())?;
    let target = Box::pin(tables.open_for(&source, definition)).await?;
    check_column_types(&target)?;
    job.emit(&Event::Inferred(target.mapping.source_schema(&target.table)));
    let (schema, mut options) = (payload_schema(&target)?, target.decode_options());
    let converter = match columns {
        SourceColumns::Declared(_) => Decoder::new(&schema, &options)?,
        SourceColumns::Inferred(inferred) => {
            inferred.notes().iter().for_each(|note| job.emit(&Event::Note(note)));
            if job.input.format.has_changes() {
                job.note(message![
                    "the events have no schema, so dates, times and decimals stay as they are encoded; pass ",
                    Setting::Schema,
                    " to give them their types"
                ]);
            }
            // In files, a column that the start lacks is a reason to infer again.
            options.ignore_unknown &= !job.input.can_restart();
            // Files can be loaded again under a better schema. Anywhere else a record's fate is
            // final, so it must meet the same rules as in a later run.
            if job.input.can_restart() && !job.continues_after_rejection() && !is_final {
                Decoder::inferred(&inferred.clone().with_schema(Schema::clone(&schema)), &options)?
            } else {
                Decoder::new(&schema, &options)?
            }
        }
    };
    Box::pin(pass::run(target, converter, started)).await
}
