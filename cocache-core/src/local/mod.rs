//! The local tier: this instance's copies, behind the stamps that keep old values out.

mod budget;
mod copies;
mod filter;
mod flags;
mod found;
pub(crate) mod lineage;
#[cfg(test)]
pub(crate) mod races;
mod size;
mod stamps;
mod store;
mod stripes;
mod table;
mod tags;
mod timeline;
mod trust;
mod upstreams;
mod watches;

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use cocache_api::{
    __validity::{Life, Lineage, Validity},
    CacheValue, Deadline, LocalCopy, Tick,
};
use tokio::time::{Instant, sleep};

pub(crate) use self::{
    budget::{Budget, Spender},
    copies::Copies,
    filter::Filter,
    flags::{Flags, FlagsAsStore, KnownToken},
    found::{Found, Keep},
    size::size_of,
    stamps::Stamp,
    tags::{TagSnapshot, TagView, ValueTags},
    timeline::offset,
    trust::Trust,
    watches::Watch,
};
pub use self::{found::Provenance, store::LocalCache, tags::Declared};
use self::{
    stamps::InvalidationStamps, stripes::SlotStripes, table::Table, tags::TagVerdict,
    timeline::Moment, upstreams::Upstreams, watches::Watches,
};
use crate::{
    clock::{Clock, later},
    key::{KeyRef, KeySpace, StorageKey, Tag, Target},
    settings::Settings,
    sync::AtomicBool,
};

/// A deadline's lowest bits are marks. This one is for a copy that lives only `degraded_ttl`, and so
/// needs no trust.
const SHORT_LIVED: u64 = 1;
/// This one is for a copy that has expired, and stands in under grace.
const STANDS_IN: u64 = 2;
/// This one is for a copy that was made from other cached values, and ends with them.
const DERIVED: u64 = 4;
const MARKS: u64 = SHORT_LIVED | STANDS_IN | DERIVED;

/// While a refresh is due, a copy lives this long. The next read then finds it done, or tries again.
const DURING_REFRESH: Duration = Duration::from_secs(1);

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const COPIES_PER_SWEEP_INTERVAL: usize = 100_000;

/// How an entry that is about to be copied was read.
#[derive(Clone, Copy)]
pub(crate) struct ReadContext {
    /// When the read began. The entry was current at this moment or later.
    pub(crate) began: Instant,
    /// Whether it was loaded while the shared tier was out of reach, so that no lease protects it.
    pub(crate) degraded: bool,
}

/// Until when this instance would have heard of the eviction of a key, and of a tag.
#[derive(Clone, Copy)]
struct TrustedUntil {
    keys: Moment,
    tags: Moment,
}

pub(crate) struct LocalTier<V> {
    /// By key without the prefix, which every hit would otherwise have to copy, hash and compare.
    copies: Copies<V>,
    keys: KeySpace,
    clock: Clock,
    stamps: InvalidationStamps,
    pub(crate) trust: Arc<Trust>,
    /// For the keys that other entries were made from.
    pub(crate) flags: Arc<Flags>,
    /// The caches that its own entries were made from.
    upstreams: Upstreams,
    /// `None` in a cache without tags.
    tags: Option<TagView>,
    /// Turns a moment on the tags' timeline into one on this tier's.
    tags_offset: i64,
    /// `None` in a cache without an audit.
    watches: Option<Watches>,
    pub(crate) filter: Option<Filter>,
    budget: Option<Arc<Budget>>,
    closed: AtomicBool,
    is_off: AtomicBool,
    local_ttl: Duration,
    degraded_ttl: Duration,
    refresh_ahead: Duration,
    /// For how long a copy is kept past its deadline.
    afterlife: Duration,
}

#[expect(clippy::inline_always, reason = "handing a copy back through memory slows a hit")]
impl<V: Send + Sync> LocalTier<V> {
    pub(crate) fn new(
        copies: Copies<V>,
        keys: KeySpace,
        settings: &Settings,
        clock: Clock,
        seed: u64,
        tags: Option<TagView>,
    ) -> Self {
        // A copy that is past its deadline still has uses. Its deadline is when its refresh is due, so it may
        // be fresh or within grace for longer. And it names its tags for the key's next load.
        let for_grace = settings.refresh_ahead.saturating_add(settings.grace);
        let for_tags = if tags.is_some() { settings.ttl } else { Duration::ZERO };
        let trust = Arc::new(Trust::new(clock));
        Self {
            tags_offset: tags.as_ref().map_or(0, |it| offset(it.trust.epoch(), trust.epoch())),
            afterlife: for_grace.max(for_tags).min(settings.local_ttl),
            copies,
            keys,
            clock,
            stamps: InvalidationStamps::new(seed),
            trust,
            flags: Arc::new(Flags::new()),
            upstreams: Upstreams::default(),
            tags,
            watches: (settings.audit_share > 0.0).then(Watches::default),
            filter: None,
            budget: None,
            closed: AtomicBool::new(false),
            is_off: AtomicBool::new(false),
            local_ttl: settings.local_ttl,
            degraded_ttl: settings.degraded_ttl,
            refresh_ahead: settings.refresh_ahead,
        }
    }

    pub(crate) fn with_filter(self, filter: Option<Filter>) -> Self {
        Self { filter, ..self }
    }

    pub(crate) fn with_budget(self, budget: Option<Arc<Budget>>) -> Self {
        Self { budget, ..self }
    }

    /// Whether the key filter knows that the source lacks this key. A filter that misses events
    /// misses new keys too, so it needs trust as a copy does. It learns no key from the eviction of a tag.
    pub(crate) fn rules_out(&self, Target { key, tags }: &Target) -> bool {
        let is_ruled_out = |filter: &Filter| self.is_trusted() && filter.rules_out(self.bare(key));
        tags.is_empty() && self.filter.as_ref().is_some_and(is_ruled_out) && !self.is_off()
    }

    /// The copy under a key's text without the prefix, if it may be served.
    pub(crate) fn get(&self, bare_key: &str, declared: &Declared<'_, V>) -> Option<Found<V>> {
        self.get_for(None, bare_key, declared)
    }

    /// The same for a read that may be `fresh_since` some time. A fresh one refuses a degraded copy, which may be
    /// from a load that no event will end, and a copy whose inputs may have events on their way.
    pub(crate) fn get_for(
        &self,
        fresh_since: Option<Tick>,
        bare_key: &str,
        declared: &Declared<'_, V>,
    ) -> Option<Found<V>> {
        let trusted_until = self.trusted_until();
        let copy = self.copies.store().get(bare_key)?;
        let is_degraded = copy.deadline().0 & SHORT_LIVED != 0;
        if (fresh_since.is_some() && is_degraded)
            || lineage_of(&copy).is_some_and(|it| !lineage::has_caught_up(it, fresh_since))
        {
            return None;
        }
        let until = self.served_until(&copy, None, trusted_until, declared)?;
        let keep = if is_degraded { Keep::Briefly } else { Keep::Everywhere };
        self.trust.timeline.is_before(until).then(|| Found::from_copy(&copy).kept(keep))
    }

    /// [`get`](Self::get) for the usual hit, which takes from the copy only what its caller needs. It
    /// also gives `None` for a copy that is about to expire, stands in under grace or is very large.
    #[inline(always)]
    pub(crate) fn peek<R>(
        &self,
        key: KeyRef<'_>,
        declared: &Declared<'_, V>,
        take: impl FnOnce(&CacheValue<V>) -> R,
    ) -> Option<R> {
        let (now, trusted_until) = (self.trust.timeline.now_or_later(), self.trusted_until());
        self.copies.read(
            key,
            #[inline(always)]
            |copy, stripes| {
                let stands_in = copy.deadline().0 & STANDS_IN != 0;
                if stands_in || self.served_until(copy, stripes, trusted_until, declared)? <= now {
                    return None;
                }
                Some(take(copy.entry()))
            },
        )
    }

    /// The rules of a hit: a copy is served until its deadline, while its tags and inputs stand, and while this
    /// instance would have heard of an eviction. Read `trusted_until` *before* the copy, or an event and
    /// the heartbeat after it could both pass in between.
    #[inline(always)]
    fn served_until(
        &self,
        copy: &LocalCopy<V>,
        stripes: Option<&SlotStripes>,
        trusted_until: TrustedUntil,
        declared: &Declared<'_, V>,
    ) -> Option<Moment> {
        let Deadline(own) = copy.deadline();
        let mut until = own & !MARKS;
        let mut heard_until = trusted_until.keys;
        if own & DERIVED != 0 {
            heard_until = heard_until.min(self.inputs_stand_until(copy, stripes)?);
        }
        if own & SHORT_LIVED == 0 {
            until = until.min(heard_until);
        }
        let Some(tags) = &self.tags else { return Some(until) };
        match tags.judge(copy, stripes, declared) {
            TagVerdict::Stands => Some(until),
            TagVerdict::StandsWhileTrusted => Some(until.min(trusted_until.tags)),
            TagVerdict::Refused => None,
        }
    }

    /// Out of line, so that a plain hit does not pay for the registers that this needs.
    #[inline(never)]
    fn inputs_stand_until(
        &self,
        copy: &LocalCopy<V>,
        slot: Option<&SlotStripes>,
    ) -> Option<Moment> {
        // In a cache with tags, the note in a slot is about those.
        let slot = slot.filter(|_| self.tags.is_none());
        let unchanged = slot.and_then(|slot| self.upstreams.unchanged_until(slot));
        unchanged.or_else(|| self.upstreams.check(lineage_of(copy)?, slot))
    }

    #[inline(always)]
    fn trusted_until(&self) -> TrustedUntil {
        let of_tags = |tags: &TagView| tags.trust.until().saturating_add_signed(self.tags_offset);
        TrustedUntil { keys: self.trust.until(), tags: self.tags.as_ref().map_or(0, of_tags) }
    }

    /// The copy with its true expiry, even past its deadline, if nothing but age is against it.
    /// It may be filled in again, under a stamp that was taken before this call.
    pub(crate) fn get_aged(
        &self,
        fresh_since: Option<Tick>,
        key: &str,
        declared: &Declared<'_, V>,
    ) -> Option<Found<V>> {
        let (is_trusted, snapshot) = (self.is_trusted(), self.tag_snapshot());
        let copy = self.stamps.at_rest(key, || self.copies.store().get(self.bare(key)));
        let copy = copy.filter(|copy| is_trusted && copy.deadline().0 & SHORT_LIVED == 0)?;
        let found = Found::from_copy(&copy);
        found.lineage().is_none_or(|it| lineage::stands(it, fresh_since)).then_some(())?;
        let Life { loaded_at, expires_at } = found.life()?;
        let is_young =
            self.clock.now().duration_since(loaded_at).is_ok_and(|age| age < self.local_ttl);
        (is_young && snapshot.is_none_or(|snapshot| snapshot.admits(&found, declared))).then(|| {
            let entry = CacheValue::from_arc(found.entry.into_value(), expires_at);
            Found::new(entry, found.validity, Provenance::Local)
        })
    }

    /// The validity of the key's copy, even of one that can no longer be served.
    pub(crate) fn validity_of(&self, bare_key: &str) -> Option<Arc<Validity>> {
        self.copies.store().get(bare_key)?.validity().cloned()
    }

    pub(crate) fn tags_of(&self, bare_key: &str) -> Vec<Tag> {
        let validity = self.validity_of(bare_key);
        validity
            .iter()
            .flat_map(|validity| &validity.flags)
            .map(|flag| Tag::from_text(&flag.name))
            .collect()
    }

    /// `None` in a cache without tags.
    pub(crate) fn tag_snapshot(&self) -> Option<TagSnapshot> {
        self.tags.as_ref().map(TagView::snapshot)
    }

    pub(crate) fn bare<'k>(&self, key: &'k str) -> &'k str {
        self.keys.bare(key)
    }

    pub(crate) fn stamp(&self, key: &str) -> Stamp {
        self.stamps.take(key)
    }

    /// Whether the key is likely to have been evicted since the last call.
    pub(crate) fn take_eviction(&self, key: &str) -> bool {
        self.stamps.take_invalidated(key)
    }

    /// `None` if the key is being watched already, or the cache has no audit.
    pub(crate) fn watch(&self, key: StorageKey) -> Option<Watch> {
        self.watches.as_ref()?.watch(key)
    }

    /// Keeps a copy, unless the key was invalidated after `stamp` was taken.
    pub(crate) fn fill(
        &self,
        key: &str,
        stamp: Stamp,
        entry: &Found<V>,
        read: ReadContext,
    ) -> bool {
        let weight = self.weigh(key, entry);
        let is_kept = self.stamps.if_unchanged(key, stamp, || self.write(key, entry, weight, read));
        self.spend(weight);
        is_kept
    }

    /// Drops the copy and voids every fill in progress. Returns the new stamp.
    ///
    /// The flag is marked last, or a load could take a new one and still read the old copy.
    pub(crate) fn invalidate(&self, key: &str) -> Stamp {
        self.note_write(key);
        let stamp = self.stamps.bump(key, |_| self.copies.store().evict(self.bare(key)));
        self.flags.invalidate(self.bare(key));
        stamp
    }

    /// Invalidates, and in the same step keeps `entry`, unless the stamp has moved from `expected`.
    pub(crate) fn replace(
        &self,
        key: &str,
        expected: Option<Stamp>,
        entry: &Found<V>,
        read: ReadContext,
    ) {
        let weight = self.weigh(key, entry);
        self.note_write(key);
        self.stamps.bump(key, |before| {
            if expected.is_none_or(|expected| expected == before) {
                self.write(key, entry, weight, read);
            } else {
                self.copies.store().evict(self.bare(key));
            }
        });
        self.flags.invalidate(self.bare(key));
        self.spend(weight);
    }

    /// Invalidates every key. Stamps go first, or a fill could slip in behind the clear.
    pub(crate) fn reset(&self) {
        self.watches.iter().for_each(Watches::notify_all);
        self.filter.iter().for_each(Filter::reset);
        self.stamps.bump_all(|| self.copies.store().clear());
        self.flags.invalidate_all();
    }

    /// Trust ends before the reset, so that no long-lived copy follows it. Returns whether the
    /// bus had been connected.
    pub(crate) fn disconnect(&self) -> bool {
        let changed = self.trust.set_connected(false);
        if changed {
            self.reset();
        }
        changed
    }

    /// Trust returns after the reset, so that no read from the gap gets a long life. Returns
    /// whether the bus had been disconnected.
    pub(crate) fn reconnect(&self) -> bool {
        self.reset();
        self.trust.set_connected(true)
    }

    pub(crate) fn extend_trust(&self, until: Instant) {
        self.trust.extend(until);
    }

    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.reset();
    }

    /// While it is off it keeps no copy, so a hit need not ask.
    pub(crate) fn set_off(&self, is_off: bool) {
        self.is_off.store(is_off, SeqCst);
        self.reset();
    }

    pub(crate) fn is_off(&self) -> bool {
        self.is_off.load(SeqCst)
    }

    /// Whether this instance would have heard of an eviction.
    pub(crate) fn is_trusted(&self) -> bool {
        self.trust.holds()
    }

    /// While it is not trusted, how old a read may be and still be shared with a new caller.
    /// Ask before taking the stamp.
    pub(crate) fn max_read_age(&self) -> Option<Duration> {
        let is_trusted = self.is_trusted() && self.tags.as_ref().is_none_or(|it| it.trust.holds());
        (!is_trusted).then_some(self.degraded_ttl)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(crate) fn size(&self) -> usize {
        self.copies.store().size()
    }

    /// Gives back the memory of copies that can no longer be served.
    pub(crate) async fn evict_expired_forever(&self) {
        loop {
            // Each round goes through all copies, so a large tier has them less often.
            let rounds = u32::try_from(self.size() / COPIES_PER_SWEEP_INTERVAL).unwrap_or(u32::MAX);
            sleep(SWEEP_INTERVAL.saturating_mul(rounds.max(1))).await;
            let afterlife = u64::try_from(self.afterlife.as_nanos()).unwrap_or(u64::MAX);
            let deadline = self.trust.timeline.moment(Instant::now()).saturating_sub(afterlife);
            self.copies.store().evict_expired(Deadline(deadline));
        }
    }

    fn spend(&self, bytes: u64) {
        self.budget.iter().for_each(|budget| budget.spend(bytes));
    }

    fn note_write(&self, key: &str) {
        self.watches.iter().for_each(|watches| watches.notify(key));
        self.filter.iter().for_each(|filter| filter.keys.insert(self.bare(key)));
    }

    /// This may serialize the value, so it is done before the stamp's lock is taken.
    fn weigh(&self, key: &str, found: &Found<V>) -> u64 {
        let value = found.entry.value().filter(|_| !found.is_unproven());
        let inputs = found.lineage().map_or(0, |lineage| lineage.size);
        self.copies.weigh(self.bare(key), value, found.size, inputs)
    }

    /// When this instance's copy of `found` ends, or would end.
    pub(crate) fn end_of(&self, found: &Found<V>, read: ReadContext) -> Instant {
        let (end, _) = self.deadline(found, read, Instant::now());
        end.min(self.trust.timeline.instant(found.copy_deadline.0 & !MARKS))
    }

    /// That of a copy which is made `now`, and whether that copy is short-lived.
    fn deadline(&self, found: &Found<V>, read: ReadContext, now: Instant) -> (Instant, bool) {
        let date = self.clock.now();
        let life = found.entry.ttl_at().remaining(date).unwrap_or(Duration::MAX);
        // The copy ends when a refresh is due, so that a hit never has to ask whether one is.
        let life = life.min(match found.refresh_in(self.refresh_ahead, date) {
            Some(Duration::ZERO) => DURING_REFRESH,
            due_in => due_in.unwrap_or(Duration::MAX),
        });
        let mut deadline = later(now, life.min(self.local_ttl));
        if let Some(ends) = found.lineage().and_then(|it| it.ends).filter(|_| !found.stands_in()) {
            deadline = deadline.min(ends.into());
        }
        // Tags and inputs that were read without trust in their events vouch for a copy only briefly.
        let unwatched = found.validity.as_ref().is_some_and(|validity| {
            (!validity.needs_trust && !validity.flags.is_empty())
                || validity.lineage.as_ref().is_some_and(|it| !lineage::is_trusted(it))
        });
        let short_lived = read.degraded || unwatched || !self.is_trusted();
        if short_lived {
            deadline = deadline.min(later(read.began, self.degraded_ttl));
        }
        (deadline, short_lived)
    }

    fn write(&self, key: &str, found: &Found<V>, weight: u64, read: ReadContext) {
        let (Found { entry, validity, .. }, now) = (found, Instant::now());
        let ((deadline, short_lived), is_unproven) =
            (self.deadline(found, read, now), found.is_unproven());
        if (deadline > now || is_unproven) && !self.is_closed() && !self.is_off() {
            let deadline = self.trust.timeline.moment(deadline) & !MARKS
                | if short_lived { SHORT_LIVED } else { 0 }
                | if found.stands_in() { STANDS_IN } else { 0 }
                | if found.lineage().is_some() { DERIVED } else { 0 };
            let unproven = || CacheValue::Missing { ttl_at: entry.ttl_at() };
            let copy = LocalCopy::new(
                if is_unproven { unproven() } else { entry.clone() },
                Deadline(deadline),
            );
            self.copies.set(self.bare(key), copy.with_validity(validity.clone()), weight);
        } else {
            self.copies.store().evict(self.bare(key));
        }
    }
}

#[inline]
fn lineage_of<V>(copy: &LocalCopy<V>) -> Option<&Lineage> {
    copy.validity()?.lineage.as_deref()
}

impl<V: Send + Sync> Spender for LocalTier<V> {
    fn bytes(&self) -> u64 {
        self.copies.table().map_or(0, Table::weight)
    }

    fn tighten(&self) {
        self.copies.table().into_iter().for_each(Table::tighten);
    }

    fn loosen(&self) {
        self.copies.table().into_iter().for_each(Table::loosen);
    }
}
