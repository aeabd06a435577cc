//! A follower returns each appended row once, or fails and names the gap.

use calve_core::{ErrorKind, Result};
use calve_table::{Follower, Start};
use futures::executor::block_on;
use futures::{StreamExt, TryStreamExt};
use iceberg::expr::Reference;
use iceberg::spec::{Datum, Operation};

use crate::fixture::{Folder, read_ids};
use crate::model;

/// Returns a table of four snapshots, in which snapshot `n` adds id `n`, and the id and the time of
/// each snapshot.
async fn four_commits(properties: &[(&str, &str)]) -> (Folder, Vec<i64>, Vec<i64>) {
    let folder = Folder::with_ids(properties).await;
    for id in 1..4 {
        let mut later = folder.clone();
        later.now_ms += 1000 * id as i64;
        later.add_each([id]).await;
    }
    let table = folder.load().await;
    let (ids, times) =
        table.metadata().snapshots().map(|s| (s.snapshot_id(), s.timestamp_ms())).unzip();
    (folder, ids, times)
}

/// The ids of each step that `follower` knows of.
async fn drain(follower: &mut Follower) -> Result<Vec<Vec<i128>>> {
    let mut steps = Vec::new();
    while let Some(increment) = follower.next_known()? {
        steps.push(read_ids(&increment.scan).await?);
    }
    Ok(steps)
}

async fn steps(folder: &Folder, start: Start) -> Result<Vec<Vec<i128>>> {
    drain(&mut folder.load().await.follow(start)).await
}

async fn assert_gap(folder: &Folder, start: Start, names: i64, reason: &str) {
    let error = steps(folder, start).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    let text = error.to_string();
    assert!(text.contains(&names.to_string()) && text.contains(reason), "{text}");
}

#[test]
fn each_start_gives_what_follows_it_even_where_manifests_merge() {
    block_on(async {
        for merge_at in ["2", "100"] {
            let (folder, ids, times) =
                four_commits(&[("commit.manifest.min-count-to-merge", merge_at)]).await;
            let from = |first: usize| Vec::from_iter((first as i128..4).map(|id| vec![id]));
            assert_eq!(steps(&folder, Start::Everything).await.unwrap(), [[0, 1, 2, 3]]);
            for at in 0..4 {
                assert_eq!(steps(&folder, Start::After(ids[at])).await.unwrap(), from(at + 1));
                assert_eq!(steps(&folder, Start::Since(times[at])).await.unwrap(), from(at));
                assert_eq!(
                    steps(&folder, Start::Since(times[at] + 1)).await.unwrap(),
                    from(at + 1)
                );
            }
        }
    });
}

#[test]
fn expiry_is_a_gap_only_where_it_took_unread_snapshots() {
    block_on(async {
        let (folder, ids, times) = four_commits(&[]).await;
        folder.expire_all_but(2).await;
        assert_eq!(steps(&folder, Start::After(ids[1])).await.unwrap(), [[2], [3]]);
        assert_eq!(steps(&folder, Start::Since(times[3])).await.unwrap(), [[3]]);
        assert_gap(&folder, Start::After(ids[0]), ids[0], "expired").await;
        assert_gap(&folder, Start::Since(times[1]), ids[2], "expired").await;
    });
}

#[test]
fn expiry_that_erases_the_oldest_snapshots_parent_is_still_a_gap() {
    block_on(async {
        let (folder, ids, times) = four_commits(&[]).await;
        folder.expire_all_but(2).await;
        folder.forget_expired_parent().await;
        assert_gap(&folder, Start::Since(times[1]), ids[2], "expired").await;
    });
}

#[test]
fn a_rollback_is_a_gap_only_for_those_who_read_past_it() {
    block_on(async {
        let (folder, ids, _) = four_commits(&[]).await;
        folder.roll_back(ids[1]).await;
        folder.add_each([9]).await;
        assert_eq!(steps(&folder, Start::After(ids[1])).await.unwrap(), [[9]]);
        assert_gap(&folder, Start::After(ids[2]), ids[2], "rolled back").await;
    });
}

#[test]
fn a_rewrite_gives_nothing_and_a_change_stops_unless_it_is_skipped() {
    block_on(async {
        for operation in [Operation::Overwrite, Operation::Delete] {
            let folder = Folder::with_ids(&[]).await;
            let start = Start::After(folder.head().await);
            folder.commit_foreign(Operation::Replace).await;
            folder.add_each([1]).await;
            assert_eq!(steps(&folder, start).await.unwrap().concat(), [1]);

            folder.commit_foreign(operation).await;
            folder.add_each([2]).await;
            assert_eq!(steps(&folder, start).await.unwrap_err().kind(), ErrorKind::Unsupported);
            let mut skipping = folder.load().await.follow(start).skipping_changes();
            assert_eq!(drain(&mut skipping).await.unwrap().concat(), [1, 2]);
        }
    });
}

#[test]
fn the_stream_of_batches_is_narrowed_goes_on_with_new_commits_and_ends_at_a_gap() {
    block_on(async {
        let (folder, ids, _) = four_commits(&[]).await;
        let wanted = Reference::new("id").not_equal_to(Datum::long(2));
        let follower = folder.load().await.follow(Start::After(ids[0]));
        let batches = follower.into_batches(move |scan| scan.filter(&wanted));
        let mut rows = batches
            .map_ok(|batch| Vec::from_iter(model::rows(&batch).iter().map(|row| row[0].int())));
        assert_eq!(rows.by_ref().take(2).try_concat().await.unwrap(), [1, 3]);

        folder.add_each([2, 4]).await;
        assert_eq!(rows.try_next().await.unwrap().unwrap(), [4]);

        folder.add_each([5, 6]).await;
        folder.expire_all_but(1).await;
        assert_eq!(rows.try_next().await.unwrap_err().kind(), ErrorKind::NotFound);
        assert!(rows.next().await.is_none());
    });
}
