//! Which columns a job's records fill, and which are constants or come from message metadata.

use std::collections::HashMap;
use std::sync::Arc;

use calve_core::evolve::ColumnNames;
use calve_core::iceberg::spec::{NestedFieldRef, Schema};
use calve_core::schema::{find_field, new_schema};
use calve_core::{Error, Result};
use calve_decode::with_constants;
use calve_table::Table;

use crate::input::Input;
use crate::sink::soft_delete;
use crate::transform::Reshape;

impl Input {
    /// The columns that the user has stated, with the constants and the metadata columns that those
    /// leave out.
    pub fn stated_schema(&self) -> Result<Option<Schema>> {
        let Some(schema) = &self.schema else { return Ok(None) };
        let fields = schema.as_struct().fields();
        let names = fields.iter().map(|field| field.name.as_str());
        let mut options = self.options.clone();
        options.constants.retain(|(name, _)| find_field(names.clone(), name).is_none());
        let schema = match options.constants.is_empty() {
            true => schema.clone(),
            false => with_constants(fields.to_vec(), &options)?,
        };
        self.with_metadata_columns(schema).map(Some)
    }

    /// `schema`, followed by the metadata columns that it lacks.
    pub fn with_metadata_columns(&self, schema: Schema) -> Result<Schema> {
        let mut missing = self.metadata.groups().concat();
        missing.retain(|field| schema.field_by_name(&field.name).is_none());
        match missing.is_empty() {
            true => Ok(schema),
            false => new_schema(&[schema.as_struct().fields(), &missing].concat()),
        }
    }

    /// The columns of `source` that the records' own values fill.
    pub fn payload_schema(&self, source: &Schema) -> Result<Arc<Schema>> {
        // Fields that go by position stay the stated ones, whatever is added to the table or moved.
        let stated = self.stated_schema()?.filter(|_| self.is_positional());
        let stated_fields = stated.iter().flat_map(|stated| stated.as_struct().fields());
        let (by_name, by_id): (HashMap<_, _>, HashMap<_, _>) = (stated_fields.zip(0..))
            .map(|(field, index)| ((field.name.as_str(), index), (field.id, index)))
            .unzip();
        let position = |field: &NestedFieldRef| match stated {
            Some(_) => by_name.get(field.name.as_str()).or(by_id.get(&field.id)).copied(),
            None => Some(0_usize),
        };
        let mut fields = source.as_struct().fields().to_vec();
        fields.retain(|field| !self.metadata.contains(&field.name) && position(field).is_some());
        fields.retain(|field| !(self.is_positional() && soft_delete::is_own_column(field)));
        fields.sort_by_cached_key(position);
        let payload = Schema::builder().with_fields(fields).build().map_err(Error::internal)?;
        let key = source.identifier_field_ids().filter(|id| payload.field_by_id(*id).is_some());
        let key = Vec::from_iter(key);
        let keyed = payload.into_builder().with_identifier_field_ids(key);
        keyed.build().map(Arc::new).map_err(Error::internal)
    }
}

/// How the source's columns become a table's.
#[derive(Clone)]
pub(crate) enum ColumnMapping {
    /// Records are decoded straight into the table's columns.
    Direct,
    /// Records are decoded into columns of their own, and a transform makes the table's from those.
    Transformed(Arc<Reshape>),
}

impl ColumnMapping {
    /// The columns that records are decoded into.
    pub fn source_schema<'a>(&'a self, table: &'a Table) -> &'a Schema {
        match self {
            Self::Direct => table.schema(),
            Self::Transformed(reshape) => &reshape.source,
        }
    }

    /// The former names and the reserved names among those columns. A transform's source has neither.
    pub fn column_names(&self, table: &Table) -> ColumnNames {
        match self {
            Self::Direct => ColumnNames::of(table.metadata(), table.schema()),
            Self::Transformed(_) => ColumnNames::default(),
        }
    }
}
