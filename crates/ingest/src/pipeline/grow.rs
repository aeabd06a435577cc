//! Keeps the plan in step with the table's schema, whether this job or another engine changes it.

use std::collections::BTreeSet;
use std::sync::Arc;

use calve_core::evolve::{field_count, promote, union};
use calve_core::iceberg::spec::{FormatVersion, NestedFieldRef, Schema};
use calve_core::syntax::format_schema;
use calve_core::{Error, Result};
use calve_decode::{Decoder, Growth, Inference};
use calve_table::{Table, Writer};

use super::Pipeline;
use super::sift::{Plan, Sifted};
use crate::read::Piece;
use crate::{Event, Ingest, schema};

impl Plan {
    pub fn new(job: &Ingest, table: &Table, writer: &Writer, decoder: Decoder) -> Arc<Self> {
        let (with_metadata, sets_aside) = (job.kafka.with_metadata, job.dead_letters.is_some());
        Arc::new(Self {
            decoder,
            preparer: writer.preparer(),
            schema: job.source_schema(table.schema()).clone(),
            reshape: job.reshape.clone(),
            with_metadata,
            sets_aside,
        })
    }
}

/// What a writer is bound to.
#[derive(PartialEq)]
pub(super) struct Layout {
    fields: Vec<NestedFieldRef>,
    key: BTreeSet<i32>,
    spec_id: i32,
    order_id: i64,
    version: FormatVersion,
}

pub(super) fn layout(table: &Table) -> Layout {
    let metadata = table.metadata();
    Layout {
        fields: table.schema().as_struct().fields().to_vec(),
        key: table.schema().identifier_field_ids().collect(),
        spec_id: metadata.spec().spec_id(),
        order_id: metadata.sort_order().order_id,
        version: metadata.format_version(),
    }
}

impl Pipeline<'_> {
    /// Makes a new writer and a new plan, if the table is no longer what they were made for.
    pub(super) async fn follow_table(&mut self) -> Result<()> {
        if layout(self.table) == self.layout {
            return Ok(());
        }
        self.flush().await?;
        let mut writer = self.job.writer(self.table, self.context.memory())?;
        writer.take_over(&mut self.writer).await?;
        self.writer = writer;
        self.replan()
    }

    pub(super) fn replan(&mut self) -> Result<()> {
        let decoder = self.plan.borrow().decoder.for_schema(
            &*self.job.payload_schema(self.table.schema())?,
            self.job.column_names(self.table),
        )?;
        self.plan.send_replace(Plan::new(self.job, self.table, &self.writer, decoder));
        self.layout = layout(self.table);
        Ok(())
    }

    /// `sifted` under the newest plan, after the table has grown as far as its records ask.
    pub(super) async fn fit(&mut self, mut sifted: Sifted) -> Result<Sifted> {
        loop {
            let plan = self.plan.borrow().clone();
            if !Arc::ptr_eq(&plan, &sifted.plan) {
                sifted = self.context.run(move || Ok(plan.sift(sifted.piece))).await?;
            }
            let asks = sifted.letters.iter().any(|letter| letter.growth.is_some());
            // Someone may have added the column just before sending it.
            if asks && self.interval.is_some() && self.table.metadata_location().is_some() {
                self.table.refresh().await?;
            }
            if layout(self.table) == self.layout {
                let Some(grown) = self.grown(&sifted).await? else {
                    let notes = sifted.plan.decoder.take_notes();
                    notes.iter().for_each(|note| self.job.emit(&Event::Note(note.as_str())));
                    return Ok(sifted);
                };
                // Rows that cannot be read again must not share the fate of a change of schema.
                if !self.job.can_replay() && self.interval.is_some() && self.has_rows {
                    self.commit().await?;
                    continue;
                }
                self.job.emit(&Event::Note(&format!(
                    "evolving the schema to: {}",
                    format_schema(&grown)
                )));
                self.table.evolve(grown);
                self.is_evolving = true;
            }
            self.follow_table().await?;
        }
    }

    async fn grown(&mut self, sifted: &Sifted) -> Result<Option<Schema>> {
        let growths = || sifted.letters.iter().filter_map(|letter| letter.growth.as_deref());
        let states_columns = matches!(sifted.piece, Piece::Columns(_));
        if !self.job.options.evolve || !(states_columns || growths().next().is_some()) {
            return Ok(None);
        }
        let (before, last_id) =
            (self.table.schema().clone(), self.table.metadata().last_column_id());
        let mut grown = Schema::clone(&before);
        let names = self.job.column_names(self.table);
        let add = |schema: &Schema, found: &[NestedFieldRef], widen: bool| {
            union(schema, &names.resolve(schema, found), widen, last_id)
        };
        if let Piece::Columns(Ok(stated)) = &sifted.piece {
            grown = add(&grown, stated, true)?;
        }
        let has_nanos = self.table.metadata().format_version() >= FormatVersion::V3;
        for growth in growths() {
            if let Growth::Wider(path, ty) = growth {
                grown = promote(&grown, path, ty)?;
            }
        }
        if let Some(chunk) =
            sifted.piece.chunk().filter(|_| growths().any(|growth| *growth == Growth::Columns))
        {
            for stated in chunk.stated_columns(has_nanos) {
                grown = add(&grown, &stated, true)?;
            }
            // Files can all be read first, so that a new column's type fits every row of them.
            let inference = if self.job.can_start_again() {
                schema::of_everything(self.job, self.context).await?
            } else {
                Inference::of_good_records(chunk, &self.job.options)?
            };
            let mut options = self.job.options.clone();
            options.has_nanosecond_types = has_nanos;
            grown = add(&grown, &inference.valued_fields(&options), false)?;
            let is_new = |path: &str| {
                before.field_by_name(path).is_none() && grown.field_by_name(path).is_some()
            };
            inference
                .notes_on(&options, is_new)
                .iter()
                .for_each(|note| self.job.emit(&Event::Note(note.as_str())));
        }
        let added = field_count(&grown).saturating_sub(self.first_field_count);
        if added > self.job.max_new_columns && field_count(&grown) > field_count(&before) {
            let example = sifted
                .letters
                .iter()
                .find(|letter| letter.growth.is_some())
                .map_or(String::new(), |letter| format!(", as in {}", letter.error));
            return Err(Error::bad_input(format!("the input has {added} new columns, over the limit of {}{example}", self.job.max_new_columns))
                .with_hint("If keys are data, give the table a map column for them. Otherwise raise --max-new-columns."));
        }
        Ok((grown.as_struct() != before.as_struct()).then_some(grown))
    }
}
