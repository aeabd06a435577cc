//! One run's source, consumer group and tables, and the check of how they end.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;

use calve_core::iceberg::spec::FormatVersion;
use calve_core::positions::JobPositions;
use calve_core::syntax::parse_schema;
use calve_core::{Error, Result};
use calve_simulator::{Clock, Hazards, Machine, Network};
use calve_table::{Context, FolderCatalog, Table, TableName};
use futures::future::{Either, select};

use crate::fixture::{Folder, definition, read_ids, write_ids};
use crate::keyed::live_entries;

pub const JOB: &str = "job";
pub const PARTITIONS: usize = 3;
pub const WRITERS: usize = 3;

/// How many records each partition has.
pub const END: i64 = 8;

/// The next offset of each partition.
pub type Offsets = [i64; PARTITIONS];

/// Small enough that manifests merge, snapshots expire and versions retire within a few commits.
const PROPERTIES: [(&str, &str); 6] = [
    ("commit.manifest.min-count-to-merge", "4"),
    ("history.expire.max-snapshot-age-ms", "0"),
    ("history.expire.min-snapshots-to-keep", "3"),
    ("write.manifest.compression-codec", "uncompressed"),
    ("write.metadata.previous-versions-max", "5"),
    ("write.parquet.compression-codec", "uncompressed"),
];

pub fn record(partition: usize, offset: i64) -> i128 {
    100 * partition as i128 + i128::from(offset)
}

/// The records from `from` up to `to`, in order.
pub fn records(from: Offsets, to: Offsets) -> impl Iterator<Item = i128> {
    (0..PARTITIONS).flat_map(move |at| (from[at]..to[at]).map(move |offset| record(at, offset)))
}

pub fn offsets(stored: &JobPositions) -> Offsets {
    std::array::from_fn(|at| stored.get(&at.to_string()).map_or(0, |text| text.parse().unwrap()))
}

/// How the job writes. Unless it appends, the table starts with a stale copy of each good record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Append,
    Upsert,
    Overwrite,
    OverwritePartitions,
}

pub struct World {
    pub mode: Mode,
    pub clock: Clock,
    /// The store, with no network in between.
    pub folder: Folder,
    pub has_fence: bool,
    pub bad: BTreeSet<i128>,
    /// The writer that the group has given each partition to.
    pub owners: Cell<[usize; PARTITIONS]>,
    /// The records of commits that were rolled back.
    pub rolled_back: RefCell<BTreeSet<i128>>,
}

/// What a process is given when it starts.
pub struct Process {
    catalog: Arc<FolderCatalog>,
    context: Context,
}

impl Process {
    async fn load(&self, name: TableName) -> Result<Table> {
        Ok(Table::load(self.catalog.clone(), name, &self.context).await?.unwrap())
    }

    pub async fn table(&self) -> Result<Table> {
        self.load(TableName::default()).await
    }

    pub async fn letters(&self) -> Result<Table> {
        self.load(letters_name()).await
    }
}

fn letters_name() -> TableName {
    TableName::parse("letters").unwrap()
}

impl World {
    /// Two empty tables, with `properties` over the usual ones.
    pub fn new(seed: u64, properties: &[(&str, &str)]) -> Self {
        Self::in_mode(seed, Mode::Append, properties)
    }

    pub fn in_mode(seed: u64, mode: Mode, properties: &[(&str, &str)]) -> Self {
        let mut folder = Folder::new();
        folder.forces_collisions = seed % 16 < 8;
        let clock = Clock::new(seed, folder.now_ms);
        let schema = parse_schema("id long").unwrap();
        let plain = definition(&[&PROPERTIES, properties].concat());
        let mut layout = plain.clone();
        if mode != Mode::Append {
            layout.key = Some("id".to_owned());
            layout.format_version = Some([FormatVersion::V2, FormatVersion::V3][seed as usize % 2]);
            // Each of the table's partitions gets records from every writer.
            layout.partition_by = Some("bucket(3, id)".to_owned());
        }
        for (name, definition) in [(TableName::default(), layout), (letters_name(), plain)] {
            let (catalog, context) = folder.writer();
            let staged = Table::stage(catalog, name, &context, &schema, &definition);
            clock.run(async { staged.await?.create().await }).unwrap();
        }
        let bad = records([0; PARTITIONS], [END; PARTITIONS]).filter(|_| clock.one_in(7)).collect();
        let owners = Cell::new(std::array::from_fn(|partition| partition % WRITERS));
        let rolled_back = RefCell::default();
        let world = Self { mode, clock, folder, has_fence: true, bad, owners, rolled_back };
        if mode != Mode::Append {
            world.clock.run(async {
                let mut table = world.folder.load().await;
                table.append(write_ids(&table, world.good()).await).await.unwrap();
            });
        }
        world
    }

    /// Runs `program` in a new process. `None` means that it crashed, and was dropped where it stood.
    pub async fn spawn<T>(
        &self,
        hazards: Hazards,
        program: impl AsyncFnOnce(Process) -> T,
    ) -> Option<T> {
        let clock = self.clock.clone();
        let (network, crashed) = Network::new(self.folder.store.clone(), clock.clone(), hazards);
        let skew_ms =
            if hazards.is_unreliable && clock.one_in(4) { clock.pick(-9000..9000) } else { 0 };
        let (catalog, context) = self
            .folder
            .through(Arc::new(network.clone()))
            .catalog(Arc::new(Machine { clock, skew_ms }));
        match select(crashed, Box::pin(program(Process { catalog, context }))).await {
            Either::Left(_) => {
                self.clock.note("crash", "");
                None
            }
            Either::Right((output, _)) => Some(output),
        }
    }

    pub fn good(&self) -> Vec<i128> {
        records([0; PARTITIONS], [END; PARTITIONS]).filter(|id| !self.bad.contains(id)).collect()
    }

    /// Fails unless each record is where it belongs, once, and every kept snapshot has its files.
    pub async fn check(&self) -> Result<()> {
        let (catalog, context) = self.folder.writer();
        let process = Process { catalog, context };
        let (table, letters) = (process.table().await?, process.letters().await?);
        expect("the table", &read_ids(&table.scan()).await?, &self.good())?;
        // A rollback of the table takes nothing out of the dead-letter table.
        let mut set_aside = read_ids(&letters.scan()).await?;
        set_aside.dedup_by(|a, b| a == b && self.rolled_back.borrow().contains(a));
        expect("the dead-letter table", &set_aside, &Vec::from_iter(self.bad.iter().copied()))?;
        for table in [&table, &letters] {
            for snapshot in table.metadata().snapshots() {
                for entry in live_entries(table, snapshot).await {
                    table.files().get(&entry.file.path).await?;
                }
            }
        }
        Ok(())
    }
}

/// Compares two sorted lists of records.
pub fn expect(place: &str, found: &[i128], wanted: &[i128]) -> Result<()> {
    if found == wanted {
        return Ok(());
    }
    let fault = if found.windows(2).any(|pair| pair[0] == pair[1]) { "doubled" } else { "wrong" };
    Err(Error::internal(format!("{place} has {fault} records: {found:?}, not {wanted:?}")))
}
