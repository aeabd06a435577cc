//! HTTP requests, with error messages that name the cause of a failure.

use std::ops::Range;

use bytes::Bytes;
use js_sys::{Promise, Uint8Array};
use object_store::{Error, Result};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{Headers, ReferrerPolicy, RequestCache, RequestInit, RequestMode, Response};

use crate::store::{failed, missing, refused};

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = fetch)]
    fn global_fetch(url: &str, options: &RequestInit) -> Promise;
}

pub(crate) fn thrown(error: JsValue) -> object_store::Error {
    failed(String::from(error.unchecked_into::<js_sys::Object>().to_string()))
}

pub(crate) fn encode(text: &str) -> String {
    js_sys::encode_uri_component(text).into()
}

/// The bytes of a promised `ArrayBuffer`.
pub(crate) async fn bytes_of(buffer: Promise) -> Result<Bytes> {
    Ok(Uint8Array::new(&JsFuture::from(buffer).await.map_err(thrown)?).to_vec().into())
}

pub(crate) async fn body(response: &Response) -> Result<Bytes> {
    bytes_of(response.array_buffer().map_err(thrown)?).await
}

pub(crate) async fn text(response: &Response) -> String {
    String::from_utf8_lossy(&body(response).await.unwrap_or_default()).into_owned()
}

fn options(method: &str) -> RequestInit {
    let options = RequestInit::new();
    options.set_method(method);
    options.set_cache(RequestCache::NoStore);
    options.set_referrer_policy(ReferrerPolicy::NoReferrer);
    options
}

pub(crate) async fn send(
    method: &str,
    url: &str,
    header: Option<(&str, &str)>,
    body: Option<&[u8]>,
) -> Result<Response> {
    let request = options(method);
    let headers = Headers::new().map_err(thrown)?;
    header.map_or(Ok(()), |(name, value)| headers.set(name, value)).map_err(thrown)?;
    request.set_headers(&headers);
    body.inspect(|bytes| request.set_body(&Uint8Array::from(*bytes)));
    if let Ok(response) = JsFuture::from(global_fetch(url, &request)).await {
        return Ok(response.unchecked_into());
    }
    // A browser does not say why a request failed. A `no-cors` request shows whether CORS was the
    // cause.
    let no_cors = options("HEAD");
    no_cors.set_mode(RequestMode::NoCors);
    if url.contains("://") && JsFuture::from(global_fetch(url, &no_cors)).await.is_ok() {
        return Err(refused(
            "its server answers, but CORS forbids this page to read the answer. The server must \
             send Access-Control-Allow-Origin, for missing files too, and allow the Range header",
        ));
    }
    Err(failed("its server cannot be reached"))
}

/// A server's refusal of access.
#[derive(Debug)]
struct Denied {
    status: u16,
    message: String,
}

impl std::fmt::Display for Denied {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Denied {}

/// Whether the server answered a request with status 403.
pub(crate) fn is_forbidden(error: &Error) -> bool {
    let Error::NotSupported { source } = error else { return false };
    source.downcast_ref::<Denied>().is_some_and(|denied| denied.status == 403)
}

/// Returns `response` if it is a success. An HTML page counts as a missing file, because some hosts
/// answer every address with a page.
async fn check_status(response: Response, url: &str) -> Result<Response> {
    let ty = response.headers().get("content-type").ok().flatten().unwrap_or_default();
    match response.status() {
        200..300 if !ty.starts_with("text/html") => Ok(response),
        200..300 | 404 | 410 => Err(missing(url)),
        status => {
            let message =
                if ty.starts_with("text/plain") { text(&response).await } else { String::new() };
            let message =
                if message.is_empty() { format!("its server answered {status}") } else { message };
            Err(match status {
                401 | 403 => Error::NotSupported { source: Box::new(Denied { status, message }) },
                _ => failed(message),
            })
        }
    }
}

pub(crate) async fn read(url: &str, range: Option<Range<u64>>) -> Result<Bytes> {
    let wanted = range.as_ref().map(|range| format!("bytes={}-{}", range.start, range.end - 1));
    let response = send("GET", url, wanted.as_deref().map(|range| ("range", range)), None).await?;
    let response = check_status(response, url).await?;
    let bytes = body(&response).await?;
    // Some hosts ignore ranges.
    Ok(match range.filter(|_| response.status() != 206) {
        Some(range) => {
            let [start, end] =
                [range.start, range.end].map(|at| at.min(bytes.len() as u64) as usize);
            bytes.slice(start..end)
        }
        None => bytes,
    })
}

pub(crate) async fn size(url: &str) -> Result<u64> {
    let response = check_status(send("HEAD", url, None, None).await?, url).await?;
    match response.headers().get("content-length").ok().flatten().and_then(|n| n.parse().ok()) {
        Some(size) => Ok(size),
        None => Ok(read(url, None).await?.len() as u64),
    }
}

pub(crate) async fn put(url: &str, bytes: &[u8]) -> Result<()> {
    check_status(send("PUT", url, None, Some(bytes)).await?, url).await.map(drop)
}
