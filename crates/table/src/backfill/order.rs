//! The two halves of a change of key may come in either order, through two partitions. So a row waits
//! for the delete that has its values, and the later changes of its key wait with it.

use arrow_array::{BooleanArray, UInt64Array};
use arrow_select::take::take_record_batch;
use calve_core::{Error, Result};
use foldhash::HashSet;

use super::departed::Departed;
use super::piece::{Change, Piece};
use super::{Held, Unchanged};
use crate::{Prepared, Preparer};

/// The changes of one held batch that wait for a delete which has not been read yet.
pub struct SetAside {
    /// The number of that batch among those that are held.
    pub batch: usize,
    /// The index of each change among that batch's changes.
    pub indexes: Vec<usize>,
    /// They are to be [pushed](super::Backfill::push) again, once the others are completed.
    pub changes: Prepared,
    /// What they need.
    pub unchanged: Unchanged,
}

/// Puts each of `changes` after the delete that it needs. If they `may_wait`, the second result has
/// those whose delete is yet to be read, in their own order.
pub(super) fn arrange(
    preparer: &Preparer,
    held: &[Held],
    mut changes: Vec<Change>,
    departed: &Departed,
    may_wait: bool,
) -> Result<(Vec<Change>, Vec<Change>)> {
    let needed = |it: &Change| it.moved_by(&held[it.batch].unchanged).filter(|origin| *origin != 0);
    let given = |it: &Change| it.event(&held[it.batch].unchanged).origin;
    let mut coming = HashSet::from_iter(changes.iter().filter_map(needed));
    if !may_wait {
        coming = changes.iter().filter_map(given).filter(|it| coming.contains(it)).collect();
    }
    coming.retain(|origin| departed.get(*origin).is_none());
    if coming.is_empty() {
        return Ok((changes, Vec::new()));
    }
    let (all, mut ready) = (changes.clone(), Vec::with_capacity(changes.len()));
    let piece = Piece::new(preparer, held, &all, &[], None)?;
    while !changes.is_empty() {
        let (count, mut blocked) = (changes.len(), HashSet::default());
        changes.retain(|change| {
            let key = piece.inputs[piece.input_of(change)].keys.1.get(change.key);
            if needed(change).is_some_and(|it| coming.contains(&it)) || blocked.contains(key) {
                blocked.insert(key);
                return true;
            }
            given(change).map(|origin| coming.remove(&origin));
            ready.push(*change);
            false
        });
        match changes.len() == count {
            true if may_wait => break,
            true => coming.clear(),
            false => {}
        }
    }
    Ok((ready, changes))
}

/// Copies `changes`, which are all of one batch, so that the rest of it can be freed.
pub(super) fn set_aside(preparer: &Preparer, held: &Held, changes: &[Change]) -> Result<SetAside> {
    let Held { changes: all, unchanged } = held;
    let (rows, deletes): (Vec<&Change>, Vec<_>) = changes.iter().partition(|it| it.row.is_some());
    let indexes = Vec::from_iter(rows.iter().filter_map(|it| it.row));
    let take = |batch, indexes: &[usize]| {
        let indexes = UInt64Array::from_iter_values(indexes.iter().map(|at| *at as u64));
        take_record_batch(batch, &indexes).map_err(Error::internal)
    };
    let marks = |(name, marks): &(String, BooleanArray)| {
        (
            name.clone(),
            BooleanArray::from(Vec::from_iter(indexes.iter().map(|at| marks.value(*at)))),
        )
    };
    let moved = rows.iter().map(|it| it.moved_by(unchanged)).zip(0..);
    let expected = deletes.iter().map(|it| it.expected(unchanged).cloned()).zip(0..);
    let deleted_keys = take(all.keys()?.0, &Vec::from_iter(deletes.iter().map(|it| it.key)))?;
    let is_delete = Vec::from_iter(changes.iter().map(|it| it.row.is_none()));
    Ok(SetAside {
        batch: changes[0].batch,
        indexes: changes.iter().map(|it| it.key).collect(),
        changes: preparer.prepare_changes(
            &take(all.batch(), &indexes)?,
            &deleted_keys,
            &is_delete,
        )?,
        unchanged: Unchanged {
            columns: unchanged.columns.iter().map(marks).collect(),
            old_keys: unchanged.old_keys.as_ref().map(|keys| take(keys, &indexes)).transpose()?,
            moved: moved.filter_map(|(origin, at)| Some((at, origin?))).collect(),
            deletes: deletes.iter().map(|it| it.event(unchanged)).collect(),
            expected: expected.filter_map(|(row, at)| Some((at, row?))).collect(),
            extra_bytes: unchanged.extra_bytes / all.rows() * changes.len(),
            is_unordered: unchanged.is_unordered,
        },
    })
}
