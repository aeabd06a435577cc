//! Handles SIGINT and SIGTERM.

use std::time::Duration;

use calve_core::{Error, Result};
use calve_ingest::CancellationToken;
use tokio::signal::unix::{SignalKind, signal};

/// The signal for an exceeded file size limit. Its number is the same on Linux and macOS.
const SIGXFSZ: i32 = 25;

/// Signals that come this soon after the first are the same request. `timeout` signals both the
/// process and its group, and a wrapper may pass on a Ctrl-C that the terminal has sent already.
const REPEAT_WINDOW: Duration = Duration::from_millis(200);

/// Cancels `stop` at the first signal. The second signal ends the process without waiting.
pub fn cancel_on_signal(stop: &CancellationToken) -> Result<()> {
    let stop = stop.clone();
    on_signal(move || stop.cancel())
}

/// Calls `stop` at the first signal. The second signal ends the process without waiting.
pub fn on_signal(stop: impl FnOnce() + Send + 'static) -> Result<()> {
    let listen = |kind| signal(kind).map_err(Error::from_io);
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    // With a handler for SIGXFSZ, a write past the file size limit fails, as on a full disk.
    drop(listen(SignalKind::from_raw(SIGXFSZ))?);
    tokio::spawn(async move {
        let mut next =
            async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        next().await;
        stop();
        let _ = tokio::time::timeout(REPEAT_WINDOW, async {
            loop {
                next().await;
            }
        })
        .await;
        if tokio::time::timeout(Duration::from_secs(1), next()).await.is_err() {
            tracing::warn!("still finishing; a second signal exits at once, as in a crash");
            next().await;
        }
        std::process::exit(130);
    });
    Ok(())
}
