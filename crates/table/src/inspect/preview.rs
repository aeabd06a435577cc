//! Previews a compaction. This also works on a table that is read-only here.

use calve_core::Result;
use serde::{Deserialize, Serialize};

use crate::{RewriteTask, Table};

/// A group of files that a compaction would rewrite together.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RewriteInfo {
    /// The partition of the files, as in `loc=oslo`. Empty if the files share no partition.
    pub partition: String,
    /// The number of data files.
    pub files: u64,
    /// The total size of the data files.
    pub bytes: u64,
    /// The number of delete files that apply to the data files.
    pub delete_files: u64,
    /// About how many files the rewrite would produce, if the total size stayed the same.
    pub files_after: u64,
}

/// The tasks that a compaction into files of `target_bytes` would start with.
pub async fn compaction(table: &Table, target_bytes: u64) -> Result<Vec<RewriteInfo>> {
    let describe = |task: RewriteTask| RewriteInfo {
        partition: task.partition().to_owned(),
        files: task.file_count() as u64,
        bytes: task.bytes(),
        delete_files: task.delete_file_count() as u64,
        files_after: task.bytes().div_ceil(target_bytes.max(1)),
    };
    Ok(table.preview_rewrites(target_bytes).await?.into_iter().map(describe).collect())
}
