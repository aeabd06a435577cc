//! The file in which `calve read` saves the last snapshot that it has printed.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use calve_core::{Error, Result};
use calve_table::Table;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct CursorFile {
    version: u32,
    table_uuid: Option<String>,
    snapshot_id: String,
}

pub struct Cursor {
    path: PathBuf,
    table_uuid: Option<String>,
}

impl Cursor {
    pub fn new(path: PathBuf, table: &Table) -> Self {
        Self { path, table_uuid: table.metadata().uuid().map(|uuid| uuid.to_string()) }
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Returns the id of the last snapshot that was printed, or `None` if there is no file yet.
    pub fn load(&self) -> Result<Option<i64>> {
        let bad_cursor = |why: &dyn std::fmt::Display| {
            Error::bad_input(why).at(format!("cursor {}", self.path.display()))
        };
        let stored: CursorFile = match std::fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound && self.folder().is_dir() => {
                return Ok(None);
            }
            Err(error) => return Err(bad_cursor(&error)),
            Ok(json) => {
                calve_core::stored::parse(&json, VERSION).map_err(|error| bad_cursor(&error))?
            }
        };
        if stored.table_uuid != self.table_uuid {
            return Err(bad_cursor(&"it belongs to another table"));
        }
        stored.snapshot_id.parse().map(Some).map_err(|error| bad_cursor(&error))
    }

    /// Replaces the cursor file atomically.
    pub fn save(&self, snapshot_id: i64) -> Result<()> {
        let stored = CursorFile {
            version: VERSION,
            table_uuid: self.table_uuid.clone(),
            snapshot_id: snapshot_id.to_string(),
        };
        let replace = || -> std::io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(self.folder())?;
            writeln!(file, "{}", serde_json::to_string(&stored)?)?;
            file.as_file().sync_all()?;
            Ok(file.persist(&self.path).map(drop)?)
        };
        replace()
            .map_err(|error| Error::from_io(error).at(format!("cursor {}", self.path.display())))
    }
}
