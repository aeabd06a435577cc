//! Thrift's binary protocol, as untyped values.
//!
//! A commit reads a table's record and writes it back. Untyped values keep the fields of every
//! version of the metastore, whereas generated code would drop the fields that it does not know.

use std::collections::BTreeMap;
use std::io::{Error, ErrorKind, Result};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const TEXT: u8 = 11;
const STRUCT: u8 = 12;
const MAP: u8 = 13;
const SET: u8 = 14;
const LIST: u8 = 15;

const VERSION: u32 = 0x8001_0000;
const CALL: u32 = 1;
const REPLY: u32 = 2;
const EXCEPTION: u32 = 3;

const MAX_DEPTH: usize = 32;

/// A struct's fields, by id.
#[derive(Clone, Default)]
pub(super) struct Record(pub BTreeMap<i16, Value>);

#[derive(Clone)]
pub(super) enum Value {
    /// A boolean, a number or a UUID: its type and its bytes.
    Fixed(u8, Vec<u8>),
    Text(Vec<u8>),
    Record(Record),
    /// A list, a set or a map: its type, the types of its items, and the items. A map's keys and
    /// values alternate.
    Many(u8, Vec<u8>, Vec<Value>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Fixed(2, vec![value.into()])
    }
}

impl From<i32> for Value {
    fn from(value: i32) -> Self {
        Self::Fixed(8, value.to_be_bytes().into())
    }
}

impl From<Record> for Value {
    fn from(record: Record) -> Self {
        Self::Record(record)
    }
}

impl From<Vec<Record>> for Value {
    fn from(records: Vec<Record>) -> Self {
        Self::Many(LIST, vec![STRUCT], records.into_iter().map(Self::Record).collect())
    }
}

impl From<&[String]> for Value {
    fn from(texts: &[String]) -> Self {
        Self::Many(LIST, vec![TEXT], texts.iter().map(|text| text.as_str().into()).collect())
    }
}

impl From<&BTreeMap<String, String>> for Value {
    fn from(map: &BTreeMap<String, String>) -> Self {
        Self::Many(
            MAP,
            vec![TEXT, TEXT],
            map.iter()
                .flat_map(|(key, value)| [key, value])
                .map(|text| text.as_str().into())
                .collect(),
        )
    }
}

impl Value {
    fn ty(&self) -> u8 {
        match self {
            Self::Fixed(ty, _) | Self::Many(ty, ..) => *ty,
            Self::Text(_) => TEXT,
            Self::Record(_) => STRUCT,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Fixed(_, bytes) => out.extend(bytes),
            Self::Text(bytes) => out.extend((bytes.len() as u32).to_be_bytes().iter().chain(bytes)),
            Self::Record(record) => {
                for (id, value) in &record.0 {
                    out.extend([value.ty()].into_iter().chain(id.to_be_bytes()));
                    value.write(out);
                }
                out.push(0);
            }
            Self::Many(_, types, items) => {
                out.extend(types.iter().chain(&((items.len() / types.len()) as u32).to_be_bytes()));
                items.iter().for_each(|item| item.write(out));
            }
        }
    }

    pub fn text(&self) -> String {
        if let Self::Text(bytes) = self {
            String::from_utf8_lossy(bytes).into_owned()
        } else {
            String::new()
        }
    }

    pub fn record(&self) -> Record {
        if let Self::Record(record) = self { record.clone() } else { Record::default() }
    }
}

/// A field that is missing, or of another type, reads as empty.
impl Record {
    pub fn with(mut self, id: i16, value: impl Into<Value>) -> Self {
        self.0.insert(id, value.into());
        self
    }

    pub fn of(id: i16, value: impl Into<Value>) -> Self {
        Self::default().with(id, value)
    }

    pub fn text(&self, id: i16) -> String {
        self.0.get(&id).map(Value::text).unwrap_or_default()
    }

    pub fn record(&self, id: i16) -> Self {
        self.0.get(&id).map(Value::record).unwrap_or_default()
    }

    pub fn items(&self, id: i16) -> &[Value] {
        if let Some(Value::Many(_, _, items)) = self.0.get(&id) { items } else { &[] }
    }

    pub fn map(&self, id: i16) -> BTreeMap<String, String> {
        self.items(id).chunks_exact(2).map(|pair| (pair[0].text(), pair[1].text())).collect()
    }

    pub fn is(&self, id: i16, number: i32) -> bool {
        matches!(self.0.get(&id), Some(Value::Fixed(_, bytes)) if *bytes == number.to_be_bytes())
    }
}

fn protocol_error() -> Error {
    Error::new(ErrorKind::InvalidData, "its answer is not in Thrift's binary protocol")
}

async fn bytes(from: &mut (impl AsyncRead + Unpin), len: u32) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = from.take(len.into()).read_to_end(&mut bytes).await?;
    if read == len as usize { Ok(bytes) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

fn read<R>(from: &mut R, ty: u8, depth: usize) -> BoxFuture<'_, Result<Value>>
where
    R: AsyncRead + Send + Unpin,
{
    async move {
        let width = match ty {
            _ if depth > MAX_DEPTH => return Err(protocol_error()),
            2 | 3 => 1,
            6 => 2,
            8 => 4,
            4 | 10 => 8,
            16 => 16,
            TEXT => {
                let len = from.read_u32().await?;
                return bytes(from, len).await.map(Value::Text);
            }
            STRUCT => {
                let mut record = Record::default();
                while let field @ 1.. = from.read_u8().await? {
                    record.0.insert(from.read_i16().await?, read(from, field, depth + 1).await?);
                }
                return Ok(record.into());
            }
            MAP | SET | LIST => {
                let types = bytes(from, 1 + u32::from(ty == MAP)).await?;
                let mut items = Vec::new();
                for _ in 0..from.read_u32().await? {
                    for item in &types {
                        items.push(read(from, *item, depth + 1).await?);
                    }
                }
                return Ok(Value::Many(ty, types, items));
            }
            _ => return Err(protocol_error()),
        };
        Ok(Value::Fixed(ty, bytes(from, width).await?))
    }
    .boxed()
}

/// Calls `method`. In the answer, field 0 is the result, and any other field is a declared
/// exception. A failure of the server itself is returned as field -1.
pub(super) async fn call(
    connection: &mut (impl AsyncRead + AsyncWrite + Send + Unpin),
    method: &str,
    arguments: Record,
) -> Result<Record> {
    let mut message = Vec::from((VERSION | CALL).to_be_bytes());
    [method.into(), 0.into(), Value::from(arguments)]
        .iter()
        .for_each(|part| part.write(&mut message));
    connection.write_all(&message).await?;
    let kind = connection.read_u32().await? ^ VERSION;
    if !matches!(kind, REPLY | EXCEPTION) {
        return Err(protocol_error());
    }
    read(connection, TEXT, 0).await?;
    connection.read_u32().await?;
    let answer = read(connection, STRUCT, 0).await?;
    Ok(if kind == REPLY { answer.record() } else { Record::of(-1, answer) })
}
