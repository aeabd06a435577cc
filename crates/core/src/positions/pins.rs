//! Pins: entries in the table's list of statistics files, which keep other engines from deleting
//! the files that positions name.
//!
//! Every engine's orphan removal spares the statistics files, and its expiry drops those of the
//! snapshots that it expires. So a pin has a negative snapshot id, which no snapshot has.

use std::collections::HashSet;

use iceberg::TableUpdate;
use iceberg::spec::{Snapshot, StatisticsFile};

use super::Positions;
use crate::{Result, TableMetadata, puffin};

/// The end of the name of every file that can be pinned.
pub const EXTENSION: &str = ".puffin";

/// What one commit does to the pins.
#[derive(Clone, Debug, Default)]
pub struct PinChange {
    /// The files to pin, unless they are pinned.
    pub add: Vec<StatisticsFile>,
    /// The names of the files to unpin, because a file in `add` holds all that they do.
    pub remove: Vec<String>,
}

/// The last part of the location of a pinned file, by which positions name that file.
pub fn name(pin: &StatisticsFile) -> &str {
    pin.statistics_path.rsplit('/').next().unwrap_or_default()
}

/// The pin for the Puffin `file` at `location`.
pub fn pin(location: String, file: &[u8]) -> Result<StatisticsFile> {
    let mut pin = StatisticsFile {
        snapshot_id: 0,
        statistics_path: location,
        file_size_in_bytes: file.len() as i64,
        file_footer_size_in_bytes: (file.len() - puffin::BLOB_OFFSET - puffin::read(file)?.len())
            as i64,
        key_metadata: None,
        // PyIceberg cannot load a table that lists a type of blob which it does not know.
        blob_metadata: Vec::new(),
    };
    let hash = murmur3::murmur3_x64_128(&mut name(&pin).as_bytes(), 0).unwrap_or_default();
    // Some engines write -1 for no snapshot.
    pin.snapshot_id = -2 - (hash as i64 & (i64::MAX >> 1));
    Ok(pin)
}

/// The table's pins, and the files that were released and have yet to expire.
pub fn all(table: &TableMetadata) -> Result<Vec<StatisticsFile>> {
    let mut files = table.table_statistics()?;
    files.retain(|file| file.blob_metadata.is_empty() && file.statistics_path.contains("/_calve/"));
    Ok(files)
}

impl PinChange {
    /// The updates for the commit of `snapshot`, which has `positions`, or for a commit just after it.
    pub fn updates(
        &self,
        table: &TableMetadata,
        snapshot: &Snapshot,
        positions: &Positions,
    ) -> Result<Vec<TableUpdate>> {
        let set = |statistics| TableUpdate::SetStatistics { statistics };
        let remove =
            |pin: &StatisticsFile| TableUpdate::RemoveStatistics { snapshot_id: pin.snapshot_id };
        let (removed, kept): (Vec<_>, Vec<_>) =
            all(table)?.into_iter().partition(|pin| self.remove.iter().any(|it| it == name(pin)));
        let mut updates = Vec::from_iter(removed.iter().map(remove));
        updates.extend(self.add.iter().filter(|pin| !kept.contains(pin)).cloned().map(set));

        // A file that only earlier snapshots need is handed to this snapshot, and expires with it.
        // A snapshot has room for one file. Another ref could keep an earlier snapshot for longer.
        let named = HashSet::<_>::from_iter(positions.words().filter(|it| it.ends_with(EXTENSION)));
        let pins = || kept.iter().chain(&self.add).filter(|pin| pin.snapshot_id < 0);
        let is_pinned = |file: &&str| pins().any(|pin| name(pin) == *file);
        let id = snapshot.snapshot_id();
        let has_one_ref = table.refs().values().all(|head| {
            table.refs().len() == 1
                && [Some(id), snapshot.parent_snapshot_id()].contains(&Some(head.snapshot_id))
        });
        if let Some(unused) = pins().find(|pin| !named.contains(name(pin)))
            && has_one_ref
            && named.iter().all(is_pinned)
            && table.table_statistics()?.iter().all(|file| file.snapshot_id != id)
        {
            let released = StatisticsFile { snapshot_id: id, ..unused.clone() };
            updates.extend([remove(unused), set(released)]);
        }
        Ok(updates)
    }
}
