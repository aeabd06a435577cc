//! Serves a running job's metrics over HTTP.

use std::net::TcpListener;
use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use calve_core::{Error, Result};
use calve_ingest::Metrics;

use crate::terminal::printable;

/// The server has a thread of its own, so that it answers however busy the job is.
pub fn serve(address: &str, metrics: Arc<Metrics>) -> Result<()> {
    let failed = |error| Error::from_io(error).at(format!("--metrics {address}"));
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let listener = TcpListener::bind(address).map_err(failed)?;
    listener.set_nonblocking(true).map_err(failed)?;
    tracing::info!("serving metrics on http://{}/metrics", listener.local_addr().map_err(failed)?);
    let watched = metrics.clone();
    let ready = async move || match &watched.causes_of_unreadiness()[..] {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        causes => (
            StatusCode::SERVICE_UNAVAILABLE,
            causes.iter().map(|it| printable(it) + "\n").collect(),
        ),
    };
    let page =
        async move || ([(header::CONTENT_TYPE, Metrics::CONTENT_TYPE)], metrics.to_prometheus());
    let routes = Router::new()
        .route("/metrics", get(page))
        .route("/health", get("ok\n"))
        .route("/ready", get(ready))
        .fallback((StatusCode::NOT_FOUND, "the routes are /metrics, /health and /ready\n"));
    std::thread::spawn(move || {
        runtime.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await
        })
    });
    Ok(())
}
