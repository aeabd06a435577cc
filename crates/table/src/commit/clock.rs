//! Corrects the future timestamps that a clock which ran ahead has left in a table.
//!
//! A table that is dated in the future may also mean that this machine's clock is behind. So the
//! timestamps are corrected only when the store's clock confirms the error, or when the user asks.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use calve_core::text::format_millis;
use calve_core::{Error, MAX_CLOCK_SKEW_MS, Remedy, Result, message};

use super::{Attempt, Change, Landed};
use crate::Table;

/// A commit that only corrects the table's timestamps.
struct Backdate;

impl Change for Backdate {
    async fn attempt(&mut self, _: &Table) -> Result<Attempt> {
        Ok(Attempt::default())
    }

    async fn landed(&self, table: &Table) -> Result<Landed> {
        Ok(if table.is_dated_in_future() { Landed::No } else { Landed::Yes })
    }
}

impl Table {
    fn is_dated_in_future(&self) -> bool {
        self.metadata().is_dated_after(self.context.host().now_ms())
    }

    /// Moves the table's timestamps that are in the future, by this machine's clock, back to now.
    /// Returns whether there were any.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn fix_times(&mut self) -> Result<bool> {
        if !self.is_dated_in_future() {
            return Ok(false);
        }
        if self.catalog.may_rebase() {
            return Err(Error::unsupported("this catalog writes the table's times itself")
                .with_hint("Set the clocks of the catalog and of this machine right."));
        }
        let mut table = Self { trusts_clock: true, ..self.clone() };
        table.apply(&mut Backdate).await?;
        self.state = table.state;
        Ok(true)
    }

    /// Backdates the loaded metadata, on which the next attempt builds, if its timestamps are known
    /// to be wrong. Returns whether the metadata was backdated.
    pub(super) async fn correct_future_times(&mut self) -> bool {
        if !self.is_dated_in_future() {
            return false;
        }
        let now_ms = self.context.host().now_ms();
        let dated = self.metadata().last_updated_ms();
        let dated = format_millis(dated);
        if !self.catalog.may_rebase()
            && (self.trusts_clock || self.store_shows_clock_ran_ahead(now_ms).await)
            && let Ok(backdated) = self.metadata().backdated(now_ms)
        {
            if !self.trusts_clock {
                tracing::warn!(
                    "a clock that ran ahead dated the table {dated}, so its times are moved back to now"
                );
            }
            self.state.metadata = Arc::new(backdated);
            return true;
        }
        if !self.shared.has_warned_of_clock.swap(true, Ordering::Relaxed) {
            self.context.warn(&message![
                format!("the table is dated {dated}, which is ahead of this machine's clock, and Java engines cannot commit until then; if this clock is right, run "),
                Remedy::FixTimes,
            ]);
        }
        false
    }

    /// Whether the store received the first future-dated metadata file long before that file's
    /// date, and not after `now_ms`. A later metadata file proves nothing, because it may only have
    /// inherited the date.
    async fn store_shows_clock_ran_ahead(&self, now_ms: i64) -> bool {
        let metadata = self.metadata();
        let logged = metadata.metadata_log().iter().map(|e| (&*e.metadata_file, e.timestamp_ms));
        let current = self.metadata_location().map(|file| (file, metadata.last_updated_ms()));
        let versions = Vec::from_iter(logged.chain(current));
        let first = versions.iter().position(|(_, dated_ms)| dated_ms - now_ms > MAX_CLOCK_SKEW_MS);
        let is_whole =
            metadata.properties().previous_versions_max().is_ok_and(|max| versions.len() <= max);
        let Some((location, dated_ms)) =
            first.filter(|at| *at > 0 || is_whole).map(|at| versions[at])
        else {
            return false;
        };
        let Ok(Some(file)) = self.files().head(location).await else { return false };
        let stored_ms = file.last_modified.timestamp_millis();
        file.size > 0
            && dated_ms - stored_ms > MAX_CLOCK_SKEW_MS
            && stored_ms - now_ms < MAX_CLOCK_SKEW_MS
    }
}
