//! `calve view`.

use std::io::Write;

use calve_connect::absolute_location;
use calve_core::{Error, ErrorKind, Result};
use calve_table::Context;

use crate::args::Global;
use crate::view::{Server, Tables, check_embedded};
use crate::{Failure, signals, terminal};

const EXAMPLES: &str = "Examples:
  calve view warehouse/db/events
  calve view warehouse --allow-writes";

/// Browse tables in a web browser
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct View {
    /// The table, warehouse folder or namespace of the catalog to show [default: all tables]
    table: Option<String>,
    /// Listen on this port of 127.0.0.1 [default: any free port]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Print the URL without opening a browser
    #[arg(long)]
    no_open: bool,
    /// Let the viewer create tags, roll tables back and append rows
    #[arg(long)]
    allow_writes: bool,
    /// Also serve the files below this folder, for tables that have files outside their location.
    /// May be repeated
    #[arg(long, value_name = "FOLDER")]
    allow_folder: Vec<String>,
}

impl View {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        check_embedded()?;
        let context = global.context()?;
        let token = context.host().random();
        let tables = self.open_tables(global, context).await?;
        let server = Server::bind(self.port.unwrap_or(0), token).await?;
        let url = server.url()?;
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        signals::on_signal(move || drop(stop))?;
        writeln!(std::io::stdout(), "{url}")?;
        let access = if self.allow_writes { "the page may write" } else { "read-only" };
        terminal::say(&format!("serving until Ctrl-C; {access}"));
        if !self.no_open && open::that_detached(&url).is_err() {
            terminal::say("could not start a browser, so open the URL in one");
        }
        tokio::select! {
            ended = server.serve(tables) => Ok(ended?),
            _ = stopped => Ok(()),
        }
    }

    async fn open_tables(&self, global: &Global, context: Context) -> Result<Tables> {
        let namespace = global.connector(&context).namespace(self.table.as_deref())?;
        let mut tables = Tables::open(namespace.catalog, namespace.name, context).await?;
        tables.allows_writes = self.allow_writes;
        tables.other_folders = self
            .allow_folder
            .iter()
            .map(|folder| absolute_location(folder))
            .collect::<Result<_>>()?;
        match &self.table {
            Some(table) if tables.list().await?.is_empty() => Err(Error::new(
                ErrorKind::NotFound,
                format!("there is no table at or below {table}"),
            )),
            _ => Ok(tables),
        }
    }
}
