//! Stamps and trust on real threads, in the interleavings that shuttle picks.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cocache_api::{
    __validity::{Life, Validity},
    CacheValue, ClientSideCache, Deadline, LocalCopy, TtlAt,
};
use shuttle::thread;
use tokio::time::Instant;

use super::{
    Declared, Flags, FlagsAsStore, Found, LocalTier, Provenance, ReadContext, TagView,
    stripes::SlotStripes, tags::TagVerdict, trust::Trust,
};
use crate::{clock::Clock, key::KeySpace, settings::Settings, sync::Mutex};

pub(crate) const KEY: &str = "key";
const OLD: u8 = 1;
const NEW: u8 = 2;

/// A store whose every call is a point at which threads can switch.
#[derive(Default)]
struct Copies(Mutex<BTreeMap<String, LocalCopy<u8>>>);

impl ClientSideCache<u8> for Copies {
    fn get(&self, key: &str) -> Option<LocalCopy<u8>> {
        self.0.lock().get(key).cloned()
    }

    fn set(&self, key: &str, copy: LocalCopy<u8>) {
        self.0.lock().insert(key.to_owned(), copy);
    }

    fn evict(&self, key: &str) {
        self.0.lock().remove(key);
    }

    fn size(&self) -> usize {
        self.0.lock().len()
    }

    fn clear(&self) {
        self.0.lock().clear();
    }
}

/// Runs `test` in 5,000 interleavings, which are the same each time.
pub(crate) fn explore(test: impl Fn() + Send + Sync + 'static) {
    shuttle::check_random_with_seed(test, 1, 5000);
}

/// A tier that keeps nothing while it is not trusted.
pub(crate) fn tier() -> Arc<LocalTier<u8>> {
    let settings = Settings { degraded_ttl: Duration::ZERO, ..Settings::default() };
    let copies = super::Copies::Custom(Box::new(Copies::default()));
    Arc::new(LocalTier::new(copies, KeySpace::new(""), &settings, Clock::SYSTEM, 0, None))
}

fn copy(tier: &LocalTier<u8>) -> Option<u8> {
    let (key, declared) = (crate::key::KeyRef::of_text(KEY), &Declared::NOTHING);
    let usual = tier.peek(key, declared, |entry| entry.value().copied());
    usual.or_else(|| Some(tier.get(KEY, declared)?.entry.value().copied()))?
}

/// Reads `source` as a miss does: the stamp first, and the copy last.
fn read(tier: &LocalTier<u8>, source: &Mutex<u8>) {
    let (stamp, began) = (tier.stamp(KEY), Instant::now());
    let entry = CacheValue::new(Some(*source.lock()), TtlAt::FOREVER);
    tier.fill(
        KEY,
        stamp,
        &Found::plain(entry, Provenance::Loaded),
        ReadContext { began, degraded: false },
    );
}

/// Runs `write` beside a reader, and requires that the old value is never served after it.
fn race_with_a_reader(write: fn(&LocalTier<u8>, &Mutex<u8>)) {
    explore(move || {
        let (tier, source) = (tier(), Mutex::new(OLD));
        thread::scope(|scope| {
            scope.spawn(|| read(&tier, &source));
            write(&tier, &source);
            assert_ne!(copy(&tier), Some(OLD));
        });
        assert_ne!(copy(&tier), Some(OLD));
    });
}

/// A load takes the key's flag, and then reads its copy.
#[test]
fn a_load_that_reads_an_old_copy_has_a_flag_that_is_marked() {
    let removals: [fn(&LocalTier<u8>); 2] = [|tier| _ = tier.invalidate(KEY), LocalTier::reset];
    for remove in removals {
        explore(move || {
            let tier = tier();
            read(&tier, &Mutex::new(OLD));
            let (flag, copy) = thread::scope(|scope| {
                let load = scope.spawn(|| (tier.flags.watch(KEY).0, copy(&tier)));
                remove(&tier);
                load.join().unwrap()
            });
            assert!(copy.is_none() || flag.evicted.load(std::sync::atomic::Ordering::SeqCst) != 0);
        });
    }
}

/// Without a store, grace and refresh read an old copy and fill it in again.
#[test]
fn an_old_copy_that_is_put_back_does_not_outlive_an_invalidation_or_a_reset() {
    let removals: [fn(&LocalTier<u8>); 2] = [|tier| _ = tier.invalidate(KEY), LocalTier::reset];
    for remove in removals {
        explore(move || {
            let (tier, context) = (tier(), ReadContext { began: Instant::now(), degraded: false });
            let life = Some(Life { loaded_at: Clock::SYSTEM.now(), expires_at: TtlAt::FOREVER });
            let validity = Some(Arc::new(Validity { life, ..Validity::default() }));
            let entry = CacheValue::new(Some(OLD), TtlAt::FOREVER);
            tier.fill(
                KEY,
                tier.stamp(KEY),
                &Found::new(entry, validity, Provenance::Loaded),
                context,
            );
            assert!(tier.get_aged(None, KEY, &Declared::NOTHING).is_some());
            thread::scope(|scope| {
                scope.spawn(|| {
                    let stamp = tier.stamp(KEY);
                    tier.get_aged(None, KEY, &Declared::NOTHING)
                        .map(|old| tier.fill(KEY, stamp, &old, context))
                });
                remove(&tier);
            });
            assert_eq!(copy(&tier), None);
        });
    }
}

#[test]
fn no_fill_outlives_an_invalidation() {
    race_with_a_reader(|tier, source| {
        *source.lock() = NEW;
        tier.invalidate(KEY);
    });
}

#[test]
fn no_fill_outlives_a_reset() {
    race_with_a_reader(|tier, source| {
        *source.lock() = NEW;
        tier.reset();
    });
}

#[test]
fn no_fill_outlives_a_gap_in_the_subscription() {
    race_with_a_reader(|tier, source| {
        tier.disconnect();
        *source.lock() = NEW;
        tier.reconnect();
    });
}

#[test]
#[should_panic(expected = "left != right")]
fn a_write_that_moves_no_stamp_is_caught() {
    race_with_a_reader(|tier, source| {
        *source.lock() = NEW;
        tier.copies.store().evict(KEY);
    });
}

/// A process wakes from a freeze. Its bus applies an event, and then renews the trust.
#[test]
fn a_heartbeat_does_not_vouch_for_a_copy_that_an_earlier_event_removed() {
    explore(|| {
        let tier = tier();
        read(&tier, &Mutex::new(OLD));
        tier.extend_trust(Instant::now());
        thread::scope(|scope| {
            scope.spawn(|| {
                tier.invalidate(KEY);
                tier.extend_trust(Instant::now() + Duration::from_secs(3600));
            });
            assert_eq!(copy(&tier), None);
        });
    });
}

#[test]
fn a_late_heartbeat_does_not_undo_a_disconnect() {
    explore(|| {
        let tier = tier();
        thread::scope(|scope| {
            scope.spawn(|| tier.extend_trust(Instant::now() + Duration::from_secs(3600)));
            tier.disconnect();
            assert!(!tier.is_trusted());
        });
        assert!(!tier.is_trusted());
    });
}

/// An event and this instance's own write evict one tag at once. Only one finds a flag to mark.
#[test]
fn a_tag_is_invalid_once_any_of_its_evictions_has_returned() {
    explore(|| {
        let flags = Arc::new(Flags::new());
        let (store, flag) = (FlagsAsStore(Arc::clone(&flags)), flags.watch(KEY).0);
        let validity = Validity { flags: [flag].into(), needs_trust: true, ..Validity::default() };
        let stripes = SlotStripes::of(&validity.flags);
        let copy = LocalCopy::new(CacheValue::new(Some(OLD), TtlAt::FOREVER), Deadline(u64::MAX));
        let copy = copy.with_validity(Some(Arc::new(validity)));
        let view = TagView { flags, trust: Arc::new(Trust::new(Clock::SYSTEM)) };
        let is_served =
            || view.judge(&copy, Some(&stripes), &Declared::NOTHING) != TagVerdict::Refused;
        thread::scope(|scope| {
            scope.spawn(is_served);
            scope.spawn(|| store.evict(KEY));
            store.evict(KEY);
            assert!(!is_served());
        });
    });
}
