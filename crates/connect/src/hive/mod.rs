//! The Hive Metastore, versions 3 and 4. The bare numbers in this module are Thrift field ids.

mod client;
mod lock;
mod record;
mod thrift;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use calve_core::{Error, Result};
use calve_table::{Namespaces, Pointers, Swap, Swapped, TableName};
use client::{Client, MetastoreException};
use lock::Lock;
use record::{METADATA_LOCATION, NAME, PARAMETERS, is_iceberg};
use thrift::{Record, Value};

use crate::address::absolute_location;
use crate::settings::Settings;

/// How many table records are requested at once.
const BATCH: usize = 100;

pub(crate) struct Metastore {
    client: Client,
    warehouse: Option<String>,
    locks: bool,
    lock_timeout: Option<Duration>,
    is_for_hive: bool,
    /// Whether the metastore fails on a conditional `alter_table`, as Hive 4.0 does on Derby.
    fails_on_condition: AtomicBool,
}

/// Returns the database and the table name in lower case. The metastore stores names in lower case,
/// but compares the names in locks exactly.
fn parts(name: &TableName) -> Result<(String, String)> {
    match name.split()? {
        ([database], table) => Ok((database.to_lowercase(), table.to_lowercase())),
        _ => Err(Error::invalid(format!(
            "a table in a metastore is database.name, and {name} is not"
        ))),
    }
}

impl Metastore {
    pub fn new(uri: &str, settings: &Settings) -> Result<Self> {
        Ok(Self {
            client: Client::new(uri, settings)?,
            warehouse: settings.get("warehouse").map(absolute_location).transpose()?,
            locks: settings.parsed("iceberg.engine.hive.lock-enabled")?.unwrap_or(true),
            lock_timeout: settings
                .parsed("iceberg.hive.lock-timeout-ms")?
                .map(Duration::from_millis),
            is_for_hive: settings.is_on("iceberg.engine.hive.enabled")?,
            fails_on_condition: AtomicBool::new(false),
        })
    }

    async fn table(&self, name: &TableName) -> Result<Option<Record>> {
        let (database, table) = parts(name)?;
        match self
            .client
            .call("get_table_req", Record::of(1, Record::of(1, &*database).with(2, &*table)))
            .await?
        {
            Err(MetastoreException(2, _)) => Ok(None),
            answer => match answer?.record(0).record(1) {
                found if is_iceberg(&found) => Ok(Some(found)),
                _ => Err(Error::unsupported(format!(
                    "{name} is in the metastore, but is not an Iceberg table"
                ))),
            },
        }
    }

    /// Returns the folder of a database, and creates the database with `properties` if it is
    /// missing.
    async fn database_folder(
        &self,
        name: &str,
        properties: &BTreeMap<String, String>,
    ) -> Result<String> {
        match self.client.call("get_database", Record::of(1, name)).await? {
            Err(MetastoreException(1, _)) => {}
            found => return Ok(found?.record(0).text(3)),
        }
        if !self.locks {
            return self.create_database(name, properties).await;
        }
        // If two calls create the same database at once, the loser deletes the winner's folder.
        let mut lock = Lock::new(&self.client, name, "calve_new_database");
        let folder = match lock.acquire(self.lock_timeout).await {
            Ok(()) => self.create_database(name, properties).await,
            Err(error) => Err(error),
        };
        lock.release().await;
        folder
    }

    /// Creates a database, unless another writer has just done so, and returns its folder.
    async fn create_database(
        &self,
        name: &str,
        properties: &BTreeMap<String, String>,
    ) -> Result<String> {
        let mut database = Record::of(1, name);
        let mut properties = properties.clone();
        let default_folder = |root: &String| format!("{}/{name}.db", root.trim_end_matches('/'));
        let folder = properties.remove("location").or(self.warehouse.as_ref().map(default_folder));
        for (id, text) in [(2, properties.remove("comment")), (3, folder)] {
            database = text.iter().fold(database, |database, text| database.with(id, &**text));
        }
        let database = database.with(4, &properties);
        let created = self.client.call("create_database", Record::of(1, database)).await?;
        let found = self.client.call("get_database", Record::of(1, name)).await?;
        Ok(found.map_err(|missing| created.err().unwrap_or(missing))?.record(0).text(3))
    }

    /// Performs the swap under `lock`. The metastore does not tie a request to its lock, so only
    /// the condition keeps a delayed request from overwriting later commits. Hive 3.1 ignores the
    /// condition.
    async fn replace_locked(&self, swap: &Swap<'_>, lock: &Lock<'_>) -> Result<Swapped> {
        let has_condition = !self.fails_on_condition.load(Ordering::Relaxed);
        match self.replace(swap, Some(lock), has_condition).await? {
            // The call has ended with an exception, so it cannot arrive late.
            Swapped::Unknown(error) if has_condition && error.retry_after().is_none() => {
                let swapped = self.replace(swap, Some(lock), false).await;
                let Ok(Swapped::Yes) = swapped else { return Ok(Swapped::Unknown(error)) };
                self.fails_on_condition.store(true, Ordering::Relaxed);
                swapped
            }
            swapped => Ok(swapped),
        }
    }

    /// Performs the swap, under `lock` if there is one. With `has_condition`, asks the metastore to
    /// check that the table is still at the swap's base.
    async fn replace(
        &self,
        swap: &Swap<'_>,
        lock: Option<&Lock<'_>>,
        has_condition: bool,
    ) -> Result<Swapped> {
        let (database, table) = parts(swap.name)?;
        let found = self.table(swap.name).await?;
        let current =
            found.as_ref().and_then(|found| found.map(PARAMETERS).remove(METADATA_LOCATION));
        if current.as_ref() != swap.base.and_then(|base| base.metadata_location.as_ref()) {
            return Ok(Swapped::No);
        }
        let new =
            || record::new_table(&database, &table, &self.client.user, swap.next.last_updated_ms());
        let record = record::updated(found.unwrap_or_else(new), swap, self.is_for_hive);
        if swap.base.is_some_and(|base| base.metadata.schema() != swap.next.schema()) {
            // The metastore compares columns by position, and so refuses most drops and moves. This
            // setting turns the check off for the connection. If the setting is refused, the schema
            // change may still pass.
            let setting = Record::of(1, "hive.metastore.disallow.incompatible.col.type.changes");
            let _ = self.client.call("setMetaConf", setting.with(2, "false")).await?;
        }
        if let Some(lock) = lock {
            lock.heartbeat().await?;
        }
        let answer = match &current {
            None => self.client.call("create_table", Record::of(1, record)).await,
            Some(current) => {
                let mut context = BTreeMap::from([("DO_NOT_UPDATE_STATS".into(), "true".into())]);
                if has_condition {
                    context.insert("expected_parameter_key".into(), METADATA_LOCATION.into());
                    context.insert("expected_parameter_value".into(), current.clone());
                }
                let context = Record::of(1, &context);
                let arguments =
                    Record::of(1, &*database).with(2, &*table).with(3, record).with(4, context);
                self.client.call("alter_table_with_environment_context", arguments).await
            }
        };
        // The metastore retries a call that fails internally, so even a refusal does not prove that
        // nothing landed.
        Ok(match answer {
            Ok(Ok(_)) => Swapped::Yes,
            Ok(Err(MetastoreException(id, message)))
                if (id == 1 && current.is_none()) || message.contains("has been modified") =>
            {
                Swapped::Overtaken
            }
            // `InvalidObjectException` and `InvalidOperationException`, which come before any change.
            Ok(Err(exception)) if exception.0 == if current.is_none() { 2 } else { 1 } => {
                return Err(Error::unsupported(Error::from(exception)));
            }
            Ok(Err(exception)) => Swapped::Unknown(exception.into()),
            Err(error) => Swapped::Unknown(error),
        })
    }
}

#[async_trait]
impl Pointers for Metastore {
    /// Always true, because nothing shows whether the metastore checks a request's condition.
    fn may_fork(&self) -> bool {
        true
    }

    async fn current(&self, name: &TableName) -> Result<Option<String>> {
        let Some(table) = self.table(name).await? else { return Ok(None) };
        let missing =
            || Error::corrupt(format!("the metastore has no {METADATA_LOCATION} for {name}"));
        table.map(PARAMETERS).remove(METADATA_LOCATION).ok_or_else(missing).map(Some)
    }

    async fn usual_folder(&self, name: &TableName) -> Result<String> {
        let (database, table) = parts(name)?;
        Ok(format!(
            "{}/{table}",
            self.database_folder(&database, &BTreeMap::new()).await?.trim_end_matches('/')
        ))
    }

    async fn swap(&self, swap: Swap<'_>) -> Result<Swapped> {
        let (database, table) = parts(swap.name)?;
        if swap.base.is_none() {
            self.database_folder(&database, &BTreeMap::new()).await?;
        }
        let stated = swap
            .base
            .map_or(swap.next, |base| &base.metadata)
            .properties()
            .get("engine.hive.lock-enabled");
        if !stated.map_or(self.locks, |text| !text.eq_ignore_ascii_case("false")) {
            return self.replace(&swap, None, true).await;
        }
        let mut lock = Lock::new(&self.client, &database, &table);
        let swapped = match lock.acquire(self.lock_timeout).await {
            Ok(()) => match self.replace_locked(&swap, &lock).await {
                // If the lock was lost meanwhile, another writer may have overwritten this commit.
                Ok(Swapped::Yes) => {
                    Ok(lock.heartbeat().await.map_or_else(Swapped::Unknown, |()| Swapped::Yes))
                }
                other => other,
            },
            Err(error) => Err(error),
        };
        lock.release().await;
        swapped
    }

    async fn list(&self, namespace: &TableName) -> Result<Vec<TableName>> {
        let mut databases = self.below(&TableName::default()).await?;
        databases.retain(|database| {
            namespace.levels().is_empty() || *database == namespace.to_string().to_lowercase()
        });
        let mut names = Vec::new();
        for database in databases {
            for batch in
                texts(self.client.call("get_all_tables", Record::of(1, &*database)).await??)
                    .chunks(BATCH)
            {
                let request = Record::of(1, Record::of(1, &*database).with(2, batch));
                let answer =
                    self.client.call("get_table_objects_by_name_req", request).await??.record(0);
                let tables = answer.items(1).iter().map(Value::record).filter(is_iceberg);
                names.extend(
                    tables.flat_map(|table| TableName::new([database.clone(), table.text(NAME)])),
                );
            }
        }
        Ok(names)
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        let (database, table) = parts(name)?;
        self.client
            .call("drop_table", Record::of(1, &*database).with(2, &*table).with(3, false))
            .await??;
        Ok(())
    }

    fn namespaces(&self) -> Option<&dyn Namespaces> {
        Some(self)
    }
}

fn texts(answer: Record) -> Vec<String> {
    answer.items(0).iter().map(Value::text).collect()
}

fn database(name: &TableName) -> Result<String> {
    match name.levels() {
        [only] => Ok(only.to_lowercase()),
        _ => Err(Error::invalid(format!("a metastore's databases do not nest, as {name} would"))),
    }
}

#[async_trait]
impl Namespaces for Metastore {
    async fn below(&self, parent: &TableName) -> Result<Vec<String>> {
        if !parent.levels().is_empty() {
            return Ok(Vec::new());
        }
        Ok(texts(self.client.call("get_all_databases", Record::default()).await??))
    }

    async fn create(&self, name: &TableName, properties: &BTreeMap<String, String>) -> Result<()> {
        self.database_folder(&database(name)?, properties).await.map(drop)
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        let keeping_data = Record::of(1, &*database(name)?).with(2, false).with(3, false);
        self.client.call("drop_database", keeping_data).await??;
        Ok(())
    }
}
