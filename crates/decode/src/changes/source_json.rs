//! Reads the `source` of JSON events. Most of its text is that of the event before, and is only compared.

use std::ops::Range;

use calve_core::text::same_bytes;

use super::Source;
use crate::fault::Fault;
use crate::json::Lexer;
use crate::typed::Value;

/// The fields that are alike in all the events of one table.
const STABLE: [&str; 6] = ["version", "connector", "name", "db", "schema", "table"];

/// The last `source` that was read in full.
#[derive(Default)]
pub(super) struct SourcePattern {
    /// Its text, without the values that change.
    text: Vec<u8>,
    /// For each of those values, its place in `text`, and that of its name.
    gaps: Vec<(usize, Range<usize>)>,
    stable: Source,
}

impl SourcePattern {
    /// Reads the object that `lexer` is at into `source`.
    #[inline]
    pub fn read(&mut self, lexer: &mut Lexer<'_>, source: &mut Source) -> Result<(), Fault> {
        let (text, start) = (lexer.text, lexer.at);
        if self.read_alike(lexer, source).is_some() {
            return Ok(());
        }
        lexer.at = start;
        let (mut copied, mut next) = (start, Self::default());
        source.clear();
        lexer.items(b'}', |lexer| {
            let (key, _, at) = (lexer.key()?, lexer.peek(), lexer.at);
            let (name, value) = (key.raw(text), Value::json(text, lexer.value(1)?));
            if STABLE.iter().any(|it| it.as_bytes() == name) {
                next.stable.set(name, &value)?;
            } else {
                let name_at = next.text.len() + key.start() - copied;
                next.text.extend_from_slice(&text[copied..at]);
                next.gaps.push((next.text.len(), name_at..name_at + name.len()));
                copied = lexer.at;
            }
            source.set(name, &value).map_err(|fault| fault.moved_to(start))
        })?;
        next.text.extend_from_slice(&text[copied..lexer.at]);
        *self = next;
        Ok(())
    }

    #[inline]
    fn read_alike(&self, lexer: &mut Lexer<'_>, source: &mut Source) -> Option<()> {
        let expect = |lexer: &mut Lexer<'_>, part: &[u8]| {
            let found = lexer.text.get(lexer.at..lexer.at + part.len())?;
            lexer.at += part.len();
            (same_bytes(found, part) && !part.is_empty()).then_some(())
        };
        source.names.clone_from(&self.stable.names);
        source.sends_whole_rows = self.stable.sends_whole_rows;
        let mut from = 0;
        for (at, name) in &self.gaps {
            expect(lexer, &self.text[std::mem::replace(&mut from, *at)..*at])?;
            let value = Value::json(lexer.text, lexer.value_inline(1).ok()?);
            source.set(&self.text[name.clone()], &value).ok()?;
        }
        expect(lexer, &self.text[from..])
    }
}
