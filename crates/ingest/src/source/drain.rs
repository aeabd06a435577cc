//! Reads a socket or a pipe. Neither can replay, so after a request to stop, the bytes that have
//! already arrived are still read.

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use super::BlockingSender;
use super::blocking::POLL_INTERVAL;

/// How long a sender that never pauses is still read after a request to stop.
const MAX_DRAIN_TIME: Duration = Duration::from_secs(2);

/// How much is still read after a request to stop. It is more than the system buffers for a socket.
const MAX_DRAIN_BYTES: usize = 32 << 20;

/// A reader that fails once the job is stopping and nothing more has arrived. It fails instead of
/// ending, because an end would turn a record that is cut short into a whole one.
pub(super) struct Draining<R> {
    sender: BlockingSender,
    input: R,
    /// The time spent in reading since the request to stop.
    drain_time: Duration,
    /// The bytes read since the request to stop.
    drained_bytes: usize,
}

impl<R> Draining<R> {
    pub fn new(sender: &BlockingSender, input: R) -> Self {
        Self { sender: sender.clone(), input, drain_time: Duration::ZERO, drained_bytes: 0 }
    }
}

impl<R: Read + AsFd> Read for Draining<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.drain_time <= MAX_DRAIN_TIME && self.drained_bytes <= MAX_DRAIN_BYTES {
            let is_stopping = self.sender.is_stopping();
            let started = self.sender.input().now();
            let len = match is_readable(self.input.as_fd()) {
                Ok(true) => self.input.read(buffer)?,
                Ok(false) if is_stopping => break,
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => continue,
            };
            if is_stopping {
                self.drain_time += self.sender.input().now().saturating_sub(started);
                self.drained_bytes += len;
            }
            return Ok(len);
        }
        Err(io::Error::other("the job is stopping"))
    }
}

/// Waits up to [`POLL_INTERVAL`] for a read of `input` not to block.
#[allow(unsafe_code)]
fn is_readable(input: BorrowedFd<'_>) -> io::Result<bool> {
    let mut entry = libc::pollfd { fd: input.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: `entry` is the one element that the call is told of, and it outlives the call.
    match unsafe { libc::poll(&raw mut entry, 1, POLL_INTERVAL.as_millis() as i32) } {
        -1 => Err(io::Error::last_os_error()),
        ready => Ok(ready > 0),
    }
}
