//! One module for each view.

mod diff;
mod explain;
mod file;
mod home;
mod partitions;
mod rows;
mod snapshot;
mod table;
mod timeline;

pub use home::home;
use leptos::prelude::*;

use super::{app, parts};

/// Draws the view that the URL names. Only the timeline follows new commits: any other view would
/// change while it is being read.
pub fn current() -> AnyView {
    let route = app().route.get();
    let Some(head) = app().head.get_untracked() else { return parts::loading() };
    let named = route.get("snapshot");
    // Name the current snapshot by its id, so that both workers use the same snapshot.
    let current = head.overview.current_snapshot_id.filter(|_| named.is_empty());
    let at = current.map_or(named, |id| id.to_string());
    let sections = untrack(|| match route.view().as_str() {
        "timeline" => timeline::view(&head),
        "snapshot" => snapshot::view(&route, at, head.can_write),
        "file" => file::view(route.get("file"), at),
        "rows" => rows::view(&route),
        "diff" => diff::view(&route, at),
        "partitions" => partitions::view(&route, at),
        "explain" => explain::view(&route),
        "table" => table::view(&head),
        other => vec![parts::empty(&format!("There is no view called {other}"))],
    });
    parts::remount(parts::group("stack", sections))
}
