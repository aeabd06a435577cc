//! How a snapshot's bytes are spread, what slows the table, and what a compaction would do.

use calve_table::inspect::{Finding, PartitionInfo, Repair, RewriteInfo};
use leptos::prelude::*;

use super::snapshot::damage;
use crate::page::list::{column, list, numbers};
use crate::page::parts::*;
use crate::page::route::{self, Route};
use crate::page::{chart, format, treemap};
use crate::protocol::{FilesQuestion, Layout, Preview};

fn repair_command(repair: Repair) -> String {
    match repair {
        Repair::Compact => "calve compact TABLE".to_owned(),
        Repair::Expire => "calve expire TABLE".to_owned(),
        Repair::ExpireAllBut(keep) => format!("calve expire TABLE --keep {keep} --older-than 0s"),
    }
}

fn findings(all: Vec<Finding>) -> AnyView {
    if all.is_empty() {
        return styled("good verdict", "Nothing slows this table down.");
    }
    let drawn = all.into_iter().map(|Finding { problem, repair, .. }| {
        let command = repair.map(repair_command);
        view! { <li><span>{problem}</span>{command.as_deref().map(code)}</li> }
    });
    view! { <ul class="findings">{Vec::from_iter(drawn)}</ul> }.into_any()
}

fn partitions(at: String) -> AnyView {
    let headers = vec![
        column("Partition", 12.0, 1),
        numbers("Rows stored", 9.0),
        numbers("Data files", 7.0),
        numbers("Size", 7.0),
        numbers("Mean file", 7.0),
        numbers("Delete files", 7.0),
    ];
    list("partition", FilesQuestion::Partitions { at }, headers, |found: PartitionInfo| {
        let own_files = route::to("snapshot")
            .with("search", calve_table::inspect::format_partition(&found.partition));
        vec![
            link("", &own_files, &format::partition(&found.partition)),
            number(found.record_count),
            number(found.file_count),
            bytes(found.total_data_file_size_in_bytes),
            maybe(found.total_data_file_size_in_bytes.checked_div(found.file_count), bytes),
            number(found.position_delete_file_count + found.equality_delete_file_count),
        ]
    })
}

fn compaction(size: String) -> AnyView {
    answer(FilesQuestion::Compaction { size: size.clone() }, move |preview: Preview| {
        let target = format::bytes(preview.target_bytes);
        if preview.tasks == 0 {
            return empty(&format!("At {target}, a compaction would rewrite no data file"));
        }
        let files = format::counted(preview.files, "data file");
        let amount = format::bytes(preview.bytes);
        let words = format!(
            "At {target}, {files} of {amount} would become about {}.",
            format::number(preview.files_after)
        );
        let headers = vec![
            column("Partition", 12.0, 1),
            numbers("Data files", 7.0),
            numbers("Size", 7.0),
            numbers("Delete files", 7.0),
            numbers("Files after", 7.0),
        ];
        let tasks = list(
            "task",
            FilesQuestion::Rewrites { size: size.clone() },
            headers,
            |task: RewriteInfo| {
                let partition =
                    maybe(Some(task.partition.as_str()).filter(|name| !name.is_empty()), text);
                vec![
                    partition,
                    number(task.files),
                    bytes(task.bytes),
                    number(task.delete_files),
                    number(task.files_after),
                ]
            },
        );
        group("", vec![styled("verdict", &words), tasks])
    })
}

pub fn view(route: &Route, at: String) -> Vec<AnyView> {
    let spread = if_answered(FilesQuestion::Layout { at: at.clone() }, |layout: Layout| {
        if layout.tiles.is_empty() {
            return ().into_any();
        }
        let maps = [
            ("Partitions by size", treemap::treemap(&layout.tiles)),
            ("File sizes", chart::histogram(&layout)),
        ];
        group("halves uneven", maps.map(|(title, map)| card(title, vec![map])).into())
    });
    let size = group(
        "controls",
        vec![form(&[("size", "Target file size", "the table's own")], "Preview")],
    );
    vec![
        heading(
            "Partitions and health",
            "Where the bytes are, and what makes reads slow.",
            vec![form(&[SNAPSHOT], "Show")],
        ),
        damage(at.clone()),
        spread,
        card("Health now", vec![answer(FilesQuestion::Health, findings)]),
        card("Partitions", vec![partitions(at)]),
        card("What a compaction would do now", vec![size, compaction(route.get("size"))]),
    ]
}
