//! `calve create`.

use calve_core::{Error, ErrorKind, Result};
use calve_table::Table;

use crate::args::{Global, TableOptions};
use crate::terminal;

const EXAMPLES: &str = "Examples:
  calve create warehouse/db/people --schema 'id int not null, name string' --key id
  calve create warehouse/db/events --schema 'id long, ts timestamptz' --partition-by 'day(ts)'";

/// Create an empty table
#[derive(clap::Args)]
#[command(mut_arg("schema", |arg| arg.required(true)))]
#[command(after_help = EXAMPLES)]
pub struct Create {
    /// The table to create
    table: String,
    #[command(flatten)]
    options: TableOptions,
}

impl Create {
    pub async fn run(self, global: &Global) -> Result<()> {
        let schema =
            self.options.schema()?.ok_or_else(|| Error::invalid("--schema is required"))?;
        let context = global.context()?;
        let address = global.address(&self.table, &context)?;
        if Table::load(address.catalog.clone(), address.name.clone(), &context).await?.is_some() {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("the table {} already exists", self.table),
            ));
        }
        let mut table = Table::stage(
            address.catalog.clone(),
            address.name.clone(),
            &context,
            &schema,
            &self.options.definition()?,
        )
        .await?;
        table.create().await.inspect_err(|_| address.remove_empty_folders())?;
        terminal::say(&terminal::created(table.metadata()));
        Ok(())
    }
}
