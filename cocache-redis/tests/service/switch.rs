//! The off switch. The tests of the `cocache` program throw it on a real Redis.

use std::{io, time::Duration};

use cocache_api::{Backend, CatalogEntry, ClientId};
use cocache_core::{BloomKeyFilter, ErrorKind};
use futures_util::future::join_all;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::{Cache, Caches, Source, read};

#[tokio::test(start_paused = true)]
async fn reads_go_to_the_source_and_writes_still_evict() {
    let (source, [one, other]) = (Source::default(), Caches::fleet());
    let off = source.builder("row").build_in(&one).await.unwrap();
    let peer = source.builder("row").build_in(&other).await.unwrap();
    let page = Cache::builder("page").build_in(&one).await.unwrap();
    tokio::join!(read(&off, 7), read(&peer, 7));
    source.write();

    one.registry().get("row").unwrap().switch_off().unwrap();
    assert_eq!([read(&off, 7).await, read(&peer, 7).await], ["1", "0"]);
    assert!(off.stats().off && one.health().to_string().ends_with("it is switched off"));
    page.get_with(&1, async || io::Result::Ok(Some(read(&off, 7).await))).await.unwrap();
    off.set(&8, "1".to_owned()).await.unwrap();
    assert_eq!([off.stats().local_size, page.stats().local_size], [0, 0]);

    off.evict(&7).await.unwrap();
    assert_eq!(read(&peer, 7).await, "1");
    one.registry().get("row").unwrap().switch_on();
    let loads = off.stats().source_loads;
    assert_eq!((read(&off, 7).await, off.stats().source_loads), ("1".into(), loads));
    assert!(one.health().is_healthy());
}

#[tokio::test(start_paused = true)]
async fn no_running_load_no_key_filter_and_no_grace_answers_for_the_source() {
    let [caches] = Caches::fleet();
    let cache = Source::default().builder("row").grace(Duration::from_secs(60));
    let cache = cache.key_filter(BloomKeyFilter::new(100, 0.001).unwrap());
    let cache =
        cache.key_listing(async || io::Result::Ok([7_u64, 9])).build_in(&caches).await.unwrap();
    read(&cache, 9).await;
    assert_eq!(cache.get(&8).await.unwrap(), None);

    let gate = Notify::new();
    let running =
        cache.get_with(&7, async || io::Result::Ok(Some((gate.notified().await, "old".into()).1)));
    let switched = async {
        caches.registry().switch_off();
        let value = read(&cache, 7).await;
        gate.notify_one();
        value
    };
    assert_eq!(tokio::join!(biased; running, switched).1, "0");
    sleep(Duration::from_secs(20)).await;
    assert_eq!((read(&cache, 8).await, cache.stats().local_size), ("0".into(), 0));
    assert!(cache.get_with(&9, async || Err(io::Error::other("down"))).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_cache_without_a_source_refuses_and_stays_on_when_all_go_off() {
    let [caches] = Caches::fleet();
    let sessions = Cache::builder("session").build_in(&caches).await.unwrap();
    sessions.set(&7, "kept".to_owned()).await.unwrap();
    let error = caches.registry().get("session").unwrap().switch_off().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    caches.registry().switch_off();
    let later = Source::default().builder("row").build_in(&caches).await.unwrap();
    assert_eq!(
        (read(&sessions, 7).await, sessions.stats().off, later.stats().off),
        ("kept".into(), false, true)
    );
}

#[tokio::test(start_paused = true)]
async fn the_fleets_switch_is_obeyed_at_the_start_on_a_clear_and_without_one() {
    let (source, [one, other]) = (Source::default(), Caches::fleet());
    let (store, bus) = (Backend::<String>::store(&one), Backend::<String>::bus(&one));
    let throw =
        async |ttl| store.catalog().unwrap().announce(CatalogEntry::Off(None), ttl).await.unwrap();
    let running = source.builder("row").build_in(&one).await.unwrap();
    throw(Duration::MAX).await;
    let later = source.builder("row").build_in(&other).await.unwrap();
    assert!(later.stats().off && !running.stats().off);

    bus.publish_clear("row", &ClientId::new("operator").unwrap()).await.unwrap();
    sleep(Duration::from_millis(1)).await;
    one.registry().switch_on();
    assert!(running.stats().off, "a process cannot overrule it");
    throw(Duration::ZERO).await;
    sleep(Duration::from_secs(31)).await;
    assert!(!later.stats().off && !running.stats().off);
}

#[tokio::test(start_paused = true)]
async fn a_cache_with_loaders_obeys_from_its_first_load_and_still_answers_a_plain_read() {
    let [one, other] = Caches::fleet();
    one.registry().switch_off();
    let cache = Cache::builder("row").build_in(&one).await.unwrap();
    let peer = Cache::builder("row").build_in(&other).await.unwrap();
    peer.set(&7, "set".to_owned()).await.unwrap();
    let loaded = cache.get_with(&7, async || io::Result::Ok(Some("loaded".to_owned()))).await;
    assert_eq!([loaded.unwrap().unwrap().as_str(), &read(&cache, 7).await], ["loaded", "set"]);
}

#[tokio::test(start_paused = true)]
async fn callers_whose_loads_fail_do_not_queue_behind_each_other() {
    let [caches] = Caches::fleet();
    let cache = Source::default().builder("row").build_in(&caches).await.unwrap();
    caches.registry().switch_off();
    let (query, began) = (Duration::from_millis(10), Instant::now());
    let fail = async || Err::<Option<String>, _>((sleep(query).await, io::Error::other("no")).1);
    join_all((0..50).map(|_| cache.get_with(&7, fail))).await;
    assert!(began.elapsed() <= query * 4, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn the_fleets_switch_outlasts_a_store_that_loses_its_data() {
    let [one, other] = Caches::fleet();
    let store = Backend::<String>::store(&one);
    let catalog = store.catalog().unwrap();
    catalog.announce(CatalogEntry::Off(None), CatalogEntry::OFF_TTL).await.unwrap();
    let running = Source::default().builder("row").build_in(&one).await.unwrap();
    for entry in catalog.catalog_entries().await.unwrap() {
        catalog.announce(entry, Duration::ZERO).await.unwrap();
    }
    sleep(Duration::from_secs(31)).await;
    let later = Source::default().builder("row").build_in(&other).await.unwrap();
    assert!(running.stats().off && later.stats().off);
}
