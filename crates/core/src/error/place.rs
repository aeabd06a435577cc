//! Where an error lies.

use super::{Message, Setting};

/// One part of an error's place. An error may have several, such as a line and a column.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorPlace {
    /// A file, a table, a property or anything else that has a name.
    Named(String),
    /// A line of a text input.
    Line {
        /// The input's name, such as a file's path.
        input: String,
        /// The line's number, from 1.
        line: u64,
    },
    /// Rows of a typed input, numbered from 1.
    Rows {
        /// The input's name.
        input: String,
        /// The number of the first row.
        first: u64,
        /// The number of the last row.
        last: u64,
    },
    /// A message of a partitioned log, such as Kafka.
    Offset {
        /// The topic.
        topic: String,
        /// The partition's number.
        partition: i32,
        /// The message's offset.
        offset: i64,
    },
    /// A column of a record or a table.
    Column(String),
    /// The value that a user gave for a setting.
    Setting(Setting),
    /// A point in the text of a SQL script.
    Statement {
        /// The line's number, from 1.
        line: u64,
        /// The character's number in the line, from 1.
        column: u64,
    },
}

impl ErrorPlace {
    pub(super) fn to_message(&self) -> Message {
        Message::from(match self {
            Self::Setting(setting) => return (*setting).into(),
            Self::Named(name) => name.clone(),
            Self::Line { input, line } => format!("{input} line {line}"),
            Self::Rows { input, first, last } if first == last => format!("{input} row {first}"),
            Self::Rows { input, first, last } => format!("{input} rows {first} to {last}"),
            Self::Offset { topic, partition, offset } => {
                format!("topic {topic} partition {partition} offset {offset}")
            }
            Self::Column(name) => format!("column {name:?}"),
            Self::Statement { line, column } => format!("line {line}, column {column}"),
        })
    }
}

impl From<Setting> for ErrorPlace {
    fn from(setting: Setting) -> Self {
        Self::Setting(setting)
    }
}
