use std::{fmt, sync::Arc};

use crate::{Error, ErrorKind};

/// Tells one cache object from all others, so that it can ignore its own events.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClientId(Arc<str>);

impl ClientId {
    /// Checks an id.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if it is empty, begins with `@` or holds `@@`. Events are sent as
    /// `key@@id` and split at the last `@@`, and such an id would not come back as it was.
    pub fn new(id: &str) -> Result<Self, Error> {
        if id.is_empty() || id.starts_with('@') || id.contains("@@") {
            return Err(Error::new(
                ErrorKind::Config,
                "a client id must not be empty, begin with `@` or hold `@@`",
            ));
        }
        Ok(Self(id.into()))
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Says that one key has changed, and that local copies of it must go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheEvictedEvent {
    cache_name: Arc<str>,
    key: Arc<str>,
    publisher_id: ClientId,
}

impl CacheEvictedEvent {
    /// An event about the storage key `key`, which may hold any text.
    pub fn new(
        cache_name: impl Into<Arc<str>>,
        key: impl Into<Arc<str>>,
        publisher_id: ClientId,
    ) -> Self {
        Self { cache_name: cache_name.into(), key: key.into(), publisher_id }
    }

    /// The cache that it concerns.
    pub fn cache_name(&self) -> &str {
        &self.cache_name
    }

    /// The storage key, prefix included.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The cache object that made the change.
    pub fn publisher_id(&self) -> &ClientId {
        &self.publisher_id
    }
}
