//! A partitioned log in memory, as a source.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use calve_core::Result;
use calve_ingest::{
    Capabilities, Checkpoint, Extent, LogMessage, Partition, ReadMark, Source, SourceSender,
    async_trait,
};
use calve_simulator::Clock;

pub const PARTITIONS: usize = 3;

/// How many records each partition gets.
pub const RECORDS: usize = 12;

/// How many records one of the producer's transactions has, in a log that has transactions.
pub const TRANSACTION: usize = 3;

pub struct Record {
    pub key: String,
    /// The table that the record belongs in. The header `table` names it.
    pub table: &'static str,
    /// A tombstone has none.
    pub value: Option<String>,
}

pub struct Log {
    pub partitions: [Vec<Record>; PARTITIONS],
    /// For each offset that the producer has written so far, the time at which it did.
    pub published: Mutex<Vec<i64>>,
}

impl Log {
    /// Writes the records before `end` in each partition.
    pub fn publish(&self, end: usize, clock: &Clock) {
        self.published.lock().unwrap().resize(end, clock.now_ms());
    }
}

fn partition(index: usize) -> Partition {
    Partition::new("log", index as i32)
}

/// One process's view of the log.
pub struct LogSource {
    pub log: Arc<Log>,
    pub clock: Clock,
    /// Whether it reads every partition and then ends. Otherwise it reads some, without end.
    pub until_end: bool,
    pub has_transactions: bool,
    /// Whether it has the fault of sending a partition's first record again, in place of its last.
    pub repeats_records: bool,
}

impl LogSource {
    async fn send(
        &self,
        index: usize,
        offsets: std::ops::Range<usize>,
        sender: &SourceSender,
    ) -> Result<()> {
        let mut batch = sender.message_batch();
        for offset in offsets {
            let repeats = self.repeats_records && offset == RECORDS - 1;
            let record = &self.log.partitions[index][if repeats { 0 } else { offset }];
            let headers = [("table", Some(record.table.as_bytes()))];
            let mut message = LogMessage::new(offset as i64, &[]);
            message.headers = &headers;
            message.key = Some(record.key.as_bytes());
            message.value = record.value.as_deref().map(str::as_bytes);
            batch.push(&partition(index), message);
        }
        sender.send(batch.finish()).await
    }

    /// Sends some of a partition's records from `next` on, and returns the offset after them.
    async fn send_some(&self, index: usize, next: usize, sender: &SourceSender) -> Result<usize> {
        let published = self.log.published.lock().unwrap().len();
        if !self.has_transactions {
            let end = published.min(next + self.clock.pick(1..4) as usize).max(next);
            return self.send(index, next..end, sender).await.map(|()| end);
        }
        if next + TRANSACTION > published {
            return Ok(next);
        }
        sender.begin_transaction().await?;
        for offset in next..next + TRANSACTION {
            self.send(index, offset..offset + 1, sender).await?;
            self.clock.wait(0..200).await;
        }
        sender.end_transaction().await.map(|()| next + TRANSACTION)
    }

    /// Each partition has been read up to just before the time of its next record.
    fn mark(&self, cursors: &[(usize, usize)]) -> ReadMark {
        let mut mark = ReadMark::of_log(&Vec::from_iter((0..PARTITIONS).map(partition)));
        for (index, next) in cursors {
            let time = self.log.published.lock().unwrap().get(*next).copied();
            mark.add(
                &partition(*index),
                *next as i64,
                Some(time.unwrap_or(self.clock.now_ms()) - 1),
            );
        }
        mark
    }
}

#[async_trait]
impl Source for LogSource {
    fn name(&self) -> String {
        "log".to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::messages(if self.until_end { Extent::UntilEnd } else { Extent::Unbounded })
    }

    fn default_job_name(&self) -> Option<String> {
        Some(self.name())
    }

    async fn read(&self, from: &Checkpoint, sender: &SourceSender) -> Result<()> {
        let stored = |index: usize| {
            let position = from.positions.get(&partition(index).position_key());
            position.map_or(0, |text| text.parse().unwrap())
        };
        // No group shares the partitions out, so only the fence keeps two readers of one apart.
        let owned = (0..PARTITIONS).filter(|_| self.until_end || self.clock.one_in(2));
        let mut cursors = Vec::from_iter(owned.map(|index| (index, stored(index))));
        while !self.until_end || cursors.iter().any(|(_, next)| *next < RECORDS) {
            for (index, next) in &mut cursors {
                *next = self.send_some(*index, *next, sender).await?;
            }
            sender.mark(self.mark(&cursors)).await?;
            sender.sleep(Duration::from_millis(self.clock.pick(50..700) as u64)).await;
        }
        Ok(())
    }
}
