//! A warehouse in memory, and the processes that use it.

use std::sync::Arc;

use calve_core::Result;
use calve_core::text::json_rows;
use calve_ingest::{DeadLetterSpec, RoutedSpec, TableSpec, TableTemplate};
use calve_simulator::{Clock, Hazards, Machine, Network};
use calve_table::{At, Context, FolderCatalog, OneStore, Table, TableName};
use futures::TryStreamExt;
use futures::future::{Either, select};
use object_store::memory::InMemory;
use serde_json::Value;

pub const TABLE: &str = "events";
pub const DEAD_LETTERS: &str = "rejected";

pub struct Lake {
    pub clock: Clock,
    store: Arc<InMemory>,
}

/// What a process is given when it starts.
pub struct Process {
    catalog: Arc<FolderCatalog>,
    pub context: Context,
}

impl Lake {
    /// The clock starts in 2001, so no file that the store stamps is old.
    pub fn new(seed: u64) -> Self {
        Self { clock: Clock::new(seed, 1_000_000_000_000), store: Arc::new(InMemory::new()) }
    }

    /// Runs `program` in a new process. `None` means that it crashed, and was dropped where it stood.
    pub async fn spawn<T>(
        &self,
        hazards: Hazards,
        program: impl AsyncFnOnce(Process) -> T,
    ) -> Option<T> {
        let clock = self.clock.clone();
        let (network, crashed) = Network::new(self.store.clone(), clock.clone(), hazards);
        let is_skewed = hazards.is_unreliable && clock.one_in(4);
        let skew_ms = if is_skewed { clock.pick(-9000..9000) } else { 0 };
        let context = Context::new(Arc::new(Machine { clock, skew_ms }));
        let storage = Arc::new(OneStore::new("memory://", Arc::new(network.clone())));
        let catalog = Arc::new(FolderCatalog::new("memory:///warehouse", storage, &context));
        match select(crashed, Box::pin(program(Process { catalog, context }))).await {
            Either::Left(_) => {
                self.clock.note("crash", "");
                None
            }
            Either::Right((output, _)) => Some(output),
        }
    }

    /// Runs `program` to its end in a process in which nothing goes wrong.
    pub fn run<T>(&self, program: impl AsyncFnOnce(Process) -> T) -> T {
        self.clock.run(self.spawn(Hazards::default(), program)).unwrap()
    }
}

impl Process {
    pub fn table_spec(&self) -> TableSpec {
        TableSpec::new(self.catalog.clone(), TableName::parse(TABLE).unwrap())
    }

    pub fn routed_spec(&self, template: &str) -> RoutedSpec {
        RoutedSpec::new(self.catalog.clone(), TableTemplate::parse(template).unwrap())
    }

    pub fn dead_letter_spec(&self) -> DeadLetterSpec {
        DeadLetterSpec::new(self.catalog.clone(), TableName::parse(DEAD_LETTERS).unwrap())
    }

    pub async fn load(&self, name: &str) -> Result<Option<Table>> {
        Table::load(self.catalog.clone(), TableName::parse(name)?, &self.context).await
    }

    /// The rows of a table, in no set order. A table that does not exist has none.
    pub async fn rows(&self, name: &str) -> Result<Vec<Value>> {
        match self.load(name).await? {
            Some(table) => rows_at(&table, &At::Current).await,
            None => Ok(Vec::new()),
        }
    }

    /// The column `id` of the main table, sorted.
    pub async fn ids(&self) -> Vec<i64> {
        let rows = self.rows(TABLE).await.unwrap();
        let mut ids = Vec::from_iter(rows.iter().map(|row| row["id"].as_i64().unwrap()));
        ids.sort_unstable();
        ids
    }
}

/// Each row as a JSON object without its nulls.
pub async fn rows_at(table: &Table, at: &At) -> Result<Vec<Value>> {
    let scan = table.scan().at(at)?;
    let schema = scan.schema()?;
    let mut rows = Vec::new();
    for batch in scan.batches().await?.try_collect::<Vec<_>>().await? {
        for text in json_rows(&batch, schema.as_struct())? {
            let mut row: Value = serde_json::from_str(&text).unwrap();
            row.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            rows.push(row);
        }
    }
    Ok(rows)
}
