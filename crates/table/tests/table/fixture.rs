//! One table's folder in memory, and writers that share it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::RecordBatch;
use bytes::Bytes;
use calve_core::manifest::DataFile;
use calve_core::syntax::parse_schema;
use calve_core::{Result, TableDefinition};
use calve_table::{Context, FolderCatalog, Host, InlineHost, OneStore, Scan, Table, TableName};
use futures::TryStreamExt;
use iceberg::spec::Schema;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::cache::{Cached, MemoryCache};
use crate::model::{self, Cell, Row};
use crate::random::batch_of;

pub const ROOT: &str = "memory:///t";
pub const HINT: &str = "metadata/version-hint.text";

/// Files are named by their location, or by their path inside the table's folder.
#[derive(Clone)]
pub struct Folder {
    pub store: Arc<InMemory>,
    /// What writers see of `store`.
    view: Arc<dyn ObjectStore>,
    writers: Arc<AtomicU64>,
    pub now_ms: i64,
    pub memory: u64,
    /// The disk cache that all writers share.
    pub cache: MemoryCache,
    /// Whether upserts always use the key index, and nearly all hashes collide.
    pub forces_collisions: bool,
}

pub fn definition(properties: &[(&str, &str)]) -> TableDefinition {
    let mut definition = TableDefinition::default();
    definition.properties.extend(properties.iter().map(|(k, v)| (k.to_string(), v.to_string())));
    definition
}

pub fn version(number: u64) -> String {
    format!("metadata/v{number}.metadata.json")
}

fn key(file: &str) -> Path {
    Path::parse(format!("t/{}", file.trim_start_matches(ROOT).trim_start_matches('/'))).unwrap()
}

impl Folder {
    /// The clock starts in 2001, so no file that the store stamps is old.
    pub fn new() -> Self {
        let store = Arc::new(InMemory::new());
        Self {
            view: store.clone(),
            store,
            writers: Arc::default(),
            now_ms: 1_000_000_000_000,
            memory: 256 << 20,
            cache: MemoryCache::default(),
            forces_collisions: false,
        }
    }

    /// A folder with a table of ids, whose version 1 holds id 0.
    pub async fn with_ids(properties: &[(&str, &str)]) -> Self {
        let folder = Self::new();
        add(&mut folder.stage_ids(properties).await, 0).await.unwrap();
        folder
    }

    pub fn through(&self, view: Arc<dyn ObjectStore>) -> Self {
        Self { view, ..self.clone() }
    }

    pub fn writer(&self) -> (Arc<FolderCatalog>, Context) {
        let host = InlineHost::new(self.now_ms, self.writers.fetch_add(1, Ordering::Relaxed));
        self.catalog(Arc::new(host))
    }

    /// The catalog whose table with the empty name is this folder.
    pub fn catalog(&self, host: Arc<dyn Host>) -> (Arc<FolderCatalog>, Context) {
        let context = Context::new(Arc::new(Cached(host, self.cache.clone())));
        let context = if self.forces_collisions { context.with_key_collisions() } else { context };
        let context = context.with_memory(self.memory);
        let storage = Arc::new(OneStore::new("memory://", self.view.clone()));
        (Arc::new(FolderCatalog::new(ROOT, storage, &context)), context)
    }

    pub async fn stage(&self, schema: &Schema, definition: &TableDefinition) -> Table {
        let (catalog, context) = self.writer();
        Table::stage(catalog, TableName::default(), &context, schema, definition).await.unwrap()
    }

    pub async fn stage_ids(&self, properties: &[(&str, &str)]) -> Table {
        self.stage(&parse_schema("id long").unwrap(), &definition(properties)).await
    }

    pub async fn try_load(&self) -> Result<Option<Table>> {
        let (catalog, context) = self.writer();
        Table::load(catalog, TableName::default(), &context).await
    }

    pub async fn load(&self) -> Table {
        self.try_load().await.unwrap().unwrap()
    }

    /// Commits each id on its own.
    pub async fn add_each(&self, ids: impl IntoIterator<Item = i128>) {
        let mut table = self.load().await;
        for id in ids {
            add(&mut table, id).await.unwrap();
        }
    }

    /// The ids that a new reader sees, sorted.
    pub async fn ids(&self) -> Vec<i128> {
        read_ids(&self.load().await.scan()).await.unwrap()
    }

    pub async fn get(&self, file: &str) -> Bytes {
        self.store.get(&key(file)).await.unwrap().bytes().await.unwrap()
    }

    pub async fn put(&self, file: &str, bytes: impl Into<Bytes>) {
        self.store.put(&key(file), bytes.into().into()).await.unwrap();
    }

    pub async fn delete(&self, file: &str) {
        self.store.delete(&key(file)).await.unwrap();
    }

    pub async fn json(&self, file: &str) -> serde_json::Value {
        serde_json::from_slice(&self.get(file).await).unwrap()
    }

    pub async fn files(&self) -> BTreeSet<String> {
        let names =
            self.store.list(None).map_ok(|meta| meta.location.as_ref()["t/".len()..].to_owned());
        names.try_collect().await.unwrap()
    }
}

pub async fn write(table: &Table, batches: impl IntoIterator<Item = RecordBatch>) -> Vec<DataFile> {
    let (mut writer, batches) = (table.writer().unwrap(), Vec::from_iter(batches));
    // Boxing it so proves that a writer's futures are `Send`.
    let written: futures::future::BoxFuture<'_, _> = Box::pin(async move {
        for batch in batches {
            writer.write(batch).await.unwrap();
        }
        writer.finish().await.unwrap()
    });
    written.await
}

/// Commits one row to a table of ids.
pub async fn add(table: &mut Table, id: i128) -> Result<()> {
    let files = write_ids(table, [id]).await;
    table.append(files).await.map(drop)
}

pub async fn write_ids(table: &Table, ids: impl IntoIterator<Item = i128>) -> Vec<DataFile> {
    let rows = Vec::from_iter(ids.into_iter().map(|id| vec![Cell::Int(id)]));
    write(table, (!rows.is_empty()).then(|| batch_of(table.metadata().schema(), &rows))).await
}

/// The ids that `scan` finds, sorted.
pub async fn read_ids(scan: &Scan) -> Result<Vec<i128>> {
    let mut ids = Vec::from_iter(read(scan).await?.iter().map(|row| row[0].int()));
    ids.sort_unstable();
    Ok(ids)
}

pub async fn read(scan: &Scan) -> Result<Vec<Row>> {
    scan.batches().await?.map_ok(|batch| model::rows(&batch)).try_concat().await
}
