//! What one input shows of its own values that have two readings, such as `03/04/2026` and `1.500`.
//!
//! The first chunk that answers a question settles it for the whole input. An answer so depends on
//! the input alone, and not on the table, the other inputs of the run, or the order of the threads.
//! Nothing is read until a decoder asks, so an input with no such value pays nothing.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use calve_core::{Error, ErrorKind, Result};
use foldhash::HashMap;

use crate::convert::{DayOrder, Evidence, Rules};
use crate::{Chunk, DecimalSeparator, Inference};

/// The chunks of an input, from its start.
pub(crate) type Chunks = Box<dyn Iterator<Item = Result<Chunk>> + Send>;

pub(crate) struct Survey {
    rules: Rules,
    /// The answer on dates, which is asked for each value and so is kept outside the lock.
    day_order: OnceLock<Option<DayOrder>>,
    progress: Mutex<Progress>,
}

struct Progress {
    unread: Chunks,
    /// Why the input could not be read again.
    failure: Option<Error>,
    /// What the first chunk to show an order of day and month showed, in all its columns.
    dates: Evidence,
    /// For each column, what the first chunk to show the meaning of a point showed.
    points: HashMap<String, Evidence>,
    /// The same for the meaning of a comma.
    commas: HashMap<String, Evidence>,
}

impl std::fmt::Debug for Survey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Survey").finish_non_exhaustive()
    }
}

impl Survey {
    pub fn new(chunks: Chunks, rules: &Rules) -> Self {
        let progress = Progress {
            unread: Box::new(chunks.fuse()),
            failure: None,
            dates: Evidence::default(),
            points: HashMap::default(),
            commas: HashMap::default(),
        };
        Self { rules: rules.clone(), day_order: OnceLock::new(), progress: Mutex::new(progress) }
    }

    /// How the input writes `03/04/2026`.
    pub fn day_order(&self) -> Option<DayOrder> {
        *self.day_order.get_or_init(|| {
            self.find(|progress| Some(progress.dates).filter(|dates| dates.shows_order()))?
                .day_order()
        })
    }

    /// Whether [`day_order`](Self::day_order) can answer with no more reading.
    pub fn knows_day_order(&self) -> bool {
        self.day_order.get().is_some()
    }

    /// The decimal separator by which to read `1.500` in `column`.
    pub fn separator_for_point(&self, column: &str) -> Option<DecimalSeparator> {
        self.find(|progress| progress.points.get(column).copied())?.separator_for_point()
    }

    /// The decimal separator by which to read `1,500` in `column`.
    pub fn separator_for_comma(&self, column: &str) -> Option<DecimalSeparator> {
        self.find(|progress| progress.commas.get(column).copied())?.separator_for_comma()
    }

    /// The outage that left a question unanswered, for which no record is to blame.
    pub fn failure(&self) -> Option<Error> {
        self.progress().failure.clone()
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads on until there is an `answer`, or the input ends.
    fn find(&self, answer: impl Fn(&Progress) -> Option<Evidence>) -> Option<Evidence> {
        let mut progress = self.progress();
        while answer(&progress).is_none() {
            match progress.unread.next()? {
                Ok(chunk) => progress.take_in(&chunk, &self.rules),
                Err(error) => {
                    // Bad input is reported by the first reading, when that gets so far.
                    progress.failure = Some(error).filter(|e| e.kind() != ErrorKind::BadInput);
                    progress.unread = Box::new(std::iter::empty());
                }
            }
        }
        answer(&progress)
    }
}

impl Progress {
    fn take_in(&mut self, chunk: &Chunk, rules: &Rules) {
        let Ok(inference) = Inference::of_good_records(chunk, &rules.options) else { return };
        if !self.dates.shows_order() {
            self.dates = inference.evidence();
        }
        for (name, evidence) in inference.evidence_by_column() {
            if evidence.shows_point() {
                self.points.entry(name.to_owned()).or_insert(evidence);
            }
            if evidence.shows_comma() {
                self.commas.entry(name.to_owned()).or_insert(evidence);
            }
        }
    }
}
