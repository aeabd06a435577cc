//! `calve drop`.

use calve_core::Result;

use crate::args::Global;
use crate::terminal;

const EXAMPLES: &str = "Examples:
  calve drop db.events --catalog prod
  calve drop warehouse/db/events --purge";

/// Remove a table from its catalog
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct DropTable {
    /// The table to drop
    table: String,
    /// Also delete the table's data and metadata files. A table in a folder needs this flag
    #[arg(long)]
    purge: bool,
}

impl DropTable {
    pub async fn run(self, global: &Global) -> Result<()> {
        global.load_table(&self.table).await?.drop_table(self.purge).await?;
        let files = if self.purge { "with its files" } else { "and kept its files" };
        terminal::say(&format!("dropped {}, {files}", self.table));
        Ok(())
    }
}
