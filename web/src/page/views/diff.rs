//! What differs between two snapshots.

use calve_table::inspect::{Changed, FileInfo, PartitionChange, SnapshotId, Totals};
use leptos::prelude::*;

use super::rows;
use crate::page::format;
use crate::page::list::{column, given, list, numbers};
use crate::page::parts::*;
use crate::page::route::Route;
use crate::protocol::{DiffSummary, FilesQuestion, Pair, RowsOf};

/// Draws one total of what was added and of what was removed, as in `+12 −3`.
fn both(
    added: &Totals,
    removed: &Totals,
    part: fn(&Totals) -> u64,
    write: fn(u64) -> String,
) -> AnyView {
    let sides = [("good", '+', part(added)), ("bad", '−', part(removed))]
        .into_iter()
        .filter(|side| side.2 > 0);
    let sides = Vec::from_iter(
        sides.map(|(class, sign, count)| styled(class, &format!("{sign}{}", write(count)))),
    );
    maybe(Some(sides).filter(|sides| !sides.is_empty()), |sides| group("inline", sides))
}

const PARTS: [&str; 4] = ["Rows stored", "Data files", "Delete files", "Size"];

fn amounts(added: &Totals, removed: &Totals) -> [AnyView; 4] {
    [
        both(added, removed, |totals| totals.records, format::number),
        both(added, removed, |totals| totals.data_files, format::number),
        both(added, removed, |totals| totals.delete_files, format::number),
        both(added, removed, |totals| totals.bytes, format::bytes),
    ]
}

fn changes(all: &[Changed]) -> AnyView {
    let headers = ["Name", "Before", "After"].map(|title| column(title, 8.0, 1)).into();
    list("change", given(all), headers, |Changed { name, before, after, .. }| {
        vec![
            code(&name),
            maybe(before, |was| styled("code bad", &was)),
            maybe(after, |is| styled("code good", &is)),
        ]
    })
}

fn partitions(pair: Pair) -> AnyView {
    let headers =
        [column("Partition", 10.0, 1)].into_iter().chain(PARTS.map(|title| numbers(title, 11.0)));
    list(
        "partition",
        FilesQuestion::DiffPartitions(pair),
        headers.collect(),
        |change: PartitionChange| {
            [text(&format::partition(&change.partition))]
                .into_iter()
                .chain(amounts(&change.added, &change.removed))
                .collect()
        },
    )
}

fn files(pair: Pair, from: Option<SnapshotId>, to: Option<SnapshotId>) -> AnyView {
    let headers = vec![
        column("Change", 6.5, 0),
        column("File", 18.0, 3),
        column("Holds", 9.0, 0),
        column("Partition", 10.0, 2),
        numbers("Rows", 7.0),
        numbers("Size", 6.5),
    ];
    list(
        "file",
        FilesQuestion::DiffFiles(pair),
        headers,
        move |(file, is_added): (FileInfo, bool)| {
            let (class, word, holder) =
                if is_added { ("badge good", "added", to) } else { ("badge bad", "removed", from) };
            vec![
                styled(class, word),
                file_link(&holder.map(|id| id.to_string()).unwrap_or_default(), &file.file_path),
                text(format::content(file.content)),
                text(&format::partition(&file.partition)),
                number(file.record_count),
                bytes(file.file_size_in_bytes),
            ]
        },
    )
}

pub fn view(route: &Route, to: String) -> Vec<AnyView> {
    // The table as it is now can have columns and properties that no snapshot has yet.
    let from = route.get("from");
    let pair = Pair { to: if from.is_empty() { to } else { route.get("snapshot") }, from };
    let is_empty = pair.from.is_empty() && pair.to.is_empty();
    let compare = || {
        answer(FilesQuestion::Diff(pair.clone()), move |found: DiffSummary| {
            let end =
                |id: Option<SnapshotId>| id.map_or_else(|| text("an empty table"), snapshot_link);
            let unknown = || empty("Not known, since the metadata file of that time is gone");
            let settings = vec![
                card("Schema", vec![changes(&found.schema)]),
                card("Properties", vec![found.properties.as_deref().map_or_else(unknown, changes)]),
            ];
            group(
                "stack",
                vec![
                    group("inline", vec![text("From"), end(found.from), text("to"), end(found.to)]),
                    super::snapshot::left_out(&found.damage),
                    figures(PARTS.into_iter().zip(amounts(&found.added, &found.removed)).collect()),
                    card("Partitions", vec![partitions(pair.clone())]),
                    card("Files", vec![files(pair.clone(), found.from, found.to)]),
                    group("halves", settings),
                    card("Rows", vec![rows::grid(RowsOf::Diff(pair.clone()))]),
                ],
            )
        })
    };
    let ends = form(&[("from", "From", "its parent"), ("snapshot", "To", "current")], "Compare");
    vec![
        heading("Diff", "Each end is a snapshot id, a branch, a tag or a time.", vec![ends]),
        if is_empty { empty("The table has no snapshot yet") } else { compare() },
    ]
}
