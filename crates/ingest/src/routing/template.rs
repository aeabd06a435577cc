//! A table's name with placeholders, and the rule by which a value from a record becomes a name.

use std::fmt::Write;

use calve_core::{Error, Result};
use calve_table::TableName;

/// What stands for every placeholder in the name of the job table.
const JOB_TABLE_WORD: &str = "calve_job";

/// The longest name that a Hive Metastore takes.
const MAX_LEVEL_LEN: usize = 128;

/// The names of a routed job's tables, such as `lake.{field:type}`.
///
/// The placeholders are `{topic}`, `{schema}`, `{table}`, `{type}`, `{field:NAME}` and `{header:NAME}`.
/// `{{` and `}}` are braces.
#[derive(Clone, Debug)]
pub struct TableTemplate {
    levels: Vec<Vec<Part>>,
    job_table: TableName,
}

#[derive(Clone, Debug)]
enum Part {
    Text(char),
    Value(Placeholder),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Placeholder {
    Topic,
    Schema,
    Table,
    Type,
    Field(String),
    Header(String),
}

impl std::fmt::Display for Placeholder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Topic => f.write_str("{topic}"),
            Self::Schema => f.write_str("{schema}"),
            Self::Table => f.write_str("{table}"),
            Self::Type => f.write_str("{type}"),
            Self::Field(name) => write!(f, "{{field:{name}}}"),
            Self::Header(name) => write!(f, "{{header:{name}}}"),
        }
    }
}

fn parse_parts(text: &str) -> Result<Vec<Part>> {
    let (mut parts, mut rest) = (Vec::new(), text.chars());
    while let Some(c) = rest.next() {
        if matches!(c, '{' | '}') && rest.as_str().starts_with(c) {
            rest.next();
        } else if c == '{' {
            let (inside, after) = rest.as_str().split_once('}').unwrap_or(("", ""));
            parts.push(Part::Value(match inside.split_once(':') {
                None if inside == "topic" => Placeholder::Topic,
                None if inside == "schema" => Placeholder::Schema,
                None if inside == "table" => Placeholder::Table,
                None if inside == "type" => Placeholder::Type,
                Some(("field", name)) if !name.is_empty() => Placeholder::Field(name.to_owned()),
                Some(("header", name)) if !name.is_empty() => Placeholder::Header(name.to_owned()),
                _ => {
                    return Err(Error::invalid(format!("{text:?} has a brace that starts no placeholder"))
                        .with_hint("Write {topic}, {schema}, {table}, {type}, {field:NAME} or {header:NAME}, or {{ for a brace."));
                }
            }));
            rest = after.chars();
            continue;
        }
        parts.push(Part::Text(c));
    }
    Ok(parts)
}

fn with_job_table_word(parts: &[Part]) -> String {
    let text = |part: &Part| match part {
        Part::Text(c) => c.to_string(),
        Part::Value(_) => JOB_TABLE_WORD.to_owned(),
    };
    parts.iter().map(text).collect()
}

fn is_value(part: &Part) -> bool {
    matches!(part, Part::Value(_))
}

impl TableTemplate {
    /// Parses a name in a catalog, whose levels have dots between them.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_parts(&parse_parts(text)?, '.')
    }

    /// Parses a path. Returns the folder that all the tables are in, and their names below it.
    pub fn parse_path(text: &str) -> Result<(String, Self)> {
        let parts = parse_parts(text.trim_end_matches('/'))?;
        let fixed = parts.iter().take_while(|part| !is_value(part)).count();
        let last_slash = parts[..fixed].iter().rposition(|part| matches!(part, Part::Text('/')));
        let (folder, name) = parts.split_at(last_slash.map_or(0, |at| at + 1));
        let folder = if folder.is_empty() { "./".to_owned() } else { with_job_table_word(folder) };
        Ok((folder, Self::from_parts(name, '/')?))
    }

    /// Returns `text` with its doubled braces made single and a word for each placeholder, which is
    /// how the job table is addressed. Also returns whether there was any placeholder.
    pub fn expand(text: &str) -> Result<(String, bool)> {
        parse_parts(text).map(|parts| (with_job_table_word(&parts), parts.iter().any(is_value)))
    }

    fn from_parts(parts: &[Part], separator: char) -> Result<Self> {
        if !parts.iter().any(is_value) {
            return Err(Error::invalid("the table's name has no placeholder"));
        }
        let levels = parts.split(|part| matches!(part, Part::Text(c) if *c == separator));
        let levels = Vec::from_iter(levels.map(<[Part]>::to_vec));
        let job_table = TableName::new(levels.iter().map(|level| with_job_table_word(level)))?;
        Ok(Self { levels, job_table })
    }

    /// The name of the job table, which has `calve_job` for every placeholder.
    pub fn job_table(&self) -> TableName {
        self.job_table.clone()
    }

    pub(super) fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.levels.iter().flatten().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Value(placeholder) => Some(placeholder),
        })
    }

    /// The names of the fields among the placeholders.
    pub(super) fn fields(&self) -> impl Iterator<Item = &str> {
        self.placeholders().filter_map(|placeholder| match placeholder {
            Placeholder::Field(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// The name for `values`, which has one for each placeholder.
    pub(super) fn name(&self, values: &[&str]) -> Result<TableName> {
        let mut values = values.iter();
        let mut level = |parts: &Vec<Part>| {
            let mut name = String::new();
            for part in parts {
                match part {
                    Part::Text(c) => name.push(*c),
                    Part::Value(placeholder) => {
                        let value = values.next().copied().unwrap_or_default();
                        push_value(&mut name, value).map_err(|why| {
                            let start = String::from_iter(value.chars().take(80));
                            Error::bad_input(format!("{placeholder} is {start:?}, which {why}"))
                        })?;
                    }
                }
            }
            Ok(name)
        };
        TableName::new(self.levels.iter().map(&mut level).collect::<Result<Vec<_>>>()?)
    }
}

/// Appends `value` in lower-case letters, digits and underscores.
fn push_value(name: &mut String, value: &str) -> Result<(), &'static str> {
    if !value.chars().any(char::is_alphanumeric) {
        return Err("has no letter or digit to name a table by");
    }
    if name.is_empty() && !value.starts_with(|c: char| c.is_alphanumeric() && !c.is_ascii_digit()) {
        name.push_str("t_");
    }
    for c in value.chars() {
        match c {
            _ if c.is_ascii_alphanumeric() => name.push(c.to_ascii_lowercase()),
            _ if c.is_alphanumeric() => _ = write!(name, "u{:04x}", u32::from(c)),
            _ => name.push('_'),
        }
        if name.len() > MAX_LEVEL_LEN {
            return Err("makes a name of more than 128 characters");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_one_plain_name() {
        let template = TableTemplate::parse("lake.{field:a.b}").unwrap();
        let name = |value: &str| template.name(&[value]).map(|name| name.to_string()).ok();
        for (value, expected) in [
            ("Order.Created-v2", "lake.order_created_v2"),
            ("../../etc", "lake.t_______etc"),
            ("2026", "lake.t_2026"),
            ("größe", "lake.gru00f6u00dfe"),
        ] {
            assert_eq!(name(value).as_deref(), Some(expected));
        }
        for unusable in ["", "..", " ", &"x".repeat(129)] {
            assert_eq!(name(unusable), None);
        }
    }

    #[test]
    fn a_path_splits_at_the_last_slash_before_a_placeholder() {
        let (folder, template) =
            TableTemplate::parse_path("s3://a{{b}}/raw_{schema}/{header:x/y}/").unwrap();
        assert_eq!(folder, "s3://a{b}/");
        assert_eq!(template.job_table().levels(), ["raw_calve_job", "calve_job"]);
        assert_eq!(template.name(&["1", "B"]).unwrap().levels(), ["raw_1", "b"]);
        for wrong in ["w/{topic", "w/{topics}", "w/{field:}", "w/{topic}/../x", "w/plain"] {
            assert!(TableTemplate::parse_path(wrong).is_err(), "{wrong}");
        }
    }
}
