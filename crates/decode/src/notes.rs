//! What a decoder has to tell the user, once each, from whichever thread meets it.

use std::sync::{Mutex, PoisonError, RwLock};

use calve_core::Message;
use foldhash::HashSet;

#[derive(Debug, Default)]
pub(crate) struct Notes {
    topics: RwLock<HashSet<String>>,
    untold: Mutex<Vec<Message>>,
}

impl Notes {
    /// Adds a note, unless there has been one on `topic`.
    pub fn add(&self, topic: &str, note: impl FnOnce() -> Message) {
        let is_known = self.topics.read().unwrap_or_else(PoisonError::into_inner).contains(topic);
        if !is_known
            && self.topics.write().unwrap_or_else(PoisonError::into_inner).insert(topic.to_owned())
        {
            self.untold.lock().unwrap_or_else(PoisonError::into_inner).push(note());
        }
    }

    pub fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.untold.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
