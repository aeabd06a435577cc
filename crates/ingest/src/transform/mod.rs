//! Reshapes rows between the decoder and the writer.

mod renamed;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use calve_core::conform::{Matching, conform};
use calve_core::iceberg::spec::Schema;
use calve_core::schema::{arrow_schema, find_field};
use calve_core::{Error, ErrorKind, Result, Setting, message};
pub(crate) use renamed::with_current_names;

use crate::batch::{Changes, Deletes};

/// A way to reshape the rows of a source, whose columns are not known yet.
pub trait Transform: Send + Sync {
    /// The transform of rows that have the columns of `source`.
    fn bind(&self, source: &Schema) -> Result<Arc<dyn BoundTransform>>;
}

/// A [`Transform`] of known columns.
///
/// What becomes of a row must not depend on any other: batches are cut anywhere, run on many
/// threads, and after a failure or a crash are run again.
pub trait BoundTransform: Send + Sync {
    /// The columns of the result. They go to the table's columns by name, and a new table gets them.
    fn schema(&self) -> &Schema;

    /// The rows that `batch` becomes. A row on which this fails is rejected.
    fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch>;

    /// The source column that `column` is a copy of, if each row becomes exactly one. Deletes can
    /// pass only where the table's key has such an origin.
    fn origin(&self, column: &str) -> Option<String> {
        let _ = column;
        None
    }
}

/// A transform between one source and one table.
pub(crate) struct Reshape {
    /// The source's columns. Its identifier fields are the columns that the table's key is copied from.
    pub source: Schema,
    arrow: SchemaRef,
    bound: Arc<dyn BoundTransform>,
    /// The name of each column of the key in the table and in the source, if deletes can pass.
    key: Option<Vec<(String, String)>>,
}

impl Reshape {
    /// Fails if the result cannot be written to a table with the columns of `table`.
    pub fn new(source: &Schema, bound: Arc<dyn BoundTransform>, table: &Schema) -> Result<Self> {
        let result = RecordBatch::new_empty(arrow_schema(bound.schema())?);
        let all = arrow_schema(table)?;
        calve_core::conform::conform_with_defaults(&result, &all, Matching::Name, table).map_err(
            |error| {
                error
                    .with_kind(ErrorKind::InvalidArgument)
                    .at("the query's result does not fit the table")
                    .with_hint("Name and cast its columns as the table's.")
                    .with_advice(message!["Or pass ", Setting::Evolve, " to add new ones."])
            },
        )?;
        let names = || bound.schema().as_struct().fields().iter().map(|field| field.name.as_str());
        let origin = |id| {
            let name = table.name_by_field_id(id)?;
            Some((name.to_owned(), bound.origin(names().nth(find_field(names(), name)?)?)?))
        };
        let key: Option<Vec<_>> = table.identifier_field_ids().map(origin).collect();
        let (mut fields, mut ids) = (source.as_struct().fields().to_vec(), Vec::new());
        for field in &mut fields {
            if key.iter().flatten().any(|(_, origin)| *origin == field.name) {
                Arc::make_mut(field).required = true;
                ids.push(field.id);
            }
        }
        let keyed = Schema::builder().with_fields(fields).with_identifier_field_ids(ids).build();
        let (source, arrow) = (keyed.map_err(Error::invalid)?, arrow_schema(source)?);
        Ok(Self { source, arrow, bound, key })
    }

    /// What `changes` to the source are to the table.
    pub fn apply(&self, changes: &Changes) -> Result<Changes> {
        let unchanged = changes.partial.as_ref().map(|partial| &partial.unchanged);
        if unchanged.is_some_and(|it| !it.columns.is_empty() || it.old_keys.is_some()) {
            let why = "a row that lacks its unchanged values cannot pass through the query";
            return Err(Error::bad_input(why)
                .with_advice("In PostgreSQL, set REPLICA IDENTITY FULL on the source table."));
        }
        let rows = self.rows(&changes.rows)?;
        let deletes = changes.deletes.as_ref().map(|deletes| {
            self.keys(&deletes.keys).map(|keys| Deletes {
                keys,
                is_delete: deletes.is_delete.clone(),
                messages: Vec::new(),
            })
        });
        Ok(Changes { deletes: deletes.transpose()?, ..Changes::inserts(rows) })
    }

    /// Those of the source's `values` that the table gets as they are, under the table's names.
    pub fn copied(&self, values: &RecordBatch) -> Option<RecordBatch> {
        let names = self.bound.schema().as_struct().fields().iter().map(|field| &field.name);
        let columns = names.filter_map(|name| {
            Some((name, values.column_by_name(&self.bound.origin(name)?)?.clone()))
        });
        RecordBatch::try_from_iter(columns).ok()
    }

    fn rows(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        if batch.num_rows() == 0 {
            return Ok(RecordBatch::new_empty(arrow_schema(self.bound.schema())?));
        }
        self.bound.apply(&conform(batch, &self.arrow, Matching::Name)?)
    }

    /// Fails unless deletes can pass through the transform.
    pub fn key(&self) -> Result<&[(String, String)]> {
        self.key.as_deref().ok_or_else(|| {
            Error::bad_input("a delete cannot pass through the query").with_hint(
                "It holds only a key. The query must select the key's columns as they are, and neither filter nor explode.",
            )
        })
    }

    /// The table's keys for the deleted keys of the source.
    fn keys(&self, deleted: &RecordBatch) -> Result<RecordBatch> {
        let column = |(name, origin): &(String, String)| {
            let missing = || Error::internal(format!("a delete lacks column {origin:?}"));
            Ok((name.clone(), deleted.column_by_name(origin).ok_or_else(missing)?.clone()))
        };
        let columns = self.key()?.iter().map(column).collect::<Result<Vec<_>>>()?;
        RecordBatch::try_from_iter(columns).map_err(Error::internal)
    }
}
