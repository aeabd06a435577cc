//! A table, and all that has been settled about how a job writes to it.

use std::sync::Arc;

use calve_core::iceberg::spec::FormatVersion;
use calve_core::properties::UpsertMethod;
use calve_core::snapshot::summary_count;
use calve_core::{ErrorKind, Remedy, Result, message};
use calve_decode::Options;
use calve_table::{Overwrite, Table, Writer};

use crate::batch::RejectedRecord;
use crate::columns::ColumnMapping;
use crate::job::Job;
use crate::source::{Purpose, ReadRequest};
use crate::{Event, Mode, TableSpec};

pub(crate) struct Target<'a> {
    pub job: &'a Job,
    pub spec: &'a TableSpec,
    /// It may be only staged, and then comes to exist with its first commit.
    pub table: Table,
    pub mode: Mode,
    pub mapping: ColumnMapping,
    /// The record that will stop the job, once those before it have been read again and committed.
    pub unmatched: Option<RejectedRecord>,
}

impl Target<'_> {
    /// Whether the job is one commit that replaces rows.
    pub fn is_bounded_overwrite(&self) -> bool {
        self.mode.overwrite_scope().is_some() && !self.job.is_stream()
    }

    /// Whether a delete keeps its row.
    pub fn deletes_softly(&self) -> bool {
        self.mode == Mode::Upsert && super::soft_delete::is_set_in(&self.table)
    }

    /// Whether the table grows to fit the records. With a transform it has grown once, at the start.
    pub fn evolves(&self) -> bool {
        self.job.input.options.evolve && matches!(self.mapping, ColumnMapping::Direct)
    }

    /// How to read and decode the source for the table as it is now.
    pub fn read_request(&self) -> Result<ReadRequest> {
        let input = &self.job.input;
        let source = self.mapping.source_schema(&self.table);
        let is_required =
            |name: &&str| source.field_by_name(name).is_some_and(|field| field.required);
        Ok(ReadRequest {
            purpose: Purpose::Load,
            schema: Some(input.payload_schema(source)?),
            options: self.decode_options(),
            applies_tombstones: self.mode == Mode::Upsert,
            decodes_keys: None,
            required_key_column: input.metadata.key_column().filter(is_required).map(str::to_owned),
            is_replacement: self.is_bounded_overwrite(),
        })
    }

    pub fn decode_options(&self) -> Options {
        let mut options = self.job.input.options.clone();
        options.evolve = self.evolves();
        options.has_nanosecond_types = self.table.metadata().format_version() >= FormatVersion::V3;
        options.column_names = Arc::new(self.mapping.column_names(&self.table));
        options
    }

    /// A new writer. In a stream it leaves a quarter of the memory to the source and to maintenance.
    pub fn writer(&self) -> Result<Writer> {
        let memory = self.job.context().memory();
        let table =
            self.table.with_share(memory - if self.job.is_stream() { memory / 4 } else { 0 });
        if self.mode == Mode::Upsert { table.upsert_writer() } else { table.writer() }
    }

    /// What the job's commits replace. Call this before the first commit.
    pub(super) fn overwrite(&self) -> Option<Overwrite> {
        let scope = self.mode.overwrite_scope()?;
        if !self.job.is_stream() {
            let base = self.table.head().map(|head| head.snapshot_id());
            return Some(Overwrite::Since { scope, base });
        }
        let job = self.job.name().map_or_else(|| self.job.input.source.name(), str::to_owned);
        Some(Overwrite::Once { scope, job })
    }

    /// Whether each commit also expires snapshots, and is followed by compaction.
    pub(super) fn is_maintained(&self) -> Result<bool> {
        match self.spec.maintain {
            Some(maintains) => Ok(maintains),
            None => Ok(self.job.is_stream() && self.table.metadata().properties().is_maintained()?),
        }
    }

    /// Tells of equality deletes that an upsert by position will leave in the table.
    pub(super) fn report_equality_deletes(&self) -> Result<()> {
        let head = self.table.head().filter(|_| self.mode == Mode::Upsert);
        if head.is_some_and(|head| summary_count(head, "total-equality-deletes") > 0)
            && self.table.metadata().properties().upsert_method()? == UpsertMethod::PositionDeletes
            && !self.is_maintained()?
        {
            self.job.note(message![
                "the table has equality deletes, which some engines cannot read; ",
                Remedy::Compact,
                " applies them"
            ]);
        }
        Ok(())
    }

    /// Creates the table with no rows, if it is only staged.
    pub async fn create_if_staged(&mut self) -> Result<()> {
        if create_if_staged(&mut self.table).await? {
            self.job.emit(&Event::Created(self.table.metadata()));
        }
        Ok(())
    }
}

/// Creates a staged `table` with no rows. Returns false if the table exists, or if another writer
/// has just created it.
pub(crate) async fn create_if_staged(table: &mut Table) -> Result<bool> {
    let is_staged = table.metadata_location().is_none();
    match table.create().await {
        Err(error)
            if error.kind() == ErrorKind::Conflict && table.metadata_location().is_some() =>
        {
            Ok(false)
        }
        other => other.map(|()| is_staged),
    }
}
