//! `off` and `on`.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use cocache_core::CoherentCache;
use cocache_redis::Redis;
use serde_json::json;
use testbed::{RedisServer, eventually};

use crate::{Operator, products};

/// An instance whose source answers with the number of loads so far.
async fn counting(server: &RedisServer, loads: &Arc<AtomicU32>) -> CoherentCache<String, String> {
    let loads = Arc::clone(loads);
    let source =
        move |_| std::future::ready(io::Result::Ok(Some(loads.fetch_add(1, SeqCst).to_string())));
    products(&Redis::connect(server.url()).await.unwrap()).source(source).build().await.unwrap()
}

async fn is_caching(cache: &CoherentCache<String, String>) -> bool {
    cache.get("7").await.unwrap() == cache.get("7").await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_switch_reaches_running_instances_and_later_ones() {
    let (server, loads) = (RedisServer::start(), Arc::default());
    let (running, operator) = (counting(&server, &loads).await, Operator::at(&server.url()));
    for (off, on) in [(["off", "product"], ["on", "product"]), (["off", "--all"], ["on", "--all"])]
    {
        eventually("it caches", async || is_caching(&running).await).await;
        assert_eq!(operator.json(&off, 0)["off"], json!(["product"]));
        eventually("it is off", async || running.stats().off).await;
        let later = counting(&server, &loads).await;
        assert!(!is_caching(&later).await && !is_caching(&running).await);

        assert_eq!(operator.json(&on, 0)["on"], json!(["product"]));
        eventually("the later one caches", async || is_caching(&later).await).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_would_have_no_effect_is_refused() {
    let server = RedisServer::start();
    let (redis, operator) =
        (Redis::connect(server.url()).await.unwrap(), Operator::at(&server.url()));
    let _products = counting(&server, &Arc::default()).await;
    let sessions =
        CoherentCache::<u32, String>::builder("session").backend(&redis).build().await.unwrap();
    let refusal = |args: &[&str]| {
        let (code, _, error) = operator.run(args);
        assert_eq!(code, 2, "{args:?}");
        error
    };
    assert!(refusal(&["off", "session"]).contains("has no source"));
    assert!(refusal(&["off", "prodcut"]).contains("did you mean `product`?"));
    assert!(refusal(&["off"]).contains("required"));

    sessions.set(&1, "kept".to_owned()).await.unwrap();
    assert_eq!(operator.json(&["off", "--all"], 0)["without_source"], json!(["session"]));
    assert!(refusal(&["on", "product"]).contains("cocache on --all"));
    assert_eq!(*sessions.get(&1).await.unwrap().unwrap(), "kept");
}
