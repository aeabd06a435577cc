//! Upserts by position: their rows and counts against a model, and what the key index saves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use calve_core::UpsertCounts;
use calve_core::iceberg::TableUpdate;
use calve_core::iceberg::spec::{FormatVersion, NestedField, PrimitiveType, Type};
use calve_core::manifest::Content;
use calve_core::schema::new_schema;
use calve_core::snapshot::summary_count;
use calve_core::syntax::{parse_partition_spec, parse_schema};
use calve_table::{CompactOptions, Table};
use fastrand::Rng;
use futures::executor::block_on;

use crate::faulty::{COMMIT, Fault};
use crate::fixture::{Folder, definition, read, write};
use crate::keyed::{live_files, write_changes};
use crate::model::{self, Cell, Row};
use crate::random::{self, batch_of, pick};
use crate::refs::leftovers;

const VERSIONS: [FormatVersion; 2] = [FormatVersion::V2, FormatVersion::V3];

/// The values of each key's rows. A row is its key, and then its value.
#[derive(Clone, Default)]
struct Model(BTreeMap<Row, Vec<Cell>>);

impl Model {
    fn append(&mut self, rows: &[Row]) {
        for (value, key) in rows.iter().map(|row| row.split_last().unwrap()) {
            self.0.entry(key.to_vec()).or_default().push(value.clone());
        }
    }

    /// Returns how many rows were inserted, updated and deleted.
    fn apply(&mut self, changes: &[(Row, bool)]) -> [u64; 3] {
        let last =
            changes.iter().map(|(row, is_delete)| (&row[..row.len() - 1], (row, *is_delete)));
        let [mut inserted, mut updated, mut deleted] = [0; 3];
        for (key, (row, is_delete)) in BTreeMap::from_iter(last.collect::<Vec<_>>()) {
            let old = self.0.remove(key).map_or(0, |values| values.len() as u64);
            let replaced = u64::from(!is_delete && old > 0);
            inserted += u64::from(!is_delete && old == 0);
            (updated, deleted) = (updated + replaced, deleted + old - replaced);
            self.append(&Vec::from_iter((!is_delete).then(|| row.clone())));
        }
        [inserted, updated, deleted]
    }

    async fn check(&self, folder: &Folder) {
        let table = folder.load().await;
        let rows = self.0.iter().flat_map(|(key, values)| {
            values.iter().map(|value| [&key[..], std::slice::from_ref(value)].concat())
        });
        let (mut wanted, mut found) = (Vec::from_iter(rows), read(&table.scan()).await.unwrap());
        wanted.sort();
        found.sort();
        assert!(found == wanted, "{} rows, and the model has {}", found.len(), wanted.len());
        let total = |name| summary_count(table.head().unwrap(), name);
        assert_eq!(total("total-equality-deletes"), 0);
        assert_eq!(total("total-records") - total("total-position-deletes"), wanted.len() as u64);
    }
}

async fn upsert(table: &mut Table, model: &mut Model, changes: &[(Row, bool)]) {
    let files = write_changes(table, changes.chunks(1000)).await;
    let counts = UpsertCounts::of(&table.append(files).await.unwrap()).unwrap();
    assert_eq!([counts.inserted, counts.updated, counts.deleted], model.apply(changes));
}

async fn append(table: &mut Table, model: &mut Model, rows: &[Row]) {
    let files = write(table, [batch_of(table.schema(), rows)]).await;
    table.append(files).await.unwrap();
    model.append(rows);
}

fn row(id: i128, value: i128) -> Row {
    vec![Cell::Int(id), Cell::Int(value)]
}

/// Updates of `count` random ids below `ids`, with a delete now and then.
fn some_changes(rng: &mut Rng, ids: i128, count: usize) -> Vec<(Row, bool)> {
    (0..count).map(|_| (row(rng.i128(0..ids), rng.i128(1..1000)), rng.u8(..10) == 0)).collect()
}

/// A table with the ids below `count`, in two files whose ids interleave.
async fn table_of(folder: &Folder, version: FormatVersion, count: i128) -> (Table, Model) {
    let mut layout = definition(&[("write.parquet.compression-codec", "uncompressed")]);
    (layout.key, layout.format_version) = (Some("id".to_owned()), Some(version));
    let mut table = folder.stage(&parse_schema("id long, value long").unwrap(), &layout).await;
    let mut model = Model::default();
    for first in [0, 1] {
        let rows = Vec::from_iter((first..count).step_by(2).map(|id| row(id, 0)));
        append(&mut table, &mut model, &rows).await;
    }
    (table, model)
}

/// Two writers that live on, and so remember, take turns on a table with a random key.
async fn run_history(seed: u64, key_types: &mut BTreeSet<String>) {
    let (mut rng, mut folder) = (Rng::with_seed(seed), Folder::new());
    folder.forces_collisions = !seed.is_multiple_of(4);
    folder.memory = pick(&mut rng, &[4 << 10, 256 << 20]);
    let is_float =
        |ty: &Type| matches!(ty, Type::Primitive(PrimitiveType::Float | PrimitiveType::Double));
    let count = pick(&mut rng, &[1, 1, 2, 3]);
    let types = std::iter::repeat_with(|| random::primitive(&mut rng)).filter(|ty| !is_float(ty));
    let mut types = Vec::from_iter(types.take(count));
    key_types
        .extend(types.iter().map(|ty| ty.to_string().replace(|c: char| !c.is_alphabetic(), "")));
    types.push(Type::Primitive(PrimitiveType::Long));
    let fields = types
        .into_iter()
        .enumerate()
        .map(|(at, ty)| NestedField::required(0, format!("c{at}"), ty));
    let schema = new_schema(&Vec::from_iter(fields.map(Into::into))).unwrap();
    let mut layout =
        definition(&[("write.format.default", pick(&mut rng, &["parquet", "parquet", "orc"]))]);
    layout.key = Some(Vec::from_iter((0..count).map(|at| format!("c{at}"))).join(", "));
    layout.partition_by = rng.bool().then(|| format!("bucket(2, c{count})"));
    layout.format_version = Some(pick(&mut rng, &VERSIONS));
    let batches = [(); 4].map(|()| model::rows(&random::batch(&mut rng, &schema, 10)));
    let mut keys = batches.concat();
    // ORC cannot hold every timestamp.
    for cell in keys.iter_mut().flatten() {
        if let Cell::Int(value) = cell {
            *value = (*value).clamp(0, 1 << 50);
        }
    }
    let (mut table, mut model) = (folder.stage(&schema, &layout).await, Model::default());
    append(&mut table, &mut model, &keys[..20]).await;
    let mut writers = [table, folder.load().await];
    let mut states = Vec::new();
    for _ in 0..16 {
        states.push((folder.head().await, model.clone()));
        let draw = |_| {
            let mut row = pick(&mut rng, &keys);
            row[count] = Cell::Int(rng.i128(0..1000));
            (row, rng.u8(..4) == 0)
        };
        let changes = Vec::from_iter((0..seed % 12 + 1).map(draw));
        let table = &mut writers[rng.usize(..2)];
        match rng.u8(..12) {
            0 => append(table, &mut model, &Vec::from_iter(changes.into_iter().map(|c| c.0))).await,
            1 => drop(folder.load().await.compact(&CompactOptions::default()).await.unwrap()),
            2 => drop(folder.load().await.maintain().await.unwrap()),
            3 => {
                let head;
                (head, model) = pick(&mut rng, &states);
                folder.roll_back(head).await;
            }
            4 => *table = folder.load().await,
            _ => {
                table.refresh().await.unwrap();
                upsert(table, &mut model, &changes).await;
            }
        }
        model.check(&folder).await;
    }
    assert_eq!(leftovers(&folder).await, BTreeSet::new());
}

#[test]
fn keys_of_every_type_are_found_even_where_their_hashes_collide() {
    let mut key_types = BTreeSet::new();
    for seed in 0..80 {
        println!("seed {seed}");
        block_on(run_history(seed, &mut key_types));
    }
    assert_eq!(key_types.len(), 12, "{key_types:?}");
}

/// Runs `work` while the table's present data files cannot be read.
async fn without_data_files(folder: &Folder, work: impl AsyncFnOnce()) {
    let mut hidden = Vec::new();
    for file in live_files(&folder.load().await, Content::Data).await {
        if file.record_count > 1000 {
            hidden.push((folder.get(&file.path).await, file.path.clone()));
            folder.delete(&file.path).await;
        }
    }
    work().await;
    for (bytes, path) in hidden {
        folder.put(&path, bytes).await;
    }
}

#[test]
fn the_second_search_builds_an_index_that_spares_later_processes_the_scan() {
    block_on(async {
        let (mut rng, mut folder) = (Rng::with_seed(1), Folder::new());
        folder.memory = 16 << 20;
        let (_, mut model) = table_of(&folder, FormatVersion::V2, 600_000).await;
        let mut run = async |model: &mut Model| {
            upsert(&mut folder.load().await, model, &some_changes(&mut rng, 700_000, 500)).await;
        };
        run(&mut model).await;
        assert_eq!(folder.cache.sizes(), [0], "one load should not pay for an index");
        run(&mut model).await;
        without_data_files(&folder, async || run(&mut model).await).await;
        model.check(&folder).await;

        // The index of files that are gone makes way for that of their successor.
        let before: usize = folder.cache.sizes().iter().sum();
        folder.load().await.compact(&CompactOptions::default()).await.unwrap();
        run(&mut model).await;
        assert!(folder.cache.sizes().iter().sum::<usize>() < before + before / 10);
    });
}

#[test]
fn a_cache_that_is_damaged_emptied_or_full_costs_no_row() {
    for seed in 0..12 {
        block_on(async {
            let (mut rng, mut folder) = (Rng::with_seed(seed), Folder::new());
            // So little memory sends every segment to the cache.
            folder.memory = 64 << 10;
            let (mut table, mut model) = table_of(&folder, pick(&mut rng, &VERSIONS), 4000).await;
            let mut used = 0;
            for _ in 0..20 {
                upsert(&mut table, &mut model, &some_changes(&mut rng, 4400, 100)).await;
                used += folder.cache.sizes().iter().sum::<usize>();
                folder.cache.is_full.store(rng.u8(..10) == 0, Ordering::Relaxed);
                if rng.u8(..3) == 0 {
                    folder.cache.damage(&mut rng);
                }
            }
            assert!(used > 0, "seed {seed} never used the cache");
            model.check(&folder).await;
        });
    }
}

#[test]
fn a_cached_file_that_was_cut_short_between_processes_costs_no_row() {
    block_on(async {
        let (mut rng, mut folder) = (Rng::with_seed(3), Folder::new());
        (folder.memory, folder.forces_collisions) = (4 << 10, true);
        let (_, mut model) = table_of(&folder, FormatVersion::V3, 100).await;
        for _ in 0..30 {
            upsert(&mut folder.load().await, &mut model, &some_changes(&mut rng, 110, 5)).await;
            folder.cache.truncate_some(&mut rng);
        }
        model.check(&folder).await;
    });
}

#[test]
fn a_rival_that_wins_the_race_has_its_rows_replaced_too() {
    for version in VERSIONS {
        block_on(async {
            let folder = Folder::new();
            let (_, mut model) = table_of(&folder, version, 10).await;
            let (theirs, ours) = [(2, [1, 20, 3]), (1, [1, 20, 4])]
                .map(|(value, ids)| ids.map(|id| (row(id, value), false)))
                .into();
            let theirs = [&theirs[..], &[(row(4, 0), true)]].concat();
            model.apply(&theirs);
            let (mut rival, mut compactor) = (folder.load().await, folder.load().await);
            let upserts = async move {
                let files = write_changes(&rival, [&theirs[..]]).await;
                rival.append(files).await.unwrap();
            };
            let compacts = async move {
                compactor.refresh().await.unwrap();
                compactor.compact(&CompactOptions::default()).await.unwrap();
            };
            let faults = [Fault::Stalls(Box::pin(upserts)), Fault::Stalls(Box::pin(compacts))];
            let mut table = folder.with_faults(faults.map(|fault| (COMMIT, fault))).load().await;
            upsert(&mut table, &mut model, &ours).await;
            model.check(&folder).await;
            assert_eq!(leftovers(&folder).await, BTreeSet::new());
        });
    }
}

#[test]
fn later_attempts_keep_the_delete_files_that_are_still_right() {
    block_on(async {
        let folder = Folder::new();
        let (table, mut model) = table_of(&folder, FormatVersion::V2, 100).await;
        let delete_files = Arc::new(Mutex::new(Vec::new()));
        let faults = [10, 20, 30, 40].map(|id| {
            let changes = [(row(id, 0), true), (row(id + 1, 0), true)];
            model.apply(&changes);
            let (mut rival, folder, seen) = (table.clone(), folder.clone(), delete_files.clone());
            let deletes = async move {
                let files = folder.files().await;
                seen.lock().unwrap().push(files.iter().filter(|f| f.contains("-deletes")).count());
                rival.append(write_changes(&rival, [&changes[..]]).await).await.unwrap();
            };
            (COMMIT, Fault::Stalls(Box::pin(deletes)))
        });
        let mut table = folder.with_faults(faults).load().await;
        upsert(&mut table, &mut model, &[(row(2, 1), false), (row(3, 1), false)]).await;
        model.check(&folder).await;
        // There is a key file and a delete file for each data file, and each rival adds two more.
        assert_eq!(*delete_files.lock().unwrap(), [3, 5, 7, 9]);
    });
}

#[test]
fn an_upsert_outlasts_an_upgrade_to_deletion_vectors() {
    block_on(async {
        let folder = Folder::new();
        let (mut table, mut model) = table_of(&folder, FormatVersion::V2, 10).await;
        upsert(&mut table, &mut model, &[(row(3, 1), false)]).await;
        let format_version = FormatVersion::V3;
        folder.update(&[TableUpdate::UpgradeFormatVersion { format_version }]).await;
        upsert(&mut table, &mut model, &[(row(1, 1), false), (row(1, 2), false)]).await;
        model.check(&folder).await;
        let deletes = live_files(&table, Content::PositionDeletes).await;
        let paths = BTreeSet::from_iter(deletes.iter().map(|file| &file.path));
        assert!(
            paths.len() == 2 && paths.iter().all(|path| path.ends_with(".puffin")),
            "{paths:?}"
        );
        assert_eq!(leftovers(&folder).await, BTreeSet::new());
    });
}

#[test]
fn maintenance_rewrites_a_mostly_deleted_file_of_an_older_partition_spec() {
    block_on(async {
        let folder = Folder::new();
        let (table, mut model) = table_of(&folder, FormatVersion::V2, 20).await;
        let spec = parse_partition_spec("bucket(2, id)", table.schema()).unwrap().into_unbound();
        let choose = TableUpdate::SetDefaultSpec { spec_id: -1 };
        folder.update(&[TableUpdate::AddSpec { spec }, choose]).await;
        let mut table = folder.load().await;
        upsert(&mut table, &mut model, &[0, 2, 4, 6].map(|id| (row(id, 0), true))).await;
        assert_eq!(table.maintain().await.unwrap().removed_files, 1);
        assert_eq!(live_files(&table, Content::PositionDeletes).await, []);
        model.check(&folder).await;
    });
}

#[test]
fn an_upsert_that_the_catalog_lost_is_resolved_again() {
    block_on(async {
        let folder = Folder::new();
        let (mut table, mut model) = table_of(&folder, FormatVersion::V3, 10).await;
        table.set_patient();
        let changes = [(row(1, 1), false), (row(2, 0), true), (row(20, 1), false)];
        let (version, bytes) = folder.foreign_version(&folder.load().await, true).await;
        upsert(&mut table, &mut model.clone(), &changes).await;
        folder.put(&version, bytes).await;
        upsert(&mut folder.load().await, &mut model, &[(row(20, 2), false), (row(3, 0), true)])
            .await;
        table.confirm_commits().await.unwrap();
        model.apply(&changes);
        model.check(&folder).await;
    });
}

#[test]
fn a_compaction_takes_along_the_deletes_that_arrive_meanwhile() {
    // The largest table has row groups that are copied whole.
    let cases =
        [(200, None, 300), (200, Some("value desc, id desc"), 1 << 30), (220_000, None, 1 << 30)];
    for (version, (count, sort_by, target_bytes)) in
        VERSIONS.into_iter().flat_map(|v| cases.map(|c| (v, c)))
    {
        block_on(async {
            let (mut rng, folder) = (Rng::with_seed(5), Folder::new());
            let (mut table, mut model) = table_of(&folder, version, count).await;
            let is_even = |(row, _): &(Row, bool)| row[0].int() % 2 == 0;
            let changes =
                Vec::from_iter(some_changes(&mut rng, count, 60).into_iter().filter(is_even));
            upsert(&mut table, &mut model, &changes).await;
            let faults = [(); 3].map(|()| {
                let (mut table, changes) = (table.clone(), some_changes(&mut rng, count, 30));
                model.apply(&changes);
                let upserts = async move {
                    let files = write_changes(&table, [&changes[..]]).await;
                    table.append(files).await.unwrap();
                };
                (COMMIT, Fault::Stalls(Box::pin(upserts)))
            });
            let mut options = CompactOptions::default();
            (options.sort_by, options.target_bytes) =
                (sort_by.map(str::to_owned), Some(target_bytes));
            let report = folder.with_faults(faults).load().await.compact(&options).await.unwrap();
            assert!(report.overtaken_tasks == 0 && report.removed_files >= 2, "{report:?}");
            model.check(&folder).await;
            assert_eq!(leftovers(&folder).await, BTreeSet::new());
        });
    }
}

#[test]
fn a_compaction_does_not_keep_out_rows_that_a_rollback_brought_back() {
    for version in VERSIONS {
        block_on(async {
            let folder = Folder::new();
            let (mut table, model) = table_of(&folder, version, 10).await;
            let first = folder.head().await;
            upsert(&mut table, &mut model.clone(), &[(row(4, 0), true)]).await;
            let plan = table.plan_compaction(&CompactOptions::default()).await.unwrap();
            let result = table.run_rewrite(&plan.tasks[0]).await.unwrap();
            folder.roll_back(first).await;
            assert_eq!(table.commit_rewrites(vec![result]).await.unwrap().overtaken_tasks, 1);
            model.check(&folder).await;
        });
    }
}

#[test]
fn steady_updates_leave_the_table_level() {
    for version in VERSIONS {
        block_on(async {
            let (mut rng, folder) = (Rng::with_seed(7), Folder::new());
            let (mut table, mut model) = table_of(&folder, version, 40_000).await;
            for _ in 0..90 {
                upsert(&mut table, &mut model, &some_changes(&mut rng, 40_000, 500)).await;
                table.maintain().await.unwrap();
                let total = |name| summary_count(table.head().unwrap(), name);
                assert!(total("total-records") < 58_000 && total("total-data-files") < 45);
                assert!(total("total-delete-files") <= total("total-data-files") + 2);
            }
            model.check(&folder).await;
        });
    }
}

#[test]
fn maintenance_converts_equality_deletes_while_upserts_land() {
    for version in VERSIONS {
        block_on(async {
            let (mut rng, folder) = (Rng::with_seed(9), Folder::new());
            let (_, mut model) = table_of(&folder, version, 400).await;
            folder.set_upsert_deletes("equality").await;
            let (mut table, changes) = (folder.load().await, some_changes(&mut rng, 400, 40));
            table.append(write_changes(&table, [&changes[..]]).await).await.unwrap();
            model.apply(&changes);
            assert_eq!(live_files(&table, Content::EqualityDeletes).await.len(), 1);

            folder.set_upsert_deletes("position").await;
            let mut table = folder.load().await;
            upsert(&mut table, &mut model, &some_changes(&mut rng, 400, 20)).await;
            let changes = some_changes(&mut rng, 400, 20);
            model.apply(&changes);
            let upserts = async move {
                table.append(write_changes(&table, [&changes[..]]).await).await.unwrap();
            };
            let raced = folder.with_faults([(COMMIT, Fault::Stalls(Box::pin(upserts)))]);
            raced.load().await.maintain().await.unwrap();
            model.check(&folder).await;
        });
    }
}
