//! A deterministic simulation of one job, on the real driver.
//!
//! Several processes run the job at once, on partitions that overlap. They are killed, paused and
//! stopped, and their requests are lost or land late. An operator rolls the table back and changes
//! its schema. Then all is calm, one process reads what is left, and the tables must equal a model
//! of the source.
//!
//! `CALVE_SEED=7 cargo test --workspace --test ingest simulation::each` replays one run and prints
//! its trace. `CALVE_SEEDS` sets the number of runs.

mod actors;
mod log;
mod world;

use actors::{operator, run_job, worker};
use calve_core::Result;
use calve_simulator::{Hazards, Trace, check_seeds};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryStreamExt};
use world::{Scenario, World};

const DEFAULT_SEEDS: u64 = 200;
const WORKERS: usize = 3;

/// Each of these must happen in some run, or the runs prove less than they claim.
const EVENTS: [&str; 17] = [
    "commit",
    "complete",
    "crash",
    "dead letter",
    "delete",
    "evolution",
    "failure",
    "fence",
    "foreign column",
    "late request",
    "lost reply",
    "lost request",
    "pause",
    "request",
    "rollback",
    "stall",
    "stop",
];

/// Finishes the job with nothing going wrong, and checks the tables.
fn settle(world: &World) -> Result<()> {
    let last = async |process| run_job(world, &process, true, &Default::default()).await;
    world.lake.run(last)?;
    world.lake.run(async |process| world.check(&process).await)
}

fn simulate(seed: u64, scenario: Scenario) -> (Result<()>, Trace) {
    let world = World::new(seed, scenario);
    let mut actors = FuturesUnordered::from_iter([operator(&world).boxed_local()]);
    actors.extend((0..WORKERS).map(|_| worker(&world).boxed_local()));
    let result = world.lake.clock.run(actors.try_collect()).and_then(|()| settle(&world));
    (result, world.lake.clock.take_trace())
}

#[test]
fn each_record_lands_exactly_once() {
    check_seeds(DEFAULT_SEEDS, &EVENTS, |seed| simulate(seed, Scenario::of(seed)));
}

#[test]
fn routed_records_land_once_in_their_own_tables() {
    check_seeds(DEFAULT_SEEDS / 2, &EVENTS, |seed| simulate(seed, Scenario::routed(seed)));
}

#[test]
fn a_source_that_repeats_a_record_is_caught() {
    let appends = (0..16).filter(|seed| !Scenario::of(*seed).upserts);
    for seed in appends.take(4) {
        let scenario = Scenario { repeats_records: true, ..Scenario::of(seed) };
        let error = simulate(seed, scenario).0.expect_err("the check has missed doubled rows");
        assert!(error.to_string().starts_with("the table has"), "{error}");
    }
}

#[test]
fn a_seed_replays_its_run() {
    let scenario = |seed| if seed < 4 { Scenario::of(seed) } else { Scenario::routed(seed) };
    let traces = || Vec::from_iter((0..6).map(|seed| simulate(seed, scenario(seed)).1));
    let first = traces();
    assert!(first == traces(), "a seed gave two different runs");
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]), "two seeds gave the same run");
}

#[test]
fn a_crash_at_any_request_loses_and_doubles_nothing() {
    crash_at_requests(Scenario::of(1), 1);
}

/// Such a job makes many times the requests, most of which only look for a newer version.
#[test]
fn a_crash_throughout_a_routed_job_loses_and_doubles_nothing() {
    crash_at_requests(Scenario::routed(1), 11);
}

fn crash_at_requests(scenario: Scenario, stride: usize) {
    for step in (0..).step_by(stride) {
        let world = World::new(1, scenario);
        world.publish_all();
        let hazards = Hazards { crash_after: Some(step), ..Hazards::default() };
        let job = async |process| run_job(&world, &process, true, &Default::default()).await;
        let first = world.lake.clock.run(world.lake.spawn(hazards, job));
        settle(&world).unwrap_or_else(|error| panic!("step {step}: {error}"));
        if let Some(result) = first {
            assert!(step > 30, "a run cannot take only {step} requests");
            return result.unwrap();
        }
    }
}
