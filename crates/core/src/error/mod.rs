//! The one error type of every Calve crate.
//!
//! An error says what failed, where, and what to do next. Callers branch on its [`ErrorKind`], its
//! places and its remedies, and never on its text.

mod message;
mod place;
mod remedy;

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

pub use message::Message;
pub use place::ErrorPlace;
pub use remedy::{Remedy, Setting};

/// The result of anything in Calve that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Another writer changed the table in a way that this change cannot follow.
    Conflict,
    /// The positions that a batch began at are no longer the table's.
    /// The source must resume from the table's positions.
    Fenced,
    /// A commit may or may not have landed. Its files are kept.
    UnknownOutcome,
    /// A record or a file given to load is not what it should be.
    BadInput,
    /// An argument, a setting or a table property is wrong.
    InvalidArgument,
    /// The table uses a feature that Calve lacks.
    Unsupported,
    /// A table, a snapshot or a file does not exist.
    NotFound,
    /// A file of the table is damaged.
    Corrupt,
    /// The store or the operating system failed.
    Io,
    /// The work was stopped from outside.
    Interrupted,
    /// A fault in Calve itself.
    Internal,
}

/// A failure, with its kind, its cause, its place, whether a retry can help, and what to do next.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: Message,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// Outermost first.
    places: Vec<ErrorPlace>,
    /// Each item stands alone, so that a front end can leave out what its users cannot do.
    advice: Vec<Message>,
    /// The text of all of `advice`.
    hint: String,
    retry_after: Option<Duration>,
    is_refusal: bool,
}

impl Error {
    /// Makes an error of `kind`.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self::described(kind, message.to_string())
    }

    /// Makes an error of `kind` whose message may mention settings.
    pub fn described(kind: ErrorKind, message: impl Into<Message>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            cause: None,
            places: Vec::new(),
            advice: Vec::new(),
            hint: String::new(),
            retry_after: None,
            is_refusal: false,
        }))
    }

    /// Makes an error of `kind` with the text of `cause`, which becomes its
    /// [source](std::error::Error::source).
    pub fn caused_by(
        kind: ErrorKind,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        let mut error = Self::new(kind, &cause);
        error.0.cause = Some(Arc::new(cause));
        error
    }

    /// Makes an [`ErrorKind::Io`] that keeps its `cause`.
    pub fn from_io(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::caused_by(ErrorKind::Io, cause)
    }

    /// Makes an [`ErrorKind::BadInput`].
    pub fn bad_input(message: impl Display) -> Self {
        Self::new(ErrorKind::BadInput, message)
    }

    /// Makes an [`ErrorKind::InvalidArgument`].
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// Makes an [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// Makes an [`ErrorKind::Corrupt`].
    pub fn corrupt(message: impl Display) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    /// Makes an [`ErrorKind::Io`].
    pub fn io(message: impl Display) -> Self {
        Self::new(ErrorKind::Io, message)
    }

    /// Makes an [`ErrorKind::Internal`].
    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Changes the kind, and keeps everything else.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Sets what the user should do next, in the place of any earlier advice.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Display) -> Self {
        self.0.advice.clear();
        self.with_advice(hint.to_string())
    }

    /// Adds a sentence on what the user should do next. It may mention remedies.
    #[must_use]
    pub fn with_advice(mut self, sentence: impl Into<Message>) -> Self {
        self.0.advice.push(sentence.into());
        self.0.hint = Vec::from_iter(self.0.advice.iter().map(Message::as_str)).join(" ");
        self
    }

    /// Marks a failure that is likely to pass, such as a refused connection or a rate limit.
    /// `retry_after` is the wait that the server asked for, if it named one.
    #[must_use]
    pub fn transient(mut self, retry_after: Option<Duration>) -> Self {
        // A server may name any wait, and callers add it to a clock.
        let longest = Duration::from_secs(u32::MAX.into());
        self.0.retry_after = Some(retry_after.unwrap_or_default().min(longest));
        self
    }

    /// Marks a failure that lasts until someone grants a right.
    #[must_use]
    pub fn refusal(mut self) -> Self {
        self.0.is_refusal = true;
        self
    }

    /// Whether a store or a catalog has denied the request.
    pub fn is_refusal(&self) -> bool {
        self.0.is_refusal
    }

    /// Puts the name of what failed, such as a file, in front of the message.
    #[must_use]
    pub fn at(self, name: impl Display) -> Self {
        self.located(ErrorPlace::Named(name.to_string()))
    }

    /// Puts `place` in front of the places that the error has so far.
    #[must_use]
    pub fn located(mut self, place: impl Into<ErrorPlace>) -> Self {
        self.0.places.insert(0, place.into());
        self
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Where the failure lies, from the outermost place to the innermost.
    pub fn places(&self) -> &[ErrorPlace] {
        &self.0.places
    }

    /// Whether the failure is likely to pass, so that the same call can be tried again.
    pub fn is_retryable(&self) -> bool {
        self.0.retry_after.is_some()
    }

    /// The least wait before another try, if the error [is retryable](Self::is_retryable).
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// What the user should do next, as whole sentences.
    pub fn hint(&self) -> Option<&str> {
        Some(self.0.hint.as_str()).filter(|hint| !hint.is_empty())
    }

    /// The settings and the operations that the [hint](Self::hint) suggests.
    pub fn remedies(&self) -> impl Iterator<Item = &Remedy> {
        self.0.advice.iter().flat_map(Message::remedies)
    }

    /// The places and the message, which are what `Display` prints.
    pub fn to_message(&self) -> Message {
        let (mut all, places) = (Message::default(), &self.0.places);
        for (index, place) in places.iter().enumerate() {
            let separator = match (place, places.get(index + 1)) {
                (ErrorPlace::Line { .. }, Some(ErrorPlace::Column(_))) => ", ",
                _ => ": ",
            };
            all = all.and(place.to_message()).and(separator);
        }
        all.and(self.0.message.clone())
    }

    /// Leaves out the advice that mentions `setting`, for a caller whose users cannot set it.
    #[must_use]
    pub fn without_advice_on(mut self, setting: Setting) -> Self {
        let is_other = |remedy: &Remedy| !matches!(remedy, Remedy::Set(s, _) if *s == setting);
        self.0.advice.retain(|sentence| sentence.remedies().all(is_other));
        self
    }

    /// This error in the words of a front end, which `spelling` gives. Advice is left out if it
    /// mentions a remedy that the front end lacks.
    #[must_use]
    pub fn spelled(&self, spelling: impl Fn(&Remedy) -> Option<String>) -> Self {
        let mut spelled = self.clone().with_hint("");
        spelled.0.advice.clear();
        spelled.0.message = self.0.message.spell(&spelling).into();
        for place in &mut spelled.0.places {
            if let ErrorPlace::Setting(_) = place {
                *place = ErrorPlace::Named(place.to_message().spell(&spelling));
            }
        }
        let is_possible = |sentence: &&Message| sentence.remedies().all(|r| spelling(r).is_some());
        let advice = self.0.advice.iter().filter(is_possible);
        advice.fold(spelled, |error, sentence| error.with_advice(sentence.spell(&spelling)))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_message().as_str())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.cause.as_deref()?)
    }
}

/// An `iceberg` error about something that the user asked for, without the crate's own prefix.
pub(crate) fn refused(error: iceberg::Error) -> Error {
    Error::invalid(error.message())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message;

    fn only_null(remedy: &Remedy) -> Option<String> {
        let Remedy::Set(Setting::Null, value) = remedy else { return None };
        Some(format!("NULL {}", value.as_deref().unwrap_or("?")))
    }

    #[test]
    fn places_are_printed_from_the_outermost() {
        let error = Error::bad_input("\"x\" is not an int")
            .located(ErrorPlace::Column("age".into()))
            .located(ErrorPlace::Line { input: "people.csv".into(), line: 3 })
            .at("job");
        assert_eq!(error.to_string(), r#"job: people.csv line 3, column "age": "x" is not an int"#);
        assert_eq!(error.places()[2], ErrorPlace::Column("age".into()));
    }

    #[test]
    fn a_front_end_spells_its_remedies_and_drops_advice_that_it_cannot_offer() {
        let error = Error::invalid("it is empty")
            .located(Setting::Null)
            .with_advice(message!["Pass ", Setting::Evolve, "."])
            .with_advice(message![
                "Pass ",
                Setting::Null.to("é"),
                " or ",
                Setting::Null.to("-"),
                "."
            ])
            .with_advice("Or fix the file.");
        assert_eq!(error.remedies().count(), 3);
        let spelled = error.spelled(only_null);
        assert_eq!(spelled.to_string(), "NULL ?: it is empty");
        assert_eq!(spelled.hint(), Some("Pass NULL é or NULL -. Or fix the file."));
        assert_eq!(Error::io("x").with_advice(Setting::Evolve).spelled(only_null).hint(), None);
    }

    #[test]
    fn the_cause_is_the_source() {
        let error = Error::from_io(std::io::Error::from(std::io::ErrorKind::StorageFull)).at("f");
        let cause = std::error::Error::source(&error).unwrap().downcast_ref::<std::io::Error>();
        assert_eq!(cause.unwrap().kind(), std::io::ErrorKind::StorageFull);
        assert!(!error.is_retryable() && error.transient(None).is_retryable());
    }
}
