use std::{sync::Arc, time::Duration};

use crate::{BoxFuture, Error, Partition, Token};

/// A writer's note that it will have to clear some keys once it has committed.
///
/// No fence can stand for keys that are not known yet. So if the writer dies, its intent lapses, and
/// another instance makes the clear.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Intent {
    /// Identifies the write.
    pub token: Token,
    /// What the storage keys start with.
    pub prefix: Arc<str>,
}

impl Intent {
    /// See the fields.
    pub fn new(token: Token, prefix: impl Into<Arc<str>>) -> Self {
        Self { token, prefix: prefix.into() }
    }
}

/// For a store that can clear, and can keep a set of [`Intent`]s for each name.
///
/// An intent stays until it is removed, also once it has lapsed, and no `clear` removes it.
pub trait IntentStore: Send + Sync {
    /// The [partition](crate::DistributedCache::partition) that holds the intents under `name`.
    fn intents_partition(&self, name: &str) -> Partition {
        let _ = name;
        Partition::default()
    }

    /// Adds `intent` or renews it, so that it lapses `ttl` from now by the store's clock.
    fn put_intent<'s, 'n, 'f>(
        &'s self,
        name: &'n str,
        intent: Intent,
        ttl: Duration,
    ) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        'n: 'f,
        Self: 'f;

    /// Removes `intent`, if it is there.
    fn remove_intent<'s, 'n, 'f>(
        &'s self,
        name: &'n str,
        intent: Intent,
    ) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        'n: 'f,
        Self: 'f;

    /// The intents that have lapsed, in any order.
    fn lapsed_intents<'s, 'n, 'f>(
        &'s self,
        name: &'n str,
    ) -> BoxFuture<'f, Result<Vec<Intent>, Error>>
    where
        's: 'f,
        'n: 'f,
        Self: 'f;
}
