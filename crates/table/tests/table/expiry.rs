//! Snapshot expiry and ref changes, with concurrent writers, lost replies and killed processes.

use std::collections::BTreeSet;
use std::time::Duration;

use calve_core::ErrorKind;
use calve_core::positions::Advance;
use calve_table::{At, Commit, DeadLetters, Overwrite, RefKind, RefRetention, Scope, Table};
use futures::FutureExt;
use futures::executor::block_on;
use iceberg::spec::Operation;

use crate::faulty::{COMMIT, Fault, Reply};
use crate::fixture::{Folder, read_ids, write_ids};
use crate::refs::{keeping, leftovers};

/// The folder a minute later.
fn later(folder: &Folder) -> Folder {
    let mut later = folder.clone();
    later.now_ms += 60_000;
    later
}

/// Replaces all rows with `id`, and returns the snapshot.
async fn overwrite(table: &mut Table, id: i128, expire: bool) -> i64 {
    let (mut commit, base) = (Commit::default(), table.head().map(|head| head.snapshot_id()));
    (commit.files, commit.expire) = (write_ids(table, [id]).await, expire);
    commit.overwrite = Some(Overwrite::Since { scope: Scope::Table, base });
    table.commit(commit).await.unwrap().snapshot_id()
}

/// Moves the position of a job to `to`, with one dead letter of that id if asked.
async fn advance(table: &mut Table, to: i128, has_letter: bool) -> i64 {
    let (mut commit, mut advance) = (Commit::default(), Advance::forced("job"));
    advance.step("at", None, Some(to.to_string())).unwrap();
    commit.advance = Some(advance);
    if has_letter {
        let files = write_ids(table, [to]).await;
        commit.dead_letters =
            Some(DeadLetters { table: uuid::Uuid::nil(), delivered: Default::default(), files });
    }
    table.commit(commit).await.unwrap().snapshot_id()
}

async fn position(folder: &Folder, branch: &str) -> Option<String> {
    let mut table = folder.load().await;
    table.set_branch(branch).unwrap();
    table.positions().unwrap().job("job").unwrap().remove("at")
}

async fn tag(folder: &Folder, id: i64) {
    let (mut table, at) = (folder.load().await, At::Snapshot(id));
    table.create_ref(RefKind::Tag, "t", &at, &RefRetention::default()).await.unwrap();
}

async fn ids_at(folder: &Folder, name: &str) -> Vec<i128> {
    read_ids(&folder.load().await.scan().at(&At::Ref(name.to_owned())).unwrap()).await.unwrap()
}

#[test]
fn a_run_that_is_killed_after_its_commit_is_finished_by_the_next() {
    block_on(async {
        let folder = Folder::with_ids(&[]).await;
        overwrite(&mut folder.load().await, 1, false).await;
        let hangs = Fault::Lands(futures::future::pending().boxed(), Reply::Timeout);
        let mut killed = later(&folder).with_faults([(COMMIT, hangs)]).load().await;
        assert!(killed.expire(keeping(1)).now_or_never().is_none());
        assert_eq!(folder.load().await.metadata().snapshots().count(), 1);
        assert!(leftovers(&folder).await.iter().any(|file| file.ends_with(".parquet")));

        let report = folder.load().await.expire(Default::default()).await.unwrap();
        assert_eq!((report.snapshots.len(), report.files.len()), (0, 3));
        assert_eq!((leftovers(&folder).await, folder.ids().await), (BTreeSet::new(), vec![1]));
    });
}

#[test]
fn a_run_that_is_killed_before_its_commit_costs_no_file() {
    block_on(async {
        let folder = Folder::with_ids(&[]).await;
        let first = folder.head().await;
        overwrite(&mut folder.load().await, 1, false).await;
        let hangs = Fault::Stalls(futures::future::pending().boxed());
        let mut killed = later(&folder).with_faults([(COMMIT, hangs)]).load().await;
        assert!(killed.expire(keeping(1)).now_or_never().is_none());
        tag(&folder, first).await;
        later(&folder).load().await.expire(keeping(1)).await.unwrap();
        assert_eq!(
            (leftovers(&folder).await, ids_at(&folder, "t").await),
            (BTreeSet::new(), vec![0])
        );
    });
}

#[test]
fn a_tag_or_a_rollback_that_overtakes_an_expiry_keeps_its_files() {
    block_on(async {
        for name in ["t", "main"] {
            let folder = Folder::with_ids(&[]).await;
            let (first, other) = (folder.head().await, folder.clone());
            overwrite(&mut folder.load().await, 1, false).await;
            let overtake = async move {
                if name == "t" { tag(&other, first).await } else { other.roll_back(first).await }
            };
            let slow = later(&folder).with_faults([(COMMIT, Fault::Stalls(overtake.boxed()))]);
            slow.load().await.expire(keeping(1)).await.unwrap();
            assert_eq!(
                (leftovers(&folder).await, ids_at(&folder, name).await),
                (BTreeSet::new(), vec![0])
            );
        }
    });
}

#[test]
fn a_stream_keeps_a_removed_file_that_another_engine_has_brought_back() {
    block_on(async {
        let properties = [
            ("history.expire.min-snapshots-to-keep", "2"),
            ("history.expire.max-snapshot-age-ms", "0"),
        ];
        let folder = Folder::with_ids(&properties).await;
        let mut table = folder.load().await;
        let file = table.scan().plan().await.unwrap().remove(0).file;
        overwrite(&mut table, 1, false).await;
        table.append(vec![file]).await.unwrap();
        let location = table.metadata_location().unwrap();
        let mut json = folder.json(location).await;
        json["snapshots"][2]["summary"]["engine-name"] = "spark".into();
        folder.put(location, json.to_string()).await;
        let mut table = folder.load().await;
        for _ in 0..4 {
            let mut commit = Commit::default();
            commit.expire = true;
            table.commit(commit).await.unwrap();
            assert_eq!(folder.ids().await, [0, 1]);
        }
        assert_eq!(table.metadata().snapshots().count(), 3);
    });
}

#[test]
fn a_rollback_whose_reply_is_lost_does_not_undo_the_next_commit() {
    block_on(async {
        for keeps_positions in [false, true] {
            let folder = Folder::with_ids(&[]).await;
            let (first, other) =
                (advance(&mut folder.load().await, 1, false).await, folder.clone());
            folder.add_each([1]).await;
            advance(&mut folder.load().await, 2, false).await;
            let lost =
                Fault::Lands(async move { other.add_each([2]).await }.boxed(), Reply::Timeout);
            let mut table = folder.with_faults([(COMMIT, lost)]).load().await;
            table.roll_back(&At::Snapshot(first), keeps_positions).await.unwrap();
            assert_eq!(folder.ids().await, [0, 2]);
            assert_eq!(
                position(&folder, "main").await.unwrap(),
                if keeps_positions { "2" } else { "1" }
            );
        }
    });
}

#[test]
fn positions_outlive_a_move_that_another_engine_buries_and_expires() {
    block_on(async {
        for (action, expected) in [("rollback", "1"), ("keep", "2"), ("forward", "3")] {
            let folder = Folder::with_ids(&[]).await;
            let mut table = folder.load().await;
            let first = At::Snapshot(advance(&mut table, 1, false).await);
            advance(&mut table, 2, false).await;
            if action == "forward" {
                table.set_branch("b").unwrap();
                advance(&mut table, 3, false).await;
                table.fast_forward("main", "b").await.unwrap();
                table.drop_ref(RefKind::Branch, "b").await.unwrap();
            } else {
                table.roll_back(&first, action == "keep").await.unwrap();
            }
            let (metadata, positions) =
                (table.metadata(), folder.load().await.positions().unwrap());
            assert_eq!(
                positions.rolled_back(metadata, "main").contains("job"),
                action == "rollback"
            );
            for _ in 0..2 {
                folder.commit_foreign(Operation::Append).await;
            }
            folder.expire_all_but(1).await;
            assert_eq!(position(&folder, "main").await.unwrap(), expected, "{action}");
        }
    });
}

#[test]
fn expiry_mends_the_copy_that_another_engines_rollback_left_ahead() {
    block_on(async {
        let folder = Folder::with_ids(&[]).await;
        let first = advance(&mut folder.load().await, 1, false).await;
        advance(&mut folder.load().await, 2, false).await;
        folder.roll_back(first).await;
        for _ in 0..2 {
            folder.commit_foreign(Operation::Append).await;
        }
        let mut table = later(&folder).load().await;
        assert_eq!(table.expire(keeping(1)).await.unwrap().snapshots.len(), 4);
        assert_eq!(position(&folder, "main").await.unwrap(), "1");
        table
            .create_ref(RefKind::Branch, "b", &At::Current, &RefRetention::default())
            .await
            .unwrap();
        assert_eq!(position(&folder, "b").await.unwrap(), "1");
    });
}

#[test]
fn no_move_of_a_branch_loses_pending_dead_letters() {
    block_on(async {
        for action in ["rollback", "keep", "replace", "drop", "outlive"] {
            let (folder, mut retention) = (Folder::with_ids(&[]).await, RefRetention::default());
            let mut table = folder.load().await;
            let first = At::Snapshot(advance(&mut table, 1, false).await);
            if matches!(action, "drop" | "outlive") {
                table.set_branch("b").unwrap();
            }
            advance(&mut table, 2, true).await;
            let pending = table.positions().unwrap().dead_letters().to_vec();
            assert_eq!(pending.len(), 1);
            match action {
                "drop" => table.drop_ref(RefKind::Branch, "b").await.unwrap(),
                "replace" => {
                    table.replace_ref(RefKind::Branch, "main", &first, &retention).await.unwrap()
                }
                "outlive" => {
                    retention.max_age = Some(Duration::from_secs(1));
                    table.retain_ref(RefKind::Branch, "b", &retention).await.unwrap();
                }
                _ => drop(table.roll_back(&first, action == "keep").await.unwrap()),
            }
            let mut table = later(&folder).load().await;
            table.expire(keeping(1)).await.unwrap();
            assert_eq!(Vec::from_iter(table.metadata().refs().keys()), ["main"]);
            assert_eq!(table.positions().unwrap().dead_letters(), pending, "{action}");
            advance(&mut table, 3, false).await;
            assert_eq!(table.positions().unwrap().dead_letters(), pending, "{action}");
        }
    });
}

#[test]
fn nothing_is_deleted_while_a_kept_manifest_is_missing() {
    block_on(async {
        let folder = Folder::with_ids(&[]).await;
        folder.add_each([1]).await;
        let mut table = later(&folder).load().await;
        let head = table.head().unwrap().clone();
        folder.delete(&table.manifests(&head).await.unwrap()[0].path).await;
        let before = folder.files().await;
        assert_eq!(
            table.remove_orphans(Duration::ZERO).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
        assert_eq!(table.expire(keeping(1)).await.unwrap_err().kind(), ErrorKind::NotFound);
        assert!(folder.files().await.is_superset(&before));
    });
}
