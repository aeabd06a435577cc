//! One history: a table of a random layout, and random steps on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_core::ErrorKind;
use calve_core::expire::Limits;
use calve_core::iceberg::TableUpdate;
use calve_core::iceberg::spec::{
    FormatVersion, NestedField, PartitionSpec, PrimitiveType, Schema, Type, UnboundPartitionField,
    UnboundPartitionSpec,
};
use calve_core::manifest::Content;
use calve_core::syntax::{format_schema, parse_filter, parse_partition_spec, parse_schema};
use calve_table::{At, Commit, CompactOptions, Overwrite, RewriteResult, Scope, Table};
use fastrand::Rng;

use super::check::{self, Lineage};
use super::plain::{ID, PART, Record, SERIAL, Write, row};
use crate::fixture::{Folder, definition, write};
use crate::keyed::{live_files, write_changes};
use crate::model::{Cell, Real};
use crate::random::{batch_of, pick};

const SPECS: [&str; 5] = ["", "part", "truncate(8, id)", "part, truncate(16, id)", "id"];

const DELETE_KINDS: [&str; 2] = ["position", "equality"];

/// A write whose files exist, and that is not yet committed.
struct Begun {
    table: Table,
    commit: Commit,
    write: Write,
    /// The rows of the table when the write began.
    before: Vec<Record>,
}

pub struct Run {
    rng: Rng,
    folder: Folder,
    rows: Vec<Record>,
    serial: i128,
    snapshots: BTreeMap<i64, Vec<Record>>,
    lineage: Lineage,
    writes: Vec<Begun>,
    rewrites: Vec<Vec<RewriteResult>>,
    pub log: Vec<(&'static str, String)>,
}

async fn has_old_spec(table: &Table) -> bool {
    let spec_id = table.metadata().spec().spec_id();
    live_files(table, Content::Data).await.iter().any(|file| file.spec_id != spec_id)
}

impl Run {
    pub async fn new(seed: u64) -> Self {
        let (mut rng, mut folder) = (Rng::with_seed(seed), Folder::new());
        folder.memory = pick(&mut rng, &[1 << 10, 16 << 10, 256 << 20]);
        folder.forces_collisions = rng.bool();
        let mut layout = definition(&[
            ("calve.upsert.deletes", pick(&mut rng, &DELETE_KINDS)),
            ("write.format.default", pick(&mut rng, &["parquet", "parquet", "orc"])),
            (
                "write.merge.mode",
                pick(&mut rng, &["merge-on-read", "merge-on-read", "copy-on-write"]),
            ),
            ("write.target-file-size-bytes", pick(&mut rng, &["300", "100000000"])),
            ("write.parquet.row-group-size-bytes", pick(&mut rng, &["100", "100000000"])),
            ("commit.manifest.min-count-to-merge", pick(&mut rng, &["3", "100"])),
            ("history.expire.max-snapshot-age-ms", "0"),
            ("history.expire.min-snapshots-to-keep", "4"),
            ("write.manifest.compression-codec", "uncompressed"),
        ]);
        let mut choose =
            |all: &[&str]| Some(pick(&mut rng, all).to_owned()).filter(|t| !t.is_empty());
        layout.partition_by = choose(&SPECS[..4]);
        layout.sort_by = choose(&["", "", "serial desc", "part, id"]);
        layout.key = choose(&["id", "id", "id, part"]);
        layout.format_version = Some(pick(&mut rng, &[FormatVersion::V2, FormatVersion::V3]));
        let schema = parse_schema("id int, part string, serial long, c4 int, c5 string").unwrap();
        folder.stage(&schema, &layout).await.create().await.unwrap();
        Self {
            log: vec![("create", format!("{layout:?} with {} bytes", folder.memory))],
            rng,
            folder,
            rows: Vec::new(),
            serial: 0,
            snapshots: BTreeMap::new(),
            lineage: Lineage::new(),
            writes: Vec::new(),
            rewrites: Vec::new(),
        }
    }

    fn note(&mut self, what: &'static str, detail: impl ToString) {
        self.log.push((what, detail.to_string()));
    }

    pub async fn step(&mut self) {
        self.folder.now_ms += 60_000;
        let mut table = self.folder.load().await;
        match self.rng.u8(..33) {
            0..14 => {
                let begun = self.begin(table).await;
                self.commit(begun).await;
            }
            14..16 => {
                let begun = self.begin(table).await;
                self.note("held", "");
                self.writes.push(begun);
            }
            16..18 if !self.writes.is_empty() => {
                self.note("late write", "");
                let begun = self.writes.remove(0);
                self.commit(begun).await;
            }
            16..20 => self.compact(table).await,
            20..22 => self.plan(table).await,
            22..25 if !self.rewrites.is_empty() => {
                self.note("late rewrite", "");
                table.commit_rewrites(self.rewrites.remove(0)).await.unwrap();
            }
            22..26 => {
                self.note("fold", "");
                table.convert_equality_deletes().await.unwrap();
                assert_eq!(live_files(&table, Content::EqualityDeletes).await, []);
            }
            26 => {
                self.note("maintain", "");
                table.maintain().await.unwrap();
            }
            27 => {
                self.note("expire", "");
                if table.head().is_some() && self.rng.bool() {
                    self.folder.expire_all_but(3).await;
                } else {
                    table.expire(Limits::default()).await.unwrap();
                }
                self.check_all().await;
            }
            28 | 29 => self.alter(&table).await,
            30 => self.repartition(&table).await,
            31 => {
                let kind = pick(&mut self.rng, &DELETE_KINDS);
                self.note("switch deletes", kind);
                self.folder.set_upsert_deletes(kind).await;
            }
            _ if table.metadata().format_version() == FormatVersion::V2 && self.rng.bool() => {
                self.note("upgrade", "");
                let format_version = FormatVersion::V3;
                self.folder.update(&[TableUpdate::UpgradeFormatVersion { format_version }]).await;
            }
            _ => self.rekey(&table).await,
        }
        self.check_new().await;
    }

    fn draw(&mut self, schema: &Schema, most: usize) -> Vec<Record> {
        let (rng, count) = (&mut self.rng.fork(), self.rng.usize(1..=most));
        let mut record = |serial| {
            Record::from_iter(schema.as_struct().fields().iter().map(|field| {
                let cell = match (field.id, field.field_type.as_primitive_type().unwrap()) {
                    (SERIAL, _) => Cell::Int(serial),
                    _ if !field.required && rng.u8(..4) == 0 => Cell::Null,
                    (_, PrimitiveType::String) => Cell::text(pick(rng, &["", "a", "é/b"])),
                    (_, PrimitiveType::Float | PrimitiveType::Double) => {
                        Cell::Float(Real(f64::from(rng.i8(..)) / 4.0))
                    }
                    _ => Cell::Int(rng.i128(-4..20)),
                };
                (field.id, cell)
            }))
        };
        self.serial += count as i128;
        (self.serial - count as i128..self.serial).map(&mut record).collect()
    }

    async fn begin(&mut self, table: Table) -> Begun {
        let (schema, kind) = (table.schema(), self.rng.u8(..10));
        let most = if kind == 0 { 3 } else { pick(&mut self.rng, &[2, 12, 60]) };
        let (records, batch_rows) = (self.draw(schema, most), self.rng.usize(1..20));
        let rows = Vec::from_iter(records.iter().map(|record| row(record, schema)));
        let batches = rows.chunks(batch_rows).map(|rows| batch_of(schema, rows));
        let ids = Vec::from_iter(records.iter().map(|record| record[&ID].int()));
        let (mut commit, base) = (Commit::default(), table.head().map(|head| head.snapshot_id()));
        commit.expire = self.rng.u8(..8) == 0;
        let change = match kind {
            0 | 1 => {
                let (what, scope, spec) = match kind == 0 || self.rng.bool() {
                    true => (
                        "overwrite partitions",
                        Scope::Partitions,
                        (**table.metadata().spec()).clone(),
                    ),
                    false => ("overwrite", Scope::Table, PartitionSpec::unpartition_spec()),
                };
                self.note(what, format!("{ids:?}"));
                commit.overwrite = Some(Overwrite::Since { scope, base });
                commit.files = write(&table, batches).await;
                Write::Overwrite(spec, records)
            }
            2..5 => {
                self.note("append", format!("{ids:?}"));
                commit.files = write(&table, batches).await;
                Write::Append(records)
            }
            _ => {
                let tenths = pick(&mut self.rng, &[0, 3, 3, 10]);
                let deletes = Vec::from_iter(rows.iter().map(|_| self.rng.u8(..10) < tenths));
                self.note("changes", format!("{ids:?} {deletes:?}"));
                let changes = Vec::from_iter(rows.iter().cloned().zip(deletes.clone()));
                commit.files = write_changes(&table, changes.chunks(batch_rows)).await;
                let key = schema.identifier_field_ids().collect();
                Write::Changes(key, records.into_iter().zip(deletes).collect())
            }
        };
        Begun { table, commit, write: change, before: self.rows.clone() }
    }

    async fn commit(&mut self, Begun { mut table, commit, write, before }: Begun) {
        let newest = self.folder.load().await;
        let is_late = table.metadata_location() != newest.metadata_location();
        // A file of an older spec may lie across the partitions to replace.
        let may_refuse = matches!(&write, Write::Overwrite(spec, _) if !spec.is_unpartitioned())
            && has_old_spec(&newest).await;
        match table.commit(commit).await {
            Err(error) if may_refuse && error.kind() == ErrorKind::Unsupported => {
                self.note("refused", error);
            }
            Err(error) if is_late && error.kind() == ErrorKind::Conflict => {
                self.note("conflict", error);
            }
            other => {
                other.unwrap();
                assert_eq!(write.split(&before).0, write.split(&self.rows).0, "a write was lost");
                write.apply(&mut self.rows);
            }
        }
    }

    fn options(&mut self, what: &'static str, schema: &Schema) -> CompactOptions {
        let mut options = CompactOptions::default();
        options.target_bytes = pick(&mut self.rng, &[None, Some(2000), Some(1 << 30)]);
        let filter = pick(&mut self.rng, &[None, None, None, Some("id < 8"), Some("part = 'a'")]);
        options.filter = filter.map(|text| parse_filter(text, schema).unwrap());
        options.sort_by = (self.rng.u8(..5) == 0).then(|| "id desc".to_owned());
        self.note(what, format!("{options:?}"));
        options
    }

    async fn compact(&mut self, mut table: Table) {
        let options = self.options("compact", table.schema());
        table.compact(&options).await.unwrap();
        if options.filter.is_none() {
            for content in [Content::PositionDeletes, Content::EqualityDeletes] {
                assert_eq!(live_files(&table, content).await, []);
            }
            assert!(!has_old_spec(&table).await);
        }
        // In a few kilobytes of memory, a file is closed early for the size of its footer.
        if options.filter.is_none() && self.folder.memory > 1 << 20 {
            let files = self.folder.files().await;
            self.folder.load().await.compact(&options).await.unwrap();
            assert_eq!(self.folder.files().await, files, "a second run did something");
        }
    }

    async fn plan(&mut self, table: Table) {
        let (options, mut results) = (self.options("plan", table.schema()), Vec::new());
        for task in table.plan_compaction(&options).await.unwrap().tasks {
            let task = serde_json::from_value(serde_json::to_value(task).unwrap()).unwrap();
            let result = table.run_rewrite(&task).await.unwrap();
            results.push(serde_json::from_value(serde_json::to_value(result).unwrap()).unwrap());
        }
        // The results may be committed in parts, and more than once.
        let first = self.rng.usize(..=results.len());
        self.rewrites.extend(self.rng.bool().then(|| results[first..].to_vec()));
        self.rewrites.push(results);
    }

    async fn set_schema(
        &mut self,
        what: &'static str,
        fields: Vec<Arc<NestedField>>,
        key: Vec<i32>,
    ) {
        let schema = Schema::builder().with_fields(fields).with_identifier_field_ids(key);
        let schema = schema.build().unwrap();
        self.note(what, format_schema(&schema));
        let choose = TableUpdate::SetCurrentSchema { schema_id: -1 };
        self.folder.update(&[TableUpdate::AddSchema { schema }, choose]).await;
    }

    /// Adds, drops, renames, moves or promotes a column.
    async fn alter(&mut self, table: &Table) {
        use PrimitiveType as T;
        let mut fields = table.schema().as_struct().fields().to_vec();
        let (at, next_id) = (self.rng.usize(..fields.len()), table.metadata().last_column_id() + 1);
        let field = Arc::make_mut(&mut fields[at]);
        match (self.rng.u8(..5), field.field_type.as_primitive_type().unwrap()) {
            (0..3, T::Int) => *field.field_type = Type::Primitive(T::Long),
            (0..3, T::Float) => *field.field_type = Type::Primitive(T::Double),
            (0 | 3, _) if field.id > SERIAL => drop(fields.remove(at)),
            (1, _) if field.id > SERIAL => field.name.push('x'),
            (2, _) => self.rng.shuffle(&mut fields),
            _ => {
                // The name may be that of a column that was dropped or renamed.
                let mut names = (4..).map(|number| format!("c{number}"));
                let name = names.find(|name| fields.iter().all(|f| f.name != *name)).unwrap();
                let ty = Type::Primitive(pick(&mut self.rng, &[T::Int, T::Float, T::String]));
                fields.insert(at, NestedField::optional(next_id, name, ty).into());
            }
        }
        self.set_schema("alter", fields, table.schema().identifier_field_ids().collect()).await;
    }

    async fn rekey(&mut self, table: &Table) {
        let schema = table.schema();
        if schema.field_by_id(PART).unwrap().required {
            let key =
                if schema.identifier_field_ids().len() == 1 { vec![ID, PART] } else { vec![ID] };
            self.set_schema("rekey", schema.as_struct().fields().to_vec(), key).await;
        }
    }

    async fn repartition(&mut self, table: &Table) {
        let text = pick(&mut self.rng, &SPECS);
        self.note("repartition", text);
        let parsed =
            (!text.is_empty()).then(|| parse_partition_spec(text, table.schema()).unwrap());
        // A partition field keeps its field id and its name from spec to spec.
        let fields = parsed.iter().flat_map(|spec| spec.fields()).map(|field| {
            let specs = (0..).map_while(|id| table.metadata().spec_by_id(id).ok());
            let earlier = specs
                .flat_map(|spec| spec.fields())
                .find(|old| (old.source_id, old.transform) == (field.source_id, field.transform));
            let fresh = format!("{}_{}", field.name, self.log.len());
            UnboundPartitionField {
                source_id: field.source_id,
                field_id: earlier.map(|old| old.field_id),
                name: earlier.map_or(fresh, |old| old.name.clone()),
                transform: field.transform,
            }
        });
        let spec = UnboundPartitionSpec::builder().add_partition_fields(fields).unwrap().build();
        let choose = TableUpdate::SetDefaultSpec { spec_id: -1 };
        self.folder.update(&[TableUpdate::AddSpec { spec }, choose]).await;
    }

    /// Each snapshot that a step has made must have the rows that the step leaves.
    async fn check_new(&mut self) {
        let table = self.folder.load().await;
        check::rows(&table, &At::Current, &self.rows).await;
        for snapshot in table.metadata().snapshots() {
            if self.snapshots.contains_key(&snapshot.snapshot_id()) {
                continue;
            }
            self.snapshots.insert(snapshot.snapshot_id(), self.rows.clone());
            check::files(&table, snapshot).await;
            if snapshot.first_row_id().is_some() {
                check::lineage(&table, snapshot, &mut self.lineage).await;
            }
        }
    }

    pub async fn check_all(&self) {
        let table = self.folder.load().await;
        for id in table.metadata().snapshots().map(|snapshot| snapshot.snapshot_id()) {
            check::rows(&table, &At::Snapshot(id), &self.snapshots[&id]).await;
        }
    }
}
