//! Moves whole row groups to a new file without decoding them, where that loses nothing.

use calve_core::Result;
use calve_core::encode::FileLayout;
use calve_core::manifest::{DataFile, FileFormat};
use calve_core::parquet::{SpliceInput, Splicer, footer_len};

use super::plan::{RewriteTask, is_small, is_too_large};
use crate::Table;
use crate::commit::{Input, Origins};
use crate::scan::Selection;
use crate::write::{RowNumbers, Target, Upload};

/// A row group with fewer rows and fewer bytes than these would make a file slow to scan.
const MIN_ROWS: u64 = 100_000;
const MIN_BYTES: u64 = 8 << 20;

/// The maximum size of one fetch.
const PART_BYTES: u64 = 8 << 20;

/// The input files of one task whose row groups are copied.
pub(super) struct Copier {
    splicer: Splicer,
    pieces: Vec<SpliceInput>,
    target: Target,
}

pub(super) fn has_large_row_groups(file: &DataFile) -> bool {
    let groups = file.split_offsets.len() as u64;
    file.format == FileFormat::Parquet
        && groups > 0
        && (file.record_count / groups >= MIN_ROWS || file.size / groups >= MIN_BYTES)
}

impl Table {
    /// Removes from `rows` the files that can be copied, and returns a copier for them if there are
    /// any.
    pub(super) async fn take_copyable(
        &self,
        target: &Target,
        task: &RewriteTask,
        rows: &mut Vec<Selection>,
    ) -> Result<Option<Copier>> {
        let is_in_place = |file: &DataFile| {
            file.spec_id == target.entry.spec_id && file.partition == task.inputs[0].file.partition
        };
        if !target.order.is_unsorted()
            || !task.inputs.iter().all(|entry| is_in_place(&entry.file))
            || FileLayout::new(&target.schema, &target.order, &target.properties)?.format()
                != FileFormat::Parquet
        {
            return Ok(None);
        }
        let splicer = Splicer::new(&target.schema, &target.properties)?;
        let mut pieces = Vec::new();
        for (file, selection) in
            task.inputs.iter().map(|entry| &entry.file).zip(std::mem::take(rows))
        {
            let is_whole = selection.positions.is_empty() && !is_too_large(file, target.file_bytes);
            let piece = if is_whole && has_large_row_groups(file) {
                self.read_piece(&splicer, file).await?
            } else {
                None
            };
            match piece {
                Some(piece) => pieces.push(piece),
                None => rows.push(selection),
            }
        }
        Ok((!pieces.is_empty()).then(|| Copier { splicer, pieces, target: target.clone() }))
    }

    async fn read_piece(&self, splicer: &Splicer, file: &DataFile) -> Result<Option<SpliceInput>> {
        let tail = |len: u64| self.fetch(&file.path, file.size.saturating_sub(len)..file.size);
        let len = footer_len(&tail(8).await?).map_err(|error| error.at(&file.path))?;
        Ok(splicer.piece(file, &tail(len).await?))
    }
}

impl Copier {
    /// Concatenates the copied files, together with a small last file among those `written` from
    /// the task's other inputs. Returns all the task's output files. On failure, all of them are
    /// deleted. The copied files and the outputs are added to `origins`.
    pub async fn finish(
        mut self,
        table: &Table,
        mut written: Vec<DataFile>,
        origins: &mut Origins,
    ) -> Result<Vec<DataFile>> {
        let mut first = origins.inputs.iter().map(Input::copied_rows).sum();
        for SpliceInput { file, .. } in &self.pieces {
            let (path, rows) = (file.path.clone(), file.record_count);
            origins.outputs.insert(path.clone(), RowNumbers::of_range(first..first + rows));
            origins.inputs.push(Input { path, rows, dropped: Default::default() });
            first += rows;
        }
        let mut unused = Vec::new();
        let joined = self.join_all(table, &mut written, &mut unused, origins).await;
        if joined.is_err() {
            unused.append(&mut written);
        }
        table.discard(unused).await;
        joined.map(|()| written)
    }

    async fn join_all(
        &mut self,
        table: &Table,
        outputs: &mut Vec<DataFile>,
        unused: &mut Vec<DataFile>,
        origins: &mut Origins,
    ) -> Result<()> {
        let target_bytes = self.target.file_bytes;
        if let Some(last) = outputs.last().filter(|file| is_small(file, target_bytes))
            && let Some(piece) = table.read_piece(&self.splicer, last).await?
        {
            self.pieces.push(piece);
            unused.extend(outputs.pop());
        }
        let mut left = &self.pieces[..];
        while !left.is_empty() {
            let mut joined = DataFile::default();
            let fits = |piece: &&SpliceInput| {
                let fits = is_small(&joined, target_bytes)
                    || joined.size + piece.file.size <= target_bytes;
                joined.size += piece.file.size;
                fits
            };
            let pieces;
            (pieces, left) = left.split_at(left.iter().take_while(fits).count().max(1));
            let mut entry =
                table.new_file(&self.target.entry, pieces[0].file.partition.clone(), "parquet")?;
            let mut upload = Upload::new(table.files(), entry.path.clone())?;
            if let Err(error) = self.join(table, pieces, &mut entry, &mut upload).await {
                upload.abort().await;
                return Err(error);
            }
            let mut numbers = RowNumbers::default();
            for piece in pieces {
                numbers.append(origins.outputs.remove(&piece.file.path).unwrap_or_default());
            }
            origins.outputs.insert(entry.path.clone(), numbers);
            outputs.push(entry);
        }
        Ok(())
    }

    async fn join(
        &self,
        table: &Table,
        pieces: &[SpliceInput],
        entry: &mut DataFile,
        upload: &mut Upload,
    ) -> Result<()> {
        let (head, footer) = self.splicer.join(pieces, entry)?;
        upload.push([head]);
        for piece in pieces {
            for range in Vec::from_iter(piece.ranges()) {
                for start in range.clone().step_by(PART_BYTES as usize) {
                    upload.push([table
                        .fetch(&piece.file.path, start..range.end.min(start + PART_BYTES))
                        .await?]);
                    upload.send().await?;
                }
            }
        }
        upload.push([footer]);
        upload.complete(table).await
    }
}
