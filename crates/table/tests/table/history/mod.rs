//! Random histories of every kind of change, compared with a plain list at every snapshot.
//!
//! Writes and compactions may be begun, overtaken by other steps, and committed later.
//! `CALVE_SEED=7 cargo test --workspace --test table history::every` replays one history.

mod check;
mod plain;
mod run;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::executor::block_on;
use run::Run;

const SEEDS: u64 = 300;
const STEPS: usize = 30;

/// Each of these events must happen in some history, or the histories prove less than they claim.
const EVENTS: [&str; 16] = [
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
    "upgrade",
];

/// The kinds of event that happened, or the steps that led to a failure.
fn live(seed: u64) -> Result<BTreeSet<&'static str>, String> {
    let mut run = block_on(Run::new(seed));
    let steps = async {
        for _ in 0..STEPS {
            run.step().await;
        }
        run.check_all().await;
    };
    match catch_unwind(AssertUnwindSafe(|| block_on(steps))) {
        Ok(()) => {
            Ok(run.log.iter().map(|(what, _)| *what).filter(|w| EVENTS.contains(w)).collect())
        }
        Err(_) => {
            let lines = run.log.iter().map(|(what, detail)| format!("\n  {what} {detail}"));
            Err(format!("CALVE_SEED={seed}{}", String::from_iter(lines)))
        }
    }
}

#[test]
fn every_snapshot_has_the_rows_of_the_model() {
    let fail = |steps| panic!("{steps}");
    if let Ok(seed) = std::env::var("CALVE_SEED") {
        return drop(live(seed.parse().unwrap()).unwrap_or_else(fail));
    }
    let events = BTreeSet::from_iter((0..SEEDS).flat_map(|seed| live(seed).unwrap_or_else(fail)));
    assert_eq!(events, EVENTS.into());
}
