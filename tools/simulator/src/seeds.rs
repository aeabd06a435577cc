//! Runs a simulation on many seeds.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::panic::{RefUnwindSafe, catch_unwind};

use crate::Trace;

/// Runs `simulate` on `default_seeds` seeds, or on as many as `CALVE_SEEDS` says. With `CALVE_SEED`,
/// it runs only that seed and prints the trace.
///
/// # Panics
///
/// If a run fails, or if the kinds of event in all the runs together are not exactly `events`.
/// Fewer seeds than the default may miss a rare event, so their events are not checked.
pub fn check_seeds<E: Display>(
    default_seeds: u64,
    events: &[&str],
    simulate: impl Fn(u64) -> (Result<(), E>, Trace) + Sync + RefUnwindSafe,
) {
    let variable = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    if let Some(seed) = variable("CALVE_SEED") {
        let (result, trace) = simulate(seed);
        trace.iter().for_each(|(at_ms, what, detail)| println!("{at_ms} {what} {detail}"));
        return result.unwrap_or_else(|error| panic!("{error}"));
    }
    let run = |seed| {
        let (failure, trace) = match catch_unwind(|| simulate(seed)) {
            Ok((result, trace)) => (result.err().map(|error| error.to_string()), trace),
            Err(_) => (Some("the run panicked".to_owned()), Trace::new()),
        };
        let happened = BTreeSet::from_iter(trace.iter().map(|(_, what, _)| *what));
        (failure.map(|failure| format!("CALVE_SEED={seed}: {failure}\n")), happened)
    };
    let seeds = variable("CALVE_SEEDS").unwrap_or(default_seeds);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let share = |first| Vec::from_iter((first..seeds).step_by(threads).map(run));
    let (failures, happened): (Vec<_>, Vec<_>) = std::thread::scope(|scope| {
        let shares = Vec::from_iter((0..threads as u64).map(|it| scope.spawn(move || share(it))));
        shares.into_iter().flat_map(|share| share.join().expect("panics are caught")).unzip()
    });
    assert_eq!(String::from_iter(failures.into_iter().flatten()), "");
    if seeds >= default_seeds {
        let happened = BTreeSet::from_iter(happened.into_iter().flatten());
        assert_eq!(happened, BTreeSet::from_iter(events.iter().copied()));
    }
}
