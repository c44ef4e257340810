//! One sampled hit, from being picked to the verdict.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use cocache_api::{CacheValue, Loaded};
use tokio::time::Instant;
use tracing::Instrument;

use super::{Auditor, StaleEntry, Tier, pace::Turn, reservoir::Place};
use crate::{
    key::{StorageKey, Target},
    local::{Declared, Found, Provenance, Watch, lineage},
    observe::{Count, Sampler},
    read::{KeyLoad, Load},
};

impl<V: Send + Sync + 'static> Auditor<V> {
    /// Takes up a local hit for which the audit [has room](Self::has_room). The copy is read again, so
    /// that no other hit has to take more of it than the value.
    pub(crate) fn sample_local(self: &Arc<Self>, bare_key: &str) -> Option<Sample<V>> {
        self.sample(bare_key, self.instance.local.get(bare_key, &Declared::NOTHING)?)
    }

    fn sample(self: &Arc<Self>, bare_key: &str, hit: Found<V>) -> Option<Sample<V>> {
        // An entry under grace is known to be old.
        (hit.provenance != Provenance::Grace).then_some(())?;
        let watch = self.instance.local.watch(self.instance.storage_key(bare_key).ok()?)?;
        Some(Sample(Box::new(Suspect { auditor: Arc::clone(self), hit, watch })))
    }

    /// Picks among the shared hits of a read. Returns the sample with its position in `misses`.
    pub(crate) fn sample_shared(
        self: &Arc<Self>,
        misses: &[Target],
        entries: &[Option<Found<V>>],
    ) -> Option<(usize, Sample<V>)> {
        let sampler = Sampler::new(self.config.share);
        let is_picked = |hit: &&Found<V>| {
            hit.provenance == Provenance::Shared
                && sampler.picks(self.shared_hits.fetch_add(1, Relaxed))
        };
        let picked: Vec<_> = (entries.iter().enumerate())
            .filter_map(|(position, entry)| Some((position, entry.as_ref().filter(is_picked)?)))
            .collect();
        if picked.is_empty() {
            return None;
        }
        // Any of them, or the end of a long batch would never be audited.
        let mut dice = fastrand::Rng::with_seed(self.instance.expiry.entropy.random());
        let (position, hit) = dice.choice(picked).filter(|_| self.has_room())?;
        Some((position, self.sample(self.instance.keys.bare(&misses[position].key), hit.clone())?))
    }
}

/// A hit that waits for someone to say how its key is loaded. It is boxed, since the hit path has
/// to make room for one.
pub(crate) struct Sample<V>(Box<Suspect<V>>);

struct Suspect<V> {
    auditor: Arc<Auditor<V>>,
    hit: Found<V>,
    watch: Watch,
}

impl<V: Send + Sync + 'static> Sample<V> {
    #[cfg(feature = "macros")]
    pub(crate) fn value(&self) -> Option<Arc<V>> {
        self.0.hit.entry.clone().into_value()
    }

    /// Goes on in the background. `load` knows the key by its `position`.
    pub(crate) fn audit(self, load: Arc<Load<'static, V>>, position: usize) {
        let suspect = *self.0;
        let (place, instance) = (suspect.auditor.reservoir.take_place(), &suspect.auditor.instance);
        let span = tracing::debug_span!("cocache.audit", cache = &**instance.monitor.name());
        instance.tasks.runtime().spawn(suspect.examine(place, load, position).instrument(span));
    }
}

impl<V: Send + Sync + 'static> Suspect<V> {
    /// Ends early, with `None`, if the entry is right or cannot be shown to be wrong.
    async fn examine(
        mut self,
        place: Place,
        load: Arc<Load<'static, V>>,
        position: usize,
    ) -> Option<()> {
        let (auditor, key, began) =
            (Arc::clone(&self.auditor), Arc::clone(self.watch.key()), Instant::now());
        let Auditor { config, instance, pace, .. } = &*auditor;
        let load_now = async |turn: Turn<'_>| {
            let call = async { load([(position, Arc::clone(&key))].into()).await };
            match turn.run(instance.limits.without_turn(call)).await.ok()?.pop()? {
                KeyLoad::Done(loaded) => {
                    let ttl = loaded.as_ref().and_then(Loaded::ttl);
                    Some((loaded.map(Loaded::into_value), ttl))
                }
                KeyLoad::Unknown | KeyLoad::Failed(_) => None,
            }
        };

        let turn = tokio::select! {
            biased;
            _replaced = place => return None,
            turn = pace.turn() => turn,
        };
        // Whatever the source says now, an entry that has been evicted meanwhile is no finding.
        self.watch.is_quiet().then_some(())?;
        let (first, _) = load_now(turn).await?;
        instance.monitor.add(Count::Audited, 1);
        let settling_time = config.settling_time.saturating_add(instance.settings.replica_lag);
        if self.is_same_as(first.as_deref()) || !self.watch.stays_quiet_for(settling_time).await {
            return None;
        }
        let (second, own_ttl) = load_now(pace.turn().await).await?;
        if self.is_same_as(second.as_deref()) {
            return None;
        }
        let tier = self.tier_that_holds_it(&key).await?;

        let (age, age_margin) = self.age(own_ttl);
        let stale = StaleEntry {
            cache: instance.monitor.name().to_string(),
            key: instance.keys.bare(&key).to_owned(),
            tier,
            age: age.max(began.elapsed()),
            age_margin,
        };
        instance.writer.evict(vec![key]).await;
        instance.monitor.add(Count::StaleFound, 1);
        if let Some(report) = &config.on_stale {
            report(&stale);
        } else {
            let (StaleEntry { cache, key, age, .. }, give_or_take) = (stale, age_margin);
            tracing::warn!(
                cache,
                ?key,
                ?tier,
                ?age,
                ?give_or_take,
                "the audit found a stale entry"
            );
        }
        Some(())
    }

    /// `None` stands for "missing".
    fn is_same_as(&self, other: Option<&V>) -> bool {
        match (self.hit.entry.value(), other) {
            (Some(cached), Some(other)) => (self.auditor.config.is_same)(cached, other),
            (cached, other) => cached.is_none() && other.is_none(),
        }
    }

    /// An equal value is not enough: writes may have changed the row and changed it back. It is the
    /// same entry only if this instance would have heard of an eviction, and has heard of none.
    async fn tier_that_holds_it(&mut self, key: &StorageKey) -> Option<Tier> {
        let [local, shared] = self.auditor.instance.peek(Arc::clone(key)).await.ok()?;
        let is_quiet = self.watch.is_quiet();
        let instance = &self.auditor.instance;
        let tags_stand = instance
            .local
            .tag_snapshot()
            .is_none_or(|snapshot| snapshot.admits(&self.hit, &Declared::NOTHING));
        let has_expired = self.hit.entry.ttl_at().is_expired(instance.expiry.clock.now());
        let inputs_stand = self.hit.lineage().is_none_or(|it| lineage::stands(it, None));
        if !is_quiet || !tags_stand || !inputs_stand || has_expired || !instance.local.is_trusted()
        {
            return None;
        }
        let holds_it = |entry: Option<CacheValue<V>>| {
            entry.is_some_and(|entry| self.is_same_as(entry.value()))
        };
        holds_it(shared).then_some(Tier::Shared).or_else(|| holds_it(local).then_some(Tier::Local))
    }

    /// With its margin of error. `own_ttl` is what the source gives this key, if it has a say.
    fn age(&self, own_ttl: Option<Duration>) -> (Duration, Duration) {
        let expiry = &self.auditor.instance.expiry;
        match self.hit.life() {
            Some(life) => (
                expiry.clock.now().duration_since(life.loaded_at).unwrap_or_default(),
                Duration::ZERO,
            ),
            None => expiry.estimate_age(&self.hit.entry, own_ttl),
        }
    }
}
