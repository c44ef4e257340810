//! Puts values through a codec on their way into the in-memory store, so that a test sees what
//! production would.

use std::sync::Arc;

use cocache_api::{CacheValue, Codec, CodecExt, Error};

/// Without a codec, values are stored as they are.
pub(super) struct Encoding<V>(Option<Arc<dyn RoundTrip<V>>>);

/// A [`Codec`], without the `'static` that this would ask of `V` as a trait object.
trait RoundTrip<V>: Send + Sync {
    fn round_trip(&self, value: &V) -> Result<V, Error>;
    fn size(&self, value: &V) -> usize;
}

impl<V, C: Codec<V>> RoundTrip<V> for C {
    fn round_trip(&self, value: &V) -> Result<V, Error> {
        self.decode_checked(&self.encode_checked(value, usize::MAX)?)
    }

    fn size(&self, value: &V) -> usize {
        self.encoded_size(value)
    }
}

impl<V> Encoding<V> {
    pub(super) const NONE: Self = Self(None);

    pub(super) fn new(codec: impl Codec<V>) -> Self {
        Self(Some(Arc::new(codec)))
    }

    pub(super) fn size(&self, value: &V) -> usize {
        self.0.as_ref().map_or(0, |codec| codec.size(value))
    }

    /// The value that another instance would read.
    pub(super) fn value(&self, value: Arc<V>) -> Result<Arc<V>, Error> {
        match &self.0 {
            Some(codec) => codec.round_trip(&value).map(Arc::new),
            None => Ok(value),
        }
    }

    pub(super) fn entry(&self, entry: CacheValue<V>) -> Result<CacheValue<V>, Error> {
        let ttl_at = entry.ttl_at();
        let value = entry.into_value().map(|value| self.value(value)).transpose()?;
        Ok(CacheValue::from_arc(value, ttl_at))
    }
}

impl<V> Clone for Encoding<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
