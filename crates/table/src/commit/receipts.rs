//! What a writer remembers of the commits that it has reported, in case the catalog loses one.
//!
//! A snapshot that is absent may have expired, perhaps after a rollback. So a commit counts as lost
//! only on proof: its sequence number or its metadata version number is free again, or now belongs
//! to another commit.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::Commit;
use super::produce::find_batch;
use crate::Table;
use crate::catalog::VersionId;
use crate::table::Evolution;

/// The receipts hold about this many files and positions in total. The newest receipt is kept
/// whatever its size.
const MAX_WEIGHT: usize = 2048;

/// This many bytes of key files weigh as much as one file.
const KEY_BYTES_PER_WEIGHT: usize = 4096;

/// A commit that was reported as successful.
#[derive(Clone)]
pub(super) struct Receipt {
    /// The commit's batch number.
    pub number: u64,
    /// The sequence number of the commit's snapshot, or 0 if none is known.
    sequence_number: i64,
    version: Option<VersionId>,
    pub branch: String,
    pub evolution: Option<Arc<Evolution>>,
    /// The commit's contents, unless they were dropped to save memory.
    pub commit: Option<Arc<Commit>>,
    /// The contents of the commit's key files, which have been deleted from the store.
    pub key_files: Vec<Bytes>,
    /// Whether the commit moved source positions, so that its records can be read again.
    pub has_positions: bool,
    /// Whether the commit was proved lost. This is stored because later commits may erase the
    /// proof.
    is_lost: bool,
}

impl Receipt {
    pub fn new(
        table: &Table,
        number: u64,
        sequence_number: i64,
        version: Option<VersionId>,
        commit: &Commit,
    ) -> Self {
        // The dead letters were delivered after the commit, and snapshot expiry can wait for the
        // next commit.
        let again = Commit {
            dead_letters: None,
            rollback_count: None,
            expire: false,
            is_borrowed: true,
            ..commit.clone()
        };
        Self {
            number,
            sequence_number,
            version,
            branch: table.branch.clone(),
            evolution: table.evolution.clone(),
            has_positions: commit.advance.as_ref().is_some_and(|advance| !advance.is_empty()),
            commit: Some(Arc::new(again)),
            key_files: Vec::new(),
            is_lost: false,
        }
    }

    fn weight(&self) -> usize {
        let Some(commit) = &self.commit else { return 0 };
        let positions = commit.advance.as_ref().map_or(0, |advance| advance.ends().count());
        let keys = self.key_files.iter().map(Bytes::len).sum::<usize>() / KEY_BYTES_PER_WEIGHT;
        // A rewrite names every file that it searched, and the rows that were read may be as many.
        let is_heavy = commit.rewrite.is_some() || !commit.rows_read.is_empty();
        let files = commit.files.len() + commit.keys.len();
        1 + files + positions + keys + if is_heavy { MAX_WEIGHT } else { 0 }
    }

    /// Whether `table`, which lacks this commit's snapshot, provably does not descend from that
    /// snapshot.
    fn is_disproved_by(&self, table: &Table) -> bool {
        let metadata = table.metadata();
        let sequence_number = self.sequence_number;
        let is_reused = sequence_number > 0
            && (metadata.next_sequence_number() <= sequence_number
                || metadata.snapshots().any(|other| other.sequence_number() == sequence_number));
        is_reused
            || self.version.as_ref().is_some_and(|version| version.is_replaced_in(&table.state))
    }
}

/// The receipts of one writer, oldest first.
#[derive(Default)]
pub(crate) struct Receipts {
    kept: VecDeque<Receipt>,
    /// When the writer last committed, or else when it started. No uncommitted file of the writer
    /// is older than this.
    pub newest_ms: i64,
    /// When the table was last reloaded only to confirm the receipts.
    pub confirmed_ms: i64,
}

impl Receipts {
    /// Adds `receipt`. If it is for a restored batch, it replaces the lost commit's receipt.
    pub(super) fn keep(&mut self, receipt: Receipt) {
        if let Some(lost) = self.kept.iter_mut().rfind(|kept| kept.number == receipt.number) {
            *lost = Receipt { key_files: std::mem::take(&mut lost.key_files), ..receipt };
            return;
        }
        self.kept.push_back(receipt);
        self.evict();
    }

    /// Adds the contents of its key files to the receipt of batch `number`, if it has one.
    pub(super) fn keep_key_files(&mut self, number: u64, contents: &[Bytes]) {
        if let Some(receipt) = self.kept.iter_mut().rfind(|kept| kept.number == number) {
            // A store may return a slice of a far larger buffer, all of which it would keep alive.
            receipt.key_files = contents.iter().map(|file| Bytes::copy_from_slice(file)).collect();
            self.evict();
        }
    }

    fn evict(&mut self) {
        let mut weight: usize = self.kept.iter().map(Receipt::weight).sum();
        // The last receipt to be evicted stays without its files, to show whether a loss reaches
        // back beyond the complete receipts.
        while weight > MAX_WEIGHT && self.kept.iter().rev().nth(1).is_some_and(|r| r.weight() > 0) {
            self.kept.pop_front_if(|oldest| oldest.commit.is_none());
            weight -= self.kept[0].weight();
            (self.kept[0].commit, self.kept[0].key_files) = (None, Vec::new());
        }
    }

    /// Forgets batch `number`, which will not be restored.
    pub(super) fn remove(&mut self, number: u64) {
        self.kept.retain(|receipt| receipt.number != number);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// Returns the oldest commit that the catalog has lost. `table` must have just been refreshed.
    pub(super) fn first_lost(&mut self, table: &Table) -> Option<Receipt> {
        let last_kept = self.kept.iter().rposition(|r| find_batch(table, r.number).is_some());
        let absent = last_kept.map_or(0, |at| at + 1);
        self.kept.range_mut(..absent).for_each(|receipt| receipt.is_lost = false);
        let mut later = self.kept.range(absent..);
        let first = absent + later.position(|r| r.is_lost || r.is_disproved_by(table))?;
        self.kept.range_mut(first..).for_each(|receipt| receipt.is_lost = true);
        Some(self.kept[first].clone())
    }
}

#[cfg(test)]
mod tests {
    use calve_core::manifest::DataFile;

    use super::*;

    fn upsert(number: u64, key_files: usize) -> Receipt {
        let commit = Commit { keys: vec![DataFile::default(); key_files], ..Commit::default() };
        Receipt {
            number,
            sequence_number: 0,
            version: None,
            branch: "main".to_owned(),
            evolution: None,
            commit: Some(Arc::new(commit)),
            key_files: Vec::new(),
            has_positions: false,
            is_lost: false,
        }
    }

    #[test]
    fn key_files_count_towards_the_files_that_receipts_hold() {
        let mut receipts = Receipts::default();
        (0..100).for_each(|number| receipts.keep(upsert(number, 100)));
        let commits = receipts.kept.iter().filter_map(|receipt| receipt.commit.as_ref());
        assert_eq!(commits.count(), MAX_WEIGHT / 101);
    }

    #[test]
    fn a_receipt_does_not_keep_the_buffer_that_its_keys_were_read_into() {
        let buffer = Bytes::from(vec![7; 1 << 20]);
        let mut receipts = Receipts::default();
        receipts.keep(upsert(1, 1));
        receipts.keep_key_files(1, &[buffer.slice(..3)]);
        assert_eq!(receipts.kept[0].key_files, [&[7, 7, 7][..]]);
        assert!(buffer.is_unique());
    }
}
