//! `calve wait`.

use std::time::Duration;

use calve_core::text::format_millis;
use calve_core::{Error, ErrorKind, Result};
use calve_ingest::TableTemplate;
use calve_table::{Context, Table};

use crate::args::{Global, time_ms};
use crate::complete::{complete_through, find_regressed, neighbours};
use crate::terminal;

const EXAMPLES: &str = "Examples:
  calve wait warehouse/db/events --through 2026-03-02 --timeout 2h
  calve wait 'warehouse/{schema}/{table}' --through 2026-03-02T00:00:00+01:00";

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Wait until a table has every record that its sources had by some time
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Wait {
    /// The table, or the name with placeholders that a job was given, for all of its tables
    table: String,
    /// The time: ISO 8601 (UTC by default), or epoch milliseconds
    #[arg(long, value_name = "TIME", value_parser = time_ms)]
    through: i64,
    /// Exit 1 after this long [default: wait without end]
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Wait only for this job [default: every job of the table that reads Kafka, files or a table]
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// The branch that the jobs write to
    #[arg(long, value_name = "NAME", default_value = "main")]
    branch: String,
}

impl Wait {
    pub async fn run(self, global: &Global) -> Result<()> {
        let context = global.context()?;
        let (address, _) = TableTemplate::expand(&self.table)?;
        let deadline =
            self.timeout.map(|timeout| context.host().monotonic().saturating_add(timeout));
        let mut has_reported = false;
        loop {
            let obstacle = match self.find_obstacle(&address, global, &context).await {
                Ok(None) => break,
                Ok(Some(obstacle)) => obstacle,
                Err(outage) if outage.is_retryable() => outage.to_string(),
                Err(error) => return Err(error),
            };
            let left =
                deadline.map_or(Duration::MAX, |it| it.saturating_sub(context.host().monotonic()));
            if left.is_zero() {
                return Err(Error::new(ErrorKind::Interrupted, format!("timed out: {obstacle}")));
            }
            if !std::mem::replace(&mut has_reported, true) {
                terminal::say(&format!("waiting: {obstacle}"));
            }
            context.host().sleep(left.min(POLL_INTERVAL)).await;
        }
        terminal::say(&format!("complete through {}", format_millis(self.through)));
        Ok(())
    }

    /// Why the table is not complete yet, if it is not.
    async fn find_obstacle(
        &self,
        address: &str,
        global: &Global,
        context: &Context,
    ) -> Result<Option<String>> {
        let found = global.address(address, context)?;
        let Some(mut table) = Table::load(found.catalog, found.name, context).await? else {
            return Ok(Some("the table does not exist".to_owned()));
        };
        table.set_branch(&self.branch)?;
        let positions = table.positions()?;
        let jobs = match &self.job {
            Some(job) => vec![job.as_str()],
            None => positions
                .jobs()
                .filter(|job| calve_ingest::publishes_time(&positions, job))
                .collect(),
        };
        if jobs.is_empty() {
            return Ok(Some("the table has no job that publishes a time".to_owned()));
        }
        for job in jobs {
            let mut times = vec![(
                job.to_owned(),
                complete_through(&table, address, job, global, context).await?,
            )];
            if self.job.is_none() {
                times.extend(neighbours(&table, address, job, global, context).await?);
            }
            match times.into_iter().find(|(_, time)| *time < Some(self.through)) {
                Some((job, Some(time))) => {
                    return Ok(Some(format!(
                        "job {job:?} is complete through {}",
                        format_millis(time)
                    )));
                }
                Some((job, None)) => {
                    return Ok(Some(format!("job {job:?} has not published a time")));
                }
                None => {}
            }
            if let Some(name) = find_regressed(&table, address, job, global, context).await? {
                return Ok(Some(format!("table {name} has been rolled back or dropped")));
            }
        }
        Ok(None)
    }
}
