use std::{fmt, sync::Arc};

use crate::Error;

/// One update for the end of a stream.
#[derive(Debug)]
#[non_exhaustive]
pub struct Append<V> {
    /// The update, with its key.
    pub update: Arc<V>,
    /// The version of its type.
    pub version: u32,
    /// For a shared counter: its key's text, and what to add in the same atomic step.
    pub increment: Option<(Arc<str>, i64)>,
}

impl<V> Append<V> {
    /// One that changes no counter.
    pub fn new(update: Arc<V>, version: u32) -> Self {
        Self { update, version, increment: None }
    }

    /// One that also adds `amount` to the counter `key`.
    #[must_use]
    pub fn adding(self, key: Arc<str>, amount: i64) -> Self {
        Self { increment: Some((key, amount)), ..self }
    }
}

impl<V> Clone for Append<V> {
    fn clone(&self) -> Self {
        Self {
            update: Arc::clone(&self.update),
            version: self.version,
            increment: self.increment.clone(),
        }
    }
}

/// What an append has to respect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AppendLimits {
    /// The stream takes no entry while it has this many.
    pub length: u64,
    /// Nor while its entries and dead letters take this many bytes.
    pub bytes: u64,
    /// How many replicas have to have the entries before the append counts as done.
    pub replicas: u32,
}

impl AppendLimits {
    /// See the fields.
    pub fn new(length: u64, bytes: u64, replicas: u32) -> Self {
        Self { length, bytes, replicas }
    }
}

/// What became of one [`Append`]. Only the first two have changed anything.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Appended {
    /// It is in the stream.
    Stored,
    /// It is in the stream, and its counter has this total now.
    Counted(i64),
    /// The stream is at one of its limits.
    Full,
    /// Its counter has to be started first.
    Cold,
    /// Its counter would overflow.
    Overflow,
    /// It is too large, or cannot be encoded.
    Invalid(Error),
}

/// Why an update is not known to be in the journal.
#[derive(Clone, Debug)]
pub struct PutError {
    error: Error,
    in_doubt: bool,
}

impl PutError {
    /// For an update that is certain not to be in the journal.
    pub fn not_applied(error: Error) -> Self {
        Self { error, in_doubt: false }
    }

    /// For one whose request was sent, and not answered as it should be.
    pub fn in_doubt(error: Error) -> Self {
        Self { error, in_doubt: true }
    }

    /// If not, it is safe to try again. If so, another try could count twice.
    pub fn may_have_been_applied(&self) -> bool {
        self.in_doubt
    }

    /// What went wrong.
    pub fn cause(&self) -> &Error {
        &self.error
    }
}

impl fmt::Display for PutError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fate = if self.in_doubt { "may or may not have been" } else { "was not" };
        write!(f, "the update {fate} applied: {}", self.error)
    }
}

impl std::error::Error for PutError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}
