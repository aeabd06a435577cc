//! The part of writing a batch that needs no access to the writer, and can run on any thread.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt64Array};
use arrow_schema::SchemaRef;
use calve_core::conform::{Matching, conform_with_defaults};
use calve_core::deletes::key_schema;
use calve_core::encode::LeafRows;
use calve_core::iceberg::spec::Schema;
use calve_core::partition::{Groups, Partitioner};
use calve_core::{Error, Result};

use super::upsert::Keys;

/// Does the part of writing a batch that needs no access to the [`Writer`](crate::Writer), on any
/// thread.
#[derive(Clone)]
pub struct Preparer {
    pub(super) columns: Arc<Schema>,
    pub(super) schema: SchemaRef,
    pub(super) partitioner: Arc<Partitioner>,
    /// The schema of the key, for an upsert writer.
    pub(super) key: Option<SchemaRef>,
}

/// A batch whose rows are grouped by partition.
pub struct Prepared {
    pub(super) batch: RecordBatch,
    pub(super) groups: Groups,
    pub(super) leaves: Vec<LeafRows>,
    pub(super) size: usize,
    pub(super) keys: Option<Keys>,
    /// The number of each row, if the writer numbers its rows.
    pub(super) numbers: Option<UInt64Array>,
}

impl Preparer {
    /// The columns of the batches that it prepares.
    pub(crate) fn columns(&self) -> &Arc<Schema> {
        &self.columns
    }

    /// Those of the columns that are the key.
    pub(crate) fn key_columns(&self) -> Result<Schema> {
        let ids = Vec::from_iter(self.columns.identifier_field_ids());
        key_schema([&self.columns].into_iter(), &ids)
    }

    /// Prepares `batch`, whose columns are matched to the table's by name.
    pub fn prepare(&self, batch: &RecordBatch) -> Result<Prepared> {
        self.prepare_with(batch, None)
    }

    /// Prepares upserts and deletes for an upsert writer. `is_delete` holds the order of the
    /// changes: true stands for the next row of `deleted_keys`, and false for the next row of
    /// `rows`.
    pub fn prepare_changes(
        &self,
        rows: &RecordBatch,
        deleted_keys: &RecordBatch,
        is_delete: &[bool],
    ) -> Result<Prepared> {
        if self.key.is_none() {
            return Err(Error::invalid("only an upsert writer can delete rows"));
        }
        self.prepare_with(rows, Some((deleted_keys, is_delete)))
    }

    fn prepare_with(
        &self,
        batch: &RecordBatch,
        deleted: Option<(&RecordBatch, &[bool])>,
    ) -> Result<Prepared> {
        let batch = conform_with_defaults(batch, &self.schema, Matching::Name, &self.columns)?;
        Ok(Prepared {
            groups: self.partitioner.split(&batch)?,
            leaves: LeafRows::of(&batch),
            size: batch.get_array_memory_size(),
            keys: self.key.as_ref().map(|key| Keys::new(key, &batch, deleted)).transpose()?,
            numbers: None,
            batch,
        })
    }
}

impl Prepared {
    /// How many rows and deletes there are.
    pub fn rows(&self) -> usize {
        self.keys.as_ref().map_or(&self.batch, |keys| &keys.batch).num_rows()
    }

    /// How many deletes there are.
    pub fn deletes(&self) -> usize {
        self.rows() - self.batch.num_rows()
    }

    pub(crate) fn batch(&self) -> &RecordBatch {
        &self.batch
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The key of each change, and whether it is a delete. The second is empty if none is.
    pub(crate) fn keys(&self) -> Result<(&RecordBatch, &[bool])> {
        let keys = self.keys.as_ref().map(|keys| (&keys.batch, &keys.is_delete[..]));
        keys.ok_or_else(|| Error::invalid("only an upsert can keep a stored value"))
    }
}
