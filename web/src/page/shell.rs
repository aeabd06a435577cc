//! What surrounds every view: the bar, the navigation, and the loading of the table.

use std::sync::Arc;

use leptos::prelude::*;
use leptos::task::spawn_local;

use super::{app, client, format, open, parts, route, views, writes};
use crate::protocol::{FOLDER, Failure, Head, MetadataQuestion, SAMPLE};

pub const READ_ONLY: &str =
    "To write to a table, open it where it was made, with `calve view --allow-writes`.";

/// Each view's name in the address, and its label.
const VIEWS: [(&str, &str); 7] = [
    ("timeline", "Timeline"),
    ("snapshot", "Snapshot"),
    ("rows", "Rows"),
    ("diff", "Diff"),
    ("partitions", "Partitions and health"),
    ("explain", "Explain a filter"),
    ("table", "Schema and settings"),
];

/// Shows the table's newest version.
pub async fn refresh() -> Result<(), Failure> {
    let request = client::request(MetadataQuestion::Head);
    let table = request.table.clone();
    let folders = app().folders.get_untracked();
    // If the view needs the engine, load the engine while the metadata is being read.
    if app().head.get_untracked().is_none()
        && !["timeline", "table"].contains(&route::here().view().as_str())
    {
        client::warm_engine();
    }
    let head = client::ask::<Option<Head>>(request).await?;
    if head.is_some()
        && table == route::here().get("table")
        && folders == app().folders.get_untracked()
    {
        app().head.set(head.map(Arc::new));
    }
    Ok(())
}

pub fn table_name(table: &str) -> String {
    match table.strip_prefix(FOLDER) {
        _ if table == SAMPLE => "Sample: orders".to_owned(),
        _ if table.contains("://") => {
            format::file_name(table.split("/metadata/").next().unwrap_or(table)).to_owned()
        }
        path => path.unwrap_or(table).to_owned(),
    }
}

fn switch_theme() {
    let Some(html) = document().document_element() else { return };
    let theme =
        if html.get_attribute("data-theme").as_deref() == Some("dark") { "light" } else { "dark" };
    let _ = html.set_attribute("data-theme", theme);
    window().local_storage().ok().flatten().map(|storage| storage.set_item("theme", theme));
}

fn bar(table: Memo<String>) -> AnyView {
    let can_write = Memo::new(|_| app().head.get().map(|head| head.can_write));
    let rights = move || match can_write.get() {
        Some(true) => open::picker("Append a file", false),
        Some(false) => view! { <span class="badge" title=READ_ONLY>"read-only"</span> }.into_any(),
        None => ().into_any(),
    };
    view! {
        <header>
            <a class="skip" href="#view">"Skip to the view"</a>
            <a class="brand" href="?"><img src="icon.svg" alt="" />"Calve"</a>
            <span class="name" title=table>{move || table_name(&table.get())}</span>
            {rights}
            <button class="theme" aria-label="Switch between light and dark" on:click=|_| switch_theme() />
        </header>
    }
    .into_any()
}

fn navigation() -> AnyView {
    let links = VIEWS.map(|(name, label)| {
        let is_shown = move || app().route.get().view().replace("file", "snapshot") == name;
        let href = move || {
            app().route.track();
            route::to(name).href()
        };
        view! { <a href=href aria-current=move || is_shown().then_some("page")>{label}</a> }
    });
    let points = || {
        let points = app().head.get().into_iter().flat_map(|head| head.points.clone());
        Vec::from_iter(points.map(|(value, label)| view! { <option value=value>{label}</option> }))
    };
    view! { <nav aria-label="Views">{Vec::from(links)}</nav><datalist id="points">{points}</datalist> }.into_any()
}

fn of_table(table: &str) -> AnyView {
    let failure = RwSignal::new(None);
    let is_folder = table.starts_with(FOLDER);
    let is_loaded = RwSignal::new(false);
    spawn_local(async move {
        match refresh().await {
            Ok(()) => _ = is_loaded.try_set(true),
            Err(error) => _ = failure.try_set(Some(error)),
        }
    });
    let content = move || match (is_loaded.get(), failure.get()) {
        (true, _) => views::current(),
        (_, Some(failure)) => {
            let again =
                if is_folder { open::picker("Pick the folder", true) } else { ().into_any() };
            let controls =
                vec![again, parts::link("button", &route::table(""), "Open another table")];
            parts::group(
                "stack",
                vec![
                    parts::heading("The table did not open", "", controls),
                    parts::failure(failure),
                ],
            )
        }
        _ => parts::loading(),
    };
    view! { <div class="opened">{navigation()}<main id="view" tabindex="-1">{content}</main></div> }
        .into_any()
}

fn notice(outcome: Result<String, Failure>) -> AnyView {
    let message = outcome
        .map_or_else(parts::failure, |done| view! { <p role="status">{done}</p> }.into_any());
    parts::group("notice", vec![message, parts::button("", "Close", || app().notice.set(None))])
}

pub fn shell() -> AnyView {
    let table = Memo::new(|_| app().route.get().get("table"));
    let content = move || {
        app().folders.track();
        app().head.set(None);
        let table = table.get();
        document().set_title(format!("{} · Calve", table_name(&table)).trim_start_matches(" · "));
        parts::remount(untrack(|| match table.as_str() {
            "" | FOLDER => {
                view! { <main id="view" class="home" tabindex="-1">{views::home(&table)}</main> }
                    .into_any()
            }
            table => of_table(table),
        }))
    };
    view! {
        {bar(table)}
        {content}
        {|| app().change.get().map(writes::dialog).map(parts::remount)}
        {|| app().notice.get().map(notice)}
    }
    .into_any()
}
