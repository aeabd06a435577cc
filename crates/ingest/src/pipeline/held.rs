//! Finds the bad records that the dead-letter table holds already.
//!
//! A rollback of the main table makes a job read records again, and takes nothing out of the
//! dead-letter table. A record is the same if its source, its position and its bytes are.

use std::collections::{HashMap, HashSet};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use calve_core::iceberg::expr::{Predicate, Reference};
use calve_core::iceberg::spec::Datum;
use calve_core::{ErrorKind, Result};
use calve_table::Table;
use futures::TryStreamExt;

use super::sift::Letter;

/// How far the dead letters of one main table reach.
pub(super) struct Held {
    /// Selects the rows of that table.
    target: Predicate,
    /// The highest position in each source. A record beyond it is new, with no need to look.
    last_positions: HashMap<String, i64>,
}

impl Held {
    /// Reads what `table` holds for the main table at `location`.
    pub async fn read(table: &Table, location: &str) -> Result<Self> {
        let target = Reference::new("target").equal_to(Datum::string(location));
        let mut last_positions = HashMap::new();
        for_each_batch(table, &target, &["source", "position"], |batch| {
            for (source, position) in places(batch).flatten() {
                match last_positions.get_mut(source) {
                    Some(last) => *last = position.max(*last),
                    None => drop(last_positions.insert(source.to_owned(), position)),
                }
            }
        })
        .await?;
        Ok(Self { target, last_positions })
    }

    /// Those of `letters` that `table` lacks.
    pub async fn absent<'a>(
        &self,
        letters: &'a [Letter],
        table: &Table,
    ) -> Result<Vec<&'a Letter>> {
        let may_be_held = |letter: &&Letter| {
            self.last_positions.get(&letter.source).is_some_and(|last| letter.position <= *last)
        };
        let (sources, positions): (HashSet<_>, HashSet<_>) = (letters.iter().filter(may_be_held))
            .map(|letter| (Datum::string(&letter.source), Datum::long(letter.position)))
            .unzip();
        let mut held = HashSet::new();
        if !sources.is_empty() {
            let filter = (self.target.clone())
                .and(Reference::new("source").is_in(sources))
                .and(Reference::new("position").is_in(positions));
            for_each_batch(table, &filter, &["source", "position", "record"], |batch| {
                let records = places(batch).zip(batch.column(2).as_binary::<i64>());
                held.extend(records.filter_map(|(place, bytes)| {
                    place
                        .zip(bytes)
                        .map(|((source, at), bytes)| (source.to_owned(), at, bytes.to_vec()))
                }));
            })
            .await?;
        }
        let is_held = |letter: &&Letter| {
            may_be_held(letter)
                && held.contains(&(letter.source.clone(), letter.position, letter.bytes.clone()))
        };
        Ok(letters.iter().filter(|letter| !is_held(letter)).collect())
    }
}

/// The source and the position of each row, from the first two columns.
fn places(batch: &RecordBatch) -> impl Iterator<Item = Option<(&str, i64)>> {
    let positions = batch.column(1).as_primitive::<Int64Type>();
    batch.column(0).as_string::<i32>().iter().zip(positions).map(|(source, at)| source.zip(at))
}

/// Visits each matching row at least once. The scan starts again if upkeep deletes a file under it.
async fn for_each_batch(
    table: &Table,
    filter: &Predicate,
    columns: &[&str],
    mut visit: impl FnMut(&RecordBatch),
) -> Result<()> {
    let mut table = table.clone();
    loop {
        let scan = async {
            let mut batches = table.scan().filter(filter)?.select(columns)?.batches().await?;
            while let Some(batch) = batches.try_next().await? {
                visit(&batch);
            }
            Result::<()>::Ok(())
        };
        match scan.await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let before = table.state().clone();
                table.refresh().await?;
                if table.state().is_same_version(&before) {
                    return Err(error);
                }
            }
            other => return other,
        }
    }
}
