//! The workers' side: takes questions one at a time, and posts their answers.

mod engine;
mod layout;
mod rows;
mod sample;
mod session;
mod timeline;
mod write;

use calve_core::{Error, Result};
pub use engine::Engine;
use futures::StreamExt;
use js_sys::Array;
use serde::Serialize;
pub use session::Session;
use wasm_bindgen::prelude::*;
use web_sys::{DedicatedWorkerGlobalScope, MessageEvent};

use crate::protocol::{CRASH, Failure, PAGE, Page, Request};

/// The JSON of an answer, and its attachment.
pub struct Answer(String, JsValue);

pub trait Answerer: 'static {
    async fn answer(&mut self, request: &Request, attachment: JsValue) -> Result<Answer>;
}

fn to_answer(value: &impl Serialize) -> Result<Answer> {
    Ok(Answer(serde_json::to_string(value).map_err(Error::internal)?, JsValue::UNDEFINED))
}

/// Returns the page of `all` that `request` asks for, with each item mapped by `describe`.
fn page_of<'a, T, U: Serialize>(
    request: &Request,
    all: &'a [T],
    describe: impl FnMut(&'a T) -> Result<U>,
) -> Result<Answer> {
    let items = all.iter().skip(request.page * PAGE).take(PAGE).map(describe);
    to_answer(&Page { total: all.len(), is_whole: true, items: items.collect::<Result<_>>()? })
}

/// A cache of one result, which the pages of a list share.
struct Cached<K, V>(Option<(K, V)>);

impl<K, V> Default for Cached<K, V> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: PartialEq, V> Cached<K, V> {
    async fn get(&mut self, key: K, make: impl Future<Output = Result<V>>) -> Result<&mut V> {
        let cached = self.0.take().filter(|(cached_key, _)| *cached_key == key);
        let pair = match cached {
            Some(pair) => pair,
            None => (key, make.await?),
        };
        Ok(&mut self.0.insert(pair).1)
    }
}

fn scope() -> DedicatedWorkerGlobalScope {
    js_sys::global().unchecked_into()
}

fn post(id: &JsValue, json: &str, attachment: &JsValue) {
    let _ = scope().post_message(&Array::of3(id, &json.into(), attachment));
}

pub fn serve(mut answerer: impl Answerer) {
    // A panic ends a wasm module, so the page must start another.
    std::panic::set_hook(Box::new(|panic| {
        #[cfg(panic = "abort")]
        let file = calve_table::undecodable_file();
        #[cfg(not(panic = "abort"))]
        let file = None::<String>;
        post(&CRASH.into(), &panic.to_string(), &file.into());
    }));
    let (sender, mut messages) = futures::channel::mpsc::unbounded();
    let receive = Closure::<dyn Fn(MessageEvent)>::new(move |event: MessageEvent| {
        let _ = sender.unbounded_send(event.data().unchecked_into::<Array>());
    });
    scope().set_onmessage(Some(receive.into_js_value().unchecked_ref()));
    wasm_bindgen_futures::spawn_local(async move {
        while let Some(message) = messages.next().await {
            let answer = match serde_json::from_str(&message.get(1).as_string().unwrap_or_default())
            {
                Ok(request) => answerer.answer(&request, message.get(2)).await,
                Err(error) => Err(Error::internal(error)),
            };
            let (json, attachment) = match answer {
                Ok(Answer(json, attachment)) => (format!(r#"{{"Ok":{json}}}"#), attachment),
                Err(error) => {
                    (serde_json::json!({"Err": Failure::from(error)}).to_string(), JsValue::NULL)
                }
            };
            post(&message.get(0), &json, &attachment);
        }
    });
}
