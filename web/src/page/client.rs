//! Starts the workers as they are needed, and asks them questions.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::channel::oneshot;
use js_sys::{Array, Date};
use leptos::prelude::*;
use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;
use web_sys::{MessageEvent, Worker, WorkerOptions, WorkerType};

use super::{app, route};
use crate::protocol::{CRASH, FOLDER, Failure, MetadataQuestion, Question, Request, SAMPLE};

/// Work that has taken longer than this is stopped when the user leaves its view.
const ABANDON_AFTER_MS: f64 = 1500.0;

/// The wasm module that a worker runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Module {
    Page,
    Engine,
}

type Reply = Result<(String, JsValue), Failure>;

struct Pending {
    reply: oneshot::Sender<Reply>,
    /// The time after which the request may be abandoned.
    due_ms: f64,
    is_write: bool,
}

struct Running {
    worker: Worker,
    pending: BTreeMap<u32, Pending>,
    last_id: u32,
    has_folder: bool,
}

thread_local! {
    static WORKERS: RefCell<BTreeMap<Module, Running>> = RefCell::default();
    /// The `[path, file]` pairs of the picked folder.
    static PICKED: RefCell<Option<JsValue>> = RefCell::default();
    static UNDECODABLE: RefCell<Vec<String>> = RefCell::default();
}

/// Terminates a worker, and fails its pending requests. `file` is the data file whose decoder
/// crashed the worker, if that is the cause.
fn stop(module: Module, why: &str, file: Option<String>) {
    let Some(running) = WORKERS.with_borrow_mut(|all| all.remove(&module)) else { return };
    running.worker.terminate();
    UNDECODABLE.with_borrow_mut(|all| all.extend(file.clone().filter(|file| !all.contains(file))));
    for pending in running.pending.into_values() {
        let message = match &file {
            Some(file) => format!("{file}: the file cannot be decoded"),
            None => format!("the page's worker stopped: {why}"),
        };
        let hint = match (pending.is_write, &file) {
            (true, _) => {
                Some("The change may have been made. Look at the timeline before you try again.")
            }
            (_, Some(_)) => None,
            _ => Some(
                "The table may be too large for a browser. The `calve` command gives the same answers.",
            ),
        };
        let _ = pending.reply.send(Err(Failure { message, hint: hint.map(str::to_owned) }));
    }
}

/// Whether the outcome of a write is awaited.
pub fn is_writing() -> bool {
    WORKERS.with_borrow(|all| all.values().flat_map(|one| one.pending.values()).any(|p| p.is_write))
}

fn start(module: Module) -> Result<Running, JsValue> {
    let options = WorkerOptions::new();
    options.set_type(WorkerType::Module);
    let worker = Worker::new_with_options("worker.js", &options)?;
    let receive = Closure::<dyn Fn(MessageEvent)>::new(move |event: MessageEvent| {
        let message: Array = event.data().unchecked_into();
        let id = message.get(0).as_f64();
        let json = message.get(1).as_string().unwrap_or_default();
        match id.map_or(CRASH, |id| id as u32) {
            CRASH => stop(module, &json, message.get(2).as_string()),
            id => {
                let pending =
                    WORKERS.with_borrow_mut(|all| all.get_mut(&module)?.pending.remove(&id));
                pending.map(|pending| pending.reply.send(Ok((json, message.get(2)))));
            }
        }
    });
    worker.set_onmessage(Some(receive.into_js_value().unchecked_ref()));
    let fail = Closure::<dyn Fn()>::new(move || stop(module, "it could not be loaded", None));
    worker.set_onerror(Some(fail.into_js_value().unchecked_ref()));
    let first = match module {
        Module::Page => Array::of2(&"page".into(), &wasm_bindgen::module()),
        Module::Engine => Array::of1(&"engine".into()),
    };
    worker.post_message(&first)?;
    Ok(Running { worker, pending: BTreeMap::new(), last_id: CRASH, has_folder: false })
}

impl Running {
    fn post(
        &mut self,
        request: &Request,
        attachment: &JsValue,
    ) -> Result<oneshot::Receiver<Reply>, JsValue> {
        self.last_id += 1;
        let json = serde_json::to_string(request).map_err(|error| error.to_string())?;
        self.worker.post_message(&Array::of3(&self.last_id.into(), &json.into(), attachment))?;
        // Two kinds of request are never abandoned: the sample table exists only in its worker, and
        // a write must learn its outcome.
        let is_write = matches!(request.question, Question::Write(_));
        let must_end = request.table == SAMPLE || is_write;
        let due_ms = if must_end { f64::INFINITY } else { Date::now() + ABANDON_AFTER_MS };
        let (reply, receiver) = oneshot::channel();
        self.pending.insert(self.last_id, Pending { reply, due_ms, is_write });
        Ok(receiver)
    }
}

fn post(request: &Request, attachment: &JsValue) -> Result<oneshot::Receiver<Reply>, JsValue> {
    let needs_only_metadata = matches!(&request.question, Question::Metadata(question) if *question != MetadataQuestion::Open)
        && request.table != SAMPLE;
    let module = if needs_only_metadata { Module::Page } else { Module::Engine };
    WORKERS.with_borrow_mut(|all| {
        let running = all.remove(&module).map_or_else(|| start(module), Ok)?;
        let running = all.entry(module).or_insert(running);
        let needs_folder = request.table.starts_with(FOLDER) && !running.has_folder;
        if let Some(files) = PICKED.with_borrow(Clone::clone).filter(|_| needs_folder) {
            let first = Request { question: MetadataQuestion::UseFolder.into(), ..request.clone() };
            drop(running.post(&first, &files)?);
            running.has_folder = true;
        }
        running.post(request, attachment)
    })
}

/// Starts the engine and opens the table ahead of the first question. That question reports any
/// failure.
pub fn warm_engine() {
    drop(post(&request(MetadataQuestion::Open), &JsValue::UNDEFINED));
}

/// Makes `files`, which are `[path, file]` pairs, the folder that tables are opened from.
pub fn use_folder(files: JsValue) {
    PICKED.set(Some(files));
    WORKERS.with_borrow_mut(|all| all.values_mut().for_each(|running| running.has_folder = false));
    app().folders.update(|count| *count += 1);
}

/// Stops long-running work whose answer is no longer wanted, so that the next view does not wait
/// behind it.
pub fn abandon() {
    let is_stale = |running: &Running| {
        let mut due = running.pending.values().map(|pending| pending.due_ms);
        due.clone().all(f64::is_finite) && due.any(|due| due < Date::now())
    };
    if WORKERS.with_borrow(|all| all.get(&Module::Engine).is_some_and(is_stale)) {
        stop(Module::Engine, "its view was left", None);
    }
}

/// A question about the table that is shown.
pub fn request(question: impl Into<Question>) -> Request {
    let version = app().head.get_untracked().map(|head| head.version.clone()).unwrap_or_default();
    let table = route::here().get("table");
    let is_served = app().is_served;
    Request {
        table,
        is_served,
        version,
        question: question.into(),
        page: 0,
        undecodable: Vec::new(),
    }
}

/// The answer to `request`, and its attachment.
pub async fn exchange<T: DeserializeOwned>(
    mut request: Request,
    attachment: JsValue,
) -> Result<(T, JsValue), Failure> {
    let (json, attachment) = loop {
        request.undecodable = UNDECODABLE.with_borrow(Clone::clone);
        let reply =
            post(&request, &attachment).map_err(|error| Failure::new(format!("{error:?}")))?;
        let reply = reply.await.map_err(Failure::new)?;
        // Retry after a crash: the new worker skips the file that crashed the old worker.
        let has_learnt = UNDECODABLE.with_borrow(Vec::len) > request.undecodable.len();
        if reply.is_ok() || !has_learnt || matches!(request.question, Question::Write(_)) {
            break reply?;
        }
    };
    let answer: Result<T, Failure> = serde_json::from_str(&json).map_err(Failure::new)?;
    Ok((answer?, attachment))
}

pub async fn ask<T: DeserializeOwned>(request: Request) -> Result<T, Failure> {
    Ok(exchange(request, JsValue::UNDEFINED).await?.0)
}
