//! What a job's rows do to those that the table has: join them, replace them, or update them.
//!
//! A bounded load overwrites in its one commit, on every run. A stream has many commits, so it
//! replaces once, and the table remembers that under the job's name.

use calve_core::{Error, Result, TableDefinition, TableMetadata};
use calve_decode::Format;
use calve_table::{Overwrite, Scope, Table, Writer};

use crate::{Ingest, InputFormat, Source};

const UPSERT_PROPERTY: &str = "write.upsert.enabled";

/// What new rows do to those that the table has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// They join them.
    Append,
    /// They replace them all.
    Overwrite,
    /// They replace those of their own partitions.
    OverwritePartitions,
    /// Each replaces the row with its key.
    Upsert,
}

impl Ingest {
    pub(crate) fn is_debezium(&self) -> bool {
        self.format == Some(InputFormat::Text(Format::Debezium))
    }

    pub(crate) fn upserts(&self) -> bool {
        self.mode == Some(Mode::Upsert) || self.is_debezium()
    }

    fn scope(&self) -> Option<Scope> {
        match self.mode? {
            Mode::Overwrite => Some(Scope::Table),
            Mode::OverwritePartitions => Some(Scope::Partitions),
            Mode::Append | Mode::Upsert => None,
        }
    }

    /// Whether the job is one commit that replaces rows.
    pub(crate) fn is_bounded_overwrite(&self) -> bool {
        self.scope().is_some() && self.interval().is_none()
    }

    /// The rules of modes, each with whether it is broken.
    pub(crate) fn mode_rules(&self) -> [(bool, &'static str); 6] {
        let options = &self.options;
        [
            (
                self.is_debezium() && self.mode.is_some_and(|mode| mode != Mode::Upsert),
                "--format debezium always upserts: leave --mode out",
            ),
            (
                !self.is_debezium()
                    && (options.decimals.is_some() || !options.time_units.is_empty()),
                "--time-unit and --decimals are for --format debezium",
            ),
            (
                self.is_debezium() && options.decimal_separator.is_some(),
                "--decimal-separator is not for --format debezium",
            ),
            (
                self.allow_empty && !self.is_bounded_overwrite(),
                "--allow-empty is for an overwrite that is one commit; a stream replaces nothing until it has rows",
            ),
            (
                self.scope().is_some()
                    && self.interval().is_some()
                    && self.name.is_none()
                    && self.sources.iter().any(|source| {
                        source.size().is_some() || matches!(source, Source::Object(_))
                    }),
                "an overwrite from files is one commit: leave --commit-every out, or pass --job to make it a stream",
            ),
            (self.branch.as_deref() == Some(""), "--branch needs a name"),
        ]
    }

    /// This job with its mode settled by `table`, or by what a new table is to be.
    pub(crate) fn settled(&self, table: Option<&TableMetadata>) -> Result<Self> {
        let property = match table {
            Some(table) => table.properties().get(UPSERT_PROPERTY),
            None => self.definition.properties.get(UPSERT_PROPERTY).map(String::as_str),
        };
        let mut job = self.clone();
        if property.is_some_and(|value| value.trim().eq_ignore_ascii_case("true")) {
            job.mode.get_or_insert(Mode::Upsert);
        }
        // The messages that show a new table's columns also show its key.
        let may_show_key = job.is_debezium() && job.topics().is_some() && job.schema.is_none();
        let has_key = table.map_or(job.definition.key.is_some() || may_show_key, |table| {
            table.schema().identifier_field_ids().len() > 0
        });
        match (job.upserts() && !has_key, table) {
            (false, _) => Ok(job),
            (true, None) => Err(no_key()),
            (true, Some(_)) => Err(Error::invalid("the table has no key to upsert by").with_hint(
                "Set its identifier fields with another engine, or create a table with --key.",
            )),
        }
    }

    /// In a stream it leaves a quarter of `memory` to the source and to upkeep.
    pub(crate) fn writer(&self, table: &Table, memory: u64) -> Result<Writer> {
        let table = table.with_memory(memory - self.interval().map_or(0, |_| memory / 4));
        if self.upserts() { table.upsert_writer() } else { table.writer() }
    }

    /// What a new table is to be, with the key of Debezium's messages if none was given.
    pub(crate) fn keyed_definition(&self) -> Result<TableDefinition> {
        let mut definition = self.definition.clone();
        definition.key = definition.key.or_else(|| self.sampled_key.get().cloned());
        if self.upserts() && definition.key.is_none() { Err(no_key()) } else { Ok(definition) }
    }

    /// What the job's commits replace, given `table` as it is at the start.
    pub(crate) fn overwrite(&self, table: &Table) -> Option<Overwrite> {
        let scope = self.scope()?;
        if self.interval().is_none() {
            let base = table.head().map(|head| head.snapshot_id());
            return Some(Overwrite::Since { scope, base });
        }
        let typed = || Vec::from_iter(self.sources.iter().map(Source::to_string)).join(" ");
        Some(Overwrite::Once { scope, job: self.job_name().unwrap_or_else(typed) })
    }
}

fn no_key() -> Error {
    Error::invalid("an upsert needs a key")
        .with_hint("Pass --key with the columns that identify a row.")
}
