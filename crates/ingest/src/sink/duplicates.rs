//! Finds the rejected records that the dead-letter table holds already.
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

use crate::batch::RejectedRecord;

/// What the dead-letter table held for one main table when the source last resumed.
#[derive(Default)]
pub(super) struct EarlierDeadLetters {
    /// The location of the main table.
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

impl EarlierDeadLetters {
    /// Reads what `table` holds for the main table at `location`.
    pub async fn read(table: &Table, location: &str) -> Result<Self> {
        let mut earlier = Self { target: location.to_owned(), ..Self::default() };
        for_each_batch(table, &of_target(location), &["source", "position"], |batch| {
            for (source, position) in places(batch).flatten() {
                let last = earlier
                    .last_positions
                    .entry(earlier.sources.resolve(source))
                    .or_insert(position);
                *last = position.max(*last);
            }
        })
        .await?;
        Ok(earlier)
    }

    /// The records among `rejected` that `table` lacks.
    pub async fn missing_from<'a>(
        &mut self,
        rejected: &'a [RejectedRecord],
        table: &Table,
    ) -> Result<Vec<&'a RejectedRecord>> {
        if self.last_positions.is_empty() {
            return Ok(rejected.iter().collect());
        }
        let located = Vec::from_iter(
            rejected.iter().map(|record| (self.sources.resolve(&record.input), record)),
        );
        let (paths, positions): (HashSet<_>, HashSet<_>) = (located.iter())
            .filter(|(path, record)| self.last_positions.get(path) >= Some(&record.position))
            .map(|(path, record)| (path, Datum::long(record.position)))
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
        let is_absent = |(path, record): &(Arc<Path>, &RejectedRecord)| {
            held.is_empty()
                || !held.contains(&(path.clone(), record.position, record.bytes.clone()))
        };
        Ok(located.into_iter().filter(is_absent).map(|(_, record)| record).collect())
    }
}

fn of_target(location: &str) -> Predicate {
    Reference::new("target").equal_to(Datum::string(location))
}

/// The source and the position of each row, from the first two columns.
fn places(batch: &RecordBatch) -> impl Iterator<Item = Option<(&str, i64)>> {
    let positions = batch.column(1).as_primitive::<Int64Type>();
    batch
        .column(0)
        .as_string::<i32>()
        .iter()
        .zip(positions)
        .map(|(source, position)| source.zip(position))
}

/// Visits each matching row at least once. The scan starts again if expiry deletes a file that it
/// needs.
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
