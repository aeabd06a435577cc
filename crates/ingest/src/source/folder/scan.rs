//! Looks for the files that the job's ledger lacks, and sends each as one transaction.
//!
//! A file is known by its absolute path, so its name and its time say nothing of whether it is new.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use calve_core::{Error, ErrorKind, Result, Setting, message};

use super::delivery::{self, GivenFile};
use super::{FolderFiles, FolderSpec, OnChanged};
use crate::format::Framer;
use crate::sink::{FileVersion, LoadedFiles};
use crate::source::{BlockingSender, Purpose, SourceEvent};
use crate::{InputFile, ReadMark};

/// The shortest wait between two scans of a watched folder.
const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Scanner<'a> {
    spec: &'a FolderSpec,
    sender: &'a BlockingSender,
    framer: Framer<'a>,
    /// The files that the table holds, and the files that have been sent since.
    loaded: LoadedFiles,
    /// Files that may still be being written, as this scan and the one before it have found them.
    settling: HashMap<PathBuf, Settling>,
    was_settling: HashMap<PathBuf, Settling>,
    /// When the last scan that listed every pattern began.
    last_scan_ms: Option<i64>,
    /// The ledger's key for each path, which is slow to find.
    keys: HashMap<PathBuf, String>,
    /// The watched patterns that have been reported as matching nothing.
    reported_missing: HashSet<String>,
    /// Why this scan could not list some pattern.
    outage: Option<String>,
}

struct Settling {
    version: FileVersion,
    /// When the file was first seen to have that version.
    since: Duration,
    /// When the last scan began that found nothing to load in the file.
    absent_at_ms: Option<i64>,
}

pub(crate) fn version_of(path: &Path) -> io::Result<FileVersion> {
    let metadata = path.metadata()?;
    let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok(FileVersion { size: metadata.len(), modified_us: modified.as_micros() as u64 })
}

pub(crate) fn changed_file(name: impl std::fmt::Display) -> Error {
    Error::bad_input(format!("{name} has changed since it was loaded"))
        .with_advice("Write new rows to new files, and move this one away.")
        .with_advice(message![
            "Or pass ",
            Setting::OnChanged.to("skip"),
            " to leave it, or ",
            Setting::OnChanged.to("reload"),
            " to append all its rows again."
        ])
}

impl<'a> Scanner<'a> {
    pub fn new(spec: &'a FolderSpec, loaded: LoadedFiles, sender: &'a BlockingSender) -> Self {
        Self {
            spec,
            sender,
            framer: Framer::new(sender).finishing_files(sender.input().is_stream()),
            loaded,
            settling: HashMap::new(),
            was_settling: HashMap::new(),
            last_scan_ms: None,
            keys: HashMap::new(),
            reported_missing: HashSet::new(),
            outage: None,
        }
    }

    pub fn run(mut self) -> Result<()> {
        let patterns = match &self.spec.files {
            FolderFiles::Watched { patterns, .. } => patterns,
            FolderFiles::Listed(paths) => {
                if self.sender.request().is_replacement {
                    self.choose_delivery(paths)?;
                }
                self.load_new(paths)?;
                return self.mark(self.spec.listed_at_ms);
            }
        };
        loop {
            let started = self.sender.input().now();
            let started_ms = self.sender.input().context.host().now_ms();
            let mut count = 0;
            self.outage = None;
            self.was_settling.extend(self.settling.drain());
            for pattern in patterns {
                let paths = self.list(pattern)?;
                count += self.load_new(&paths)?;
            }
            self.sender.input().metrics.source.set_outage(self.outage.clone());
            if self.outage.is_none() {
                self.was_settling.clear();
                self.last_scan_ms = Some(started_ms);
                let unloaded = self.settling.values().map(|file| file.absent_at_ms).min();
                self.mark(unloaded.unwrap_or(self.last_scan_ms))?;
            }
            if count > 0 && self.sender.request().purpose == Purpose::Sample {
                return Ok(());
            }
            // An idle job spends at most a fifth of its time on scans.
            let scan_time = self.sender.input().now().saturating_sub(started);
            let rest = if count == 0 { 4 * scan_time } else { Duration::ZERO };
            self.sender.sleep(rest.max(MIN_SCAN_INTERVAL))?;
        }
    }

    fn mark(&self, time_ms: Option<i64>) -> Result<()> {
        let mark = time_ms.filter(|_| self.sender.request().purpose == Purpose::Load);
        mark.map_or(Ok(()), |time| {
            self.sender.send_event(SourceEvent::Mark(ReadMark::through(time)))
        })
    }

    /// Forgets the loaded files that an overwrite must load again.
    fn choose_delivery(&mut self, paths: &[PathBuf]) -> Result<()> {
        let identify = |path: &PathBuf| {
            let name = path.display().to_string();
            let (key, version) = self.identify(path).map_err(|e| Error::from_io(e).at(&name))?;
            Ok(GivenFile { name, key, version })
        };
        let given = paths.iter().map(identify).collect::<Result<Vec<_>>>()?;
        let note = delivery::forget_for_overwrite(&given, &mut self.loaded, self.spec.on_changed)?;
        note.map_or(Ok(()), |note| self.sender.note(note))
    }

    /// The files of a watched pattern. A file can vanish while it is listed, and the folder may not
    /// exist yet.
    fn list(&mut self, pattern: &str) -> Result<Vec<PathBuf>> {
        match InputFile::expand(&[pattern]) {
            Ok(files) => return Ok(files.into_iter().filter_map(InputFile::into_path).collect()),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if self.reported_missing.insert(pattern.to_owned()) {
                    tracing::info!("waiting: {error}");
                }
                // A folder that is missing, unlike an empty one, may be on a share that is not mounted.
                if InputFile::expand_allowing_empty(&[pattern]).is_err() {
                    self.outage = Some(error.to_string());
                }
            }
            Err(error) if error.kind() == ErrorKind::Io => {
                tracing::warn!("trying again: {error}");
                self.outage = Some(error.to_string());
            }
            Err(error) => return Err(error),
        }
        Ok(Vec::new())
    }

    /// Loads the files among `paths` that are new and ready, and counts them.
    fn load_new(&mut self, paths: &[PathBuf]) -> Result<usize> {
        paths.iter().try_fold(0, |count, path| {
            self.sender.check()?;
            Ok(count + usize::from(self.load_if_new(path)?))
        })
    }

    fn load_if_new(&mut self, path: &Path) -> Result<bool> {
        let (name, is_replacement) = (path.display(), self.sender.request().is_replacement);
        let is_watched = matches!(self.spec.files, FolderFiles::Watched { .. });
        let (key, version) = match self.identify(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && is_watched => {
                return Ok(false);
            }
            other => other.map_err(|error| Error::from_io(error).at(&name))?,
        };
        let loaded_version = self.loaded.get(&key).map(|file| file.version);
        // An empty file has nothing to load, and its writer may not have begun.
        let is_unwritten = loaded_version.is_none() && version.size == 0 && !is_replacement;
        if loaded_version == Some(version) || is_unwritten || !self.has_settled(path, version) {
            return Ok(false);
        }
        match loaded_version.map(|_| self.spec.on_changed) {
            Some(OnChanged::Fail) if !is_replacement => {
                return Err(changed_file(name));
            }
            Some(OnChanged::Skip) => {
                self.sender
                    .note(format!("skipped {name}, which has changed since it was loaded"))?;
            }
            Some(OnChanged::Reload | OnChanged::Fail) | None => self.load(path, &key, version)?,
        }
        self.loaded.insert(key, version.loaded_at(0));
        Ok(true)
    }

    fn load(&mut self, path: &Path, key: &str, version: FileVersion) -> Result<()> {
        self.sender.send_event(SourceEvent::BeginTransaction)?;
        InputFile::Path(path.to_owned()).read(&mut self.framer)?;
        if version_of(path).is_ok_and(|after| after != version) {
            return Err(Error::io(format!("{} changed while it was being read", path.display()))
                .with_advice("Write files under a temporary name and rename them.")
                .with_advice(message!["Or raise ", Setting::Settle, "."]));
        }
        self.sender.send_event(SourceEvent::FileLoaded(key.to_owned(), version))?;
        self.sender.send_event(SourceEvent::EndTransaction)
    }

    /// The ledger's key for `path`, and the file's version now.
    fn identify(&mut self, path: &Path) -> io::Result<(String, FileVersion)> {
        if !self.keys.contains_key(path) {
            let key = path.canonicalize()?.into_os_string().into_string();
            let key = key.map_err(|_| io::Error::other("the name is not UTF-8"))?;
            self.keys.insert(path.to_owned(), key);
        }
        Ok((self.keys[path].clone(), version_of(path)?))
    }

    fn has_settled(&mut self, path: &Path, version: FileVersion) -> bool {
        let FolderFiles::Watched { settle, .. } = self.spec.files else { return true };
        let now = self.sender.input().now();
        let earlier = self.settling.remove(path).or_else(|| self.was_settling.remove(path));
        let absent_at_ms = earlier.as_ref().map_or(self.last_scan_ms, |file| file.absent_at_ms);
        let since = earlier.filter(|file| file.version == version).map_or(now, |file| file.since);
        let has_settled = now.saturating_sub(since) >= settle;
        if !has_settled {
            self.settling.insert(path.to_owned(), Settling { version, since, absent_at_ms });
        }
        has_settled
    }
}
