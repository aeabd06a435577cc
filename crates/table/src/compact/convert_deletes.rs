//! Turns equality deletes into position deletes, which cost readers far less, without rewriting
//! any data file.

use std::sync::Arc;

use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{Content, ManifestEntry};
use calve_core::{ErrorKind, Result};

use crate::commit::{Purpose, Rewrite};
use crate::{Commit, Table};

impl Table {
    /// Replaces all equality deletes with position deletes, in one snapshot. Returns `None` if
    /// there are no equality deletes, or if another writer rewrites the affected data files first.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn convert_equality_deletes(&mut self) -> Result<Option<Arc<Snapshot>>> {
        self.check_writable()?;
        let is_equality = |delete: &ManifestEntry| delete.file.content == Content::EqualityDeletes;
        let live = self.live_files().await?;
        if !live.deletes().any(is_equality) {
            return Ok(None);
        }
        let index = live.index(self.metadata());
        let inputs = Vec::from_iter(live.data().filter(|e| index.applying(e).any(is_equality)));
        let mut basis = self.new_rewrite_task(&inputs, &index, 0)?.basis(Vec::new());
        basis.deletes = live.deletes().filter(|d| is_equality(d)).map(|d| d.file.id()).collect();
        let mut tasks = Vec::from_iter(inputs.iter().map(|entry| index.task((*entry).clone())));
        tasks.iter_mut().for_each(|task| task.position_deletes.clear());
        let mut rows = Vec::new();
        for portion in self.scan().portions(tasks) {
            rows.extend(self.deleted_rows(&portion).await?);
        }
        let purpose = Purpose::ConvertEqualityDeletes { rows: rows.into() };
        let rewrite = Rewrite { purpose, parts: vec![basis], order: None };
        match self.commit_as_is(Commit { rewrite: Some(rewrite), ..Commit::default() }).await {
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}
