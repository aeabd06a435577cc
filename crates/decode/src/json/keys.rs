//! Reads the keys of records that have no schema, by expecting the key that came next before.

use calve_core::text::same_bytes;

use super::Lexer;
use crate::cell::Cell;
use crate::fault::Fault;

/// Objects whose keys are data have more than this, and gain nothing.
const MAX_KEYS: usize = 1024;

struct Key<'a> {
    /// The key with its quotes and its colon.
    json: &'a [u8],
    /// Where the key was first seen.
    cell: Cell,
    /// The index of the key that last followed this one.
    next: usize,
}

/// The keys that have been seen in one text.
#[derive(Default)]
pub(crate) struct KnownKeys<'a> {
    keys: Vec<Key<'a>>,
    indexes: foldhash::HashMap<&'a [u8], usize>,
    last: usize,
}

impl<'a> KnownKeys<'a> {
    /// As [`Lexer::key`], but the cell may be that of an earlier key with the same text.
    #[inline]
    pub fn read(&mut self, lexer: &mut Lexer<'a>) -> Result<Cell, Fault> {
        lexer.peek();
        if let Some(last) = self.keys.get(self.last)
            && let key = &self.keys[last.next]
            && lexer.text[lexer.at..]
                .get(..key.json.len())
                .is_some_and(|it| same_bytes(it, key.json))
        {
            lexer.at += key.json.len();
            self.last = last.next;
            return Ok(key.cell);
        }
        self.learn(lexer)
    }

    fn learn(&mut self, lexer: &mut Lexer<'a>) -> Result<Cell, Fault> {
        let (start, cell) = (lexer.at, lexer.key()?);
        if self.keys.len() < MAX_KEYS {
            let json = &lexer.text[start..lexer.at];
            let index = *self.indexes.entry(json).or_insert(self.keys.len());
            if index == self.keys.len() {
                self.keys.push(Key { json, cell, next: 0 });
            }
            self.keys[std::mem::replace(&mut self.last, index)].next = index;
        }
        Ok(cell)
    }
}
