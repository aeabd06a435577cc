//! Matches the columns of a query's result to table columns that have been renamed since.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Field;
use calve_core::evolve::ColumnNames;
use calve_core::iceberg::spec::Schema;
use calve_core::schema::{find_field, new_schema};
use calve_core::{Error, Result};
use calve_decode::former_name_note;
use calve_table::Table;

use super::BoundTransform;

/// A transform, and the schema of its result under the table's current names.
struct Renamed {
    inner: Arc<dyn BoundTransform>,
    schema: Schema,
}

/// `bound`, with each former name of a column of `table` replaced by the current one.
pub(crate) fn with_current_names(
    bound: Arc<dyn BoundTransform>,
    table: &Table,
    note: impl Fn(String),
) -> Result<Arc<dyn BoundTransform>> {
    let names = ColumnNames::of(table.metadata(), table.schema());
    let mut fields = bound.schema().as_struct().fields().to_vec();
    for column in table.schema().as_struct().fields() {
        let position =
            |name: &str| find_field(fields.iter().map(|field| field.name.as_str()), name);
        let former = names.former(column.id).iter().find_map(|name| position(name));
        if let (None, Some(index)) = (position(&column.name), former) {
            note(former_name_note(&fields[index].name, &column.name));
            Arc::make_mut(&mut fields[index]).name.clone_from(&column.name);
        }
    }
    if fields == bound.schema().as_struct().fields() {
        return Ok(bound);
    }
    Ok(Arc::new(Renamed { inner: bound, schema: new_schema(&fields)? }))
}

impl BoundTransform for Renamed {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (result, columns, _) = self.inner.apply(batch)?.into_parts();
        let pairs = result.fields().iter().zip(self.schema.as_struct().fields());
        let fields = pairs.map(|(field, current)| Field::clone(field).with_name(&current.name));
        RecordBatch::try_new(arrow_schema::Schema::new(Vec::from_iter(fields)).into(), columns)
            .map_err(Error::internal)
    }

    fn origin(&self, column: &str) -> Option<String> {
        let index =
            self.schema.as_struct().fields().iter().position(|field| field.name == column)?;
        self.inner.origin(&self.inner.schema().as_struct().fields()[index].name)
    }
}
