//! Text for a user that mentions remedies without spelling them.

use std::fmt;
use std::ops::Range;

use super::{Remedy, Setting};

/// Joins texts, [`Setting`]s, [`Remedy`]s and other messages into one [`Message`].
///
/// ```
/// use calve_core::{Remedy, Setting, message};
///
/// let advice = message!["Pass ", Setting::Null.to("n/a"), " if it means null."];
/// let spelling = |remedy: &Remedy| match remedy {
///     Remedy::Set(Setting::Null, Some(text)) => Some(format!("NULL AS '{text}'")),
///     _ => None,
/// };
/// assert_eq!(advice.spell(spelling), "Pass NULL AS 'n/a' if it means null.");
/// ```
#[macro_export]
macro_rules! message {
    ($($part:expr),+ $(,)?) => {
        $crate::Message::default()$(.and($part))+
    };
}

/// Text that may mention [`Remedy`]s, which a front end replaces by its own flags or options.
///
/// It has no `Display`, so that the remedies cannot be lost in a `format!` by accident.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    text: String,
    /// Each remedy, and where `text` has it in the words of the Rust API.
    remedies: Vec<(Range<usize>, Remedy)>,
}

impl Message {
    /// This message, followed by `more`.
    #[must_use]
    pub fn and(mut self, more: impl Into<Self>) -> Self {
        let (more, start) = (more.into(), self.text.len());
        let shift =
            |(span, remedy): (Range<usize>, _)| (start + span.start..start + span.end, remedy);
        self.remedies.extend(more.remedies.into_iter().map(shift));
        self.text.push_str(&more.text);
        self
    }

    /// The text, with each remedy in the words of the Rust API.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The remedies that the text mentions, in order.
    pub fn remedies(&self) -> impl Iterator<Item = &Remedy> {
        self.remedies.iter().map(|(_, remedy)| remedy)
    }

    /// The text, with each remedy as `spelling` gives it. Where `spelling` gives nothing, the words
    /// of the Rust API stay.
    pub fn spell(&self, spelling: impl Fn(&Remedy) -> Option<String>) -> String {
        let mut text = self.text.clone();
        for (span, remedy) in self.remedies.iter().rev() {
            if let Some(spelled) = spelling(remedy) {
                text.replace_range(span.clone(), &spelled);
            }
        }
        text
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self { text, remedies: Vec::new() }
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<fmt::Arguments<'_>> for Message {
    fn from(text: fmt::Arguments<'_>) -> Self {
        text.to_string().into()
    }
}

impl From<Remedy> for Message {
    fn from(remedy: Remedy) -> Self {
        let text = remedy.to_string();
        Self { remedies: vec![(0..text.len(), remedy)], text }
    }
}

impl From<Setting> for Message {
    fn from(setting: Setting) -> Self {
        Remedy::from(setting).into()
    }
}
