//! A deterministic simulation of one job, over the real commit, resume and follow code.
//!
//! Writers share the partitions of a model source. They crash, their requests are lost or land
//! late, the group rebalances, other processes compact and expire, and another engine commits,
//! expires and rolls back. Then all is calm, one writer reads what is left, and each record must be
//! where it belongs exactly once. In some runs the job upserts or overwrites.
//!
//! `CALVE_SEED=7 cargo test --workspace --test table simulation::each` replays one run, and prints
//! its trace. `CALVE_SEEDS` sets the number of runs.

mod actors;
mod growth;
mod rivals;
mod stream;
mod world;

use actors::{Reader, group, keeper, other_engine, sole_writer, writer};
use calve_core::Result;
use calve_simulator::{Hazards, Trace, check_seeds};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryStreamExt};
use world::{Mode, WRITERS, World, expect};

const DEFAULT_SEEDS: u64 = 1000;

/// Each of these must happen in some run, or the runs prove less than they claim.
const EVENTS: [&str; 20] = [
    "buried rollback",
    "commit",
    "compaction",
    "crash",
    "expiry",
    "fence",
    "delete conversion",
    "foreign commit",
    "foreign expiry",
    "gap",
    "increment",
    "late request",
    "lost reply",
    "lost request",
    "rebalance",
    "request",
    "rollback",
    "stall",
    "unclear positions",
    "maintenance",
];

/// Finishes the job with nothing going wrong, and checks the tables and the follower.
fn settle(world: &World, mut reader: Reader) -> Result<()> {
    world.clock.run(async {
        sole_writer(world, Hazards::default()).await.unwrap()?;
        world.check().await?;
        if world.mode != Mode::Append {
            return Ok(());
        }
        reader.catch_up(world, Hazards::default()).await?;
        expect("the follower", &reader.rows, &world.good())
    })
}

fn simulate(seed: u64, has_fence: bool) -> (Result<()>, Trace) {
    let mode = match seed % 8 {
        4 | 5 if has_fence => Mode::Upsert,
        6 if has_fence => Mode::Overwrite,
        7 if has_fence => Mode::OverwritePartitions,
        _ => Mode::Append,
    };
    let properties = Vec::from_iter(seed.is_multiple_of(3).then_some(crate::keyed::EQUALITY));
    let world = World { has_fence, ..World::in_mode(seed, mode, &properties) };
    let mut reader = Reader::default();
    let mut actors = FuturesUnordered::from_iter([
        group(&world).boxed_local(),
        other_engine(&world).boxed_local(),
        keeper(&world).boxed_local(),
        keeper(&world).boxed_local(),
    ]);
    actors.extend((mode == Mode::Append).then_some(reader.follow(&world).boxed_local()));
    actors.extend((0..WRITERS).map(|member| writer(&world, member).boxed_local()));
    let result = world.clock.run(actors.try_collect()).and_then(|()| settle(&world, reader));
    (result, world.clock.take_trace())
}

#[test]
fn each_record_lands_exactly_once() {
    check_seeds(DEFAULT_SEEDS, &EVENTS, |seed| simulate(seed, true));
}

#[test]
fn without_the_fence_records_are_doubled() {
    let doubles = |seed: &u64| {
        let (result, _) = simulate(*seed, false);
        result.is_err_and(|error| error.to_string().starts_with("the table has doubled records"))
    };
    let count = (0..20).filter(doubles).count();
    assert!(count >= 5, "only {count} of 20 runs doubled a record");
}

#[test]
fn a_seed_replays_its_run() {
    let traces = || Vec::from_iter((0..5).map(|seed| simulate(seed, true).1));
    let first = traces();
    assert!(first == traces(), "a seed gave two different runs");
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]), "two seeds gave the same run");
}

#[test]
fn a_crash_at_any_step_of_a_commit_loses_and_doubles_nothing() {
    for step in 0.. {
        let mut world = World::new(step as u64, &[]);
        world.bad.insert(world::record(0, 1));
        let hazards = Hazards { crash_after: Some(step), ..Hazards::default() };
        // The second writer starts at once, while the last request of the first may be in flight.
        let first = world.clock.run(async {
            let first = sole_writer(&world, hazards).await;
            sole_writer(&world, Hazards::default()).await.unwrap().unwrap();
            first
        });
        settle(&world, Reader::default()).unwrap_or_else(|error| panic!("step {step}: {error}"));
        if let Some(result) = first {
            assert!(step > 20, "two commits cannot take only {step} requests");
            return result.unwrap();
        }
    }
}
