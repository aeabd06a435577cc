//! Copies rows and keys out of events as plain JSON, so that they are decoded by the same rules as
//! any other input.

use std::ops::Range;

use calve_core::{Setting, message};

use super::envelope::Encoding;
use super::values;
use crate::Options;
use crate::cell::{Cell, Form, Syntax};
use crate::decoder::no_known_key_fault;
use crate::fault::Fault;
use crate::json::Lexer;
use crate::plan::{Kind, Members, Node};

/// Writes plain JSON records, and remembers the event that each record came from.
pub(super) struct Rewriter<'a> {
    text: &'a [u8],
    options: &'a Options,
    /// Whether a value with no schema is in Debezium's encoding for the type of its column.
    is_debezium: bool,
    json: Vec<u8>,
    /// Where each record ends in `json`, and where its event starts in `text`.
    records: Vec<(usize, usize)>,
    pub messages: Vec<u32>,
}

/// One column of a key, as it was found in an event.
#[derive(Clone)]
pub(super) struct KeyPart {
    /// The column's name, as the input spells it.
    pub name: Cell,
    pub value: Range<usize>,
}

/// One value of a key that is to be written.
pub(super) struct KeyValue<'a> {
    pub node: &'a Node,
    /// Where the value starts in the chunk's text.
    pub offset: usize,
    pub encoding: Option<&'a Encoding>,
}

impl<'a> Rewriter<'a> {
    pub fn new(text: &'a [u8], options: &'a Options, is_debezium: bool) -> Self {
        let (json, records, messages) = Default::default();
        Self { text, options, is_debezium, json, records, messages }
    }

    /// Ends the record of the event at `start`.
    pub fn end_record(&mut self, start: usize, message: Option<u32>) {
        self.json.push(b'\n');
        self.records.push((self.json.len(), start));
        self.messages.extend(message);
    }

    /// Runs `read` on the complete records. A fault is moved to the start of the event that caused
    /// it.
    pub fn read<T>(&self, read: impl FnOnce(&[u8]) -> Result<T, Fault>) -> Result<T, Fault> {
        read(&self.json[..self.records.last().map_or(0, |(end, _)| *end)]).map_err(|fault| {
            let record = self.records.iter().find(|(end, _)| *end > fault.offset());
            fault.moved_to(record.or(self.records.last()).map_or(0, |(_, start)| *start))
        })
    }

    /// Writes the row that starts at `at`.
    pub fn write_row(
        &mut self,
        at: usize,
        encoding: Option<&Encoding>,
        columns: &Members,
    ) -> Result<(), Fault> {
        self.write_object(&mut Lexer { text: self.text, at }, encoding, Some(columns), true)
    }

    /// Writes a key that consists of `parts`.
    pub fn write_key<'k>(
        &mut self,
        mut parts: impl Iterator<Item = KeyValue<'k>>,
    ) -> Result<(), Fault> {
        self.json.push(b'{');
        parts.try_for_each(|KeyValue { node, offset: at, encoding }| {
            self.json.extend_from_slice(&node.json_key);
            let mut lexer = Lexer { text: self.text, at };
            self.write_value(&mut lexer, encoding, Some(node)).map(|()| self.json.push(b','))
        })?;
        self.close(b'}');
        Ok(())
    }

    /// Writes a key of one column, whose value is the text at `span`.
    pub fn write_bare_key(&mut self, node: &Node, span: Range<usize>) {
        let value = serde_json::Value::from(String::from_utf8_lossy(&self.text[span]));
        self.json.extend([b"{", &node.json_key[..], value.to_string().as_bytes(), b"}"].concat());
    }

    fn close(&mut self, bracket: u8) {
        self.json.pop_if(|last| *last == b',');
        self.json.push(bracket);
    }

    fn write_object(
        &mut self,
        lexer: &mut Lexer<'_>,
        encoding: Option<&Encoding>,
        members: Option<&Members>,
        is_row: bool,
    ) -> Result<(), Fault> {
        let text = self.text;
        let object_start = lexer.at;
        let mut position = 0;
        self.json.push(b'{');
        lexer.items(b'}', |lexer| {
            lexer.peek();
            let key_start = lexer.at;
            let key = lexer.key()?;
            let likely = position;
            position += 1;
            let name = key.text(text, Syntax::Json)?;
            let name = String::from_utf8_lossy(&name);
            let node = members.and_then(|members| {
                let likely = members.nodes.get(likely).filter(|node| *node.field.name() == name);
                likely.or_else(|| members.find(&name, true).map(|at| &members.nodes[at]))
            });
            if node.is_none() && members.is_some() && self.options.ignore_unknown {
                return lexer.value(0).map(drop);
            }
            self.json.extend_from_slice(&text[key_start..lexer.at]);
            lexer.peek();
            let start = lexer.at;
            let written = self.json.len();
            let result = self.write_value(lexer, encoding.and_then(|e| e.field(&name, likely)), node);
            let original = &text[start..lexer.at];
            let plain = &self.json[written..];
            if is_row && plain != b"null" && [original, plain].into_iter().any(values::is_placeholder) {
                return Err(Fault::new(start, "the event has Debezium's placeholder for a large value that did not change, not the value")
                    .with_advice(message!["Set REPLICA IDENTITY FULL on the source table, or leave the column out of the table and pass ", Setting::IgnoreUnknown, "."])
                    .in_column(&name));
            }
            result.map(|()| self.json.push(b',')).map_err(|fault| fault.in_column(&name))
        })?;
        if is_row && position > 0 && self.json.ends_with(b"{") {
            return Err(no_known_key_fault(object_start));
        }
        self.close(b'}');
        Ok(())
    }

    /// Writes one value. The text was validated when its event was parsed, which also bounds the
    /// depth of this recursion.
    #[inline]
    fn write_value(
        &mut self,
        lexer: &mut Lexer<'_>,
        encoding: Option<&Encoding>,
        node: Option<&Node>,
    ) -> Result<(), Fault> {
        let kind = node.map(|node| &node.kind);
        let first = lexer.peek();
        let start = lexer.at;
        if matches!(first, b'{' | b'[') && self.write_nested(lexer, encoding, kind)? {
            return Ok(());
        }
        let cell = lexer.value(0)?;
        let text = self.text;
        if cell.means_null(text, crate::cell::Syntax::Json, self.options) {
            self.json.extend_from_slice(b"null");
            return Ok(());
        }
        let ty = if let Some(Kind::Leaf(ty)) = kind { Some(ty) } else { None };
        let converted = match (encoding, node.zip(ty)) {
            (Some(Encoding::Plain(_)), _) => Ok(None),
            (Some(encoding), _) => values::convert(encoding, ty, cell, text),
            (None, Some((node, ty))) if self.is_debezium => {
                values::encoding_for_column(&node.path, ty, cell, text, self.options).and_then(
                    |encoding| {
                        encoding.map_or(Ok(None), |encoding| {
                            values::convert(&encoding, Some(ty), cell, text)
                        })
                    },
                )
            }
            (None, _) => Ok(None),
        };
        let converted = converted
            .map_err(|fault| node.iter().fold(fault, |fault, node| fault.in_column(&node.path)))?;
        self.json.extend_from_slice(match &converted {
            Some(json) => json.as_bytes(),
            None => &text[start..lexer.at],
        });
        Ok(())
    }

    /// Writes an object or an array item by item, if its encoding or its column is nested. Returns
    /// whether the value was written.
    fn write_nested(
        &mut self,
        lexer: &mut Lexer<'_>,
        encoding: Option<&Encoding>,
        kind: Option<&Kind>,
    ) -> Result<bool, Fault> {
        let inner = |at: usize| {
            let encoding = match encoding {
                Some(Encoding::Array(item)) => Some(&**item),
                Some(Encoding::Map(pair)) => pair.get(at),
                _ => None,
            };
            let node = match kind {
                Some(Kind::List(nodes) | Kind::Map(nodes)) => nodes.get(at),
                _ => None,
            };
            (encoding, node)
        };
        let (key, key_node) = inner(0);
        let (value, value_node) = inner(1);
        match (lexer.peek(), encoding, kind) {
            (b'{', Some(Encoding::Struct(_)), _) | (b'{', None, Some(Kind::Struct(_))) => {
                let members =
                    if let Some(Kind::Struct(members)) = kind { Some(members) } else { None };
                self.write_object(lexer, encoding, members, false)?;
            }
            (b'[', Some(Encoding::Array(_)), _) | (b'[', None, Some(Kind::List(_))) => {
                self.json.push(b'[');
                lexer.items(b']', |lexer| {
                    self.write_value(lexer, key, key_node).map(|()| self.json.push(b','))
                })?;
                self.close(b']');
            }
            (first, Some(Encoding::Map(_)), _) | (first, None, Some(Kind::Map(_))) => {
                let is_paired = first == b'[';
                let expect = |lexer: &mut Lexer<'_>, byte: u8| match !is_paired || lexer.eat(byte) {
                    true => Ok(()),
                    false => Err(lexer.unexpected("a pair of a key and a value")),
                };
                self.json.push(b'{');
                lexer.items(if is_paired { b']' } else { b'}' }, |lexer| {
                    expect(lexer, b'[')?;
                    let start = self.json.len();
                    self.write_value(lexer, key, key_node)?;
                    if self.json[start] != b'"' {
                        self.json.insert(start, b'"');
                        self.json.push(b'"');
                    }
                    lexer.eat(b':');
                    expect(lexer, b',').map(|()| self.json.push(b':'))?;
                    self.write_value(lexer, value, value_node)?;
                    expect(lexer, b']').map(|()| self.json.push(b','))
                })?;
                self.close(b'}');
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// Fills `parts` with the columns of `key` that have a value in the object at `at`.
pub(super) fn find_key(
    text: &[u8],
    at: usize,
    key: &Members,
    parts: &mut Vec<Option<KeyPart>>,
) -> Result<(), Fault> {
    parts.clear();
    parts.resize(key.nodes.len(), None);
    let mut lexer = Lexer { text, at: at + 1 };
    while parts.iter().any(Option::is_none) && lexer.peek() == b'"' {
        let name = lexer.key()?;
        let column = key.find(&String::from_utf8_lossy(&name.text(text, Syntax::Json)?), true);
        lexer.peek();
        let start = lexer.at;
        let is_null = lexer.value(0)?.form() == Form::Null;
        if let Some(column) = column.filter(|_| !is_null) {
            parts[column] = Some(KeyPart { name, value: start..lexer.at });
        }
        lexer.eat(b',');
    }
    Ok(())
}
