//! A source of your own: a growing file of JSON lines, whose new lines each run loads exactly once.

use std::sync::Arc;

use calve_connect::{Connector, NativeHost};
use calve_core::{Error, Result};
use calve_ingest::{
    CancellationToken, Capabilities, Checkpoint, Driver, Extent, JobSpec, LogMessage, Partition,
    Source, SourceSender, SourceSpec, TableSpec, async_trait,
};
use calve_table::Context;

struct LogFile(String);

#[async_trait]
impl Source for LogFile {
    fn name(&self) -> String {
        self.0.clone()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::messages(Extent::Bounded)
    }

    /// Each line is a message, whose offset is its index. The table holds the next offset.
    async fn read(&self, from: &Checkpoint, sender: &SourceSender) -> Result<()> {
        let partition = Partition::new("log", 0);
        let next = from.positions.get(&partition.position_key()).map_or(Ok(0), |text| text.parse());
        let log = std::fs::read(&self.0).map_err(|error| Error::from_io(error).at(&self.0))?;
        // A last line with no line feed may still be being written.
        let lines = log.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let mut batch = sender.message_batch();
        for (offset, line) in (0..).zip(lines).skip(next.map_err(Error::corrupt)?) {
            batch.push(&partition, LogMessage::new(offset, line));
            if batch.is_full() {
                sender.send(batch.finish()).await?;
            }
        }
        sender.send(batch.finish()).await
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, log, table] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: source LOG TABLE".into());
    };
    let context = Context::new(Arc::new(NativeHost::new()?));
    let table = Connector::new(None, Default::default(), &context).table(table)?;
    let source = SourceSpec::Custom(Arc::new(LogFile(log.clone())));
    let mut spec = JobSpec::new(source, TableSpec::new(table.catalog, table.name));
    spec.name = Some(log.clone());
    let report = Driver::new(spec, &context)?.run(&CancellationToken::new()).await?;
    println!("loaded {} rows", report.rows);
    Ok(())
}
