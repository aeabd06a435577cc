//! `calve list`.

use std::io::Write;

use crate::args::Global;
use crate::{Failure, output, terminal};

const EXAMPLES: &str = "Examples:
  calve list warehouse
  calve list db --catalog warehouse";

/// List the tables in a folder, or in a namespace of a catalog
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct List {
    /// The folder, or the namespace of the catalog, to list [default: all tables]
    namespace: Option<String>,
}

impl List {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let namespace =
            global.connector(&global.context()?).namespace(self.namespace.as_deref())?;
        let folder = self.namespace.as_deref().unwrap_or(".").trim_end_matches('/');
        let mut out = output::stdout();
        // Each printed line can be passed to the other commands as their TABLE.
        for name in namespace.catalog.list(&namespace.name).await? {
            let path = name
                .levels()
                .iter()
                .fold(folder.to_owned(), |path, level| format!("{path}/{level}"));
            writeln!(
                out,
                "{}",
                terminal::printable(&if namespace.is_path { path } else { name.to_string() })
            )?;
        }
        Ok(out.flush()?)
    }
}
