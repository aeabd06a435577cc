//! Alterations of the partition spec.
//!
//! A field keeps its id in every spec. In format version 1 ids go by position, so a field that is
//! dropped stays, as `void`.

use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, PartitionField, Transform};
use serde_json::json;

use crate::syntax::{free_partition_name, parse_partition_spec, partition_field_name};
use crate::{Error, Result, TableMetadata};

fn is_alike(a: &PartitionField, b: &PartitionField) -> bool {
    (a.source_id, a.transform) == (b.source_id, b.transform)
}

fn parse(table: &TableMetadata, term: &str) -> Result<PartitionField> {
    match parse_partition_spec(term, table.schema())?.fields() {
        [field] => Ok(field.clone()),
        _ => Err(Error::invalid("name one partition field")),
    }
}

pub(super) fn add(
    table: &TableMetadata,
    term: &str,
    name: Option<&str>,
) -> Result<Vec<TableUpdate>> {
    let (mut field, mut fields) = (parse(table, term)?, table.spec().fields().to_vec());
    if fields.iter().any(|own| is_alike(own, &field)) {
        return Err(Error::invalid(format!("the table is partitioned by {term} already")));
    }
    if field.transform != Transform::Identity {
        let column = table.schema().name_by_field_id(field.source_id).unwrap_or_default();
        let mut usual = partition_field_name(field.transform, column);
        if let Transform::Bucket(number) | Transform::Truncate(number) = field.transform {
            usual = format!("{usual}_{number}");
        }
        let in_use = fields.iter().filter(|own| own.transform != Transform::Void);
        let taken = Vec::from_iter(in_use.map(|own| own.name.clone()));
        field.name = free_partition_name(&usual, table.schema(), &taken);
    }
    let mut earlier = table.specs().flat_map(|spec| spec.fields());
    let earlier = earlier
        .find(|own| is_alike(own, &field) && name.is_none_or(|name| own.name == name))
        .filter(|_| table.format_version() > FormatVersion::V1);
    field.field_id = earlier.map_or(table.last_partition_id() + 1, |own| own.field_id);
    field.name = name.or(earlier.map(|own| &*own.name)).unwrap_or(&field.name).to_owned();
    for own in fields.iter_mut().filter(|own| own.transform == Transform::Void) {
        if own.name == field.name {
            own.name = format!("{}_{}", own.name, own.field_id);
        }
    }
    let is_own_column = |id| field.transform == Transform::Identity && id == field.source_id;
    if fields.iter().any(|own| own.name == field.name)
        || table.schema().field_id_by_name(&field.name).is_some_and(|id| !is_own_column(id))
    {
        return Err(Error::invalid(format!("the name {:?} is taken", field.name))
            .with_hint("Give the partition field another with AS."));
    }
    fields.push(field);
    choose(table, &fields)
}

pub(super) fn drop(table: &TableMetadata, term: &str) -> Result<Vec<TableUpdate>> {
    let mut fields = table.spec().fields().to_vec();
    let (parsed, name) = (parse(table, term).ok(), term.trim().trim_matches('`'));
    let is_meant = |own: &PartitionField| {
        own.transform != Transform::Void
            && (own.name.eq_ignore_ascii_case(name)
                || parsed.as_ref().is_some_and(|field| is_alike(own, field)))
    };
    let missing = || Error::invalid(format!("the table is not partitioned by {term}"));
    let at = fields.iter().position(is_meant).ok_or_else(missing)?;
    if table.format_version() == FormatVersion::V1 {
        fields[at].transform = Transform::Void;
    } else {
        fields.remove(at);
    }
    choose(table, &fields)
}

/// Makes the spec with `fields` the default, and adds it if the table lacks it.
fn choose(table: &TableMetadata, fields: &[PartitionField]) -> Result<Vec<TableUpdate>> {
    if let Some(known) = table.specs().find(|spec| spec.fields() == fields) {
        return Ok(vec![TableUpdate::SetDefaultSpec { spec_id: known.spec_id() }]);
    }
    let spec = serde_json::from_value(json!({"spec-id": table.next_spec_id(), "fields": fields}));
    Ok(vec![
        TableUpdate::AddSpec { spec: spec.map_err(Error::internal)? },
        TableUpdate::SetDefaultSpec { spec_id: -1 },
    ])
}
