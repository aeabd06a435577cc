//! The fields of change events' message keys, which are the columns of the source table's key.

use std::sync::Arc;

use calve_core::iceberg::spec::Schema;
use calve_core::{Error, Result, Setting, message};
use calve_decode::{Chunk, Decoded, Format, Options};
use foldhash::HashMap;

use super::typing::{Schemas, Typing};
use crate::batch::MessageBatch;

/// The keys of one batch. They are read once for each shape that they have.
#[derive(Default)]
pub(super) struct SourceKeys {
    /// The fields of each shape, if it is a record.
    shapes: Vec<Option<Vec<String>>>,
    of_message: Vec<u32>,
}

/// What keys with different numbers of fields cannot have in common: the id of their schema, or the
/// number of their JSON members.
fn shape(key: &[u8]) -> (Option<&[u8]>, u32) {
    match key {
        [0, ..] => (key.get(..5), 0),
        [1, ..] => (key.get(..17), 0),
        _ => (
            None,
            key.iter()
                .zip(key.iter().skip(1))
                .map(|(a, b)| u32::from((*a == b'"') & (*b == b':')))
                .sum(),
        ),
    }
}

impl SourceKeys {
    pub fn of(messages: &MessageBatch, schemas: &Schemas) -> Self {
        let (mut shapes, mut known) = (Vec::new(), HashMap::default());
        let of_message = (0..messages.len()).map(|index| {
            let shape = (messages.origins[index].partition, messages.key(index).map(shape));
            *known.entry(shape).or_insert_with(|| {
                shapes.push(fields_of_key(messages, index, schemas));
                shapes.len() as u32 - 1
            })
        });
        Self { of_message: of_message.collect(), shapes }
    }

    pub fn fields(&self, message: usize) -> Option<&[String]> {
        self.shapes[*self.of_message.get(message)? as usize].as_deref()
    }

    /// Fails if the key of a `decoded` message has the columns of the table's key and more. Different
    /// rows of the source would then replace each other.
    pub fn check(&self, decoded: &Decoded, table: &Schema) -> Result<()> {
        for (shape, fields) in (0..).zip(&self.shapes) {
            let fields = fields.iter().flatten().filter(|name| !name.starts_with("__dbz__"));
            let names = Vec::from_iter(fields.map(String::as_str));
            let is_named = |id| {
                let column = table.name_by_field_id(id).unwrap_or_default();
                names.iter().any(|name| name.eq_ignore_ascii_case(column))
            };
            let mut key = table.identifier_field_ids();
            let deletes = decoded.deletes.iter().flat_map(|deletes| &deletes.messages);
            if names.len() > key.len()
                && key.all(is_named)
                && decoded
                    .messages
                    .iter()
                    .chain(deletes)
                    .any(|at| self.of_message[*at as usize] == shape)
            {
                let why = format!(
                    "the source's key is {}, and the table's key lacks part of it",
                    names.join(", ")
                );
                return Err(Error::bad_input(why)
                    .with_advice("If the source's key has changed, mirror it into a new table.")
                    .with_advice(message![
                        "If the table's key is enough to identify a row, pass it as ",
                        Setting::Key,
                        "."
                    ]));
            }
        }
        Ok(())
    }
}

/// The fields in the key of a message, if the key is a record.
fn fields_of_key(messages: &MessageBatch, index: usize, schemas: &Schemas) -> Option<Vec<String>> {
    let mut typing = Typing::new(schemas, messages);
    let key = [typing.push(index, messages.key(index)?, true).ok()?.ok()?, b"\n"].concat();
    let ends = vec![key.len().try_into().ok()?];
    let chunk =
        Chunk::from_messages(Format::Debezium, &Options::default(), Arc::new(key), ends).ok()?;
    chunk.with_tombstones(vec![0]).with_types(typing.finish()).key_fields()
}
