//! Tells the sink which decoded changes depend on the table's rows, and how to reject each.

use std::collections::BTreeMap;

use arrow_array::BooleanArray;
use calve_core::{Error, ErrorPlace, Result, Setting, message};
use calve_decode::{Decoded, Dependent, Need};
use calve_table::{DeleteEvent, Unchanged};

use super::DecodeTarget;
use crate::batch::{MessageBatch, PartialRows, RejectedRecord, headers, reject_from};

/// Debezium puts it on the delete that starts a change of key.
const NEW_KEY_HEADER: &str = "__debezium.newkey";
/// And this on the row that ends it.
const OLD_KEY_HEADER: &str = "__debezium.oldkey";

fn why_unmatched(need: &Need) -> Error {
    let full_identity = "Setting REPLICA IDENTITY FULL on the source table prevents this.";
    match need {
        Need::Values { columns, .. } => {
            Error::bad_input("the event has Debezium's placeholder for a large value that did not change, and the table has no row to take the value from")
                .located(ErrorPlace::Column(columns[0].clone()))
                .with_advice(full_identity)
        }
        Need::Match { .. } => {
            Error::bad_input("the key in \"before\" may be only a filler, and the table has no row with that key and the event's other values")
                .with_advice(message!["Use the source table's primary key as ", Setting::Key, "."])
                .with_advice(full_identity)
        }
    }
}

/// `reject` rejects the record of a dependent change. Fails if one is known to lack its row.
pub(super) fn partial_rows(
    decoded: &Decoded,
    messages: Option<&MessageBatch>,
    target: &DecodeTarget,
    reject: impl Fn(&Dependent, Error) -> RejectedRecord,
) -> Result<Option<PartialRows>> {
    if decoded.deletes.is_none() && decoded.dependents.is_empty() {
        return Ok(None);
    }
    // With no position in the source, only their order links the two halves of a change of key.
    let is_ordered = messages.is_none_or(|messages| !target.input.has_partitions(messages));
    let link = |origin: u64| {
        Some(origin).filter(|it| target.input.format.has_changes() && (*it != 0 || is_ordered))
    };
    let now_ms = target.input.context.host().now_ms();
    let mut unchanged = Unchanged { is_unordered: !is_ordered, ..Unchanged::default() };
    // The indexes among all changes of the rows, and of the deletes.
    let mut indexes = [Vec::new(), Vec::new()];
    if let Some(deletes) = &decoded.deletes {
        (0..).zip(&deletes.is_delete).for_each(|(at, is)| indexes[usize::from(*is)].push(at));
        unchanged.deletes.extend(deletes.origins.iter().enumerate().map(|(at, origin)| {
            let message =
                messages.zip(deletes.messages.get(at)).map(|(all, at)| (all, *at as usize));
            let sent_ms = message.and_then(|(all, at)| all.origins[at].timestamp_ms);
            DeleteEvent {
                origin: link(origin.id),
                moves_row: link(origin.id).is_some()
                    && message.is_some_and(|(all, at)| {
                        headers::last(all.headers(at), NEW_KEY_HEADER).is_some()
                    }),
                time_us: origin
                    .time_us
                    .or(sent_ms.and_then(|it| it.checked_mul(1000)))
                    .unwrap_or(now_ms * 1000),
                ..DeleteEvent::default()
            }
        }));
    }
    let (mut marks, mut rejected) = (BTreeMap::<_, Vec<bool>>::new(), BTreeMap::new());
    for dependent in &decoded.dependents {
        let (index, is_delete) = (dependent.index, matches!(dependent.need, Need::Match { .. }));
        match &dependent.need {
            Need::Values { columns, moved_by, has_moved } => {
                for column in columns {
                    marks.entry(column).or_insert_with(|| vec![false; decoded.batch.num_rows()])
                        [index] = true;
                }
                // Any other row that follows a delete must not take the deleted row's values.
                let may_have_moved = |origin: &u64| match messages {
                    _ if *has_moved => true,
                    Some(all) => {
                        headers::last(all.headers(dependent.position as usize), OLD_KEY_HEADER)
                            .is_some()
                    }
                    None => *origin != 0,
                };
                let origin = moved_by.filter(may_have_moved).and_then(link);
                unchanged.moved.extend(origin.map(|origin| (index, origin)));
            }
            Need::Match { values, needs_row, starts_update } => {
                unchanged.expected.push((index, values.clone()));
                let event = &mut unchanged.deletes[index];
                (event.needs_row, event.starts_update) = (*needs_row, *starts_update);
            }
        }
        let record = reject(dependent, why_unmatched(&dependent.need));
        if target.unmatched.as_ref().is_some_and(|it| it.is_same_as(&record)) {
            return Err(why_unmatched(&dependent.need));
        }
        unchanged.extra_bytes += record.bytes.len() + 1024;
        rejected
            .insert(indexes[usize::from(is_delete)].get(index).copied().unwrap_or(index), record);
    }
    unchanged
        .columns
        .extend(marks.into_iter().map(|(name, rows)| (name.clone(), BooleanArray::from(rows))));
    Ok(Some(PartialRows { unchanged, reject: reject_from(rejected) }))
}
