//! Checks requirements against a table and applies updates to it, as a REST catalog would.

use std::collections::{BTreeMap, HashSet};

use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, MetadataLog, PartitionSpec, Schema, Snapshot, SnapshotLog,
    SnapshotReference, SortOrder, UnboundPartitionSpec,
};
use iceberg::{TableRequirement, TableUpdate};
use serde_json::json;

use super::columns::schema_json;
use super::json::{read_spec, store_snapshot};
use super::{ReadableSchema, Stored, TableMetadata, Versions};
use crate::{Error, ErrorKind, Result};

impl<T> Versions<T> {
    /// Creates an empty set. `placeholder` is current until a version is added and made current.
    fn empty(placeholder: T) -> Result<Self> {
        Ok(Self { all: BTreeMap::new(), current: Stored::new(placeholder, &())? })
    }

    /// Makes a version current. As in the REST protocol, the id -1 means the version added last.
    fn set_current(&mut self, id: i64, what: &str) -> Result<()> {
        let chosen = if id == -1 { self.all.values().next_back() } else { self.all.get(&id) };
        self.current = chosen.cloned().ok_or_else(|| Error::invalid(format!("no {what} {id}")))?;
        Ok(())
    }

    fn next_id(&self) -> i32 {
        self.all.keys().next_back().map_or(0, |id| *id as i32 + 1)
    }
}

impl TableMetadata {
    /// Whether `requirement` holds for `table`, which is `None` if it does not exist.
    pub fn meets(table: Option<&Self>, requirement: &TableRequirement) -> bool {
        use TableRequirement as R;
        let Some(table) = table else { return *requirement == R::NotExist };
        match requirement {
            R::NotExist => false,
            R::UuidMatch { uuid } => table.uuid == Some(*uuid),
            R::RefSnapshotIdMatch { r#ref, snapshot_id } => {
                table.refs.get(r#ref).map(|found| found.snapshot_id) == *snapshot_id
            }
            R::LastAssignedFieldIdMatch { last_assigned_field_id: id } => {
                table.last_column_id == *id
            }
            R::CurrentSchemaIdMatch { current_schema_id: id } => table.schema().schema_id() == *id,
            R::LastAssignedPartitionIdMatch { last_assigned_partition_id: id } => {
                table.last_partition_id == *id
            }
            R::DefaultSpecIdMatch { default_spec_id: id } => table.spec().spec_id() == *id,
            R::DefaultSortOrderIdMatch { default_sort_order_id: id } => {
                table.sort_order().order_id == *id
            }
        }
    }

    /// The id that a schema gets if it is added now.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn next_schema_id(&self) -> i32 {
        self.schemas.next_id()
    }

    /// The id that a partition spec gets if it is added now.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn next_spec_id(&self) -> i32 {
        self.specs.next_id()
    }

    /// The id that a partition field gets if it is added now.
    pub(crate) fn next_partition_field_id(&self) -> i32 {
        self.last_partition_id + 1
    }

    /// Creates the first metadata version of a table by applying `updates` to an empty table.
    pub fn create(updates: &[TableUpdate], now_ms: i64) -> Result<Self> {
        let schema = Schema::builder().build().map_err(Error::internal)?;
        let nothing = Self {
            format_version: FormatVersion::V1,
            uuid: None,
            location: String::new(),
            last_sequence_number: 0,
            last_updated_ms: now_ms,
            last_column_id: 0,
            last_partition_id: 999,
            next_row_id: None,
            schemas: Versions::empty(ReadableSchema::from(schema))?,
            specs: Versions::empty(PartitionSpec::unpartition_spec())?,
            sort_orders: Versions::empty(SortOrder::unsorted_order())?,
            properties: Default::default(),
            snapshots: Vec::new(),
            refs: BTreeMap::new(),
            snapshot_log: Vec::new(),
            metadata_log: Vec::new(),
            other: BTreeMap::new(),
            recovered_positions: BTreeMap::new(),
            listed_positions: BTreeMap::new(),
        };
        let table = nothing.updated(updates, None, now_ms)?;
        if table.schemas.all.is_empty()
            || table.specs.all.is_empty()
            || table.sort_orders.all.is_empty()
        {
            return Err(Error::invalid("a new table needs a schema, a spec and a sort order"));
        }
        Ok(table)
    }

    /// Returns the next metadata version, with `updates` applied. `file` is the location of this
    /// version, for the metadata log.
    pub fn updated(
        &self,
        updates: &[TableUpdate],
        file: Option<&str>,
        now_ms: i64,
    ) -> Result<Self> {
        let mut next = self.clone();
        next.last_updated_ms = now_ms.max(self.last_updated_ms);
        updates.iter().try_for_each(|update| next.apply(update, self))?;
        next.metadata_log.extend(file.map(|file| MetadataLog {
            metadata_file: file.to_owned(),
            timestamp_ms: self.last_updated_ms,
        }));
        let kept = next.properties.previous_versions_max()?;
        next.metadata_log.drain(..next.metadata_log.len().saturating_sub(kept));
        Ok(next)
    }

    fn apply(&mut self, update: &TableUpdate, base: &Self) -> Result<()> {
        use TableUpdate as U;
        match update {
            U::AssignUuid { uuid } => self.uuid = Some(*uuid),
            U::UpgradeFormatVersion { format_version } => {
                if *format_version < self.format_version {
                    return Err(Error::invalid("a table's format version cannot be lowered"));
                }
                self.format_version = *format_version;
                self.next_row_id =
                    self.next_row_id.or((*format_version == FormatVersion::V3).then_some(0));
            }
            U::SetLocation { location } => self.location.clone_from(location),
            U::SetProperties { updates } => self.properties.0.extend(updates.clone()),
            U::RemoveProperties { removals } => {
                self.properties.0.retain(|k, _| !removals.contains(k))
            }
            U::AddSchema { schema } => self.add_schema(schema)?,
            U::SetCurrentSchema { schema_id } => {
                self.schemas.set_current((*schema_id).into(), "schema")?
            }
            U::AddSpec { spec } => self.add_spec(spec)?,
            U::SetDefaultSpec { spec_id } => {
                self.specs.set_current((*spec_id).into(), "partition spec")?
            }
            U::AddSortOrder { sort_order } => {
                let stored = Stored::new(sort_order.clone(), sort_order)?;
                self.sort_orders.all.insert(sort_order.order_id, stored);
            }
            U::SetDefaultSortOrder { sort_order_id } => {
                self.sort_orders.set_current(*sort_order_id, "sort order")?;
            }
            U::RemoveSnapshots { snapshot_ids } => self.remove_snapshots(snapshot_ids)?,
            U::AddSnapshot { snapshot } => self.add_snapshot(snapshot)?,
            U::SetSnapshotRef { ref_name, reference } => self.set_ref(ref_name, reference, base)?,
            U::RemoveSnapshotRef { ref_name } => drop(self.refs.remove(ref_name)),
            U::SetStatistics { statistics } => {
                self.set_statistics(statistics.snapshot_id, Some(statistics))?;
            }
            U::RemoveStatistics { snapshot_id } => self.set_statistics(*snapshot_id, None)?,
            other => {
                let action = json!(other)["action"].to_string();
                return Err(Error::unsupported(format!("the update {action} is not supported")));
            }
        }
        Ok(())
    }

    fn add_schema(&mut self, schema: &Schema) -> Result<()> {
        let id = self.next_schema_id();
        let schema =
            schema.clone().into_builder().with_schema_id(id).build().map_err(Error::internal)?;
        self.last_column_id = self.last_column_id.max(schema.highest_field_id());
        let json = schema_json(&schema)?;
        self.schemas.all.insert(id.into(), Stored::new(schema.into(), &json)?);
        Ok(())
    }

    fn add_spec(&mut self, spec: &UnboundPartitionSpec) -> Result<()> {
        let id = self.next_spec_id();
        let fields = spec.fields().iter().map(|field| {
            let field_id = field.field_id.unwrap_or(self.next_partition_field_id());
            self.last_partition_id = self.last_partition_id.max(field_id);
            json!({
                "name": field.name,
                "transform": field.transform,
                "source-id": field.source_id,
                "field-id": field_id,
            })
        });
        let json = Stored::new((), &json!({"spec-id": id, "fields": Vec::from_iter(fields)}))?.json;
        self.specs.all.insert(id.into(), Stored { value: read_spec(&json)?.into(), json });
        Ok(())
    }

    fn add_snapshot(&mut self, snapshot: &Snapshot) -> Result<()> {
        let id = snapshot.snapshot_id();
        if self.snapshot(id).is_some() || snapshot.sequence_number() < self.next_sequence_number() {
            return Err(Error::new(ErrorKind::Conflict, format!("snapshot {id} is out of date")));
        }
        self.last_sequence_number = snapshot.sequence_number();
        self.last_updated_ms = self.last_updated_ms.max(snapshot.timestamp_ms());
        if let Some((first, added)) = snapshot.row_range() {
            self.next_row_id = Some(first + added);
        }
        self.snapshots.push(store_snapshot(snapshot)?);
        Ok(())
    }

    fn remove_snapshots(&mut self, ids: &[i64]) -> Result<()> {
        let ids: HashSet<i64> = ids.iter().copied().collect();
        if let Some((name, _)) = self.refs.iter().find(|(_, head)| ids.contains(&head.snapshot_id))
        {
            return Err(Error::invalid(format!("the snapshot of {name:?} cannot be removed")));
        }
        self.snapshots.retain(|stored| !ids.contains(&stored.value.snapshot_id()));
        // A log with a hole in it would answer a time inside the hole with the wrong snapshot.
        let last_gone =
            self.snapshot_log.iter().rposition(|entry| ids.contains(&entry.snapshot_id));
        self.snapshot_log.drain(..last_gone.map_or(0, |index| index + 1));
        self.remove_statistics(&ids)
    }

    fn set_ref(&mut self, name: &str, reference: &SnapshotReference, base: &Self) -> Result<()> {
        let snapshot_id = reference.snapshot_id;
        let Some(snapshot) = self.snapshot(snapshot_id) else {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("there is no snapshot {snapshot_id}"),
            ));
        };
        if name == MAIN_BRANCH
            && self.refs.get(name).is_none_or(|old| old.snapshot_id != snapshot_id)
        {
            // A new snapshot is logged at its own time, so that travelling to that time finds it.
            let last_logged = self.snapshot_log.last().map_or(i64::MIN, |entry| entry.timestamp_ms);
            let is_new =
                snapshot.timestamp_ms() >= last_logged && base.snapshot(snapshot_id).is_none();
            let timestamp_ms = if is_new { snapshot.timestamp_ms() } else { self.last_updated_ms };
            self.snapshot_log.push(SnapshotLog { snapshot_id, timestamp_ms });
        }
        self.refs.insert(name.to_owned(), reference.clone());
        Ok(())
    }
}
