//! The table's definition: its columns, layout, refs and properties.

use calve_table::inspect::{RefInfo, SchemaInfo};
use leptos::prelude::*;

use crate::page::list::{column, list, numbers, pairs};
use crate::page::parts::*;
use crate::protocol::{Column, Head, MetadataQuestion};

fn columns() -> AnyView {
    let headers = vec![
        numbers("Id", 3.5),
        column("Name", 9.0, 1),
        column("Type", 12.0, 2),
        column("Nulls", 14.0, 0),
    ];
    list(
        "column",
        MetadataQuestion::Columns,
        headers,
        |Column { id, name, ty, is_required, .. }| {
            let nulls = match (id, is_required) {
                (None, _) => styled("bad", "Calve cannot read this type"),
                (_, true) => text("not null"),
                _ => styled("faint", "allowed"),
            };
            vec![maybe(id, number), text(&name), code(&ty), nulls]
        },
    )
}

fn refs() -> AnyView {
    let headers = vec![column("Name", 8.0, 1), column("Kind", 5.0, 0), column("Snapshot", 12.0, 0)];
    list("ref", MetadataQuestion::Refs, headers, |found: RefInfo| {
        vec![
            styled("badge ref", &found.name),
            text(&found.r#type.to_string()),
            snapshot_link(found.snapshot_id),
        ]
    })
}

fn schemas() -> AnyView {
    let headers = vec![column("Id", 7.0, 0), column("Columns", 24.0, 4), column("Key", 6.0, 1)];
    list("schema", MetadataQuestion::Schemas, headers, |found: SchemaInfo| {
        let id = [number(found.schema_id)]
            .into_iter()
            .chain(found.is_current.then(|| styled("badge ref", "current")));
        vec![group("inline", id.collect()), code(&found.schema), code(&found.key.join(", "))]
    })
}

pub fn view(Head { overview, version, .. }: &Head) -> Vec<AnyView> {
    let stated = |value: &str| maybe(Some(value).filter(|value| !value.is_empty()), code);
    let details = facts(vec![
        ("Location", code(&overview.location)),
        ("Metadata file", code(version)),
        ("UUID", maybe(overview.uuid.as_deref(), code)),
        ("Format version", number(overview.format_version)),
        ("Partitioned by", stated(&overview.partition_by)),
        ("Sorted by", stated(&overview.sort_by)),
    ]);
    vec![
        heading("Schema and settings", "The table as it is defined now.", vec![]),
        card("Table", vec![details]),
        card("Columns", vec![columns()]),
        group(
            "halves",
            vec![
                card("Branches and tags", vec![refs()]),
                card("Properties", vec![pairs("value", &overview.properties)]),
            ],
        ),
        card("Schemas", vec![schemas()]),
    ]
}
