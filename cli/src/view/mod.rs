//! The server of `calve view`. It serves the page and the bytes of tables' files, and passes
//! commits to the catalog. The browser interprets the metadata and the data.
//!
//! Every route lies under a random token, so only someone who has seen the URL can use the server.

mod api;
mod page;
mod tables;

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use calve_core::{Error, Result};
pub use page::check_embedded;
pub use tables::Tables;
use tokio::net::TcpListener;

/// A server that is bound to its port, and is not serving yet.
pub struct Server {
    listener: TcpListener,
    token: String,
}

impl Server {
    /// Binds `port` on the loopback address. Port 0 means any free port.
    pub async fn bind(port: u16, token: u128) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener =
            listener.map_err(|error| Error::from_io(error).at(format!("--port {port}")))?;
        Ok(Self { listener, token: format!("{token:032x}") })
    }

    pub fn url(&self) -> Result<String> {
        Ok(format!(
            "http://{}/{}/",
            self.listener.local_addr().map_err(Error::from_io)?,
            self.token
        ))
    }

    pub async fn serve(self, tables: Tables) -> Result<()> {
        let root = format!("/{}", self.token);
        let routes = Router::new()
            .route(&format!("{root}/"), get(page::serve_index))
            .route(&format!("{root}/{{name}}"), get(page::serve_asset))
            .nest(&format!("{root}/api"), api::routes(Arc::new(tables)))
            .fallback((StatusCode::FORBIDDEN, "Open the whole URL that `calve view` printed.\n"))
            .layer(middleware::from_fn(guard));
        axum::serve(self.listener, routes).await.map_err(Error::from_io)
    }
}

/// Whether a request is addressed to this machine by name, and comes from no other site's page.
/// Any port will do, so that an SSH tunnel works.
fn is_local(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(header::HOST).and_then(|host| host.to_str().ok()) else {
        return false;
    };
    let (name, port) = host.rsplit_once(':').unwrap_or((host, "80"));
    matches!(name, "127.0.0.1" | "localhost")
        && port.parse::<u16>().is_ok()
        && headers.get(header::ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
}

async fn guard(request: Request, next: Next) -> Response {
    let mut response = if is_local(request.headers()) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "The Host or the Origin is not this server's.\n").into_response()
    };
    for (name, value) in [
        ("cache-control", "no-store"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "no-referrer"),
        ("x-content-type-options", "nosniff"),
        ("x-frame-options", "DENY"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
