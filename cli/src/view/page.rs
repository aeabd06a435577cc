//! The files of the page, which are built into the binary.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use calve_core::{Error, Result};

static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/page.rs"));

fn find(name: &str) -> Option<&'static [u8]> {
    FILES.iter().find(|(file_name, _)| *file_name == name).map(|(_, bytes)| *bytes)
}

pub fn check_embedded() -> Result<()> {
    find("index.html").map(drop).ok_or_else(|| {
        Error::unsupported("this binary was built without the viewer's page")
            .with_hint("Run `scripts/dev install` in Calve's source folder to add it.")
    })
}

/// Returns the page, marked so that it asks this server for tables.
pub async fn serve_index() -> Html<String> {
    let html = String::from_utf8_lossy(find("index.html").unwrap_or_default());
    Html(html.replacen("<html", "<html data-served", 1))
}

pub async fn serve_asset(Path(name): Path<String>) -> Response {
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css",
        Some("js") => "text/javascript",
        Some("svg") => "image/svg+xml",
        Some("wasm") => "application/wasm",
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let found = find(&name).ok_or(StatusCode::NOT_FOUND);
    found.map(|bytes| ([(header::CONTENT_TYPE, content_type)], bytes)).into_response()
}
