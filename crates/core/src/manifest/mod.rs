//! Manifests and manifest lists.
//!
//! Both are decoded by the file's own Avro schema and its field ids, so any writer's field order
//! and any format version will do. Column metrics stay encoded until they are asked for.

mod list;
mod metrics;
mod read;
mod schema;
mod write;

use serde::{Deserialize, Serialize};

pub use list::{ManifestFile, read_manifest_list};
pub use metrics::{ColumnMetrics, Metrics};
pub use read::read_manifest;
#[cfg(feature = "internal")]
pub use {
    list::assign_row_ids, list::write_manifest_list, read::read_manifest_part,
    write::write_manifest,
};
#[cfg(not(feature = "internal"))]
pub(crate) use {
    list::assign_row_ids, list::write_manifest_list, read::read_manifest_part,
    write::write_manifest,
};

use crate::Partition;

/// What a file holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Content {
    /// Rows.
    #[default]
    Data,
    /// Positions of deleted rows, as a file or as a deletion vector.
    PositionDeletes,
    /// Keys of deleted rows.
    EqualityDeletes,
}

/// How a file is encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FileFormat {
    /// Apache Parquet.
    #[default]
    Parquet,
    /// Apache ORC.
    Orc,
    /// Apache Avro.
    Avro,
    /// Puffin, which holds deletion vectors.
    Puffin,
}

impl FileFormat {
    /// The name that manifests use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "PARQUET",
            Self::Orc => "ORC",
            Self::Avro => "AVRO",
            Self::Puffin => "PUFFIN",
        }
    }
}

/// A data file or a delete file, as a manifest describes it.
// Tables store this type's serde form in pending dead letters. Keep the field names, and give a new
// field a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DataFile {
    /// Whether the file holds data, position deletes or equality deletes.
    pub content: Content,
    /// The location of the file.
    pub path: String,
    /// The file format.
    pub format: FileFormat,
    /// The id of the partition spec that `partition` follows.
    pub spec_id: i32,
    /// The partition values of the file.
    pub partition: Partition,
    /// How many rows or deletes the file holds.
    pub record_count: u64,
    /// The size of the file in bytes.
    pub size: u64,
    /// The counts and bounds of each column.
    pub metrics: Metrics,
    /// The key metadata of an encrypted file.
    pub key_metadata: Option<Vec<u8>>,
    /// The offsets at which the file's row groups start.
    pub split_offsets: Vec<i64>,
    /// The fields that an equality delete compares.
    pub equality_ids: Vec<i32>,
    /// The id of the sort order of the file's rows.
    pub sort_order_id: Option<i32>,
    /// The row id of the file's first row, from format v3.
    pub first_row_id: Option<i64>,
    /// The data file to which all position deletes in this file apply, if there is only one.
    pub referenced_data_file: Option<String>,
    /// Where a deletion vector starts in its Puffin file.
    pub content_offset: Option<i64>,
    /// The length of a deletion vector.
    pub content_size: Option<i64>,
    /// Whether this is an upsert's file of keys that get no new row. Manifests do not store this.
    #[doc(hidden)]
    #[serde(skip)]
    pub holds_tombstones: bool,
}

/// Identifies a file within a snapshot by its location and content offset. The offset is needed
/// because deletion vectors may share a Puffin file.
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) type FileId = (String, Option<i64>);

impl DataFile {
    /// Returns the file's location, with the content offset if it is a deletion vector.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn id(&self) -> FileId {
        (self.path.clone(), self.content_offset)
    }
}

/// What the snapshot that wrote a manifest did with a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Status {
    /// The snapshot kept the file.
    #[default]
    Existing,
    /// The snapshot added the file.
    Added,
    /// The snapshot removed the file.
    Deleted,
}

/// One entry of a manifest, with the values that it inherits from the manifest list filled in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ManifestEntry {
    /// Whether the file was added, kept or removed.
    pub status: Status,
    /// The id of the snapshot that added or removed the file.
    pub snapshot_id: i64,
    /// The data sequence number, which decides which deletes apply to the file's rows.
    pub sequence_number: i64,
    /// The sequence number of the snapshot that added the file, if known.
    pub file_sequence_number: Option<i64>,
    /// The file.
    pub file: DataFile,
}

/// The sequence number of an entry or a manifest that is not committed yet. It is not written to
/// the manifest, so that every attempt at the commit can reuse the manifest.
pub(crate) const UNASSIGNED: i64 = -1;

impl ManifestEntry {
    /// The entry by which a snapshot adds `file`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn added(snapshot_id: i64, file: DataFile) -> Self {
        let status = Status::Added;
        Self { status, snapshot_id, sequence_number: UNASSIGNED, file_sequence_number: None, file }
    }

    /// Whether the file is part of the snapshots that list this manifest.
    pub fn is_live(&self) -> bool {
        self.status != Status::Deleted
    }
}
