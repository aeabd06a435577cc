//! A commit that the catalog accepted and then lost is repeated, and no other commit is.

use calve_core::ErrorKind;
use calve_table::Table;
use futures::executor::block_on;

use crate::fixture::{Folder, add};

async fn stream(folder: &Folder) -> Table {
    let mut table = folder.load().await;
    table.set_patient();
    table
}

/// Commits `id`, and lets another engine overwrite that commit with its own version.
async fn add_and_lose(folder: &Folder, table: &mut Table, id: i128, adds_snapshot: bool) {
    let (version, bytes) = folder.foreign_version(&folder.load().await, adds_snapshot).await;
    add(table, id).await.unwrap();
    folder.put(&version, bytes).await;
    assert!(!folder.ids().await.contains(&id));
}

#[test]
fn the_next_commit_or_a_confirmation_adds_the_files_again() {
    block_on(async {
        for case in 0..16 {
            let [is_v1, adds_snapshot, is_buried, confirms] =
                [1, 2, 4, 8].map(|bit| case & bit > 0);
            let folder =
                Folder::with_ids(&[("format-version", if is_v1 { "1" } else { "2" })]).await;
            let mut table = stream(&folder).await;
            add_and_lose(&folder, &mut table, 1, adds_snapshot).await;
            let others = if is_buried { 3..6 } else { 3..3 };
            folder.add_each(others.clone()).await;
            if confirms {
                table.confirm_commits().await.unwrap();
                assert!(folder.ids().await.contains(&1), "case {case}");
            }
            add(&mut table, 2).await.unwrap();
            table.confirm_commits().await.unwrap();
            assert_eq!(folder.ids().await, Vec::from_iter(0..others.end), "case {case}");
        }
    });
}

#[test]
fn a_commit_that_was_rolled_back_or_has_expired_is_not_made_again() {
    block_on(async {
        for case in 0..8 {
            let [is_v1, rolls_back, expires] = [1, 2, 4].map(|bit| case & bit > 0);
            let folder =
                Folder::with_ids(&[("format-version", if is_v1 { "1" } else { "2" })]).await;
            let (first, mut table) = (folder.head().await, stream(&folder).await);
            add(&mut table, 1).await.unwrap();
            if rolls_back {
                folder.roll_back(first).await;
            }
            folder.add_each([2]).await;
            if expires {
                folder.expire_all_but(1).await;
            }
            add(&mut table, 3).await.unwrap();
            table.confirm_commits().await.unwrap();
            let expected = (0..4).filter(|id| *id != 1 || !rolls_back);
            assert_eq!(folder.ids().await, Vec::from_iter(expected), "case {case}");
        }
    });
}

#[test]
fn a_lost_commit_whose_files_are_gone_stops_the_writer() {
    block_on(async {
        let folder = Folder::with_ids(&[]).await;
        let (before, mut table) = (folder.files().await, stream(&folder).await);
        add_and_lose(&folder, &mut table, 1, true).await;
        for file in folder.files().await.difference(&before).filter(|f| f.starts_with("data/")) {
            folder.delete(file).await;
        }
        let error = add(&mut table, 2).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Corrupt);
        assert!(error.to_string().contains("the catalog lost a commit"), "{error}");
        assert_eq!(folder.ids().await, [0]);
    });
}
