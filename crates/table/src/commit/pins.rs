//! Pins files in a commit of its own, where a server applies the updates.
//!
//! Some servers refuse or ignore a statistics file that is of no snapshot. That must not cost the rows.

use std::sync::atomic::Ordering;

use calve_core::positions::pins::{self, PinChange};
use calve_core::{Error, Result};

use super::{Attempt, Change, Landed};
use crate::{Outcome, Table};

const MAX_ATTEMPTS: usize = 4;

struct Pin(PinChange);

impl Change for Pin {
    async fn attempt(&mut self, table: &Table) -> Result<Attempt> {
        let mut attempt = Attempt::default();
        attempt.require_unmoved(table.metadata(), table.branch());
        if let Some(head) = table.head() {
            attempt.updates = self.0.updates(table.metadata(), head, &table.positions()?)?;
        }
        Ok(attempt)
    }

    async fn landed(&self, table: &Table) -> Result<Landed> {
        let all = pins::all(table.metadata())?;
        Ok(if self.0.add.iter().all(|pin| all.contains(pin)) { Landed::Yes } else { Landed::No })
    }
}

impl Table {
    /// Makes `change`, or else warns once. Only a conflict is retried, since a refusal may look like
    /// an outage. The job's next commit pins these files too.
    pub(super) async fn pin_if_possible(&mut self, change: PinChange) {
        let Err(why) = self.pin(&mut Pin(change)).await else { return };
        if !self.shared.has_warned_of_pins.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "the catalog does not list the job's ledger, so keep other engines' removal of orphans away from {}/_calve: {why}",
                self.metadata().location()
            );
        }
    }

    async fn pin(&mut self, pin: &mut Pin) -> Result<()> {
        let shared = self.shared.clone();
        let _turn = shared.turn.lock().await;
        for _ in 0..MAX_ATTEMPTS {
            match self.try_once(pin, None).await? {
                Outcome::Committed(state) => {
                    self.state = state;
                    break;
                }
                Outcome::Conflict => self.refresh().await?,
                Outcome::Unknown(error) => return Err(error),
            }
        }
        match pin.landed(self).await? {
            Landed::Yes => Ok(()),
            _ => Err(Error::unsupported("it has not taken the request")),
        }
    }
}
