//! Folders named `NAME=VALUE`, in which Hive and Spark keep a column that their files leave out.
//!
//! Values are not read from paths, so such a column must never turn null without a word.

use calve_core::schema::find_field;
use calve_core::{Error, Message, Result, Setting, message};
use calve_decode::Options;

use crate::source::ReadRequest;

/// The name and the value of each such folder in `path`, unless the column is a constant.
fn path_columns<'a>(
    options: &'a Options,
    path: &'a str,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let constants = options.constants.iter().map(|(name, _)| name.as_str());
    let folders = path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
    folders.filter(move |(name, _)| find_field(constants.clone(), name).is_none())
}

/// What to tell a user whose schema is inferred from `paths`, if any is in such a folder.
pub(crate) fn path_columns_note(options: &Options, paths: &[String]) -> Option<Message> {
    let (name, value) = paths.iter().find_map(|path| path_columns(options, path).next())?;
    let fact = format!("folder names such as {name}={value} are not read as columns; ");
    Some(message![fact, Setting::Constant, " gives a column a value"])
}

/// Fails if a folder in `path` has a value for a column that the table has and the file does not
/// fill. `filled_columns` returns the names of the columns that the file fills.
pub(super) fn check(
    request: &ReadRequest,
    path: &str,
    filled_columns: impl Fn() -> Result<Vec<String>>,
) -> Result<()> {
    let ReadRequest { schema: Some(schema), options, .. } = request else { return Ok(()) };
    let column = |name: &str| options.column_names.position(schema.as_struct().fields(), name);
    let is_constant = |index| options.constants.iter().any(|(name, _)| column(name) == index);
    let is_wanted = |name: &str| column(name).is_some() && !is_constant(column(name));
    let is_null = |value| matches!(value, "" | "null" | "NULL" | "__HIVE_DEFAULT_PARTITION__");
    let in_path = path_columns(options, path);
    let mut in_path =
        in_path.filter(|(name, value)| is_wanted(name) && !is_null(*value)).peekable();
    let filled = if in_path.peek().is_some() { filled_columns()? } else { Vec::new() };
    // A file with no good record has an error of its own to report.
    if filled.is_empty() {
        return Ok(());
    }
    let is_missing = |name: &str| filled.iter().all(|filled| column(filled) != column(name));
    let Some((name, value)) = in_path.find(|(name, _)| is_missing(name)) else { return Ok(()) };
    let why = format!(
        "the file has no value for column {name:?}, and folder names are not read as columns"
    );
    let constant = Setting::Constant.to(format!("{name}={value}"));
    let advice = message!["Load each such folder by itself, as with ", constant, "."];
    Err(Error::bad_input(why).with_advice(advice).at(path))
}
