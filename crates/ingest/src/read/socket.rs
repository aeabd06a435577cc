//! Reads TCP connections: one that it makes and makes again, or all that it accepts.
//!
//! Each connection is an input of its own, so CSV starts with a header on each.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::Ordering;
use std::time::Duration;

use calve_core::Error;
use calve_decode::Format;

use super::drain::{Draining, POLL};
use super::files::{Pace, read_text, splitter};
use super::{Halt, Outlet};
use crate::InputFormat;
use crate::input::{self, Counted};

/// Further connections wait to be accepted.
const MOST_CONNECTIONS: usize = 64;

/// More than the system lets wait on a listener.
const MOST_WAITING: usize = 256;

pub(super) fn read(outlet: &Outlet, address: &str) -> Result<(), Halt> {
    if outlet.job.listen { listen(outlet, address) } else { connect(outlet, address) }
}

fn connect(outlet: &Outlet, address: &str) -> Result<(), Halt> {
    let mut wait = POLL;
    loop {
        let attempt = |to| TcpStream::connect_timeout(&to, Duration::from_secs(5));
        let connected = address.to_socket_addrs().and_then(|all| {
            let mut attempts = all.map(attempt);
            let first = attempts.next().unwrap_or(Err(ErrorKind::NotFound.into()));
            first.or_else(|error| attempts.flatten().next().ok_or(error))
        });
        match connected {
            Ok(stream) => {
                read_connection(outlet, &format!("tcp://{address}"), stream)?;
                if outlet.job.until_end || outlet.should_stop() {
                    return Ok(());
                }
                tracing::info!("tcp://{address} closed the connection; connecting again");
                wait = POLL;
            }
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                return Err(Error::invalid("write a socket as tcp://HOST:PORT").into());
            }
            Err(error) => tracing::warn!("trying again: tcp://{address}: {error}"),
        }
        outlet.job.metrics.retries.fetch_add(1, Ordering::Relaxed);
        wait = (wait * 2).min(Duration::from_secs(2));
        outlet.pause(wait)?;
    }
}

fn listen(outlet: &Outlet, address: &str) -> Result<(), Halt> {
    let failed = |error| Error::io(error).at(format!("tcp://{address}"));
    let listener = TcpListener::bind(address).map_err(failed)?;
    listener.set_nonblocking(true).map_err(failed)?;
    tracing::info!("listening on tcp://{}", listener.local_addr().map_err(failed)?);
    std::thread::scope(|scope| {
        let mut readers = Vec::<std::thread::ScopedJoinHandle<'_, ()>>::new();
        let (mut accepted, mut listener) = (VecDeque::new(), Some(listener));
        while listener.is_some() || !accepted.is_empty() {
            readers.retain(|reader| !reader.is_finished());
            let (is_last, room) = (outlet.should_stop(), MOST_CONNECTIONS - readers.len());
            let wanted = match (outlet.job.until_end, is_last) {
                (true, _) => 1,
                // Connections that are waiting when the job is asked to stop are still read.
                (false, true) => MOST_WAITING,
                (false, false) => room,
            };
            accepted.extend(std::iter::from_fn(|| listener.as_ref()?.accept().ok()).take(wanted));
            if is_last || (outlet.job.until_end && !accepted.is_empty()) {
                listener = None;
            }
            for (stream, peer) in accepted.drain(..room.min(accepted.len())) {
                readers.push(scope.spawn(move || {
                    outlet.report(read_connection(outlet, &format!("tcp://{peer}"), stream))
                }));
            }
            std::thread::sleep(POLL / 5);
        }
        Ok(())
    })
}

/// A connection that is closed ends its last record. One that breaks leaves it out, since it may
/// be cut short.
fn read_connection(outlet: &Outlet, name: &str, stream: TcpStream) -> Result<(), Halt> {
    stream.set_nonblocking(false).map_err(|error| Error::io(error).at(name))?;
    let format =
        if let Some(InputFormat::Text(format)) = outlet.job.format { format } else { Format::Text };
    let raw = Counted(Draining::new(outlet, stream), outlet.shared.bytes.clone());
    let mut text = input::as_utf8(raw, outlet.job.encoding);
    let splitter = splitter(outlet, name, format, Pace::Live);
    let result = read_text(outlet, splitter, None, format, Pace::Live, |buffer| {
        text.read(buffer).map_err(|error| {
            if outlet.should_stop() {
                return Halt::Unwanted;
            }
            if outlet.job.until_end {
                return Error::io(error).at(name).into();
            }
            tracing::warn!("{name}: {error}");
            Halt::Unwanted
        })
    });
    if let Err(Halt::Unwanted) = result { Ok(()) } else { result }
}
