//! `calve job`.

use calve_core::positions::Advance;
use calve_core::{Error, ErrorKind, Result};
use calve_table::Commit;

use crate::args::{Global, key_value};
use crate::terminal;

const AFTER_HELP: &str = "`calve inspect TABLE jobs` shows the positions.

Examples:
  calve job warehouse/db/people set people people/0=1200 people/1=980
  calve job warehouse/db/people drop people";

const SET_EXAMPLES: &str = "Examples:
  calve job warehouse/db/people set people people/0=1200 people/1=980";

const CONFIRM_EXAMPLES: &str = "Examples:
  calve job warehouse/db/people confirm people";

const DROP_EXAMPLES: &str = "Examples:
  calve job warehouse/db/people drop people
  calve job warehouse/db/people drop people old-topic";

/// Set, confirm or drop a job's positions, such as its Kafka offsets
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Job {
    /// The table that the job writes to
    table: String,
    /// The branch that the job writes to
    #[arg(long, global = true, value_name = "NAME", default_value = "main")]
    branch: String,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set the next offset to read in Kafka partitions. A running job moves to the new offsets
    #[command(after_help = SET_EXAMPLES)]
    Set {
        /// The job's name
        name: String,
        /// The next offset to read, for each partition that should move
        #[arg(required = true, value_name = "TOPIC/PARTITION=OFFSET", value_parser = offset)]
        offsets: Vec<(String, String)>,
    },
    /// Continue from the job's last commit. Use this when another engine has expired the snapshots
    /// that would show that the table was not rolled back
    #[command(after_help = CONFIRM_EXAMPLES)]
    Confirm {
        /// The job's name
        name: String,
    },
    /// Drop the positions of a job, or of some of its topics, so that the records are read again
    #[command(after_help = DROP_EXAMPLES)]
    Drop {
        /// The job's name
        name: String,
        /// Drop only the offsets of these topics [default: all of the job's positions]
        topics: Vec<String>,
    },
}

fn offset(text: &str) -> Result<(String, String), &'static str> {
    const USAGE: &str = "write TOPIC/PARTITION=OFFSET, as in people/0=1200";
    let (key, offset) = key_value(text).map_err(|_| USAGE)?;
    let (topic, partition) = key.split_once('/').ok_or(USAGE)?;
    let (partition, offset) = partition
        .parse::<u32>()
        .ok()
        .zip(offset.parse::<i64>().ok().filter(|offset| *offset >= 0))
        .ok_or(USAGE)?;
    Ok((format!("{topic}/{partition}"), offset.to_string()))
}

impl Job {
    pub async fn run(self, global: &Global) -> Result<()> {
        let mut table = global.load_table(&self.table).await?;
        super::refs::use_branch(&mut table, &self.branch)?;
        let (Action::Set { name, .. } | Action::Confirm { name } | Action::Drop { name, .. }) =
            &self.action;
        let positions = table.positions()?;
        let not_found = |what: String| Error::new(ErrorKind::NotFound, what);
        let mut advance = Advance::forced(name);
        match &self.action {
            Action::Set { offsets, .. } => {
                for (key, offset) in offsets {
                    advance.step(key, None, Some(offset.clone()))?;
                }
                let stored = positions.job(name).unwrap_or_default();
                calve_ingest::accept_gaps(&stored, &mut advance)?;
                calve_ingest::reset_routed_tables(&stored, &mut advance)?;
            }
            _ if positions.jobs().all(|job| job != name) => {
                return Err(not_found(format!("the table has no job {name:?}")));
            }
            Action::Confirm { .. } => positions
                .unconfirmed(name)
                .ok_or_else(|| {
                    not_found(format!(
                        "the positions of job {name:?} are known, so there is nothing to confirm"
                    ))
                })?
                .iter()
                .try_for_each(|(key, last)| advance.step(key, None, Some(last.clone())))?,
            Action::Drop { topics, .. } => {
                let stored = positions.job(name).unwrap_or_default();
                let is_in_topic = |key: &str, topic: &str| {
                    key.split_once('/').is_some_and(|(key_topic, _)| key_topic == topic)
                };
                if let Some(topic) =
                    topics.iter().find(|topic| !stored.keys().any(|key| is_in_topic(key, topic)))
                {
                    return Err(not_found(format!("job {name:?} has no topic {topic:?}")));
                }
                let mut keys = stored.keys().filter(|key| {
                    topics.is_empty() || topics.iter().any(|topic| is_in_topic(key, topic))
                });
                keys.try_for_each(|key| advance.step(key, None, None))?;
            }
        }
        let mut commit = Commit::default();
        commit.advance = Some(advance);
        let snapshot = table.commit(commit).await?;
        terminal::say(&format!(
            "changed the positions of job {name:?} in snapshot {}",
            snapshot.snapshot_id()
        ));
        Ok(())
    }
}
