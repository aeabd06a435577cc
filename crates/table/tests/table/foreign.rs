//! Simulates another engine at work on a table. That engine knows nothing of Calve's positions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use calve_table::{Catalog, Outcome, Table, TableName};
use iceberg::TableUpdate;
use iceberg::spec::{
    MAIN_BRANCH, Operation, Snapshot, SnapshotReference, SnapshotRetention, Summary,
};

use crate::fixture::{Folder, version};

fn set_head(snapshot_id: i64) -> TableUpdate {
    let reference =
        SnapshotReference::new(snapshot_id, SnapshotRetention::branch(None, None, None));
    TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.to_owned(), reference }
}

/// The manifest lists, manifests and data files of `snapshots`.
pub async fn files_of<'a>(
    table: &Table,
    snapshots: impl IntoIterator<Item = &'a Arc<Snapshot>>,
) -> calve_core::Result<BTreeSet<String>> {
    let mut files = BTreeSet::new();
    for snapshot in snapshots {
        files.insert(snapshot.manifest_list().to_owned());
        let mut manifests = table.manifests(snapshot).await?;
        manifests.retain(|manifest| files.insert(manifest.path.clone()));
        files.extend(table.entries(manifests, |entry| Some(entry.file.path)).await?);
    }
    Ok(files)
}

impl Folder {
    pub async fn update(&self, updates: &[TableUpdate]) {
        let ((catalog, _), name) = (self.writer(), TableName::default());
        let base = catalog.load(&name, None).await.unwrap();
        let outcome = catalog.commit(&name, base.as_ref(), &[], updates).await.unwrap();
        assert!(matches!(outcome, Outcome::Committed(_)));
    }

    /// The id of the current snapshot.
    pub async fn head(&self) -> i64 {
        self.load().await.metadata().current_snapshot().unwrap().snapshot_id()
    }

    /// Commits a snapshot that has its parent's files, and nothing of its summary but the totals.
    pub async fn commit_foreign(&self, operation: Operation) -> i64 {
        let (id, updates) = self.foreign_snapshot(&self.load().await, operation).await;
        self.update(&updates).await;
        id
    }

    /// Returns the id of a snapshot that keeps its parent's files, and the updates that add it to
    /// `table`.
    pub async fn foreign_snapshot(
        &self,
        table: &Table,
        operation: Operation,
    ) -> (i64, Vec<TableUpdate>) {
        let (metadata, id) = (table.metadata(), self.writer().1.host().random() as i64 & i64::MAX);
        let parent = metadata.current_snapshot().unwrap();
        let list = format!("{}/metadata/snap-{id}.avro", metadata.location());
        self.put(&list, self.get(parent.manifest_list()).await).await;
        let mut totals: HashMap<_, _> = parent.summary().additional_properties.clone();
        totals.retain(|name, _| name.starts_with("total-"));
        let snapshot = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(Some(parent.snapshot_id()))
            .with_sequence_number(metadata.next_sequence_number())
            .with_timestamp_ms(metadata.last_updated_ms() + 1)
            .with_manifest_list(list)
            .with_summary(Summary { operation, additional_properties: totals })
            .build();
        (id, vec![TableUpdate::AddSnapshot { snapshot }, set_head(id)])
    }

    /// Returns the path and the bytes of the table's next metadata file, as another engine would
    /// write it. Unless `adds_snapshot` is true, the new version only sets a property.
    pub async fn foreign_version(&self, table: &Table, adds_snapshot: bool) -> (String, Vec<u8>) {
        let updates = match adds_snapshot {
            true => self.foreign_snapshot(table, Operation::Append).await.1,
            false => {
                vec![TableUpdate::SetProperties { updates: [("by".into(), "java".into())].into() }]
            }
        };
        let (base, location) = (table.metadata(), table.metadata_location().unwrap());
        let next = base.updated(&updates, Some(location), base.last_updated_ms() + 50).unwrap();
        let number = location.rsplit_once("/v").unwrap().1.split_once('.').unwrap().0;
        (version(number.parse::<u64>().unwrap() + 1), next.to_bytes(false).unwrap())
    }

    pub async fn roll_back(&self, snapshot_id: i64) {
        self.update(&[set_head(snapshot_id)]).await;
    }

    /// Expires all but the last `kept` snapshots, and deletes the files that only the expired
    /// snapshots used.
    pub async fn expire_all_but(&self, kept: usize) {
        let table = self.load().await;
        let metadata = table.metadata();
        let kept = Vec::from_iter(metadata.ancestors(metadata.current_snapshot()).take(kept));
        let expired = Vec::from_iter(metadata.snapshots().filter(|s| !kept.contains(s)));
        let snapshot_ids = expired.iter().map(|snapshot| snapshot.snapshot_id()).collect();
        let unused =
            &files_of(&table, expired).await.unwrap() - &files_of(&table, kept).await.unwrap();
        self.update(&[TableUpdate::RemoveSnapshots { snapshot_ids }]).await;
        for file in unused {
            self.delete(&file).await;
        }
    }

    /// Removes the parent id from the oldest snapshot, as PyIceberg does when it expires that
    /// parent.
    pub async fn forget_expired_parent(&self) {
        let location = self.load().await.metadata_location().unwrap().to_owned();
        let mut json = self.json(&location).await;
        json["snapshots"][0].as_object_mut().unwrap().remove("parent-snapshot-id").unwrap();
        self.put(&location, json.to_string()).await;
    }
}
