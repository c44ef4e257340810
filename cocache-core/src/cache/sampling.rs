//! Hands hits to the audit, with the means to load their keys.

use super::CoherentCache;
use crate::{AsKey, audit::Sample, key::Target, read::Entries};

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> CoherentCache<K, V> {
    /// Calls `on_sample` if the audit has room for a local hit that was picked.
    #[cold]
    #[inline(never)]
    pub(super) fn sample_local<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        on_sample: impl FnOnce(Sample<V>),
    ) {
        if let Some(auditor) = self.inner.auditor.as_ref().filter(|auditor| auditor.has_room())
            && let Some(sample) = self.with_bare_key(key, |text| auditor.sample_local(text))
        {
            on_sample(sample);
        }
    }

    /// A sample from the shared hits of a read, with its position in `misses`.
    pub(crate) fn sample_shared(
        &self,
        misses: &[Target],
        entries: &Entries<V>,
    ) -> Option<(usize, Sample<V>)> {
        self.inner.auditor.as_ref()?.sample_shared(misses, entries)
    }

    /// Audits a sampled hit on `key` against the cache's own source.
    pub(super) fn audit_key<Q: AsKey<K> + ?Sized>(&self, key: &Q, sample: Sample<V>) {
        if let Some(sources) = &self.inner.sources {
            sample.audit(self.carry(sources.loader([key.to_key()].into())), 0);
        }
    }
}
