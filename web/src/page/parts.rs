//! The components that views are made of. Every string passed to them becomes text, never markup.

use std::sync::atomic::{AtomicU32, Ordering};

use leptos::prelude::*;
use leptos::tachys::view::keyed::keyed;
use leptos::task::spawn_local;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use wasm_bindgen::JsCast;
use web_sys::HtmlInputElement;

use super::route::{self, Route};
use super::{client, format};
use crate::protocol::{Failure, Question};

/// Text with a CSS class. The text is also the tooltip, since a list may truncate it.
pub fn styled(class: &'static str, text: &str) -> AnyView {
    view! { <span class=class title=text.to_owned()>{text.to_owned()}</span> }.into_any()
}

pub fn text(text: &str) -> AnyView {
    styled("", text)
}

pub fn code(text: &str) -> AnyView {
    styled("code", text)
}

pub fn number(value: impl ToString) -> AnyView {
    text(&format::number(value))
}

pub fn bytes(count: u64) -> AnyView {
    text(&format::bytes(count))
}

pub fn maybe<T>(value: Option<T>, draw: impl FnOnce(T) -> AnyView) -> AnyView {
    value.map_or_else(|| styled("faint", "–"), draw)
}

pub fn group(class: &'static str, parts: Vec<AnyView>) -> AnyView {
    view! { <div class=class>{parts}</div> }.into_any()
}

/// Builds `view` from new elements. Otherwise a view that replaces another would reuse the old
/// elements, with their typed text, scroll position and listeners.
pub fn remount(view: AnyView) -> AnyView {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    keyed([view], |_| NEXT.fetch_add(1, Ordering::Relaxed), |_, view| (|_| (), view)).into_any()
}

pub fn link(class: &'static str, route: &Route, label: &str) -> AnyView {
    view! { <a class=class href=route.href() title=label.to_owned()>{label.to_owned()}</a> }
        .into_any()
}

pub fn snapshot_link(id: impl ToString) -> AnyView {
    let id = id.to_string();
    link("code", &route::to("").with("snapshot", &id), &id)
}

pub fn file_link(snapshot: &str, path: &str) -> AnyView {
    link(
        "code",
        &route::to("file").with("snapshot", snapshot).with("file", path),
        format::file_name(path),
    )
}

pub fn button(class: &'static str, label: &'static str, act: impl Fn() + 'static) -> AnyView {
    view! { <button type="button" class=class on:click=move |_| act()>{label}</button> }.into_any()
}

pub fn card(title: &str, body: Vec<AnyView>) -> AnyView {
    view! {
        <section class="card" aria-label=title.to_owned()><h2>{title.to_owned()}</h2>{body}</section>
    }
    .into_any()
}

/// The top of a view: its title, a line that explains it, and its controls.
pub fn heading(title: &str, lead: &str, controls: Vec<AnyView>) -> AnyView {
    view! {
        <div class="heading">
            <div><h1>{title.to_owned()}</h1><p>{lead.to_owned()}</p></div>
            {group("controls", controls)}
        </div>
    }
    .into_any()
}

fn definitions(class: &'static str, pairs: Vec<(&str, AnyView)>) -> AnyView {
    let pairs = pairs
        .into_iter()
        .map(|(name, value)| view! { <div><dt>{name.to_owned()}</dt><dd>{value}</dd></div> });
    view! { <dl class=class>{Vec::from_iter(pairs)}</dl> }.into_any()
}

/// A row of large figures.
pub fn figures(pairs: Vec<(&str, AnyView)>) -> AnyView {
    definitions("figures", pairs)
}

/// Names and values, one below the other.
pub fn facts(pairs: Vec<(&str, AnyView)>) -> AnyView {
    definitions("facts", pairs)
}

pub fn empty(words: &str) -> AnyView {
    view! { <p class="empty">{words.to_owned()}</p> }.into_any()
}

pub fn loading() -> AnyView {
    view! { <p class="loading" role="status" aria-busy="true">"Loading"</p> }.into_any()
}

pub fn failure(failure: Failure) -> AnyView {
    let hint = failure.hint.map(|hint| view! { <p class="hint">{hint}</p> });
    view! { <div class="failure" role="alert"><p>{failure.message}</p>{hint}</div> }.into_any()
}

/// Asks `question`, and draws its answer or its failure in this place.
pub fn answer<T: DeserializeOwned>(
    question: impl Into<Question>,
    draw: impl Fn(T) -> AnyView + Send + 'static,
) -> AnyView {
    raw_answer(question.into(), Box::new(move |json| serde_json::from_str(json).map(&draw)), true)
}

/// Draws only the answer, for use where another part of the view already shows the wait or the
/// failure.
pub fn if_answered<T: DeserializeOwned>(
    question: impl Into<Question>,
    draw: impl Fn(T) -> AnyView + Send + 'static,
) -> AnyView {
    raw_answer(question.into(), Box::new(move |json| serde_json::from_str(json).map(&draw)), false)
}

type Draw = Box<dyn Fn(&str) -> serde_json::Result<AnyView> + Send>;

fn raw_answer(question: Question, draw: Draw, shows_status: bool) -> AnyView {
    let state = RwSignal::new(None);
    let request = client::request(question);
    spawn_local(async move {
        state.try_set(Some(client::ask::<Box<RawValue>>(request).await));
    });
    let drawn = move || match state.get() {
        Some(Ok(json)) => {
            untrack(|| draw(json.get())).unwrap_or_else(|error| failure(Failure::new(error)))
        }
        Some(Err(error)) if shows_status => failure(error),
        None if shows_status => loading(),
        Some(Err(_)) => ().into_any(),
        None => view! { <p hidden aria-busy="true" /> }.into_any(),
    };
    drawn.into_any()
}

/// A form field: the URL parameter, the field's label, and its placeholder.
pub type Field = (&'static str, &'static str, &'static str);

pub const SNAPSHOT: Field = ("snapshot", "Snapshot", "current");
pub const FILTER: Field = ("filter", "Filter", "loc = 'oslo' and age > 60");

pub fn input(id: &str) -> Option<HtmlInputElement> {
    document().get_element_by_id(id)?.dyn_into().ok()
}

/// A form whose fields show URL parameters, with a button that writes the fields back to the URL.
pub fn form(fields: &'static [Field], action: &'static str) -> AnyView {
    let inputs = fields.iter().map(|&(key, label, example)| {
        let points = matches!(key, "snapshot" | "from").then_some("points");
        view! {
            <label class=key>
                <span>{label}</span>
                <input id=key value=route::here().get(key) placeholder=example list=points
                    autocomplete="off" autocapitalize="off" spellcheck="false" />
            </label>
        }
    });
    let submit = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        let typed = fields.iter().filter_map(|(key, ..)| Some((key, input(key)?.value())));
        let here = route::here();
        let here = if here.get("table").is_empty() {
            here
        } else {
            here.clone().with("view", here.view())
        };
        typed.fold(here, |route, (key, value)| route.with(key, value.trim())).go();
    };
    view! { <form on:submit=submit>{Vec::from_iter(inputs)}<button>{action}</button></form> }
        .into_any()
}
