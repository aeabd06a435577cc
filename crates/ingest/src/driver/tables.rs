//! Loads or stages the table that a job writes to, and settles how the job writes to it.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use calve_core::evolve::union;
use calve_core::iceberg::spec::{FormatVersion, Schema};
use calve_core::properties::{UPSERT_PROPERTY, upserts_by_default};
use calve_core::syntax::{format_schema, format_type};
use calve_core::{Error, ErrorKind, Result, Setting, TableDefinition, message};
use calve_decode::{ColumnType, Options};
use calve_table::{Commit, Table};

use crate::columns::ColumnMapping;
use crate::job::Job;
use crate::sink::{Target, soft_delete};
use crate::source::PayloadKind;
use crate::transform::{Reshape, with_current_names};
use crate::{Mode, TableSpec, Transform};

const LOAD_WAITS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

/// Opens the table of one [`TableSpec`].
pub(super) struct TableOpener<'a> {
    pub job: &'a Job,
    pub spec: &'a TableSpec,
    pub mode: Mode,
    /// The format version of the table, if the table exists.
    format_version: Option<FormatVersion>,
}

/// The table of `spec` on the spec's branch, if the table exists.
/// One of a routed stream's tables waits out an outage, since the others may be running.
pub(crate) async fn load(job: &Job, spec: &TableSpec) -> Result<Option<Table>> {
    let mut waits = LOAD_WAITS.build();
    loop {
        match try_load(job, spec).await {
            Err(error)
                if error.kind() == ErrorKind::Io && job.lane.is_some() && job.is_stream() =>
            {
                tracing::warn!("trying again: table {}: {error}", spec.name);
                job.metrics.set_outage(Some(error.to_string()));
                job.context().host().sleep(waits.next().unwrap_or_default()).await;
            }
            other => return other.inspect(|_| job.metrics.set_outage(None)),
        }
    }
}

pub(crate) async fn try_load(job: &Job, spec: &TableSpec) -> Result<Option<Table>> {
    let table = Table::load(spec.catalog.clone(), spec.name.clone(), job.context()).await?;
    let Some(table) = table else { return Ok(None) };
    // The commit would check this too late for an input that cannot be read again.
    table.check_for_forks().await?;
    on_branch(table, spec).map(Some)
}

pub(crate) fn on_branch(mut table: Table, spec: &TableSpec) -> Result<Table> {
    spec.branch.iter().try_for_each(|branch| table.set_branch(branch)).map(|()| table)
}

fn no_key() -> Error {
    Error::invalid("an upsert needs a key").with_advice(message![
        "Pass ",
        Setting::Key,
        " with the columns that identify a row."
    ])
}

impl<'a> TableOpener<'a> {
    /// Settles the mode, by the `existing` table or else by what a new table is to be.
    pub fn new(job: &'a Job, spec: &'a TableSpec, existing: Option<&Table>) -> Result<Self> {
        let input = &job.input;
        let metadata = existing.map(|table| &**table.metadata());
        let chosen = match input.format.has_changes() {
            true => spec.mode.or(Some(Mode::Upsert)),
            false => spec.mode_for(metadata),
        };
        let mode = chosen.unwrap_or(Mode::Append);
        if spec.soft_delete && mode != Mode::Upsert {
            let why = message![Setting::SoftDelete, " needs ", Setting::Mode.to("upsert")];
            return Err(Error::described(ErrorKind::InvalidArgument, why));
        }
        if input.options.keeps_history
            && metadata.is_some_and(|table| {
                upserts_by_default(table.properties().get(UPSERT_PROPERTY)) == Some(true)
            })
        {
            return Err(Error::invalid(
                "the table mirrors its source, and a history would give a key several rows",
            )
            .with_advice(message![
                "Leave ",
                Setting::Mode,
                " out, or name another table."
            ]));
        }
        if input.options.keeps_history && spec.definition.key.is_some() {
            let why = message!["a history gives a key several rows, so it takes no ", Setting::Key];
            return Err(Error::described(ErrorKind::InvalidArgument, why));
        }
        if input.capabilities.is_replay && mode == Mode::Upsert && job.spec.transform.is_some() {
            let why = message![
                "through ",
                Setting::Transform,
                " it is not known whether a dead letter would replace a newer row"
            ];
            return Err(Error::described(ErrorKind::Unsupported, why));
        }
        let is_keyed = metadata
            .map_or(spec.definition.key.is_some(), |t| t.schema().identifier_field_ids().len() > 0);
        if chosen.is_none() && is_keyed {
            job.note(message![
                "the table has a key, but these rows are appended, so a key may get several rows; pass ",
                Setting::Mode.to("upsert"),
                " to replace rows"
            ]);
        }
        // The messages that show a new table's columns also show its key.
        let may_show_key = input.format.has_changes()
            && input.capabilities.payload == PayloadKind::Messages
            && input.schema.is_none();
        match metadata.filter(|_| mode == Mode::Upsert) {
            Some(table) if table.schema().identifier_field_ids().len() == 0 => {
                return Err(Error::invalid("the table has no key to upsert by").with_advice(
                    message![
                        "Set its identifier fields with another engine, or create a table with ",
                        Setting::Key,
                        "."
                    ],
                ));
            }
            None if mode == Mode::Upsert && spec.definition.key.is_none() && !may_show_key => {
                return Err(no_key());
            }
            _ => {}
        }
        Ok(Self { job, spec, mode, format_version: metadata.map(|table| table.format_version()) })
    }

    pub fn is_bounded_overwrite(&self) -> bool {
        self.mode.overwrite_scope().is_some() && !self.job.is_stream()
    }

    /// The decoders' options for inferring the source's columns.
    pub fn inference_options(&self) -> Result<Options> {
        let version = self
            .format_version
            .map_or_else(|| self.spec.definition.wanted_version(), |v| Ok(Some(v)))?;
        let mut options = self.job.input.options.clone();
        options.has_nanosecond_types = version >= Some(FormatVersion::V3);
        Ok(options)
    }

    pub fn target(&self, table: Table, mapping: ColumnMapping) -> Target<'a> {
        Target { job: self.job, spec: self.spec, table, mode: self.mode, mapping, unmatched: None }
    }

    /// The target for records that have the columns of `source`. A new table gets `definition`.
    pub async fn open_for(
        &self,
        source: &Schema,
        definition: &TableDefinition,
    ) -> Result<Target<'a>> {
        match &self.job.spec.transform {
            Some(transform) => self.open_behind(&**transform, source, definition).await,
            None => Ok(self.target(self.stage(source, definition).await?, ColumnMapping::Direct)),
        }
    }

    async fn stage(&self, schema: &Schema, definition: &TableDefinition) -> Result<Table> {
        if self.mode == Mode::Upsert && definition.key.is_none() {
            return Err(no_key());
        }
        let mut definition = definition.clone();
        if self.mode == Mode::Upsert {
            definition.properties.entry(UPSERT_PROPERTY.to_owned()).or_insert("true".to_owned());
        }
        let schema = &match self.spec.soft_delete {
            true => soft_delete::define(schema, &mut definition)?,
            false => schema.clone(),
        };
        let (catalog, name) = (self.spec.catalog.clone(), self.spec.name.clone());
        on_branch(
            Table::stage(catalog, name, self.job.context(), schema, &definition).await?,
            self.spec,
        )
    }

    /// The target for what `transform` makes of records that have the columns of `source`.
    async fn open_behind(
        &self,
        transform: &dyn Transform,
        source: &Schema,
        definition: &TableDefinition,
    ) -> Result<Target<'a>> {
        let job = self.job;
        let bound = transform.bind(source).map_err(|error| match error.hint() {
            Some(_) => error,
            None => error.with_advice(format!("The source has: {}", format_schema(source))),
        })?;
        let mut table = match load(job, self.spec).await? {
            Some(table) => table,
            None => self.stage(bound.schema(), definition).await?,
        };
        let bound = with_current_names(bound, &table, |note| job.note(note))?;
        self.spec.definition.check(None, table.metadata())?;
        let last_id = table.metadata().last_column_id();
        let evolved = union(table.schema(), bound.schema().as_struct().fields(), true, last_id)?;
        if job.input.options.evolve && evolved.as_struct() != table.schema().as_struct() {
            job.note(format!("evolving the schema to: {}", format_schema(&evolved)));
            table.evolve(evolved);
        }
        let reshape = Reshape::new(source, bound, table.schema())?;
        if job.input.format.has_changes() && self.mode == Mode::Upsert {
            reshape.key()?;
        }
        // A fenced batch takes its change of schema with it, and no record would ask for it again.
        if table.schema() != table.metadata().schema() && (job.can_replay() || job.is_stream()) {
            table.commit(Commit::default()).await?;
        }
        Ok(self.target(table, ColumnMapping::Transformed(Arc::new(reshape))))
    }
}

/// Adds each group of the job's metadata columns to a table that has none of it, or fails if it may not.
pub(super) async fn add_metadata_columns(target: &mut Target<'_>) -> Result<()> {
    let settings =
        [Setting::WithMetadata.into(), Setting::WithHeaders.into(), Setting::Mode.to("append")];
    for (fields, setting) in target.job.input.metadata.groups().into_iter().zip(settings) {
        let source = target.mapping.source_schema(&target.table);
        if fields.is_empty()
            || fields.iter().any(|field| source.field_by_name(&field.name).is_some())
        {
            continue;
        }
        if !target.evolves() {
            let why = message!["the table has none of the columns that ", setting, " fills"];
            return Err(Error::described(ErrorKind::InvalidArgument, why).with_advice(message![
                "Pass ",
                Setting::Evolve,
                " to add them."
            ]));
        }
        let table = &mut target.table;
        table.evolve(union(table.schema(), &fields, false, table.metadata().last_column_id())?);
        table.commit(Commit::default()).await?;
    }
    Ok(())
}

/// Fails unless `schema` has the types that the user has stated. It may lack such a column only if it
/// `may_grow`.
pub(super) fn check_column_types(job: &Job, schema: &Schema, may_grow: bool) -> Result<()> {
    for ColumnType { column, ty } in &job.input.options.column_types {
        let why = match schema.field_by_name(column).map(|field| format_type(&field.field_type)) {
            Some(actual) if actual != format_type(ty) => {
                format!("column {column:?} is already of type {actual}")
            }
            None if !may_grow => format!("there is no column {column:?}"),
            _ => continue,
        };
        return Err(Error::invalid(why).located(Setting::ColumnType));
    }
    Ok(())
}
