//! Walks JSON by its Connect schema. A value that is not what its schema says stays untyped.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use calve_core::text::{parse_double, parse_float, parse_long, same_bytes};

use crate::cell::{Cell, Form, Syntax};
use crate::fault::Fault;
use crate::json::Lexer;
use crate::typed::{Codec, Datum, Kind, Record, TypeId, UNDECLARED, Value, Visit, WriterSchema};

/// What a type's [`Kind`] does not say.
#[derive(Debug, Default)]
pub(super) struct Details {
    /// The scale of a decimal.
    pub scale: i32,
    pub default: Option<String>,
}

/// The details of each type of a schema.
#[derive(Debug)]
pub(super) struct ConnectJson(pub Vec<Details>);

/// Calls `visit` with 0 and each key, and then 1 and its value, of the map in `text`. That is an
/// object, or else an array of pairs or of objects that have a `key` and a `value`.
pub(crate) fn for_each_entry(
    text: &[u8],
    mut visit: impl FnMut(usize, Cell) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut lexer = Lexer { text, at: 0 };
    if text.starts_with(b"{") {
        return lexer
            .items(b'}', |lexer| visit(0, lexer.key()?).and_then(|()| visit(1, lexer.value(0)?)));
    }
    lexer.items(b']', |lexer| {
        let mut pair = Vec::with_capacity(2);
        match lexer.peek() {
            b'[' => lexer.items(b']', |lexer| lexer.value(0).map(|cell| pair.push(cell)))?,
            b'{' => lexer.items(b'}', |lexer| {
                let at = if lexer.key()?.raw(text) == b"key" { 0 } else { pair.len() };
                lexer.value(0).map(|cell| pair.insert(at, cell))
            })?,
            _ => {}
        }
        let [key, value] = pair[..] else {
            return Err(lexer.unexpected("a pair of a key and a value"));
        };
        visit(0, key).and_then(|()| visit(1, value))
    })
}

impl ConnectJson {
    /// Visits the JSON at `cell` as the part `index` of a value.
    #[inline(always)]
    fn visit(
        &self,
        schema: &WriterSchema,
        ty: TypeId,
        text: &[u8],
        cell: Cell,
        index: usize,
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault> {
        let (raw, kind) = (cell.raw(text), schema.kind(ty));
        let datum = match (cell.form(), kind) {
            (Form::Null, _) => Some(Datum::Null),
            (Form::Quoted, Kind::String) => Some(Datum::Text(raw)),
            (
                Form::Bare,
                Kind::Int | Kind::Long | Kind::Date | Kind::Time(_) | Kind::Timestamp { .. },
            ) => crate::convert::fast_long(text, cell).or_else(|| parse_long(raw)).map(Datum::Int),
            (Form::Bare, Kind::Boolean) if matches!(raw, b"true" | b"false") => {
                Some(Datum::Boolean(raw == b"true"))
            }
            (_, Kind::Double) => crate::convert::fast_double(text, cell)
                .or_else(|| parse_double(raw))
                .map(Datum::Double),
            (_, Kind::Float) => parse_float(raw).map(Datum::Float),
            (Form::Bare, Kind::Record(_) | Kind::Map(..)) if raw.starts_with(b"{") => {
                Some(Datum::Nested(raw))
            }
            (Form::Bare, Kind::List(_) | Kind::Map(..)) if raw.starts_with(b"[") => {
                Some(Datum::Nested(raw))
            }
            (Form::Bare, _) => None,
            _ => return self.visit_string(schema, ty, text, cell, index, visit),
        };
        visit(
            index,
            &datum.map_or_else(|| Value::json(text, cell), |datum| schema.value(ty, datum)),
        )
    }

    fn visit_string(
        &self,
        schema: &WriterSchema,
        ty: TypeId,
        text: &[u8],
        cell: Cell,
        index: usize,
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault> {
        let plain = cell.text(text, Syntax::Json)?;
        let (mut short, long) = ([0; 48], std::cell::OnceCell::new());
        let datum = match schema.kind(ty) {
            Kind::String | Kind::Uuid | Kind::Date | Kind::Time(_) | Kind::Timestamp { .. } => {
                Datum::Text(&plain)
            }
            kind @ (Kind::Bytes | Kind::Decimal(_)) => {
                let bytes = match plain.len() <= short.len() {
                    true => BASE64.decode_slice(&plain, &mut short).ok().map(|len| &short[..len]),
                    false => {
                        BASE64.decode(&plain).ok().map(|bytes| &long.get_or_init(|| bytes)[..])
                    }
                };
                let is_bytes = matches!(kind, Kind::Bytes);
                match bytes {
                    Some(bytes) if is_bytes => Datum::Bytes(bytes),
                    Some(bytes) => Datum::Decimal(bytes, self.0[ty as usize].scale),
                    // The column refuses it, and can say which column it is.
                    None => Datum::Text(&plain),
                }
            }
            _ => return visit(index, &Value::json(text, cell)),
        };
        visit(index, &schema.value(ty, datum))
    }

    fn walk_record(
        &self,
        schema: &WriterSchema,
        record: &Record,
        text: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault> {
        let mut likely = 0;
        Lexer { text, at: 0 }.items(b'}', |lexer| {
            let key = lexer.key_inline()?;
            let name = match key.form() {
                Form::Quoted => key.raw(text).into(),
                _ => key.text(text, Syntax::Json)?,
            };
            let cell = lexer.value_inline(0)?;
            let is_named = |at: &usize| same_bytes(record.fields[*at].name.as_bytes(), &name);
            let Some(at) = (likely..record.fields.len()).chain(0..likely).find(is_named) else {
                return visit(
                    UNDECLARED,
                    &Value { datum: Datum::Text(&name), ..Value::json(text, cell) },
                );
            };
            likely = at + 1;
            self.visit(schema, record.fields[at].ty, text, cell, at, visit)
        })
    }
}

impl Codec for ConnectJson {
    /// `message` must be one valid value.
    fn read(
        &self,
        schema: &WriterSchema,
        ty: TypeId,
        message: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault> {
        let cell = match message {
            [b'{' | b'[', ..] => Cell::new(0, message.len(), Form::Bare),
            text => Lexer { text, at: 0 }.value(0)?,
        };
        self.visit(schema, ty, message, cell, 0, visit)
    }

    fn walk(
        &self,
        schema: &WriterSchema,
        ty: TypeId,
        text: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault> {
        match schema.kind(ty) {
            Kind::Record(record) => self.walk_record(schema, record, text, visit),
            Kind::List(item) => Lexer { text, at: 0 }
                .items(b']', |lexer| self.visit(schema, *item, text, lexer.value(0)?, 0, visit)),
            Kind::Map(key, value) => for_each_entry(text, |part, cell| {
                self.visit(schema, [*key, *value][part], text, cell, part, visit)
            }),
            _ => Ok(()),
        }
    }

    fn default_text(&self, ty: TypeId) -> Option<&[u8]> {
        self.0[ty as usize].default.as_deref().map(str::as_bytes)
    }
}
