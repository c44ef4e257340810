use std::fmt;

use cocache_api::Error;

/// Why [`Tags::update`](super::Tags::update) or [`try_update`](crate::CoherentCache::try_update) failed.
#[derive(Clone, Debug)]
pub enum UpdateError<E> {
    /// The write failed. Since it may have committed regardless, its keys or tags stay fenced for `fence_ttl`.
    Write(E),
    /// The cache refused, and the write was not started. Its kind is [`Unfenced`](crate::ErrorKind::Unfenced)
    /// if a required fence could not be put up.
    Cache(Error),
}

impl<E: From<Error>> UpdateError<E> {
    /// Makes each case the write's own error type, as [`LoadError::flatten`](crate::LoadError::flatten) does.
    pub fn flatten(self) -> E {
        match self {
            Self::Write(error) => error,
            Self::Cache(error) => error.into(),
        }
    }
}

impl<E: fmt::Display> fmt::Display for UpdateError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(error) => error.fmt(f),
            Self::Cache(error) => error.fmt(f),
        }
    }
}

impl<E: std::error::Error> std::error::Error for UpdateError<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Write(error) => error.source(),
            Self::Cache(error) => error.source(),
        }
    }
}
