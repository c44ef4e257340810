use std::sync::Arc;

use crate::TtlAt;

/// What a cache knows about a key: its value, or that the source has none.
///
/// No value of `V` ever means missing. A key that the cache knows nothing about is a *miss*, which
/// is `None` in an `Option<CacheValue<V>>`.
#[derive(Debug, PartialEq, Eq)]
pub enum CacheValue<V> {
    /// The source has this value.
    Present {
        /// The value, shared by every reader in the process.
        value: Arc<V>,
        /// When the entry expires.
        ttl_at: TtlAt,
    },
    /// The source has no value.
    Missing {
        /// When the entry expires.
        ttl_at: TtlAt,
    },
}

impl<V> CacheValue<V> {
    /// `Present` for `Some` and `Missing` for `None`.
    pub fn new(value: Option<V>, ttl_at: TtlAt) -> Self {
        Self::from_arc(value.map(Arc::new), ttl_at)
    }

    /// [`new`](Self::new) for a value that is already shared.
    pub fn from_arc(value: Option<Arc<V>>, ttl_at: TtlAt) -> Self {
        match value {
            Some(value) => Self::Present { value, ttl_at },
            None => Self::Missing { ttl_at },
        }
    }

    /// The value, unless it is missing.
    pub fn value(&self) -> Option<&V> {
        match self {
            Self::Present { value, .. } => Some(value),
            Self::Missing { .. } => None,
        }
    }

    /// The value, unless it is missing.
    pub fn into_value(self) -> Option<Arc<V>> {
        match self {
            Self::Present { value, .. } => Some(value),
            Self::Missing { .. } => None,
        }
    }

    /// When the entry expires.
    pub fn ttl_at(&self) -> TtlAt {
        match self {
            Self::Present { ttl_at, .. } | Self::Missing { ttl_at } => *ttl_at,
        }
    }
}

impl<V> Clone for CacheValue<V> {
    fn clone(&self) -> Self {
        match self {
            Self::Present { value, ttl_at } => {
                Self::Present { value: Arc::clone(value), ttl_at: *ttl_at }
            }
            Self::Missing { ttl_at } => Self::Missing { ttl_at: *ttl_at },
        }
    }
}
