use std::{fmt, sync::Arc};

use cocache_api::Error;
use futures_util::future::join_all;

use crate::key::StorageKey;

/// The evictions that caches could not deliver before they closed. Other instances may serve the old
/// values of those keys until they expire.
///
/// From a registry, it also has the failures of the journals, queues and followers that it has closed.
#[derive(Clone, Debug)]
pub struct CloseError {
    pub(super) cache_names: Vec<Arc<str>>,
    pub(super) keys: Vec<StorageKey>,
    pub(super) needs_clear: bool,
    pub(super) failures: Vec<Error>,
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

    /// Why journals, write-behind queues or followers could not finish their work.
    pub fn failures(&self) -> &[Error] {
        &self.failures
    }

    /// The `result` of closing the caches, after these `failures`.
    pub(crate) fn after(failures: Vec<Error>, result: Result<(), Self>) -> Result<(), Self> {
        if failures.is_empty() {
            return result;
        }
        let none = || Self {
            cache_names: Vec::new(),
            keys: Vec::new(),
            needs_clear: false,
            failures: Vec::new(),
        };
        Err(Self { failures, ..result.err().unwrap_or_else(none) })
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
        let keys = self.keys.len();
        let undelivered = (!names.is_empty())
            .then(|| format!("{caches} {names} closed with {keys} eviction(s){clear} undelivered, so other instances can serve old values until you repeat that or their TTL ends"));
        let all: Vec<_> = self.failures.iter().map(Error::to_string).chain(undelivered).collect();
        f.write_str(&all.join("; "))
    }
}

impl std::error::Error for CloseError {}
