use std::{
    future::ready,
    sync::{Arc, Mutex},
    time::Duration,
};

use cocache_api::{Backend, Claim, Token};
use cocache_core::{ErrorKind, WriteOutcome};
use cocache_redis::{Credentials, Redis, RedisConfig, Text};
use futures_util::FutureExt;
use testbed::{Cluster, Logs, Proxy, RedisServer, eventually};

use crate::{assert_names, cache, named, refusal, start, until_copied};

fn with_login(server: &RedisServer, login: &str) -> String {
    server.url().replace("://", &format!("://{login}@"))
}

#[tokio::test]
async fn a_bad_url_or_setting_is_named() {
    let stopped = RedisServer::stopped(&[]);
    let url = || RedisConfig::new(stopped.url());
    let second = Duration::from_secs(1);
    for (config, cause) in [
        (RedisConfig::new("http://:s3cret@127.0.0.1"), "bad Redis URL"),
        (RedisConfig::new("redis://:s3cret@127.0.0.1:port"), "bad Redis URL"),
        (RedisConfig::new("redis://:s3cret@127.0.0.1/first"), "bad Redis URL"),
        (RedisConfig::new(""), "bad Redis URL"),
        (RedisConfig::new("redis+unix:///:s3cret@/run/redis.sock"), "login of a socket"),
        (RedisConfig::new("redis+unix:///app:s3cret@/run/redis.sock"), "login of a socket"),
        (RedisConfig::new("redis+unix:///run/redis.sock&pass=s3cret"), "begin with `?`"),
        (RedisConfig::new("redis+unix:///run/redis.sock%3Fpassword=s3cret"), "begin with `?`"),
        (RedisConfig::new("redis://s3cret/@127.0.0.1"), "`@` follows the host"),
        (RedisConfig::new("redis://s3cret:1#2@127.0.0.1"), "`@` follows the host"),
        (RedisConfig::new("redis://s3cret?@127.0.0.1"), "`@` follows the host"),
        (RedisConfig::new("redis://127.0.0.1&pass=s3cret"), "no valid host"),
        (RedisConfig::new("redis://127.0.0.1,password=s3cret"), "no valid host"),
        (RedisConfig::new("s3cret:x@127.0.0.1"), "unknown scheme"),
        (RedisConfig::new("redis://127.0.0.1?timeout=3"), "the option `timeout`"),
        (RedisConfig::new("redis://127.0.0.1?password=top&s3cret"), "part of the password"),
        (RedisConfig::new("127.0.0.1:1,password=top,s3cret"), "part of the password"),
        (RedisConfig::new("redis://127.0.0.1/1?db=2"), "`db` has a bad value, or contradicts"),
        (RedisConfig::new("rediss://127.0.0.1?ssl=false"), "`ssl` has a bad value, or contradicts"),
        (RedisConfig::new("redis://127.0.0.1?ssl=s3cret"), "`ssl` has a bad value"),
        (RedisConfig::new("redis://127.0.0.1#insecure"), "needs `rediss://`"),
        (RedisConfig::new("rediss://127.0.0.1#s3cret"), "only `insecure`"),
        (RedisConfig::cluster(Vec::<String>::new()), "list of servers is empty"),
        (RedisConfig::cluster([stopped.url() + "/1"]), "only database 0"),
        (url().heartbeat(second, second), "`heartbeat`"),
        (url().connect_timeout(Duration::ZERO), "`connect_timeout`"),
    ] {
        assert!(!format!("{config:?}").contains("s3cret"));
        assert_names(&Redis::connect_lazy(config.clone()).unwrap_err(), ErrorKind::Config, cause);
        assert_names(&refusal(config).await, ErrorKind::Config, cause);
    }
}

#[tokio::test]
async fn a_server_that_is_down_or_silent_is_named() {
    let mut server = RedisServer::stopped(&[]);
    assert_names(&refusal(with_login(&server, ":s3cret")).await, ErrorKind::Unavailable, "refused");

    server.restart();
    server.freeze();
    let config = RedisConfig::new(server.url()).connect_timeout(Duration::from_millis(50));
    assert_names(&refusal(config).await, ErrorKind::Timeout, &server.port().to_string());
}

#[tokio::test]
async fn a_wrong_or_absent_password_is_denied() {
    let server = RedisServer::with_args(&["--requirepass", "right"]);
    assert_names(&refusal(with_login(&server, ":s3cret")).await, ErrorKind::Denied, "WRONGPASS");
    assert_names(&refusal(server.url()).await, ErrorKind::Denied, "NOAUTH");
    let open = RedisServer::start();
    assert_names(&refusal(with_login(&open, ":s3cret")).await, ErrorKind::Denied, "without any");
}

#[tokio::test]
async fn a_channel_without_the_right_is_named() {
    let server = RedisServer::start();
    let url = with_login(&server, "app:s3cret");
    server.run(&["ACL", "SETUSER", "app", "on", ">s3cret", "~*", "+@all", "resetchannels"]);
    assert_names(&refusal(&url).await, ErrorKind::Denied, "cocache:clear");

    server.run(&["ACL", "SETUSER", "app", "&cocache:clear", "&other"]);
    let redis = Redis::connect(url).await.unwrap();
    let other = cache::<u8>(&redis).name("other").build().await.unwrap();
    assert_names(&cache::<u8>(&redis).build().await.unwrap_err(), ErrorKind::Denied, "\"user\"");
    assert!(!other.stats().degraded);
}

#[tokio::test]
async fn the_clear_channel_cannot_be_a_caches_name() {
    let (_server, redis) = start().await;
    let built = cache::<u8>(&redis).name("cocache:clear").key_prefix("p:").build().await;
    assert_names(&built.unwrap_err(), ErrorKind::Config, "reserved");
}

#[tokio::test]
async fn a_lazy_connection_serves_while_redis_is_down_and_joins_later() {
    let mut server = RedisServer::stopped(&[]);
    let redis = Redis::connect_lazy(server.url()).unwrap();
    let names = cache(&redis).source(named).build().await.unwrap();
    assert_eq!(*names.get(&7).await.unwrap().unwrap(), "7");
    assert_eq!(names.evict(&7).await.unwrap(), WriteOutcome::Queued);
    assert!(names.stats().degraded);

    server.restart();
    eventually("it joins", async || !names.stats().degraded).await;
    names.clear_local();
    names.get(&7).await.unwrap();
    until_copied(&names, 1).await;
    assert_eq!(server.query::<String>(&["GET", "cocache:user:7"]), "\"7\"");
}

#[tokio::test]
async fn a_wrong_password_on_a_lazy_connection_stays_visible() {
    let (server, logs) = (RedisServer::with_args(&["--requirepass", "right"]), Logs::capture());
    let redis = Redis::connect_lazy(with_login(&server, ":s3cret")).unwrap();
    let names = cache(&redis).source(named).build().await.unwrap();
    assert_eq!(*names.get(&7).await.unwrap().unwrap(), "7");
    eventually("it has tried again and again", async || names.stats().bus_errors > 3).await;

    assert_names(&names.stats().last_error.unwrap(), ErrorKind::Denied, "WRONGPASS");
    assert!(names.stats().degraded && logs.count("access denied") > 0, "{}", logs.text());
    assert_eq!((logs.count("WARN"), logs.count("s3cret")), (2, 0), "{}", logs.text());
}

#[tokio::test]
async fn a_missing_right_stays_visible() {
    let (server, redis) = start().await;
    server.run(&["ACL", "SETUSER", "default", "-zadd"]);
    let names = cache(&redis).source(named).build().await.unwrap();
    assert_eq!(*names.get(&7).await.unwrap().unwrap(), "7");
    assert_names(&names.stats().last_error.unwrap(), ErrorKind::Denied, "Redis at");
}

#[tokio::test]
async fn close_reports_an_eviction_that_could_not_reach_redis() {
    let (mut server, redis) = start().await;
    let names = cache::<u8>(&redis).close_timeout(Duration::from_millis(50)).build().await.unwrap();
    server.stop();
    assert_eq!(names.evict(&7).await.unwrap(), WriteOutcome::Queued);
    assert_eq!(names.close().await.unwrap_err().keys().collect::<Vec<_>>(), ["cocache:user:7"]);
}

#[tokio::test]
async fn all_caches_of_a_process_share_four_connections() {
    let (server, redis) = start().await;
    let mut caches = Vec::new();
    for name in ["a", "b", "c"] {
        caches.push(cache(&redis.with_codec(Text)).name(name).source(named).build().await.unwrap());
        caches.last().unwrap().get(&7).await.unwrap();
    }
    eventually("four are open", async || server.clients() == 4).await;
    drop((caches, redis));
    eventually("none is open", async || server.clients() == 0).await;
}

#[tokio::test]
async fn a_build_that_is_cancelled_leaves_no_subscription() {
    let (server, redis) = start().await;
    let channels = || server.query::<Vec<String>>(&["PUBSUB", "CHANNELS", "cancelled-*"]).len();
    for number in 0..1000 {
        let mut build = Box::pin(cache::<u8>(&redis).name(format!("cancelled-{number}")).build());
        if (&mut build).now_or_never().is_none() && number % 100 == 0 {
            eventually("it has subscribed", async || channels() > 0).await;
        }
    }
    eventually("none is left", async || channels() == 0).await;
}

#[tokio::test]
async fn a_password_that_is_rotated_comes_from_the_callback() {
    let (server, password) = (RedisServer::start(), Arc::new(Mutex::new(Ok("first"))));
    server.run(&["ACL", "SETUSER", "app", "on", ">first", "~*", "&*", "+@all"]);
    let current = Arc::clone(&password);
    let login =
        move || ready(current.lock().unwrap().map(|password| Credentials::new("app", password)));
    let redis = Redis::connect(RedisConfig::new(server.url()).credentials(login)).await.unwrap();
    let names = cache::<u8>(&redis).build().await.unwrap();

    *password.lock().unwrap() = Err("the vault is sealed");
    server.run(&["ACL", "SETUSER", "app", "resetpass", ">s3cret"]);
    server.run(&["CLIENT", "KILL", "USER", "app"]);
    let is_named = |error: cocache_core::Error| error.to_string().contains("the vault is sealed");
    eventually("it says why", async || names.stats().last_error.is_some_and(is_named)).await;

    *password.lock().unwrap() = Ok("s3cret");
    eventually("it is back", async || !names.stats().degraded).await;
    assert_eq!(names.set(&7, 1).await.unwrap(), WriteOutcome::Applied);
    assert!(!format!("{:?}", Credentials::new("app", "s3cret")).contains("s3cret"));
}

#[tokio::test]
async fn a_database_number_is_used() {
    let server = RedisServer::start();
    let redis = Redis::connect(format!(" {}/5\r\n", server.url())).await.unwrap();
    cache::<u8>(&redis).build().await.unwrap().set(&7, 1).await.unwrap();
    assert!(server.info("db5").is_some() && server.info("db0").is_none());
}

#[tokio::test]
async fn a_node_of_a_cluster_leads_to_all_of_it() {
    let cluster = Cluster::start();
    let url = cluster.nodes[0].url();
    for redis in [Redis::connect(&url).await.unwrap(), Redis::connect_lazy(&url).unwrap()] {
        let numbers = cache::<u8>(&redis).strict(true).build().await.unwrap();
        eventually("it has joined", async || !numbers.stats().degraded).await;
        let outcome = numbers.set_many((0..30).map(|id| (id, 1))).await.unwrap();
        assert_eq!(outcome, WriteOutcome::Applied);
        assert!(cluster.nodes.iter().all(|node| node.entries() > 0));
        assert_eq!(numbers.clear().await.unwrap(), WriteOutcome::Applied);
        assert!(cluster.nodes.iter().all(|node| node.entries() == 0));
    }
}

#[tokio::test]
async fn each_form_of_a_url_reaches_its_database_as_its_user() {
    let server = RedisServer::start();
    server.run(&["ACL", "SETUSER", "app", "on", ">a+b=", "~*", "&*", "+@all"]);
    let mut own = server.connection().unwrap();
    redis::cmd("CONFIG").arg(&["SET", "requirepass", "s3cret"]).exec(&mut own).unwrap();
    let host = format!("127.0.0.1:{}", server.port());
    for (database, url) in [
        (1, format!("redis://s3cret@{host}?db=1")),
        (2, format!("redis://{host}/?db=2&password=s3cret")),
        (3, format!("redis://app@{host}/3?password=a%2Bb%3D&protocol=resp3")),
        (4, format!("valkey://{host}/4?db=4&username=app&password=a%2Bb%3D&protocol=2&ssl=false")),
        (
            5,
            format!("{host},user=app,password=a+b=,ssl=False,abortConnect=False,defaultDatabase=5"),
        ),
    ] {
        cache::<u8>(&Redis::connect(&url).await.expect(&url))
            .build()
            .await
            .unwrap()
            .set(&7, 1)
            .await
            .unwrap();
        let mut exists = redis::pipe();
        exists.cmd("SELECT").arg(database).ignore().exists("cocache:user:7");
        assert_eq!(exists.query(&mut own), Ok((true,)), "{url}");
    }
    assert_names(&refusal(host).await, ErrorKind::Denied, "password@host");

    // The `redis` crate takes a lone word for a user, and sends no login.
    let open = RedisServer::start();
    Redis::connect(with_login(&open, "default")).await.unwrap();
}

#[tokio::test]
async fn a_lease_is_not_sent_again_when_its_connection_closes_though_other_requests_are() {
    let server = RedisServer::start();
    let proxy = Proxy::start(&server).await;
    let store = Backend::<String>::store(&crate::connect(proxy.url()).await);
    let lease = async |key| store.lease(key, Token(1), Duration::from_secs(60)).await;
    assert!(matches!(lease("first").await, Ok(Claim::Granted)));

    proxy.forget_connections();
    assert_eq!(lease("second").await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(!server.query::<bool>(&["EXISTS", "second"]));

    assert!(matches!(lease("third").await, Ok(Claim::Granted)));
    proxy.forget_connections();
    store.release("third", Token(1)).await.unwrap();
    assert!(!server.query::<bool>(&["EXISTS", "third"]));
}
