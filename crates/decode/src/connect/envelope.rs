//! The envelope of `schema` and `payload`, in which the JSON converter sends a schema with each record.
//!
//! The schema is most of the bytes, so one that has been seen before is only compared.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use memchr::memmem;

use crate::fault::Fault;
use crate::json::Lexer;
use crate::typed::MessageType;

/// The most bytes of schemas that a thread remembers.
const MAX_CACHED_BYTES: usize = 4 << 20;

type Entry = Rc<(Box<[u8]>, MessageType)>;

thread_local! {
    /// The schemas of other messages and of Debezium's, by the hash of their text, and their size.
    static SCHEMAS: RefCell<([HashMap<u64, Entry>; 2], usize)> = RefCell::default();
}

/// Reads the schemas of one chunk.
pub(crate) struct SchemaCache {
    is_debezium: bool,
    /// The last two schemas, since those of keys and of values take turns.
    recent: [Option<Entry>; 2],
}

impl SchemaCache {
    pub fn new(is_debezium: bool) -> Self {
        Self { is_debezium, recent: [None, None] }
    }

    /// Reads the schema object that `lexer` is at.
    pub fn read(&mut self, lexer: &mut Lexer<'_>) -> Result<Entry, Fault> {
        let rest = &lexer.text[lexer.at..];
        let entry = match self.recent.iter().flatten().find(|entry| rest.starts_with(&entry.0)) {
            Some(entry) => entry.clone(),
            None => {
                let entry = self.look_up(Lexer { text: lexer.text, at: lexer.at })?;
                self.recent = [Some(entry.clone()), self.recent[0].take()];
                entry
            }
        };
        lexer.at += entry.0.len();
        Ok(entry)
    }

    fn look_up(&self, mut lexer: Lexer<'_>) -> Result<Entry, Fault> {
        let (start, which) = (lexer.at, usize::from(self.is_debezium));
        let text = lexer.value(0)?.raw(lexer.text);
        SCHEMAS.with_borrow_mut(|(all, size)| {
            let hash = std::hash::BuildHasher::hash_one(all[which].hasher(), text);
            if let Some(entry) = all[which].get(&hash).filter(|entry| *entry.0 == *text) {
                return Ok(entry.clone());
            }
            let parsed = MessageType::connect(text, self.is_debezium)
                .map_err(|it| Fault::from_error(start, it))?;
            *size += text.len();
            if *size > MAX_CACHED_BYTES {
                all.iter_mut().for_each(HashMap::clear);
                *size = text.len();
            }
            let entry = Rc::new((text.into(), parsed));
            all[which].insert(hash, entry.clone());
            Ok(entry)
        })
    }
}

impl MessageType {
    /// If the change event `message` starts with its envelope's schema, returns all up to the comma
    /// after that, and the type of the payload.
    pub fn of_envelope(message: &[u8]) -> Option<(&[u8], Self)> {
        let start = b"{\"schema\":";
        message.strip_prefix(start)?.strip_prefix(b"{")?;
        let mut lexer = Lexer { text: message, at: start.len() };
        let ty = SchemaCache::new(true).read(&mut lexer).ok()?.1.clone();
        let start = message
            .get(..=lexer.at)
            .filter(|it| it.ends_with(b",") && str::from_utf8(it).is_ok())?;
        Some((start, Self { json_title: Some("".into()), ..ty }))
    }
}

/// Whether some record in `text` may be in an envelope.
pub(crate) fn has_envelope(text: &[u8]) -> bool {
    [&b"\"struct\""[..], b"\"payload\"", b"\"schema\""]
        .iter()
        .all(|word| memmem::find(text, word).is_some())
}

/// Reads the JSON value that `lexer` is at. If it is an envelope, returns its schema, unless that is
/// null, and its payload.
pub(crate) fn read_envelope<'a>(
    lexer: &mut Lexer<'a>,
    schemas: &mut SchemaCache,
) -> Result<Option<(Option<Entry>, crate::cell::Cell)>, Fault> {
    if lexer.peek() != b'{' {
        return lexer.value(0).map(|_| None);
    }
    let (mut schema, mut payload, mut has_others) = (None, None, false);
    lexer.items(b'}', |lexer| {
        match (lexer.key()?.raw(lexer.text), lexer.peek()) {
            (b"schema", b'{') if let Ok(entry) = schemas.read(lexer) => schema = Some(Some(entry)),
            (b"schema", b'n') => schema = Some(lexer.value(1).map(|_| None)?),
            (b"payload", _) => payload = Some(lexer.value(1)?),
            _ => has_others = lexer.value(1).map(|_| true)?,
        }
        Ok(())
    })?;
    Ok(schema.zip(payload).filter(|_| !has_others))
}
