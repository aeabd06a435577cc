//! `calve fix-times`.

use calve_core::Result;

use crate::args::Global;
use crate::terminal;

const AFTER_HELP: &str = "\
Check this machine's clock first: the old timestamps cannot be restored.

Examples:
  calve fix-times warehouse/db/events";

/// Move a table's future timestamps back to now, after a writer's clock ran ahead
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct FixTimes {
    /// The table whose metadata has timestamps in the future
    table: String,
}

impl FixTimes {
    pub async fn run(self, global: &Global) -> Result<()> {
        terminal::say(match global.load_table(&self.table).await?.fix_times().await? {
            true => "moved the table's future times back to now",
            false => "the table is not dated in the future",
        });
        Ok(())
    }
}
