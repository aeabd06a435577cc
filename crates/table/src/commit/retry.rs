//! The backoff between commit attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use calve_core::properties::RetryPolicy;
use calve_core::{Error, ErrorKind, Result, TableMetadata};

use crate::table::MAX_OUTAGE_WAIT;
use crate::{Context, Table};

/// The backoff after a conflict grows to at most this many times the first wait. Longer waits would
/// starve an unlucky writer.
const MAX_CONFLICT_WAIT_FACTOR: u32 = 16;

/// How many times to retry after a failure that is not known to be transient, as in Java.
const DEFAULT_STATUS_CHECKS: u32 = 3;

const MAX_DOUBLINGS: u32 = 16;

/// An endless backoff that doubles from `first` up to `max_delay`.
pub(crate) fn backoff(first: Duration, max_delay: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(max_delay).without_max_times()
}

pub(crate) struct Retries {
    context: Context,
    policy: RetryPolicy,
    deadline_ms: i64,
    conflicts: u32,
    outages: u32,
    status_checks: u32,
}

impl Retries {
    /// The retries that the properties in `metadata` allow.
    pub fn new(context: &Context, metadata: &TableMetadata) -> Result<Self> {
        let policy = metadata.properties().retry_policy()?;
        let total_ms = policy.total.as_millis() as u64;
        let deadline_ms = context.host().now_ms().saturating_add_unsigned(total_ms);
        let context = context.clone();
        Ok(Self { context, policy, deadline_ms, conflicts: 0, outages: 0, status_checks: 0 })
    }

    /// Returns the retries for one commit to `table`. A stream retries without limit.
    pub fn for_table(table: &Table) -> Result<Self> {
        let mut retries = Self::new(&table.context, table.metadata())?;
        if table.retries_forever {
            let policy = &mut retries.policy;
            (policy.retries, policy.status_checks) = (u32::MAX, Some(u32::MAX));
            policy.max_wait = policy.max_wait.min(MAX_OUTAGE_WAIT);
            retries.deadline_ms = i64::MAX;
        }
        Ok(retries)
    }

    /// Backs off and returns true if the policy allows another try after `failure`.
    /// `is_commit_state_unknown` says that an earlier attempt may have landed.
    pub async fn wait(&mut self, failure: &Error, is_commit_state_unknown: bool) -> bool {
        let RetryPolicy { retries, status_checks, min_wait, max_wait, .. } = self.policy;
        let is_outage = failure.retry_after().is_some()
            && !(is_commit_state_unknown && status_checks.is_some());
        let (count, limit, max_delay) = match failure.kind() {
            ErrorKind::Conflict => {
                (&mut self.conflicts, retries, min_wait.saturating_mul(MAX_CONFLICT_WAIT_FACTOR))
            }
            _ if is_outage => (&mut self.outages, retries, max_wait),
            _ => {
                (&mut self.status_checks, status_checks.unwrap_or(DEFAULT_STATUS_CHECKS), max_wait)
            }
        };
        let host = self.context.host();
        let asked = failure.retry_after().unwrap_or(Duration::ZERO);
        let earliest_ms = host.now_ms().saturating_add_unsigned(asked.as_millis() as u64);
        if *count >= limit || earliest_ms >= self.deadline_ms {
            return false;
        }
        let waits =
            backoff(min_wait, max_delay).with_jitter().with_jitter_seed(host.random() as u64);
        let wait = waits.build().nth(MAX_DOUBLINGS.min(*count) as usize).unwrap_or(max_delay);
        *count += 1;
        host.sleep(wait.min(max_wait).max(asked)).await;
        true
    }

    /// If `result` is a transient outage and the policy allows a retry, backs off and returns true.
    pub async fn wait_if_transient<T>(&mut self, result: &Result<T>) -> bool {
        let Some(outage) = result.as_ref().err().filter(|e| e.retry_after().is_some()) else {
            return false;
        };
        let may_retry = self.wait(outage, false).await;
        if may_retry {
            tracing::warn!("trying again: {outage}");
        }
        may_retry
    }
}
