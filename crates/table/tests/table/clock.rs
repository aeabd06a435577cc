//! A clock that ran ahead does not leave the table dated in the future.

use calve_core::TableMetadata;
use futures::executor::block_on;

use crate::fixture::{Folder, add};

const DAY_MS: i64 = 86_400_000;

/// A table of ids 0 and 1, whose second commit was made by a clock that was `error_ms` ahead of the
/// store's clock.
async fn after_a_jump(error_ms: i64) -> Folder {
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let mut folder = Folder::new();
    folder.now_ms = now_ms;
    add(&mut folder.stage_ids(&[]).await, 0).await.unwrap();
    folder.now_ms += error_ms;
    folder.add_each([1]).await;
    folder.now_ms = now_ms + 1000;
    folder
}

/// Checks that every time in the metadata is before `end_ms`, and that both logs are in order, as
/// Java demands.
fn assert_ordered_and_before(metadata: &TableMetadata, end_ms: i64) {
    let json: serde_json::Value =
        serde_json::from_slice(&metadata.to_bytes(false).unwrap()).unwrap();
    for list in ["snapshots", "snapshot-log", "metadata-log"] {
        let times = json[list].as_array().unwrap().iter().map(|entry| &entry["timestamp-ms"]);
        let times = times.chain([&json["last-updated-ms"]]).map(|time| time.as_i64().unwrap());
        assert!(times.chain([end_ms]).is_sorted(), "{}", json[list]);
    }
}

#[test]
fn the_next_commit_takes_back_times_that_the_store_shows_to_be_wrong() {
    block_on(async {
        let folder = after_a_jump(DAY_MS).await;
        folder.add_each([2]).await;
        assert_ordered_and_before(folder.load().await.metadata(), folder.now_ms + 1000);
        assert_eq!(folder.ids().await, [0, 1, 2]);
    });
}

#[test]
fn a_clock_that_is_behind_changes_no_time() {
    block_on(async {
        let mut folder = after_a_jump(0).await;
        let times = async |folder: &Folder| {
            Vec::from_iter(folder.load().await.metadata().snapshots().map(|s| s.timestamp_ms()))
        };
        let before = times(&folder).await;
        folder.now_ms -= DAY_MS;
        folder.add_each([2]).await;
        assert_eq!(times(&folder).await[..2], before);
    });
}

#[test]
fn the_user_can_take_back_times_with_no_witness() {
    block_on(async {
        // The store's own clock is decades after both.
        let mut folder = Folder::with_ids(&[]).await;
        folder.now_ms += DAY_MS;
        folder.add_each([1]).await;
        folder.now_ms -= DAY_MS - 1000;
        assert!(folder.load().await.fix_times().await.unwrap());
        assert_ordered_and_before(folder.load().await.metadata(), folder.now_ms + 1000);
        assert!(!folder.load().await.fix_times().await.unwrap());
        assert_eq!(folder.ids().await, [0, 1]);
    });
}
