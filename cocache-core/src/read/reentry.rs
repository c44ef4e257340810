//! Remembers which loads the current future runs inside, so that none of them waits for itself.

use crate::key::StorageKey;

tokio::task_local! {
    static ENCLOSING: Enclosing;
}

#[derive(Clone)]
struct Frame {
    cache: usize,
    caller: u64,
    /// The key, if the load has only one. A batch may well ask for one of its keys while it works
    /// on another.
    key: Option<StorageKey>,
}

/// The loads around the current future, outermost first. `cache` is the address of its `Fetcher`.
#[derive(Clone, Default)]
pub(super) struct Enclosing(Vec<Frame>);

impl Enclosing {
    pub(super) fn current() -> Self {
        ENCLOSING.try_with(Self::clone).unwrap_or_default()
    }

    pub(super) fn is_loading(&self, cache: usize, key: &StorageKey) -> bool {
        self.0.iter().any(|frame| frame.cache == cache && frame.key.as_ref() == Some(key))
    }

    pub(super) fn includes(&self, cache: usize, caller: u64) -> bool {
        self.0.iter().any(|frame| frame.cache == cache && frame.caller == caller)
    }

    /// Runs `load` as one more enclosing load.
    pub(super) fn enter<F: Future>(
        cache: usize,
        caller: u64,
        key: Option<StorageKey>,
        load: F,
    ) -> impl Future<Output = F::Output> {
        let mut enclosing = Self::current();
        enclosing.0.push(Frame { cache, caller, key });
        ENCLOSING.scope(enclosing, load)
    }
}
