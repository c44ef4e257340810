use std::{
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use async_trait::async_trait;
use cocache_api::Capabilities;
use cocache_core::{BoxError, CacheSource, CoherentCache, ErrorKind, LoadError, Loaded};
use futures_util::future::join_all;

use crate::{
    link::State,
    world::{NEW, OLD, World, ms, pass, timed},
};

#[tokio::test(start_paused = true)]
async fn a_load_that_takes_too_long_is_an_error_and_frees_its_lease() {
    let world = World::new();
    let (instance, peer) = (world.instance().await, world.instance().await);
    world.source().latency = 31_000;
    let (read, took) = timed(instance.get(&1)).await;
    assert_eq!(
        (read.unwrap_err().kind(), took, instance.stats().load_errors),
        (ErrorKind::Timeout, 30_000, 1)
    );
    world.source().latency = 0;
    assert_eq!(peer.read(1).await, OLD);
}

#[tokio::test(start_paused = true)]
async fn a_failed_load_keeps_no_other_instance_waiting() {
    let world = World::new();
    let (instance, peer) = (world.instance().await, world.instance().await);
    world.source().failing = true;
    let error = instance.get(&1).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Source && error.cause().is::<io::Error>());
    world.source().failing = false;
    assert!(timed(peer.read(1)).await.1 <= 1);
}

#[tokio::test(start_paused = true)]
async fn a_reader_waits_lease_wait_for_another_instance_and_then_loads_too() {
    let world = World::new();
    let instances = [world.instance().await, world.instance().await, world.instance().await];
    world.source().latency = 20_000;
    let slow = tokio::spawn(instances[0].read(1));
    pass(400).await;
    (world.source().latency, world.source().failing) = (0, true);
    let waited = timed(instances[1].get(&1)).await.1;
    assert!((600..=650).contains(&waited), "{waited} ms");
    assert!(instances[1].link.state().requests.len() < 35, "it polls with backoff");

    world.source().failing = false;
    assert_eq!(timed(instances[2].read(1)).await, (OLD, 0), "a lease delays others only once");
    slow.await.unwrap();
    assert_eq!((world.shared(1).await, instances[0].stats().refused_fills), (Some(OLD), 1));
}

#[tokio::test(start_paused = true)]
async fn waiters_elect_one_more_loader_and_then_each_runs_its_own() {
    let (instance, calls) = (World::new().instance().await, AtomicU32::new(0));
    let read = |caller: u32| {
        let (instance, calls) = (&instance, &calls);
        timed(instance.get_with(&1, move || async move {
            calls.fetch_add(1, SeqCst);
            pass(100).await;
            Err::<Option<u32>, _>(caller)
        }))
    };
    let reads = join_all((0..10).map(read)).await;
    let mut rounds = Vec::new();
    for (caller, (read, took)) in (0..).zip(reads) {
        assert!(matches!(read, Err(LoadError::Loader(own)) if own == caller));
        rounds.push(took / 100);
    }
    rounds.sort_unstable();
    assert_eq!((rounds, calls.load(SeqCst)), (vec![1, 2, 3, 3, 3, 3, 3, 3, 3, 3], 10));
}

#[tokio::test(start_paused = true)]
async fn a_loader_that_never_ends_does_not_keep_its_waiters_for_good() {
    let instance = World::new().instance().await;
    let stuck = instance.get_with(&1, std::future::pending::<io::Result<Option<u32>>>);
    tokio::select! {
        biased;
        _ = stuck => unreachable!(),
        read = tokio::time::timeout(ms(600_000), instance.read(1)) => assert_eq!(read, Ok(OLD)),
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_with_a_loader_does_not_take_a_miss_or_an_error_from_another() {
    let world = World::new();
    (world.source().latency, world.source().failing) = (10, true);
    let failing = world.instance().await.cache;
    let slow = World::new().instance().await.link;
    slow.state().store = crate::link::Health::Slow(ms(10));
    let sourceless =
        CoherentCache::builder("row").store(Arc::new(slow.clone())).bus(Arc::new(slow));
    for cache in [failing, sourceless.build().await.unwrap()] {
        let (first, second) = tokio::join!(biased; cache.get(&1), cache.get_with(&1, || async { io::Result::Ok(Some(NEW)) }));
        assert_eq!((first.ok().flatten(), second.unwrap().as_deref()), (None, Some(&NEW)));
    }
}

/// A cache whose source reads the key `next(key)` from the same cache, unless that is `None`.
async fn recursive(next: fn(u32) -> Option<u32>) -> CoherentCache<u32, u32> {
    let slot = Arc::new(OnceLock::<CoherentCache<u32, u32>>::new());
    let own = Arc::clone(&slot);
    let source = move |key| {
        let cache = own.get().unwrap().clone();
        async move {
            pass(10).await;
            let Some(next) = next(key) else { return Ok(Some(0)) };
            cache.get(&next).await.map(|depth| depth.map(|depth| *depth + 1))
        }
    };
    let cache = World::new().instance_with(|builder| builder.source(source)).await.cache;
    slot.get_or_init(|| cache).clone()
}

#[tokio::test(start_paused = true)]
async fn a_load_that_asks_for_its_own_key_gets_an_error() {
    for next in [Some, |key| Some((key + 1) % 3)] {
        let cache = recursive(next).await;
        for (read, took) in
            [timed(cache.get_many(&[1])).await, timed(cache.get_many(&[1, 2])).await]
        {
            assert!(read.unwrap_err().to_string().contains("asked for its own key") && took < 100);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_may_ask_for_other_keys_even_of_its_own_batch_or_of_another_cache() {
    let cache = recursive(|key| key.checked_sub(1)).await;
    let (depths, took) = timed(cache.get_many(&[3, 2, 1])).await;
    assert_eq!(depths.unwrap(), [3, 2, 1].map(|depth| Some(Arc::new(depth))));
    assert!(took < 100);

    let other = World::new().instance().await;
    let nested = cache.get_with(&7, || async { io::Result::Ok(Some(other.read(7).await)) });
    assert_eq!(nested.await.unwrap().as_deref(), Some(&OLD));
}

#[tokio::test(start_paused = true)]
async fn loads_in_two_tasks_that_wait_for_each_other_end() {
    let cache = recursive(|key| Some(1 - key)).await;
    let (first, second) = tokio::join!(cache.get(&0), cache.get(&1));
    assert!(first.is_err() && second.is_err());
}

struct OwnTtl;

#[async_trait]
impl CacheSource<u32, u32> for OwnTtl {
    async fn load(&self, key: &u32) -> Result<Option<Loaded<u32>>, BoxError> {
        Ok(Some(Loaded::new(*key).with_ttl(ms(u64::from(*key)))))
    }

    async fn load_many(&self, _: &[u32]) -> Result<Vec<Option<Loaded<u32>>>, BoxError> {
        Ok(Vec::new())
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_can_set_a_ttl_and_must_answer_every_key() {
    let world = World::new();
    let instance = world.instance_with(|builder| builder.custom_source(OwnTtl)).await;
    let ttl_at = instance.get_ttl_at(&5000).await.unwrap().unwrap();
    assert_eq!(ttl_at.remaining(world.clock.now()), Some(ms(5000)));
    assert_eq!(
        (instance.read(0).await, world.shared(0).await, instance.stats().local_size),
        (0, None, 1)
    );
    assert!(
        instance.get_many(&[1, 2]).await.unwrap_err().to_string().contains("0 answers for 2 keys")
    );
}

/// Each key takes as many milliseconds as it says. It has no `load_many` of its own.
struct OneByOne;

#[async_trait]
impl CacheSource<u32, u32> for OneByOne {
    async fn load(&self, key: &u32) -> Result<Option<Loaded<u32>>, BoxError> {
        tokio::time::sleep(ms(u64::from(*key))).await;
        Ok(Some(Loaded::new(*key)))
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_a_custom_source_that_times_out_is_tried_key_by_key_until_one_fails() {
    let world = World::new();
    let instance =
        world.instance_with(|builder| builder.custom_source(OneByOne).load_timeout(ms(100))).await;
    let (read, took) = timed(instance.get_many(&[60, 70])).await;
    assert_eq!((read.unwrap(), took), (vec![Some(Arc::new(60)), Some(Arc::new(70))], 100 + 130));

    let (read, took) = timed(instance.get_many(&[200, 300, 400])).await;
    assert_eq!((read.unwrap_err().kind(), took), (ErrorKind::Timeout, 100 + 100));
}

#[tokio::test(start_paused = true)]
async fn a_batch_goes_in_chunks_and_a_plain_source_takes_sixteen_keys_at_a_time() {
    for (batch_size, requests) in [(40, [40, 24].repeat(3)), (1, vec![1; 192])] {
        let (world, capabilities) =
            (World::new(), Capabilities::BASIC.with_fences().with_batch_size(batch_size));
        let instance = world
            .instance_on(
                State { capabilities: Some(capabilities), ..State::default() },
                |builder| builder,
            )
            .await;
        world.source().latency = 10;
        assert_eq!(timed(instance.get_many(&(0..64).collect::<Vec<_>>())).await.1, 40);
        assert_eq!(instance.link.state().requests, requests);
    }
}

#[tokio::test]
async fn every_future_is_send() {
    async fn send<T>(future: impl Future<Output = T> + Send) -> T {
        future.await
    }
    let (world, save) = (World::new(), || async { io::Result::Ok(NEW) });
    let cache = send(world.local_builder().build()).await.unwrap();
    send(cache.get(&1)).await.unwrap();
    send(cache.get_with(&1, || world.clone().load(1))).await.unwrap();
    send(cache.get_many([1].iter().filter(|key| **key > 0))).await.unwrap();
    send(cache.set_many([(1, NEW)])).await.unwrap();
    send(cache.evict_many(&[1])).await.unwrap();
    send(cache.update(&1, save())).await.unwrap();
    send(send(cache.begin_write([&1])).await.finish()).await;
    send(cache.clear()).await.unwrap();
    send(cache.write_through(&1, save())).await.unwrap();
    assert_eq!(send(cache.get_cache(&1)).await.unwrap().unwrap().value(), Some(&NEW));
    send(cache.close()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn flatten_gives_the_callers_own_error_type() {
    let cache = cocache_core::CoherentCache::<String, u32>::builder("row").build().await.unwrap();
    let read = async |key: &str| -> anyhow::Result<_> {
        let load = || async { anyhow::bail!("the loader's own") };
        Ok(cache.get_with(key, load).await.map_err(cocache_core::LoadError::flatten)?.is_some())
    };
    assert_eq!(read("a").await.unwrap_err().to_string(), "the loader's own");
    let too_long = read(&"a".repeat(9000)).await.unwrap_err();
    assert_eq!(too_long.downcast_ref::<cocache_core::Error>().unwrap().kind(), ErrorKind::TooLarge);
}
