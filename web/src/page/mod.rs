//! The main thread's side: draws the view that the address names, from the workers' answers.

mod chart;
mod client;
mod format;
mod list;
mod open;
mod parts;
mod route;
mod shell;
mod treemap;
mod views;
mod writes;

use std::cell::OnceCell;
use std::sync::Arc;

use leptos::prelude::*;
use route::Route;

use crate::protocol::{Failure, Head, Write};

/// What the whole page shares.
#[derive(Clone, Copy)]
struct App {
    route: RwSignal<Route>,
    /// The version of the table that is shown, once it has loaded.
    head: RwSignal<Option<Arc<Head>>>,
    /// How many times a folder has been picked. After each pick, the same name may refer to a
    /// different table.
    folders: RwSignal<u32>,
    /// The change that awaits confirmation.
    change: RwSignal<Option<Write>>,
    /// How the user's last action ended.
    notice: RwSignal<Option<Result<String, Failure>>>,
    /// Whether the page came from `calve view`.
    is_served: bool,
}

thread_local! {
    static APP: OnceCell<App> = const { OnceCell::new() };
}

fn app() -> App {
    let new = || App {
        route: RwSignal::new(Route::current()),
        head: RwSignal::default(),
        folders: RwSignal::default(),
        change: RwSignal::default(),
        notice: RwSignal::default(),
        is_served: document()
            .document_element()
            .is_some_and(|html| html.has_attribute("data-served")),
    };
    APP.with(|app| *app.get_or_init(new))
}

pub fn mount() {
    // Create the signals here, so that they belong to no view, and outlive every view.
    app();
    document().get_element_by_id("starting").inspect(|notice| notice.remove());
    route::listen();
    open::accept_drops();
    leptos::mount::mount_to_body(shell::shell);
}
