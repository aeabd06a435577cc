//! Empties the table at the point where its source table was truncated.

use arrow_array::RecordBatch;
use calve_core::schema::arrow_schema;
use calve_core::{Error, Result};
use calve_decode::Origin;
use calve_table::{DeleteEvent, Overwrite, Scope, Unchanged};
use futures::TryStreamExt;

use super::TableSink;
use crate::batch::PartialRows;

impl TableSink<'_> {
    /// Drops the changes since the last commit, and has the next commit remove the table's rows.
    pub(super) async fn truncate(&mut self, origin: Origin) -> Result<()> {
        self.release_held().await?;
        if self.target.deletes_softly() {
            let now_us = self.job.context().host().now_ms() * 1000;
            return self.mark_all_deleted(origin.time_us.unwrap_or(now_us)).await;
        }
        self.uncommitted.buffered.clear();
        std::mem::replace(&mut self.writer, self.target.writer()?).abort().await;
        self.held.iter_mut().for_each(|held| held.backfill.truncate());
        let base = self.table().head().map(|head| head.snapshot_id());
        self.uncommitted.truncate = Some(Overwrite::Since { scope: Scope::Table, base });
        Ok(())
    }

    /// Deletes every key that has changed since the last commit, or that the table has.
    async fn mark_all_deleted(&mut self, time_us: i64) -> Result<()> {
        for index in 0..self.held.as_ref().map_or(0, |held| held.backfill.batch_count()) {
            let keys =
                self.held.as_ref().map(|held| held.backfill.keys_of_batch(index)).transpose()?;
            self.delete_keys(keys, time_us).await?;
        }
        let (table, schema) = (self.table().clone(), self.table().schema().clone());
        if table.head().is_none() {
            return self.release_held().await;
        }
        let names = Vec::from_iter(
            schema.identifier_field_ids().filter_map(|id| schema.name_by_field_id(id)),
        );
        let mut batches = table.scan().select(&names)?.batches().await?;
        while let Some(keys) = batches.try_next().await? {
            self.delete_keys(Some(keys), time_us).await?;
        }
        self.release_held().await
    }

    async fn delete_keys(&mut self, keys: Option<RecordBatch>, time_us: i64) -> Result<()> {
        let Some(keys) = keys else { return Ok(()) };
        let no_rows = RecordBatch::new_empty(arrow_schema(self.table().schema())?);
        let changes = self.writer.preparer().prepare_changes(
            &no_rows,
            &keys,
            &vec![true; keys.num_rows()],
        )?;
        let deletes = vec![DeleteEvent { time_us, ..DeleteEvent::default() }; keys.num_rows()];
        let reject = Box::new(|_| Err(Error::internal("a soft delete needs no row")));
        let partial =
            PartialRows { unchanged: Unchanged { deletes, ..Unchanged::default() }, reject };
        self.take_changes(changes, Some(partial)).await.map(drop)
    }
}
