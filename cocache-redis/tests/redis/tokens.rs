//! How the tokens of an entry's tags are fetched, and kept in Redis.

use std::{sync::Arc, time::Duration};

use cocache_api::{Backend, Token};
use cocache_core::{Tag, Tags};
use cocache_redis::Redis;
use testbed::{Cluster, RedisServer, eventually};

use crate::{cache, connect, named, start, until_copied};

/// The tokens of the first `count` tags. `None` stands for an error.
async fn obtain(redis: &Redis, count: usize) -> Vec<Option<Token>> {
    let keys: Vec<Arc<str>> = (0..count).map(|id| format!("cocache::tag:a:{id}").into()).collect();
    let store = Backend::<String>::store(redis);
    let tokens = store.tokens().unwrap().obtain_tokens(&keys, Token(7), Duration::from_secs(600));
    tokens.await.into_iter().map(|answer| Some(answer.ok()?.unwrap().token)).collect()
}

#[tokio::test]
async fn a_hundred_take_one_script() {
    let (server, redis) = start().await;
    let first = obtain(&redis, 1).await;
    let before = server.calls("evalsha");
    let all = obtain(&redis, 100).await;
    assert_eq!((server.calls("evalsha") - before, all.iter().flatten().count()), (1, 100));
    assert_eq!(all[0], first[0], "a token that was there stays");
    assert_eq!(obtain(&redis, 100).await, all);
}

/// A cluster's only node, taken for a single server, refuses scripts as a proxy over shards does.
#[tokio::test]
async fn a_server_that_keeps_slots_apart_gets_a_script_for_each_and_is_not_asked_twice() {
    let server = RedisServer::with_args(&["--cluster-enabled", "yes"]);
    Cluster::of_one(&server);
    let redis = connect(server.url()).await;
    let tokens = obtain(&redis, 10).await;
    assert_eq!((tokens.iter().flatten().count(), obtain(&redis, 10).await), (10, tokens));
    assert_eq!(server.info("errorstat_CROSSSLOT").unwrap(), "count=1");
}

#[tokio::test]
async fn a_full_server_still_gives_those_that_it_has() {
    let (server, redis) = start().await;
    let known = obtain(&redis, 2).await;
    server.run(&["DEL", "cocache::tag:a:0"]);
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(obtain(&redis, 2).await, [None, known[1]]);

    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    let before = server.calls("evalsha");
    obtain(&redis, 2).await;
    assert_eq!(server.calls("evalsha") - before, 1, "they go together again");
}

/// Under `volatile-lru`, a full Redis drops the keys that have been idle longest.
#[tokio::test]
async fn one_that_is_in_use_does_not_look_idle() {
    const TOKEN: &str = "cocache::tag:a:7";
    let (server, redis) = start().await;
    let tags = Tags::builder(&redis).store_timeout(Duration::from_secs(60)).build().await.unwrap();
    let builder = cache(&redis).tags(&tags).key_tags(|id| [Tag::new("a", id)]);
    let names = builder.source(named).build().await.unwrap();
    names.get(&7).await.unwrap();
    until_copied(&names, 1).await;

    let age = "return redis.call('RESTORE', KEYS[1], redis.call('PTTL', KEYS[1]), \
        redis.call('DUMP', KEYS[1]), 'REPLACE', 'IDLETIME', 1000)";
    server.run(&["EVAL", age, "1", TOKEN]);
    let idle = || server.query::<u64>(&["OBJECT", "IDLETIME", TOKEN]);
    assert!(idle() >= 999);
    eventually("the token is as fresh as its entry", async || {
        names.clear_local();
        names.get(&7).await.unwrap();
        idle() < 999
    })
    .await;
    assert_eq!(names.stats().source_loads, 1);
}
