//! A copy of the changes since the last commit, which the writer's own files cannot give back yet.

use std::io::Cursor;
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use calve_core::rows::Spill;
use calve_core::{Error, Result};

use crate::{Context, FileSpill, Prepared, Reservation};

pub(super) enum Batch {
    InMemory(RecordBatch),
    Spilled(Range<u64>),
}

/// Keys are stored apart from rows, since a search reads all keys and few rows.
pub(super) struct Entry {
    /// The key of each change.
    pub keys: Batch,
    /// For each change, whether it is a delete. It is empty if none is.
    pub is_delete: Vec<bool>,
    pub rows: Batch,
}

pub(super) struct Journal {
    /// Oldest first.
    pub entries: Vec<Entry>,
    spill: FileSpill,
    budget: u64,
    memory: Reservation,
}

impl Journal {
    /// A journal that spills whatever exceeds `budget` bytes.
    pub fn new(context: &Context, budget: u64) -> Self {
        let memory = context.pool().reservation();
        Self { entries: Vec::new(), spill: FileSpill::of(context), budget, memory }
    }

    pub fn push(&mut self, changes: &Prepared) -> Result<()> {
        let (keys, is_delete) = changes.keys()?;
        let (keys, rows) = (self.store(keys)?, self.store(changes.batch())?);
        self.entries.push(Entry { keys, is_delete: is_delete.to_vec(), rows });
        Ok(())
    }

    fn store(&mut self, batch: &RecordBatch) -> Result<Batch> {
        let size = self.memory.bytes() + batch.get_array_memory_size() as u64;
        if size <= self.budget {
            self.memory.resize(size);
            return Ok(Batch::InMemory(batch.clone()));
        }
        let bytes = StreamWriter::try_new(Vec::new(), batch.schema_ref()).and_then(|mut writer| {
            writer.write(batch)?;
            writer.into_inner()
        });
        self.spill.add(&bytes.map_err(Error::internal)?).map(Batch::Spilled)
    }

    pub fn load(&self, batch: &Batch) -> Result<RecordBatch> {
        let place = match batch {
            Batch::InMemory(batch) => return Ok(batch.clone()),
            Batch::Spilled(place) => place,
        };
        let reader = StreamReader::try_new(Cursor::new(self.spill.read(place)?), None);
        let batch = reader.and_then(|mut reader| reader.next().transpose());
        batch.map_err(Error::internal)?.ok_or_else(|| Error::internal("a spilled batch is empty"))
    }
}
