//! `calve expire`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::Duration;

use calve_core::Error;
use calve_core::expire::Limits;
use calve_table::{ORPHAN_AGE, SAFE_ORPHAN_AGE, Table};

use crate::args::Global;
use crate::terminal::{self, counted, printable};
use crate::{Failure, output};

const AFTER_HELP: &str = "\
A snapshot expires only if it is both older than --older-than and not among the last --keep.

Examples:
  calve expire warehouse/db/events --older-than 0s --keep 10
  calve expire warehouse/db/events --orphans --dry-run";

/// Expire old snapshots and delete the files that only they use, or delete orphan files
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Expire {
    /// The table to clean up
    table: String,
    /// Remove only snapshots and orphan files that are older than this, as in 12h [default: the
    /// table's retention; 3days for orphan files]
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Keep at least this many snapshots of each branch [default: the table's retention]
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
    /// Delete orphan files, which the table does not refer to. Snapshots then expire only if --keep
    /// is given
    #[arg(long)]
    orphans: bool,
    /// Confirm that nothing is writing to the table. Deleting orphan files that are under a day old
    /// needs this flag
    #[arg(long, requires = "orphans")]
    no_writers: bool,
    /// Print the files that would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Expire {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let age = self.older_than.unwrap_or(ORPHAN_AGE);
        if self.orphans && age < SAFE_ORPHAN_AGE && !self.no_writers && !self.dry_run {
            let error =
                Error::invalid("files under a day old may belong to a load that is running")
                    .with_hint(
                        "Use a longer --older-than, or stop every writer and pass --no-writers.",
                    );
            return Err(error.into());
        }
        let mut table = global.load_table(&self.table).await?;
        if !self.orphans || self.keep.is_some() {
            self.expire_snapshots(&mut table).await?;
        }
        if self.orphans {
            let files = match self.dry_run {
                true => table.find_orphans(age).await?,
                false => table.remove_orphans(age).await?,
            };
            self.report_deleted(&files, "orphan file")?;
        }
        Ok(())
    }

    async fn expire_snapshots(&self, table: &mut Table) -> Result<(), Failure> {
        let mut limits = Limits::default();
        limits.older_than = self.older_than;
        limits.keep = self.keep.map(usize::from);
        let report = match self.dry_run {
            true => table.plan_expiry(limits).await?,
            false => table.expire(limits).await?,
        };
        let verb = if self.dry_run { "would expire" } else { "expired" };
        report.refs.iter().for_each(|name| terminal::say(&format!("{verb} the ref {name:?}")));
        let policy = table.metadata().properties().retention()?;
        terminal::say(&format!(
            "{verb} {}, keeping the last {} and all those of the last {}",
            counted(report.snapshots.len() as u64, "snapshot"),
            limits.keep.unwrap_or(policy.min_snapshots),
            humantime::format_duration(limits.older_than.unwrap_or(policy.max_snapshot_age)),
        ));
        self.report_deleted(&report.files, "file")
    }

    fn report_deleted(&self, files: &[String], noun: &str) -> Result<(), Failure> {
        let verb = if self.dry_run { "would delete" } else { "deleted" };
        terminal::say(&format!("{verb} {}", counted(files.len() as u64, noun)));
        let mut out = output::stdout();
        for file in files.iter().filter(|_| self.dry_run) {
            writeln!(out, "{}", printable(file))?;
        }
        Ok(out.flush()?)
    }
}
