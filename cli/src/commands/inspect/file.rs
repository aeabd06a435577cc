//! `calve inspect TABLE file`: one file's history, deletes and row groups.

use calve_core::Result;
use calve_table::inspect::{self, Contents, FileHistory, FileInfo, RowGroupInfo, format_partition};
use calve_table::{At, Table};

use crate::output::{ListFormat, write_list};
use crate::{Failure, spelling};

#[derive(serde::Serialize)]
struct FileDetails {
    #[serde(flatten)]
    history: FileHistory,
    /// `None` once no retained snapshot has the file.
    file: Option<FileInfo>,
    /// For a data file, the delete files that apply to it. For a delete file, the data files that
    /// it applies to.
    related: Vec<String>,
    row_groups: Vec<RowGroupInfo>,
}

async fn load_details(table: &Table, at: At, path: &str) -> Result<FileDetails> {
    let history = inspect::file_history(table, path).await?;
    let mut details =
        FileDetails { history, file: None, related: Vec::new(), row_groups: Vec::new() };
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
    let details = load_details(table, at, path).await?;
    let checked = crate::commands::check_damage(&details.history.damage);
    write_details(format, details).and(checked)
}

fn write_details(format: ListFormat, details: FileDetails) -> Result<(), Failure> {
    if format == ListFormat::Json {
        return write_list(format, &[details], [], |_| []);
    }
    let FileDetails { history, file, related, row_groups } = details;
    let mut facts = vec![("path".to_owned(), history.file_path)];
    let mut add = |name: &str, value: String| facts.push((name.to_owned(), value));
    history.added_by.into_iter().for_each(|id| add("added by", id.to_string()));
    history.removed_by.into_iter().for_each(|id| add("removed by", id.to_string()));
    history.refs.into_iter().for_each(|name| add("live in", name));
    if let Some(file) = file {
        add("partition", format_partition(&file.partition));
        add("records", file.record_count.to_string());
        add("bytes", file.file_size_in_bytes.to_string());
        let is_data = file.content == calve_core::manifest::Content::Data;
        related
            .into_iter()
            .for_each(|path| add(if is_data { "deletes" } else { "applies to" }, path));
    }
    for (number, group) in row_groups.into_iter().enumerate() {
        add(&format!("row group {number}"), format!("{} rows", group.rows));
        for chunk in group.columns {
            let bounds =
                chunk.lower.zip(chunk.upper).map(|(low, high)| format!(", {low} to {high}"));
            let text = format!("{} bytes{}", chunk.size, bounds.unwrap_or_default());
            add(&format!("row group {number}, {}", chunk.name), text);
        }
    }
    write_list(format, &facts, ["name", "value"], |(name, value)| {
        [Some(name.clone()), Some(value.clone())]
    })
}
