//! Row-level deletes: which apply to a data file, and how each kind is stored.

mod encoded;
mod index;
mod integers;
mod keys;
mod vector;

use std::sync::Arc;

use iceberg::spec::{NestedField, PrimitiveType, Schema, Type};
use serde::{Deserialize, Serialize};

pub use encoded::EncodedKeys;
pub use index::{DeleteIndex, path_in_table, without_host};
pub use keys::{KeySet, key_schema};
pub use roaring::RoaringTreemap as Positions;
pub use vector::{read_vector, write_vector};

use crate::manifest::{DataFile, ManifestEntry};
use crate::{Error, Result};

const FILE_PATH_ID: i32 = 2_147_483_546;
const POSITION_ID: i32 = 2_147_483_545;

/// One data file to read, with its deletes. Tasks are independent, and can be sent to other
/// processes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScanTask {
    /// The file, without its column metrics.
    pub file: DataFile,
    /// The data sequence number of the file.
    pub sequence_number: i64,
    /// The file's deletion vector, or the position delete files that may reference it.
    pub position_deletes: Vec<Arc<ManifestEntry>>,
    /// Groups of equality delete files. In each group, the files with a greater sequence number
    /// than the data file apply.
    pub equality_deletes: Vec<Arc<EqualityDeletes>>,
}

/// The equality delete files that compare the same fields and apply to the same partition, or to
/// all partitions. Tasks share the group, so that its files are read once.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EqualityDeletes {
    /// The equality field ids, in ascending order.
    pub field_ids: Vec<i32>,
    /// The files, oldest first.
    pub files: Vec<ManifestEntry>,
}

impl ScanTask {
    /// Whether any row of the file may be deleted.
    pub fn has_deletes(&self) -> bool {
        !self.position_deletes.is_empty() || !self.equality_deletes.is_empty()
    }
}

impl EqualityDeletes {
    /// Returns the delete files that apply to rows with this data sequence number.
    pub fn newer_than(&self, sequence_number: i64) -> &[ManifestEntry] {
        &self.files[self.files.partition_point(|file| file.sequence_number <= sequence_number)..]
    }
}

/// The columns of a position delete file: `file_path` and `pos`.
pub fn position_schema() -> Result<Schema> {
    let field = |id, name, ty| NestedField::required(id, name, Type::Primitive(ty)).into();
    let fields = [
        field(FILE_PATH_ID, "file_path", PrimitiveType::String),
        field(POSITION_ID, "pos", PrimitiveType::Long),
    ];
    Schema::builder().with_fields(fields).build().map_err(Error::internal)
}
