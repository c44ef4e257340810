use std::{sync::Arc, time::Duration};

use crate::{BoxFuture, Error, Token};

/// A tag's token. Entries that record it count for as long as the store holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TagToken {
    /// The token.
    pub token: Token,
    /// How long ago it was made, by the store's clock.
    pub age: Duration,
}

impl TagToken {
    /// A token that was made `age` ago.
    pub fn new(token: Token, age: Duration) -> Self {
        Self { token, age }
    }
}

/// For a store with fences that can keep the tokens of tags.
///
/// A token lives under a key like an entry, so that `evict`, `fence` and `clear` remove it. The
/// store may lose it at any time. Only `obtain_tokens` reads it.
pub trait TokenStore: Send + Sync {
    /// For each key, in one atomic step: `None` if it is fenced, or else its token, which from now
    /// on lasts at least `ttl`. A key that holds no token gets a new one.
    ///
    /// **No token may ever come back to a key.** `unused` has never been offered before, so it will
    /// do as the new one if the request is never sent twice.
    fn obtain_tokens<'s, 'k, 'f>(
        &'s self,
        keys: &'k [Arc<str>],
        unused: Token,
        ttl: Duration,
    ) -> BoxFuture<'f, Vec<Result<Option<TagToken>, Error>>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f;
}
