//! Keeps the change events of two source tables out of one table, where their keys would meet.

use std::collections::BTreeSet;

use calve_core::{Error, Result, Setting, message};
use calve_table::{Commit, Table};

/// The table property that names the source table.
const PROPERTY: &str = "calve.source-table";

/// The table property that says that it has had events of another source table too.
const MERGED_PROPERTY: &str = "calve.source-table.merged";

pub(super) fn has_merged(table: &Table) -> bool {
    table.metadata().properties().get(MERGED_PROPERTY) == Some("true")
}

#[derive(Default)]
pub(super) struct SourceTableClaim {
    /// The source table that the next commit makes the table's, if the table has none.
    owner: Option<String>,
    /// Whether that commit is the first with events of another one.
    merges: bool,
}

impl SourceTableClaim {
    /// Fails unless `sources` are all the source table of `table`, or they may be `merged`.
    pub fn check(&mut self, sources: &BTreeSet<String>, table: &Table, merged: bool) -> Result<()> {
        let Some(first) = sources.first() else { return Ok(()) };
        let stored = table.metadata().properties().get(PROPERTY);
        let owner = stored.or(self.owner.as_deref()).unwrap_or(first).to_owned();
        if let Some(other) = sources.iter().find(|source| !merged && **source != owner) {
            let why = format!("events of {other} would overwrite and delete rows of {owner}");
            return Err(Error::bad_input(why)
                .with_advice(message![
                    "To give each source table its own, put ",
                    Setting::Table.to("{schema}/{table}"),
                    " in the table's name."
                ])
                .with_advice(message![
                    "If they are shards whose keys never meet, or one was renamed, pass ",
                    Setting::MergeSources,
                    "."
                ]));
        }
        self.merges |= sources.iter().any(|source| *source != owner) && !has_merged(table);
        if stored.is_none() {
            self.owner = Some(owner);
        }
        Ok(())
    }

    pub fn fill(&mut self, commit: &mut Commit, merged: bool) {
        let properties = if merged { &mut commit.properties } else { &mut commit.claims };
        properties.extend(self.owner.take().map(|owner| (PROPERTY.to_owned(), owner)));
        properties.extend(self.merges.then(|| (MERGED_PROPERTY.to_owned(), "true".to_owned())));
    }
}
