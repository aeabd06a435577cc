//! Takes the schema out of each change event in Kafka Connect's envelope, and keeps it once. It is most
//! of the event, and would be copied, checked and compared every time.

use std::sync::Arc;

use calve_decode::MessageType;

/// The start of an envelope, up to the comma after its schema, and that schema.
type Opening = Arc<(Box<[u8]>, MessageType)>;

/// The schemas that were taken out of one batch's messages.
#[derive(Default)]
pub(crate) struct EnvelopeSchemas {
    /// Each schema, after the index of the first of the messages that have it. A run of messages that
    /// were left whole has none.
    runs: Vec<(usize, Option<Opening>)>,
    last: Option<Opening>,
    /// How many bytes were taken out.
    pub bytes: usize,
}

impl EnvelopeSchemas {
    /// Appends the `value` of the next `message` to `out`, as an envelope that has only its payload.
    #[inline]
    pub(super) fn push(&mut self, message: usize, value: &[u8], out: &mut Vec<u8>) {
        let mut len = self.last.as_ref().filter(|it| value.starts_with(&it.0)).map(|it| it.0.len());
        if len.is_none()
            && let Some((start, ty)) = MessageType::of_envelope(value)
        {
            (len, self.last) = (Some(start.len()), Some(Arc::new((start.into(), ty))));
        }
        let rest = len.map(|len| &value[len..]).filter(|rest| rest.starts_with(b"\"payload\":{"));
        self.set(message, rest.is_some());
        out.extend(rest.map(|_| b'{'));
        out.extend_from_slice(rest.unwrap_or(value));
        self.bytes += rest.map_or(0, |rest| value.len() - rest.len() - 1);
    }

    /// Says whether `message` has lost the last schema.
    #[inline]
    pub(super) fn set(&mut self, message: usize, has_lost: bool) {
        let opening = self.last.as_ref().filter(|_| has_lost);
        if opening.map(Arc::as_ptr)
            != self.runs.last().and_then(|run| run.1.as_ref()).map(Arc::as_ptr)
        {
            self.runs.push((message, opening.cloned()));
        }
    }

    /// The schemas of the next batch, which is likely to start as this one ends.
    pub(super) fn next(&self) -> Self {
        Self { last: self.last.clone(), ..Self::default() }
    }

    /// What was taken out of `message`.
    #[inline]
    pub fn get(&self, message: usize) -> Option<&(Box<[u8]>, MessageType)> {
        let run = self.runs.partition_point(|(first, _)| *first <= message).checked_sub(1)?;
        self.runs[run].1.as_deref()
    }
}
