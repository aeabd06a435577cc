//! Flattens a stream of streams in order, while prefetching the next few streams.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::Poll;

use calve_core::Result;
use futures::future::{MaybeDone, maybe_done};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, ready};

/// Streams the items of each of `parts`. Up to `ahead` parts, including the current part, are
/// driven on every poll. `try_buffered` with `try_flatten` would drive them only between parts.
pub(super) fn flatten_ahead<T, F>(
    parts: BoxStream<'static, F>,
    ahead: usize,
) -> impl Stream<Item = Result<T>>
where
    T: Send + 'static,
    F: Future<Output = BoxStream<'static, Result<T>>> + Unpin,
{
    let mut parts = parts.fuse();
    let mut waiting = VecDeque::<MaybeDone<F>>::new();
    let mut current = stream::empty().boxed().fuse();
    stream::poll_fn(move |cx| {
        loop {
            let room = ahead - usize::from(!current.is_done());
            while waiting.len() < room
                && let Poll::Ready(Some(part)) = parts.poll_next_unpin(cx)
            {
                waiting.push_back(maybe_done(part));
            }
            waiting.iter_mut().for_each(|part| _ = part.poll_unpin(cx));
            if !current.is_done() {
                match ready!(current.poll_next_unpin(cx)) {
                    Some(item) => return Poll::Ready(Some(item)),
                    None => continue,
                }
            }
            match waiting.front_mut().map(|part| Pin::new(part).take_output()) {
                Some(Some(next)) => (current, _) = (next.fuse(), waiting.pop_front()),
                None if parts.is_done() => return Poll::Ready(None),
                _ => return Poll::Pending,
            }
        }
    })
}
