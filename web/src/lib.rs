//! The browser viewer. It draws what `calve-table` says, and has no table logic of its own.
//!
//! The viewer is two wasm modules. `page` draws, and a second instance of `page` reads the table's
//! metadata in a worker. `engine` reads manifests and data in another worker, and is fetched when
//! it is first needed. So the main thread holds no more of a table than is on the screen.

#![cfg(target_arch = "wasm32")]

mod page;
mod protocol;
mod worker;

/// Starts the module `page`, on the main thread or in a worker.
pub fn start_page() {
    match web_sys::window() {
        Some(_) => page::mount(),
        None => worker::serve(worker::Session::default()),
    }
}

/// Starts the module `engine`, in a worker.
pub fn start_engine() {
    worker::serve(worker::Engine::default());
}
