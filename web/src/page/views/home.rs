//! The first view: the tables of the server or of a folder, and the ways to open another.

use leptos::prelude::*;

use crate::page::list::{column, list};
use crate::page::parts::{answer, card, empty, form, group, heading, link, loading, styled};
use crate::page::{app, open, route, shell};
use crate::protocol::{FOLDER, MetadataQuestion, Page, SAMPLE};

fn tables(is_folder: bool) -> AnyView {
    answer(MetadataQuestion::Tables, move |names: Page<String>| match &names.items[..] {
        [] if is_folder => {
            empty("That folder holds no table. A table is a folder with `metadata` in it.")
        }
        [only] if is_folder || is_first_view() => {
            let only = route::table(only);
            queue_microtask(move || only.redirect());
            loading()
        }
        _ => list(
            "table",
            MetadataQuestion::Tables,
            vec![column("Name", 12.0, 1)],
            |name: String| vec![link("", &route::table(&name), &shell::table_name(&name))],
        ),
    })
}

/// Whether the user has just opened the URL that `calve view` prints. That URL has no `?`, whereas
/// the page's own link to this view ends in `?`.
fn is_first_view() -> bool {
    location().href().is_ok_and(|href| !href.contains('?'))
}

fn way(title: &str, words: &str, control: AnyView) -> AnyView {
    card(title, vec![styled("words", words), control])
}

pub fn home(table: &str) -> AnyView {
    let lead = "Its history, files, rows and health, read by this page. Nothing is uploaded.";
    let ways = vec![
        way(
            "A folder",
            "Drop a table's folder, or a whole warehouse, anywhere on this page.",
            open::picker("Pick a folder", true),
        ),
        way(
            "A URL",
            "A table's folder or metadata file, on a server that allows CORS.",
            form(&[("table", "URL", "https://")], "Open"),
        ),
        way(
            "The sample",
            "Two days of made-up orders, with a branch, deletes and a compaction.",
            link("button primary", &route::table(SAMPLE), "Open the sample"),
        ),
    ];
    let mut sections = vec![heading("See what happened to an Iceberg table", lead, vec![])];
    sections.extend(
        (app().is_served || table == FOLDER).then(|| card("Tables", vec![tables(table == FOLDER)])),
    );
    sections.push(group("ways", ways));
    group("stack", sections)
}
