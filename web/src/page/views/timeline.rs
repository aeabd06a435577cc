//! The snapshots as a graph, and the table's totals over time.

use std::time::Duration;

use calve_core::positions::POSITIONS_KEY;
use calve_table::inspect::SnapshotInfo;
use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::page::list::{ROW, Source, column, list, numbers};
use crate::page::parts::{
    card, code, failure, group, heading, if_answered, maybe, remount, snapshot_link, styled, text,
};
use crate::page::{app, chart, format, shell};
use crate::protocol::{Commit, Graph, Head, LANES, MetadataQuestion};

const POLL: Duration = Duration::from_secs(2);

/// The width of a lane in pixels.
const LANE: usize = 14;

pub fn operation(name: &str) -> AnyView {
    let class = match name {
        "append" => "badge good",
        "overwrite" | "delete" => "badge warm",
        _ => "badge",
    };
    styled(class, name)
}

/// Each job and how far it has read, as in `orders: orders/0=120`.
fn positions(snapshot: SnapshotInfo) -> Option<String> {
    let jobs = snapshot.positions.iter().map(|(job, all)| {
        let all =
            Vec::from_iter(all.iter().map(|(source, position)| format!("{source}={position}")));
        format!("{job}: {}", all.join(" "))
    });
    Some(Vec::from_iter(jobs).join("; ")).filter(|text| !text.is_empty())
}

fn graph(Graph { lane, children, passing, has_parent }: Graph) -> AnyView {
    let x = |lane: usize| LANE * lane.min(LANES - 1) + LANE / 2;
    let middle = ROW / 2.0;
    let node_x = x(lane);
    let lines = passing.into_iter().map(|other| (other, format!("M{},0V{ROW}", x(other))));
    let lines = lines.chain(
        children
            .into_iter()
            .map(|child| (child, format!("M{0},0Q{0},{middle} {node_x},{middle}", x(child)))),
    );
    let lines = lines.chain(has_parent.then(|| (lane, format!("M{node_x},{middle}V{ROW}"))));
    let colour = |lane: usize| format!("lane{}", lane % 4);
    view! {
        <svg class="graph" height=ROW aria-hidden="true">
            {Vec::from_iter(lines.map(|(lane, path)| view! { <path class=colour(lane) d=path /> }))}
            <circle class=colour(lane) cx=node_x cy=middle r="4" />
        </svg>
    }
    .into_any()
}

/// What the summary says was added and removed, as in `+12 −3`.
fn change(snapshot: &SnapshotInfo, added: &[&str], removed: &[&str]) -> AnyView {
    let side = |class, sign, keys: &[&str]| {
        let counts = keys.iter().filter_map(|key| snapshot.summary.get(*key)?.parse::<u64>().ok());
        let count = counts.fold(0, u64::saturating_add);
        (count > 0).then(|| styled(class, &format!("{sign}{}", format::number(count))))
    };
    group(
        "inline",
        [side("good", '+', added), side("bad", '−', removed)].into_iter().flatten().collect(),
    )
}

fn row(Commit { snapshot, graph: lanes }: Commit) -> Vec<AnyView> {
    let refs = snapshot.refs.iter().map(|name| styled("badge ref", name));
    vec![
        graph(lanes),
        group("inline", [snapshot_link(snapshot.snapshot_id)].into_iter().chain(refs).collect()),
        text(&format::time(&snapshot.committed_at)),
        operation(&snapshot.operation),
        change(
            &snapshot,
            &["added-records"],
            &["deleted-records", "added-position-deletes", "added-equality-deletes"],
        ),
        change(
            &snapshot,
            &["added-data-files", "added-delete-files"],
            &["deleted-data-files", "removed-delete-files"],
        ),
        maybe(snapshot.writer.as_deref(), text),
        // The positions are in the manifest list, which is read only for the rows in view.
        match snapshot.summary.contains_key(POSITIONS_KEY) {
            true => if_answered(
                MetadataQuestion::Snapshot(snapshot.snapshot_id.to_string()),
                |read: Option<SnapshotInfo>| maybe(read.and_then(positions).as_deref(), code),
            ),
            false => maybe(None, code),
        },
    ]
}

/// Polls for new versions while the view is shown, and shows the error while polling fails.
fn follow() -> AnyView {
    let poll_failure = RwSignal::new(None);
    let is_asking = RwSignal::new(false);
    let poll = move || {
        if document().hidden() || is_asking.try_get_untracked() != Some(false) {
            return;
        }
        is_asking.set(true);
        spawn_local(async move {
            poll_failure.try_set(shell::refresh().await.err());
            is_asking.try_set(false);
        });
    };
    if let Ok(timer) = set_interval_with_handle(poll, POLL) {
        on_cleanup(move || timer.clear());
    }
    (move || poll_failure.get().map_or_else(|| styled("badge live", "live"), failure)).into_any()
}

pub fn view(head: &Head) -> Vec<AnyView> {
    let charts = || {
        let series =
            app().head.get().map(|head| head.series.clone()).filter(|series| !series.is_empty())?;
        Some(remount(group(
            "charts",
            vec![
                chart::over_time("Rows stored", &series, |sample| sample.records, format::number),
                chart::over_time("Data files", &series, |sample| sample.data_files, format::number),
                chart::over_time("Size", &series, |sample| sample.bytes, format::bytes),
            ],
        )))
    };
    let lanes = Memo::new(|_| app().head.get().map_or(1, |head| head.lanes.min(LANES)));
    let commits = move || {
        let headers = vec![
            column("", 1.5 + (lanes.get() * LANE) as f32 / 16.0, 0),
            column("Snapshot", 16.0, 2),
            column("Committed (UTC)", 11.5, 0),
            column("Operation", 6.5, 0),
            numbers("Rows", 9.0),
            numbers("Files", 5.5),
            column("Writer", 7.0, 1),
            column("Source positions", 13.0, 2),
        ];
        remount(untrack(|| {
            list("snapshot", Source::Followed(MetadataQuestion::Timeline.into()), headers, row)
        }))
    };
    vec![
        heading(
            "Timeline",
            "Every snapshot that the table keeps, newest first.",
            Vec::from_iter(head.is_live.then(follow)),
        ),
        charts.into_any(),
        card("Snapshots", vec![commits.into_any()]),
    ]
}
