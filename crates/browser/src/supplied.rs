//! A store that the caller has written in JavaScript: the `Store` of the npm package.
//!
//! Every result is checked, since a wrong result could otherwise be read as a table's bytes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use calve_table::{Catalog, Context, FolderCatalog, MetadataFileCatalog};
use js_sys::{Array, ArrayBuffer, Function, Number, Object, Promise, Reflect, Uint8Array};
use object_store::{Error, PutMode, Result};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::store::{Backend, BrowserStorage, failed, missing, refused};

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(catch, js_name = String)]
    fn to_text(value: &JsValue) -> Result<String, JsValue>;
}

struct Supplied {
    store: JsValue,
    /// The writes that have not been seen to finish, by location. A write continues even if its
    /// future is dropped.
    writing: RefCell<HashMap<String, Promise>>,
}

/// Reads a property. Returns `undefined` if there is no such property, or `value` is not an object.
fn property(value: &JsValue, name: &str) -> JsValue {
    Reflect::get(value, &name.into()).unwrap_or_default()
}

fn count(value: &JsValue) -> Option<u64> {
    value.as_f64().filter(|n| Number::is_safe_integer(value) && *n >= 0.0).map(|n| n as u64)
}

fn wrong_answer(method: &str, wanted: &str) -> Error {
    let error = calve_core::Error::invalid(format!("the store's {method}() must give {wanted}"));
    Error::Generic { store: "JavaScript", source: Box::new(error) }
}

async fn settle(method: &str, answer: Promise) -> Result<JsValue> {
    JsFuture::from(answer).await.map_err(|thrown| {
        let message = property(&thrown, "message").as_string().or_else(|| to_text(&thrown).ok());
        failed(format!("the store's {method}() failed: {}", message.unwrap_or_default()))
    })
}

impl Supplied {
    /// Calls a method of the store. An exception that it throws synchronously becomes a rejected
    /// promise.
    fn start(&self, method: &str, location: &str, argument: JsValue) -> Result<Promise> {
        let function = property(&self.store, method).dyn_into::<Function>();
        let function = function.map_err(|_| refused(format!("the store has no {method}()")))?;
        Ok(match function.call2(&self.store, &location.into(), &argument) {
            Ok(answer) => Promise::resolve(&answer),
            Err(thrown) => Promise::reject(&thrown),
        })
    }

    async fn call(&self, method: &str, location: &str, argument: JsValue) -> Result<JsValue> {
        settle(method, self.start(method, location, argument)?).await
    }

    async fn write(&self, location: &str, bytes: JsValue) -> Result<()> {
        let promise = self.start("write", location, bytes)?;
        self.writing.borrow_mut().insert(location.to_owned(), promise.clone());
        let written = settle("write", promise).await;
        self.writing.borrow_mut().remove(location);
        written.map(drop)
    }

    /// As `call`, for a method that returns `undefined` or `null` if there is no such file.
    async fn find(&self, method: &str, location: &str, argument: JsValue) -> Result<JsValue> {
        let answer = self.call(method, location, argument).await?;
        if answer.is_null_or_undefined() { Err(missing(location)) } else { Ok(answer) }
    }
}

#[async_trait(?Send)]
impl Backend for Supplied {
    async fn read(&self, location: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        let wanted = range.as_ref().map(|range| {
            let wanted = Object::new();
            for (name, at) in [("start", range.start), ("end", range.end)] {
                let _ = Reflect::set(&wanted, &name.into(), &(at as f64).into());
            }
            wanted
        });
        let answer = self.find("read", location, wanted.into()).await?;
        // `instanceof` would refuse an array from another realm, as a Buffer can be.
        if !ArrayBuffer::is_view(&answer) || property(&answer, "BYTES_PER_ELEMENT") != 1 {
            return Err(wrong_answer("read", "a Uint8Array, or undefined"));
        }
        let bytes = answer.unchecked_into::<Uint8Array>();
        match range.map(|range| range.end - range.start) {
            Some(length) if length != u64::from(bytes.length()) => Err(wrong_answer(
                "read",
                &format!("the {length} bytes of its range, and gave {}", bytes.length()),
            )),
            _ => Ok(bytes.to_vec().into()),
        }
    }

    async fn size(&self, location: &str) -> Result<u64> {
        count(&self.find("size", location, JsValue::UNDEFINED).await?)
            .ok_or_else(|| wrong_answer("size", "a number of bytes, or undefined"))
    }

    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let entry = |entry: JsValue| {
            let name = property(&entry, "name").as_string().filter(|name| !name.contains('/'))?;
            Some((name, count(&property(&entry, "size"))?))
        };
        let answer = self.call("list", folder, JsValue::UNDEFINED).await?.dyn_into::<Array>().ok();
        answer.and_then(|entries| entries.iter().map(entry).collect()).ok_or_else(|| {
            wrong_answer("list", "an array of { name, size }, with no slash in a name")
        })
    }

    async fn put(&self, location: &str, bytes: Bytes, mode: PutMode) -> Result<()> {
        let bytes = Uint8Array::from(&bytes[..]).into();
        match mode {
            PutMode::Overwrite => self.write(location, bytes).await,
            PutMode::Create => match self.call("create", location, bytes).await?.as_bool() {
                Some(true) => Ok(()),
                Some(false) => Err(Error::AlreadyExists {
                    path: location.to_owned(),
                    source: "the store's create() gave false".into(),
                }),
                None => Err(wrong_answer("create", "true or false")),
            },
            PutMode::Update(_) => Err(refused("it cannot be replaced on a condition")),
        }
    }

    async fn delete(&self, location: &str) -> Result<()> {
        // Wait for an unfinished write first. Otherwise the file would appear after it was deleted,
        // and stay as an orphan.
        let unfinished = self.writing.borrow_mut().remove(location);
        if let Some(write) = unfinished {
            let _ = JsFuture::from(write).await;
        }
        self.call("delete", location, JsValue::UNDEFINED).await.map(drop)
    }

    /// There is no ETag. A table that is dropped and created again has new files with the same
    /// names and sizes, and a writer must not mistake them for the files that it knows.
    fn tag(&self, _: u64) -> Option<String> {
        None
    }
}

/// Returns a catalog in which the empty name is the table at `location` in `store`. The location is
/// the table's folder, or a metadata file.
pub fn supplied_catalog(store: JsValue, location: &str, context: &Context) -> Arc<dyn Catalog> {
    let storage = BrowserStorage::shared(Supplied { store, writing: RefCell::default() });
    if MetadataFileCatalog::is_metadata_file(location) {
        return Arc::new(MetadataFileCatalog::new(location, storage));
    }
    Arc::new(FolderCatalog::new(location, storage, context))
}
