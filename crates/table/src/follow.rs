//! Reads a table as a stream: what each snapshot appends or changes, in order, as it is committed.
//!
//! A follower resumes only from an ancestor of the branch's head, or from the parent of the oldest
//! kept ancestor. From anywhere else rows would be missed or repeated, so the follower fails and
//! names the gap.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use calve_core::iceberg::spec::{MAIN_BRANCH, Operation, Snapshot};
use calve_core::snapshot::{changes_no_rows, is_first};
use calve_core::text::format_millis;
use calve_core::{Error, ErrorKind, Result, Setting, message};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::{At, Changes, Scan, Table};

/// Where a follower starts.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub enum Start {
    /// With all the rows that the table has now.
    #[default]
    Everything,
    /// With all the rows of the oldest snapshot that is kept.
    Oldest,
    /// With the snapshot after this one.
    After(i64),
    /// With the first snapshot committed at or after this time, in milliseconds since the epoch.
    Since(i64),
}

/// The rows of one step of a follower.
#[non_exhaustive]
pub struct Increment {
    /// The snapshot's id. After handling the rows, pass it to [`Start::After`] to resume.
    pub snapshot_id: i64,
    /// A scan of the step's rows, in the table's current schema. It can be narrowed like any scan.
    pub scan: Scan,
    /// When the snapshot was committed, in milliseconds since the epoch.
    pub committed_ms: i64,
}

/// Follows one branch of a table.
pub struct Follower {
    table: Table,
    branch: String,
    start: Start,
    /// The last snapshot to read, if it is fixed. It is used in place of the branch's head.
    end: Option<Arc<Snapshot>>,
    /// Snapshots that were found and not yet returned, oldest first.
    found: VecDeque<Arc<Snapshot>>,
    skips_changes: bool,
    poll_interval: Duration,
}

impl Table {
    /// A follower of the table's [branch](Self::branch).
    pub fn follow(&self, start: Start) -> Follower {
        let table = self.clone();
        let branch = self.branch().to_owned();
        let poll_interval = Duration::from_millis(100);
        Follower {
            table,
            branch,
            start,
            end: None,
            found: VecDeque::new(),
            skips_changes: false,
            poll_interval,
        }
    }
}

pub(crate) fn gap(what: String) -> Error {
    Error::new(ErrorKind::NotFound, what).with_hint("Rows may be missing from there on. Read the whole table again, and follow from its current snapshot.")
}

/// Returns a function that reports a missing file as a gap. A snapshot may expire, and lose its
/// files, before the follower reads it.
pub(crate) fn gap_if_missing(snapshot_id: Option<i64>) -> impl Fn(Error) -> Error + Copy {
    move |error| match snapshot_id {
        Some(id) if error.kind() == ErrorKind::NotFound => {
            gap(format!("snapshot {id} has expired, or is damaged: {error}"))
        }
        _ => error,
    }
}

impl Follower {
    /// Follows another branch, which must exist.
    pub fn on_branch(self, branch: &str) -> Result<Self> {
        match self.table.metadata().refs().get(branch) {
            Some(head) if head.is_branch() => Ok(Self { branch: branch.to_owned(), ..self }),
            None if branch == MAIN_BRANCH => Ok(self),
            _ => {
                Err(Error::new(ErrorKind::NotFound, format!("the table has no branch {branch:?}")))
            }
        }
    }

    /// Skips snapshots that overwrite or delete rows, instead of failing on them.
    #[must_use]
    pub fn skipping_changes(self) -> Self {
        Self { skips_changes: true, ..self }
    }

    /// Looks for new snapshots this often, instead of every 100 ms.
    #[must_use]
    pub fn polling_every(self, poll_interval: Duration) -> Self {
        Self { poll_interval, ..self }
    }

    /// Follows the ancestors of the snapshot at `end`, and stops at that snapshot. Read such a
    /// follower with [`next_known`](Self::next_known) or
    /// [`next_known_changes`](Self::next_known_changes).
    pub fn until(self, end: &At) -> Result<Self> {
        Ok(Self { end: self.table.resolve(end)?.0, ..self })
    }

    /// Returns the next step in the loaded version of the table, if there is one. It does not
    /// refresh.
    pub fn next_known(&mut self) -> Result<Option<Increment>> {
        self.peek()?.map(|snapshot| self.take_appended(snapshot)).transpose()
    }

    /// Waits for the next step, however long it takes to be committed. An outage of the store is
    /// retried forever.
    pub async fn next(&mut self) -> Result<Increment> {
        let snapshot = self.wait().await?;
        self.take_appended(snapshot)
    }

    /// As [`next_known`](Self::next_known), with the rows that any snapshot deletes and inserts.
    pub fn next_known_changes(&mut self) -> Result<Option<Changes>> {
        Ok(self.peek()?.map(|snapshot| self.take_changes(snapshot)))
    }

    /// As [`next`](Self::next), with the rows that any snapshot deletes and inserts.
    pub async fn next_changes(&mut self) -> Result<Changes> {
        let snapshot = self.wait().await?;
        Ok(self.take_changes(snapshot))
    }

    fn peek(&mut self) -> Result<Option<Arc<Snapshot>>> {
        if self.found.is_empty() {
            self.found = self.unread()?;
        }
        Ok(self.found.front().cloned())
    }

    /// Whether the next step is all the rows of its snapshot.
    fn is_whole(&self) -> bool {
        matches!(self.start, Start::Everything | Start::Oldest)
    }

    fn pass(&mut self, snapshot_id: i64) {
        self.found.pop_front();
        self.start = Start::After(snapshot_id);
    }

    fn take_appended(&mut self, snapshot: Arc<Snapshot>) -> Result<Increment> {
        let snapshot_id = snapshot.snapshot_id();
        let (scan, committed_ms) = (self.table.scan(), snapshot.timestamp_ms());
        let scan = match &snapshot.summary().operation {
            _ if self.is_whole() => scan.with_snapshot(Some(snapshot), false),
            Operation::Append => scan.with_snapshot(Some(snapshot), true),
            _ if self.skips_changes || changes_no_rows(&snapshot) => {
                scan.with_snapshot(None, false)
            }
            operation => {
                return Err(Error::unsupported(format!(
                    "snapshot {snapshot_id} is not an append: its operation is {}",
                    operation.as_str()
                ))
                .with_advice(message!["Pass ", Setting::Changes, " to print what it changed."])
                .with_advice(message![
                    "Pass ",
                    Setting::AppendsOnly,
                    " to skip such snapshots."
                ]));
            }
        };
        self.pass(snapshot_id);
        Ok(Increment { snapshot_id, scan, committed_ms })
    }

    fn take_changes(&mut self, snapshot: Arc<Snapshot>) -> Changes {
        let changes = Changes::new(&self.table, snapshot, self.is_whole());
        self.pass(changes.snapshot_id());
        changes
    }

    async fn wait(&mut self) -> Result<Arc<Snapshot>> {
        self.table.set_patient();
        self.table.health().outlast_refusals();
        loop {
            if let Some(snapshot) = self.peek()? {
                return Ok(snapshot);
            }
            let host = self.table.context.host();
            self.start = match (self.start, self.table.metadata().head(&self.branch)) {
                // Every row that arrives in an empty table is new, and is returned one snapshot at
                // a time.
                (Start::Everything, None) => Start::Since(i64::MIN),
                // A snapshot id is a more reliable position than a time, once history starts to
                // expire.
                (Start::Since(time_ms), Some(head)) if time_ms <= host.now_ms() => {
                    Start::After(head.snapshot_id())
                }
                (start, _) => start,
            };
            host.sleep(self.poll_interval).await;
            self.table.refresh().await?;
        }
    }

    /// Streams all rows from the start on, without end. `narrow` is applied to the scan of each
    /// step.
    pub fn into_batches(
        self,
        narrow: impl Fn(Scan) -> Result<Scan> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let step = |(mut follower, narrow): (
            Self,
            Arc<dyn Fn(Scan) -> Result<Scan> + Send + Sync>,
        )| async move {
            let batches = narrow(follower.next().await?.scan)?.batches().await?;
            Ok::<_, Error>(Some((batches, (follower, narrow))))
        };
        stream::try_unfold((self, Arc::new(narrow) as _), step).try_flatten().boxed()
    }

    fn unread(&self) -> Result<VecDeque<Arc<Snapshot>>> {
        let metadata = self.table.metadata();
        let head = self.end.as_ref().or_else(|| metadata.head(&self.branch));
        let mut unread = VecDeque::<Arc<Snapshot>>::new();
        for snapshot in metadata.ancestors(head) {
            match self.start {
                Start::Everything => return Ok([snapshot.clone()].into()),
                Start::After(id) if snapshot.snapshot_id() == id => return Ok(unread),
                Start::Since(time_ms) if snapshot.timestamp_ms() < time_ms => return Ok(unread),
                _ => unread.push_front(snapshot.clone()),
            }
        }
        let oldest = unread.front().filter(|oldest| !is_first(oldest));
        let oldest = oldest.map(|oldest| {
            (oldest.snapshot_id(), oldest.parent_snapshot_id(), oldest.timestamp_ms())
        });
        match (self.start, oldest) {
            (Start::After(id), Some((_, parent, _))) if parent == Some(id) => Ok(unread),
            (Start::After(id), Some((oldest, _, time_ms)))
                if metadata.snapshot(id).is_none_or(|read| read.timestamp_ms() < time_ms) =>
            {
                Err(gap(format!(
                    "the history between snapshot {id} and snapshot {oldest}, the oldest kept, has expired"
                )))
            }
            (Start::After(id), _) if let Some(end) = &self.end => Err(Error::new(
                ErrorKind::NotFound,
                format!("snapshot {id} is not in the history of snapshot {}", end.snapshot_id()),
            )),
            (Start::After(id), _) => Err(gap(format!(
                "snapshot {id} is not in the history of branch {:?}: the table may have been rolled back",
                self.branch
            ))),
            (Start::Since(_), Some((id, _, time_ms))) => Err(gap(format!(
                "the history before snapshot {id}, of {}, has expired",
                format_millis(time_ms)
            ))),
            _ => Ok(unread),
        }
    }
}
