//! How the in-memory store turns a value `V` into the `S` that it holds.

use std::sync::Arc;

use cocache_api::{CacheValue, Codec, CodecExt, Error};

pub(super) trait Encoding<V, S>: Send + Sync {
    fn encode(&self, value: Arc<V>) -> Result<Arc<S>, Error>;

    fn decode(&self, stored: &Arc<S>) -> Result<Arc<V>, Error>;

    fn size(&self, value: &V) -> usize;

    /// `None` if values are not encoded.
    fn bytes<'s>(&self, stored: &'s S) -> Option<&'s [u8]>;

    fn encode_entry(&self, entry: CacheValue<V>) -> Result<CacheValue<S>, Error> {
        let ttl_at = entry.ttl_at();
        let stored = entry.into_value().map(|value| self.encode(value)).transpose()?;
        Ok(CacheValue::from_arc(stored, ttl_at))
    }

    /// `None` if it cannot be decoded.
    fn decode_entry(&self, entry: &CacheValue<S>) -> Option<CacheValue<V>> {
        let value = entry.clone().into_value().map(|stored| self.decode(&stored));
        Some(CacheValue::from_arc(value.transpose().ok()?, entry.ttl_at()))
    }
}

/// Holds values as they are.
pub(super) struct Unencoded;

impl<V> Encoding<V, V> for Unencoded {
    fn encode(&self, value: Arc<V>) -> Result<Arc<V>, Error> {
        Ok(value)
    }

    fn decode(&self, stored: &Arc<V>) -> Result<Arc<V>, Error> {
        Ok(Arc::clone(stored))
    }

    fn size(&self, _: &V) -> usize {
        0
    }

    fn bytes<'s>(&self, _: &'s V) -> Option<&'s [u8]> {
        None
    }
}

/// Holds the bytes that a store outside the process would.
pub(super) struct Encoded<C>(pub(super) C);

impl<V, C: Codec<V>> Encoding<V, Vec<u8>> for Encoded<C> {
    fn encode(&self, value: Arc<V>) -> Result<Arc<Vec<u8>>, Error> {
        self.0.encode_checked(&value, usize::MAX).map(Arc::new)
    }

    fn decode(&self, stored: &Arc<Vec<u8>>) -> Result<Arc<V>, Error> {
        self.0.decode_checked(stored).map(Arc::new)
    }

    fn size(&self, value: &V) -> usize {
        self.0.encoded_size(value)
    }

    fn bytes<'s>(&self, stored: &'s Vec<u8>) -> Option<&'s [u8]> {
        Some(stored)
    }
}
