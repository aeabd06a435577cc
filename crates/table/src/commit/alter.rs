//! Commits changes to a table's columns, partitioning and properties.

use calve_core::alter::{Alteration, plan};
use calve_core::iceberg::spec::PartitionSpec;
use calve_core::{Error, Result, TableMetadata};

use super::{Attempt, Change, Landed};
use crate::Table;

struct Alter<'a> {
    alterations: &'a [Alteration],
    /// The metadata before and after the last attempt.
    tried: Option<(TableMetadata, TableMetadata)>,
}

impl Change for Alter<'_> {
    async fn attempt(&mut self, table: &Table) -> Result<Attempt> {
        let metadata = table.metadata();
        let (requirements, updates) = plan(metadata, self.alterations)?;
        let altered = metadata.updated(&updates, None, 0)?;
        check_old_specs(metadata, &altered)?;
        self.tried = Some((TableMetadata::clone(metadata), altered));
        Ok(Attempt { requirements, updates })
    }

    /// A later alteration may have superseded this one, so the new schema and partition spec are
    /// looked for among all the table's schemas and specs.
    async fn landed(&self, table: &Table) -> Result<Landed> {
        let (Some((before, after)), now) = (&self.tried, table.metadata()) else {
            return Ok(Landed::No);
        };
        let schema = after.schema();
        let spec = after.spec();
        let has_schema = now
            .schema_by_id(schema.schema_id())
            .is_some_and(|found| found.as_struct() == schema.as_struct());
        let has_spec = match before.spec_by_id(spec.spec_id()) {
            Ok(_) => before.spec() == spec || now.spec() == spec,
            Err(_) => now.spec_by_id(spec.spec_id()).is_ok_and(|found| found == spec),
        };
        let (old, new) = (before.properties(), after.properties());
        let has_properties = old.iter().chain(new.iter()).all(|(name, _)| {
            old.get(name) == new.get(name) || now.properties().get(name) == new.get(name)
        });
        let has_version = now.format_version() >= after.format_version();
        let has_all = has_schema && has_spec && has_properties && has_version;
        Ok(if has_all { Landed::Yes } else { Landed::No })
    }
}

/// Fails if a dropped column is in an old partition spec. Other engines bind every spec to the
/// current schema, and fail on a spec whose source column is gone.
fn check_old_specs(before: &TableMetadata, after: &TableMetadata) -> Result<()> {
    let sources = after.specs().flat_map(|spec| PartitionSpec::fields(spec));
    let mut gone = sources.filter(|field| after.schema().field_by_id(field.source_id).is_none());
    match gone.find_map(|field| before.schema().name_by_field_id(field.source_id)) {
        Some(name) => Err(Error::invalid(format!(
            "column {name:?} is in an earlier partition spec, which other engines could not read without it"
        ))),
        None => Ok(()),
    }
}

impl Table {
    /// Applies all of `alterations` in one commit. If another writer commits first, the alterations
    /// are applied to that writer's version.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn alter(&mut self, alterations: &[Alteration]) -> Result<()> {
        self.apply(&mut Alter { alterations, tried: None }).await.map(drop)
    }
}
