//! A virtual list of any length: only the visible rows are requested and drawn.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use leptos::html::Div;
use leptos::prelude::*;
use leptos::task::spawn_local;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{app, client, format, parts};
use crate::protocol::{Failure, PAGE, Page, Question, Request};

/// The height of a row in pixels. It must match the style sheet.
pub const ROW: f64 = 36.0;

/// The most rows that the style sheet lets a list show at once.
const MAX_VISIBLE_ROWS: usize = 20;

/// How many extra rows are drawn on each side, so that scrolling and the Tab key find them ready.
const OVERSCAN_ROWS: usize = 5;

/// Browsers limit an element's height. A longer list moves by more than one pixel for each pixel
/// scrolled.
const MAX_HEIGHT: f64 = 8_000_000.0;

pub struct Header {
    title: String,
    /// The column's minimum width, in `rem`.
    min_width: f32,
    /// The column's share of the remaining width.
    growth: u8,
    class: &'static str,
    pub tooltip: Option<String>,
}

pub fn column(title: &str, min_width: f32, growth: u8) -> Header {
    Header { title: title.to_owned(), min_width, growth, class: "", tooltip: None }
}

pub fn numbers(title: &str, min_width: f32) -> Header {
    Header { class: "number", ..column(title, min_width, 0) }
}

type DrawRow = Arc<dyn Fn(&str) -> Vec<AnyView> + Send + Sync>;

/// Where the items come from.
pub enum Source {
    Asked(Question),
    /// A question that is asked again for each new version of the table.
    Followed(Question),
    Given(Vec<Box<RawValue>>),
}

impl<Q: Into<Question>> From<Q> for Source {
    fn from(question: Q) -> Self {
        Self::Asked(question.into())
    }
}

/// Returns a source for items that the page already has.
pub fn given<T: serde::Serialize>(items: impl IntoIterator<Item = T>) -> Source {
    Source::Given(
        items.into_iter().flat_map(|item| serde_json::value::to_raw_value(&item)).collect(),
    )
}

/// Draws a list. `noun` names one item. A row with one cell takes the list's whole width.
pub fn list<T: DeserializeOwned>(
    noun: &'static str,
    source: impl Into<Source>,
    headers: Vec<Header>,
    draw: impl Fn(T) -> Vec<AnyView> + Send + Sync + 'static,
) -> AnyView {
    let damaged = |error: serde_json::Error| vec![parts::styled("bad", &error.to_string())];
    raw_list(
        noun,
        source.into(),
        headers,
        Arc::new(move |json| serde_json::from_str(json).map_or_else(damaged, &draw)),
    )
}

#[derive(Default)]
struct Items {
    /// The loaded pages by number, each with the table version that it came from.
    pages: BTreeMap<usize, (String, Vec<Box<RawValue>>)>,
    /// How many items are known, and whether that is all of them.
    extent: Option<(usize, bool)>,
    failure: Option<Failure>,
}

/// Keeps the pages that cover `rows` loaded in `items`, requesting one page at a time. Returns a
/// signal that is true during a request.
fn fetch(
    question: Question,
    follows: bool,
    rows: Memo<Range<usize>>,
    items: RwSignal<Items>,
) -> RwSignal<bool> {
    let is_busy = RwSignal::new(false);
    let request = client::request(question);
    Effect::new(move || {
        let rows = rows.get();
        let mut request = request.clone();
        if let Some(head) = follows.then(|| app().head.get()).flatten() {
            request.version.clone_from(&head.version);
        }
        let mut wanted = rows.start / PAGE..=rows.end.saturating_sub(1) / PAGE;
        let is_missing = |items: &Items, page: &usize| {
            items.pages.get(page).is_none_or(|(version, _)| *version != request.version)
        };
        let missing = items.with_untracked(|items| wanted.find(|page| is_missing(items, page)));
        let (false, Some(page)) = (is_busy.get(), missing) else { return };
        is_busy.set(true);
        spawn_local(async move {
            let version = request.version.clone();
            let answer = client::ask::<Page<Box<RawValue>>>(Request { page, ..request }).await;
            items.try_update(|items| {
                items.failure = answer.as_ref().err().cloned();
                items.extent =
                    answer.as_ref().ok().map(|page| (page.total, page.is_whole)).or(items.extent);
                items.pages.retain(|other, _| other.abs_diff(page) < 10);
                items
                    .pages
                    .insert(page, (version, answer.map(|page| page.items).unwrap_or_default()));
            });
            is_busy.try_set(false);
        });
    });
    is_busy
}

fn raw_list(noun: &'static str, source: Source, headers: Vec<Header>, draw: DrawRow) -> AnyView {
    let items = RwSignal::new(Items::default());
    let scrolled = RwSignal::new((0.0, 0.0));
    let frame = NodeRef::<Div>::new();
    let extent = Memo::new(move |_| items.with(|items| items.extent));
    let total = move || extent.get().map_or(0, |(total, _)| total);
    let height = move || (total() as f64 * ROW).min(MAX_HEIGHT);
    // The scroll offset that the frame would have if the list had its full height.
    let depth = move || {
        let (top, window): (f64, f64) = scrolled.get();
        top + (total() as f64 * ROW - height()) * (top / (MAX_HEIGHT - window + ROW)).min(1.0)
    };
    let rows = Memo::new(move |_| {
        let first = (depth() / ROW) as usize;
        first.saturating_sub(OVERSCAN_ROWS).min(total())
            ..(first + MAX_VISIBLE_ROWS + OVERSCAN_ROWS).min(total())
    });
    let is_busy = match source {
        Source::Asked(question) => fetch(question, false, rows, items),
        Source::Followed(question) => fetch(question, true, rows, items),
        Source::Given(all) => {
            let pages =
                all.chunks(PAGE).map(|page| (String::new(), page.to_vec())).enumerate().collect();
            items.set(Items { pages, extent: Some((all.len(), true)), failure: None });
            RwSignal::new(false)
        }
    };
    let classes = Arc::new(Vec::from_iter(headers.iter().map(|header| header.class)));
    let row = move |number: usize| {
        let json = Memo::new(move |_| {
            items.with(|items| {
                Some(items.pages.get(&(number / PAGE))?.1.get(number % PAGE)?.get().to_owned())
            })
        });
        let (draw, classes) = (draw.clone(), classes.clone());
        let cells = move || {
            let cells = json.get().map(|json| untrack(|| draw(&json))).unwrap_or_default();
            let spans = cells.len() < classes.len();
            let cells = cells
                .into_iter()
                .zip(classes.iter().map(|class| if spans { "whole" } else { class }));
            Vec::from_iter(
                cells.map(|(cell, class)| view! { <div role="cell" class=class>{cell}</div> }),
            )
        };
        view! { <div role="row" aria-rowindex=number + 2>{cells}</div> }
    };
    let tracks = headers
        .iter()
        .map(|header| format!("minmax({}rem, {}fr)", header.min_width, header.growth));
    let tracks = Vec::from_iter(tracks).join(" ");
    let titles = headers.into_iter().map(|Header { title, class, tooltip, .. }| {
        view! { <div role="columnheader" class=class title=tooltip>{title}</div> }
    });
    let on_scroll = move |_| {
        frame.get_untracked().inspect(|frame| {
            scrolled.set((frame.scroll_top().into(), frame.client_height().into()))
        });
    };
    let shift = move || {
        format!("translateY({}px)", scrolled.get().0 - depth() + rows.get().start as f64 * ROW)
    };
    let status = move || match (items.with(|items| items.failure.clone()), extent.get()) {
        (Some(failure), _) => parts::failure(failure),
        (_, None) => parts::loading(),
        (_, Some((0, _))) => parts::empty(&format!("No {noun}s")),
        (_, Some((total, is_whole))) => {
            let more = if is_whole { "" } else { " so far. Scroll for more" };
            view! { <p class="count">{format::counted(total as u64, noun)}{more}</p> }.into_any()
        }
    };
    view! {
        <div class="list" aria-busy=move || is_busy.get().to_string()>
            <div class="frame" role="table" tabindex="0" aria-label=format!("{noun}s") node_ref=frame
                aria-rowcount=move || total() + 1 hidden=move || total() == 0 on:scroll=on_scroll>
                <div class="sheet" style=("--tracks", tracks)>
                    <div role="row" class="titles">{Vec::from_iter(titles)}</div>
                    <div class="body" style:height=move || format!("{}px", height())>
                        <div role="rowgroup" style:transform=shift>
                            <For each=move || rows.get() key=|number| *number children=row />
                        </div>
                    </div>
                </div>
            </div>
            {status}
        </div>
    }
    .into_any()
}

/// A list of names and values.
pub fn pairs(noun: &'static str, all: &BTreeMap<String, String>) -> AnyView {
    let headers = vec![column("Name", 21.0, 1), column("Value", 10.0, 2)];
    list(noun, given(all), headers, |(name, value): (String, String)| {
        vec![parts::code(&name), parts::code(&value)]
    })
}
