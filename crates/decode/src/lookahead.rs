//! Reads ahead in an input to resolve its ambiguous values, such as `03/04/2026` and `1.500`.
//!
//! The first chunk with evidence resolves an ambiguity for the whole input. The result therefore
//! depends on the input alone, and not on the table, the other inputs of the run, or the order of
//! the threads. Nothing is read until a decoder asks, so an input with no ambiguous value pays
//! nothing.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use calve_core::{Error, ErrorKind, Result};
use foldhash::HashMap;

use crate::convert::{DayOrder, Evidence, Rules};
use crate::{Chunk, DecimalSeparator, Inference};

/// The chunks of an input, from its start.
pub(crate) type Chunks = Box<dyn Iterator<Item = Result<Chunk>> + Send>;

pub(crate) struct Lookahead {
    rules: Rules,
    /// The order of day and month. It is needed for every date, so it is kept outside the lock.
    day_order: OnceLock<Option<DayOrder>>,
    progress: Mutex<Progress>,
}

struct Progress {
    unread: Chunks,
    /// Why the input could not be read again.
    failure: Option<Error>,
    /// The evidence from all columns of the first chunk that showed an order of day and month.
    dates: Evidence,
    /// For each column, the evidence from the first chunk that showed what a point means.
    points: HashMap<String, Evidence>,
    /// For each column, the evidence from the first chunk that showed what a comma means.
    commas: HashMap<String, Evidence>,
}

impl std::fmt::Debug for Lookahead {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lookahead").finish_non_exhaustive()
    }
}

impl Lookahead {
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

    /// Returns the order of day and month in the input's dates, such as `03/04/2026`.
    pub fn day_order(&self) -> Option<DayOrder> {
        *self.day_order.get_or_init(|| {
            self.read_until(|progress| Some(progress.dates).filter(|dates| dates.shows_order()))?
                .day_order()
        })
    }

    /// Whether [`day_order`](Self::day_order) can return without reading more input.
    pub fn knows_day_order(&self) -> bool {
        self.day_order.get().is_some()
    }

    /// Returns the decimal separator with which to read `1.500` in `column`.
    pub fn separator_for_point(&self, column: &str) -> Option<DecimalSeparator> {
        self.read_until(|progress| progress.points.get(column).copied())?.separator_for_point()
    }

    /// Returns the decimal separator with which to read `1,500` in `column`.
    pub fn separator_for_comma(&self, column: &str) -> Option<DecimalSeparator> {
        self.read_until(|progress| progress.commas.get(column).copied())?.separator_for_comma()
    }

    /// Returns the error that stopped the lookahead early, for which no record is to blame.
    pub fn failure(&self) -> Option<Error> {
        self.progress().failure.clone()
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads chunks until `answer` returns evidence, or the input ends.
    fn read_until(&self, answer: impl Fn(&Progress) -> Option<Evidence>) -> Option<Evidence> {
        let mut progress = self.progress();
        while answer(&progress).is_none() {
            match progress.unread.next()? {
                Ok(chunk) => progress.observe(&chunk, &self.rules),
                Err(error) => {
                    // The main pass reports bad input when it reaches that point.
                    progress.failure = Some(error).filter(|e| e.kind() != ErrorKind::BadInput);
                    progress.unread = Box::new(std::iter::empty());
                }
            }
        }
        answer(&progress)
    }
}

impl Progress {
    fn observe(&mut self, chunk: &Chunk, rules: &Rules) {
        let Ok(inference) = Inference::from_valid_records(chunk, &rules.options) else { return };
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
