use cocache_core::{CacheRegistry, Tag, WriteOutcome};

use crate::{
    link::DOWN,
    world::{NEW, World, timed},
};

#[tokio::test(start_paused = true)]
async fn one_call_closes_every_cache_and_their_tags_within_close_timeout() {
    let (world, registry) = (World::new(), CacheRegistry::new());
    let tags = world.tags().await.0;
    let failed_write = || async { Err::<(), ()>(()) };
    let mut caches = Vec::new();
    for name in ["a", "b", "c"] {
        let cache =
            world.instance_with(|cache| cache.name(name).tags(&tags).registry(&registry)).await;
        cache.update(&1, failed_write()).await.unwrap_err();
        caches.push(cache);
    }
    tags.update([Tag::new("row", 1)], failed_write()).await.unwrap_err();
    caches[0].link.state().store = DOWN;
    caches[2].link.state().store = DOWN;

    let (closed, took) = timed(registry.close()).await;
    let error = closed.unwrap_err();
    assert_eq!((error.keys().collect(), took), (vec!["cocache:a:1", "cocache:c:1"], 5000));
    assert_eq!(
        error.to_string(),
        r#"caches "a", "c" closed with 2 eviction(s) undelivered, so other instances can serve old values until you repeat that or their TTL ends"#
    );
    assert_eq!((registry.caches().len(), tags.stats().delayed_evictions), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_key_may_be_given_as_its_whole_storage_key() {
    for key in ["1", "cocache:row:1"] {
        let (world, registry) = (World::new(), CacheRegistry::new());
        let (_, peer) = world.outdated_pair(|cache| cache).await;
        let _registered = world.instance_with(|cache| cache.registry(&registry)).await;
        let cache = registry.get("row").unwrap();
        let found = cache.inspect(key).await.unwrap();
        assert_eq!((&*found.storage_key, found.shared.is_some()), ("cocache:row:1", true));
        assert_eq!(cache.evict(key).await.unwrap(), WriteOutcome::Applied);
        assert_eq!(peer.read(1).await, NEW);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_own_text_starts_like_the_prefix_is_still_found() {
    let (world, registry) = (World::new(), CacheRegistry::new());
    let instance = world.instance_with(|cache| cache.key_prefix("1").registry(&registry)).await;
    instance.read(12).await;
    let cache = registry.get("row").unwrap();
    assert_eq!(cache.inspect("12").await.unwrap().storage_key, "112");
    cache.evict("12").await.unwrap();
    assert_eq!(instance.stats().local_size, 0);
}
