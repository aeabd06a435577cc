//! Which columns a job's records fill, and which come from its flags or from Kafka.

use std::collections::HashMap;
use std::sync::Arc;

use calve_core::evolve::ColumnNames;
use calve_core::iceberg::spec::{NestedFieldRef, Schema};
use calve_core::schema::{find_field, new_schema};
use calve_core::{Error, Result};
use calve_decode::{Options, with_constants};
use calve_table::Table;

use crate::Ingest;
use crate::messages::metadata_fields;

impl Ingest {
    /// `--schema`, with the constants and the metadata columns that it leaves out.
    pub(crate) fn stated_schema(&self) -> Result<Option<Schema>> {
        let Some(schema) = &self.schema else { return Ok(None) };
        let (fields, mut options) = (schema.as_struct().fields(), self.options.clone());
        options.constants.retain(|(name, _)| {
            find_field(fields.iter().map(|field| field.name.as_str()), name).is_none()
        });
        let schema = if options.constants.is_empty() {
            schema.clone()
        } else {
            with_constants(fields.to_vec(), &options)?
        };
        self.with_metadata_columns(schema).map(Some)
    }

    pub(crate) fn with_metadata_columns(&self, schema: Schema) -> Result<Schema> {
        let missing = Vec::from_iter(metadata_fields().filter(|field| {
            self.kafka.with_metadata && schema.field_by_name(&field.name).is_none()
        }));
        if missing.is_empty() {
            Ok(schema)
        } else {
            new_schema(&[schema.as_struct().fields(), &missing].concat())
        }
    }

    /// The columns that rows have as they are read: those of `table`, unless there is a transform.
    pub(crate) fn source_schema<'a>(&'a self, table: &'a Schema) -> &'a Schema {
        self.reshape.as_ref().map_or(table, |reshape| &reshape.source)
    }

    /// The options by which records are decoded for `table`, or for no table.
    pub(crate) fn decode_options(&self, table: Option<&Table>) -> Options {
        let mut options = self.options.clone();
        options.are_types_stated = self.schema.is_some();
        options.column_names =
            Arc::new(table.map(|table| self.column_names(table)).unwrap_or_default());
        options
    }

    /// The former and the reserved names among the source's columns. Those of a transform's source
    /// are not the table's, and have neither.
    pub(crate) fn column_names(&self, table: &Table) -> ColumnNames {
        match self.transform {
            Some(_) => ColumnNames::default(),
            None => ColumnNames::of(table.metadata(), table.schema()),
        }
    }

    /// Those of the source's columns that records fill.
    pub(crate) fn payload_schema(&self, table: &Schema) -> Result<Arc<Schema>> {
        let table = self.source_schema(table);
        // Fields that go by position stay those of `--schema`, whatever is added to the table or moved.
        let is_positional = self.options.header == Some(false)
            || (self.topics().is_some() && self.format.is_some_and(|format| format.is_delimited()));
        let stated = self.stated_schema()?.filter(|_| is_positional);
        let places = stated.iter().flat_map(|stated| stated.as_struct().fields()).enumerate();
        let (by_name, by_id): (HashMap<_, _>, HashMap<_, _>) =
            places.map(|(at, own)| ((own.name.as_str(), at), (own.id, at))).unzip();
        let place = |field: &NestedFieldRef| match stated {
            Some(_) => by_name.get(field.name.as_str()).or(by_id.get(&field.id)).copied(),
            None => Some(0),
        };
        let is_filled = |field: &&NestedFieldRef| {
            !(self.kafka.with_metadata && metadata_fields().any(|own| own.name == field.name))
                && place(field).is_some()
        };
        let mut fields =
            Vec::from_iter(table.as_struct().fields().iter().filter(is_filled).cloned());
        fields.sort_by_cached_key(place);
        let payload = Schema::builder().with_fields(fields).build().map_err(Error::internal)?;
        let key = Vec::from_iter(
            table.identifier_field_ids().filter(|id| payload.field_by_id(*id).is_some()),
        );
        let keyed = payload.into_builder().with_identifier_field_ids(key);
        keyed.build().map(Arc::new).map_err(Error::internal)
    }
}
