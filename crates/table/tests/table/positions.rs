//! A job's positions: a stale writer is fenced, and the copy in the table properties is used only
//! where it is unambiguous.

use std::ops::Range;

use calve_core::positions::Advance;
use calve_core::{ErrorKind, Result};
use calve_table::{Commit, Table};
use futures::FutureExt;
use futures::executor::block_on;
use iceberg::spec::{MAIN_BRANCH, Operation};

use crate::faulty::{COMMIT, Fault, LIST, Reply};
use crate::fixture::{Folder, HINT, add, write_ids};

const JOB: &str = "job";
const KEY: &str = "topic/0";

/// The next offset to read. The record at an offset is that id.
fn position(table: &Table) -> Result<i128> {
    Ok(table.positions()?.job(JOB)?.get(KEY).map_or(0, |text| text.parse().unwrap()))
}

async fn load(table: &mut Table, offsets: Range<i128>) -> Result<i64> {
    let (mut commit, mut advance) = (Commit::default(), Advance::new(JOB));
    let from = (offsets.start > 0).then(|| offsets.start.to_string());
    advance.step(KEY, from, Some(offsets.end.to_string()))?;
    (commit.files, commit.advance) = (write_ids(table, offsets).await, Some(advance));
    Ok(table.commit(commit).await?.snapshot_id())
}

/// Reads on from the table's position up to `end`, and checks that each record is there once.
async fn finish(folder: &Folder, table: &mut Table, end: i128) {
    table.refresh().await.unwrap();
    let start = position(table).unwrap();
    load(table, start..end).await.unwrap();
    assert_eq!(folder.ids().await, Vec::from_iter(0..end));
}

/// A table whose job has committed offsets 0, 1 and 2, and the snapshot of each.
async fn three_commits(properties: &[(&str, &str)]) -> (Folder, Vec<i64>) {
    let (folder, mut snapshots) = (Folder::new(), Vec::new());
    let mut table = folder.stage_ids(properties).await;
    for offset in 0..3 {
        snapshots.push(load(&mut table, offset..offset + 1).await.unwrap());
    }
    (folder, snapshots)
}

/// The job is refused until its position is set by hand, to `offset`.
async fn assert_needs_mending(folder: &Folder, offset: i128) {
    // Another commit by Calve must not hide that the job's position is unknown.
    folder.load().await.append(Vec::new()).await.unwrap();
    let mut table = folder.load().await;
    for error in [position(&table).unwrap_err(), load(&mut table, 0..1).await.unwrap_err()] {
        let confirm = calve_core::Remedy::ConfirmJob { job: JOB.to_owned() };
        assert!(error.remedies().any(|remedy| *remedy == confirm), "{error}");
    }
    let (mut commit, mut advance) = (Commit::default(), Advance::forced(JOB));
    advance.step(KEY, None, Some(offset.to_string())).unwrap();
    commit.advance = Some(advance);
    table.commit(commit).await.unwrap();
    finish(folder, &mut table, 5).await;
}

#[test]
fn a_commit_that_lands_after_a_restart_fences_the_new_job() {
    block_on(async {
        for released_before in [".parquet", LIST, COMMIT] {
            let (folder, _) = three_commits(&[("commit.status-check.num-retries", "0")]).await;
            let held =
                folder.with_faults([(COMMIT, Fault::LandsLate(Reply::Timeout, released_before))]);
            let error = load(&mut held.load().await, 3..5).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::UnknownOutcome);

            let mut restarted = held.load().await;
            assert_eq!(position(&restarted).unwrap(), 3);
            assert_eq!(load(&mut restarted, 3..6).await.unwrap_err().kind(), ErrorKind::Fenced);
            finish(&folder, &mut restarted, 6).await;
        }
    });
}

#[test]
fn a_paused_writer_is_fenced_and_carries_on() {
    block_on(async {
        for paused_at in [".parquet", LIST, COMMIT] {
            let (folder, _) = three_commits(&[]).await;
            let mut rival = folder.load().await;
            let pause = async move { load(&mut rival, 3..5).await.map(drop).unwrap() }.boxed();
            let mut paused = folder.with_faults([(paused_at, Fault::Stalls(pause))]).load().await;
            assert_eq!(load(&mut paused, 3..5).await.unwrap_err().kind(), ErrorKind::Fenced);
            finish(&folder, &mut paused, 7).await;
            let files = folder.files().await;
            assert_eq!(files.iter().filter(|name| name.ends_with(".parquet")).count(), 5);
        }
    });
}

#[test]
fn a_manifest_list_that_lands_late_does_not_replace_the_committed_one() {
    block_on(async {
        let folder = Folder::with_ids(&[]).await;
        let mut table =
            folder.with_faults([(LIST, Fault::LandsLate(Reply::Timeout, HINT))]).load().await;
        table.set_patient();
        add(&mut table, 1).await.unwrap();
        assert_eq!(folder.ids().await, [0, 1]);
    });
}

#[test]
fn a_rollback_takes_the_positions_back() {
    block_on(async {
        let (folder, snapshots) = three_commits(&[]).await;
        let mut running = folder.load().await;
        folder.roll_back(snapshots[0]).await;
        folder.commit_foreign(Operation::Append).await;
        assert_eq!(load(&mut running, 3..4).await.unwrap_err().kind(), ErrorKind::Fenced);
        let is_marked = |table: &Table| {
            table.positions().unwrap().rolled_back(table.metadata(), MAIN_BRANCH).contains(JOB)
        };
        assert!(is_marked(&running));
        folder.load().await.append(Vec::new()).await.unwrap();
        assert!(is_marked(&folder.load().await));
        finish(&folder, &mut running, 5).await;
        assert!(!is_marked(&running));
    });
}

#[test]
fn the_copy_serves_when_another_engine_has_expired_all_our_snapshots() {
    block_on(async {
        for (version, foreign_commits) in [("1", 1), ("1", 3), ("2", 1), ("2", 3)] {
            let (folder, _) = three_commits(&[("format-version", version)]).await;
            for _ in 0..foreign_commits {
                folder.commit_foreign(Operation::Replace).await;
            }
            folder.expire_all_but(1).await;
            finish(&folder, &mut folder.load().await, 5).await;
        }
    });
}

#[test]
fn the_copy_serves_when_expiry_has_erased_the_oldest_snapshots_parent() {
    block_on(async {
        let (folder, _) = three_commits(&[]).await;
        folder.commit_foreign(Operation::Append).await;
        folder.expire_all_but(1).await;
        folder.forget_expired_parent().await;
        finish(&folder, &mut folder.load().await, 5).await;
    });
}

/// Only the version before the current one stays readable.
const SHORT_LOG: (&str, &str) = ("write.metadata.previous-versions-max", "1");

/// Another engine rolls back to offset 1, commits `count` snapshots, and keeps only its last.
async fn bury_rollback(properties: &[(&str, &str)], count: usize) -> Folder {
    let (folder, snapshots) = three_commits(properties).await;
    folder.roll_back(snapshots[0]).await;
    for _ in 0..count {
        folder.commit_foreign(Operation::Append).await;
    }
    folder.expire_all_but(1).await;
    folder
}

#[test]
fn the_metadata_log_shows_a_rollback_that_was_buried_and_expired() {
    block_on(async {
        for (version, count) in ["1", "2"].into_iter().flat_map(|v| [1, 2, 7].map(|n| (v, n))) {
            let folder = bury_rollback(&[("format-version", version)], count).await;
            let mut table = folder.load().await;
            assert_eq!(position(&table).unwrap(), 1, "v{version}, {count} commits");
            finish(&folder, &mut table, 5).await;
        }
    });
}

#[test]
fn a_rollback_that_nothing_shows_any_more_stops_the_job() {
    block_on(async {
        for (version, count) in ["1", "2"].into_iter().flat_map(|v| [1, 2, 7].map(|n| (v, n))) {
            let folder = bury_rollback(&[("format-version", version), SHORT_LOG], count).await;
            folder.commit_foreign(Operation::Append).await;
            assert_needs_mending(&folder, 1).await;
        }
    });
}

#[test]
fn a_live_file_shows_that_the_copy_holds_when_the_metadata_log_cannot() {
    block_on(async {
        let (folder, _) = three_commits(&[SHORT_LOG]).await;
        for _ in 0..3 {
            folder.commit_foreign(Operation::Append).await;
            folder.expire_all_but(1).await;
        }
        finish(&folder, &mut folder.load().await, 5).await;
    });
}

#[test]
fn a_copy_that_is_newer_than_the_history_is_not_used() {
    block_on(async {
        for (version, is_logged) in [("1", true), ("2", true), ("1", false), ("2", false)] {
            let log = if is_logged { (SHORT_LOG.0, "100") } else { SHORT_LOG };
            let (folder, _) = three_commits(&[("format-version", version), log]).await;
            let foreign = folder.commit_foreign(Operation::Append).await;
            load(&mut folder.load().await, 3..4).await.unwrap();
            folder.roll_back(foreign).await;
            folder.expire_all_but(1).await;
            if is_logged {
                finish(&folder, &mut folder.load().await, 5).await;
            } else {
                folder.commit_foreign(Operation::Append).await;
                assert_needs_mending(&folder, 3).await;
            }
        }
    });
}

#[test]
fn a_rollback_to_before_the_job_began_starts_it_afresh() {
    block_on(async {
        let folder = Folder::new();
        let mut table = folder.stage_ids(&[]).await;
        let first = table.append(Vec::new()).await.unwrap().snapshot_id();
        load(&mut table, 0..3).await.unwrap();
        folder.roll_back(first).await;
        finish(&folder, &mut table, 5).await;
    });
}
