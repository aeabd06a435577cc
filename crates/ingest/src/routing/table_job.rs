//! Runs the job of one table of a routed job, whose source is the table's lane.
//!
//! It is an ordinary job, which infers, creates, evolves and maintains its table. It ends when there
//! is no memory for it to wait in, and another starts with the next delivery.

use std::sync::Arc;

use calve_core::alter::Alteration;
use calve_core::{Error, Result};
use calve_table::Table;

use super::is_job_table;
use super::lane::{Delivery, Lane, Outcome, table_memory};
use super::lane_source::LaneSource;
use crate::driver::{startup, tables};
use crate::input::Input;
use crate::job::Job;
use crate::sink::check_dead_letter_table;
use crate::{Capabilities, Event, Extent, JobSpec, RoutedSpec, SinkSpec, SourceSpec, lock};

/// The table property that holds the values which the table is for, as a JSON array.
const OWNER_PROPERTY: &str = "calve.routed-values";

/// The job of the table of `lane`, as a part of `parent`.
pub(super) fn new(parent: &Job, routed: &RoutedSpec, lane: &Arc<Lane>) -> (Job, Arc<LaneSource>) {
    let event_times = Arc::default();
    let on_changed = match &parent.spec.source {
        SourceSpec::Folder(folder) => folder.on_changed,
        _ => Default::default(),
    };
    let source = LaneSource::new(lane, &routed.tables.name, on_changed, Arc::clone(&event_times));
    let source = Arc::new(source);
    let (table, transform) = routed.table(&lane.name);
    let spec = JobSpec {
        source: SourceSpec::Custom(source.clone()),
        format: parent.spec.format.clone(),
        records: parent.spec.records.clone(),
        transform: transform.or_else(|| parent.spec.transform.clone()),
        sink: table.into(),
        name: parent.input.job_name.clone(),
        commit_every: parent.input.commit_interval,
        event_time: parent.spec.event_time.clone(),
        merge_sources: parent.spec.merge_sources,
    };
    let capabilities = Capabilities {
        extent: if parent.is_stream() { Extent::Unbounded } else { Extent::Bounded },
        size: (!parent.is_stream()).then_some(0),
        commits_start: true,
        winds_down: true,
        ..parent.input.capabilities
    };
    let input = Input {
        source: source.clone(),
        capabilities,
        commit_interval: spec.commit_every,
        context: parent.context().with_share(table_memory(parent.context())),
        ..Input::clone(&parent.input)
    };
    let (listener, name, shared) =
        (parent.listener.clone(), lane.name.clone(), lane.shared.clone());
    let listener = move |event: &Event<'_>| {
        if let Event::Committed(report) = event {
            lock(&shared.report).add(report);
        }
        listener(&Event::Table { name: &name, event });
    };
    let job = Job {
        spec,
        input: Arc::new(input),
        stop: parent.stop.clone(),
        listener: Arc::new(listener),
        metrics: lane.metrics.clone(),
        event_times,
        lane: Some(lane.clone()),
    };
    (job, source)
}

/// Loads the deliveries of `lane` until it is closed, or its table fails.
pub(super) async fn run(mut job: Job, source: Arc<LaneSource>, lane: Arc<Lane>) {
    while let Some(delivery) = lane.start_delivery().await {
        let result = Box::pin(run_once(&mut job, &source, &lane, delivery)).await;
        lane.leave();
        if let Err(error) = result {
            lane.drop_delivery();
            lane.shared.send(Outcome::Failed(error.at(format!("table {}", lane.name))));
            lane.shared.unready.send_replace(None);
            lane.end_turn();
            break;
        }
        lane.set_ready();
        lane.end_turn_unless_delivering();
    }
    lane.shared.send(Outcome::Ended(lane.index));
}

/// Runs the table's job from `delivery` on. If the table has changed under it, the delivery stays
/// in the lane for the next run.
async fn run_once(
    job: &mut Job,
    source: &LaneSource,
    lane: &Lane,
    delivery: Arc<Delivery>,
) -> Result<()> {
    let mut table = tables::load(job, job.spec.sink.table()).await?;
    if table.as_ref().is_some_and(|it| is_job_table(it) || check_dead_letter_table(it).is_ok()) {
        return Err(Error::bad_input("it holds the dead letters or the positions of another job")
            .with_advice("Keep such tables outside the names that records can give."));
    }
    let values = |route: u32| lane.shared.router.route(route).values.clone();
    let first = delivery.records.first_row_route.map(values);
    drop(delivery);
    let owner = match &mut table {
        None if first.is_none() => {
            // There is no row for these deletes to remove.
            lane.end_delivery(None, Default::default());
            return Ok(());
        }
        _ if job.spec.merge_sources => None,
        Some(table) => Box::pin(claim(table, first, job.is_stream())).await?,
        None => first,
    };
    if let SinkSpec::Table(spec) = &mut job.spec.sink {
        let properties = &mut spec.definition.properties;
        properties.remove(OWNER_PROPERTY);
        let new_owner = owner.as_ref().filter(|_| table.is_none());
        properties.extend(new_owner.map(|owner| (OWNER_PROPERTY.to_owned(), owner.to_string())));
    }
    source.set_owner(owner);
    let (uuid, commits) = (table.map(|table| table.metadata().uuid()), lane.commits());

    let error = match Box::pin(startup::run(job)).await {
        Ok(_) => {
            if !job.is_stream() && !job.can_replay() {
                lane.end_delivery(None, Default::default());
            }
            return Ok(());
        }
        Err(error) if job.can_replay() && !job.stop.is_cancelled() => error,
        Err(error) => return Err(error),
    };
    let now = tables::load(job, job.spec.sink.table()).await.map_err(|_| error.clone())?;
    match (uuid, now.map(|table| table.metadata().uuid())) {
        (None, None) if lane.commits() == commits => Err(error),
        (Some(before), Some(after)) if before == after => Err(error),
        // The next run finds out whether the records fit the table that has been created.
        (None, Some(_)) => Ok(()),
        _ => {
            lane.drop_delivery();
            lane.shared.send(Outcome::Regressed(lane.name.clone()));
            Ok(())
        }
    }
}

/// The values that `table` is for. A table that is for none becomes the table of `values`.
async fn claim(
    table: &mut Table,
    values: Option<Arc<str>>,
    is_patient: bool,
) -> Result<Option<Arc<str>>, Error> {
    let stored = table.metadata().properties().get(OWNER_PROPERTY).map(Arc::from);
    if let (None, Some(values)) = (&stored, &values) {
        if is_patient {
            table.set_patient();
            table.health().outlast_refusals();
        }
        let property = (OWNER_PROPERTY.to_owned(), values.to_string());
        table.alter(&[Alteration::SetProperties([property].into())]).await?;
    }
    Ok(stored.or(values))
}
