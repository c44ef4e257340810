//! Environments or tenants that share one Redis.

use cocache_core::{CacheRegistry, CoherentCache, ErrorKind, Tag, Tags};
use cocache_redis::Redis;
use testbed::eventually;

use crate::{assert_names, cache, start};

async fn tenant(redis: &Redis) -> (CoherentCache<u64, u8>, Tags) {
    let tags = Tags::new(redis).await.unwrap();
    let builder = cache(redis).tags(&tags).key_tags(|id| [Tag::new("a", id)]);
    (builder.build().await.unwrap(), tags)
}

#[tokio::test]
async fn keys_events_tags_and_clears_stay_in_their_namespace() {
    let (server, redis) = start().await;
    let [one, two] = ["one", "one.2"].map(|name| redis.with_namespace(name).unwrap());
    let others = [tenant(&redis).await, tenant(&two).await];
    for (values, _) in &others {
        values.set(&7, 1).await.unwrap();
    }
    let ((values, tags), (peer, peer_tags)) = (tenant(&one).await, tenant(&one).await);
    assert_eq!(values.get(&7).await.unwrap(), None);
    values.set(&7, 2).await.unwrap();
    assert_eq!(server.query::<u8>(&["EXISTS", "one:cocache:user:7", "one:cocache::tag:a:7"]), 2);
    assert_eq!(server.query::<Vec<String>>(&["PUBSUB", "CHANNELS", "one:?*"]), ["one:user"]);

    tags.evict([Tag::new("a", 7)]).await.unwrap();
    tags.clear("a").await.unwrap();
    values.clear().await.unwrap();
    let heard = |stats: cocache_core::Stats| (stats.events_received, stats.resets);
    eventually("the peer hears", async || {
        [heard(peer.stats()), heard(peer_tags.stats())] == [(1, 2); 2]
    })
    .await;
    for (values, tags) in &others {
        assert_eq!(*values.get(&7).await.unwrap().unwrap(), 1);
        assert_eq!([heard(values.stats()), heard(tags.stats())], [(0, 1); 2]);
    }
}

#[tokio::test]
async fn the_registry_takes_a_key_as_redis_shows_it() {
    let ((server, redis), registry) = (start().await, CacheRegistry::new());
    let redis = redis.with_namespace("one").unwrap();
    let values: CoherentCache<u64, u8> = cache(&redis).registry(&registry).build().await.unwrap();
    values.set(&7, 1).await.unwrap();
    let [shown]: [String; 1] = server.query(&["KEYS", "*:user:7"]);
    assert_eq!(shown, "one:cocache:user:7");

    let registered = registry.get("user").unwrap();
    assert!(registered.inspect(&shown).await.unwrap().shared.is_some());
    registered.evict(&shown).await.unwrap();
    assert_eq!(values.get(&7).await.unwrap(), None);
}

#[tokio::test]
async fn a_name_that_could_reach_into_another_namespace_is_refused() {
    let (_server, redis) = start().await;
    for name in ["", "a:b", "{a}", "a*", "cocache", &"a".repeat(65)] {
        assert_names(&redis.with_namespace(name).unwrap_err(), ErrorKind::Config, "`namespace`");
    }
}
