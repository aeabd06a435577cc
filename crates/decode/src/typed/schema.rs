//! The types of a writer's schema and their values, whatever the format.

use std::borrow::Cow;
use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use calve_core::iceberg::spec::PrimitiveType;

use crate::cell::{Cell, Form, Syntax};
use crate::fault::Fault;

/// The index of a type in its schema.
pub(crate) type TypeId = u32;

/// The deepest that a value may nest.
pub(crate) const MAX_DEPTH: usize = 100;

/// The index of a field that a record holds and its schema lacks. Its value is its name or number.
pub(crate) const UNDECLARED: usize = usize::MAX;

pub(crate) fn too_deep() -> Fault {
    Fault::new(0, format!("the value nests deeper than the limit of {MAX_DEPTH} levels"))
}

/// What a type's values mean. A unit `n` stands for `10^n` nanoseconds.
#[derive(Clone, Debug)]
#[repr(u8)]
pub(crate) enum Kind {
    /// JSON that has no schema, or a type that is only ever null.
    Untyped,
    Boolean,
    Int,
    Long,
    UnsignedLong,
    Float,
    Double,
    String,
    Bytes,
    Fixed(usize),
    Uuid,
    /// The symbols, sorted by number.
    Enum(Vec<(i64, String)>),
    /// The type of a new column for the decimal.
    Decimal(PrimitiveType),
    Date,
    Time(u32),
    Timestamp {
        unit: u32,
        has_zone: bool,
    },
    Record(Record),
    /// Each branch that is not null, as a field.
    Union(Record),
    List(TypeId),
    Map(TypeId, TypeId),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub full_name: String,
    pub fields: Vec<Field>,
    /// If the fields `scale` and `value` make one decimal, the type of a new column for it.
    pub decimal: Option<PrimitiveType>,
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub name: String,
    pub ty: TypeId,
    /// The number by which Protobuf knows the field.
    pub number: Option<u32>,
}

impl Kind {
    /// A decimal whose precision, if it is not known, is taken to be the most that Iceberg has.
    pub fn decimal(precision: Option<i32>, scale: i32) -> Self {
        let (whole, scale) = (precision.unwrap_or(38).saturating_sub(scale).max(0), scale.max(0));
        Self::Decimal(match whole.saturating_add(scale) {
            digits @ 1..=38 => {
                PrimitiveType::Decimal { precision: digits as u32, scale: scale as u32 }
            }
            _ => PrimitiveType::String,
        })
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Record(_) | Self::List(_) | Self::Map(..))
    }
}

impl Record {
    pub fn short_name(&self) -> &str {
        self.full_name.rsplit('.').next().unwrap_or_default()
    }
}

impl Field {
    pub fn new(name: impl Into<String>, ty: TypeId) -> Self {
        Self { name: name.into(), ty, number: None }
    }
}

/// A value as its format holds it. Its [`Kind`] says what it means.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Datum<'a> {
    Null,
    Boolean(bool),
    /// An integer, the number of an enum's symbol, or a count of days or of units of time.
    Int(i64),
    Unsigned(u64),
    Float(f32),
    Double(f64),
    /// It is not yet known to be UTF-8.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// A big-endian two's complement number, and its scale.
    Decimal(&'a [u8], i32),
    /// Seconds since the epoch, and nanoseconds.
    Instant(i64, u32),
    /// A record, a list or a map, for the schema's codec to walk.
    Nested(&'a [u8]),
    /// Valid JSON that has no type. A string is without its quotes.
    Json(&'a [u8], Form),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Value<'a> {
    pub schema: &'a WriterSchema,
    pub ty: TypeId,
    /// The union that the value is a branch of, unless the only other branch is null.
    pub union: Option<TypeId>,
    pub datum: Datum<'a>,
}

/// Takes each part of a nested value. The index is that of a record's field, or else 0 for a list's
/// item or a map's key, and 1 for a map's value.
pub(crate) type Visit<'v> = dyn FnMut(usize, &Value<'_>) -> Result<(), Fault> + 'v;

/// Reads the bytes of one format. Its faults have no offset yet.
pub(crate) trait Codec: Debug + Send + Sync {
    /// Visits the value of type `ty` that all of `message` holds.
    fn read(
        &self,
        schema: &WriterSchema,
        ty: TypeId,
        message: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault>;

    /// Visits the parts of a [`Datum::Nested`], and each field at most once.
    fn walk(
        &self,
        schema: &WriterSchema,
        ty: TypeId,
        bytes: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), Fault>;

    /// Whether the number of an enum's symbol, or the count of a time, is itself a value of type `ty`.
    fn is_number(&self, _ty: TypeId) -> bool {
        true
    }

    /// The text of the value that the source gives a column of type `ty` by default, if it is known.
    fn default_text(&self, _ty: TypeId) -> Option<&[u8]> {
        None
    }
}

/// The schema that some messages were written with.
#[derive(Debug)]
pub(crate) struct WriterSchema {
    /// No other schema has it.
    pub id: u64,
    pub types: Vec<Kind>,
    pub codec: Box<dyn Codec>,
    /// Whether Kafka Connect wrote the values, so that a string may be binary in hexadecimal.
    pub is_connect: bool,
}

impl WriterSchema {
    pub fn new(types: Vec<Kind>, codec: Box<dyn Codec>, is_connect: bool) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: LAST_ID.fetch_add(1, Ordering::Relaxed), types, codec, is_connect }
    }

    #[inline]
    pub fn kind(&self, ty: TypeId) -> &Kind {
        &self.types[ty as usize]
    }

    #[inline]
    pub fn value<'a>(&'a self, ty: TypeId, datum: Datum<'a>) -> Value<'a> {
        Value { schema: self, ty, union: None, datum }
    }
}

/// The type of a message: a schema, and the type in it that the whole message has.
#[derive(Clone, Debug)]
pub struct MessageType {
    pub(crate) schema: Arc<WriterSchema>,
    pub(crate) root: TypeId,
    /// For JSON, the title of its JSON Schema.
    pub(crate) json_title: Option<Arc<str>>,
}

impl MessageType {
    /// Whether messages of this type are JSON.
    pub fn is_json(&self) -> bool {
        self.json_title.is_some()
    }

    pub(crate) fn read(&self, message: &[u8], visit: &mut Visit<'_>) -> Result<(), Fault> {
        self.schema.codec.read(&self.schema, self.root, message, visit)
    }

    /// The full name of the record that `message` holds. In a union that depends on the message.
    pub(crate) fn record_name(&self, message: &[u8]) -> Option<&str> {
        if let Some(title) = &self.json_title {
            return Some(&**title).filter(|title| !title.is_empty());
        }
        let mut ty = self.root;
        self.read(message, &mut |_, value| {
            ty = value.ty;
            Ok(())
        })
        .ok()?;
        self.schema.value(ty, Datum::Null).record().map(|record| record.full_name.as_str())
    }
}

impl<'a> Value<'a> {
    /// The JSON at `cell`, with no type.
    #[inline]
    pub fn json(text: &'a [u8], cell: Cell) -> Self {
        static NO_SCHEMA: LazyLock<WriterSchema> = LazyLock::new(crate::connect::no_schema);
        NO_SCHEMA.value(0, Datum::json(text, cell))
    }

    #[inline]
    pub fn kind(&self) -> &'a Kind {
        self.schema.kind(self.ty)
    }

    #[inline]
    pub fn record(&self) -> Option<&'a Record> {
        if let Kind::Record(record) = self.kind() { Some(record) } else { None }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self.datum, Datum::Null)
    }

    /// Whether the value is a record, or a JSON object.
    pub fn is_object(&self) -> bool {
        match self.datum {
            Datum::Nested(_) => self.record().is_some(),
            other => matches!(other, Datum::Json([b'{', ..], Form::Bare)),
        }
    }

    /// Visits the parts of a nested value that has a type.
    #[inline]
    pub fn walk(&self, visit: &mut Visit<'_>) -> Result<(), Fault> {
        let Datum::Nested(bytes) = self.datum else { return Ok(()) };
        self.schema.codec.walk(self.schema, self.ty, bytes, visit)
    }

    /// Visits the fields of a record or a JSON object, by name.
    #[inline]
    pub fn for_each_named(
        &self,
        mut visit: impl FnMut(&[u8], &Value<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        match (self.datum, self.record()) {
            (Datum::Json(text @ [b'{', ..], Form::Bare), _) => crate::json::Lexer { text, at: 0 }
                .items(b'}', |lexer| {
                    let name = lexer.key()?.text(text, Syntax::Json)?;
                    visit(&name, &Value::json(text, lexer.value(0)?))
                }),
            (_, Some(record)) => self.walk(&mut |index, value| match record.fields.get(index) {
                Some(field) => visit(field.name.as_bytes(), value),
                None => Ok(()),
            }),
            _ => Ok(()),
        }
    }

    /// The bytes of a string, or the spelling of any other JSON value.
    #[inline]
    pub fn text(&self) -> Option<Cow<'a, [u8]>> {
        match self.datum {
            Datum::Text(text) => Some(text.into()),
            Datum::Json(raw, form) => Cell::new(0, raw.len(), form).text(raw, Syntax::Json).ok(),
            _ => None,
        }
    }

    /// The value as an integer, if it is one.
    #[inline]
    pub fn int(&self) -> Option<i64> {
        match self.datum {
            Datum::Int(number) => Some(number),
            Datum::Json(raw, Form::Bare) => calve_core::text::parse_long(raw),
            _ => None,
        }
    }
}

impl<'a> Datum<'a> {
    #[inline]
    pub fn json(text: &'a [u8], cell: Cell) -> Self {
        match cell.form() {
            Form::Null => Self::Null,
            form => Self::Json(cell.raw(text), form),
        }
    }
}
