//! Folders named `NAME=VALUE`, in which Hive and Spark keep a column that their files leave out.
//!
//! Values are not read from paths, so such a column must never turn null without a word.

use calve_core::iceberg::spec::Schema;
use calve_core::schema::find_field;
use calve_core::{Error, Result};

use crate::{Ingest, Source};

/// The name and the value of each such folder in `path`, unless `--set` gives that column.
fn folders<'a>(job: &'a Ingest, path: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let set = job.options.constants.iter().map(|(name, _)| name.as_str());
    let folders = path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
    folders.filter(move |(name, _)| find_field(set.clone(), name).is_none())
}

/// What to tell a user whose schema is inferred from files in such folders.
pub(crate) fn note(job: &Ingest) -> Option<String> {
    let mut files = job.sources.iter().flat_map(|source| match source {
        Source::Watch(pattern) => Source::expand(&[pattern]).unwrap_or_default(),
        Source::File(_) | Source::Object(_) => vec![source.clone()],
        _ => Vec::new(),
    });
    files.find_map(|file| {
        let path = file.to_string();
        let (name, value) = folders(job, &path).next()?;
        Some(format!(
            "folder names such as {name}={value} are not read as columns; --set gives a column a value"
        ))
    })
}

/// Fails if a folder in `path` has a value for a column of `schema` that is not among those that
/// the file has `filled`.
pub(crate) fn check(
    job: &Ingest,
    schema: Option<&Schema>,
    path: &str,
    filled: impl Fn() -> Result<Vec<String>>,
) -> Result<()> {
    let Some(schema) = schema else { return Ok(()) };
    let (fields, names) = (schema.as_struct().fields(), &job.options.column_names);
    let column = |name: &str| names.position(fields, name);
    let is_set = |at| job.options.constants.iter().any(|(name, _)| column(name) == at);
    let has = |name: &str| column(name).is_some() && !is_set(column(name));
    let is_null = |value| matches!(value, "" | "null" | "NULL" | "__HIVE_DEFAULT_PARTITION__");
    let mut named =
        folders(job, path).filter(|(name, value)| has(name) && !is_null(*value)).peekable();
    let filled = if named.peek().is_some() { filled()? } else { Vec::new() };
    // A file with no good record has a fault of its own to report.
    if filled.is_empty() {
        return Ok(());
    }
    match named.find(|(name, _)| filled.iter().all(|own| column(own) != column(name))) {
        Some((name, value)) => Err(Error::bad_input(format!(
            "the file has no value for column {name:?}, and folder names are not read as columns"
        ))
        .with_hint(format!("Load each such folder by itself, as with --set {name}={value}."))
        .at(path)),
        None => Ok(()),
    }
}
