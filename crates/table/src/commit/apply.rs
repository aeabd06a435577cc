//! The one commit loop. It retries until an attempt is known to have landed, or no attempt can
//! land.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::BackoffBuilder;
use calve_core::iceberg::TableRequirement;
use calve_core::{Error, ErrorKind, Result};
use futures::future::OptionFuture;

use super::{Attempt, Retries};
use crate::catalog::VersionId;
use crate::{Outcome, Table, TableState};

/// The maximum backoff between tries to verify a commit that has landed.
const MAX_CHECK_WAIT: Duration = Duration::from_secs(1);

/// A change to a table that can be retried on a newer version of the metadata.
pub(crate) trait Change: Send {
    /// Whether the change has yet to be made, given that `table` has just been refreshed.
    fn is_due(&mut self, _table: &Table) -> Result<bool> {
        Ok(true)
    }

    /// Builds the requirements and the updates for the version that `table` is at.
    fn attempt(&mut self, table: &Table) -> impl Future<Output = Result<Attempt>> + Send;

    /// Whether an earlier attempt is part of the version that `table` is at.
    fn landed(&self, table: &Table) -> impl Future<Output = Result<Landed>> + Send;
}

pub(crate) enum Landed {
    Yes,
    No,
    /// The history that would show whether an attempt landed has expired.
    CannotTell,
    /// As `CannotTell`, but the table's positions say where to resume reading. The change must not
    /// be retried: if it landed and was rolled back, snapshot expiry may have deleted its files.
    PositionsTell,
}

/// What is known of the attempts at one change.
#[derive(Default)]
pub(crate) struct Progress {
    /// Whether an attempt got no answer. Such an attempt may land at any time, even after a later
    /// attempt has landed.
    pub is_in_flight: bool,
    /// Whether the table has yet to show that the last attempt did not land.
    is_unchecked: bool,
    /// The version that the change created, if the catalog's reply included it.
    pub version: Option<VersionId>,
    /// Whether the catalog may have applied the change on top of a commit that the attempt had not
    /// seen. No requirement can exclude a commit that only adds a ref.
    pub may_be_rebased: bool,
}

impl Progress {
    /// Whether an attempt might have landed although no attempt is known to have. Java reports this
    /// as `CommitStateUnknownException`.
    pub fn is_commit_state_unknown(&self) -> bool {
        self.is_in_flight || self.is_unchecked
    }
}

fn conflict(message: &str) -> Error {
    Error::new(ErrorKind::Conflict, message)
}

impl Table {
    /// Commits `change`.
    pub(crate) async fn apply(&mut self, change: &mut impl Change) -> Result<Progress> {
        let mut progress = Progress::default();
        self.resume(change, &mut progress).await.map(|()| progress)
    }

    /// As [`apply`](Self::apply), for a change that may have had attempts already.
    pub(super) async fn resume(
        &mut self,
        change: &mut impl Change,
        progress: &mut Progress,
    ) -> Result<()> {
        let Err(error) = self.commit_loop(change, progress).await else {
            self.health().outlast_refusals();
            return Ok(());
        };
        // A fenced writer resumes from the table's positions, which are correct whether or not the
        // commit landed.
        if progress.is_commit_state_unknown() && error.kind() != ErrorKind::Fenced {
            return Err(Error::new(ErrorKind::UnknownOutcome, error)
                .at("the commit may or may not have landed")
                .with_hint("Its files were kept. Look at the table's snapshots before loading the same rows again."));
        }
        Err(error)
    }

    async fn commit_loop(
        &mut self,
        change: &mut impl Change,
        progress: &mut Progress,
    ) -> Result<()> {
        let mut retries = Retries::for_table(self)?;
        let shared = self.shared.clone();
        let mut turn = shared.turn.lock().await;
        let mut prepared = loop {
            let prepared = self.catch_up(change).await;
            if !retries.wait_if_transient(&prepared).await {
                break prepared?;
            }
        };
        let mut _outage;
        while change.is_due(self)? {
            if self.correct_future_times().await {
                prepared = None;
            }
            let base = self.state.clone();
            let failure = match self.try_once(change, prepared.take()).await {
                // A stream does not wait to verify its commit here. It does so before its next
                // commit, or when it is idle.
                Ok(Outcome::Committed(state))
                    if self.retries_forever || self.is_still_committed(change, &state).await =>
                {
                    progress.version = VersionId::of(&state);
                    progress.may_be_rebased = self.may_be_rebased(&base, &state);
                    (self.state, self.creation) = (state, None);
                    return Ok(());
                }
                Ok(Outcome::Committed(_)) => {
                    (progress.is_in_flight, progress.is_unchecked) = (true, true);
                    tracing::warn!(
                        "another writer's commit replaced this one, so it is made again"
                    );
                    conflict("other writers kept replacing the commit")
                }
                Ok(Outcome::Unknown(error)) => {
                    (progress.is_in_flight, progress.is_unchecked) = (true, true);
                    error
                }
                Ok(Outcome::Conflict) => {
                    progress.is_unchecked = true;
                    conflict("other writers kept changing the table")
                }
                // The manifests that the attempt builds on may have been expired meanwhile.
                Err(error)
                    if error.kind() == ErrorKind::NotFound && self.has_newer_version().await? =>
                {
                    conflict("other writers kept changing the table")
                }
                Err(error) if error.retry_after().is_some() || self.outlasts(&error) => error,
                Err(error) => return Err(error),
            };
            _outage = self.note_retry(&failure);
            drop(turn);
            let may_retry = retries.wait(&failure, progress.is_commit_state_unknown()).await;
            turn = shared.turn.lock().await;
            match self.refresh_and_find_attempt(change, progress, &mut retries).await? {
                Landed::Yes => {
                    progress.may_be_rebased = self.may_be_rebased(&base, &self.state);
                    if let Err(error) = self.catalog.found_committed(&self.name, &self.state).await
                    {
                        tracing::warn!("the commit landed, but the work after it failed: {error}");
                    }
                    return Ok(());
                }
                Landed::PositionsTell => {
                    let message =
                        "the history that would show whether the commit landed has expired";
                    return Err(Error::new(ErrorKind::Fenced, message));
                }
                Landed::No if may_retry => {}
                Landed::No | Landed::CannotTell => return Err(failure),
            }
        }
        progress.may_be_rebased = true;
        Ok(())
    }

    /// Refreshes the table, since the rows may have taken hours to write. A writer that had no
    /// competition last time builds its attempt during the refresh. That attempt is returned if the
    /// table has not changed.
    async fn catch_up(&mut self, change: &mut impl Change) -> Result<Option<Attempt>> {
        if self.creation.is_some() {
            return Ok(None);
        }
        self.check_for_forks().await?;
        let before = self.clone();
        let is_sole_writer = self.shared.is_sole_writer.load(Ordering::Relaxed);
        let early = OptionFuture::from(is_sole_writer.then(|| change.attempt(&before)));
        let (refreshed, early) = futures::join!(self.refresh(), early);
        refreshed?;
        let is_same = Arc::ptr_eq(before.metadata(), self.metadata());
        self.shared
            .is_sole_writer
            .store(is_same && self.state.read_only.is_none(), Ordering::Relaxed);
        Ok(early.and_then(Result::ok).filter(|_| is_same))
    }

    pub(super) async fn try_once(
        &self,
        change: &mut impl Change,
        prepared: Option<Attempt>,
    ) -> Result<Outcome> {
        self.check_writable()?;
        let Attempt { mut requirements, updates } = match prepared {
            Some(attempt) => attempt,
            None => change.attempt(self).await?,
        };
        let Some(creation) = &self.creation else {
            requirements
                .extend(self.metadata().uuid().map(|uuid| TableRequirement::UuidMatch { uuid }));
            return self
                .catalog
                .commit(&self.name, Some(&self.state), &requirements, &updates)
                .await;
        };
        let updates = [&creation.updates[..], &updates].concat();
        self.catalog.commit(&self.name, None, &[TableRequirement::NotExist], &updates).await
    }

    /// Whether `change`, which is in `state`, is still in the table once all concurrent commits
    /// have ended. If that cannot be checked, the catalog's reply is trusted.
    async fn is_still_committed(&self, change: &mut impl Change, state: &TableState) -> bool {
        let mut waits =
            super::backoff(Duration::from_millis(100), MAX_CHECK_WAIT).with_max_times(4).build();
        loop {
            match self.is_in_settled_version(change, state).await {
                Ok(is_committed) => return is_committed,
                Err(_) if let Some(wait) = waits.next() => self.context.host().sleep(wait).await,
                Err(error) => {
                    tracing::warn!(
                        "the commit landed, but could not be checked afterwards: {error}"
                    );
                    return true;
                }
            }
        }
    }

    async fn is_in_settled_version(
        &self,
        change: &mut impl Change,
        state: &TableState,
    ) -> Result<bool> {
        let Some(state) = self.catalog.settle(&self.name, state).await? else { return Ok(true) };
        let is_same_table = state.metadata.uuid() == self.metadata().uuid();
        let newest = Self { state, creation: None, ..self.clone() };
        Ok(is_same_table && !matches!(change.landed(&newest).await?, Landed::No))
    }

    fn may_be_rebased(&self, base: &TableState, landed: &TableState) -> bool {
        self.catalog.may_rebase() && !landed.directly_follows(base)
    }

    pub(crate) async fn has_newer_version(&self) -> Result<bool> {
        let mut newest = self.clone();
        newest.refresh_with_retries().await.map(|()| !newest.state.is_same_version(&self.state))
    }

    /// Refreshes the table, and returns whether an attempt has landed in the newest version.
    async fn refresh_and_find_attempt(
        &mut self,
        change: &mut impl Change,
        progress: &mut Progress,
        retries: &mut Retries,
    ) -> Result<Landed> {
        loop {
            let landed = match self.refresh().await {
                Ok(()) => change.landed(self).await,
                Err(error) => Err(error),
            };
            match landed {
                Ok(Landed::Yes) if !self.is_still_committed(change, &self.state).await => {}
                Ok(landed) => {
                    progress.is_unchecked = !matches!(landed, Landed::Yes | Landed::No);
                    return Ok(landed);
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::Io | ErrorKind::NotFound)
                        && retries.wait(&error, progress.is_commit_state_unknown()).await =>
                {
                    self.note_retry(&error);
                }
                Err(error) => {
                    // Another table now has this table's name. The outcome stays unknown only if an
                    // attempt got no reply, because this table may just have been renamed, and may
                    // hold that attempt.
                    if error.kind() == ErrorKind::Conflict
                        && (self.creation.is_some() || !progress.is_in_flight)
                    {
                        *progress = Progress::default();
                    }
                    return Err(error);
                }
            }
        }
    }
}
