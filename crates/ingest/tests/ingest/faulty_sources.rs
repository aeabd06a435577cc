//! A source that breaks its contract fails the job, and no row is lost or doubled in silence.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use calve_core::{Error, ErrorKind, Result};
use calve_ingest::{
    CancellationToken, Capabilities, Checkpoint, Driver, Extent, JobSpec, LogMessage, Partition,
    RawBatch, Report, Source, SourceSender, SourceSpec, async_trait,
};

use crate::lake::{Lake, Process, TABLE};

#[derive(Clone, Copy, Debug)]
enum Act {
    /// Sends a batch of messages, each with its offset as its id.
    Messages(&'static [i64]),
    /// Sends one row, and sets the position with this key to its id.
    Row(i64, Option<&'static str>),
    Begin,
    End,
    Commit,
    Fail(ErrorKind),
}

use Act::{Begin, Commit, End, Fail, Messages, Row};

/// A source that does the same each time, whatever its checkpoint.
struct Scripted(Capabilities, Vec<Act>);

#[async_trait]
impl Source for Scripted {
    fn name(&self) -> String {
        "script".to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        self.0
    }

    fn default_job_name(&self) -> Option<String> {
        self.0.can_replay.then(|| self.name())
    }

    async fn read(&self, _: &Checkpoint, sender: &SourceSender) -> Result<()> {
        for act in &self.1 {
            match *act {
                Messages(offsets) => {
                    let mut batch = sender.message_batch();
                    for offset in offsets {
                        let value = format!("{{\"id\": {offset}}}");
                        let message = LogMessage::new(*offset, value.as_bytes());
                        batch.push(&Partition::new("log", 0), message);
                    }
                    sender.send(batch.finish()).await?;
                }
                Row(id, key) => {
                    let ids: ArrayRef = Arc::new(Int64Array::from(vec![id]));
                    let rows = RecordBatch::try_from_iter([("id", ids)]).unwrap();
                    let batch = RawBatch::from_rows("script", 1, rows);
                    sender
                        .send(key.into_iter().fold(batch, |it, key| it.with_position(key, id)))
                        .await?;
                }
                Begin => sender.begin_transaction().await?,
                End => sender.end_transaction().await?,
                Commit => drop(sender.commit().await?),
                Fail(kind) => return Err(Error::new(kind, "the source's own error")),
            }
        }
        Ok(())
    }
}

async fn run(capabilities: Capabilities, acts: &[Act], process: &Process) -> Result<Report> {
    let source = SourceSpec::Custom(Arc::new(Scripted(capabilities, acts.to_vec())));
    let job = JobSpec::new(source, process.table_spec());
    Driver::new(job, &process.context)?.run(&CancellationToken::new()).await
}

fn once_only(mut capabilities: Capabilities) -> Capabilities {
    capabilities.can_replay = false;
    capabilities
}

#[test]
fn a_fault_fails_a_bounded_load_and_commits_nothing() {
    use ErrorKind::{Fenced, Interrupted, InvalidArgument};
    let (rows, messages) =
        (Capabilities::rows(Extent::Bounded), Capabilities::messages(Extent::Bounded));
    let faults: [(Capabilities, &[Act], ErrorKind); 11] = [
        (rows, &[Row(1, Some("id")), Fail(Interrupted)], Interrupted),
        (rows, &[Row(1, Some("id")), Fail(Fenced)], Fenced),
        (rows, &[Row(1, Some("id")), Row(2, None)], InvalidArgument),
        (rows, &[Row(1, Some("id")), Row(1, Some("id"))], InvalidArgument),
        (rows, &[Row(1, Some("id")), Begin, Row(2, None), End], InvalidArgument),
        (rows, &[Row(1, Some("ledger"))], InvalidArgument),
        (rows, &[Row(1, Some("overwrite"))], InvalidArgument),
        (rows, &[Begin, Row(1, Some("id"))], InvalidArgument),
        (once_only(rows), &[Begin, Row(1, None)], InvalidArgument),
        (messages, &[Messages(&[0, 1]), Messages(&[1, 2])], InvalidArgument),
        (messages, &[Messages(&[0, 2, 1, 3])], InvalidArgument),
    ];
    for (capabilities, acts, kind) in faults {
        Lake::new(0).run(async |process| {
            let error = run(capabilities, acts, &process).await.unwrap_err();
            assert_eq!(error.kind(), kind, "{acts:?}: {error}");
            assert!(process.load(TABLE).await.unwrap().is_none(), "{acts:?}");
        });
    }
}

#[test]
fn offsets_below_the_checkpoint_are_refused() {
    Lake::new(0).run(async |process| {
        let messages = Capabilities::messages(Extent::Bounded);
        run(messages, &[Messages(&[0, 1])], &process).await.unwrap();
        let error = run(messages, &[Messages(&[1, 2])], &process).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert_eq!(process.ids().await, [0, 1]);
    });
}

#[test]
fn a_bounded_load_needs_a_position_only_at_its_end() {
    Lake::new(0).run(async |process| {
        let acts = [Row(1, None), Row(2, Some("id"))];
        run(Capabilities::rows(Extent::Bounded), &acts, &process).await.unwrap();
        assert_eq!(process.ids().await, [1, 2]);
    });
}

#[test]
fn a_source_may_commit_while_its_schema_is_inferred() {
    Lake::new(0).run(async |process| {
        let acts = [Messages(&[0]), Commit, Messages(&[1])];
        run(once_only(Capabilities::messages(Extent::Bounded)), &acts, &process).await.unwrap();
        assert_eq!(process.ids().await, [0, 1]);
    });
}
