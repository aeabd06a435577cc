//! Values that a source marks as unchanged come from the row that is replaced.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use calve_core::{ErrorKind, Result};
use calve_ingest::{
    CancellationToken, Capabilities, Checkpoint, Driver, Extent, JobSpec, Mode, RawBatch, Report,
    RowMarks, Source, SourceSender, SourceSpec, UnknownColumns, async_trait,
};
use futures::future::join;
use serde_json::json;

use crate::lake::{DEAD_LETTERS, Lake, Process, TABLE};

const COLUMNS: [&str; 2] = ["a", "b"];

/// A batch with this id has a column more.
const WIDE_ID: i64 = 99;

/// A change of the row `old_id` into the row `id`. A value of `None` is unchanged.
#[derive(Clone, Debug)]
struct Change {
    id: i64,
    old_id: i64,
    is_delete: bool,
    values: [Option<Option<String>>; 2],
}

fn set(id: i64, values: [Option<&str>; 2]) -> Change {
    let values = values.map(|value| Some(Some(value?.to_owned())));
    Change { id, old_id: id, is_delete: false, values }
}

/// Sends a batch of changes every second. Its position is the number of the next batch.
struct Changes {
    name: &'static str,
    batches: Vec<Vec<Change>>,
    extent: Extent,
    can_replay: bool,
}

fn raw_batch(changes: &[Change], first_row: u64) -> RawBatch {
    let ids = |of: fn(&Change) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(changes.iter().map(of)))
    };
    let mut columns = vec![("id", ids(|change| change.id))];
    let mut marks = RowMarks::default();
    for (at, name) in COLUMNS.into_iter().enumerate() {
        let values = changes.iter().map(|c| c.values[at].clone().unwrap_or(Some("?".to_owned())));
        columns.push((name, Arc::new(StringArray::from_iter(values))));
        let is_unchanged = changes.iter().map(|change| Some(change.values[at].is_none()));
        marks.unchanged.push((name.to_owned(), is_unchanged.collect()));
    }
    marks.deletes = Some(BooleanArray::from_iter(changes.iter().map(|c| Some(c.is_delete))));
    if changes.iter().any(|change| change.id != change.old_id) {
        marks.old_keys = Some(RecordBatch::try_from_iter([("id", ids(|c| c.old_id))]).unwrap());
    }
    if changes.iter().any(|change| change.id == WIDE_ID) {
        columns.push(("extra", ids(|change| change.id)));
    }
    let columns = columns.into_iter().map(|(name, values)| (name, values, name != "id"));
    let rows = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    RawBatch::from_rows("changes", first_row, rows).with_marks(marks)
}

#[async_trait]
impl Source for Changes {
    fn name(&self) -> String {
        self.name.to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::rows(self.extent);
        (capabilities.marks_unchanged, capabilities.can_replay) = (true, self.can_replay);
        capabilities
    }

    fn default_job_name(&self) -> Option<String> {
        self.can_replay.then(|| self.name())
    }

    async fn read(&self, from: &Checkpoint, sender: &SourceSender) -> Result<()> {
        let first = from.positions.get("batch").map_or(0, |text| text.parse().unwrap());
        for (number, changes) in self.batches.iter().enumerate().skip(first) {
            let before: usize = self.batches[..number].iter().map(Vec::len).sum();
            let batch = raw_batch(changes, before as u64 + 1);
            let batch =
                if self.can_replay { batch.with_position("batch", number + 1) } else { batch };
            sender.send(batch).await?;
            sender.sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }
}

fn bounded(name: &'static str, batches: Vec<Vec<Change>>) -> Changes {
    Changes { name, batches, extent: Extent::Bounded, can_replay: true }
}

#[derive(Clone, Copy, Default)]
struct Settings {
    has_dead_letters: bool,
    memory: Option<u64>,
    property: Option<(&'static str, &'static str)>,
}

async fn run(source: Changes, process: &Process, settings: Settings) -> Result<Report> {
    let mut table = process.table_spec();
    (table.mode, table.definition.key) = (Some(Mode::Upsert), Some("id".to_owned()));
    table.definition.properties.extend(settings.property.map(|(k, v)| (k.into(), v.into())));
    table.dead_letters = settings.has_dead_letters.then(|| process.dead_letter_spec());
    let commit_every = (source.extent != Extent::Bounded).then_some(Duration::from_millis(2500));
    let mut job = JobSpec::new(SourceSpec::Custom(Arc::new(source)), table);
    job.commit_every = commit_every;
    job.records.unknown_columns = UnknownColumns::Evolve { max_new_columns: 1 };
    let context = process.context.clone().with_memory(settings.memory.unwrap_or(256 << 20));
    Driver::new(job, &context)?.run(&CancellationToken::new()).await
}

type Rows = BTreeMap<i64, [Option<String>; 2]>;

async fn rows(process: &Process) -> Rows {
    let rows = process.rows(TABLE).await.unwrap();
    let by_id = Rows::from_iter(rows.iter().map(|row| {
        (row["id"].as_i64().unwrap(), COLUMNS.map(|name| row[name].as_str().map(str::to_owned)))
    }));
    assert_eq!(by_id.len(), rows.len(), "a key has several rows");
    by_id
}

/// Returns false, and changes nothing, if a value is unchanged and there is no row to replace.
fn apply(model: &mut Rows, change: &Change) -> bool {
    if change.is_delete {
        model.remove(&change.id);
        return true;
    }
    let old = model.get(&change.old_id);
    let [Some(a), Some(b)] =
        [0, 1].map(|at| change.values[at].clone().or(old.map(|old| old[at].clone())))
    else {
        return false;
    };
    model.remove(&change.old_id);
    model.insert(change.id, [a, b]);
    true
}

#[test]
fn random_changes_give_the_rows_and_the_dead_letters_of_a_model() {
    for seed in 0..60 {
        let lake = Lake::new(seed);
        let clock = lake.clock.clone();
        let change = |number: i64| {
            let (id, is_delete) = (clock.pick(0..12), clock.one_in(8));
            let value = || match clock.pick(0..6) {
                0 | 1 => None,
                2 => Some(None),
                _ => Some(Some(format!("{number} ").repeat(clock.pick(1..300) as usize))),
            };
            let old_id = if !is_delete && clock.one_in(6) { clock.pick(0..12) } else { id };
            Change { id, old_id, is_delete, values: [value(), value()] }
        };
        let mut numbers = 1..;
        let batch =
            |_| Vec::from_iter(numbers.by_ref().take(clock.pick(1..9) as usize).map(change));
        let batches = Vec::from_iter((0..14).map(batch));
        let properties =
            [("calve.upsert.deletes", "equality"), ("write.merge.mode", "copy-on-write")];
        let settings = Settings {
            has_dead_letters: true,
            // So little memory makes the journal spill, and the held changes go in pieces.
            memory: (seed % 3 == 1).then_some(48 << 10),
            property: properties.get(seed as usize % 5).copied(),
        };
        let extent = if seed % 3 == 0 { Extent::Bounded } else { Extent::UntilEnd };
        let mut model = Rows::new();
        let all = (1..).zip(batches.iter().flatten());
        let bad =
            Vec::from_iter(all.filter(|(_, change)| !apply(&mut model, change)).map(|(at, _)| at));
        lake.run(async |process| {
            // The second run of a source that can replay goes on from the first.
            let can_replay = seed % 4 != 1;
            for count in [7, 14].into_iter().skip(usize::from(!can_replay)) {
                let batches = batches[..count].to_vec();
                let source = Changes { name: "changes", batches, extent, can_replay };
                run(source, &process, settings).await.unwrap();
            }
            assert!(rows(&process).await == model, "seed {seed}");
            let letters = process.rows(DEAD_LETTERS).await.unwrap();
            let mut set_aside =
                Vec::from_iter(letters.iter().map(|row| row["position"].as_i64().unwrap()));
            set_aside.sort_unstable();
            assert_eq!(set_aside, bad, "seed {seed}");
        });
    }
}

#[test]
fn with_no_row_to_replace_the_job_stops_at_that_record() {
    for can_replay in [false, true] {
        Lake::new(0).run(async |process| {
            let full = set(1, [Some("a"), Some("b")]);
            let batches =
                vec![vec![full], vec![set(1, [Some("c"), None]), set(2, [None, Some("d")])]];
            let source = Changes { name: "changes", batches, extent: Extent::UntilEnd, can_replay };
            let error = run(source, &process, Settings::default()).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::BadInput);
            assert!(
                error.to_string().contains("row 3") && error.to_string().contains("unchanged"),
                "{error}"
            );
            // A batch has one position, and what cannot be read again is kept.
            let kept = [json!({"id": 1, "a": if can_replay { "a" } else { "c" }, "b": "b"})];
            assert_eq!(process.rows(TABLE).await.unwrap(), kept);
        });
    }
}

#[test]
fn a_new_column_neither_loses_held_changes_nor_commits_past_a_bad_one() {
    for id in [1, 2] {
        Lake::new(0).run(async |process| {
            let full = |id| set(id, [Some("a"), Some("b")]);
            let batches =
                vec![vec![full(1), set(id, [Some("c"), None]), full(3)], vec![full(WIDE_ID)]];
            let source =
                Changes { name: "changes", batches, extent: Extent::UntilEnd, can_replay: true };
            let outcome = run(source, &process, Settings::default()).await;
            let found = Vec::from_iter(
                rows(&process).await.into_values().map(|[a, b]| a.unwrap() + &b.unwrap()),
            );
            match id {
                1 => assert_eq!(found, ["cb", "ab", "ab"], "{outcome:?}"),
                _ => {
                    assert!(found.is_empty() && outcome.unwrap_err().kind() == ErrorKind::BadInput)
                }
            }
        });
    }
}

#[test]
fn a_value_that_another_writer_changes_meanwhile_is_not_lost() {
    for seed in 0..40 {
        let lake = Lake::new(seed);
        let settings = Settings::default();
        let first = bounded("first", vec![vec![set(1, [Some("a"), Some("b")])]]);
        lake.run(async |process| run(first, &process, settings).await.unwrap());
        let writer = async |name, values| {
            let source = bounded(name, vec![vec![set(1, values)]]);
            let program = async |process| run(source, &process, settings).await.unwrap();
            lake.spawn(Default::default(), program).await.unwrap()
        };
        let both = join(writer("left", [Some("x"), None]), writer("right", [None, Some("y")]));
        lake.clock.run(both);
        let found = lake.run(async |process| process.rows(TABLE).await.unwrap());
        assert_eq!(found, [json!({"id": 1, "a": "x", "b": "y"})], "seed {seed}");
    }
}
