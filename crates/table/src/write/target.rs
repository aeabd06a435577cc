//! The schema, partition spec, sort order and size of the files that one writer produces.

use std::sync::Arc;

use calve_core::deletes::key_schema;
use calve_core::iceberg::spec::{PartitionSpec, Schema, SortOrder};
use calve_core::manifest::{Content, DataFile};
use calve_core::partition::partition_label;
use calve_core::properties::{Properties, UpsertMethod};
use calve_core::{Error, Partition, Result, Setting, message};

use crate::Table;

/// A placeholder for the id of an unpartitioned spec, which the commit finds or adds.
pub(crate) const GLOBAL_SPEC: i32 = -1;

/// A placeholder for the id of a compaction's sort order, which the commit finds or adds.
pub(crate) const PENDING_ORDER: i32 = -1;

#[derive(Clone)]
pub(crate) struct Target {
    pub schema: Arc<Schema>,
    pub spec: Arc<PartitionSpec>,
    pub order: Arc<SortOrder>,
    pub properties: Properties,
    pub file_bytes: u64,
    /// The template for the manifest entry of each file.
    pub entry: DataFile,
}

impl Target {
    /// The target for data files in the table's schema, partition spec and sort order.
    pub fn rows(table: &Table) -> Result<Self> {
        let metadata = table.metadata();
        let mut entry = DataFile::default();
        entry.spec_id = metadata.spec().spec_id();
        entry.sort_order_id = Some(metadata.sort_order().order_id as i32);
        Ok(Self {
            schema: table.schema().clone(),
            spec: metadata.spec().clone(),
            order: metadata.sort_order().clone(),
            properties: metadata.properties().clone(),
            file_bytes: metadata.properties().target_file_bytes()?,
            entry,
        })
    }

    /// The target for key files on the table's identifier fields.
    ///
    /// They are scoped to a partition only if they will be committed as equality deletes, and a key
    /// can be in no other partition. That holds if the table has only ever had one partition spec,
    /// and the key includes all its source columns.
    pub fn keys(table: &Table) -> Result<Self> {
        let metadata = table.metadata();
        let mut target = Self::global_keys(table, table.schema())?;
        let spec = metadata.spec();
        let ids = &target.entry.equality_ids;
        let is_in_key = spec.fields().iter().all(|field| ids.contains(&field.source_id));
        let are_committed = metadata.properties().upsert_method()? == UpsertMethod::EqualityDeletes;
        if are_committed && is_in_key && metadata.specs().count() == 1 {
            (target.spec, target.entry.spec_id) = (spec.clone(), spec.spec_id());
        }
        Ok(target)
    }

    /// The target for unpartitioned key files on the identifier fields of `schema`.
    pub fn global_keys(table: &Table, schema: &Arc<Schema>) -> Result<Self> {
        let mut ids = Vec::from_iter(schema.identifier_field_ids());
        ids.sort_unstable();
        if ids.is_empty() {
            return Err(Error::invalid("the table has no key, so its rows cannot be upserted")
                .with_advice(message!["Pass ", Setting::Key, " when the table is created."]));
        }
        let schema = Arc::new(key_schema([schema].into_iter(), &ids)?);
        let mut entry = DataFile::default();
        (entry.content, entry.equality_ids) = (Content::EqualityDeletes, ids);
        entry.spec_id = GLOBAL_SPEC;
        let properties = table.metadata().properties().for_deletes();
        Ok(Self {
            schema,
            spec: PartitionSpec::unpartition_spec().into(),
            order: SortOrder::unsorted_order().into(),
            file_bytes: properties.target_file_bytes()?,
            properties,
            entry,
        })
    }
}

impl Table {
    /// Returns a copy of `template` for a new file in `partition`, with a unique name that ends in
    /// `extension`.
    pub(crate) fn new_file(
        &self,
        template: &DataFile,
        partition: Partition,
        extension: &str,
    ) -> Result<DataFile> {
        let mut file = template.clone();
        file.partition = partition;
        let mut path = self.folder("data");
        if !file.partition.is_empty() {
            path = format!("{path}/{}", partition_label(self.metadata(), &file)?);
        }
        let kind = if file.content == Content::Data { "" } else { "-deletes" };
        file.path = format!("{path}/{}{kind}.{extension}", self.context.uuid());
        Ok(file)
    }
}
