//! The definition of a new table, and the check that an existing table matches a definition.

use std::collections::BTreeMap;

use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, PartitionSpec, Schema, SortOrder};
use uuid::Uuid;

use super::TableMetadata;
use crate::error::refused;
use crate::properties::{NEW_TABLE_DEFAULTS, Properties, parse_format_version};
use crate::syntax::{
    format_partition_spec, format_schema, format_sort_order, parse_partition_spec, parse_sort_order,
};
use crate::{Error, Result, Setting};

/// The layout and the settings of a table, apart from its columns. An option that is left out takes
/// its default in a new table, and matches anything in an existing table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TableDefinition {
    /// The partition spec, as in `loc, day(ts)`.
    pub partition_by: Option<String>,
    /// The sort order, as in `ts desc, id`.
    pub sort_by: Option<String>,
    /// The names of the identifier columns. These columns become required.
    pub key: Option<String>,
    /// The format version. The default is 2.
    pub format_version: Option<FormatVersion>,
    /// Table properties.
    pub properties: BTreeMap<String, String>,
    /// Where the table's files go, if the catalog allows a choice.
    pub location: Option<String>,
}

impl TableDefinition {
    /// Returns the updates that create this table with `schema`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn updates(
        &self,
        schema: &Schema,
        location: &str,
        uuid: Uuid,
    ) -> Result<Vec<TableUpdate>> {
        let schema = self.with_identifier_fields(schema)?;
        let format_version = self.wanted_version()?.unwrap_or(FormatVersion::V2);
        crate::schema::check_version(&schema, None, format_version)?;
        let defaults = NEW_TABLE_DEFAULTS.iter().map(|(k, v)| ((*k).to_owned(), (*v).to_owned()));
        let properties = Properties(defaults.chain(self.stored_properties()).collect());
        properties.check(&schema)?;
        let spec = self.spec(&schema)?.unwrap_or_else(PartitionSpec::unpartition_spec);
        let sort_order = self.order(&schema)?.unwrap_or_else(SortOrder::unsorted_order);
        Ok(vec![
            TableUpdate::AssignUuid { uuid },
            TableUpdate::UpgradeFormatVersion { format_version },
            TableUpdate::AddSchema { schema },
            TableUpdate::SetCurrentSchema { schema_id: -1 },
            TableUpdate::AddSpec { spec: spec.into_unbound() },
            TableUpdate::SetDefaultSpec { spec_id: -1 },
            TableUpdate::AddSortOrder { sort_order },
            TableUpdate::SetDefaultSortOrder { sort_order_id: -1 },
            TableUpdate::SetLocation { location: location.to_owned() },
            TableUpdate::SetProperties { updates: properties.0.into_iter().collect() },
        ])
    }

    /// Fails if anything stated here, or `schema`, contradicts `table`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn check(&self, schema: Option<&Schema>, table: &TableMetadata) -> Result<()> {
        let check_matches = |what: &str, wanted: Option<String>, actual: String| match wanted {
            Some(wanted) if wanted != actual => {
                let actual =
                    if actual.is_empty() { "none".to_owned() } else { format!("`{actual}`") };
                Err(Error::invalid(format!(
                    "the table exists, and its {what} is {actual}, not `{wanted}`"
                ))
                .with_hint("Leave the option out to use the table as it is."))
            }
            _ => Ok(()),
        };
        let columns = table.schema();
        let schema = schema.map(|schema| self.with_identifier_fields(schema)).transpose()?;
        // A job that has evolved its table must still start with the same command.
        let had = |text: &String| {
            table.schemas.all.values().any(|old| format_schema(&old.value.schema) == *text)
        };
        check_matches(
            "schema",
            schema.as_ref().map(format_schema).filter(|text| !had(text)),
            format_schema(columns),
        )?;
        let spec = |spec: &PartitionSpec| format_partition_spec(spec, columns);
        check_matches("partitioning", self.spec(columns)?.as_ref().map(spec), spec(table.spec()))?;
        let order = |order: &SortOrder| format_sort_order(order, columns);
        check_matches(
            "sort order",
            self.order(columns)?.as_ref().map(order),
            order(table.sort_order()),
        )?;
        let key = self.key.as_ref().map(|_| self.with_identifier_fields(columns)).transpose()?;
        check_matches("key", key.as_ref().map(format_key), format_key(columns))?;
        let number = |version: FormatVersion| (version as u8).to_string();
        check_matches(
            "format version",
            self.wanted_version()?.map(number),
            number(table.format_version()),
        )?;
        let location = self.location.as_ref().map(|l| l.trim_end_matches('/').to_owned());
        check_matches("location", location, table.location().to_owned())?;
        self.stored_properties().try_for_each(|(name, value)| {
            let actual = table.properties().get(&name).unwrap_or_default().to_owned();
            check_matches(&format!("property {name}"), Some(value), actual)
        })
    }

    /// Returns the requested format version. As in Java, it may also be given as the property
    /// `format-version`, which is not stored.
    pub fn wanted_version(&self) -> Result<Option<FormatVersion>> {
        let by_property =
            self.properties.get("format-version").map(|text| parse_format_version(text));
        match (self.format_version, by_property.transpose()?) {
            (Some(a), Some(b)) if a != b => Err(Error::invalid("two format versions were given")),
            (a, b) => Ok(a.or(b)),
        }
    }

    fn stored_properties(&self) -> impl Iterator<Item = (String, String)> {
        self.properties.clone().into_iter().filter(|(name, _)| name != "format-version")
    }

    fn spec(&self, schema: &Schema) -> Result<Option<PartitionSpec>> {
        let spec = self.partition_by.as_ref().map(|text| parse_partition_spec(text, schema));
        spec.transpose().map_err(|error| error.located(Setting::PartitionBy))
    }

    fn order(&self, schema: &Schema) -> Result<Option<SortOrder>> {
        let order = self.sort_by.as_ref().map(|text| parse_sort_order(text, schema));
        order.transpose().map_err(|error| error.located(Setting::SortBy))
    }

    fn with_identifier_fields(&self, schema: &Schema) -> Result<Schema> {
        let Some(key) = &self.key else { return Ok(schema.clone()) };
        let names = crate::syntax::parse_columns(key, schema)
            .map_err(|error| error.located(Setting::Key))?;
        let mut fields = schema.as_struct().fields().to_vec();
        let mut ids = Vec::new();
        for field in fields.iter_mut().filter(|field| names.contains(&field.name)) {
            std::sync::Arc::make_mut(field).required = true;
            ids.push(field.id);
        }
        let built = Schema::builder().with_fields(fields).with_identifier_field_ids(ids).build();
        built.map_err(|error| refused(error).located(Setting::Key))
    }
}

fn format_key(schema: &Schema) -> String {
    let mut ids: Vec<i32> = schema.identifier_field_ids().collect();
    ids.sort_unstable();
    ids.iter().filter_map(|id| schema.name_by_field_id(*id)).collect::<Vec<_>>().join(", ")
}
