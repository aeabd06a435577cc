//! One file: its history, its metrics, its deletes and its row groups.

use calve_core::manifest::{Content, FileFormat};
use calve_table::inspect::{ColumnInfo, FileHistory, FileInfo};
use leptos::prelude::*;

use super::snapshot::{files, left_out};
use crate::page::format;
use crate::page::list::{column, given, list, numbers};
use crate::page::parts::*;
use crate::protocol::{Chunk, FilesQuestion};

fn history(found: FileHistory) -> AnyView {
    let several = |parts: Vec<AnyView>, none| {
        if parts.is_empty() { styled("faint", none) } else { group("inline", parts) }
    };
    let known = facts(vec![
        (
            "Added by",
            found.added_by.map_or_else(|| styled("faint", "an expired snapshot"), snapshot_link),
        ),
        (
            "Removed by",
            several(found.removed_by.iter().map(snapshot_link).collect(), "no snapshot"),
        ),
        ("Last in", maybe(found.last_in, snapshot_link)),
        (
            "Still in",
            several(
                found.refs.iter().map(|name| styled("badge ref", name)).collect(),
                "no branch or tag",
            ),
        ),
    ]);
    group("stack", vec![known, left_out(&found.damage)])
}

fn metrics(file: &FileInfo) -> AnyView {
    let headers = vec![
        column("Column", 9.0, 1),
        column("Lower bound", 11.0, 2),
        column("Upper bound", 11.0, 2),
        numbers("Values", 7.0),
        numbers("Nulls", 6.0),
        numbers("NaNs", 5.0),
        numbers("Size", 6.5),
    ];
    list("column", given(&file.columns), headers, |(name, found): (String, ColumnInfo)| {
        vec![
            text(&name),
            maybe(found.lower.as_deref(), code),
            maybe(found.upper.as_deref(), code),
            maybe(found.values, number),
            maybe(found.nulls, number),
            maybe(found.nans, number),
            maybe(found.size.map(i64::unsigned_abs), bytes),
        ]
    })
}

fn row_groups(question: FilesQuestion) -> AnyView {
    let headers = vec![
        numbers("Group", 4.5),
        numbers("Rows", 6.0),
        column("Column", 8.0, 1),
        column("Least", 10.0, 2),
        column("Greatest", 10.0, 2),
        numbers("Nulls", 5.0),
        numbers("Size", 6.5),
        numbers("Unpacked", 6.5),
        column("Stored as", 12.0, 2),
    ];
    list("column chunk", question, headers, |Chunk { row_group, rows, column: chunk }| {
        vec![
            number(row_group),
            number(rows),
            text(&chunk.name),
            maybe(chunk.lower.as_deref(), code),
            maybe(chunk.upper.as_deref(), code),
            maybe(chunk.nulls, number),
            bytes(chunk.size.unsigned_abs()),
            bytes(chunk.uncompressed_size.unsigned_abs()),
            styled(
                "faint",
                &format!(
                    "{}, {}, {}",
                    chunk.physical_type,
                    chunk.compression,
                    chunk.encodings.join(" ")
                ),
            ),
        ]
    })
}

fn about(file: &FileInfo) -> AnyView {
    let mut known = vec![
        ("Path", code(&file.file_path)),
        ("Holds", text(&format!("{}, as {:?}", format::content(file.content), file.file_format))),
        ("Partition", text(&format::partition(&file.partition))),
        ("Rows", number(file.record_count)),
        ("Size", bytes(file.file_size_in_bytes)),
        ("Sequence number", number(file.sequence_number)),
    ];
    known.extend(
        (!file.equality_columns.is_empty())
            .then(|| ("Compares", text(&file.equality_columns.join(", ")))),
    );
    facts(known)
}

pub fn view(path: String, at: String) -> Vec<AnyView> {
    let damage = super::snapshot::damage(at.clone());
    let top = heading("File", format::file_name(&path), vec![]);
    let question = FilesQuestion::File { at: at.clone(), path: path.clone() };
    let entry = answer(question.clone(), |file| about(&file));
    let past = answer(FilesQuestion::FileHistory { path: path.clone() }, history);
    let details = if_answered(question, move |file: FileInfo| {
        let related = if file.content == Content::Data {
            "Deletes that apply to it"
        } else {
            "Data files that it applies to"
        };
        let mut sections = vec![
            card("Column metrics", vec![metrics(&file)]),
            card(
                related,
                vec![files(
                    FilesQuestion::Related { at: at.clone(), path: path.clone() },
                    at.clone(),
                )],
            ),
        ];
        if file.file_format == FileFormat::Parquet {
            sections.push(card(
                "Row groups",
                vec![row_groups(FilesQuestion::RowGroups { at: at.clone(), path: path.clone() })],
            ));
        }
        group("stack", sections)
    });
    vec![
        top,
        damage,
        group("halves", vec![card("Entry", vec![entry]), card("History", vec![past])]),
        details,
    ]
}
