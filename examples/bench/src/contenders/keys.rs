//! The two kinds of key, for contenders that take either.

use std::{borrow::Cow, hash::Hash};

use cocache_core::CacheKey;

use super::ready_made_keys;
use crate::source::Source;

pub trait Keys: Send + Sync + 'static {
    type Key: CacheKey + Clone + Eq + Hash + Send + Sync;

    fn new(source: &Source) -> Self;

    fn of(&self, id: usize) -> Cow<'_, Self::Key>;
}

pub struct Integers;

impl Keys for Integers {
    type Key = usize;

    fn new(_: &Source) -> Self {
        Self
    }

    fn of(&self, id: usize) -> Cow<'_, usize> {
        Cow::Owned(id)
    }
}

pub struct Strings(Vec<String>);

impl Keys for Strings {
    type Key = String;

    fn new(source: &Source) -> Self {
        Self(ready_made_keys("cocache", source))
    }

    fn of(&self, id: usize) -> Cow<'_, String> {
        Cow::Borrowed(&self.0[id])
    }
}
