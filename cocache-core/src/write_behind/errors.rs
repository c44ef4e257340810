use std::fmt;

use cocache_api::Error;

/// An update that the queue did not take.
pub struct Rejected<U> {
    cause: Error,
    update: U,
}

impl<U> Rejected<U> {
    pub(super) fn new(cause: Error, update: U) -> Self {
        Self { cause, update }
    }

    /// Why it was not taken.
    pub fn cause(&self) -> &Error {
        &self.cause
    }

    /// The update.
    pub fn into_update(self) -> U {
        self.update
    }
}

impl<U> fmt::Display for Rejected<U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the update was not queued: {}", self.cause)
    }
}

impl<U> fmt::Debug for Rejected<U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected").field("cause", &self.cause).finish_non_exhaustive()
    }
}

impl<U> std::error::Error for Rejected<U> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}

/// Updates that the sink did not confirm. They are no longer in the queue.
pub struct Unwritten<K, U> {
    cause: Error,
    updates: Vec<(K, U)>,
}

impl<K, U> Unwritten<K, U> {
    pub(super) fn new(cause: Error, updates: Vec<(K, U)>) -> Self {
        Self { cause, updates }
    }

    /// For a flush whose updates were handed back to another.
    pub(super) fn taken(cause: Error) -> Self {
        Self::new(cause, Vec::new())
    }

    /// The sink's last failure.
    pub fn cause(&self) -> &Error {
        &self.cause
    }

    /// The updates, merged by key.
    pub fn updates(&self) -> &[(K, U)] {
        &self.updates
    }

    /// The updates, merged by key.
    pub fn into_updates(self) -> Vec<(K, U)> {
        self.updates
    }
}

impl<K, U> fmt::Display for Unwritten<K, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.updates.len() {
            0 => write!(f, "updates were not written, and another flush has them: {}", self.cause),
            count => write!(f, "{count} update(s) were not written: {}", self.cause),
        }
    }
}

impl<K, U> fmt::Debug for Unwritten<K, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unwritten")
            .field("cause", &self.cause)
            .field("updates", &self.updates.len())
            .finish()
    }
}

impl<K, U> std::error::Error for Unwritten<K, U> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}
