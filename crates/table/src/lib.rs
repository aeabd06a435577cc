//! Load, scan, write and commit Apache Iceberg tables.
//!
//! The crate is `async` and names no runtime. The caller supplies a [`Catalog`] and a [`Host`],
//! which is the clock, the sleep, the place where CPU work runs and somewhere to spill. It builds
//! for `wasm32-unknown-unknown`, and every future is `Send` on every target. In a native program
//! the crate `calve-connect` makes both.
//!
//! The `internal` feature serves Calve's other crates. What it adds may change in any release.
//!
//! ```
//! use std::sync::Arc;
//!
//! use arrow_array::{Int64Array, RecordBatch};
//! use calve_core::{TableDefinition, schema::arrow_schema, syntax::parse_schema};
//! use calve_table::{Context, FolderCatalog, InlineHost, OneStore, Table, TableName};
//!
//! # futures::executor::block_on(async {
//! let context = Context::new(Arc::new(InlineHost::new(1_800_000_000_000, 7)));
//! let storage = OneStore::new("memory://", Arc::new(object_store::memory::InMemory::new()));
//! let catalog = Arc::new(FolderCatalog::new("memory:///warehouse", Arc::new(storage), &context));
//! let (name, schema) = (TableName::parse("db.events")?, parse_schema("id long")?);
//! let mut table = Table::stage(catalog, name, &context, &schema, &TableDefinition::default()).await?;
//!
//! let ids = Arc::new(Int64Array::from(vec![1, 2, 3]));
//! let mut writer = table.writer()?;
//! writer.write(RecordBatch::try_new(arrow_schema(&schema)?, vec![ids])?).await?;
//! table.append(writer.finish().await?).await?;
//! assert_eq!(table.scan().count().await?, 3);
//! # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
//! ```

#![deny(clippy::disallowed_methods)]
// Without the feature, what only Calve's other crates use is dead code.
#![cfg_attr(not(feature = "internal"), allow(dead_code, unused_imports))]

mod at;
mod backfill;
mod catalog;
mod changes;
mod commit;
mod compact;
mod dead_letters;
mod deleted;
mod disk_cache;
mod expire;
mod follow;
mod health;
mod host;
#[cfg(feature = "internal")]
pub mod inspect;
#[cfg(not(feature = "internal"))]
mod inspect;
mod live;
mod manifests;
mod memory;
#[cfg(feature = "internal")]
pub mod metadata_file;
#[cfg(not(feature = "internal"))]
mod metadata_file;
mod recover;
mod refs;
mod removals;
mod row_change;
mod scan;
mod storage;
mod table;
mod upsert;
mod write;

pub use arrow_array;
pub use at::At;
pub use catalog::{
    Catalog, FolderCatalog, MetadataFileCatalog, Namespaces, Outcome, PointerCatalog, Pointers,
    Staged, Swap, Swapped, TableName, TableState,
};
pub use changes::Changes;
pub use commit::{Commit, Overwrite, Scope};
pub use compact::{CompactOptions, CompactReport};
#[doc(hidden)]
pub use disk_cache::{CachedFile, DiskCache};
pub use expire::{ExpireReport, ORPHAN_AGE, SAFE_ORPHAN_AGE};
pub use follow::{Follower, Increment, Start};
pub use host::{Context, Host, InlineHost, SpillFile, Token, TokenSource};
pub use memory::{MemoryPool, Reservation};
pub use refs::{RefKind, RefRetention};
pub use scan::Scan;
pub use storage::{Files, OneStore, Place, QuickListing, Storage};
pub use table::Table;
pub use write::Writer;

#[cfg(all(panic = "abort", feature = "internal"))]
pub use scan::undecodable_file;
#[cfg(feature = "internal")]
pub use {
    backfill::{Backfill, Completed, DeleteEvent, SetAside, Unchanged},
    calve_core::deletes::ScanTask,
    commit::{DeadLetters, OVERWRITE_KEY},
    compact::{CompactionPlan, RewriteResult, RewriteTask},
    dead_letters::JOB_PREFIX as DEAD_LETTER_JOB_PREFIX,
    health::Health,
    row_change::{RowChange, RowsChanged},
    scan::{FileSpill, PruningDecision, ScanExplanation},
    write::{Prepared, Preparer},
};
#[cfg(not(feature = "internal"))]
pub(crate) use {
    calve_core::deletes::ScanTask,
    commit::{DeadLetters, OVERWRITE_KEY},
    compact::{CompactionPlan, RewriteResult, RewriteTask},
    row_change::{RowChange, RowsChanged},
    scan::{FileSpill, PruningDecision, ScanExplanation},
    write::{Prepared, Preparer},
};

/// Locks `mutex`. A job that panics fails its caller, so what it leaves behind is never a result.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
