//! Compactions that other writers overtake.

use calve_core::iceberg::spec::FormatVersion;
use calve_core::manifest::Content;
use calve_core::syntax::{parse_filter, parse_schema};
use calve_table::{Commit, CompactOptions, Table};
use futures::executor::block_on;
use futures::future::BoxFuture;

use crate::faulty::{COMMIT, Fault, Reply};
use crate::fixture::{Folder, definition, read_ids, write_ids};
use crate::keyed::{EQUALITY, delete_ids, live_files};

const VERSIONS: [FormatVersion; 2] = [FormatVersion::V2, FormatVersion::V3];

/// A table that takes equality deletes, with a partition for each hundred ids. Each batch is a commit.
async fn table_of(version: FormatVersion, batches: &[&[i128]]) -> Folder {
    let (folder, mut layout) = (Folder::new(), definition(&[EQUALITY]));
    layout.key = Some("id".to_owned());
    layout.partition_by = Some("truncate(100, id)".to_owned());
    layout.format_version = Some(version);
    let mut table = folder.stage(&parse_schema("id long").unwrap(), &layout).await;
    for ids in batches {
        table.append(write_ids(&table, ids.iter().copied()).await).await.unwrap();
    }
    folder
}

async fn live(folder: &Folder, content: Content) -> usize {
    live_files(&folder.load().await, content).await.len()
}

/// How many Parquet files the store has, live or not.
async fn stored(folder: &Folder) -> usize {
    folder.files().await.iter().filter(|name| name.ends_with(".parquet")).count()
}

/// Compacts the first partition. Each of `others` happens just before an attempt to commit.
async fn compact_after(folder: &Folder, others: impl IntoIterator<Item = BoxFuture<'static, ()>>) {
    let faults = others.into_iter().map(|other| (COMMIT, Fault::Stalls(other)));
    let (mut table, mut options) =
        (folder.with_faults(faults).load().await, CompactOptions::default());
    options.filter = Some(parse_filter("id < 100", table.schema()).unwrap());
    table.compact(&options).await.unwrap();
}

fn delete_by_position(folder: &Folder, id: i128) -> BoxFuture<'static, ()> {
    let folder = folder.clone();
    Box::pin(async move {
        let mut table = folder.load().await;
        delete_ids(&mut table, &[id]).await;
        table.convert_equality_deletes().await.unwrap();
        assert_eq!(live(&folder, Content::PositionDeletes).await, 1);
    })
}

#[test]
fn an_equality_delete_after_the_plan_applies_to_the_new_file() {
    for version in VERSIONS {
        block_on(async {
            let folder = table_of(version, &[&[1], &[2], &[3]]).await;
            let mut planner = folder.load().await;
            let plan = planner.plan_compaction(&CompactOptions::default()).await.unwrap();
            delete_ids(&mut folder.load().await, &[2]).await;
            folder.add_each([4]).await;
            let result = planner.run_rewrite(&plan.tasks[0]).await.unwrap();
            planner.commit_rewrites(vec![result]).await.unwrap();
            assert_eq!(folder.ids().await, [1, 3, 4]);
            assert_eq!(live(&folder, Content::Data).await, 2);
        });
    }
}

#[test]
fn a_position_delete_on_another_file_does_not_stop_a_compaction() {
    for version in VERSIONS {
        block_on(async {
            let folder = table_of(version, &[&[1, 2], &[3], &[100, 101]]).await;
            compact_after(&folder, [delete_by_position(&folder, 100)]).await;
            assert_eq!(folder.ids().await, [1, 2, 3, 101]);
            assert_eq!(live(&folder, Content::Data).await, 2);
            assert_eq!(live(&folder, Content::PositionDeletes).await, 1);
        });
    }
}

#[test]
fn a_position_delete_on_an_input_moves_to_the_new_file() {
    for version in VERSIONS {
        block_on(async {
            let folder = table_of(version, &[&[1, 2], &[3]]).await;
            compact_after(&folder, [delete_by_position(&folder, 2)]).await;
            assert_eq!(folder.ids().await, [1, 3]);
            assert_eq!(live(&folder, Content::Data).await, 1);
            assert_eq!(live(&folder, Content::PositionDeletes).await, 1);
        });
    }
}

#[test]
fn a_compaction_during_a_fold_brings_no_row_back() {
    for version in VERSIONS {
        block_on(async {
            let folder = table_of(version, &[&[1, 2], &[3]]).await;
            let mut planner = folder.load().await;
            let plan = planner.plan_compaction(&CompactOptions::default()).await.unwrap();
            let result = planner.run_rewrite(&plan.tasks[0]).await.unwrap();
            delete_ids(&mut folder.load().await, &[2]).await;
            let compact = async move { drop(planner.commit_rewrites(vec![result]).await.unwrap()) };
            let raced = folder.with_faults([(COMMIT, Fault::Stalls(Box::pin(compact)))]);
            raced.load().await.convert_equality_deletes().await.unwrap();
            assert_eq!(folder.ids().await, [1, 3]);
            assert_eq!(live(&folder, Content::Data).await, 1);
        });
    }
}

#[test]
fn appends_that_keep_winning_cost_no_second_rewrite() {
    block_on(async {
        let folder = table_of(FormatVersion::V2, &[&[1], &[2], &[3]]).await;
        let append = |id| -> BoxFuture<'static, ()> {
            let folder = folder.clone();
            Box::pin(async move { folder.add_each([id]).await })
        };
        compact_after(&folder, (4..10).map(append)).await;
        assert_eq!(folder.ids().await, Vec::from_iter(1..10));
        assert_eq!((live(&folder, Content::Data).await, stored(&folder).await), (7, 10));
    });
}

#[test]
fn a_compaction_whose_reply_is_lost_lands_once_and_keeps_its_file() {
    for reply in [Reply::Unavailable, Reply::Timeout, Reply::Exists] {
        block_on(async {
            let folder = table_of(FormatVersion::V2, &[&[1], &[2]]).await;
            let lossy = folder.with_faults([(COMMIT, Fault::Lands(Box::pin(async {}), reply))]);
            lossy.load().await.compact(&CompactOptions::default()).await.unwrap();
            assert_eq!(folder.ids().await, [1, 2]);
            assert_eq!(folder.load().await.metadata().snapshots().count(), 3);
        });
    }
}

#[test]
fn more_equality_deletes_than_fit_in_memory_are_applied_and_dropped() {
    block_on(async {
        let (mut folder, mut layout) = (Folder::new(), definition(&[EQUALITY]));
        layout.key = Some("id".to_owned());
        let mut table = folder.stage(&parse_schema("id long").unwrap(), &layout).await;
        for rest in 0..3 {
            table.append(write_ids(&table, (rest..60_000).step_by(3)).await).await.unwrap();
        }
        for rest in [1, 2, 4] {
            delete_ids(&mut table, &Vec::from_iter((rest..60_000).step_by(5))).await;
        }
        folder.add_each([1]).await;
        folder.memory = 64 << 10;
        folder.load().await.compact(&CompactOptions::default()).await.unwrap();
        let kept = (0..60_000).filter(|id| *id == 1 || [0, 3].contains(&(id % 5)));
        assert_eq!(folder.ids().await, Vec::from_iter(kept));
        assert_eq!(live(&folder, Content::EqualityDeletes).await, 0);
    });
}

#[test]
fn a_result_whose_file_is_gone_is_refused() {
    block_on(async {
        let folder = table_of(FormatVersion::V2, &[&[1], &[2]]).await;
        let (mut table, before) = (folder.load().await, folder.files().await);
        let plan = table.plan_compaction(&CompactOptions::default()).await.unwrap();
        let result = table.run_rewrite(&plan.tasks[0]).await.unwrap();
        let output = folder.files().await.difference(&before).next().unwrap().clone();
        folder.delete(&output).await;
        let error = table.commit_rewrites(vec![result]).await.unwrap_err();
        assert!(error.to_string().contains(&output), "{error}");
        assert_eq!((folder.ids().await, folder.files().await), (vec![1, 2], before));
    });
}

#[test]
fn a_delete_that_arrives_meanwhile_costs_no_second_rewrite() {
    block_on(async {
        let folder = table_of(FormatVersion::V2, &[&[1], &[2], &[3]]).await;
        let other = folder.clone();
        let delete: BoxFuture<'static, ()> =
            Box::pin(async move { delete_ids(&mut other.load().await, &[2]).await });
        compact_after(&folder, [delete]).await;
        assert_eq!(folder.ids().await, [1, 3]);
        // Three inputs, the delete and one output.
        assert_eq!(stored(&folder).await, 5);
    });
}

#[test]
fn a_filter_on_row_ids_sees_those_that_are_inherited() {
    block_on(async {
        let folder = table_of(FormatVersion::V3, &[&[7, 8], &[9]]).await;
        for _ in 0..2 {
            let scan = folder.load().await.scan().with_lineage().unwrap();
            let filter = parse_filter("_row_id = 1", scan.table_schema()).unwrap();
            assert_eq!(read_ids(&scan.filter(&filter).unwrap()).await.unwrap(), [8]);
            compact_after(&folder, []).await;
        }
    });
}

#[test]
fn maintenance_falls_to_one_of_many_streams_and_passes_on_when_it_stops() {
    async fn take_turns(streams: &mut [Table]) -> Vec<usize> {
        let mut keepers = Vec::new();
        for turn in 0..4 {
            for (at, stream) in streams.iter_mut().enumerate() {
                let mut commit = Commit::default();
                commit.expire = true;
                stream.commit(commit).await.unwrap();
                keepers.extend((turn == 3 && stream.is_maintenance_leader(3)).then_some(at));
            }
        }
        keepers
    }
    block_on(async {
        let folder = Folder::with_ids(&[]).await;
        let mut streams = futures::future::join_all((0..25).map(|_| folder.load())).await;
        let keepers = take_turns(&mut streams).await;
        assert_eq!(keepers.len(), 1);
        streams.remove(keepers[0]);
        assert_eq!(take_turns(&mut streams).await.len(), 1);
    });
}

#[test]
fn a_streams_copy_on_write_outlasts_a_failed_put() {
    block_on(async {
        let (folder, mut layout) =
            (Folder::new(), definition(&[("write.merge.mode", "copy-on-write")]));
        layout.key = Some("id".to_owned());
        let mut table = folder.stage(&parse_schema("id long").unwrap(), &layout).await;
        table.append(write_ids(&table, [1, 2, 3]).await).await.unwrap();
        // The first Parquet file holds the deleted key, and the second the rows that are left.
        let faults = [Fault::Stalls(Box::pin(async {})), Fault::Fails(Reply::Unavailable)];
        let mut table = folder.with_faults(faults.map(|fault| (".parquet", fault))).load().await;
        table.set_patient();
        delete_ids(&mut table, &[2]).await;
        let retries = table.health().retries();
        assert_eq!((folder.ids().await, retries), (vec![1, 3], 1));
    });
}
