//! TCP connections as a source: one that the job makes and makes again, or all that it accepts.
//!
//! Each connection is an input of its own, so CSV starts with a header on each.

use std::collections::VecDeque;
use std::io;
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use calve_core::{Error, ErrorKind, Result};

use super::blocking::{POLL_INTERVAL, sleep_thread};
use super::drain::Draining;
use super::{BlockingSender, PayloadKind, interrupted};
use crate::format::Framer;
use crate::{Capabilities, Checkpoint, Extent, Source, SourceSender};

/// Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 64;

/// This is more than the system lets wait on a listener.
const MAX_WAITING: usize = 256;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

const RECONNECT_WAITS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();

/// A TCP address to read. A socket cannot replay, so a crash loses what was not committed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SocketSpec {
    /// The address, as `HOST:PORT`.
    pub address: String,
    /// Whether to accept connections at the address, instead of connecting to it.
    pub listen: bool,
    /// Whether to end when the first connection closes.
    pub until_end: bool,
}

impl SocketSpec {
    /// Connects to `address`, and connects again whenever the connection ends.
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), listen: false, until_end: false }
    }

    pub(crate) fn into_source(self) -> SocketSource {
        SocketSource(self)
    }
}

#[derive(Clone)]
pub(crate) struct SocketSource(SocketSpec);

#[async_trait]
impl Source for SocketSource {
    fn name(&self) -> String {
        format!("tcp://{}", self.0.address)
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::blocking(PayloadKind::Connections, Extent::of_stream(self.0.until_end))
    }

    async fn read(&self, _: &Checkpoint, sender: &SourceSender) -> Result<()> {
        let socket = self.clone();
        let read = move |sender| match socket.0.listen {
            true => socket.accept_connections(&sender),
            false => socket.keep_connected(&sender),
        };
        sender.read_blocking(read).await
    }
}

impl SocketSource {
    fn keep_connected(&self, sender: &BlockingSender) -> Result<()> {
        let name = self.name();
        let mut waits = RECONNECT_WAITS.build();
        loop {
            match connect(&self.0.address) {
                Ok(stream) => {
                    sender.input().metrics.source.set_outage(None);
                    self.read_connection(sender, &name, stream)?;
                    if self.0.until_end || sender.is_stopping() {
                        return Ok(());
                    }
                    tracing::info!("{name} closed the connection; connecting again");
                    waits = RECONNECT_WAITS.build();
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                    return Err(Error::invalid("write a socket as tcp://HOST:PORT"));
                }
                Err(error) => {
                    tracing::warn!("trying again: {name}: {error}");
                    sender.input().metrics.source.set_outage(Some(format!("{name}: {error}")));
                }
            }
            sender.input().metrics.source.retries.inc();
            sender.sleep(waits.next().unwrap_or_default())?;
        }
    }

    fn accept_connections(&self, sender: &BlockingSender) -> Result<()> {
        let failed = |error| Error::from_io(error).at(self.name());
        let listener = TcpListener::bind(&self.0.address).map_err(failed)?;
        listener.set_nonblocking(true).map_err(failed)?;
        tracing::info!("listening on tcp://{}", listener.local_addr().map_err(failed)?);
        std::thread::scope(|scope| {
            let mut readers = Vec::<ScopedJoinHandle<'_, ()>>::new();
            let mut accepted = VecDeque::new();
            let mut listener = Some(listener);
            while listener.is_some() || !accepted.is_empty() {
                readers.retain(|reader| !reader.is_finished());
                let is_stopping = sender.is_stopping();
                let room = MAX_CONNECTIONS - readers.len();
                let wanted = match (self.0.until_end, is_stopping) {
                    (true, _) => 1,
                    // Connections that are waiting when the job is asked to stop are still read.
                    (false, true) => MAX_WAITING,
                    (false, false) => room,
                };
                let waiting = std::iter::from_fn(|| listener.as_ref()?.accept().ok());
                accepted.extend(waiting.take(wanted));
                if is_stopping || (self.0.until_end && !accepted.is_empty()) {
                    listener = None;
                }
                for (stream, peer) in accepted.drain(..room.min(accepted.len())) {
                    readers.push(scope.spawn(move || {
                        let result = self.read_connection(sender, &format!("tcp://{peer}"), stream);
                        result.unwrap_or_else(|error| sender.fail(error));
                    }));
                }
                sleep_thread(POLL_INTERVAL / 5);
            }
            Ok(())
        })
    }

    /// A connection that is closed ends its last record. A connection that breaks leaves that record
    /// out, since it may be cut short.
    fn read_connection(
        &self,
        sender: &BlockingSender,
        name: &str,
        stream: TcpStream,
    ) -> Result<()> {
        stream.set_nonblocking(false).map_err(|error| Error::from_io(error).at(name))?;
        let on_break = |error| match sender.is_stopping() {
            true => interrupted(),
            false if self.0.until_end => Error::from_io(error).at(name),
            false => {
                tracing::warn!("{name}: {error}");
                interrupted()
            }
        };
        match Framer::new(sender).read_connection(name, Draining::new(sender, stream), on_break) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            other => other,
        }
    }
}

/// Connects to the first of the host's addresses that answers.
fn connect(address: &str) -> io::Result<TcpStream> {
    let addresses = address.to_socket_addrs()?;
    let mut attempts =
        addresses.map(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    let first = attempts.next().unwrap_or(Err(io::ErrorKind::NotFound.into()));
    first.or_else(|error| attempts.flatten().next().ok_or(error))
}
