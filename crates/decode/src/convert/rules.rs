//! All that decides how a text becomes a value, apart from the type of its column.

use std::sync::Arc;

use crate::Options;
use crate::chunk::{Chunk, Layout};
use crate::notes::Notes;
use crate::survey::Survey;

/// The user's options, and what is known of the input at hand.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub options: Arc<Options>,
    /// Whether the types are a guess that the caller can still revise. A value must then be one
    /// from which its type is inferred.
    pub is_inferred: bool,
    /// Whether `1.500` may be fifteen hundred, as it is where CSV is saved with semicolons.
    pub points_may_group: bool,
    pub survey: Option<Arc<Survey>>,
    pub notes: Arc<Notes>,
}

impl Rules {
    pub fn new(options: &Options) -> Self {
        Self {
            options: Arc::new(options.clone()),
            is_inferred: false,
            points_may_group: false,
            survey: None,
            notes: Arc::default(),
        }
    }

    /// These rules, for the records of `chunk`.
    pub fn for_chunk(&self, chunk: &Chunk) -> Self {
        let points_may_group =
            matches!(&*chunk.layout, Layout::Csv(csv) if csv.dialect.marks.delimiter == b';');
        Self { points_may_group, survey: chunk.survey.clone(), ..self.clone() }
    }
}
