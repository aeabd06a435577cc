//! Tables on an in-memory store, checked against plain models and other implementations.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod cache;
mod clock;
mod commits;
mod damage;
mod expiry;
mod faulty;
mod fixture;
mod folder;
mod follow;
mod foreign;
mod format;
mod history;
mod keyed;
mod lost;
mod memory;
mod model;
mod outages;
mod positions;
mod projection;
mod pruning;
mod random;
mod refs;
mod rewrites;
mod simulation;
mod upserts;
mod writer;
