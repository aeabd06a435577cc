//! Alterations of the partition spec.
//!
//! A partition field keeps its id in every spec. In format version 1, ids are assigned by position,
//! so a dropped field stays in the spec with the `void` transform.

use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, PartitionField, Transform};
use serde_json::json;

use crate::syntax::{free_partition_name, parse_partition_spec, partition_field_name};
use crate::{Error, Result, TableMetadata};

fn has_same_transform(a: &PartitionField, b: &PartitionField) -> bool {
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
    let mut field = parse(table, term)?;
    let mut fields = table.spec().fields().to_vec();
    if fields.iter().any(|other| has_same_transform(other, &field)) {
        return Err(Error::invalid(format!("the table is partitioned by {term} already")));
    }
    if field.transform != Transform::Identity {
        let column = table.schema().name_by_field_id(field.source_id).unwrap_or_default();
        let mut default_name = partition_field_name(field.transform, column);
        if let Transform::Bucket(number) | Transform::Truncate(number) = field.transform {
            default_name = format!("{default_name}_{number}");
        }
        let in_use = fields.iter().filter(|other| other.transform != Transform::Void);
        let taken = Vec::from_iter(in_use.map(|other| other.name.clone()));
        field.name = free_partition_name(&default_name, table.schema(), &taken);
    }
    let mut earlier = table.specs().flat_map(|spec| spec.fields());
    let earlier = earlier
        .find(|other| {
            has_same_transform(other, &field) && name.is_none_or(|name| other.name == name)
        })
        .filter(|_| table.format_version() > FormatVersion::V1);
    field.field_id = earlier.map_or(table.next_partition_field_id(), |other| other.field_id);
    field.name = name.or(earlier.map(|other| &*other.name)).unwrap_or(&field.name).to_owned();
    for other in fields.iter_mut().filter(|other| other.transform == Transform::Void) {
        if other.name == field.name {
            other.name = format!("{}_{}", other.name, other.field_id);
        }
    }
    let is_own_column = |id| field.transform == Transform::Identity && id == field.source_id;
    if fields.iter().any(|other| other.name == field.name)
        || table.schema().field_id_by_name(&field.name).is_some_and(|id| !is_own_column(id))
    {
        return Err(Error::invalid(format!("the name {:?} is taken", field.name))
            .with_hint("Give the partition field another with AS."));
    }
    fields.push(field);
    set_default_spec(table, &fields)
}

pub(super) fn drop(table: &TableMetadata, term: &str) -> Result<Vec<TableUpdate>> {
    let mut fields = table.spec().fields().to_vec();
    let parsed = parse(table, term).ok();
    let name = term.trim().trim_matches('`');
    let is_target = |candidate: &PartitionField| {
        candidate.transform != Transform::Void
            && (candidate.name.eq_ignore_ascii_case(name)
                || parsed.as_ref().is_some_and(|field| has_same_transform(candidate, field)))
    };
    let missing = || Error::invalid(format!("the table is not partitioned by {term}"));
    let index = fields.iter().position(is_target).ok_or_else(missing)?;
    if table.format_version() == FormatVersion::V1 {
        fields[index].transform = Transform::Void;
    } else {
        fields.remove(index);
    }
    set_default_spec(table, &fields)
}

/// Makes the spec with `fields` the default, and adds it if the table lacks it.
fn set_default_spec(table: &TableMetadata, fields: &[PartitionField]) -> Result<Vec<TableUpdate>> {
    if let Some(known) = table.specs().find(|spec| spec.fields() == fields) {
        return Ok(vec![TableUpdate::SetDefaultSpec { spec_id: known.spec_id() }]);
    }
    let spec = serde_json::from_value(json!({"spec-id": table.next_spec_id(), "fields": fields}));
    Ok(vec![
        TableUpdate::AddSpec { spec: spec.map_err(Error::internal)? },
        TableUpdate::SetDefaultSpec { spec_id: -1 },
    ])
}
