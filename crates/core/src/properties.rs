//! Table properties, under Iceberg's standard names and with its standard defaults.
//!
//! A value that cannot be read is an error that names the property. It is never replaced by the
//! default.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use iceberg::spec::{Schema, SortOrder};
use serde::{Deserialize, Serialize};

use crate::encode::FileLayout;
use crate::{Error, Result};

/// The properties that Calve sets in a table that it creates.
pub(crate) const NEW_TABLE_DEFAULTS: [(&str, &str); 6] = [
    ("write.parquet.compression-codec", "zstd"),
    ("history.expire.min-snapshots-to-keep", "1000"),
    ("history.expire.max-snapshot-age-ms", "3600000"),
    ("write.metadata.previous-versions-max", "100"),
    ("write.metadata.delete-after-commit.enabled", "true"),
    ("calve.maintain", "true"),
];

/// The property that makes a write with no stated mode an upsert.
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) const UPSERT_PROPERTY: &str = "write.upsert.enabled";

/// What a `value` of that property says, if the property is set.
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) fn upserts_by_default(value: Option<&str>) -> Option<bool> {
    value.map(|value| value.trim().eq_ignore_ascii_case("true"))
}

/// The properties of a table.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Properties(pub(crate) BTreeMap<String, String>);

/// How long, and how often, a commit is tried.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) struct RetryPolicy {
    /// The most retries after a conflict or a transient failure. Unless the table sets this limit,
    /// only `total` limits the retries.
    pub retries: u32,
    /// The most retries while the outcome is unknown, if the table sets a limit.
    pub status_checks: Option<u32>,
    /// The first wait.
    pub min_wait: Duration,
    /// The longest wait.
    pub max_wait: Duration,
    /// The longest time for all attempts.
    pub total: Duration,
}

/// When the manifests of a snapshot are merged.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MergePolicy {
    pub enabled: bool,
    pub min_count: usize,
    pub target_bytes: u64,
}

/// How much history a table keeps.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) struct Retention {
    /// The fewest snapshots kept on a branch.
    pub min_snapshots: usize,
    /// Snapshots younger than this are kept too.
    pub max_snapshot_age: Duration,
    /// How many earlier metadata files are kept, or `None` if all are.
    pub metadata_files: Option<usize>,
}

/// A row-level operation. Each operation has its own table properties.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) enum RowOperation {
    /// `DELETE`.
    Delete,
    /// `UPDATE`.
    Update,
    /// `MERGE`.
    Merge,
}

/// How a [`RowOperation`] is written and committed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) struct RowPolicy {
    /// Whether the mode is copy-on-write, which rewrites data files. Merge-on-read adds delete
    /// files.
    pub copies_on_write: bool,
    /// Whether the isolation level is serializable, so that concurrently added rows that may match
    /// are a conflict.
    pub is_serializable: bool,
}

/// How an upsert removes the rows that it replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) enum UpsertMethod {
    /// It finds the rows, and adds position deletes or deletion vectors.
    PositionDeletes,
    /// It adds the keys as equality deletes, and leaves it to readers to find the rows.
    EqualityDeletes,
    /// It finds the rows, and rewrites their data files.
    CopyOnWrite,
}

pub(crate) fn parse_format_version(text: &str) -> Result<iceberg::spec::FormatVersion> {
    serde_json::from_str(text).map_err(|_| Error::invalid(format!("no format version {text:?}")))
}

impl Properties {
    /// The value of a property, if it is set.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// All properties, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl Properties {
    pub(crate) fn parse<T: FromStr<Err: Display>>(&self, name: &str, default: T) -> Result<T> {
        self.get(name).map_or(Ok(default), |text| {
            let value = text.trim().to_ascii_lowercase().parse();
            value.map_err(|why| Error::invalid(format!("table property {name} is {text:?}: {why}")))
        })
    }

    fn millis(&self, name: &str, default: u64) -> Result<Duration> {
        self.parse(name, default).map(Duration::from_millis)
    }

    /// `commit.retry.*` and `commit.status-check.num-retries`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn retry_policy(&self) -> Result<RetryPolicy> {
        let checks = "commit.status-check.num-retries";
        Ok(RetryPolicy {
            retries: self.parse("commit.retry.num-retries", u32::MAX)?,
            status_checks: self.get(checks).map(|_| self.parse(checks, 0)).transpose()?,
            min_wait: self.millis("commit.retry.min-wait-ms", 100)?,
            max_wait: self.millis("commit.retry.max-wait-ms", 60_000)?,
            total: self.millis("commit.retry.total-timeout-ms", 1_800_000)?,
        })
    }

    pub(crate) fn merge_policy(&self) -> Result<MergePolicy> {
        Ok(MergePolicy {
            enabled: self.parse("commit.manifest-merge.enabled", true)?,
            min_count: self.parse("commit.manifest.min-count-to-merge", 100)?,
            target_bytes: self.parse("commit.manifest.target-size-bytes", 8 << 20)?,
        })
    }

    /// Reads `history.expire.*`, and the `write.metadata.*` properties that govern old metadata
    /// files.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn retention(&self) -> Result<Retention> {
        let deletes = self.parse("write.metadata.delete-after-commit.enabled", false)?;
        Ok(Retention {
            min_snapshots: self.parse("history.expire.min-snapshots-to-keep", 1)?,
            max_snapshot_age: self.millis("history.expire.max-snapshot-age-ms", 432_000_000)?,
            metadata_files: deletes.then_some(self.previous_versions_max()?),
        })
    }

    /// `write.metadata.previous-versions-max`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn previous_versions_max(&self) -> Result<usize> {
        Ok(self.parse("write.metadata.previous-versions-max", 100)?.max(1))
    }

    /// Whether `write.metadata.compression-codec` is `gzip`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn gzips_metadata(&self) -> Result<bool> {
        let name = "write.metadata.compression-codec";
        match self.parse(name, "none".to_owned())?.as_str() {
            "none" => Ok(false),
            "gzip" => Ok(true),
            other => {
                Err(Error::invalid(format!("table property {name} is {other:?}, not none or gzip")))
            }
        }
    }

    /// Whether streams run table maintenance automatically: `calve.maintain`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn is_maintained(&self) -> Result<bool> {
        self.parse("calve.maintain", false)
    }

    /// Whether files may be deleted from the table: `gc.enabled`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn is_gc_enabled(&self) -> Result<bool> {
        self.parse("gc.enabled", true)
    }

    /// `commit.manifest.target-size-bytes`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn target_manifest_bytes(&self) -> Result<u64> {
        Ok(self.merge_policy()?.target_bytes)
    }

    /// `write.target-file-size-bytes`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn target_file_bytes(&self) -> Result<u64> {
        self.parse("write.target-file-size-bytes", 512 << 20)
    }

    /// Reads `write.merge.mode` and `calve.upsert.deletes`. Upserts rewrite data files only if the
    /// mode is explicitly `copy-on-write`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn upsert_method(&self) -> Result<UpsertMethod> {
        let merges = self.is_first_of("write.merge.mode", ["merge-on-read", "copy-on-write"])?;
        Ok(match (merges, self.is_first_of("calve.upsert.deletes", ["position", "equality"])?) {
            (true, true) => UpsertMethod::PositionDeletes,
            (true, false) => UpsertMethod::EqualityDeletes,
            (false, _) => UpsertMethod::CopyOnWrite,
        })
    }

    /// `write.OPERATION.mode` and `write.OPERATION.isolation-level`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn row_policy(&self, operation: RowOperation) -> Result<RowPolicy> {
        let name = match operation {
            RowOperation::Delete => "write.delete",
            RowOperation::Update => "write.update",
            RowOperation::Merge => "write.merge",
        };
        let mode = format!("{name}.mode");
        let isolation = format!("{name}.isolation-level");
        Ok(RowPolicy {
            copies_on_write: self.is_first_of(&mode, ["copy-on-write", "merge-on-read"])?,
            is_serializable: self.is_first_of(&isolation, ["serializable", "snapshot"])?,
        })
    }

    /// Whether a property with two allowed values is set to `first`, which is its default.
    fn is_first_of(&self, name: &str, [first, second]: [&str; 2]) -> Result<bool> {
        match self.parse(name, first.to_owned())? {
            value if value == first || value == second => Ok(value == first),
            other => Err(Error::invalid(format!(
                "table property {name} is {other:?}, not {} or {}",
                first.min(second),
                first.max(second)
            ))),
        }
    }

    /// Returns the properties for writing delete files. The bounds of delete files are kept whole,
    /// since they decide which data files a delete applies to.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn for_deletes(&self) -> Self {
        let mut properties = self.0.clone();
        properties.retain(|name, _| !name.starts_with("write.metadata.metrics."));
        properties.insert("write.metadata.metrics.default".to_owned(), "truncate(4096)".to_owned());
        for (name, value) in self.iter() {
            let general = name.strip_prefix("write.delete.").map(|rest| format!("write.{rest}"));
            properties.extend(general.map(|name| (name, value.to_owned())));
        }
        Self(properties)
    }

    /// Fails if a property that Calve acts on has a value that it cannot act on.
    pub(crate) fn check(&self, schema: &Schema) -> Result<()> {
        self.retry_policy()?;
        self.merge_policy()?;
        self.retention()?;
        self.gzips_metadata()?;
        self.is_maintained()?;
        self.is_gc_enabled()?;
        self.target_file_bytes()?;
        self.upsert_method()?;
        for operation in [RowOperation::Delete, RowOperation::Update, RowOperation::Merge] {
            self.row_policy(operation)?;
        }
        crate::avro::Codec::for_manifests(self)?;
        FileLayout::new(schema, &SortOrder::unsorted_order(), self).map(drop)
    }
}
