//! `calve compact`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use bytesize::ByteSize;
use calve_core::syntax::parse_filter;
use calve_core::{Error, ErrorKind, Result};
use calve_table::{CompactOptions, CompactReport, CompactionPlan, Table};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::args::Global;
use crate::output::{ListFormat, write_list};
use crate::{Failure, terminal};

const EXAMPLES: &str = r#"Examples:
  calve compact warehouse/db/events --where "loc = 'oslo'"
  calve compact db/t --plan | calve compact db/t --run-task - | calve compact db/t --commit -"#;

/// Merge small data files, apply deletes and merge manifests. Writers can keep running
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Compact {
    /// The table to compact
    table: String,
    /// Show what would be rewritten, and change nothing
    #[arg(long, group = "step")]
    dry_run: bool,
    /// Rewrite only the files that may hold a row for which this SQL condition is true
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, conflicts_with_all = LATER_STEPS, help_heading = "Files to rewrite")]
    r#where: Option<String>,
    /// Compact this branch [default: main]
    #[arg(long, value_name = "NAME", help_heading = "Files to rewrite")]
    branch: Option<String>,
    /// The target size of the new data files [default: the table's property
    /// write.target-file-size-bytes, or 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = target_size, conflicts_with_all = LATER_STEPS, help_heading = "New files")]
    target_size: Option<u64>,
    /// Sort the rows of each partition, as in 'ts desc, id'
    #[arg(long, value_name = "FIELDS", conflicts_with_all = LATER_STEPS, help_heading = "New files")]
    sort_by: Option<String>,
    /// Print the rewrite tasks, one on each line, as input for --run-task
    #[arg(long, group = "step", help_heading = "On a cluster")]
    plan: bool,
    /// Run the tasks in this file (- for stdin), and print the result of each task
    #[arg(long, value_name = "FILE", group = "step", help_heading = "On a cluster")]
    run_task: Option<PathBuf>,
    /// Commit the results of --run-task that are in this file (- for stdin)
    #[arg(long, value_name = "FILE", group = "step", help_heading = "On a cluster")]
    commit: Option<PathBuf>,
}

/// The flags that work from an existing plan, and so conflict with the planning flags.
const LATER_STEPS: [&str; 2] = ["run_task", "commit"];

fn target_size(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<ByteSize>()?.as_u64();
    if bytes < 1000 {
        Err("the least is 1KB; give a unit, as in 512MiB".to_owned())
    } else {
        Ok(bytes)
    }
}

fn read_json_lines<T: DeserializeOwned>(path: &Path, what: &str) -> Result<Vec<T>> {
    let is_stdin = path == Path::new("-");
    let text = if is_stdin {
        std::io::read_to_string(std::io::stdin())
    } else {
        std::fs::read_to_string(path)
    };
    let name = if is_stdin { Path::new("stdin") } else { path }.display();
    let text = text.map_err(|error| Error::from_io(error).at(&name))?;
    let items = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>();
    items.map_err(|error| Error::bad_input(format!("{name} does not hold {what}: {error}")))
}

fn print_json_line(item: &impl Serialize) -> Result<(), Failure> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(item).map_err(Error::internal)?)?)
}

impl Compact {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let started = Instant::now();
        if let Some(path) = &self.run_task {
            let tasks = read_json_lines(path, "tasks from --plan")?;
            let table = self.load_branch(global).await?;
            for task in &tasks {
                print_json_line(&table.run_rewrite(task).await?)?;
            }
            return Ok(());
        }
        if let Some(path) = &self.commit {
            let results = read_json_lines(path, "results from --run-task")?;
            let report = self.load_branch(global).await?.commit_rewrites(results).await?;
            print_report(&report, started);
            return match report.overtaken_tasks {
                0 => Ok(()),
                count => Err(Error::new(
                    ErrorKind::Conflict,
                    format!(
                        "results left out, because their files have changed since the plan: {count}"
                    ),
                )
                .with_hint("Any other results are committed. Plan again for the rest.")
                .into()),
            };
        }
        let mut table = self.load_branch(global).await?;
        let mut options = CompactOptions::default();
        let filter = self.r#where.map(|text| parse_filter(&text, table.schema()));
        options.filter = filter.transpose().map_err(|error| error.at("--where"))?;
        options.target_bytes = self.target_size;
        options.sort_by = self.sort_by;
        if self.plan {
            table.plan_compaction(&options).await?.tasks.iter().try_for_each(print_json_line)
        } else if self.dry_run {
            print_plan(&table.plan_compaction(&options).await?)
        } else {
            print_report(&table.compact(&options).await?, started);
            Ok(())
        }
    }

    async fn load_branch(&self, global: &Global) -> Result<Table> {
        let mut table = global.load_table(&self.table).await?;
        if let Some(branch) = &self.branch {
            super::refs::use_branch(&mut table, branch)?;
        }
        Ok(table)
    }
}

fn print_plan(CompactionPlan { tasks, needs_tidying, .. }: &CompactionPlan) -> Result<(), Failure> {
    if tasks.is_empty() {
        terminal::say(if *needs_tidying {
            "would merge manifests, and drop any unused delete files"
        } else {
            "nothing to compact"
        });
        return Ok(());
    }
    write_list(ListFormat::Table, tasks, ["partition", "files", "bytes", "delete_files"], |task| {
        let counts = [task.file_count() as u64, task.bytes(), task.delete_file_count() as u64];
        let [files, bytes, deletes] = counts.map(|count| Some(count.to_string()));
        [Some(task.partition().to_owned()), files, bytes, deletes]
    })
}

fn print_report(report: &CompactReport, started: Instant) {
    let CompactReport { removed_files, added_files, added_bytes, removed_delete_files, .. } =
        report;
    terminal::say(&match &report.snapshot {
        None if report.repeated_tasks > 0 => "the results were committed before".to_owned(),
        None if report.overtaken_tasks > 0 => "nothing was committed".to_owned(),
        None => "nothing to compact".to_owned(),
        Some(snapshot) => format!(
            "data files: {removed_files} replaced by {added_files} ({}); delete files: {removed_delete_files} dropped; {:.2} s; snapshot {}",
            ByteSize(*added_bytes),
            started.elapsed().as_secs_f64(),
            snapshot.snapshot_id()
        ),
    });
}
