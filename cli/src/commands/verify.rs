//! `calve verify`.

use calve_core::Error;
use calve_table::At;
use calve_table::inspect::verify;

use crate::args::{Global, TimeTravel};
use crate::output::{ListFormat, write_list};
use crate::terminal::counted;
use crate::{Failure, terminal};

const AFTER_HELP: &str = "\
Every snapshot is checked unless a flag selects one. The exit status is 1 if a file is missing or
damaged.

Examples:
  calve verify warehouse/db/events
  calve verify warehouse/db/events --ref main --format json";

/// Check that every file of a table exists, and has the size and row count that the metadata states
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Verify {
    /// The table to check
    table: String,
    /// The output format for the list of missing and damaged files
    #[arg(long, default_value = "table")]
    format: ListFormat,
    #[command(flatten)]
    time: TimeTravel,
}

impl Verify {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let at = Some(self.time.at()).filter(|at| !matches!(at, At::Current));
        let verification = verify(&global.load_table(&self.table).await?, at.as_ref()).await?;
        let checked = format!(
            "{} of {}",
            counted(verification.files, "file"),
            counted(verification.snapshots, "snapshot")
        );
        if verification.faults.is_empty() {
            terminal::say(&format!("checked {checked}, and found no fault"));
            return Ok(());
        }
        let listed = write_list(
            self.format,
            &verification.faults,
            ["problem", "snapshot_id", "path"],
            |fault| {
                [
                    Some(fault.problem.clone()),
                    fault.snapshot_id.map(|id| id.to_string()),
                    Some(fault.path.clone()),
                ]
            },
        );
        // A closed pipe is ignored here, because the exit status must still report the faults.
        if let Err(Failure::Error(error)) = listed {
            return Err(error.into());
        }
        let faults = counted(verification.faults.len() as u64, "fault");
        Err(Error::corrupt(format!("checked {checked}, and found {faults}")).into())
    }
}
