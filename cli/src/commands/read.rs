//! `calve read`.

use std::io::Write;
use std::path::PathBuf;

use calve_core::syntax::{parse_columns, parse_filter};
use calve_core::{Error, Result};
use calve_table::{At, Changes, Follower, Increment, Scan, Start, Table};
use futures::TryStreamExt;

use crate::args::{Global, TimeTravel, time_ms};
use crate::cursor::Cursor;
use crate::output::{ListFormat, RowFormat, RowWriter, write_list};
use crate::terminal::{counted, say};
use crate::{Failure, signals};

const EXAMPLES: &str = r#"Examples:
  calve read warehouse/db/events --where "loc = 'oslo' and age > 60" --columns id,name --limit 10
  calve read warehouse/db/events --follow --format json --cursor events.cursor"#;

/// Print the rows of a table, or follow the table as rows are committed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Read {
    /// The table to read
    table: String,
    /// Print only the rows for which this SQL condition is true
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, help_heading = "Rows and columns")]
    r#where: Option<String>,
    /// Print only these columns, in this order
    #[arg(long, value_name = "A,B", help_heading = "Rows and columns")]
    columns: Option<String>,
    /// Stop after this many rows
    #[arg(long, value_name = "N", help_heading = "Rows and columns")]
    limit: Option<u64>,
    /// Print only the number of rows
    #[arg(long, conflicts_with_all = ["follow", "cursor"], help_heading = "Output")]
    count: bool,
    /// Print which manifests and files the filter skips, and by which bound, instead of rows
    #[arg(long, conflicts_with_all = ["count", "start", "changes"], help_heading = "Output")]
    explain: bool,
    /// The output format
    #[arg(long, default_value = "table", help_heading = "Output")]
    format: RowFormat,
    #[command(flatten)]
    time: TimeTravel,
    #[command(flatten)]
    stream: Streaming,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Incremental reads")]
#[command(group = clap::ArgGroup::new("start").multiple(true).args(["follow", "after_snapshot", "since", "cursor"]))]
struct Streaming {
    /// Keep running, and print new rows as they are appended
    #[arg(long, conflicts_with_all = ["snapshot", "as_of"])]
    follow: bool,
    /// Print only the rows that were appended after this snapshot
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    after_snapshot: Option<i64>,
    /// Print only the rows that were appended at or after this time: ISO 8601, or epoch milliseconds
    #[arg(long, value_name = "TIME", value_parser = time_ms, conflicts_with = "after_snapshot")]
    since: Option<i64>,
    /// Resume after the snapshot that this file names, and save each printed snapshot to the file
    #[arg(long, value_name = "FILE", conflicts_with = "limit")]
    cursor: Option<PathBuf>,
    /// Skip snapshots that overwrite or delete rows, instead of stopping at them
    #[arg(long, requires = "start")]
    appends_only: bool,
    /// Print a changelog: the rows that each snapshot deletes and inserts
    #[arg(long, conflicts_with = "appends_only")]
    changes: bool,
}

/// Where the rows go.
struct Output {
    /// The number of rows that have been printed or counted.
    rows: u64,
    /// `None` with `--count`.
    writer: Option<RowWriter>,
}

/// The rows or the changes of one snapshot in an incremental read.
enum Step {
    Rows(Box<Increment>),
    Changes(Box<Changes>),
}

impl Read {
    #[cfg(target_os = "linux")]
    pub fn follows(&self) -> bool {
        self.stream.follow
    }

    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let table = global.load_table(&self.table).await?;
        let Streaming { follow, after_snapshot, since, cursor, changes, .. } = &self.stream;
        let is_stream =
            *follow || *changes || after_snapshot.is_some() || since.is_some() || cursor.is_some();
        let scan = if is_stream { table.scan() } else { table.scan().at(&self.time.at())? };
        let scan = self.filter_and_project(scan)?;
        if self.explain {
            return explain(self.format, &scan).await;
        }
        let open_writer = || {
            let mut schema = scan.schema()?;
            if *changes {
                schema = Changes::schema_for(&schema, self.format == RowFormat::Json)?;
            }
            RowWriter::new(self.format, &schema)
        };
        let mut output = Output { rows: 0, writer: (!self.count).then(open_writer).transpose()? };
        if is_stream {
            self.print_stream(&table, &mut output).await?
        } else {
            self.print_scan(scan, &mut output).await?
        }
        match output.writer {
            Some(writer) => writer.finish(),
            None => Ok(writeln!(std::io::stdout(), "{}", output.rows)?),
        }
    }

    fn filter_and_project(&self, mut scan: Scan) -> Result<Scan> {
        let schema = scan.table_schema().clone();
        if let Some(text) = &self.r#where {
            let filter = parse_filter(text, &schema)
                .map_err(|error| scan.refusal(text, error).at("--where"))?;
            scan = scan.filter(&filter)?;
        }
        let Some(text) = &self.columns else { return Ok(scan) };
        let names = parse_columns(text, &schema)
            .map_err(|error| scan.refusal(text, error).at("--columns"))?;
        scan.select(&names)
    }

    async fn print_scan(&self, mut scan: Scan, output: &mut Output) -> Result<(), Failure> {
        if let Some(limit) = self.limit {
            scan = scan.limit(limit - output.rows);
        }
        let Some(writer) = &mut output.writer else {
            output.rows += scan.count().await?;
            return Ok(());
        };
        let schema = scan.schema()?;
        let mut batches = scan.batches().await?;
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch, &schema)?;
            output.rows += batch.num_rows() as u64;
        }
        Ok(())
    }

    async fn print_changes(
        &self,
        mut changes: Changes,
        output: &mut Output,
    ) -> Result<(), Failure> {
        if self.format == RowFormat::Json {
            changes = changes.with_text_ids();
        }
        let schema = changes.schema()?;
        let mut batches = changes.batches().await?;
        let limit = self.limit.unwrap_or(u64::MAX);
        while output.rows < limit
            && let Some(batch) = batches.try_next().await?
        {
            let rows = (limit - output.rows).min(batch.num_rows() as u64);
            if let Some(writer) = &mut output.writer {
                writer.write(&batch.slice(0, rows as usize), &schema)?;
            }
            output.rows += rows;
        }
        Ok(())
    }

    fn start_follower(&self, table: &Table, cursor: Option<&Cursor>) -> Result<Follower> {
        let options = &self.stream;
        let after = cursor.map(Cursor::load).transpose()?.flatten().or(options.after_snapshot);
        let start = match (after, options.since) {
            (Some(id), _) => Start::After(id),
            (None, Some(time_ms)) => Start::Since(time_ms),
            (None, None) if options.follow || cursor.is_some() => Start::Everything,
            (None, None) => Start::Oldest,
        };
        let mut follower = table.follow(start);
        if options.appends_only {
            follower = follower.skipping_changes();
        }
        let is_tag = |name: &str| {
            table.metadata().refs().get(name).is_some_and(|reference| !reference.is_branch())
        };
        match self.time.at() {
            At::Current => Ok(follower),
            At::Ref(name) if options.follow || !is_tag(&name) => follower.on_branch(&name),
            end => follower.until(&end),
        }
    }

    async fn next_step(&self, follower: &mut Follower) -> Result<Option<Step>> {
        Ok(match (self.stream.follow, self.stream.changes) {
            (true, true) => Some(Step::Changes(follower.next_changes().await?.into())),
            (true, false) => Some(Step::Rows(follower.next().await?.into())),
            (false, true) => follower.next_known_changes()?.map(|step| Step::Changes(step.into())),
            (false, false) => follower.next_known()?.map(|step| Step::Rows(step.into())),
        })
    }

    async fn print_stream(&self, table: &Table, output: &mut Output) -> Result<(), Failure> {
        let options = &self.stream;
        let flushes = options.follow || options.cursor.is_some();
        if self.format == RowFormat::Parquet && flushes {
            return Err(Error::invalid(
                "Parquet is whole only at its end, so it cannot be used with --follow or --cursor",
            )
            .into());
        }
        let cursor = options.cursor.clone().map(|path| Cursor::new(path, table));
        let mut follower = self.start_follower(table, cursor.as_ref())?;
        let (stop, mut stopped) = tokio::sync::oneshot::channel::<()>();
        if options.follow {
            signals::on_signal(move || drop(stop))?;
        }
        // Flush the header now, because a reader may wait for it. The table format is the
        // exception, since it repeats its header with each group of rows.
        if options.follow && self.format != RowFormat::Table {
            output.writer.iter_mut().try_for_each(RowWriter::flush)?;
        }
        while self.limit != Some(output.rows) {
            let step = tokio::select! {
                biased;
                _ = &mut stopped => None,
                step = self.next_step(&mut follower) => step?,
            };
            let snapshot_id = match step {
                None => break,
                Some(Step::Rows(increment)) => {
                    let Increment { snapshot_id, scan, .. } = *increment;
                    self.print_scan(self.filter_and_project(scan)?, output).await?;
                    snapshot_id
                }
                Some(Step::Changes(changes)) => {
                    let snapshot_id = changes.snapshot_id();
                    self.print_changes(
                        changes.narrow(|scan| self.filter_and_project(scan))?,
                        output,
                    )
                    .await?;
                    snapshot_id
                }
            };
            // Flush first, so that the cursor moves only past rows that have left this process.
            if flushes {
                output.writer.iter_mut().try_for_each(RowWriter::flush)?;
            }
            cursor.iter().try_for_each(|cursor| cursor.save(snapshot_id))?;
        }
        Ok(())
    }
}

async fn explain(format: RowFormat, scan: &Scan) -> Result<(), Failure> {
    let format = match format {
        RowFormat::Table => ListFormat::Table,
        RowFormat::Csv => ListFormat::Csv,
        RowFormat::Json => ListFormat::Json,
        _ => return Err(Error::invalid("--explain prints a table, csv or json").into()),
    };
    let explanation = scan.explain().await?;
    write_list(format, &explanation.steps, ["kind", "action", "reason", "path"], |step| {
        let kind = if step.is_manifest { "manifest" } else { "file" };
        let (action, reason) = step.skipped_by.as_ref().map_or(("read", ""), |why| ("skip", why));
        [kind, action, reason, &step.path].map(|text| Some(text.to_owned()))
    })?;
    say(&format!(
        "reads {} of {} and {} of {}: {} in {}",
        explanation.manifests_read,
        counted(explanation.manifests_read + explanation.manifests_skipped, "manifest"),
        explanation.files_read,
        counted(explanation.files_read + explanation.files_skipped, "data file"),
        counted(explanation.records_read, "row"),
        indicatif::HumanBytes(explanation.bytes_read),
    ));
    super::check_damage(&explanation.damage)
}
