//! Which manifests and files a filter skips, and by which bound.

use calve_table::{PruningDecision, ScanExplanation};
use leptos::prelude::*;

use crate::page::format;
use crate::page::list::{column, list};
use crate::page::parts::*;
use crate::page::route::{self, Route};
use crate::protocol::FilesQuestion;

fn share(read: u64, skipped: u64) -> AnyView {
    let whole = format!("of {}", format::number(read + skipped));
    group("inline", vec![number(read), styled("faint small", &whole)])
}

pub fn view(route: &Route) -> Vec<AnyView> {
    let at = route.get("snapshot");
    let filter = route.get("filter");
    let mut sections = vec![
        heading(
            "Explain a filter",
            "Which manifests and files a read would skip, and by which bound.",
            vec![],
        ),
        form(&[FILTER, SNAPSHOT], "Explain"),
    ];
    if filter.is_empty() {
        sections.push(empty("Type a filter in SQL: comparisons, IN, BETWEEN, IS NULL and prefix LIKE, under AND, OR and NOT"));
        return sections;
    }
    sections.push(answer(
        FilesQuestion::Explain { at: at.clone(), filter: filter.clone() },
        move |found: ScanExplanation| {
            let headers = vec![
                column("Outcome", 6.5, 0),
                column("Manifest or file", 18.0, 1),
                column("Why", 22.0, 1),
            ];
            let question = FilesQuestion::Verdicts { at: at.clone(), filter: filter.clone() };
            let at = at.clone();
            let steps = list(
                "step",
                question,
                headers,
                move |PruningDecision { is_manifest, path, skipped_by, .. }| {
                    let outcome = if skipped_by.is_some() {
                        styled("badge", "skipped")
                    } else {
                        styled("badge ref", "read")
                    };
                    let place = match is_manifest {
                        true => link(
                            "code",
                            &route::to("snapshot").with("manifest", &path),
                            format::file_name(&path),
                        ),
                        false => group("nested", vec![file_link(&at, &path)]),
                    };
                    vec![
                        outcome,
                        place,
                        skipped_by
                            .as_deref()
                            .map_or_else(|| styled("faint", "no bound rules it out"), text),
                    ]
                },
            );
            let totals = figures(vec![
                ("Manifests opened", share(found.manifests_read, found.manifests_skipped)),
                ("Files read", share(found.files_read, found.files_skipped)),
                ("Rows in them", number(found.records_read)),
                ("Their size", bytes(found.bytes_read)),
            ]);
            let rows = link("button corner", &route::here().with("view", "rows"), "Show the rows");
            group(
                "stack",
                vec![
                    super::snapshot::left_out(&found.damage),
                    totals,
                    card("Plan", vec![rows, steps]),
                ],
            )
        },
    ));
    sections
}
