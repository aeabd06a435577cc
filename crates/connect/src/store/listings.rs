//! Finds a few names in a local folder, which a stream asks for at every commit.
//!
//! A table's metadata folder grows to tens of thousands of files. So on Linux, a large folder that
//! is listed repeatedly is watched for changes instead of being read each time.

use std::collections::BTreeSet;
use std::io;

/// Returns the names in `folder` that are `wanted`, and the folder's total number of entries.
pub(super) fn read_names(
    folder: &str,
    wanted: fn(&str) -> bool,
) -> io::Result<(BTreeSet<String>, usize)> {
    let mut names = BTreeSet::new();
    let mut count = 0;
    for entry in std::fs::read_dir(folder)? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| wanted(name)));
        count += 1;
    }
    Ok((names, count))
}

#[derive(Default)]
pub(super) struct Listings {
    #[cfg(target_os = "linux")]
    watches: super::watch::Watches,
}

impl Listings {
    /// The names in `folder` that are `wanted`. For one folder, `wanted` must always be the same.
    pub fn names(&self, folder: &str, wanted: fn(&str) -> bool) -> io::Result<Vec<String>> {
        #[cfg(target_os = "linux")]
        let names = self.watches.names(folder, wanted)?;
        #[cfg(not(target_os = "linux"))]
        let names = read_names(folder, wanted)?.0;
        Ok(Vec::from_iter(names))
    }
}
