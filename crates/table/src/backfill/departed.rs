//! Deleted rows that may come back under another key, since a source sends a change of key as a
//! delete and an insert. They are kept across commits, and only in memory.

use arrow_array::RecordBatch;
use foldhash::HashMap;

use crate::{Context, Reservation};

pub(super) struct Departed {
    /// Each row by the origin of its delete, with the number of rows that came before it.
    rows: HashMap<u64, (u64, RecordBatch)>,
    count: u64,
    budget: u64,
    memory: Reservation,
}

fn size(row: &RecordBatch) -> u64 {
    row.get_array_memory_size() as u64
}

impl Departed {
    /// Keeps about `budget` bytes of rows, and then forgets the oldest.
    pub fn new(context: &Context, budget: u64) -> Self {
        Self { rows: HashMap::default(), count: 0, budget, memory: context.pool().reservation() }
    }

    pub fn get(&self, origin: u64) -> Option<&RecordBatch> {
        self.rows.get(&origin).map(|(_, row)| row)
    }

    pub fn insert(&mut self, origin: u64, row: RecordBatch) {
        self.remove(origin);
        if self.memory.bytes() > self.budget {
            let oldest = self.rows.values().map(|(number, _)| *number).min().unwrap_or_default();
            self.rows.retain(|_, (number, _)| *number > oldest.midpoint(self.count));
            self.memory.resize(self.rows.values().map(|(_, row)| size(row)).sum());
        }
        self.memory.resize(self.memory.bytes() + size(&row));
        self.rows.insert(origin, (self.count, row));
        self.count += 1;
    }

    pub fn remove(&mut self, origin: u64) {
        if let Some((_, row)) = self.rows.remove(&origin) {
            self.memory.resize(self.memory.bytes() - size(&row));
        }
    }

    /// Forgets the row whose delete has no known origin, since another row has followed it.
    pub fn forget_unknown(&mut self) {
        self.remove(0);
    }
}
