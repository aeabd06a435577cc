//! Upserts and deletes, and the files that a snapshot has.

use calve_core::iceberg::TableUpdate;
use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{Content, DataFile, ManifestEntry};
use calve_table::{Commit, Table};

use crate::fixture::Folder;
use crate::model::{Cell, Row};
use crate::random::batch_of;

/// The property that makes upserts write equality deletes.
pub const EQUALITY: (&str, &str) = ("calve.upsert.deletes", "equality");

impl Folder {
    pub async fn set_upsert_deletes(&self, kind: &str) {
        let updates = [(EQUALITY.0.to_owned(), kind.to_owned())].into();
        self.update(&[TableUpdate::SetProperties { updates }]).await;
    }
}

/// Writes batches of upserts. A row that is paired with `true` deletes its key.
pub async fn write_changes<'a>(
    table: &Table,
    batches: impl IntoIterator<Item = &'a [(Row, bool)]>,
) -> Vec<DataFile> {
    let mut writer = table.upsert_writer().unwrap();
    for changes in batches {
        let [rows, keys] = [false, true].map(|deletes| {
            let rows = changes.iter().filter(|(_, is_delete)| *is_delete == deletes);
            batch_of(table.schema(), &Vec::from_iter(rows.map(|(row, _)| row.clone())))
        });
        let is_delete = Vec::from_iter(changes.iter().map(|(_, is_delete)| *is_delete));
        let prepared = writer.preparer().prepare_changes(&rows, &keys, &is_delete).unwrap();
        writer.write_prepared(vec![prepared]).await.unwrap();
    }
    writer.finish().await.unwrap()
}

pub async fn live_entries(table: &Table, snapshot: &Snapshot) -> Vec<ManifestEntry> {
    let manifests = table.manifests(snapshot).await.unwrap();
    table.entries(manifests, |entry| entry.is_live().then_some(entry)).await.unwrap()
}

/// The files of one kind in the table's head.
pub async fn live_files(table: &Table, content: Content) -> Vec<DataFile> {
    let Some(head) = table.head() else { return Vec::new() };
    let files = live_entries(table, head).await.into_iter().map(|entry| entry.file);
    files.filter(|file| file.content == content).collect()
}

/// Commits deletes to a table of ids.
pub async fn delete_ids(table: &mut Table, ids: &[i128]) {
    let changes = Vec::from_iter(ids.iter().map(|id| (vec![Cell::Int(*id)], true)));
    let mut commit = Commit::default();
    commit.files = write_changes(table, [&changes[..]]).await;
    table.commit(commit).await.unwrap();
}
