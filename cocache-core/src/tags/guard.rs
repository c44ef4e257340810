use std::fmt;

use cocache_api::{Error, WriteOutcome};

use super::Tags;
use crate::{
    transaction::Commit,
    write::{Ending, Fence},
};

/// Keeps every entry with certain tags uncached while a transaction runs. See
/// [`Tags::begin_write`].
///
/// Dropping it is safe, and is right when the fate of the commit is unknown: the tags stay fenced
/// until `fence_ttl` has passed, and are then evicted at doubling intervals.
#[must_use = "call `finish` after the commit, or the tags stay fenced until `fence_ttl`"]
pub struct TagGuard {
    fence: Fence<String>,
    /// Keeps the tags open, and is dropped after the fence.
    _tags: Tags,
}

impl TagGuard {
    pub(super) fn new(fence: Fence<String>, tags: Tags) -> Self {
        Self { fence, _tags: tags }
    }

    /// Ends the write, once the transaction is known to have committed or rolled back.
    pub async fn finish(self) -> WriteOutcome {
        self.end(Commit::Settled.into()).await
    }

    pub(crate) async fn end(self, ending: Ending<String>) -> WriteOutcome {
        self.fence.end(ending).await
    }
}

impl fmt::Debug for TagGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TagGuard").finish_non_exhaustive()
    }
}

/// Why [`Tags::update`] failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum UpdateError<E> {
    /// The write failed. Since it may have committed regardless, its tags stay fenced for `fence_ttl`.
    Write(E),
    /// A tag is too long, and the write was not started.
    Tags(Error),
}

impl<E: From<Error>> UpdateError<E> {
    /// Makes either case the write's own error type, as [`LoadError::flatten`](crate::LoadError::flatten) does.
    pub fn flatten(self) -> E {
        match self {
            Self::Write(error) => error,
            Self::Tags(error) => error.into(),
        }
    }
}

impl<E: fmt::Display> fmt::Display for UpdateError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(error) => error.fmt(f),
            Self::Tags(error) => error.fmt(f),
        }
    }
}

impl<E: std::error::Error> std::error::Error for UpdateError<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Write(error) => error.source(),
            Self::Tags(error) => error.source(),
        }
    }
}
