//! A server that is up and turns requests away shows as degraded, with its own words.

use cocache_core::{CoherentCache, ErrorKind};
use cocache_redis::Redis;
use testbed::{Logs, Proxy, RedisServer, eventually};

use crate::{assert_names, cache, connect, named, refusal, start, until_copied};

async fn assert_degraded_until(
    names: &CoherentCache<u64, String>,
    cause: &str,
    remedy: impl FnOnce(),
) {
    assert_eq!(*names.get(&7).await.unwrap().unwrap(), "7");
    eventually(cause, async || {
        let stats = names.stats();
        stats.degraded && stats.last_error.is_some_and(|error| error.to_string().contains(cause))
    })
    .await;
    remedy();
    eventually("it recovers", async || !names.stats().degraded).await;
}

#[tokio::test]
async fn a_server_that_cannot_save() {
    let (server, redis) = start().await;
    let names = cache(&redis).source(named).build().await.unwrap();
    std::fs::create_dir(server.dir().join("dump.rdb")).unwrap();
    server.run(&["CONFIG", "SET", "save", "3600 1"]);
    server.run(&["BGSAVE"]);
    eventually("it fails", async || server.info("rdb_last_bgsave_status").unwrap() == "err").await;
    assert_degraded_until(&names, "MISCONF", || server.run(&["CONFIG", "SET", "save", ""])).await;
}

#[tokio::test]
async fn a_server_that_forbids_scripts() {
    let (server, redis) = start().await;
    let names = cache(&redis).source(named).build().await.unwrap();
    server.run(&["ACL", "SETUSER", "default", "-@scripting"]);
    let allow = || server.run(&["ACL", "SETUSER", "default", "+@all"]);
    assert_degraded_until(&names, "NOPERM", allow).await;
}

#[tokio::test]
async fn a_server_that_has_no_scripts() {
    let server = RedisServer::with_args(&["--rename-command", "EVALSHA", "other"]);
    let names = cache(&connect(server.url()).await).source(named).build().await.unwrap();
    names.get(&7).await.unwrap();
    assert!(names.stats().degraded);
    assert_names(&names.stats().last_error.unwrap(), ErrorKind::Refused, "unknown command");
}

/// The proxy answers as Redis 8 does.
#[tokio::test]
async fn a_full_server_that_refuses_to_subscribe() {
    let server = RedisServer::start();
    let proxy = Proxy::start(&server).await;
    proxy.refuse_subscriptions("OOM command not allowed when used memory > 'maxmemory'.");
    let names = cache(&connect(proxy.url()).await).source(named).build().await.unwrap();
    assert_degraded_until(&names, "OOM", || proxy.heal()).await;
}

#[tokio::test]
async fn a_server_with_no_room_for_another_client() {
    let server = RedisServer::start();
    let mut only_client = server.connection().unwrap();
    let mut allow = |clients| {
        redis::cmd("CONFIG").arg(&["SET", "maxclients", clients]).exec(&mut only_client).unwrap();
    };
    allow("1");
    for url in [server.url(), server.url().replace("://", "://default:s3cret@")] {
        assert_names(&refusal(url).await, ErrorKind::Unavailable, "max number of clients");
    }
    let redis = Redis::connect_lazy(server.url()).unwrap();
    let names = cache(&redis).source(named).build().await.unwrap();
    assert_degraded_until(&names, "max number of clients", || allow("100")).await;
}

#[tokio::test]
async fn each_optional_right_that_is_missing_is_named_once() {
    for (rights, warning) in [
        (&["-info"][..], "`+info`"),
        (&["-getrange"], "`+getrange`"),
        (&["resetkeys", "~cocache:user:*"], "`~cocache::*`"),
    ] {
        let (server, logs) = (RedisServer::start(), Logs::capture());
        server.run(&[&["ACL", "SETUSER", "default"], rights].concat());
        let names = cache(&connect(server.url()).await).source(named).build().await.unwrap();
        for _ in 0..2 {
            names.clear_local();
            names.get_many(&[7, 8]).await.unwrap();
            until_copied(&names, 2).await;
        }
        let stats = names.stats();
        assert_eq!((stats.shared_hits, stats.store_errors, stats.degraded), (2, 0, false));
        assert_eq!((logs.count("WARN"), logs.count(warning)), (1, 1), "{}", logs.text());
    }
}

#[tokio::test]
async fn a_change_whose_event_is_denied_stays_queued() {
    let (server, redis) = start().await;
    let (writer, peer) =
        (cache::<u8>(&redis).build().await.unwrap(), cache::<u8>(&redis).build().await.unwrap());
    server.run(&["ACL", "SETUSER", "default", "-publish"]);
    assert_eq!(writer.evict(&7).await.unwrap(), cocache_core::WriteOutcome::Queued);
    server.run(&["ACL", "SETUSER", "default", "+publish"]);
    eventually("the peer hears", async || peer.stats().events_received > 0).await;
}
