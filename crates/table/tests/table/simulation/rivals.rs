//! Writers with no positions, in catalogs that can replace a commit after accepting it.
//!
//! Nothing reads such a writer's rows again, so each commit that was reported must stay, be made
//! again, or stop the next writer with the cause.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use calve_core::syntax::parse_schema;
use calve_core::{Error, ErrorKind, Result};
use calve_simulator::{Clock, Hazards, Machine, Network};
use calve_table::{
    Catalog, Context, FolderCatalog, OneStore, Place, PointerCatalog, Pointers, QuickListing,
    Storage, Swap, Swapped, Table, TableName,
};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryStreamExt};

use super::world::expect;
use crate::fixture::{Folder, HINT, ROOT, add, definition, read_ids, write_ids};
use crate::foreign::files_of;

const SEEDS: u64 = 60;

/// How many commits each writer makes.
const TURNS: i128 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Setting {
    /// Java commits to the same folder, which can be listed at once.
    Disk,
    /// Java commits to the same folder, whose listing takes a request.
    Bucket,
    /// One change gets no answer and arrives late. The metastore may check its base.
    Metastore { checks_base: bool },
}

struct Run {
    setting: Setting,
    clock: Clock,
    folder: Folder,
    metastore: Metastore,
    /// Whether streams use a new handle for each commit, which forgets those before.
    forgets: bool,
    /// The id and the snapshot of each commit that was reported.
    reported: RefCell<Vec<(i128, i64)>>,
}

struct Disk(OneStore, Folder, Clock);

impl Storage for Disk {
    fn locate(&self, location: &str) -> Result<Place> {
        self.0.locate(location)
    }

    fn list_quickly(&self, _: &str, wanted: fn(&str) -> bool) -> Option<QuickListing> {
        let (folder, clock) = (self.1.clone(), self.2.clone());
        Some(Box::pin(async move {
            clock.wait(0..3).await;
            let files = folder.files().await;
            let names = files.iter().filter_map(|file| file.strip_prefix("metadata/"));
            Ok(names.filter(|name| wanted(name)).map(str::to_owned).collect())
        }))
    }
}

#[derive(Clone)]
struct Metastore {
    clock: Clock,
    current: Arc<Mutex<Option<String>>>,
    checks_base: bool,
    may_delay: Arc<AtomicBool>,
}

#[async_trait]
impl Pointers for Metastore {
    async fn current(&self, _: &TableName) -> Result<Option<String>> {
        self.clock.wait(1..20).await;
        Ok(self.current.lock().unwrap().clone())
    }

    async fn usual_folder(&self, _: &TableName) -> Result<String> {
        Ok(ROOT.to_owned())
    }

    async fn swap(&self, swap: Swap<'_>) -> Result<Swapped> {
        self.clock.wait(1..20).await;
        let base = swap.base.and_then(|base| base.metadata_location.clone());
        let (own, next) = (self.clone(), Some(swap.location.to_owned()));
        // The writer checks this itself, under the lock.
        if *self.current.lock().unwrap() != base {
            return Ok(Swapped::No);
        }
        if !(self.clock.one_in(4) && self.may_delay.swap(false, Ordering::Relaxed)) {
            *self.current.lock().unwrap() = next;
            return Ok(Swapped::Yes);
        }
        drop(self.clock.after(self.clock.pick(0..3000), move || {
            let mut current = own.current.lock().unwrap();
            if *current == base || !own.checks_base {
                own.clock.note(if *current == base { "change" } else { "late change" }, "");
                *current = next;
            }
        }));
        Ok(Swapped::Unknown(Error::io("the metastore gave no answer").transient(None)))
    }

    fn may_fork(&self) -> bool {
        true
    }

    async fn list(&self, _: &TableName) -> Result<Vec<TableName>> {
        Err(Error::unsupported("listing"))
    }

    async fn remove(&self, _: &TableName) -> Result<()> {
        Err(Error::unsupported("dropping"))
    }
}

impl Run {
    fn new(seed: u64, setting: Setting, forgets: bool) -> Self {
        let folder = Folder::new();
        let clock = Clock::new(seed, folder.now_ms);
        let metastore = Metastore {
            clock: clock.clone(),
            current: Arc::default(),
            checks_base: setting == Setting::Metastore { checks_base: true },
            may_delay: Arc::default(),
        };
        let run = Self { setting, clock, folder, metastore, forgets, reported: RefCell::default() };
        run.clock.run(async {
            let ((catalog, context), schema) = (run.process(), parse_schema("id long").unwrap());
            let plain = definition(&[
                ("write.manifest.compression-codec", "uncompressed"),
                ("write.parquet.compression-codec", "uncompressed"),
            ]);
            let staged = Table::stage(catalog, TableName::default(), &context, &schema, &plain);
            add(&mut staged.await.unwrap(), 0).await.unwrap();
        });
        run.metastore.may_delay.store(true, Ordering::Relaxed);
        run
    }

    fn process(&self) -> (Arc<dyn Catalog>, Context) {
        let (clock, store) = (self.clock.clone(), self.folder.store.clone());
        let context = Context::new(Arc::new(Machine { clock: clock.clone(), skew_ms: 0 }));
        let (network, _) = Network::new(store, clock.clone(), Hazards::default());
        let store = OneStore::new("memory://", Arc::new(network));
        let catalog: Arc<dyn Catalog> = match self.setting {
            Setting::Disk => {
                let disk = Arc::new(Disk(store, self.folder.clone(), clock));
                Arc::new(FolderCatalog::new(ROOT, disk, &context))
            }
            Setting::Bucket => Arc::new(FolderCatalog::new(ROOT, Arc::new(store), &context)),
            Setting::Metastore { .. } => {
                Arc::new(PointerCatalog::new(self.metastore.clone(), Arc::new(store), &context))
            }
        };
        (catalog, context)
    }

    async fn open(&self, is_stream: bool) -> Result<Table> {
        let (catalog, context) = self.process();
        let mut table = Table::load(catalog, TableName::default(), &context).await?.unwrap();
        if is_stream {
            table.set_patient();
        }
        Ok(table)
    }

    /// A stream, or one load after another, that adds the ids from `first` on.
    async fn writer(&self, first: i128, is_stream: bool) -> Result<()> {
        let mut table = self.open(is_stream).await?;
        for id in first..first + TURNS {
            self.clock.wait(0..600).await;
            if !is_stream || self.forgets {
                table = self.open(is_stream).await?;
            }
            match table.append(write_ids(&table, [id]).await).await {
                Err(error) if is_fork(&error) => self.clock.note("stop", error),
                other => self.reported.borrow_mut().push((id, other?.snapshot_id())),
            }
        }
        if is_stream && !self.forgets {
            self.clock.wait(0..4000).await;
            table.confirm_commits().await?;
        }
        Ok(())
    }

    /// Commits as `HadoopTableOperations` does: it writes, checks, and renames over whatever is there.
    async fn java(&self) -> Result<()> {
        let (clock, folder) = (&self.clock, &self.folder);
        for _ in 0..3 * TURNS {
            let (version, bytes) =
                folder.foreign_version(&folder.load().await, !clock.one_in(4)).await;
            let id = clock.pick(0..1 << 48);
            let temporary = format!("metadata/00000000-0000-4000-8000-{id:012x}.metadata.json");
            clock.wait(0..100).await;
            folder.put(&temporary, bytes.clone()).await;
            clock.wait(0..10).await;
            if !folder.files().await.contains(&version) {
                clock.wait(0..if clock.one_in(10) { 5000 } else { 200 }).await;
                let files = folder.files().await;
                if !files.contains(&temporary) {
                    clock.note("rename prevented", &version);
                    continue;
                }
                clock.note(
                    if files.contains(&version) { "rename over" } else { "rename" },
                    &version,
                );
                folder.put(&version, bytes).await;
                folder.put(HINT, version.replace(|c: char| !c.is_ascii_digit(), "")).await;
            }
            folder.delete(&temporary).await;
        }
        Ok(())
    }

    async fn check(&self) -> Result<()> {
        let table = self.open(false).await?;
        for file in files_of(&table, table.metadata().snapshots()).await? {
            table.files().get(&file).await?;
        }
        let (found, reported) = (read_ids(&table.scan()).await?, self.reported.take());
        if reported.iter().any(|(id, snapshot)| {
            found.contains(id) && table.metadata().snapshot(*snapshot).is_none()
        }) {
            self.clock.note("restored", "");
        }
        let mut wanted = BTreeSet::from_iter(reported.iter().map(|(id, _)| *id).chain([0]));
        if let Err(error) = table.check_for_forks().await {
            self.clock.note("stop", &error);
            let count = wanted.len();
            wanted.retain(|id| found.contains(id));
            if wanted.len() == count || !is_fork(&error) {
                return Err(error);
            }
        }
        expect("the table", &found, &Vec::from_iter(wanted))
    }
}

fn is_fork(error: &Error) -> bool {
    error.kind() == ErrorKind::Corrupt && error.to_string().contains("applied a change late")
}

/// The failures of all seeds, and the kinds of event that happened.
fn survey(setting: Setting, forgets: bool) -> (Vec<String>, BTreeSet<&'static str>) {
    let (mut failures, mut events) = (Vec::new(), BTreeSet::new());
    for seed in 0..SEEDS {
        let run = Run::new(seed, setting, forgets);
        let writers = [(100, true), (200, true), (300, false)];
        let actors = FuturesUnordered::from_iter(
            writers.map(|(first, is_stream)| run.writer(first, is_stream).boxed_local()),
        );
        if matches!(setting, Setting::Disk | Setting::Bucket) {
            actors.push(run.java().boxed_local());
        }
        let result = run.clock.run(actors.try_collect()).and_then(|()| run.clock.run(run.check()));
        failures.extend(result.err().map(|error| format!("seed {seed}: {error}")));
        events.extend(run.clock.take_trace().iter().map(|(_, what, _)| *what));
    }
    events.remove("request");
    (failures, events)
}

fn assert_passes(setting: Setting, forgets: bool, events: &[&str]) {
    let (failures, found) = survey(setting, forgets);
    assert_eq!(failures.join("\n"), "");
    assert_eq!(Vec::from_iter(found), events);
}

#[test]
fn on_a_disk_no_commit_is_reported_that_java_then_replaces() {
    assert_passes(Setting::Disk, true, &["rename", "rename over", "rename prevented"]);
}

#[test]
fn in_a_bucket_a_stream_restores_what_java_has_replaced() {
    assert_passes(
        Setting::Bucket,
        false,
        &["rename", "rename over", "rename prevented", "restored"],
    );
}

#[test]
fn a_stream_that_neither_waits_nor_remembers_loses_commits() {
    let (failures, _) = survey(Setting::Bucket, true);
    let losses = failures.iter().filter(|failure| failure.contains("has wrong records")).count();
    assert!(losses >= 5, "only {losses} of {SEEDS} runs lost a commit");
}

#[test]
fn a_late_change_that_the_metastore_checks_replaces_nothing() {
    assert_passes(Setting::Metastore { checks_base: true }, false, &["change"]);
}

#[test]
fn a_late_change_finds_its_files_and_what_it_replaces_is_restored_or_named() {
    let events = ["change", "late change", "restored", "stop"];
    assert_passes(Setting::Metastore { checks_base: false }, false, &events);
}
