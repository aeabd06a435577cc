//! Rows, with deletes applied, and their download.

use leptos::prelude::*;
use leptos::task::spawn_local;
use wasm_bindgen::prelude::*;
use web_sys::{HtmlAnchorElement, Url};

use crate::page::list::{Header, column, list, numbers};
use crate::page::parts::{FILTER, SNAPSHOT, answer, card, form, group, heading, styled, text};
use crate::page::route::{self, Route};
use crate::page::{app, client, format, shell};
use crate::protocol::{Column, Failure, FilesQuestion, Row, RowsOf};

fn save(file: JsValue) -> Result<(), JsValue> {
    let anchor = document().create_element("a")?;
    let url = Url::create_object_url_with_blob(file.unchecked_ref())?;
    let anchor = anchor.unchecked_into::<HtmlAnchorElement>();
    let table = route::here().get("table");
    anchor.set_href(&url);
    anchor.set_download(&format!("{}.csv", format::file_name(&shell::table_name(&table))));
    anchor.click();
    Url::revoke_object_url(&url)
}

fn download(of: RowsOf) -> AnyView {
    let is_busy = RwSignal::new(false);
    let start = move |_| {
        is_busy.set(true);
        let request = client::request(FilesQuestion::Download(of.clone()));
        spawn_local(async move {
            let saved =
                client::exchange(request, JsValue::UNDEFINED).await.and_then(|(count, file)| {
                    save(file).map_err(|_| Failure::new("the browser did not save the file"))?;
                    Ok(format!("Downloaded {}", format::counted(count, "row")))
                });
            is_busy.try_set(false);
            app().notice.set(Some(saved));
        });
    };
    let label = move || if is_busy.get() { "Reading all rows" } else { "Download CSV" };
    view! { <button class="corner" disabled=is_busy on:click=start>{label}</button> }.into_any()
}

fn header(Column { name, ty, is_number, .. }: Column) -> Header {
    let width = if ty.starts_with("timestamp") || ty == "uuid" { 18.0 } else { 9.0_f32 };
    let width = width.max(2.0 + 0.5 * name.chars().count().min(40) as f32);
    let mut header = if is_number { numbers(&name, width) } else { column(&name, width, 1) };
    header.tooltip = Some(format!("{name} {ty}"));
    header
}

/// Draws a grid of rows. In a diff, the `_change_type` column goes first.
pub fn grid(of: RowsOf) -> AnyView {
    answer(FilesQuestion::Columns(of.clone()), move |mut columns: Vec<Column>| {
        let change = columns.iter().rposition(|column| column.name == "_change_type");
        let change = change.filter(|_| matches!(of, RowsOf::Diff(_)));
        change.inspect(|at| columns[..=*at].rotate_right(1));
        let row = move |row| match row {
            Row::Cells(cells) => {
                let draw = |(at, cell): (usize, &Option<String>)| match cell.as_deref() {
                    Some(word @ "DELETE") if Some(at) == change => styled("badge bad", word),
                    Some(word) if Some(at) == change => styled("badge good", word),
                    cell => cell.map_or_else(|| styled("null", "null"), text),
                };
                let mut cells = Vec::from_iter(cells.iter().enumerate().map(draw));
                change.inspect(|at| cells[..=*at].rotate_right(1));
                cells
            }
            Row::Damage(why) => vec![styled("bad", &format!("Rows are missing here: {why}"))],
        };
        let rows = list(
            "row",
            FilesQuestion::Rows(of.clone()),
            columns.into_iter().map(header).collect(),
            row,
        );
        group("rows", vec![download(of.clone()), rows])
    })
}

pub fn view(route: &Route) -> Vec<AnyView> {
    let of = RowsOf::Snapshot { at: route.get("snapshot"), filter: route.get("filter") };
    vec![
        heading("Rows", "What a reader sees, with deletes applied.", vec![]),
        form(&[FILTER, SNAPSHOT], "Show"),
        card("Result", vec![grid(of)]),
    ]
}
