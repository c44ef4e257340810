//! Clears that begin at about the same time share a scan.

use std::time::Duration;

use cocache_core::{Backend, CoherentCache, Error, ErrorKind};
use cocache_redis::Redis;
use futures_util::future::{join_all, try_join_all};
use testbed::{RedisServer, eventually};

use crate::{connect, start};

/// So many keys take about [`PAGES`] calls of `SCAN`.
const OTHER_KEYS: usize = 50_000;
const PAGES: u64 = 100;
const LONG: Duration = Duration::from_secs(60);

fn plant(server: &RedisServer, prefix: &str, count: usize) {
    let script = "for n = 1, ARGV[2] do redis.call('SET', ARGV[1] .. n, 1) end";
    server.run(&["EVAL", script, "0", prefix, &count.to_string()]);
}

fn count(server: &RedisServer, prefix: &str) -> usize {
    server.query::<Vec<String>>(&["KEYS", &format!("{prefix}*")]).len()
}

/// A clear as a cache makes it.
async fn clear(redis: &Redis, prefix: &str) -> Result<(), Error> {
    let store = Backend::<u8>::store(redis).self_timed(LONG).unwrap();
    store.clear(prefix, None).await.map(|rest| assert!(rest.is_none()))
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_caches_do_not_scan_fifty_times_after_a_restart() {
    let (mut server, redis) = start().await;
    plant(&server, "other:", OTHER_KEYS);
    let build = |index| {
        let builder = CoherentCache::<u64, u8>::builder(format!("cache{index}")).backend(&redis);
        plant(&server, &format!("cocache:cache{index}:"), 3);
        builder.store_timeout(LONG).source(|_| async { std::io::Result::Ok(Some(1)) }).build()
    };
    let caches = try_join_all((0..50).map(build)).await.unwrap();
    server.run(&["SAVE"]);
    server.restart();
    eventually("all have cleared", async || {
        count(&server, "cocache:cache") == 0 && caches.iter().all(|it| !it.stats().degraded)
    })
    .await;
    // A busy machine can keep some caches from the first scan.
    assert!(server.calls("scan") < 5 * PAGES, "{} pages", server.calls("scan"));
    assert_eq!(count(&server, "other:"), OTHER_KEYS);
}

#[tokio::test]
async fn prefixes_whose_letters_share_a_byte_are_cleared_in_one_pass_and_nothing_else_is() {
    let (server, redis) = start().await;
    for (prefix, keys) in [("\u{e4}x:", OTHER_KEYS), ("\u{e4}:", 300), ("\u{f6}:", 300)] {
        plant(&server, prefix, keys);
    }
    try_join_all(["\u{e4}:", "\u{f6}:"].map(|prefix| clear(&redis, prefix))).await.unwrap();
    assert_eq!(server.entries(), OTHER_KEYS);
    assert!(server.calls("scan") < PAGES * 7 / 4, "{} pages", server.calls("scan"));
}

#[tokio::test]
async fn a_member_without_rights_fails_alone() {
    let server = RedisServer::start();
    plant(&server, "allowed:", 2000);
    plant(&server, "forbidden:", 2000);
    server.run(&["ACL", "SETUSER", "app", "on", ">secret", "+@all", "&*", "~allowed:*"]);
    let redis = connect(server.url().replace("//", "//app:secret@")).await;
    let outcomes = join_all(["forbidden:", "allowed:"].map(|prefix| clear(&redis, prefix))).await;
    let kinds: Vec<_> = outcomes.iter().map(|it| it.as_ref().err().map(Error::kind)).collect();
    assert_eq!((kinds, count(&server, "allowed:")), (vec![Some(ErrorKind::Denied), None], 0));
}
