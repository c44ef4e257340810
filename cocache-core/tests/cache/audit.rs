//! The audit finds what is stale, and nothing else.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use cocache_api::CacheStore;
use cocache_core::{Audit, CoherentCache, ErrorKind, StaleEntry, Tag, Tier};

use crate::world::{Builder, Instance, NEW, OLD, World, ms, pass, timed};

/// A little more than the default settling time.
const SETTLED: u64 = 5200;

#[derive(Clone, Default)]
struct Findings(Arc<Mutex<Vec<StaleEntry>>>);

impl Findings {
    fn of(&self, audit: Audit<u32>) -> impl FnOnce(Builder) -> Builder + use<> {
        let findings = self.clone();
        |builder| {
            builder
                .audit(audit.on_stale(move |stale| findings.0.lock().unwrap().push(stale.clone())))
        }
    }

    fn take(&self) -> Vec<StaleEntry> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// An instance that audits every hit, and has [`OLD`] for the key 1 although its row is [`NEW`].
async fn outdated(
    world: &World,
    configure: impl FnOnce(Builder) -> Builder,
) -> (Instance, Findings) {
    let findings = Findings::default();
    let audit = findings.of(Audit::new(1.0));
    let cache = world.instance_with(|builder| configure(audit(builder))).await;
    assert_eq!(cache.read(1).await, OLD);
    world.commit(1, NEW);
    (cache, findings)
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_eviction_is_found_and_evicted_everywhere() {
    let world = World::new();
    let (cache, findings) = outdated(&world, |builder| builder.ttl_amplitude(ms(0))).await;
    let peer = world.instance().await;
    pass(60_000).await;
    assert_eq!((cache.read(1).await, peer.read(1).await), (OLD, OLD));

    pass(4900).await;
    assert_eq!((cache.stats().audited, findings.take()), (1, vec![]));
    pass(200).await;
    let [stale] = findings.take().try_into().unwrap();
    assert_eq!(
        (&*stale.cache, &*stale.key, stale.tier, stale.age.as_secs()),
        ("row", "1", Tier::Shared, 65)
    );
    assert_eq!(
        stale.to_string(),
        r#"the cache "row" had a stale entry for "1" in its shared tier, loaded 65s ago"#
    );
    let stats = cache.stats();
    assert_eq!((stats.stale_found, stats.source_loads), (1, 1));
    assert_eq!((peer.read(1).await, cache.read(1).await), (NEW, NEW));
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_read_is_sampled_in_both_tiers() {
    for (kind, is_local) in (0..4).flat_map(|kind| [(kind, true), (kind, false)]) {
        let (world, findings) = (World::new(), Findings::default());
        let cache = world.instance_with(findings.of(Audit::new(1.0))).await;
        if is_local { cache.clone() } else { world.instance().await }.read(1).await;
        world.commit(1, NEW);
        match kind {
            0 => drop(cache.get(&1).await.unwrap()),
            1 => drop(cache.get_cache(&1).await.unwrap()),
            2 => drop(cache.get_answer(&1).await.unwrap()),
            _ => drop(cache.get_many(&[2, 1]).await.unwrap()),
        }
        pass(SETTLED).await;
        let keys: Vec<_> = findings.take().into_iter().map(|stale| stale.key).collect();
        assert_eq!(keys, ["1"], "read {kind}, local: {is_local}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_whose_event_was_lost_is_found_in_the_local_tier() {
    let world = World::new();
    let (cache, findings) = outdated(&world, |builder| builder).await;
    world.store.evict("cocache:row:1").await.unwrap();
    cache.read(1).await;
    pass(SETTLED).await;
    assert_eq!(findings.take()[0].tier, Tier::Local);
}

#[tokio::test(start_paused = true)]
async fn missing_is_audited_both_ways_without_a_backend() {
    for (before, after) in [(None, Some(1)), (Some(1), None)] {
        let row = Arc::new(Mutex::new(before));
        let source = Arc::clone(&row);
        let builder = CoherentCache::<u32, u32>::builder("row").audit(Audit::new(1.0));
        let load = move |_| std::future::ready(io::Result::Ok(*source.lock().unwrap()));
        let cache = builder.source(load).build().await.unwrap();
        cache.get(&1).await.unwrap();
        *row.lock().unwrap() = after;
        assert_eq!(cache.get(&1).await.unwrap().as_deref(), before.as_ref());
        pass(SETTLED).await;
        assert_eq!(cache.stats().stale_found, 1);
        assert_eq!(cache.get(&1).await.unwrap().as_deref(), after.as_ref());
    }
}

#[tokio::test(start_paused = true)]
async fn an_eviction_within_the_settling_time_is_no_finding() {
    let world = World::new();
    let (cache, findings) = outdated(&world, |builder| builder).await;
    cache.read(1).await;
    pass(4900).await;
    world.instance().await.evict(&1).await.unwrap();
    pass(SETTLED).await;
    assert_eq!((cache.stats().audited, findings.take()), (1, vec![]));
}

#[tokio::test(start_paused = true)]
async fn an_equal_value_that_was_loaded_again_is_another_entry() {
    for by_tag in [false, true] {
        let world = World::new();
        let ((tags, _), tag) = (world.tags().await, Tag::new("all", 1));
        let tagged = |builder: Builder| builder.tags(&tags).key_tags(|_| [Tag::new("all", 1)]);
        let (cache, findings) = outdated(&world, tagged).await;
        let peer = world.instance_with(tagged).await;
        cache.read(1).await;
        pass(1000).await;

        world.commit(1, OLD);
        if by_tag { tags.evict([tag]).await } else { peer.evict(&1).await }.unwrap();
        assert_eq!(peer.read(1).await, OLD);
        // This write's eviction is still on its way when the settling time ends.
        pass(3900).await;
        world.commit(1, NEW);
        pass(1000).await;
        assert_eq!(findings.take(), [], "by tag: {by_tag}");
    }
}

#[tokio::test(start_paused = true)]
async fn evictions_of_other_keys_do_not_hide_a_finding() {
    let world = World::new();
    let (cache, findings) = outdated(&world, |builder| builder).await;
    cache.read(1).await;
    cache.evict_many(&(2..40_000).collect::<Vec<_>>()).await.unwrap();
    pass(SETTLED).await;
    assert_eq!(findings.take().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_difference_that_passes_or_cannot_be_confirmed_is_no_finding() {
    let changes: [fn(&World); 2] =
        [|world| world.commit(1, OLD), |world| world.source().failing = true];
    for change in changes {
        let world = World::new();
        let (cache, findings) = outdated(&world, |builder| builder).await;
        cache.read(1).await;
        pass(1000).await;
        change(&world);
        pass(SETTLED).await;
        assert_eq!((world.source().loads, findings.take()), (3, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_under_grace_is_not_audited() {
    let world = World::new();
    let (cache, _) = outdated(&world, |builder| builder.ttl(ms(1000)).grace(ms(60_000))).await;
    pass(2000).await;
    world.source().failing = true;
    assert_eq!(cache.read(1).await, OLD);
    world.source().failing = false;
    assert_eq!(cache.read(1).await, OLD);
    pass(SETTLED).await;
    assert_eq!((cache.stats().audited, world.source().loads), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn the_users_comparison_and_settling_time_decide() {
    let (world, findings) = (World::new(), Findings::default());
    let audit = Audit::with_comparison(1.0, |cached: &u32, current| cached / 10 == current / 10);
    let cache = world.instance_with(findings.of(audit.settling_time(ms(500)))).await;
    cache.read(1).await;
    for (row, found) in [(OLD + 1, 0), (NEW, 1)] {
        world.commit(1, row);
        cache.read(1).await;
        pass(600).await;
        assert_eq!(findings.take().len(), found);
    }
}

#[tokio::test(start_paused = true)]
async fn it_samples_its_share_and_keeps_to_its_rate() {
    for (share, rate, expected) in [(0.0, 10, 0..=0), (0.01, 1000, 95..=105), (1.0, 10, 100..=101)]
    {
        let world = World::new();
        let audit = Audit::new(share).max_loads_per_second(rate).settling_time(ms(50));
        let cache = world.instance_with(|builder| builder.audit(audit)).await;
        let keys: Vec<_> = (0..100).collect();
        cache.get_many(&keys).await.unwrap();
        for turn in 0..10_000 {
            // Under the cap, second looks count too.
            if share > 0.5 {
                world.commit(turn % 100, turn);
            }
            cache.read(turn % 100).await;
            pass(1).await;
        }
        let extra = world.source().loads as u64 - cache.stats().source_loads;
        assert!(expected.contains(&extra), "{extra} loads at a share of {share}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_key_hides_behind_those_that_are_always_read_before_it() {
    for in_one_batch in [false, true] {
        let (world, findings, keys) = (World::new(), Findings::default(), [3, 2, 1]);
        let audit = findings.of(Audit::new(1.0));
        let cache = world.instance_with(|builder| audit(builder).seed(1)).await;
        cache.get_many(&keys).await.unwrap();
        world.commit(1, NEW);
        for _ in 0..30 {
            if in_one_batch {
                cache.clear_local();
                cache.get_many(&keys).await.unwrap();
            } else {
                for key in keys {
                    cache.read(key).await;
                }
            }
            pass(SETTLED).await;
        }
        assert_eq!(findings.take().len(), 1, "in one batch: {in_one_batch}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_age_that_is_estimated_says_how_far_off_it_can_be() {
    let world = World::new();
    let (cache, findings) = outdated(&world, |builder| builder.ttl_amplitude(ms(30_000))).await;
    pass(100_000).await;
    cache.read(1).await;
    pass(SETTLED).await;
    let [stale] = findings.take().try_into().unwrap();
    assert!(stale.age.abs_diff(ms(105_000)) <= stale.age_margin, "{stale}");
    assert!(stale.to_string().ends_with("ago, give or take 30s"), "{stale}");
}

#[tokio::test(start_paused = true)]
async fn a_slow_audit_delays_no_caller_and_takes_no_turn() {
    let world = World::new();
    let (cache, _) = outdated(&world, |builder| builder.max_concurrent_loads(1)).await;
    world.source().latency = 20_000;
    assert_eq!(timed(cache.read(1)).await, (OLD, 0));
    pass(1).await;
    assert_eq!(world.source().loads, 2);
    world.source().latency = 0;
    assert_eq!(timed(cache.read(2)).await, (OLD, 0));
}

#[tokio::test(start_paused = true)]
async fn closing_ends_an_audit_that_is_settling() {
    let world = World::new();
    let (cache, findings) = outdated(&world, |builder| builder).await;
    cache.read(1).await;
    pass(1000).await;
    cache.close().await.unwrap();
    pass(SETTLED).await;
    assert_eq!((world.source().loads, findings.take()), (2, vec![]));
}

#[tokio::test]
async fn settings_that_make_no_sense_are_named() {
    let with_source = || World::new().local_builder();
    for (builder, cause) in [
        (with_source().audit(Audit::new(5.0)), "share must be from 0 to 1, and is 5"),
        (with_source().audit(Audit::new(f64::NAN)), "share must be from 0 to 1"),
        (with_source().audit(Audit::new(0.1).max_loads_per_second(0)), "`max_loads_per_second`"),
        (with_source().audit(Audit::new(0.1).settling_time(Duration::ZERO)), "`settling_time`"),
        (CoherentCache::builder("row").audit(Audit::new(0.1)), "`audit` needs a `source`"),
    ] {
        let error = builder.build().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(cause), "{error}");
    }
}
