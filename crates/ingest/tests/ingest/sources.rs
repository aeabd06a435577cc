//! What the driver promises to a source of typed rows with positions of its own.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use calve_core::iceberg::spec::Schema;
use calve_core::positions::JobPositions;
use calve_core::{Error, ErrorKind, ErrorPlace, Remedy, Result, Setting};
use calve_ingest::{
    BoundTransform, CancellationToken, Capabilities, Checkpoint, Driver, Extent, FollowSpec,
    JobSpec, RawBatch, Report, Source, SourceSender, SourceSpec, Transform, async_trait,
};
use futures::future::join;

use crate::lake::{DEAD_LETTERS, Lake, Process, TABLE};

/// An API that has pages of three ids each. Its position is the number of the next page.
struct Pages {
    count: i64,
    extent: Extent,
    /// Whether it opens a transaction before its last page, and never ends that.
    hangs_in_transaction: bool,
    acknowledged: Mutex<Vec<String>>,
}

fn pages(count: i64, extent: Extent) -> Arc<Pages> {
    Arc::new(Pages { count, extent, hangs_in_transaction: false, acknowledged: Mutex::default() })
}

#[async_trait]
impl Source for Pages {
    fn name(&self) -> String {
        "pages".to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::rows(self.extent)
    }

    fn default_job_name(&self) -> Option<String> {
        Some(self.name())
    }

    async fn read(&self, from: &Checkpoint, sender: &SourceSender) -> Result<()> {
        for page in from.positions.get("page").map_or(0, |text| text.parse().unwrap())..self.count {
            if self.hangs_in_transaction && page == self.count - 1 {
                sender.begin_transaction().await?;
            }
            let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(3 * page..3 * page + 3));
            let rows = RecordBatch::try_from_iter([("id", ids)]).unwrap();
            let batch = RawBatch::from_rows("pages", 3 * page as u64 + 1, rows);
            sender.send(batch.with_position("page", page + 1)).await?;
            sender.sleep(Duration::from_secs(1)).await;
        }
        if self.extent == Extent::Unbounded { std::future::pending().await } else { Ok(()) }
    }

    fn acknowledge(&self, positions: &JobPositions) {
        self.acknowledged.lock().unwrap().extend(positions.get("page").cloned());
    }
}

/// A transform that fails on one id.
#[derive(Clone)]
struct Refusing(i64, Option<Schema>);

impl Transform for Refusing {
    fn bind(&self, source: &Schema) -> Result<Arc<dyn BoundTransform>> {
        Ok(Arc::new(Self(self.0, Some(source.clone()))))
    }
}

impl BoundTransform for Refusing {
    fn schema(&self) -> &Schema {
        self.1.as_ref().unwrap()
    }

    fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let ids = batch.column(0).as_any().downcast_ref::<Int64Array>().unwrap();
        if ids.values().contains(&self.0) {
            Err(Error::bad_input("unlucky"))
        } else {
            Ok(batch.clone())
        }
    }
}

fn job(source: &Arc<Pages>, process: &Process) -> JobSpec {
    let mut job = JobSpec::new(SourceSpec::Custom(source.clone()), process.table_spec());
    job.commit_every = (source.extent != Extent::Bounded).then_some(Duration::from_millis(400));
    job
}

async fn run(job: JobSpec, process: &Process) -> Result<Report> {
    Driver::new(job, &process.context)?.run(&CancellationToken::new()).await
}

async fn run_for(seconds: u64, job: JobSpec, process: &Process) -> Result<Report> {
    let stop = CancellationToken::new();
    let timer = async {
        process.context.host().sleep(Duration::from_secs(seconds)).await;
        stop.cancel();
    };
    join(Driver::new(job, &process.context)?.run(&stop), timer).await.0
}

#[test]
fn a_bounded_source_is_one_commit_and_the_next_run_resumes() {
    Lake::new(0).run(async |process| {
        for (count, new_rows, snapshots) in [(4, 12, 1), (4, 0, 1), (6, 6, 2)] {
            let source = pages(count, Extent::Bounded);
            assert_eq!(run(job(&source, &process), &process).await.unwrap().rows, new_rows);
            assert_eq!(process.ids().await, Vec::from_iter(0..3 * count));
            let table = process.load(TABLE).await.unwrap().unwrap();
            assert_eq!(table.metadata().snapshots().count(), snapshots);
            assert_eq!(source.acknowledged.lock().unwrap().last(), Some(&count.to_string()));
        }
    });
}

#[test]
fn two_runs_at_once_load_each_row_once() {
    for seed in 0..10 {
        Lake::new(seed).run(async |process| {
            let load = || run(job(&pages(3, Extent::Bounded), &process), &process);
            let (first, second) = join(load(), load()).await;
            assert_eq!(first.unwrap().rows + second.unwrap().rows, 9);
            assert_eq!(process.ids().await, Vec::from_iter(0..9));
        });
    }
}

#[test]
fn a_stopped_bounded_load_commits_nothing() {
    Lake::new(0).run(async |process| {
        let stopped = run_for(2, job(&pages(9, Extent::Bounded), &process), &process).await;
        assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Interrupted);
        assert!(process.load(TABLE).await.unwrap().is_none());
    });
}

#[test]
fn a_batch_with_a_bad_row_is_not_committed_in_part() {
    Lake::new(0).run(async |process| {
        let source = pages(4, Extent::UntilEnd);
        let mut refusing = job(&source, &process);
        refusing.transform = Some(Arc::new(Refusing(7, None)));
        let error = run(refusing.clone(), &process).await.unwrap_err();
        assert_eq!(error.places(), [ErrorPlace::Rows { input: "pages".into(), first: 8, last: 8 }]);
        assert!(
            error.remedies().any(|remedy| matches!(remedy, Remedy::Set(Setting::DeadLetters, _)))
        );
        assert_eq!(process.ids().await, Vec::from_iter(0..6));

        let mut table = process.table_spec();
        table.dead_letters = Some(process.dead_letter_spec());
        refusing.sink = table.into();
        assert_eq!(run(refusing, &process).await.unwrap().dead_letters, 1);
        assert_eq!(process.ids().await, Vec::from_iter((0..12).filter(|id| *id != 7)));
        let rejected = process.rows(DEAD_LETTERS).await.unwrap();
        assert_eq!(
            (&rejected[0]["position"], &rejected[0]["record_text"]),
            (&8.into(), &r#"{"id":7}"#.into())
        );
    });
}

#[test]
fn a_stop_drops_an_open_transaction() {
    Lake::new(0).run(async |process| {
        let acknowledged = Mutex::default();
        let source =
            Pages { count: 3, extent: Extent::Unbounded, hangs_in_transaction: true, acknowledged };
        let source = Arc::new(source);
        run_for(60, job(&source, &process), &process).await.unwrap();
        assert_eq!(process.ids().await, Vec::from_iter(0..6));
        assert_eq!(source.acknowledged.lock().unwrap().last().unwrap(), "2");
    });
}

#[test]
fn a_followed_table_is_copied_once_through_restarts() {
    Lake::new(0).run(async |process| {
        for count in [2, 2, 5] {
            let mut upstream = process.table_spec();
            upstream.name = calve_table::TableName::parse("upstream").unwrap();
            let source = SourceSpec::Custom(pages(count, Extent::Bounded));
            run(JobSpec::new(source, upstream), &process).await.unwrap();

            let followed = FollowSpec::new(process.load("upstream").await.unwrap().unwrap());
            let copy = JobSpec::new(SourceSpec::Table(followed.into()), process.table_spec());
            run_for(10, copy, &process).await.unwrap();
            assert_eq!(process.ids().await, Vec::from_iter(0..3 * count));
        }
    });
}
