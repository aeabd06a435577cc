//! A decoder's notes for the user. Each note is reported once, whichever thread adds it.

use std::sync::{Mutex, PoisonError, RwLock};

use calve_core::Message;
use foldhash::HashSet;

#[derive(Debug, Default)]
pub(crate) struct Notes {
    topics: RwLock<HashSet<String>>,
    pending: Mutex<Vec<Message>>,
}

impl Notes {
    /// Adds a note, unless a note on `topic` has been added before.
    pub fn add(&self, topic: &str, note: impl FnOnce() -> Message) {
        let is_known = self.topics.read().unwrap_or_else(PoisonError::into_inner).contains(topic);
        if !is_known
            && self.topics.write().unwrap_or_else(PoisonError::into_inner).insert(topic.to_owned())
        {
            self.pending.lock().unwrap_or_else(PoisonError::into_inner).push(note());
        }
    }

    pub fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.pending.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
