//! Storage keys: a key's text behind its cache's prefix.

use std::sync::Arc;

use cocache_api::{Error, ErrorKind, KeyLayout};
use smallvec::SmallVec;

use super::{CacheKey, Tag, with_buffer};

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
    /// Whether a `:` inside a part of a key is sure to be escaped, which it is not in a plain string.
    has_parts: bool,
}

impl KeySpace {
    pub(crate) fn new(prefix: &str) -> Self {
        Self { prefix: prefix.into(), has_parts: false }
    }

    pub(crate) fn with_layout(self, layout: &KeyLayout) -> Self {
        Self { has_parts: !layout.parts.is_empty(), ..self }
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

    /// What the storage keys start with that have this `first_part`, and more parts after it.
    pub(crate) fn under(&self, first_part: &(impl CacheKey + ?Sized)) -> Result<StorageKey, Error> {
        let start = self.storage_key_of(|text| (first_part, ()).write_key(text))?;
        if !self.has_parts && self.bare(&start).contains('\\') {
            let cause = "its keys are plain text, where a part cannot hold a `:` or a `\\`: make them tuples, such as `(tenant, id)`";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        Ok(start)
    }

    /// Takes the prefix off one of this cache's storage keys.
    pub(crate) fn bare<'k>(&self, key: &'k str) -> &'k str {
        &key[self.prefix.len()..]
    }
}
