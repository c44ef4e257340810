use std::{fmt, marker::PhantomData, sync::Arc};

use cocache_api::{Error, KeyFilter};
use fastbloom::AtomicBloomFilter;

use crate::{CacheKey, key::with_buffer, settings::require};

/// Past this a filter would take more than a gigabyte.
const MAX_BITS: u64 = 1 << 33;

/// A [`KeyFilter`] that rules out every key that was never inserted, but for a few false positives.
/// Clones share one filter.
///
/// **A key that it lacks reads as missing for good.** The filter lives in this process and nothing
/// synchronises it: insert a new key on every instance before anyone can ask for it.
pub struct BloomKeyFilter<K> {
    bits: Arc<AtomicBloomFilter>,
    key: PhantomData<fn(&K)>,
}

impl<K: CacheKey> BloomKeyFilter<K> {
    /// An empty filter that lets `false_positive_rate` of unknown keys through once it holds
    /// `expected_keys`.
    ///
    /// # Errors
    ///
    /// If the rate is not between 0 and 1, or the filter would take more than 1 GiB.
    pub fn new(expected_keys: usize, false_positive_rate: f64) -> Result<Self, Error> {
        require(
            false_positive_rate > 0.0 && false_positive_rate < 1.0,
            "`false_positive_rate` must be between 0 and 1",
        )?;
        let expected_keys = expected_keys.clamp(1, usize::MAX >> 12);
        let bits = fastbloom::optimal_size(expected_keys, false_positive_rate);
        require(bits as u64 <= MAX_BITS, "`expected_keys` would need a filter of more than 1 GiB")?;
        let bits = AtomicBloomFilter::with_num_bits(bits).expected_items(expected_keys);
        Ok(Self { bits: Arc::new(bits), key: PhantomData })
    }

    /// Records that `key` may exist.
    pub fn insert(&self, key: &K) {
        with_text(key, |text| self.bits.insert(text));
    }
}

impl<K: CacheKey> KeyFilter<K> for BloomKeyFilter<K> {
    fn not_exist(&self, key: &K) -> bool {
        !with_text(key, |text| self.bits.contains(text))
    }
}

fn with_text(key: &impl CacheKey, work: impl FnOnce(&str) -> bool) -> bool {
    with_buffer(|text| {
        key.write_key(text);
        work(text)
    })
}

impl<K> Clone for BloomKeyFilter<K> {
    fn clone(&self) -> Self {
        Self { bits: Arc::clone(&self.bits), key: PhantomData }
    }
}

impl<K> fmt::Debug for BloomKeyFilter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BloomKeyFilter")
            .field("bits", &self.bits.num_bits())
            .finish_non_exhaustive()
    }
}
