//! The flags that several commands share.

use std::path::PathBuf;
use std::sync::Arc;

use calve_connect::{Connector, KeyCache, NativeHost, TableAddress};
use calve_core::iceberg::spec::{FormatVersion, Schema};
use calve_core::syntax::parse_schema;
use calve_core::text::parse_millis;
use calve_core::{Error, Result, TableDefinition};
use calve_table::{At, Context, Table};

use crate::commands::Command;

const AFTER_HELP: &str = "\
A TABLE is a folder or its URL, a *.metadata.json file (read-only), or namespace.name with --catalog.

Examples:
  calve ingest events.csv warehouse/db/events
  calve read warehouse/db/events --limit 10";

/// Stream Kafka, sockets and files into Apache Iceberg tables, and read the tables
#[derive(clap::Parser)]
#[command(
    name = "calve",
    version,
    after_help = AFTER_HELP
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Look up tables in this catalog: a URL, a warehouse folder, or a name in .pyiceberg.yaml
    #[arg(long, global = true, value_name = "NAME|URL")]
    pub catalog: Option<String>,
    /// Set a property of the catalog or of the object store, such as s3.endpoint. May be repeated
    #[arg(long, global = true, value_name = "KEY=VALUE", value_parser = key_value)]
    catalog_property: Vec<(String, String)>,
    /// Keep memory use within this budget
    #[arg(long, global = true, value_name = "SIZE", default_value = "256MiB", value_parser = memory)]
    memory: u64,
    /// Read more flags from this TOML file, whose keys are the flags' names. Flags on the command
    /// line take precedence
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The format of the messages on stderr
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    /// Plain text
    Text,
    /// One JSON object for each message
    Json,
}

impl Global {
    pub fn context(&self) -> Result<Context> {
        Ok(Context::new(Arc::new(NativeHost::new()?.with_key_cache(key_cache()?)))
            .with_memory(self.memory)
            .with_spelling(crate::spelling::as_flag))
    }

    pub fn connector(&self, context: &Context) -> Connector {
        Connector::new(
            self.catalog.as_deref(),
            self.catalog_property.iter().cloned().collect(),
            context,
        )
    }

    pub fn address(&self, table: &str, context: &Context) -> Result<TableAddress> {
        self.connector(context).table(table)
    }

    /// Loads the table called `table`, which must exist.
    pub async fn load_table(&self, table: &str) -> Result<Table> {
        let context = self.context()?;
        self.address(table, &context)?.load(&context).await
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "New table")]
pub struct TableOptions {
    /// The columns, as in 'id long not null, name string, tags list<string>'
    #[arg(long, value_name = "COLUMNS")]
    schema: Option<String>,
    /// The partition spec, as in 'loc, day(ts), bucket(16, id)'
    #[arg(long, value_name = "FIELDS")]
    partition_by: Option<String>,
    /// The sort order of the rows in each data file, as in 'ts desc, id'
    #[arg(long, value_name = "FIELDS")]
    sort_by: Option<String>,
    /// The columns that identify a row, which Iceberg calls identifier fields
    #[arg(long, value_name = "COLUMNS")]
    key: Option<String>,
    /// The version of the Iceberg format [default: 2]
    #[arg(long, value_name = "1|2|3", value_parser = format_version)]
    format_version: Option<FormatVersion>,
    /// Set a table property, such as write.parquet.compression-codec=snappy. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    property: Vec<(String, String)>,
    /// The location of the table's files, if the catalog allows a choice
    #[arg(long, value_name = "URL")]
    location: Option<String>,
}

impl TableOptions {
    pub fn schema(&self) -> Result<Option<Schema>> {
        self.schema.as_deref().map(parse_schema).transpose().map_err(|error| error.at("--schema"))
    }

    pub fn definition(self) -> Result<TableDefinition> {
        let mut definition = TableDefinition::default();
        definition.partition_by = self.partition_by;
        definition.sort_by = self.sort_by;
        definition.key = self.key;
        definition.format_version = self.format_version;
        definition.properties = self.property.into_iter().collect();
        definition.location =
            self.location.as_deref().map(calve_connect::absolute_location).transpose()?;
        Ok(definition)
    }
}

// Each flag names its heading, because `next_help_heading` would also apply to the flags that follow
// these in a command.
#[derive(clap::Args)]
#[group(multiple = false)]
pub struct TimeTravel {
    /// Use the snapshot with this id
    #[arg(long, value_name = "ID", allow_negative_numbers = true, help_heading = "Snapshot")]
    snapshot: Option<i64>,
    /// Use the snapshot that was current at this time: ISO 8601 (UTC by default), or epoch
    /// milliseconds
    #[arg(long, value_name = "TIME", value_parser = time_ms, help_heading = "Snapshot")]
    as_of: Option<i64>,
    /// Use the snapshot that this branch or tag points to
    #[arg(long, value_name = "NAME", help_heading = "Snapshot")]
    r#ref: Option<String>,
}

impl TimeTravel {
    pub fn at(&self) -> At {
        self.snapshot
            .map(At::Snapshot)
            .or(self.as_of.map(At::Time))
            .or(self.r#ref.clone().map(At::Ref))
            .unwrap_or_default()
    }
}

pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("write KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// The cache that `CALVE_KEY_CACHE` and `CALVE_KEY_CACHE_SIZE` describe.
fn key_cache() -> Result<KeyCache> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let folder = variable("CALVE_KEY_CACHE").map(PathBuf::from).unwrap_or_else(|| {
        let in_home = || std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(".cache");
        variable("XDG_CACHE_HOME").map_or_else(in_home, PathBuf::from).join("calve")
    });
    let size = variable("CALVE_KEY_CACHE_SIZE").unwrap_or_else(|| "32GiB".into());
    let size = size.to_string_lossy().parse::<bytesize::ByteSize>().map_err(|_| {
        Error::invalid(format!("CALVE_KEY_CACHE_SIZE is {size:?}, not a size such as 10GiB"))
    })?;
    Ok(KeyCache::new(folder, size.as_u64()))
}

fn memory(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<bytesize::ByteSize>()?.as_u64();
    if bytes < 16_000_000 { Err("the least is 16MB".to_owned()) } else { Ok(bytes) }
}

fn format_version(text: &str) -> Result<FormatVersion, &'static str> {
    serde_json::from_str(text).map_err(|_| "the versions are 1, 2 and 3")
}

pub fn time_ms(text: &str) -> Result<i64, &'static str> {
    match text.parse() {
        // This range is the years 1973 to 2286. Any other number is a time in another unit, or a
        // date without dashes.
        Ok(ms @ (0 | 100_000_000_000..10_000_000_000_000)) => Ok(ms),
        Ok(_) => Err(
            "a number is milliseconds since the epoch, and has 12 or 13 digits; write that, or a time such as 2026-03-01T12:00:00Z",
        ),
        Err(_) => parse_millis(text)
            .ok_or("write a time such as 2026-03-01T12:00:00Z, or milliseconds since the epoch"),
    }
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::Args;

    /// Returns `command` and all of its subcommands, each with the names that lead to it.
    fn walk(command: &clap::Command, parent: &[String]) -> Vec<(Vec<String>, clap::Command)> {
        let path = [parent, &[command.get_name().to_owned()]].concat();
        let mut commands = vec![(path.clone(), command.clone())];
        commands.extend(command.get_subcommands().flat_map(|child| walk(child, &path)));
        commands
    }

    fn examples(command: &clap::Command) -> Vec<String> {
        let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let lines = text.lines().skip_while(|line| *line != "Examples:").skip(1);
        lines.map(|line| line.trim().to_owned()).collect()
    }

    /// Returns the words of each call of `calve` in a shell pipeline, without redirections.
    fn calve_calls(pipeline: &str) -> Vec<Vec<String>> {
        let words = shlex::split(pipeline).unwrap_or_else(|| panic!("bad quoting: {pipeline}"));
        words
            .split(|word| ["|", ">", "<"].contains(&word.as_str()))
            .filter(|call| call.first().is_some_and(|program| program == "calve"))
            .map(<[String]>::to_vec)
            .collect()
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        for (path, command) in walk(&Args::command(), &[]) {
            let examples = examples(&command);
            assert!(!examples.is_empty(), "{path:?} has no example");
            for example in examples {
                let calls = calve_calls(&example);
                let calls_command =
                    |call: &Vec<String>| path.iter().all(|name| call.contains(name));
                assert!(calls.iter().any(calls_command), "not a call of {path:?}: {example}");
                for call in calls {
                    if let Err(error) = Args::try_parse_from(call) {
                        panic!("{example}\n{error}");
                    }
                }
            }
        }
    }

    #[test]
    fn every_command_and_flag_has_help() {
        for (path, command) in walk(&Args::command(), &[]) {
            assert!(command.get_about().is_some(), "{path:?} has no description");
            for arg in command.get_arguments() {
                assert!(arg.get_help().is_some(), "{} of {path:?} has no help", arg.get_id());
            }
        }
    }
}
