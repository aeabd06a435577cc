//! Finds the stored rows that values are taken from, and checks that a commit may still rely on them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use calve_core::deletes::Positions;
use calve_core::iceberg::spec::Schema;
use calve_core::manifest::DataFile;
use calve_core::snapshot::changes_no_rows;
use calve_core::{Error, ErrorKind, Result};

use crate::upsert::KeyFiles;
use crate::write::Target;
use crate::{Table, Writer, lock};

/// Some live rows of one snapshot.
#[derive(Clone, Debug)]
pub(crate) struct RowsRead {
    snapshot_id: i64,
    pub(super) rows: Vec<(DataFile, Positions)>,
}

impl RowsRead {
    /// Finds the row of each of `keys`, which are distinct keys of `schema`. Of several rows with one
    /// key it takes the newest. Also returns the index of each row's key, in the order of the rows.
    pub(super) async fn find(
        table: &Table,
        schema: &Arc<Schema>,
        keys: RecordBatch,
    ) -> Result<Option<(Self, Vec<usize>)>> {
        let Some(head) = table.head().filter(|_| keys.num_rows() > 0) else { return Ok(None) };
        let mut writer = Writer::new(table, Target::global_keys(table, schema)?)?;
        let written = async {
            writer.write(keys).await?;
            writer.finish().await
        };
        let files = Box::pin(written).await;
        writer.abort().await;
        let files = files?;
        let found = Box::pin(newest_rows(table, files.clone())).await;
        table.discard(files).await;
        let (rows, keys) = found?;
        Ok(Some((Self { snapshot_id: head.snapshot_id(), rows }, keys)))
    }

    /// Fails unless the rows are sure to be live and unchanged at the head of `table`.
    pub async fn check(&self, table: &Table) -> Result<()> {
        let mut history = table.metadata().ancestors(table.head());
        let last_change =
            history.find(|s| s.snapshot_id() == self.snapshot_id || !changes_no_rows(s));
        if last_change.is_some_and(|snapshot| snapshot.snapshot_id() == self.snapshot_id) {
            return Ok(());
        }
        let live = table.live_files().await?;
        let index = live.index(table.metadata());
        let entries =
            HashMap::<_, _>::from_iter(live.data().map(|entry| (&entry.file.path, entry)));
        let task =
            |(file, _): &(DataFile, _)| Some(index.task((*entries.get(&file.path)?).clone()));
        if let Some(tasks) = self.rows.iter().map(task).collect::<Option<Vec<_>>>() {
            let mut each = table.cached_deleted_rows(&tasks).await?.into_iter().zip(&self.rows);
            if each.all(|(deleted, (_, rows))| deleted.live_among(rows.clone()) == *rows) {
                return Ok(());
            }
        }
        let why = "another writer has changed rows whose unchanged values this commit keeps";
        Err(Error::new(ErrorKind::Fenced, why))
    }
}

async fn newest_rows(
    table: &Table,
    key_files: Vec<DataFile>,
) -> Result<(Vec<(DataFile, Positions)>, Vec<usize>)> {
    let (keys, live) = (KeyFiles::new(key_files)?, table.live_files().await?);
    let index = live.index(table.metadata());
    let candidates = keys.candidates(table, live.data()).into_iter();
    let mut tasks = Vec::from_iter(candidates.map(|entry| index.task(entry.clone())));
    tasks.sort_by_key(|task| task.sequence_number);
    let newest = Arc::new(Mutex::new(HashMap::new()));
    let found = newest.clone();
    let note = move |task: usize, rows: &[(u64, u64)]| {
        let mut found = lock(&found);
        for (position, key) in rows {
            let known = found.entry(*key as usize).or_insert((task, *position));
            *known = (task, *position).max(*known);
        }
    };
    keys.search(table, &live, &tasks, Arc::new(note)).await?;
    let by_row = BTreeMap::from_iter(lock(&newest).drain().map(|(key, row)| (row, key)));
    let places = Vec::from_iter(by_row.keys());
    let rows = places.chunk_by(|a, b| a.0 == b.0).map(|run| {
        (tasks[run[0].0].file.clone(), run.iter().map(|(_, position)| *position).collect())
    });
    Ok((rows.collect(), by_row.values().copied().collect()))
}
