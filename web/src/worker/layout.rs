//! Reduces a snapshot's files to what the treemap and the histogram can show.

use std::cmp::Reverse;

use calve_core::manifest::Content;
use calve_core::{Error, Result};
use calve_table::Table;
use calve_table::inspect::{Contents, PartitionInfo, format_partition};

use crate::protocol::{Layout, Tile};

const TILES: usize = 150;

/// The last bin holds all files from 1 GiB up.
const BINS: usize = 12;

/// The size that the user typed, or else the table's own target.
pub fn target_bytes(table: &Table, text: &str) -> Result<u64> {
    if text.trim().is_empty() {
        return table.metadata().properties().target_file_bytes();
    }
    let size = text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|size| *size > 0).ok_or_else(|| {
        Error::invalid(format!("{text:?} is not a size")).with_hint("Write one such as 128MiB.")
    })
}

pub fn by_size(contents: &Contents) -> Result<Vec<PartitionInfo>> {
    let mut all = contents.partitions()?;
    all.sort_by_key(|partition| Reverse(partition.total_data_file_size_in_bytes));
    Ok(all)
}

/// Builds the layout. `partitions` must be sorted largest first.
pub fn of(table: &Table, contents: &Contents, partitions: &[PartitionInfo]) -> Layout {
    let tile = |label: String, is_rest, some: &[PartitionInfo]| Tile {
        label,
        is_rest,
        bytes: some.iter().map(|partition| partition.total_data_file_size_in_bytes).sum(),
        files: some.iter().map(|partition| partition.file_count).sum(),
    };
    let (largest, rest) = partitions.split_at(partitions.len().min(TILES));
    let largest_tiles =
        largest.chunks(1).map(|one| tile(format_partition(&one[0].partition), false, one));
    let mut tiles = Vec::from_iter(largest_tiles.chain([tile(
        format!("{} smaller partitions", rest.len()),
        true,
        rest,
    )]));
    tiles.retain(|tile| tile.bytes > 0);
    tiles.sort_by_key(|tile| Reverse(tile.bytes));
    let mut sizes = vec![0; BINS];
    for file in contents.files().filter(|file| file.content == Content::Data) {
        let bin = (file.size >> 10).checked_ilog(4).map_or(0, |power| power as usize + 1);
        sizes[bin.min(BINS - 1)] += 1;
    }

    Layout { tiles, sizes, target_bytes: target_bytes(table, "").unwrap_or(0) }
}
