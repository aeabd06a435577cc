//! The names of a table's metadata files, and of its version hint.
//!
//! Every function that reads a name takes a bare file name or a whole location.

use uuid::Uuid;

/// The file in which a Hadoop catalog records the number of the current version.
pub const VERSION_HINT: &str = "version-hint.text";

const PLAIN: &str = ".metadata.json";
const GZIP: &str = ".gz.metadata.json";
/// Old versions of Java put the codec last. Calve reads such names, and never writes them.
const LEGACY_GZIP: &str = ".metadata.json.gz";

/// The naming scheme of a metadata file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetadataFileName {
    /// `vN`: version N in a Hadoop (folder) catalog.
    Hadoop(u64),
    /// `NNNNN-uuid`: version N in a Hive, SQL or REST catalog.
    Metastore(u64),
    /// A bare UUID: a file that a Java writer has yet to rename to `vN`.
    Temporary,
    /// Any other name with the extension of a metadata file.
    Other,
}

impl MetadataFileName {
    /// Returns `None` unless `location` ends in the extension of a plain or gzipped metadata file.
    pub fn parse(location: &str) -> Option<Self> {
        let name = file_name(location);
        let stem = [LEGACY_GZIP, GZIP, PLAIN].iter().find_map(|end| name.strip_suffix(end))?;
        let is_uuid = |text| Uuid::try_parse(text).is_ok();
        if let Some(Ok(version)) = stem.strip_prefix('v').map(str::parse) {
            return Some(Self::Hadoop(version));
        }
        Some(match stem.split_once('-').map(|(version, id)| (version.parse(), id)) {
            Some((Ok(version), id)) if is_uuid(id) => Self::Metastore(version),
            _ if is_uuid(stem) => Self::Temporary,
            _ => Self::Other,
        })
    }
}

pub(crate) fn file_name(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or(location)
}

/// Returns the N of a metadata file named `vN`.
pub(crate) fn hadoop_version(location: &str) -> Option<u64> {
    match MetadataFileName::parse(location)? {
        MetadataFileName::Hadoop(version) => Some(version),
        _ => None,
    }
}

/// Returns the N of a metadata file named `NNNNN-uuid`.
pub(crate) fn metastore_version(location: &str) -> Option<u64> {
    match MetadataFileName::parse(location)? {
        MetadataFileName::Metastore(version) => Some(version),
        _ => None,
    }
}

pub(crate) fn is_temporary(location: &str) -> bool {
    MetadataFileName::parse(location) == Some(MetadataFileName::Temporary)
}

/// Whether `location` is a numbered metadata file or a version hint, either of which shows that
/// its folder belongs to a table.
pub fn is_version_or_hint(location: &str) -> bool {
    use MetadataFileName::{Hadoop, Metastore};
    matches!(MetadataFileName::parse(location), Some(Hadoop(_) | Metastore(_)))
        || file_name(location) == VERSION_HINT
}

/// Whether the extension of a metadata file occurs anywhere in `text`. Unlike
/// [`MetadataFileName::parse`], this also matches a checksum file, a staged upload, a URL with a
/// query, and a path through a folder of such a name.
pub fn contains_extension(text: &str) -> bool {
    text.contains(PLAIN)
}

/// Whether `name` is the version hint, or a temporary file that a writer renames to the hint.
pub(crate) fn is_hint_or_temporary_hint(name: &str) -> bool {
    name.contains("version-hint")
}

fn extension(gzip: bool) -> &'static str {
    if gzip { GZIP } else { PLAIN }
}

/// Returns the name under which a folder catalog writes `version`.
pub(crate) fn hadoop_name(version: u64, gzip: bool) -> String {
    format!("v{version}{}", extension(gzip))
}

/// Returns every name that any engine may have given `version` in a folder catalog.
pub(crate) fn hadoop_names(version: u64) -> [String; 3] {
    [PLAIN, GZIP, LEGACY_GZIP].map(|extension| format!("v{version}{extension}"))
}

/// Returns the `NNNNN-uuid` name of the version after `base`. As in Java, any number before the
/// first hyphen counts as the base's version, and a base without one is followed by version 0.
pub(crate) fn next_metastore_name(base: Option<&str>, id: Uuid, gzip: bool) -> String {
    let previous = base.and_then(|base| file_name(base).split_once('-')?.0.parse::<u32>().ok());
    let version = previous.map_or(0, |previous| u64::from(previous) + 1);
    format!("{version:05}-{id}{}", extension(gzip))
}

#[cfg(test)]
mod tests {
    use super::MetadataFileName::{Hadoop, Metastore, Other, Temporary};
    use super::*;

    const ID: &str = "12345678-9abc-4def-8123-456789abcdef";

    #[test]
    fn each_naming_scheme_is_recognized_under_each_extension() {
        let numbered = format!("00012-{ID}");
        let stems =
            [("v7", Hadoop(7)), (&numbered, Metastore(12)), (ID, Temporary), ("12-x", Other)];
        for (stem, expected) in stems {
            for extension in [PLAIN, GZIP, LEGACY_GZIP] {
                let location = format!("s3://lake/t/metadata/{stem}{extension}");
                assert_eq!(MetadataFileName::parse(&location), Some(expected), "{location}");
            }
        }
        assert_eq!(MetadataFileName::parse("v7.metadata.json/data.parquet"), None);
    }

    #[test]
    fn a_name_that_is_built_parses_to_its_version() {
        for gzip in [false, true] {
            assert_eq!(hadoop_version(&hadoop_name(3, gzip)), Some(3));
            let first = next_metastore_name(None, Uuid::nil(), gzip);
            assert_eq!(metastore_version(&first), Some(0));
            let second = next_metastore_name(Some(&first), Uuid::nil(), gzip);
            assert_eq!(metastore_version(&second), Some(1));
        }
    }
}
