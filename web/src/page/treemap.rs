//! The treemap of partitions: area is size, and colour is the number of files.

use leptos::prelude::*;

use super::{format, route};
use crate::protocol::Tile;

/// The map's usual width over its height.
const ASPECT: f64 = 1.6;

/// The left, the top, the width and the height, in percent of the map.
type Area = [f64; 4];

/// Assigns each of `tiles`, which are sorted largest first, a part of `area`. It splits the tiles
/// into two halves by size, cuts the area across its longer side, and recurses.
fn place(tiles: &[Tile], area: Area, placed: &mut Vec<Area>) {
    if tiles.len() < 2 {
        return placed.extend(tiles.first().map(|_| area));
    }
    let sum = |some: &[Tile]| some.iter().map(|tile| tile.bytes as f64).sum::<f64>();
    let miss = |at: &usize| (sum(&tiles[..*at]) - sum(&tiles[*at..])).abs() as u64;
    let (first, second) = tiles.split_at((1..tiles.len()).min_by_key(miss).unwrap_or(1));
    let axis = usize::from(area[2] * ASPECT < area[3]);
    let (mut near, mut far) = (area, area);
    near[axis + 2] *= sum(first) / sum(tiles);
    far[axis] += near[axis + 2];
    far[axis + 2] -= near[axis + 2];
    place(first, near, placed);
    place(second, far, placed);
}

pub fn treemap(tiles: &[Tile]) -> AnyView {
    let mut areas = Vec::new();
    place(tiles, [0.0, 0.0, 100.0, 100.0], &mut areas);
    let max =
        tiles.iter().filter(|tile| !tile.is_rest).map(|tile| tile.files).max().unwrap_or(0).max(2);
    let drawn = tiles.iter().zip(areas).map(|(tile, area)| {
        let [left, top, width, height] = area.map(|percent| format!("{percent:.3}%"));
        let label = if tile.label.is_empty() { "unpartitioned" } else { &tile.label };
        let amount = format!("{} in {}", format::bytes(tile.bytes), format::counted(tile.files, "file"));
        let files = route::to("snapshot").with("search", if tile.is_rest { "" } else { &tile.label });
        let depth = if tile.is_rest { 0 } else { 16 + 44 * tile.files.saturating_sub(1) / (max - 1) };
        view! {
            <a href=files.href() title=format!("{label}: {amount}") style=("--depth", format!("{depth}%"))
                style:left=left style:top=top style:width=width style:height=height>
                <b>{label.to_owned()}</b><span>{amount.clone()}</span>
            </a>
        }
    });
    view! {
        <div class="treemap">{Vec::from_iter(drawn)}</div>
        <p class="count">"Area is size. A stronger colour is more files"</p>
    }
    .into_any()
}
