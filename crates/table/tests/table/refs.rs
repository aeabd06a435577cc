//! Random histories of loads, refs, rollbacks and expiry, against a map of each snapshot's rows.
//!
//! Every kept snapshot must stay readable, its changes must lead from its parent's rows to its
//! own, and in the end no file may be left that the table does not use.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use calve_core::expire::Limits;
use calve_core::positions::Advance;
use calve_core::syntax::parse_schema;
use calve_table::{
    At, Changes, Commit, CompactOptions, Overwrite, RefKind, RefRetention, Scope, Start, Table,
};
use futures::TryStreamExt;
use futures::executor::block_on;
use iceberg::spec::FormatVersion;

use crate::fixture::{Folder, definition, read, write};
use crate::model::{self, Cell};
use crate::random::batch_of;

/// The value of each key.
type Rows = BTreeMap<i128, i128>;

pub fn keeping(count: usize) -> Limits {
    let mut limits = Limits::default();
    (limits.keep, limits.older_than) = (Some(count), Some(Duration::ZERO));
    limits
}

/// The files in the folder that are neither metadata files nor live in a kept snapshot.
pub async fn leftovers(folder: &Folder) -> BTreeSet<String> {
    let (table, mut files) = (folder.load().await, folder.files().await);
    for snapshot in table.metadata().snapshots() {
        let manifests = table.manifests(snapshot).await.unwrap();
        let mut used = Vec::from_iter(manifests.iter().map(|manifest| manifest.path.clone()));
        used.push(snapshot.manifest_list().to_owned());
        let live = table.entries(manifests, |entry| entry.is_live().then_some(entry.file.path));
        used.extend(live.await.unwrap());
        files.retain(|file| !used.iter().any(|location| location.ends_with(file)));
    }
    files.retain(|file| !file.starts_with("metadata/v"));
    files
}

/// Applies `changes` to `rows`. Each delete must find its row, and each insert a free key.
async fn apply(changes: &Changes, rows: &mut Rows) {
    let batches = changes.batches().await.unwrap();
    let (mut deleted, mut has_inserted) = (BTreeSet::new(), false);
    for row in batches.map_ok(|batch| model::rows(&batch)).try_concat().await.unwrap() {
        let (key, value) = (row[0].int(), row[1].int());
        assert_eq!(row[3].int(), i128::from(changes.snapshot_id()));
        if row[2] == Cell::Bytes(b"DELETE".to_vec()) {
            assert!(!has_inserted);
            assert_eq!(rows.remove(&key), Some(value));
            deleted.insert((key, value));
        } else {
            has_inserted = true;
            assert_eq!(rows.insert(key, value), None);
            assert!(!deleted.contains(&(key, value)), "a carried row was not cancelled");
        }
    }
}

struct Run {
    random: fastrand::Rng,
    table: Table,
    /// The rows of every snapshot that has existed, and the job's position in that snapshot.
    states: HashMap<i64, (Rows, u32)>,
}

impl Run {
    fn state(&self) -> (Rows, u32) {
        self.table.head().map(|head| self.states[&head.snapshot_id()].clone()).unwrap_or_default()
    }

    async fn load(&mut self, overwrites: bool) -> (Rows, u32) {
        let ((mut rows, position), mut commit) = (self.state(), Commit::default());
        let new: Rows = (0..4).map(|_| (self.random.i128(0..10), self.random.i128(0..3))).collect();
        let cells = Vec::from_iter(new.iter().map(|(k, v)| vec![Cell::Int(*k), Cell::Int(*v)]));
        let batch = batch_of(self.table.schema(), &cells);
        if overwrites {
            let base = self.table.head().map(|head| head.snapshot_id());
            commit.overwrite = Some(Overwrite::Since { scope: Scope::Table, base });
            commit.files = write(&self.table, [batch]).await;
            rows.clear();
        } else {
            let mut writer = self.table.upsert_writer().unwrap();
            writer.write(batch).await.unwrap();
            commit.files = writer.finish().await.unwrap();
        }
        let mut advance = Advance::new("job");
        let from = (position > 0).then(|| position.to_string());
        advance.step("at", from, Some((position + 1).to_string())).unwrap();
        (commit.advance, commit.expire) = (Some(advance), true);
        self.table.commit(commit).await.unwrap();
        rows.extend(new);
        (rows, position + 1)
    }

    async fn step(&mut self) {
        let (metadata, mut state) = (self.table.metadata().clone(), self.state());
        let ids = Vec::from_iter(metadata.ancestors(self.table.head()).map(|s| s.snapshot_id()));
        let earlier = self.random.choice(ids).unwrap();
        match self.random.u8(0..14) {
            0 => state = self.load(true).await,
            1 | 2 => drop(self.table.compact(&CompactOptions::default()).await.unwrap()),
            3 => drop(self.table.convert_equality_deletes().await.unwrap()),
            4 => {
                let keeps_positions = self.random.bool();
                self.table.roll_back(&At::Snapshot(earlier), keeps_positions).await.unwrap();
                let then = self.states[&earlier].clone();
                state = (then.0, if keeps_positions { state.1 } else { then.1 });
            }
            5 | 6 => {
                let (kind, name) =
                    self.random.choice([(RefKind::Tag, "t"), (RefKind::Branch, "b")]).unwrap();
                self.table.set_branch("main").unwrap();
                state = self.state();
                let (at, retention) = (At::Snapshot(earlier), RefRetention::default());
                match metadata.refs().contains_key(name) {
                    true => self.table.drop_ref(kind, name).await.unwrap(),
                    false => self.table.create_ref(kind, name, &at, &retention).await.unwrap(),
                }
            }
            7 | 8 if metadata.refs().contains_key("b") => {
                self.table.set_branch(if self.random.bool() { "b" } else { "main" }).unwrap();
                state = self.state();
            }
            _ => state = self.load(false).await,
        }
        let position = self.table.positions().unwrap().job("job").unwrap().remove("at");
        assert_eq!(position, Some(state.1.to_string()));
        // A step may make several snapshots, all with the same rows.
        for snapshot in self.table.metadata().snapshots() {
            self.states.entry(snapshot.snapshot_id()).or_insert_with(|| state.clone());
        }
    }

    async fn check(&self) {
        for snapshot in self.table.metadata().snapshots() {
            let at = At::Snapshot(snapshot.snapshot_id());
            let found = read(&self.table.scan().at(&at).unwrap()).await.unwrap();
            let mut found = Vec::from_iter(found.iter().map(|row| (row[0].int(), row[1].int())));
            found.sort_unstable();
            assert_eq!(found, Vec::from_iter(self.states[&snapshot.snapshot_id()].0.clone()));
        }
        // The oldest snapshot's parent has expired, and its changes can still be read.
        let oldest = self.table.metadata().ancestors(self.table.head()).last().unwrap();
        let parent = oldest.parent_snapshot_id();
        let mut rows = parent.map(|id| self.states[&id].0.clone()).unwrap_or_default();
        let mut follower = self.table.follow(parent.map_or(Start::Oldest, Start::After));
        while let Some(changes) = follower.next_known_changes().unwrap() {
            apply(&changes, &mut rows).await;
            assert_eq!(rows, self.states[&changes.snapshot_id()].0);
        }
    }
}

async fn run(seed: u64) {
    let (mut folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(seed));
    let mut definition = definition(&[
        ("history.expire.min-snapshots-to-keep", random.choice(["1", "3"]).unwrap()),
        ("history.expire.max-snapshot-age-ms", "0"),
        ("commit.manifest.min-count-to-merge", random.choice(["2", "100"]).unwrap()),
        ("calve.upsert.deletes", if seed % 2 == 1 { "equality" } else { "position" }),
        ("write.merge.mode", if seed % 3 == 2 { "copy-on-write" } else { "merge-on-read" }),
    ]);
    definition.key = Some("k".to_owned());
    definition.partition_by = random.bool().then(|| "bucket(2, k)".to_owned());
    definition.format_version = (seed % 3 == 1).then_some(FormatVersion::V3);
    let table = folder.stage(&parse_schema("k long not null, v long").unwrap(), &definition).await;
    let mut run = Run { random, table, states: HashMap::new() };
    let first = run.load(false).await;
    run.states.insert(run.table.head().unwrap().snapshot_id(), first);
    for _ in 0..30 {
        run.step().await;
        run.check().await;
    }

    // Commits alone clean up every file, once no ref keeps the file.
    run.table.set_branch("main").unwrap();
    if seed.is_multiple_of(2) {
        for (kind, name) in [(RefKind::Tag, "t"), (RefKind::Branch, "b")] {
            let _ = run.table.drop_ref(kind, name).await;
        }
        for _ in 0..6 {
            let mut commit = Commit::default();
            commit.expire = true;
            run.table.commit(commit).await.unwrap();
        }
        assert_eq!(leftovers(&folder).await, BTreeSet::new());
    } else {
        folder.now_ms += 60_000;
        let mut table = folder.load().await;
        let (before, planned) =
            (folder.files().await, table.plan_expiry(keeping(1)).await.unwrap());
        assert_eq!(folder.files().await, before);
        assert_eq!(table.expire(keeping(1)).await.unwrap().files, planned.files);
        for snapshot in table.metadata().snapshots() {
            let scan = table.scan().at(&At::Snapshot(snapshot.snapshot_id())).unwrap();
            let expected = run.states[&snapshot.snapshot_id()].0.len();
            assert_eq!(read(&scan).await.unwrap().len(), expected);
        }
    }
}

#[test]
fn random_histories_keep_every_snapshot_and_leave_no_file() {
    for seed in 0..24 {
        println!("seed {seed}");
        block_on(run(seed));
    }
}

#[test]
fn carried_rows_cancel_one_for_one_whatever_the_memory() {
    block_on(async {
        // The smallest of these budgets makes more buckets than there are spill files.
        for memory in [256 << 20, 1 << 20, 16 << 10] {
            let mut folder = Folder::new();
            let mut table = folder.stage_ids(&[]).await;
            let files = crate::fixture::write_ids(&table, (0..3000).chain([7, 7, 8])).await;
            let base = table.append(files).await.unwrap().snapshot_id();
            let mut commit = Commit::default();
            commit.files = crate::fixture::write_ids(&table, (2..3001).rev().chain([8, 8])).await;
            commit.overwrite = Some(Overwrite::Since { scope: Scope::Table, base: Some(base) });
            table.commit(commit).await.unwrap();

            folder.memory = memory;
            let mut follower = folder.load().await.follow(Start::After(base));
            let batches = follower.next_known_changes().unwrap().unwrap().batches().await.unwrap();
            let rows = batches.map_ok(|batch| model::rows(&batch)).try_concat().await.unwrap();
            let is_insert = |cell: &Cell| *cell == Cell::Bytes(b"INSERT".to_vec());
            let mut found =
                Vec::from_iter(rows.iter().map(|row| (is_insert(&row[1]), row[0].int())));
            found.sort_unstable();
            assert_eq!(
                found,
                [(false, 0), (false, 1), (false, 7), (false, 7), (true, 8), (true, 3000)]
            );
        }
    });
}
