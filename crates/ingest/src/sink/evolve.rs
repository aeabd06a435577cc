//! Keeps the plan in step with the table's schema, whether this job or another engine changes it.

use std::collections::BTreeSet;
use std::sync::Arc;

use calve_core::evolve::{field_count, promote, union};
use calve_core::iceberg::spec::{FormatVersion, NestedFieldRef, Schema};
use calve_core::properties::UpsertMethod;
use calve_core::schema::without_nanos;
use calve_core::syntax::format_schema;
use calve_core::{Error, Result, Setting, message};
use calve_decode::{Inference, SchemaChange, with_stated_types};
use calve_table::Table;

use super::{Plan, PreparedBatch, TableSink};
use crate::UnknownColumns;
use crate::format::OnBadRecord;

/// What a writer is bound to.
#[derive(PartialEq)]
pub(super) struct Layout {
    fields: Vec<NestedFieldRef>,
    key: BTreeSet<i32>,
    spec_id: i32,
    order_id: i64,
    version: FormatVersion,
    upsert_method: Option<UpsertMethod>,
}

impl Layout {
    pub fn of(table: &Table) -> Self {
        let metadata = table.metadata();
        Self {
            fields: table.schema().as_struct().fields().to_vec(),
            key: table.schema().identifier_field_ids().collect(),
            spec_id: metadata.spec().spec_id(),
            order_id: metadata.sort_order().order_id,
            version: metadata.format_version(),
            upsert_method: metadata.properties().upsert_method().ok(),
        }
    }
}

fn needs_columns(batch: &PreparedBatch) -> bool {
    batch.misfits().any(|record| record.schema_change.as_deref() == Some(&SchemaChange::Columns))
}

impl TableSink<'_> {
    /// Makes a new writer and a new plan, if the table is no longer what they were made for.
    /// Returns whether it did.
    pub(super) async fn follow_table(&mut self) -> Result<bool> {
        if Layout::of(self.table()) == self.layout {
            return Ok(false);
        }
        self.release_held().await?;
        self.flush().await?;
        let mut writer = self.target.writer()?;
        writer.take_over(&mut self.writer).await?;
        self.writer = writer;
        self.replan().map(|()| true)
    }

    pub(super) fn replan(&mut self) -> Result<()> {
        let (table, mapping) = (self.table(), &self.target.mapping);
        let payload = self.job.input.payload_schema(mapping.source_schema(table))?;
        let converter = self
            .plan
            .borrow()
            .target
            .converter
            .for_schema(&payload, mapping.column_names(table))?;
        self.plan.send_replace(Plan::new(&self.target, &self.writer, converter)?);
        self.layout = Layout::of(self.table());
        Ok(())
    }

    /// Returns `batch` as the plan for the table's newest schema decodes it.
    pub async fn bring_up_to_date(&mut self, mut batch: PreparedBatch) -> Result<PreparedBatch> {
        loop {
            let plan = self.plan.borrow().clone();
            if !Arc::ptr_eq(&plan, &batch.plan) {
                batch = self.job.context().run(move || Ok(plan.prepare(batch.raw))).await?;
            }
            // Someone may have added a column to the table just before sending it.
            let exists = self.table().metadata_location().is_some();
            if batch.misfits().next().is_some() && self.job.is_stream() && exists {
                self.target.table.refresh().await?;
            }
            if !self.follow_table().await? {
                return Ok(batch);
            }
        }
    }

    /// Whether the table is to get columns for `batch` whose types must be inferred.
    pub fn infers_columns_for(&self, batch: &PreparedBatch) -> bool {
        self.target.evolves() && needs_columns(batch)
    }

    /// The schema that the table needs for `batch`, if the job may evolve the table and the current
    /// schema will not do. New columns take their types from `whole_input`, or else from the batch.
    pub fn evolved_schema(
        &self,
        batch: &PreparedBatch,
        whole_input: Option<Inference>,
    ) -> Result<Option<Schema>> {
        if !self.target.evolves() {
            return Ok(None);
        }
        let (table, request) = (self.table(), &batch.plan.target.request);
        let decoder = self.job.input.decoders.of(&batch.raw);
        let declared = decoder.declared_columns(&batch.raw);
        if declared.is_empty() && batch.misfits().next().is_none() {
            return Ok(None);
        }
        let (current, options) = (table.schema(), &request.options);
        let add = |schema: &Schema, fields: &[NestedFieldRef], may_widen: bool| {
            let fields = options.column_names.resolve(schema, fields);
            union(schema, &fields, may_widen, table.metadata().last_column_id())
        };
        let mut evolved = Schema::clone(current);
        for columns in declared.into_iter().flatten() {
            let columns =
                if options.has_nanosecond_types { columns } else { without_nanos(&columns) };
            evolved = add(&evolved, &with_stated_types(&columns, options), true)?;
        }
        for record in batch.misfits() {
            if let Some(SchemaChange::Promotion(path, ty)) = record.schema_change.as_deref() {
                evolved = promote(&evolved, path, ty)?;
            }
        }
        if needs_columns(batch) {
            let observation = decoder.observe(&batch.raw, request, OnBadRecord::Skip)?;
            for columns in &observation.embedded_columns {
                // Each schema's columns are named for the table as it is now, so they go in one by one.
                if evolved.as_struct() == current.as_struct() {
                    evolved = add(&evolved, columns, true)?;
                }
            }
            let inference = whole_input.unwrap_or(observation.inference);
            evolved = add(&evolved, &inference.typed_fields(options), false)?;
            let is_new = |path: &str| {
                current.field_by_name(path).is_none() && evolved.field_by_name(path).is_some()
            };
            inference.notes_on(options, is_new).into_iter().for_each(|note| self.job.note(note));
        }
        self.check_growth(&evolved, batch)?;
        Ok((evolved.as_struct() != current.as_struct()).then_some(evolved))
    }

    fn check_growth(&self, evolved: &Schema, batch: &PreparedBatch) -> Result<()> {
        let UnknownColumns::Evolve { max_new_columns } = self.job.spec.records.unknown_columns
        else {
            return Ok(());
        };
        let added = field_count(evolved).saturating_sub(self.initial_field_count);
        if added <= max_new_columns || field_count(evolved) <= field_count(self.table().schema()) {
            return Ok(());
        }
        let example = batch.misfits().next().map(|record| format!(", as in {}", record.error));
        let example = example.unwrap_or_default();
        Err(Error::bad_input(format!(
            "the input has {added} new columns, over the limit of {max_new_columns}{example}"
        ))
        .with_advice("If keys are data, give the table a map column for them.")
        .with_advice(message!["Otherwise raise ", Setting::MaxNewColumns, "."]))
    }

    /// Writes later rows in `schema`, which the next commit makes the table's.
    pub async fn evolve(&mut self, schema: Schema) -> Result<()> {
        self.job.note(format!("evolving the schema to: {}", format_schema(&schema)));
        self.target.table.evolve(schema);
        self.uncommitted.changes_schema = true;
        self.follow_table().await.map(drop)
    }

    /// Passes on what the decoder has to say about the records that it has decoded so far.
    pub fn report_decoder_notes(&self) {
        let notes = self.plan.borrow().target.converter.take_notes();
        notes.into_iter().for_each(|note| self.job.note(note));
    }
}
