//! Turns equality deletes into position deletes, which cost readers far less, without rewriting
//! any data file.

use std::sync::Arc;

use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{Content, FileFormat, ManifestEntry};
use calve_core::{ErrorKind, Result};

use crate::commit::{Purpose, Rewrite};
use crate::{Commit, Table};

impl Table {
    /// Replaces all equality deletes with position deletes, in one snapshot. Returns `None` if
    /// there are no equality deletes, or if another writer changes the affected data files first.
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
        let scans = Vec::from_iter(inputs.iter().map(|entry| index.task((*entry).clone())));
        let mut kept = Vec::new();
        let written = async {
            for portion in self.scan().portions(scans) {
                let deleted = self.deleted_rows(&portion).await?;
                let mut changed = Vec::new();
                for (scan, positions) in portion.into_iter().zip(deleted) {
                    match &scan.position_deletes[..] {
                        // No key matched, so the deletion vector stays. Only a deletion vector's
                        // record count is sure to count distinct rows.
                        [only]
                            if only.file.format == FileFormat::Puffin
                                && only.file.record_count == positions.len() =>
                        {
                            kept.push(only.file.id());
                        }
                        _ => changed.push((scan.file, positions)),
                    }
                }
                basis.outputs.extend(self.write_position_deletes(changed).await?);
            }
            Ok(())
        };
        let outcome = match written.await {
            Ok(()) => {
                let purpose = Purpose::ConvertEqualityDeletes { kept: kept.into_iter().collect() };
                let rewrite = Rewrite { purpose, parts: vec![basis.clone()], order: None };
                self.commit_as_is(Commit { rewrite: Some(rewrite), ..Commit::default() }).await
            }
            Err(error) => Err(error),
        };
        match outcome {
            Ok(snapshot) => Ok(Some(snapshot)),
            Err(error) if error.kind() == ErrorKind::UnknownOutcome => Err(error),
            Err(error) => {
                self.discard(basis.outputs).await;
                if error.kind() == ErrorKind::Conflict { Ok(None) } else { Err(error) }
            }
        }
    }
}
