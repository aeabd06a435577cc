//! The dialog that confirms a change to the table, and makes it.

use std::cell::RefCell;

use leptos::html::Dialog;
use leptos::prelude::*;
use leptos::task::spawn_local;
use wasm_bindgen::JsValue;
use web_sys::FileList;

use super::{app, client, parts, route, shell};
use crate::protocol::{Failure, Write};

thread_local! {
    /// The file of the proposed append.
    static FILE: RefCell<JsValue> = const { RefCell::new(JsValue::UNDEFINED) };
}

pub fn propose_append(files: Option<FileList>) {
    let refuse = |message: &str, hint: &str| {
        app()
            .notice
            .set(Some(Err(Failure { message: message.to_owned(), hint: Some(hint.to_owned()) })));
    };
    let Some((file, count)) = files.and_then(|files| Some((files.get(0)?, files.length()))) else {
        return;
    };
    match app().head.get_untracked() {
        None => refuse(
            "that is a file",
            "To open a table, drop its folder: the one that holds `metadata`.",
        ),
        Some(head) if !head.can_write => refuse("this table is read-only here", shell::READ_ONLY),
        Some(_) if count > 1 => {
            refuse("the page appends one file at a time", "`calve ingest` takes many.")
        }
        Some(_) => {
            app().change.set(Some(Write::Append { name: file.name() }));
            FILE.set(file.into());
        }
    }
}

/// Returns `change` with the values that the user has entered in the dialog.
fn completed(mut change: Write) -> Write {
    match (&mut change, parts::input("choice")) {
        (Write::Tag { name, .. }, Some(field)) => *name = field.value().trim().to_owned(),
        (Write::RollBack { keep_positions, .. }, Some(field)) => *keep_positions = field.checked(),
        _ => {}
    }
    change
}

/// The dialog's title, what the change does, its field and its button.
fn wording(change: &Write) -> (&'static str, String, AnyView, &'static str) {
    match change {
        Write::Tag { snapshot, .. } => (
            "Tag this snapshot?",
            format!("Snapshot {snapshot} gets a name, and is kept for as long as it has it."),
            view! { <label><span>"Name"</span><input id="choice" required autocomplete="off" /></label> }.into_any(),
            "Tag",
        ),
        Write::RollBack { snapshot, .. } => (
            "Roll the table back?",
            format!("The main branch goes back to snapshot {snapshot}. Readers no longer see any later commit."),
            view! {
                <label class="check">
                    <input id="choice" type="checkbox" />
                    "Leave jobs where they are, so that they do not load those records again"
                </label>
            }
            .into_any(),
            "Roll back",
        ),
        Write::Append { name } => (
            "Append this file?",
            format!("All the rows of {name} are added to the main branch in one commit, or none is."),
            ().into_any(),
            "Append",
        ),
    }
}

pub fn dialog(change: Write) -> AnyView {
    let node = NodeRef::<Dialog>::new();
    let is_busy = RwSignal::new(false);
    let failure = RwSignal::new(None);
    let (title, effect, field, action) = wording(&change);
    Effect::new(move || _ = node.get().map(|dialog| dialog.show_modal()));
    let confirm = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        if is_busy.get_untracked() {
            return;
        }
        if client::is_writing() {
            return failure.set(Some(Failure::new("another change is still being made")));
        }
        is_busy.set(true);
        let request = client::request(completed(change.clone()));
        spawn_local(async move {
            let table = request.table.clone();
            let outcome = client::exchange::<String>(request, FILE.with_borrow(Clone::clone)).await;
            // The outcome must be reported even if the dialog has closed.
            let is_open = is_busy.try_set(false).is_none();
            match outcome.map(|(done, _)| done) {
                Err(error) if is_open => failure.set(Some(error)),
                outcome => {
                    if is_open {
                        route::table(&table).go();
                    }
                    app().notice.set(Some(outcome));
                    let _ = shell::refresh().await;
                }
            }
        });
    };
    let hold = move |event: web_sys::Event| {
        if is_busy.get_untracked() {
            event.prevent_default();
        }
    };
    let close = move |_| _ = node.get_untracked().map(|dialog| dialog.close());
    view! {
        <dialog node_ref=node aria-label=title on:cancel=hold on:close=|_: web_sys::Event| app().change.set(None)>
            <form on:submit=confirm aria-busy=move || is_busy.get().to_string()>
                <h2>{title}</h2>
                <p>{effect}</p>
                {field}
                {move || failure.get().map(parts::failure)}
                <div class="controls">
                    <button type="button" disabled=is_busy on:click=close>"Cancel"</button>
                    <button class="primary" disabled=is_busy>{action}</button>
                </div>
            </form>
        </dialog>
    }
    .into_any()
}
