//! Takes a folder of tables, or a file to append, from a picker or a drop.

use js_sys::Promise;
use leptos::ev;
use leptos::prelude::*;
use leptos::task::spawn_local;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{DataTransfer, FileList, HtmlInputElement};

use super::{app, client, route, writes};
use crate::protocol::{FOLDER, Failure};

#[wasm_bindgen(raw_module = "./folder.js")]
extern "C" {
    /// The `[path, file]` pairs of a picked folder.
    #[wasm_bindgen(js_name = pickedFiles)]
    fn picked_files(files: &FileList) -> JsValue;

    /// The `[path, file]` pairs of the dropped folders, or `None` if only files were dropped.
    #[wasm_bindgen(js_name = droppedFiles)]
    fn dropped_files(transfer: &DataTransfer) -> Option<Promise>;
}

fn open_folder(files: JsValue) {
    client::use_folder(files);
    // After a link or a reload, the user picks the folder again in order to continue with the same
    // view.
    let is_awaited =
        route::here().get("table").starts_with(FOLDER) && app().head.get_untracked().is_none();
    if !is_awaited {
        route::table(FOLDER).go();
    }
}

/// A button that opens the browser's dialog for a folder, or for a file to append.
pub fn picker(label: &'static str, is_folder: bool) -> AnyView {
    let pick = move |event: web_sys::Event| {
        let input = event_target::<HtmlInputElement>(&event);
        match input.files() {
            Some(files) if is_folder => open_folder(picked_files(&files)),
            files => writes::propose_append(files),
        }
        // Clear the input, or choosing the same file again would fire no `change` event.
        input.set_value("");
    };
    let input = view! { <input type="file" on:change=pick /> }.attr("webkitdirectory", is_folder);
    view! { <label class="button">{label}{input}</label> }.into_any()
}

pub fn accept_drops() {
    let mark = |is_over| {
        document().body().map(|body| body.set_class_name(if is_over { "dragging" } else { "" }))
    };
    let has_files = |transfer: &DataTransfer| transfer.types().includes(&"Files".into(), 0);
    window_event_listener(ev::dragover, move |event| {
        if event.data_transfer().filter(has_files).is_some() {
            event.prevent_default();
            mark(true);
        }
    });
    window_event_listener(ev::dragleave, move |_| _ = mark(false));
    window_event_listener(ev::drop, move |event| {
        let Some(transfer) = event.data_transfer().filter(has_files) else { return };
        event.prevent_default();
        mark(false);
        let Some(files) = dropped_files(&transfer) else {
            return writes::propose_append(transfer.files());
        };
        spawn_local(async move {
            match JsFuture::from(files).await {
                Ok(files) => open_folder(files),
                Err(_) => app()
                    .notice
                    .set(Some(Err(Failure::new("the browser could not read that folder")))),
            }
        });
    });
}
