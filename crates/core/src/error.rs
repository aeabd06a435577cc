//! The one error type of every Calve crate.
//!
//! An error says what failed and where. Its hint says what to do next. Callers branch on
//! [`ErrorKind`], never on the text.

use std::fmt::Display;
use std::time::Duration;

/// The result of anything in Calve that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Another writer changed the table in a way that this change cannot follow.
    Conflict,
    /// The positions that a batch began at are no longer the table's. Read on from the table's.
    Fenced,
    /// A commit may or may not have landed. Its files are kept.
    UnknownOutcome,
    /// A record or a file given to load is not what it should be.
    BadInput,
    /// An argument, a flag or a table property is wrong.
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

/// A failure, with its kind, its place and what to do next.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<Box<str>>,
    /// For a failure that is likely to pass, the least wait before another try, in seconds.
    retry_after: Option<u32>,
}

impl Error {
    /// Makes an error of `kind`.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), hint: None, retry_after: None }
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

    /// Sets what the user should do next.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Display) -> Self {
        self.hint = Some(hint.to_string().into());
        self
    }

    /// Marks a failure that is likely to pass, such as a refused connection or a rate limit.
    /// `retry_after` is the wait that the server asked for, if it named one.
    #[must_use]
    #[doc(hidden)]
    pub fn transient(mut self, retry_after: Option<Duration>) -> Self {
        let seconds = retry_after.map_or(0, |wait| wait.as_secs());
        self.retry_after = Some(u32::try_from(seconds).unwrap_or(u32::MAX));
        self
    }

    /// The least wait before another try, if the failure is likely to pass.
    #[doc(hidden)]
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after.map(|seconds| Duration::from_secs(seconds.into()))
    }

    /// Puts the place of the failure, such as a file's name, in front of the message.
    #[must_use]
    pub fn at(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the user should do next, as whole sentences.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }
}

/// An `iceberg` error about something that the user asked for, without the crate's own prefix.
pub(crate) fn refused(error: iceberg::Error) -> Error {
    Error::invalid(error.message())
}
