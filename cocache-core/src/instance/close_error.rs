use std::{fmt, sync::Arc};

use futures_util::future::join_all;

use crate::key::StorageKey;

/// The evictions that caches could not deliver before they closed. Other instances may serve the old
/// values of those keys until they expire.
#[derive(Clone, Debug)]
pub struct CloseError {
    pub(super) cache_names: Vec<Arc<str>>,
    pub(super) keys: Vec<StorageKey>,
    pub(super) needs_clear: bool,
}

impl CloseError {
    /// The storage keys that were not evicted.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.keys.iter().map(|key| &**key)
    }

    /// Whether a clear was pending, so that any key may be stale.
    pub fn needs_clear(&self) -> bool {
        self.needs_clear
    }

    fn merge(mut self, other: Self) -> Self {
        self.cache_names.extend(other.cache_names);
        self.keys.extend(other.keys);
        Self { needs_clear: self.needs_clear || other.needs_clear, ..self }
    }
}

/// Closes caches side by side, so that together they take no longer than the slowest.
pub(crate) async fn close_all(
    closes: impl IntoIterator<Item = impl Future<Output = Result<(), CloseError>>>,
) -> Result<(), CloseError> {
    let errors = join_all(closes).await.into_iter().filter_map(Result::err);
    errors.reduce(CloseError::merge).map_or(Ok(()), Err)
}

impl fmt::Display for CloseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clear = if self.needs_clear { " and a clear" } else { "" };
        let names: Vec<_> = self.cache_names.iter().map(|name| format!("{name:?}")).collect();
        let (caches, names) = (if names.len() > 1 { "caches" } else { "cache" }, names.join(", "));
        write!(f, "{caches} {names} closed with {} eviction(s){clear} undelivered", self.keys.len())
    }
}

impl std::error::Error for CloseError {}
