//! `calve diff`.

use std::io::Write;

use calve_core::{Error, Result};
use calve_table::inspect::{self, Changed, Difference, Totals, format_partition};
use futures::TryStreamExt;

use crate::Failure;
use crate::args::Global;
use crate::output::{self, ListFormat, RowFormat, RowWriter, write_list};
use crate::terminal::{counted, printable};

const EXAMPLES: &str = "Examples:
  calve diff warehouse/db/events 2026-03-01T22:00:00Z
  calve diff warehouse/db/events main audit --rows --format csv";

/// Show the differences between two snapshots of a table
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Diff {
    /// The table whose snapshots are compared
    table: String,
    /// The snapshot to compare from: a snapshot id, a branch, a tag, or a time in ISO 8601
    #[arg(allow_negative_numbers = true)]
    from: String,
    /// The snapshot to compare to, in the same forms as FROM [default: the current snapshot]
    #[arg(allow_negative_numbers = true)]
    to: Option<String>,
    /// Print the rows that were deleted and inserted, instead of files and settings
    #[arg(long)]
    rows: bool,
    /// The output format. Without --rows, only table and json are allowed
    #[arg(long, default_value = "table")]
    format: RowFormat,
}

impl Diff {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let table = global.load_table(&self.table).await?;
        let from = table.parse_at(&self.from)?;
        let to = self.to.map(|text| table.parse_at(&text)).transpose()?.unwrap_or_default();
        match (self.rows, self.format) {
            (true, format) => {
                let changes = table.changes_between(Some(&from), &to)?;
                let schema = changes.schema()?;
                let mut batches = changes.batches().await?;
                let mut writer = RowWriter::new(format, &schema)?;
                while let Some(batch) = batches.try_next().await? {
                    writer.write(&batch, &schema)?;
                }
                writer.finish()
            }
            (false, format @ (RowFormat::Table | RowFormat::Json)) => {
                let difference = inspect::diff(&table, Some(&from), &to).await?;
                match format {
                    RowFormat::Table => print_difference(&difference)?,
                    _ => write_list(ListFormat::Json, &[&difference], [], |_| [])?,
                }
                super::check_damage(&difference.damage)
            }
            _ => Err(Error::invalid("without --rows, the formats are table and json").into()),
        }
    }
}

fn format_totals(sign: char, totals: Totals) -> String {
    let Totals { data_files, records, delete_files, bytes, .. } = totals;
    let files = counted(data_files, "data file");
    let rows = counted(records, "row");
    let deletes = counted(delete_files, "delete file");
    format!("{sign}{files} of {rows}, {sign}{deletes}, {sign}{}", indicatif::HumanBytes(bytes))
}

fn format_change(Changed { name, before, after, .. }: &Changed) -> String {
    match (before, after) {
        (Some(before), Some(after)) => format!("~ {name}: {before} -> {after}"),
        (None, after) => format!("+ {name}: {}", after.as_deref().unwrap_or_default()),
        (Some(before), None) => format!("- {name}: {before}"),
    }
}

fn print_difference(difference: &Difference) -> Result<(), Failure> {
    let sides = [('+', &difference.added_files), ('-', &difference.removed_files)];
    let totals = sides.map(|(sign, files)| format_totals(sign, Totals::of(files)));
    let partitions = difference
        .partitions
        .iter()
        .filter(|entry| !entry.partition.is_empty())
        .flat_map(|entry| {
            let sides = [('+', entry.added), ('-', entry.removed)].into_iter();
            let sides = sides.filter(|(_, totals)| totals.data_files + totals.delete_files > 0);
            sides.map(|(sign, totals)| {
                format!("{}: {}", format_partition(&entry.partition), format_totals(sign, totals))
            })
        });
    let files = sides.iter().flat_map(|(sign, files)| {
        files.iter().map(move |file| format!("{sign} {}", file.file_path))
    });
    let properties = match &difference.properties {
        Some(changes) => changes.iter().map(format_change).collect(),
        None => vec!["not known, since the metadata file of that time is gone".to_owned()],
    };
    let [from, to] =
        [difference.from, difference.to].map(|id| id.map_or("none".into(), |id| id.to_string()));
    let mut out = output::stdout();
    for (title, lines) in [
        (format!("snapshot {from} to {to}"), totals.to_vec()),
        ("schema".to_owned(), difference.schema.iter().map(format_change).collect()),
        ("properties".to_owned(), properties),
        ("partitions".to_owned(), partitions.collect()),
        ("files".to_owned(), files.collect()),
    ] {
        if !lines.is_empty() {
            writeln!(out, "{title}")?;
        }
        lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
    }
    Ok(out.flush()?)
}
