use std::fmt;

use cocache_api::{Error, KeyFilter};
use fastbloom::AtomicBloomFilter;

use crate::settings::require;

/// Past this a filter would take more than a gigabyte.
const MAX_BITS: u64 = 1 << 33;

/// A [`KeyFilter`] that rules out every key that was never inserted, but for a few false positives.
/// See [`CacheBuilder::key_filter`](crate::CacheBuilder::key_filter).
pub struct BloomKeyFilter {
    bits: AtomicBloomFilter,
}

impl BloomKeyFilter {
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
        Ok(Self { bits })
    }
}

impl KeyFilter for BloomKeyFilter {
    fn not_exist(&self, key: &str) -> bool {
        !self.bits.contains(key)
    }

    fn insert(&self, key: &str) {
        self.bits.insert(key);
    }

    fn clear(&self) {
        self.bits.clear();
    }
}

impl fmt::Debug for BloomKeyFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BloomKeyFilter")
            .field("bits", &self.bits.num_bits())
            .finish_non_exhaustive()
    }
}
