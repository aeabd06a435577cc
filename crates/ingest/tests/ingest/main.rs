//! The real driver on in-memory sources and stores, in virtual time.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod faulty_sources;
mod lake;
mod simulation;
mod sources;
mod specs;
mod unchanged;
