//! Finds the type of each message of a batch.

#![cfg_attr(not(feature = "kafka"), allow(dead_code, unused_imports))]

use calve_core::{Error, ErrorKind, Result, Setting, message};
use calve_decode::{MessageType, MessageTypes};

use super::confluent::{self, take_id, unframed_json};
#[cfg(feature = "kafka")]
use super::registry::Registry;
use crate::batch::MessageBatch;

/// Where the types of messages come from.
pub(super) enum Schemas {
    /// The messages are text, which is JSON if this is true.
    Text(bool),
    /// Every value has this type, and no framing.
    Fixed(MessageType),
    /// If this is true, a value that has no framing is JSON.
    #[cfg(feature = "kafka")]
    Registry(Registry, bool),
}

/// The type of some messages.
#[derive(Clone, Copy)]
struct Typed {
    index: u32,
    /// How many bytes of framing must be cut off, since JSON is read without it.
    cut: usize,
}

/// The types of one batch's messages so far.
pub(super) struct Typing<'a> {
    schemas: &'a Schemas,
    messages: &'a MessageBatch,
    types: MessageTypes,
    text: Typed,
    fixed: Option<Typed>,
    /// The last schema that was in an envelope, and its index among the types.
    enveloped: Option<(&'a MessageType, u32)>,
    /// The framings that were seen, the last one first.
    seen: Vec<Framing<'a>>,
}

struct Framing<'a> {
    bytes: &'a [u8],
    topic: &'a str,
    is_key: bool,
    /// Whether it is in the payload, and not in a header.
    is_inline: bool,
    typed: Typed,
}

#[inline]
fn is_framed_binary(payload: &[u8]) -> bool {
    matches!(payload, [0, 0, _, _, _, ..]) && unframed_json(payload).len() == payload.len()
}

impl<'a> Typing<'a> {
    pub fn new(schemas: &'a Schemas, messages: &'a MessageBatch) -> Self {
        let mut types = MessageTypes::default();
        let text = Typed { index: types.add(None, 0, false), cut: 0 };
        Self { schemas, messages, types, text, fixed: None, enveloped: None, seen: Vec::new() }
    }

    /// Takes the next message's `payload`, and returns what of it is to be decoded. The inner error is
    /// the message's, and the outer one ends the job.
    #[inline]
    pub fn push(
        &mut self,
        index: usize,
        payload: &'a [u8],
        is_key: bool,
    ) -> Result<Result<&'a [u8]>> {
        let typed: Result<Typed> = match self.schemas {
            _ if !is_key && let Some((_, ty)) = self.messages.schemas.get(index) => {
                let known = self.enveloped.filter(|(last, _)| std::ptr::eq(*last, ty));
                let index =
                    known.map_or_else(|| self.types.add(Some(ty.clone()), 0, false), |it| it.1);
                self.enveloped = Some((ty, index));
                Ok(Typed { index, cut: 0 })
            }
            Schemas::Fixed(ty) if !is_key => Ok(*self.fixed.get_or_insert_with(|| Typed {
                index: self.types.add(Some(ty.clone()), 0, false),
                cut: 0,
            })),
            Schemas::Text(false) if !is_key => Ok(self.text),
            Schemas::Text(true) if !is_key && is_framed_binary(payload) => {
                let advice = message![
                    "Pass ",
                    Setting::SchemaRegistry,
                    ", and ",
                    Setting::Format.to("avro|protobuf"),
                    " unless it is a change event."
                ];
                Err(Error::bad_input("the message has a schema id, and is not JSON")
                    .with_advice(advice))
            }
            Schemas::Text(_) | Schemas::Fixed(_) => {
                Ok(Typed { cut: payload.len() - unframed_json(payload).len(), ..self.text })
            }
            #[cfg(feature = "kafka")]
            Schemas::Registry(registry, takes_json) => {
                self.find(registry, *takes_json, index, payload, is_key)
            }
        };
        match typed {
            Ok(typed) => {
                self.types.push(typed.index);
                Ok(Ok(&payload[typed.cut..]))
            }
            Err(error) if error.kind() == ErrorKind::BadInput => {
                self.push_text();
                Ok(Err(if is_key { error.at("its key") } else { error }))
            }
            Err(error) => Err(error),
        }
    }

    pub fn push_text(&mut self) {
        self.types.push(self.text.index);
    }

    pub fn finish(self) -> MessageTypes {
        self.types
    }

    #[cfg(feature = "kafka")]
    #[inline]
    fn find(
        &mut self,
        registry: &Registry,
        takes_json: bool,
        index: usize,
        payload: &'a [u8],
        is_key: bool,
    ) -> Result<Typed> {
        use calve_core::text::same_bytes;
        let (framing, is_inline) = confluent::framing(self.messages, index, payload, is_key);
        let topic = &*self.messages.partition(index).topic;
        let is_same = |seen: &Framing<'_>| {
            framing.get(..seen.bytes.len()).is_some_and(|start| same_bytes(start, seen.bytes))
                && (is_key, is_inline) == (seen.is_key, seen.is_inline)
                && same_bytes(topic.as_bytes(), seen.topic.as_bytes())
        };
        if let Some(at) = self.seen.iter().position(is_same) {
            self.seen.swap(0, at);
            return Ok(self.seen[0].typed);
        }
        let mut rest = framing;
        let Some(id) = take_id(&mut rest) else {
            return match is_inline {
                true if is_key || takes_json => Ok(self.text),
                true => Err(Error::bad_input(
                    "the message does not start with a zero byte and a schema id",
                )),
                false => Err(Error::bad_input("the message's header holds no schema id")),
            };
        };
        let ty = registry.message_type(topic, is_key, id, &mut rest)?;
        let framing = &framing[..framing.len() - rest.len()];
        let len = if is_inline { framing.len() } else { 0 };
        let cut = if ty.is_json() { len } else { 0 };
        let typed = Typed { index: self.types.add(Some(ty), len - cut, is_key), cut };
        self.seen.push(Framing { bytes: framing, topic, is_key, is_inline, typed });
        Ok(typed)
    }
}
