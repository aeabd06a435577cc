//! Lays a table's snapshots out as a graph, and thins its totals for the charts.

use std::collections::HashSet;

use calve_table::Table;
use calve_table::inspect::{self, SnapshotId};

use crate::protocol::{Commit, Graph, LANES, Sample};

/// The maximum number of points in a chart.
const SAMPLES: usize = 300;

/// How many refs, and how many snapshots, are suggested.
const SUGGESTED: usize = 30;

pub struct Timeline {
    /// Newest first.
    pub commits: Vec<Commit>,
    pub lanes: usize,
}

fn drawn(mut lanes: Vec<usize>) -> Vec<usize> {
    lanes.truncate(lanes.partition_point(|lane| *lane < LANES - 1) + 1);
    lanes.shrink_to_fit();
    lanes
}

impl Timeline {
    pub fn of(table: &Table) -> Self {
        let snapshots = inspect::snapshots(table);
        let mut left = HashSet::<_>::from_iter(snapshots.iter().map(|s| s.snapshot_id));
        let main = table.metadata().current_snapshot().map(|head| SnapshotId(head.snapshot_id()));
        // For each lane, the snapshot that it leads down to. The first lane is reserved for the
        // main branch.
        let mut lanes: Vec<Option<SnapshotId>> = vec![None];
        let mut commits = Vec::with_capacity(snapshots.len());
        for snapshot in snapshots.into_iter().rev() {
            let id = Some(snapshot.snapshot_id);
            left.remove(&snapshot.snapshot_id);
            let (children, passing): (Vec<_>, _) =
                (0..lanes.len()).filter(|at| lanes[*at].is_some()).partition(|at| lanes[*at] == id);
            let free = (usize::from(main.is_some())..lanes.len()).find(|at| lanes[*at].is_none());
            let chosen = (id == main).then_some(0).or(children.first().copied()).or(free);
            let lane = chosen.unwrap_or(lanes.len());
            lanes.resize(lanes.len().max(lane + 1), None);
            children.iter().for_each(|at| lanes[*at] = None);
            lanes[lane] = snapshot.parent_id.filter(|parent| left.contains(parent));
            let graph = Graph {
                lane,
                children: drawn(children),
                passing: drawn(passing),
                has_parent: lanes[lane].is_some(),
            };
            commits.push(Commit { snapshot, graph });
        }
        Self { commits, lanes: lanes.len() }
    }

    pub fn points(&self, table: &Table) -> Vec<(String, String)> {
        let refs =
            inspect::refs(table).into_iter().map(|found| (found.name, found.r#type.to_string()));
        let recent = self.commits.iter().map(|Commit { snapshot, .. }| {
            (
                snapshot.snapshot_id.to_string(),
                format!("{}, {}", snapshot.operation, snapshot.committed_at),
            )
        });
        refs.take(SUGGESTED).chain(recent.take(SUGGESTED)).collect()
    }

    pub fn series(table: &Table) -> Vec<Sample> {
        let all = Vec::from_iter(table.metadata().ancestors(table.head()));
        let step = all.len().div_ceil(SAMPLES).max(1);
        let sample = |snapshot: &&std::sync::Arc<calve_core::iceberg::spec::Snapshot>| {
            let total =
                |name: &str| snapshot.summary().additional_properties.get(name)?.parse().ok();
            Sample {
                time_ms: snapshot.timestamp_ms(),
                records: total("total-records"),
                data_files: total("total-data-files"),
                bytes: total("total-files-size"),
            }
        };
        all.iter().step_by(step).rev().map(sample).collect()
    }
}
