//! The WebAssembly module of the npm package. Its exports are private to `npm/src`, which has the
//! public names and their types. On other targets than wasm the crate is empty.
//!
//! Calls share no state: each loads the table for itself. So a call that panics harms no other
//! call, and JavaScript has no handle to free.

#![cfg(target_arch = "wasm32")]

mod call;
mod failure;
mod ipc;
mod options;
mod table;
mod values;
