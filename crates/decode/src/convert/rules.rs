//! Everything that decides how a text becomes a value, apart from the type of its column.

use std::sync::Arc;

use crate::Options;
use crate::chunk::{Chunk, Layout};
use crate::lookahead::Lookahead;
use crate::notes::Notes;

/// The user's options, and what is known about the current input.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub options: Arc<Options>,
    /// Whether the types are a guess that the caller can still revise. A value is then accepted
    /// only if inference could have chosen its column's type from it.
    pub is_inferred: bool,
    /// Whether `1.500` may be fifteen hundred, as it is where CSV is saved with semicolons.
    pub points_may_group: bool,
    pub lookahead: Option<Arc<Lookahead>>,
    pub notes: Arc<Notes>,
}

impl Rules {
    pub fn new(options: &Options) -> Self {
        Self {
            options: Arc::new(options.clone()),
            is_inferred: false,
            points_may_group: false,
            lookahead: None,
            notes: Arc::default(),
        }
    }

    /// Returns these rules, adapted to the input of `chunk`.
    pub fn for_chunk(&self, chunk: &Chunk) -> Self {
        let points_may_group =
            matches!(&*chunk.layout, Layout::Csv(csv) if csv.dialect.chars.delimiter == b';');
        Self { points_may_group, lookahead: chunk.lookahead.clone(), ..self.clone() }
    }
}
