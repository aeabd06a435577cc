//! One snapshot: its summary, its manifests and its files.

use calve_table::inspect::{ManifestContent, ManifestInfo, SnapshotInfo};
use leptos::prelude::*;

use super::timeline::operation;
use crate::page::list::{column, given, list, numbers, pairs};
use crate::page::parts::*;
use crate::page::route::{self, Route};
use crate::page::{app, format};
use crate::protocol::{Failure, FilesQuestion, ListedFile, MetadataQuestion, Write};

/// Lists the files that `question` returns.
pub fn files(question: FilesQuestion, at: String) -> AnyView {
    let headers = vec![
        column("File", 18.0, 3),
        column("Holds", 9.0, 0),
        column("Partition", 10.0, 2),
        numbers("Rows", 7.0),
        numbers("Size", 6.5),
        numbers("Sequence", 6.0),
        numbers("Delete files", 7.0),
    ];
    list("file", question, headers, move |ListedFile { file, deletes }| {
        vec![
            file_link(&at, &file.file_path),
            text(format::content(file.content)),
            text(&format::partition(&file.partition)),
            number(file.record_count),
            bytes(file.file_size_in_bytes),
            number(file.sequence_number),
            maybe((deletes > 0).then_some(deletes), |count| {
                styled("badge warm", &format::number(count))
            }),
        ]
    })
}

fn manifests(at: String) -> AnyView {
    let headers = vec![
        column("Manifest", 18.0, 3),
        column("Holds", 5.5, 0),
        column("Partition bounds", 14.0, 3),
        numbers("Added", 5.0),
        numbers("Kept", 5.0),
        numbers("Removed", 6.0),
        numbers("Size", 6.5),
    ];
    list(
        "manifest",
        FilesQuestion::Manifests { at: at.clone() },
        headers,
        move |manifest: ManifestInfo| {
            let own_files = route::to("").with("snapshot", &at).with("manifest", &manifest.path);
            let bounds = Vec::from_iter(
                manifest.partition_bounds.iter().map(|(name, range)| format!("{name}: {range}")),
            );
            vec![
                link("code", &own_files, format::file_name(&manifest.path)),
                text(if matches!(manifest.content, ManifestContent::Data) {
                    "data"
                } else {
                    "deletes"
                }),
                manifest.damage.map_or_else(
                    || text(&bounds.join("; ")),
                    |why| styled("bad", &format!("Unreadable: {why}")),
                ),
                maybe(manifest.added_files_count, number),
                maybe(manifest.existing_files_count, number),
                maybe(manifest.deleted_files_count, number),
                bytes(manifest.length),
            ]
        },
    )
}

/// Says which manifests' files are missing from the view.
pub fn damage(at: String) -> AnyView {
    if_answered(FilesQuestion::Damage { at }, |errors: Vec<String>| left_out(&errors))
}

/// Warns that some manifests cannot be read, unless `errors` is empty.
pub fn left_out(errors: &[String]) -> AnyView {
    let Some(first) = errors.first() else { return ().into_any() };
    let manifests = format::counted(errors.len() as u64, "manifest");
    failure(Failure {
        message: format!("The files of {manifests} are left out."),
        hint: Some(first.clone()),
    })
}

fn about(snapshot: &SnapshotInfo, can_write: bool) -> Vec<AnyView> {
    let id = snapshot.snapshot_id;
    let total = |key: &str| snapshot.summary.get(key)?.parse::<u64>().ok();
    let mut actions = vec![
        link("button", &route::to("diff"), "What it changed"),
        link("button", &route::to("rows").with("snapshot", id.to_string()), "Its rows"),
    ];
    if can_write {
        actions.push(button("", "Tag", move || {
            app().change.set(Some(Write::Tag { snapshot: id, name: String::new() }))
        }));
    }
    if can_write && !snapshot.refs.iter().any(|name| name == "main") {
        let propose =
            move || app().change.set(Some(Write::RollBack { snapshot: id, keep_positions: false }));
        actions.push(button("", "Roll back to it", propose));
    }
    let refs = snapshot.refs.iter().map(|name| styled("badge ref", name));
    let details = facts(vec![
        (
            "Id",
            group(
                "inline",
                [code(&id.to_string()), operation(&snapshot.operation)]
                    .into_iter()
                    .chain(refs)
                    .collect(),
            ),
        ),
        ("Committed (UTC)", text(&format::time(&snapshot.committed_at))),
        ("Writer", maybe(snapshot.writer.as_deref(), text)),
        ("Parent", maybe(snapshot.parent_id, snapshot_link)),
        ("Sequence number", number(snapshot.sequence_number)),
        ("Manifest list", code(&snapshot.manifest_list)),
    ]);
    vec![
        figures(vec![
            ("Rows stored", maybe(total("total-records"), number)),
            ("Data files", maybe(total("total-data-files"), number)),
            ("Delete files", maybe(total("total-delete-files"), number)),
            ("Size", maybe(total("total-files-size"), bytes)),
        ]),
        card("Commit", vec![details, group("controls", actions)]),
    ]
}

fn positions(snapshot: &SnapshotInfo) -> AnyView {
    let all = snapshot
        .positions
        .iter()
        .flat_map(|(job, all)| all.iter().map(move |(source, at)| [job, source, at]));
    let headers = ["Job", "Source", "Position"].map(|title| column(title, 8.0, 1)).into();
    list("position", given(all), headers, |cells: [String; 3]| cells.map(|cell| code(&cell)).into())
}

pub fn view(route: &Route, at: String, can_write: bool) -> Vec<AnyView> {
    let manifest = route.get("manifest");
    let search = route.get("search");
    let content = answer(MetadataQuestion::Snapshot(at), move |snapshot: Option<SnapshotInfo>| {
        let Some(snapshot) = snapshot else { return empty("The table has no snapshot yet") };
        let at = snapshot.snapshot_id.to_string();
        let mut controls = vec![form(&[("search", "Path or partition", "loc=oslo")], "Find")];
        if !manifest.is_empty() {
            controls
                .push(styled("faint", &format!("Only those of {}", format::file_name(&manifest))));
            controls.push(link("", &route::here().with("manifest", ""), "Show all"));
        }
        let listed = files(
            FilesQuestion::Files {
                at: at.clone(),
                manifest: manifest.clone(),
                search: search.clone(),
            },
            at.clone(),
        );
        let mut sections = about(&snapshot, can_write);
        sections.push(card("Files", vec![group("controls", controls), listed]));
        sections.push(damage(at.clone()));
        sections.push(card("Manifests", vec![manifests(at)]));
        let summary_cards = [
            card("Summary", vec![pairs("value", &snapshot.summary)]),
            card("Source positions", vec![positions(&snapshot)]),
        ];
        sections.push(group("halves", summary_cards.into()));
        group("stack", sections)
    });
    vec![
        heading(
            "Snapshot",
            "One commit, and all that the table held after it.",
            vec![form(&[SNAPSHOT], "Show")],
        ),
        content,
    ]
}
