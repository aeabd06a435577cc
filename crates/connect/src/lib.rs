//! Stores, catalogs and threads for a native program, made from addresses and settings.
//!
//! The futures here need a tokio runtime with its timer and its I/O enabled. The `internal` feature
//! serves Calve's other crates. What it adds may change in any release.

// Without the feature, what only Calve's other crates use is dead code.
#![cfg_attr(not(feature = "internal"), allow(dead_code, unused_imports))]

mod address;
mod config;
#[cfg(feature = "hive")]
mod hive;
mod host;
mod key_cache;
mod msk;
mod network;
mod rest;
mod settings;
mod sql;
mod store;

pub use address::{Connector, TableAddress};
pub use host::NativeHost;
pub use key_cache::KeyCache;
#[cfg(feature = "internal")]
pub use {address::absolute_location, settings::without_secrets};
#[cfg(not(feature = "internal"))]
pub(crate) use {address::absolute_location, settings::without_secrets};
