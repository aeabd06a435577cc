//! Separates the good records of a chunk from the bad, in order.
//!
//! A chunk that fails is cut around the failing record, and each part is retried separately. A
//! record is therefore reported as bad only if it fails alone, whatever its neighbours hold.

use std::borrow::Cow;

use crate::{BadRecord, Chunk};

/// Yields the result of `read` for each run of good records in `chunk`, and each bad record between
/// the runs.
pub(crate) fn isolate_bad_records<'a, T>(
    chunk: &'a Chunk,
    read: impl Fn(&Chunk) -> Result<T, BadRecord> + 'a,
) -> impl Iterator<Item = Result<T, BadRecord>> + 'a {
    let mut parts = vec![Cow::Borrowed(chunk)];
    std::iter::from_fn(move || {
        loop {
            let part = parts.pop()?;
            let bad = match read(&part) {
                Ok(good) => return Some(Ok(good)),
                Err(bad) => bad,
            };
            let len = part.bytes.len();
            let span =
                bad.span.clone().map(|span| if span.is_empty() { part.record_at(0) } else { span });
            let Some(span) = span.filter(|span| (1..len).contains(&span.len())) else {
                return Some(Err(bad));
            };
            // The rest is halved, so that a chunk of many bad records is not scanned once for each.
            let middle = part.boundary_before(span.end.midpoint(len)).max(span.end);
            let ranges = [middle..len, span.end..middle, span.clone(), 0..span.start];
            parts.extend(
                ranges
                    .into_iter()
                    .filter(|range| !range.is_empty())
                    .map(|range| Cow::Owned(part.slice(range))),
            );
        }
    })
}
