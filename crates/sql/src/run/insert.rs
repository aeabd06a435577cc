//! `INSERT`, in one commit or as a stream.

use std::sync::Arc;

use calve_core::properties::{UPSERT_PROPERTY, upserts_by_default};
use calve_core::{Result, Setting};
use calve_ingest::{
    CancellationToken, DeadLetterSpec, Driver, Event, JobSpec, Mode, Report, SourceSpec, TableSpec,
};
use calve_table::{Commit, Overwrite, Scope, Table, Writer};
use futures::StreamExt;

use super::assignment::{Assignment, assign_columns};
use super::inputs::{BoundedQuery, Inputs, RelationKind, ResolvedRelation};
use super::{RowCount, summary, unless_stopped};
use crate::catalogs::Address;
use crate::connector::SourceTable;
use crate::engine::{Plan, Resources, Shape};
use crate::error::refusal;
use crate::query::{check_stateless, quoted};
use crate::syntax::{Insert, Name};
use crate::{Select, Session};

/// How rows go into a table.
#[derive(Clone, Copy, Default)]
pub(super) struct Sink {
    overwrites: bool,
    upserts: bool,
}

impl Sink {
    fn mode(self) -> Mode {
        match self {
            Self { overwrites: true, .. } => Mode::OverwritePartitions,
            Self { upserts: true, .. } => Mode::Upsert,
            _ => Mode::Append,
        }
    }

    pub fn writer(self, table: &Table) -> Result<Writer> {
        if self.upserts { table.upsert_writer() } else { table.writer() }
    }

    /// Commits the rows of `plan`, if it has any, and reports the row count and the snapshot.
    pub async fn write(
        self,
        table: &mut Table,
        plan: &Plan,
        shape: Shape,
        stop: &CancellationToken,
    ) -> Result<Report> {
        let mut writer = self.writer(table)?;
        let mut commit = Commit::default();
        let base = table.head().map(|head| head.snapshot_id());
        commit.overwrite =
            self.overwrites.then_some(Overwrite::Since { scope: Scope::Partitions, base });
        let write = async {
            let batches = plan.run().await?.map(|batch| shape.apply(batch?.columns()));
            Ok((writer.write_all(batches).await?, writer.finish().await?))
        };
        let written = unless_stopped(stop, write).await;
        writer.abort().await;
        let (rows, files) = written?;
        let mut report = Report::default();
        if !files.is_empty() {
            commit.files = files;
            report.rows = rows;
            report.set_snapshot(table.commit(commit).await?);
        }
        Ok(report)
    }
}

impl Session {
    pub(crate) async fn insert(
        &self,
        mut insert: Insert,
        stop: &CancellationToken,
    ) -> Result<String> {
        if self.source(&insert.table).is_some() {
            return Err(refusal(insert.table.at(), "writing to a source table"));
        }
        let (address, mut table) = self.catalogs.table(&insert.table).await?;
        table.check_writable()?;
        let by_property = upserts_by_default(table.metadata().properties().get(UPSERT_PROPERTY));
        let stated = insert.options.flag("upsert-enabled")?.or(by_property);
        let upserts = stated.unwrap_or(false);
        let may_repeat_keys = stated.is_none()
            && !insert.overwrites
            && table.schema().identifier_field_ids().len() > 0;
        let sink = Sink { overwrites: insert.overwrites, upserts: upserts && !insert.overwrites };
        let branch = insert.options.take("branch");
        insert.options.finish("the option")?;
        if upserts && insert.overwrites {
            return Err(refusal(insert.table.at(), "INSERT OVERWRITE of a table that upserts")
                .with_hint("Add /*+ OPTIONS('upsert-enabled'='false') */ after its name."));
        }
        let on_main = table.clone();
        branch.iter().try_for_each(|branch| table.set_branch(branch))?;
        let Assignment { query, fields } = assign_columns(insert, &table)?;
        let inputs = unless_stopped(stop, self.resolve_inputs_for(query, Some(&on_main))).await?;
        let Inputs { query, relations } = &inputs;
        let reads_changes = |ResolvedRelation { kind, .. }: &ResolvedRelation| matches!(kind, RelationKind::Source { source, .. } if source.format.has_changes());
        if may_repeat_keys && !relations.iter().any(reads_changes) {
            let note = format!(
                "the table has a key, but these rows are appended, so a key may get several rows; set its property '{UPSERT_PROPERTY}'='true' to upsert"
            );
            (self.listener)(&Event::Note(&note.into()));
        }
        let mut target = TableSpec::new(address.catalog, address.name);
        target.branch = branch;
        target.mode = Some(sink.mode());
        let report = match &relations[..] {
            [ResolvedRelation { relation, kind: RelationKind::Source { source, rows } }]
                if rows.is_none() || check_stateless(query).is_ok() =>
            {
                let select = Select::from_query(query, &relation.input, Some(fields))?;
                self.run_job(self.build_source_job(source, target).await?, select, stop).await?
            }
            [ResolvedRelation { relation, kind: RelationKind::Followed(_) }] if sink.overwrites => {
                return Err(refusal(relation.name.at(), "INSERT OVERWRITE from a followed table"));
            }
            [ResolvedRelation { relation, kind: RelationKind::Followed(source) }] => {
                let select = Select::from_query(query, &relation.input, Some(fields))?;
                let mut job = JobSpec::new(SourceSpec::Table(source.clone()), target);
                job.records.schema = Some(source.table.scan().schema()?);
                job.name.clone_from(&self.job_name);
                // Only a source table has the option for dead letters.
                let report = self.run_job(job, select, stop).await;
                report.map_err(|error| error.without_advice_on(Setting::DeadLetters))?
            }
            _ => {
                let BoundedQuery { query, inputs } = inputs.into_bounded()?;
                // An upsert keeps the last row of each key, so the rows must stay in order.
                let resources = if upserts { Resources::Ordered } else { Resources::All };
                let plan = Plan::new(&query, inputs, resources(&self.context))?;
                let shape = Shape::assigned(
                    &fields,
                    plan.columns().fields().iter().map(|field| field.data_type()),
                )?;
                sink.write(&mut table, &plan, shape, stop).await?
            }
        };
        let (inserted, updated, deleted) = match report.upserted {
            Some(counts) => (counts.inserted, counts.updated, counts.deleted),
            None => (report.rows, 0, report.deletes),
        };
        let counts = [
            RowCount { rows: inserted, verb: "inserted" },
            RowCount { rows: updated, verb: "updated" },
            RowCount { rows: deleted, verb: "deleted" },
            RowCount { rows: report.dead_letters, verb: "set aside" },
        ];
        let shown =
            counts.into_iter().enumerate().filter(|(index, count)| *index == 0 || count.rows > 0);
        let line =
            summary(&Vec::from_iter(shown.map(|(_, count)| count)), report.snapshot.as_deref());
        Ok(if sink.overwrites && report.rows == 0 {
            line + ", so nothing was replaced"
        } else {
            line
        })
    }

    /// Builds the job that loads a source table into `target`.
    async fn build_source_job(
        &self,
        table: &SourceTable,
        mut target: TableSpec,
    ) -> Result<JobSpec> {
        let source = table.resolve_source(&self.catalogs.connector).await?;
        let is_stream = !matches!(source, SourceSpec::Files(_));
        let name = match source {
            SourceSpec::Kafka(_) => self.job_name.clone(),
            SourceSpec::Folder(_) => {
                self.job_name.clone().or(Some(table.name.last().value.clone()))
            }
            _ => None,
        };
        if table.format.has_changes() && target.mode == Some(Mode::Append) {
            target.mode = Some(Mode::Upsert);
        }
        target.allow_empty = target.mode == Some(Mode::OverwritePartitions) && !is_stream;
        if let Some(name) = &table.dead_letters {
            let parts =
                if name.contains('/') { vec![name.as_str()] } else { name.split('.').collect() };
            let (Address { catalog, name }, _) =
                self.catalogs.look_up(&Name(parts.into_iter().map(quoted).collect())).await?;
            target.dead_letters = Some(DeadLetterSpec::new(catalog, name));
        }
        let mut job = JobSpec::new(source, target);
        job.format = table.format.clone();
        job.records = table.records.clone();
        job.name = name;
        job.commit_every = self.commit_every.filter(|_| is_stream);
        Ok(job)
    }

    async fn run_job(
        &self,
        mut job: JobSpec,
        select: Select,
        stop: &CancellationToken,
    ) -> Result<Report> {
        job.transform = Some(Arc::new(select));
        let listener = self.listener.clone();
        Driver::new(job, &self.context)?.on_event(move |event| listener(event)).run(stop).await
    }
}
