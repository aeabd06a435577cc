//! Finds the bad records that the dead-letter table holds already.
//!
//! A rollback of the main table makes a job read records again, and takes nothing out of the
//! dead-letter table. A record is the same if its source, its position and its bytes are.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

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
#[derive(Default)]
pub(super) struct Held {
    /// The location of that table.
    target: String,
    sources: Sources,
    /// The highest position in each source. A record beyond it is new, with no need to look.
    last_positions: HashMap<Arc<Path>, i64>,
}

/// What each name of a source stands for, since a file's path may be typed in many ways.
#[derive(Default)]
struct Sources(HashMap<String, Arc<Path>>);

impl Sources {
    fn resolve(&mut self, name: &str) -> Arc<Path> {
        if let Some(known) = self.0.get(name) {
            return known.clone();
        }
        let path = std::fs::canonicalize(name).unwrap_or_else(|_| name.into());
        self.0.entry(name.to_owned()).or_insert(path.into()).clone()
    }
}

impl Held {
    /// Reads what `table` holds for the main table at `location`.
    pub async fn read(table: &Table, location: &str) -> Result<Self> {
        let mut held = Self { target: location.to_owned(), ..Self::default() };
        for_each_batch(table, &of_target(location), &["source", "position"], |batch| {
            for (source, position) in places(batch).flatten() {
                let last =
                    held.last_positions.entry(held.sources.resolve(source)).or_insert(position);
                *last = position.max(*last);
            }
        })
        .await?;
        Ok(held)
    }

    /// Those of `letters` that `table` lacks.
    pub async fn absent<'a>(
        &mut self,
        letters: &'a [Letter],
        table: &Table,
    ) -> Result<Vec<&'a Letter>> {
        if self.last_positions.is_empty() {
            return Ok(letters.iter().collect());
        }
        let own = Vec::from_iter(
            letters.iter().map(|letter| (self.sources.resolve(&letter.source), letter)),
        );
        let (paths, positions): (HashSet<_>, HashSet<_>) = (own.iter())
            .filter(|(path, letter)| self.last_positions.get(path) >= Some(&letter.position))
            .map(|(path, letter)| (path, Datum::long(letter.position)))
            .unzip();
        let mut held = HashSet::new();
        if !paths.is_empty() {
            let names = self.sources.0.iter().filter(|(_, path)| paths.contains(path));
            let filter = of_target(&self.target)
                .and(Reference::new("source").is_in(names.map(|(name, _)| Datum::string(name))))
                .and(Reference::new("position").is_in(positions));
            for_each_batch(table, &filter, &["source", "position", "record"], |batch| {
                for (place, bytes) in places(batch).zip(batch.column(2).as_binary::<i64>()) {
                    if let Some(((source, position), bytes)) = place.zip(bytes) {
                        held.insert((self.sources.resolve(source), position, bytes.to_vec()));
                    }
                }
            })
            .await?;
        }
        let is_absent = |(path, letter): &(Arc<Path>, &Letter)| {
            held.is_empty()
                || !held.contains(&(path.clone(), letter.position, letter.bytes.clone()))
        };
        Ok(own.into_iter().filter(is_absent).map(|(_, letter)| letter).collect())
    }
}

fn of_target(location: &str) -> Predicate {
    Reference::new("target").equal_to(Datum::string(location))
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
