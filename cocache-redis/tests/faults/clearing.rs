//! A clear while its keys move, or its server changes. It is made a step at a time, so that the change
//! falls between two steps.

use cocache_api::{ClearCursor, DistributedCache};
use cocache_core::Backend;
use cocache_redis::{Redis, RedisConfig};
use testbed::{Cluster, Proxy, RedisServer, eventually};

const PREFIX: &str = "cocache:row:";

fn plant(server: &RedisServer, tag: &str) {
    let script = "for n = 1, 3000 do redis.call('SET', KEYS[1] .. n, 1) end";
    server.run(&["EVAL", script, "1", &format!("{PREFIX}{{{tag}}}")]);
}

/// Goes on from `cursor`, and begins again after an error, as a cache does.
async fn finish(store: &dyn DistributedCache<String>, mut cursor: Option<ClearCursor>) {
    eventually("the clear has ended", async || {
        let step = store.clear(PREFIX, cursor.take()).await;
        let is_done = matches!(step, Ok(None));
        cursor = step.ok().flatten();
        is_done
    })
    .await;
}

#[tokio::test]
async fn it_begins_again_on_a_new_server() {
    let (first, second) = (RedisServer::start(), RedisServer::start());
    plant(&first, "a");
    plant(&second, "a");
    let network = Proxy::start(&first).await;
    let store = Backend::<String>::store(&Redis::connect(network.url()).await.unwrap());
    let mut cursor = None;
    for _ in 0..3 {
        cursor = store.clear(PREFIX, cursor).await.unwrap();
    }
    network.retarget(&second);
    network.cut();
    eventually("it has reconnected", async || {
        store.get("any").await.is_ok() && second.clients() > 0
    })
    .await;
    finish(&*store, cursor).await;
    assert_eq!(second.entries(), 0);
}

#[tokio::test]
async fn it_reaches_keys_that_move_to_where_it_has_been_or_to_a_new_master() {
    for is_new in [false, true] {
        let mut cluster = Cluster::start();
        // The masters are scanned in the order of their ports.
        let by_port = |index: &usize| cluster.nodes[*index].port();
        let (first, last) =
            ((0..3).min_by_key(by_port).unwrap(), (0..3).max_by_key(by_port).unwrap());
        let tag = (0..99)
            .map(|tag| tag.to_string())
            .find(|tag| cluster.first_owner(tag) == last)
            .unwrap();
        plant(&cluster.nodes[last], &tag);
        let redis = Redis::connect(RedisConfig::cluster(cluster.urls())).await.unwrap();
        let (store, to) =
            (Backend::<String>::store(&redis), if is_new { cluster.add_master() } else { first });

        let cursor = store.clear(PREFIX, None).await.unwrap();
        cluster.begin_move(&tag, to);
        if is_new {
            store.clear(PREFIX, None).await.expect_err("the keys are out of reach");
        }
        cluster.finish_move(&tag, to);
        finish(&*store, cursor).await;
        assert_eq!(cluster.nodes[to].query::<u32>(&["DBSIZE"]), 0, "to a new master: {is_new}");
    }
}
