//! `calve inspect TABLE file`: one file's history, deletes and row groups.

use calve_core::Result;
use calve_table::inspect::{self, Contents, FileHistory, FileInfo, RowGroupInfo, format_partition};
use calve_table::{At, Table};

use crate::output::{ListFormat, write_list};
use crate::{Failure, spelling};

#[derive(serde::Serialize)]
struct Details {
    #[serde(flatten)]
    history: FileHistory,
    /// It is `None` once no kept snapshot has the file.
    file: Option<FileInfo>,
    /// The deletes that apply to it, or the data files that it applies to.
    related: Vec<String>,
    row_groups: Vec<RowGroupInfo>,
}

async fn details(table: &Table, at: At, path: &str) -> Result<Details> {
    let history = inspect::file_history(table, path).await?;
    let mut details = Details { history, file: None, related: Vec::new(), row_groups: Vec::new() };
    let at = match (at, details.history.last_in) {
        (At::Current, Some(id)) => At::Snapshot(id.0),
        (At::Current, None) => return Ok(details),
        (at, _) => at,
    };
    let contents = Contents::load(table, &at).await?;
    let number = contents.find(&details.history.file_path)?;
    let related = contents.related(number)?.into_iter().map(|n| Ok(contents.file(n)?.file_path));
    details.related = related.collect::<Result<_>>()?;
    details.file = Some(contents.file(number)?);
    details.row_groups = contents.row_groups(number).await.unwrap_or_else(|error| {
        tracing::warn!("could not read the footer: {}", error.spelled(spelling::as_flag));
        Vec::new()
    });
    Ok(details)
}

pub async fn print(format: ListFormat, table: &Table, at: At, path: &str) -> Result<(), Failure> {
    let details = details(table, at, path).await?;
    let checked = crate::commands::check_damage(&details.history.damage);
    write(format, details).and(checked)
}

fn write(format: ListFormat, details: Details) -> Result<(), Failure> {
    if format == ListFormat::Json {
        return write_list(format, &[details], [], |_| []);
    }
    let Details { history, file, related, row_groups } = details;
    let mut facts = vec![("path".to_owned(), history.file_path)];
    let mut say = |name: &str, value: String| facts.push((name.to_owned(), value));
    history.added_by.into_iter().for_each(|id| say("added by", id.to_string()));
    history.removed_by.into_iter().for_each(|id| say("removed by", id.to_string()));
    history.refs.into_iter().for_each(|name| say("live in", name));
    if let Some(file) = file {
        say("partition", format_partition(&file.partition));
        say("records", file.record_count.to_string());
        say("bytes", file.file_size_in_bytes.to_string());
        let is_data = file.content == calve_core::manifest::Content::Data;
        related
            .into_iter()
            .for_each(|path| say(if is_data { "deletes" } else { "applies to" }, path));
    }
    for (number, group) in row_groups.into_iter().enumerate() {
        say(&format!("row group {number}"), format!("{} rows", group.rows));
        for chunk in group.columns {
            let bounds =
                chunk.lower.zip(chunk.upper).map(|(low, high)| format!(", {low} to {high}"));
            let text = format!("{} bytes{}", chunk.size, bounds.unwrap_or_default());
            say(&format!("row group {number}, {}", chunk.name), text);
        }
    }
    write_list(format, &facts, ["name", "value"], |(name, value)| {
        [Some(name.clone()), Some(value.clone())]
    })
}
