use std::sync::Arc;

use crate::{Cache, Error, WriteOutcome};

/// A value and the one that it refers to.
#[derive(Debug, PartialEq, Eq)]
pub struct JoinValue<V1, V2> {
    first: Arc<V1>,
    second: Option<Arc<V2>>,
}

impl<V1, V2> JoinValue<V1, V2> {
    /// Pairs two values.
    pub fn new(first: Arc<V1>, second: Option<Arc<V2>>) -> Self {
        Self { first, second }
    }

    /// The value that was asked for.
    pub fn first(&self) -> &Arc<V1> {
        &self.first
    }

    /// The value that the first refers to, unless that is missing.
    pub fn second(&self) -> Option<&Arc<V2>> {
        self.second.as_ref()
    }
}

impl<V1, V2> Clone for JoinValue<V1, V2> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.first), self.second.clone())
    }
}

/// Finds the second key of a join in the first value.
///
/// The key must depend on the value alone. Closures that return `K2` or `Option<K2>` implement it.
pub trait JoinKeyExtractor<V1, K2>: Send + Sync {
    /// The key that `first` refers to, or `None` if it refers to nothing.
    fn extract(&self, first: &V1) -> Option<K2>;
}

impl<V1, K2, R: Into<Option<K2>>, F: Fn(&V1) -> R + Send + Sync> JoinKeyExtractor<V1, K2> for F {
    fn extract(&self, first: &V1) -> Option<K2> {
        self(first).into()
    }
}

/// Two caches read as one.
///
/// An implementor never stores the pair, so a change to either side shows at once. A missing first
/// value makes the pair missing, a missing second value gives the first alone, and the pair expires
/// with the earlier of the two. `set` writes both sides and `evict` drops the first.
pub trait JoinCache<K1: Sync, V1: Send + Sync, K2, V2: Send + Sync>:
    Cache<K1, JoinValue<V1, V2>>
{
    /// Drops both sides. It takes the second key because finding it might need a load.
    fn evict_both(
        &self,
        first: &K1,
        second: &K2,
    ) -> impl Future<Output = Result<WriteOutcome, Error>> + Send;
}
