//! A table as a list of rows, and what each write does to it.

use std::collections::{BTreeMap, BTreeSet};

use calve_core::iceberg::spec::{PartitionSpec, Schema, Transform};

use crate::model::{Cell, Row};

pub const ID: i32 = 1;
pub const PART: i32 = 2;
/// A serial number that is unique among all rows ever written.
pub const SERIAL: i32 = 3;

/// Values by field id.
pub type Record = BTreeMap<i32, Cell>;

pub enum Write {
    Append(Vec<Record>),
    /// An upsert: the key's field ids, and the rows in order, each with whether it deletes its key.
    Changes(Vec<i32>, Vec<(Record, bool)>),
    /// An overwrite. With an unpartitioned spec, it replaces the whole table.
    Overwrite(PartitionSpec, Vec<Record>),
}

pub fn row(record: &Record, schema: &Schema) -> Row {
    let fields = schema.as_struct().fields().iter();
    fields.map(|field| record.get(&field.id).cloned().unwrap_or(Cell::Null)).collect()
}

fn partition(record: &Record, spec: &PartitionSpec) -> Row {
    let value = |transform, cell: &Cell| match transform {
        Transform::Identity => cell.clone(),
        Transform::Truncate(width) => Cell::Int(cell.int().div_euclid(width.into())),
        other => panic!("no model of {other}"),
    };
    spec.fields().iter().map(|field| value(field.transform, &record[&field.source_id])).collect()
}

impl Write {
    /// Splits `rows` into the rows that an overwrite replaces, and the other rows.
    pub fn split(&self, rows: &[Record]) -> (Vec<Record>, Vec<Record>) {
        let Self::Overwrite(spec, new) = self else { return (Vec::new(), rows.to_vec()) };
        let replaced = BTreeSet::from_iter(new.iter().map(|record| partition(record, spec)));
        rows.iter()
            .cloned()
            .partition(|old| spec.is_unpartitioned() || replaced.contains(&partition(old, spec)))
    }

    pub fn apply(&self, rows: &mut Vec<Record>) {
        match self {
            Self::Append(new) | Self::Overwrite(_, new) => {
                *rows = [&self.split(rows).1[..], new].concat();
            }
            Self::Changes(key, changes) => {
                for (record, is_delete) in changes {
                    rows.retain(|old| key.iter().any(|id| old[id] != record[id]));
                    rows.extend((!is_delete).then(|| record.clone()));
                }
            }
        }
    }
}
