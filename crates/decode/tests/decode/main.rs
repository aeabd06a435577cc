//! The parsers against the `csv` crate, `serde_json` and `str::parse`, on seeded inputs.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod changes;
mod checks;
mod cut_off;
mod delimited;
mod dialects;
mod fuzzed;
mod inference;
mod input;
mod json;
mod load;
mod names;
mod numbers;
#[path = "../../../../fuzz/src/input.rs"]
mod targets;
mod values;
