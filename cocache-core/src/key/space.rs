//! Storage keys: a key's text behind its cache's prefix.

use std::sync::Arc;

use cocache_api::{Error, ErrorKind};
use smallvec::SmallVec;

use super::{Tag, with_buffer};

/// A key with the cache's prefix, as stores and buses see it.
pub(crate) type StorageKey = Arc<str>;

/// A list with an item for each key of a read. Most reads have one key, for which it does not allocate.
pub(crate) type PerKey<T> = SmallVec<[T; 1]>;

/// A key that is about to be read or written.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) key: StorageKey,
    /// The tags that its entry is known to have, whatever its value.
    pub(crate) tags: Vec<Tag>,
}

impl AsRef<Self> for Target {
    fn as_ref(&self) -> &Self {
        self
    }
}

pub(crate) const MAX_KEY_BYTES: usize = 8 * 1024;

/// The storage keys of one cache.
#[derive(Clone)]
pub(crate) struct KeySpace {
    prefix: Arc<str>,
}

impl KeySpace {
    pub(crate) fn new(prefix: &str) -> Self {
        Self { prefix: prefix.into() }
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Puts the prefix in front, and checks the length.
    pub(crate) fn storage_key(&self, bare_key: &str) -> Result<StorageKey, Error> {
        self.storage_key_of(|text| text.push_str(bare_key))
    }

    /// The same for a key whose text `write` puts into an empty buffer.
    pub(crate) fn storage_key_of(
        &self,
        write: impl FnOnce(&mut String),
    ) -> Result<StorageKey, Error> {
        with_buffer(|text| {
            write(text);
            text.insert_str(0, &self.prefix);
            let length = text.len();
            if length > MAX_KEY_BYTES {
                let cause =
                    format!("the storage key has {length} bytes, and the limit is {MAX_KEY_BYTES}");
                return Err(Error::new(ErrorKind::TooLarge, cause));
            }
            Ok(text.as_str().into())
        })
    }

    /// Takes the prefix off one of this cache's storage keys.
    pub(crate) fn bare<'k>(&self, key: &'k str) -> &'k str {
        &key[self.prefix.len()..]
    }
}
