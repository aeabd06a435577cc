//! `calve tag`, `calve branch` and `calve rollback`.

use std::time::Duration;

use calve_core::iceberg::spec::MAIN_BRANCH;
use calve_core::{Error, ErrorKind, Result};
use calve_table::{At, RefKind, RefRetention, Table};

use crate::args::{Global, TimeTravel};
use crate::terminal;

const TAG_EXAMPLES: &str = "Examples:
  calve tag warehouse/db/people create march --max-age 90days
  calve tag warehouse/db/people drop march";

/// Create, move or drop a tag, which names a snapshot and keeps it from expiring
#[derive(clap::Args)]
#[command(after_help = TAG_EXAMPLES)]
pub struct Tag {
    /// The table that the tag belongs to
    table: String,
    #[command(subcommand)]
    action: Action<TagRetention>,
}

const BRANCH_EXAMPLES: &str = "Examples:
  calve branch warehouse/db/people create audit
  calve branch warehouse/db/people fast-forward main audit";

/// Create, move, fast-forward or drop a branch
#[derive(clap::Args)]
#[command(after_help = BRANCH_EXAMPLES)]
pub struct Branch {
    /// The table that the branch belongs to
    table: String,
    #[command(subcommand)]
    action: BranchAction,
}

const ROLLBACK_EXAMPLES: &str = "Examples:
  calve rollback warehouse/db/people --snapshot 4183920571846203957
  calve rollback warehouse/db/people --as-of 2026-03-01T12:00:00Z --keep-positions";

/// Roll a table back to an earlier snapshot
#[derive(clap::Args)]
#[command(after_help = ROLLBACK_EXAMPLES)]
pub struct Rollback {
    /// The table to roll back
    table: String,
    #[command(flatten)]
    to: TimeTravel,
    /// Keep the positions of jobs, so that the jobs do not load the rolled-back records again
    #[arg(long)]
    keep_positions: bool,
    /// The branch to roll back
    #[arg(long, value_name = "NAME", default_value = MAIN_BRANCH)]
    branch: String,
}

/// The retention flags of one kind of ref, and the help that differs between tags and branches.
trait RefFlags: clap::Args + Into<RefRetention> {
    const KIND: RefKind;
    const CREATE_EXAMPLES: &str;
    const REPLACE_EXAMPLES: &str;
    const RETAIN_EXAMPLES: &str;
    const DROP_EXAMPLES: &str;
}

impl RefFlags for TagRetention {
    const KIND: RefKind = RefKind::Tag;
    const CREATE_EXAMPLES: &str = "Examples:
  calve tag warehouse/db/people create march --max-age 90days
  calve tag warehouse/db/people create february --as-of 2026-03-01T00:00:00Z";
    const REPLACE_EXAMPLES: &str = "Examples:
  calve tag warehouse/db/people replace march --snapshot 4183920571846203957";
    const RETAIN_EXAMPLES: &str = "Examples:
  calve tag warehouse/db/people retain march --max-age 365days";
    const DROP_EXAMPLES: &str = "Examples:
  calve tag warehouse/db/people drop march";
}

impl RefFlags for BranchRetention {
    const KIND: RefKind = RefKind::Branch;
    const CREATE_EXAMPLES: &str = "Examples:
  calve branch warehouse/db/people create audit
  calve branch warehouse/db/people create backfill --ref march --max-age 7days";
    const REPLACE_EXAMPLES: &str = "Examples:
  calve branch warehouse/db/people replace audit --ref main";
    const RETAIN_EXAMPLES: &str = "Examples:
  calve branch warehouse/db/people retain audit --keep 10 --older-than 7days";
    const DROP_EXAMPLES: &str = "Examples:
  calve branch warehouse/db/people drop audit";
}

#[derive(clap::Subcommand)]
enum Action<R: RefFlags> {
    #[command(about = format!("Create a {} at the current snapshot, or at another snapshot", R::KIND))]
    #[command(after_help = R::CREATE_EXAMPLES)]
    Create(RefDefinition<R>),
    #[command(about = format!("Move a {} to the current snapshot, or to any other snapshot", R::KIND))]
    #[command(after_help = R::REPLACE_EXAMPLES)]
    Replace(RefDefinition<R>),
    #[command(about = format!("Change the retention of a {} without moving it", R::KIND))]
    #[command(after_help = R::RETAIN_EXAMPLES)]
    Retain {
        #[arg(help = format!("The name of the {}", R::KIND))]
        name: String,
        #[command(flatten)]
        retention: R,
    },
    #[command(about = format!("Drop a {}. The snapshots stay until they expire", R::KIND))]
    #[command(after_help = R::DROP_EXAMPLES)]
    Drop {
        #[arg(help = format!("The name of the {}", R::KIND))]
        name: String,
    },
}

const FAST_FORWARD_EXAMPLES: &str = "Examples:
  calve branch warehouse/db/people fast-forward main audit";

#[derive(clap::Subcommand)]
enum BranchAction {
    #[command(flatten)]
    Shared(Action<BranchRetention>),
    /// Move a branch forward to a branch or a tag that descends from it
    #[command(after_help = FAST_FORWARD_EXAMPLES)]
    FastForward {
        /// The branch to move
        name: String,
        /// The branch or the tag to move to
        to: String,
    },
}

#[derive(clap::Args)]
struct RefDefinition<R: RefFlags> {
    #[arg(help = format!("The name of the {}", R::KIND))]
    name: String,
    #[command(flatten)]
    at: TimeTravel,
    #[command(flatten)]
    retention: R,
}

#[derive(clap::Args)]
struct TagRetention {
    /// Let `calve expire` drop the ref once its snapshot is this old, as in 30days
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration, help_heading = "Retention")]
    max_age: Option<Duration>,
}

#[derive(clap::Args)]
struct BranchRetention {
    #[command(flatten)]
    ref_age: TagRetention,
    /// Keep at least this many snapshots of the branch
    #[arg(long, value_name = "N", help_heading = "Retention")]
    keep: Option<u32>,
    /// Let the branch's other snapshots expire at this age
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration, help_heading = "Retention")]
    older_than: Option<Duration>,
}

impl From<TagRetention> for RefRetention {
    fn from(flags: TagRetention) -> Self {
        let mut retention = Self::default();
        retention.max_age = flags.max_age;
        retention
    }
}

impl From<BranchRetention> for RefRetention {
    fn from(flags: BranchRetention) -> Self {
        let mut retention = Self::from(flags.ref_age);
        retention.min_snapshots = flags.keep;
        retention.max_snapshot_age = flags.older_than;
        retention
    }
}

/// Makes `table` work on the branch `name`, which must exist.
pub fn use_branch(table: &mut Table, name: &str) -> Result<()> {
    if name != MAIN_BRANCH && !table.metadata().refs().contains_key(name) {
        return Err(Error::new(ErrorKind::NotFound, format!("the table has no branch {name:?}")));
    }
    table.set_branch(name)
}

fn report_ref(table: &Table, kind: RefKind, name: &str) {
    terminal::say(&match table.metadata().head(name) {
        Some(head) => format!("{kind} {name:?} is at snapshot {}", head.snapshot_id()),
        None => format!("dropped {kind} {name:?}"),
    });
}

impl<R: RefFlags> Action<R> {
    async fn run(self, table: &mut Table) -> Result<()> {
        let kind = R::KIND;
        let name = match self {
            Self::Create(RefDefinition { name, at, retention }) => {
                table.create_ref(kind, &name, &at.at(), &retention.into()).await.map(|()| name)
            }
            Self::Replace(RefDefinition { name, at, retention }) => {
                table.replace_ref(kind, &name, &at.at(), &retention.into()).await.map(|()| name)
            }
            Self::Retain { name, retention } => {
                table.retain_ref(kind, &name, &retention.into()).await.map(|()| name)
            }
            Self::Drop { name } => table.drop_ref(kind, &name).await.map(|()| name),
        };
        name.map(|name| report_ref(table, kind, &name))
    }
}

impl Tag {
    pub async fn run(self, global: &Global) -> Result<()> {
        self.action.run(&mut global.load_table(&self.table).await?).await
    }
}

impl Branch {
    pub async fn run(self, global: &Global) -> Result<()> {
        let mut table = global.load_table(&self.table).await?;
        match self.action {
            BranchAction::Shared(action) => action.run(&mut table).await,
            BranchAction::FastForward { name, to } => table
                .fast_forward(&name, &to)
                .await
                .map(|()| report_ref(&table, RefKind::Branch, &name)),
        }
    }
}

impl Rollback {
    pub async fn run(self, global: &Global) -> Result<()> {
        let to = self.to.at();
        if matches!(to, At::Current) {
            return Err(Error::invalid(
                "say where to go back to, with --snapshot, --as-of or --ref",
            ));
        }
        let mut table = global.load_table(&self.table).await?;
        use_branch(&mut table, &self.branch)?;
        let id = table.roll_back(&to, self.keep_positions).await?.snapshot_id();
        let branch = self.branch;
        terminal::say(&format!("rolled branch {branch:?} back to snapshot {id}"));
        Ok(())
    }
}
