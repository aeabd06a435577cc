//! Random histories of every kind of change, compared with a plain list at every snapshot.
//!
//! Writes and compactions may be begun, overtaken by other steps, and committed later.
//! `CALVE_SEED=7 cargo test --workspace --test table history::every` replays one history.

mod check;
mod plain;
mod run;

use std::panic::{AssertUnwindSafe, catch_unwind};

use calve_simulator::{Trace, check_seeds};
use futures::executor::block_on;
use run::Run;

const DEFAULT_SEEDS: u64 = 300;
const STEPS: usize = 30;

/// Each of these events must happen in some history, or the histories prove less than they claim.
const EVENTS: [&str; 17] = [
    "alter",
    "append",
    "changes",
    "compact",
    "conflict",
    "expire",
    "fold",
    "late rewrite",
    "late write",
    "maintain",
    "overwrite",
    "overwrite partitions",
    "plan",
    "rekey",
    "repartition",
    "switch deletes",
    "upgrade",
];

/// Runs one history. A failure lists the steps that led to it.
fn live(seed: u64) -> (Result<(), String>, Trace) {
    let mut run = block_on(Run::new(seed));
    let steps = async {
        for _ in 0..STEPS {
            run.step().await;
        }
        run.check_all().await;
    };
    let result = catch_unwind(AssertUnwindSafe(|| block_on(steps))).map_err(|_| {
        String::from_iter(run.log.iter().map(|(what, detail)| format!("\n  {what} {detail}")))
    });
    let events = (0..).zip(&run.log).filter(|(_, (what, _))| EVENTS.contains(what));
    (result, events.map(|(step, (what, detail))| (step, *what, detail.clone())).collect())
}

#[test]
fn every_snapshot_has_the_rows_of_the_model() {
    check_seeds(DEFAULT_SEEDS, &EVENTS, live);
}
