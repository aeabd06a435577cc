//! Keeps some names of a folder up to date from inotify's events.
//!
//! The kernel queues an event before the call that caused it returns, so the names are as fresh as
//! a listing would be. That holds only if every change to the folder goes through this kernel.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, PoisonError};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::listings::read_names;

/// A folder of fewer files takes well under a millisecond to read.
const MIN_FILES: usize = 500;

/// A load reads a folder up to twice, and closing a watch would cost more than those reads.
const READS_BEFORE_WATCH: u32 = 3;

/// By default, a user's processes may have 128 inotify instances in total.
const MAX_WATCHES: usize = 8;

/// The magic numbers of ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];

#[derive(Default)]
pub(super) struct Watches(Mutex<HashMap<String, Folder>>);

#[derive(Default)]
struct Folder {
    /// How many times the folder has been read and found large.
    slow_reads: u32,
    watch: Option<Watch>,
}

struct Watch {
    events: OwnedFd,
    id: FolderId,
    names: BTreeSet<String>,
}

/// Identifies a folder, since another folder may take its path.
#[derive(PartialEq)]
struct FolderId {
    device: u64,
    inode: u64,
}

fn id_of(folder: &str) -> io::Result<FolderId> {
    std::fs::metadata(folder).map(|found| FolderId { device: found.dev(), inode: found.ino() })
}

impl Watches {
    /// The names in `folder` that are `wanted`.
    pub fn names(&self, folder: &str, wanted: fn(&str) -> bool) -> io::Result<BTreeSet<String>> {
        let mut folders = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let has_room = folders.values().filter(|state| state.watch.is_some()).count() < MAX_WATCHES;
        if let Some(state) = folders.get_mut(folder) {
            state.watch = state.watch.take().and_then(|watch| watch.updated(folder, wanted));
            if state.watch.is_none() && has_room && state.slow_reads >= READS_BEFORE_WATCH {
                state.watch = Watch::start(folder, wanted);
            }
            if let Some(watch) = &state.watch {
                return Ok(watch.names.clone());
            }
        }
        let (names, count) = read_names(folder, wanted)?;
        if count >= MIN_FILES {
            let state = folders.entry(folder.to_owned()).or_default();
            state.slow_reads = state.slow_reads.saturating_add(1);
        }
        Ok(names)
    }
}

impl Watch {
    /// Starts to watch `folder`. Returns `None` if a watch is not possible, or could miss changes.
    fn start(folder: &str, wanted: fn(&str) -> bool) -> Option<Self> {
        let id = id_of(folder).ok()?;
        let kind = rustix::fs::statfs(folder).ok()?.f_type as u32;
        LOCAL_FILE_SYSTEMS.contains(&kind).then_some(())?;
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        inotify::add_watch(&events, folder, changes).ok()?;
        Some(Self { events, id, names: read_names(folder, wanted).ok()?.0 })
    }

    /// Applies the queued events. Returns `None` if some events were dropped, or the folder is
    /// gone.
    fn updated(mut self, folder: &str, wanted: fn(&str) -> bool) -> Option<Self> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        loop {
            let event = match reader.next() {
                Err(rustix::io::Errno::AGAIN) => break,
                other => other.ok()?,
            };
            // Only the events that end a watch, or tell of an overflow, have no name.
            let name = event.file_name()?.to_string_lossy();
            if !event.events().intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
                self.names.remove(&*name);
            } else if wanted(&name) {
                self.names.insert(name.into_owned());
            }
        }
        (id_of(folder).ok()? == self.id).then_some(self)
    }
}

#[cfg(test)]
mod tests {
    #![allow(clippy::unwrap_used)]

    use std::fs::{File, create_dir, remove_file, rename};

    use super::*;

    #[test]
    fn a_watch_gives_the_names_that_a_listing_gives() {
        let root = tempfile::tempdir_in("/dev/shm").unwrap();
        let watches = Watches::default();
        let folder = root.path().join("metadata");
        let path = folder.to_str().unwrap();
        let at = |name: &str| folder.join(name);
        let assert_names = |expected: &[&str]| {
            let found = watches.names(path, |name| name.ends_with(".new")).unwrap();
            assert_eq!(Vec::from_iter(found), expected);
        };
        let fill = |count| (0..count).for_each(|n: usize| drop(File::create(at(&n.to_string()))));
        create_dir(&folder).unwrap();
        fill(MIN_FILES);
        File::create(at("a.new")).unwrap();
        (0..=READS_BEFORE_WATCH).for_each(|_| assert_names(&["a.new"]));
        assert!(watches.0.lock().unwrap()[path].watch.is_some());

        File::create(at("b.new")).unwrap();
        rename(at("0"), at("c.new")).unwrap();
        assert_names(&["a.new", "b.new", "c.new"]);
        remove_file(at("a.new")).unwrap();
        rename(at("b.new"), at("v2")).unwrap();
        assert_names(&["c.new"]);

        // More events than the kernel's queue holds by default.
        fill(20_000);
        File::create(at("d.new")).unwrap();
        assert_names(&["c.new", "d.new"]);

        rename(&folder, root.path().join("old")).unwrap();
        create_dir(&folder).unwrap();
        File::create(at("e.new")).unwrap();
        assert_names(&["e.new"]);
    }
}
