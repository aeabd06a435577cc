//! The exclusive lock on a table that Java's engines take for a commit.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use calve_core::{Error, Result};

use super::client::Client;
use super::thrift::{Record, Value};

// Values of the Thrift enums `LockType`, `LockLevel` and `LockState`.
const EXCLUSIVE: i32 = 3;
const TABLE: i32 = 2;
const ACQUIRED: i32 = 1;
const WAITING: i32 = 2;

const DEFAULT_LOCK_TIMEOUT: Duration = Duration::from_secs(180);

/// A lock that has been requested. It must be released, whether or not it was acquired.
pub(super) struct Lock<'a> {
    client: &'a Client,
    place: (&'a str, &'a str),
    /// Marks the lock, so that it can be found if the answer is lost.
    agent: String,
    id: Option<Value>,
}

impl<'a> Lock<'a> {
    pub fn new(client: &'a Client, database: &'a str, table: &'a str) -> Self {
        Self {
            client,
            place: (database, table),
            agent: format!("calve-{}", uuid::Uuid::new_v4()),
            id: None,
        }
    }

    async fn call_with_lock_id(&self, method: &str) -> Result<Record> {
        let id = self.id.clone().ok_or_else(|| Error::io("the metastore gave no lock"))?;
        Ok(self.client.call(method, Record::of(1, Record::of(1, id))).await??.record(0))
    }

    /// Lists all the locks on the table.
    async fn show_locks(&self) -> Result<Vec<Record>> {
        let table = Record::of(1, self.place.0).with(2, self.place.1);
        let answer = self.client.call("show_locks", Record::of(1, table)).await??;
        Ok(answer.record(0).items(1).iter().map(Value::record).collect())
    }

    /// Waits for the lock. Unless the user has set a `limit`, a timeout is a transient error,
    /// because a dead writer's lock outlasts the default wait.
    pub async fn acquire(&mut self, limit: Option<Duration>) -> Result<()> {
        let max_wait = limit.unwrap_or(DEFAULT_LOCK_TIMEOUT);
        let component =
            Record::of(1, EXCLUSIVE).with(2, TABLE).with(3, self.place.0).with(4, self.place.1);
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "unknown".to_owned());
        let request = Record::of(1, vec![component])
            .with(3, self.client.user.as_str())
            .with(4, host.as_str())
            .with(5, self.agent.as_str());
        let mut answer = self.client.call("lock", Record::of(1, request)).await??.record(0);
        self.id = answer.0.get(&1).cloned();
        let waits = ExponentialBuilder::new().with_factor(1.5).without_max_times();
        let waits =
            waits.with_min_delay(Duration::from_millis(20)).with_max_delay(Duration::from_secs(1));
        let start = Instant::now();
        let mut waits = waits.build();
        while answer.is(2, WAITING) && start.elapsed() < max_wait {
            tokio::time::sleep(waits.next().unwrap_or_default()).await;
            // `check_lock` counts as a heartbeat too.
            answer = self.call_with_lock_id("check_lock").await?;
        }
        if answer.is(2, ACQUIRED) {
            return Ok(());
        }
        let holder = self.show_locks().await?.into_iter().find(|lock| lock.is(5, ACQUIRED));
        let holder = holder.map_or("another writer".to_owned(), |lock| {
            format!("{} on {}", lock.text(10), lock.text(11))
        });
        let error = Error::io(format!("the metastore's lock on {}.{} is still held by {holder} after {max_wait:?}", self.place.0, self.place.1))
            .with_hint("If that writer has died, the metastore frees its lock after metastore.txn.timeout, usually 5 minutes.");
        Err(if limit.is_some() { error } else { error.transient(None) })
    }

    /// Fails if the lock has been lost, and otherwise restarts its timeout.
    pub async fn heartbeat(&self) -> Result<()> {
        self.call_with_lock_id("heartbeat").await.map(drop)
    }

    pub async fn release(mut self) {
        let release = async {
            if self.id.is_none() {
                let found =
                    self.show_locks().await?.into_iter().find(|lock| lock.text(13) == self.agent);
                self.id = found.and_then(|lock| lock.0.get(&1).cloned());
            }
            if self.id.is_some() && self.call_with_lock_id("unlock").await.is_err() {
                self.call_with_lock_id("unlock").await?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = release.await {
            tracing::warn!("a lock on the table may stay until it times out: {error}");
        }
    }
}
