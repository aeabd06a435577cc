//! Finds the local files that a user's paths, folders and globs stand for.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use calve_core::{Error, ErrorKind, Remedy, Result, message};
use calve_table::metadata_file::is_version_or_hint;
use glob::Pattern;

use super::InputFile;

const WILDCARDS: [char; 3] = ['*', '?', '['];

impl InputFile {
    /// The files that paths, folders, globs and `-` stand for, in order and each once. A folder or a
    /// glob leaves out hidden files, temporary files and Iceberg tables, and must have some file.
    pub fn expand(patterns: &[impl AsRef<str>]) -> Result<Vec<Self>> {
        Self::gather(patterns, false)
    }

    /// As [`expand`](Self::expand), for a job whose folders may be empty between deliveries.
    pub fn expand_allowing_empty(patterns: &[impl AsRef<str>]) -> Result<Vec<Self>> {
        Self::gather(patterns, true)
    }

    /// The path of a local file or a named pipe.
    pub fn into_path(self) -> Option<PathBuf> {
        if let Self::Path(path) = self { Some(path) } else { None }
    }

    fn gather(patterns: &[impl AsRef<str>], may_be_empty: bool) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        let mut seen = HashSet::new();
        for pattern in patterns.iter().map(AsRef::as_ref) {
            if pattern == "-" {
                all.extend(seen.insert(PathBuf::new()).then_some(Self::Stdin));
                continue;
            }
            let mut paths = files(pattern)?;
            if paths.is_empty() && !may_be_empty {
                return Err(no_file(pattern));
            }
            paths.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
            all.extend(paths.into_iter().map(Self::Path));
        }
        Ok(all)
    }
}

pub(super) fn no_file(pattern: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("{pattern}: there is no file to load"))
}

fn files(pattern: &str) -> Result<Vec<PathBuf>> {
    if let Some((scheme, _)) = pattern.split_once("://").filter(|(scheme, _)| *scheme != "file") {
        return Err(Error::unsupported(format!(
            "{scheme}:// is not a source that can be watched, or loaded as a job"
        )));
    }
    let path = Path::new(pattern.strip_prefix("file://").unwrap_or(pattern));
    let missing = match path.metadata() {
        Ok(_) => return files_under(path),
        Err(error) => error,
    };
    if !pattern.contains(WILDCARDS) {
        return Err(Error::caused_by(ErrorKind::NotFound, missing).at(pattern));
    }
    let invalid = |error| Error::invalid(error).at(pattern);
    let matches = glob::glob(&path.to_string_lossy()).map_err(invalid)?;
    let parts = path.components().filter(|part| matches!(part, Component::Normal(_))).rev();
    let parts = parts.map(|part| Pattern::new(&part.as_os_str().to_string_lossy()));
    let parts = parts.collect::<Result<Vec<_>, _>>().map_err(invalid)?;
    let root = path.ancestors().find(|folder| !folder.to_string_lossy().contains(WILDCARDS));
    if root.is_some_and(|root| !Path::new(".").join(root).is_dir()) {
        return Err(no_file(pattern));
    }
    let mut files = Vec::new();
    for found in matches {
        let found = found.map_err(Error::from_io)?;
        let paths = Vec::from_iter(found.ancestors().filter(|path| path.file_name().is_some()));
        if is_wanted(&parts, &paths) {
            files.extend(files_under(&found)?);
        }
    }
    Ok(files)
}

/// Whether a glob wants a match. `parts` are the glob's components, and `paths` are the match and
/// the folders above it, both from the innermost. A plain name wants any file with that name, and a
/// part such as `_*` wants hidden files.
fn is_wanted(parts: &[Pattern], paths: &[&Path]) -> bool {
    match (parts, paths) {
        ([part, rest @ ..], _) if part.as_str() == "**" => {
            is_wanted(rest, paths)
                || matches!(paths, [path, above @ ..] if !is_skipped(path) && is_wanted(parts, above))
        }
        ([part, rest @ ..], [path, above @ ..]) => {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            part.matches(&name)
                && (!part.as_str().contains(WILDCARDS)
                    || !is_skipped(path)
                    || (is_hidden(part.as_str()) && !is_temporary(&name) && !is_table(path)))
                && is_wanted(rest, above)
        }
        _ => parts.is_empty() && paths.is_empty(),
    }
}

/// `root` itself if it is not a folder, or else the files below it.
fn files_under(root: &Path) -> Result<Vec<PathBuf>> {
    if !root.is_dir() {
        return Ok(vec![root.to_owned()]);
    }
    if is_table(root) {
        return Err(Error::invalid(format!(
            "{} is an Iceberg table, not a folder of input",
            root.display()
        ))
        .with_advice(message![
            "To copy its rows, pipe ",
            Remedy::ExportRows,
            " into ",
            Remedy::LoadStdin,
            "."
        ]));
    }
    let walk = walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    let entries = walk.filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry.path()));
    // An editor's lock is a hidden link that leads nowhere.
    let entries = entries.filter(|entry| !matches!(entry, Err(error) if error.depth() > 0 && error.path().is_some_and(has_skipped_name)));
    let entries = entries.collect::<Result<Vec<_>, _>>().map_err(Error::from_io)?;
    Ok(entries
        .into_iter()
        .filter(|entry| entry.file_type().is_file())
        .map(walkdir::DirEntry::into_path)
        .collect())
}

fn is_table(folder: &Path) -> bool {
    let mut files = folder.join("metadata").read_dir().into_iter().flatten().flatten();
    files.any(|file| is_version_or_hint(&file.file_name().to_string_lossy()))
}

fn is_skipped(path: &Path) -> bool {
    has_skipped_name(path) || is_table(path)
}

pub(super) fn has_skipped_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    is_hidden(&name) || is_temporary(&name) || matches!(&*name, "Thumbs.db" | "desktop.ini")
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.')
        || name.starts_with("~$")
        || (name.starts_with('_') && !name.contains('='))
}

fn is_temporary(name: &str) -> bool {
    [".tmp", ".part", ".partial", ".crdownload", ".inprogress", ".swp", "~"]
        .iter()
        .any(|end| name.ends_with(end))
}
