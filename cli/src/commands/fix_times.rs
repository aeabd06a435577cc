//! `calve fix-times`.

use calve_core::Result;

use crate::args::Global;
use crate::terminal;

/// Move a table's times back to now, after a clock that ran ahead has dated it in the future
#[derive(clap::Args)]
#[command(
    after_help = "Check this machine's clock first: the earlier times cannot be restored.\n\nExample:\n  calve fix-times warehouse/db/events"
)]
pub struct FixTimes {
    /// The table that is dated in the future
    table: String,
}

impl FixTimes {
    pub async fn run(self, global: &Global) -> Result<()> {
        terminal::say(match global.table(&self.table).await?.fix_times().await? {
            true => "moved the table's future times back to now",
            false => "the table is not dated in the future",
        });
        Ok(())
    }
}
