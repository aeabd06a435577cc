//! `calve ingest`: converts its flags to a `JobSpec`, and runs the job.

mod display;
mod format;
mod metrics;
mod replay;
mod report;
mod routing;
mod source;

use std::sync::Arc;
use std::time::{Duration, Instant};

use calve_core::{Error, Result};
use calve_ingest::{
    CancellationToken, DeadLetterSpec, Driver, EventTime, JobSpec, Mode, TableSpec, Transform,
};
use calve_table::Context;
pub use display::Display;
use display::summary;
use format::FormatFlags;
pub use replay::Replay;
use report::{JobReport, ReportFormat};
use routing::{Destination, RoutingFlags};
use source::SourceFlags;

use crate::args::{Global, TableOptions};
use crate::{signals, spelling, terminal};

const EXAMPLES: &str = "Examples:
  calve ingest events.csv warehouse/db/events --partition-by loc
  tail -f app.jsonl | calve ingest - warehouse/db/log --format json --commit-every 2s
  calve ingest kafka://localhost:9092/people warehouse/db/people --format json
  calve ingest 'kafka://localhost:9092/shop.*' 'warehouse/{schema}/{table}' --format debezium --evolve";

/// Load files, stdin, a socket or Kafka into a table, and create the table if it is missing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Ingest {
    /// What to read: files, folders or globs, which may be gzip or zstd; - for stdin;
    /// tcp://HOST:PORT; or kafka://BROKERS/TOPICS
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<String>,
    /// The table to write to. With {topic}, {schema}, {table}, {type}, {field:NAME} or {header:NAME} in the
    /// name, each record goes to the table that it names
    table: String,
    #[command(flatten)]
    writing: WriteFlags,
    #[command(flatten)]
    definition: TableOptions,
    #[command(flatten)]
    format: FormatFlags,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    routing: RoutingFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Writing")]
struct WriteFlags {
    /// What the new rows do to the table's rows [default: append; upsert for Debezium, or if the
    /// table's property write.upsert.enabled is true]
    #[arg(long)]
    mode: Option<ModeName>,
    /// Keep a row that an upsert deletes, with the time in the column _deleted_at. The table remembers
    /// this
    #[arg(long)]
    soft_delete: bool,
    /// Let an overwrite have no rows
    #[arg(long)]
    allow_empty: bool,
    /// Write to this branch. A new branch starts from main
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Reshape the rows with a query, as in "select id, upper(name) as name from source where id > 0".
    /// --schema then describes the source
    #[cfg(feature = "sql")]
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    select: Option<String>,
    /// Keep bad records in this table, instead of stopping at the first one
    #[arg(long, value_name = "TABLE")]
    dead_letter: Option<String>,
    /// Stop if more than this share of 1,000 consecutive records are bad [default: 50]
    #[arg(long, value_name = "PERCENT", requires = "dead_letter", value_parser = percent)]
    max_bad_percent: Option<f64>,
    /// Compact the table and expire its snapshots while writing [default: for a stream, the
    /// table's property calve.maintain]
    #[arg(long, overrides_with = "no_maintain")]
    maintain: bool,
    /// Leave compaction and expiry to other processes
    #[arg(long)]
    no_maintain: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Jobs and streams")]
struct JobFlags {
    /// The name under which the table keeps this job's positions. With a name, each file is loaded
    /// only once [default for Kafka: the topics]
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Commit this often [default: 5s for Kafka, sockets and --watch; otherwise once, at the end]
    #[arg(long, value_name = "INTERVAL", value_parser = interval)]
    commit_every: Option<Duration>,
    /// Have the time through which the job is complete follow this column, instead of the clock
    #[arg(long, value_name = "COLUMN")]
    event_time: Option<String>,
    /// How far a row's event time may be behind the newest [default: 0s]
    #[arg(long, value_name = "AGE", requires = "event_time", value_parser = humantime::parse_duration)]
    lateness: Option<Duration>,
    /// At the end, print to stdout what the job has done to each table
    #[arg(long, value_name = "FORMAT")]
    report: Option<ReportFormat>,
    /// Serve /metrics for Prometheus, /health and /ready at an address such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS")]
    metrics: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ModeName {
    /// Add the rows to the table. Change events are then kept as a history
    Append,
    /// Replace all of the table's rows
    Overwrite,
    /// Replace the partitions that the new rows fall in
    OverwritePartitions,
    /// Replace each row that has the key of a new row
    Upsert,
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(86_400);
    if allowed.contains(&interval) {
        Ok(interval)
    } else {
        Err("it must be from 1ms to 1 day".to_owned())
    }
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("it must be from 0 to 100")
}

/// Fails with the first rule that is broken, so that no flag is silently ignored.
fn check_flags<const N: usize>(rules: [(bool, &str); N]) -> Result<()> {
    let broken = rules.into_iter().find(|(is_broken, _)| *is_broken);
    broken.map_or(Ok(()), |(_, rule)| Err(Error::invalid(rule)))
}

/// The transform of `--select`.
fn select(sql: &str) -> Result<Arc<dyn Transform>> {
    #[cfg(feature = "sql")]
    return Ok(Arc::new(calve_sql::Select::new(sql).map_err(|error| error.at("--select"))?));
    #[cfg(not(feature = "sql"))]
    Err(Error::invalid(format!("this build has no SQL, so it cannot run {sql:?}")))
}

impl From<ModeName> for Mode {
    fn from(name: ModeName) -> Self {
        match name {
            ModeName::Append => Self::Append,
            ModeName::Overwrite => Self::Overwrite,
            ModeName::OverwritePartitions => Self::OverwritePartitions,
            ModeName::Upsert => Self::Upsert,
        }
    }
}

impl Ingest {
    pub async fn run(self, global: &Global) -> Result<()> {
        let context = global.context()?;
        let destination = Destination::parse(&self.table, &global.connector(&context));
        let name = destination.as_ref().map_or(&self.table, |destination| &destination.name);
        let report =
            self.job.report.map(|ReportFormat::Json| Arc::new(JobReport::new(name.clone())));
        let result =
            async { self.run_job(&destination?, report.clone(), global, &context).await }.await;
        let error = result.as_ref().err().map(|error| error.spelled(spelling::as_flag));
        result.and(report.map_or(Ok(()), |report| report.print(error.as_ref())))
    }

    async fn run_job(
        self,
        destination: &Destination,
        report: Option<Arc<JobReport>>,
        global: &Global,
        context: &Context,
    ) -> Result<()> {
        let started = Instant::now();
        let metrics_address = self.job.metrics.clone();
        let driver = Driver::new(self.into_spec(destination, global, context).await?, context)?;
        if let Some(address) = metrics_address {
            metrics::serve(&address, driver.metrics())?;
        }
        let stop = CancellationToken::new();
        signals::cancel_on_signal(&stop)?;
        let display = Arc::new(Display::new(driver.is_stream(), spelling::as_flag));
        let listener = display.clone();
        let driver = driver.on_event(move |event| {
            listener.show(event);
            report.iter().for_each(|report| report.add(event));
        });

        let result = driver.run(&stop).await;
        display.finish();
        let total = result.map_err(|error| {
            destination.address.remove_empty_folders();
            display.with_outcome(&error)
        })?;
        let mut line = summary(&total, Some(started.elapsed()));
        if destination.is_routed() {
            // Each table has its own snapshot.
            line.truncate(line.rfind(", ").unwrap_or(line.len()));
        }
        terminal::say(&line);
        Ok(())
    }

    async fn into_spec(
        self,
        destination: &Destination,
        global: &Global,
        context: &Context,
    ) -> Result<JobSpec> {
        let connector = global.connector(context);
        let source = self.source.spec(&self.sources, self.job.job.is_some(), &connector).await?;
        let format = self.format.spec(&source, self.source.schema_registry(&source))?;
        let mut records = self.format.record_options()?;
        records.schema = self.definition.schema()?;

        let (writing, address) = (self.writing, &destination.address);
        let mut table = TableSpec::new(address.catalog.clone(), address.name.clone());
        table.definition = self.definition.definition()?;
        table.mode = writing.mode.map(Mode::from);
        table.soft_delete = writing.soft_delete;
        table.allow_empty = writing.allow_empty;
        table.branch = writing.branch;
        table.maintain = (writing.maintain || writing.no_maintain).then_some(writing.maintain);
        if let Some(name) = &writing.dead_letter {
            let address = connector.table(name)?;
            let spec =
                table.dead_letters.insert(DeadLetterSpec::new(address.catalog, address.name));
            let share = writing.max_bad_percent.map(|percent| percent / 100.0);
            spec.max_rejected_share = share.unwrap_or(spec.max_rejected_share);
        }

        let mut spec = JobSpec::new(source, self.routing.sink(destination, table)?);
        spec.format = format;
        spec.records = records;
        spec.name = self.job.job;
        spec.commit_every = self.job.commit_every;
        spec.merge_sources = self.routing.merge_sources;
        spec.event_time = self.job.event_time.map(EventTime::new);
        spec.event_time
            .iter_mut()
            .for_each(|it| it.lateness = self.job.lateness.unwrap_or_default());
        #[cfg(feature = "sql")]
        {
            spec.transform = writing.select.as_deref().map(select).transpose()?;
        }
        Ok(spec)
    }
}
