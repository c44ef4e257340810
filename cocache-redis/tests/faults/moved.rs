//! A proxy or a name that leads to another server, while the old one stays up.

use testbed::{Proxy, RedisServer, eventually};

use crate::{
    fleet::NAME,
    pair::{Source, read},
};

/// A reader with a copy, and nothing to ask Redis for, has to follow a writer to the new server.
async fn assert_follows(rights: &str, leave: impl FnOnce(&Proxy, &RedisServer, &RedisServer)) {
    let (old, new, source) = (RedisServer::start(), RedisServer::start(), Source::default());
    let proxy = Proxy::start(&old).await;
    for server in [&old, &new] {
        server.run(&["ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all", rights]);
    }
    let url = proxy.url().replace("://", "://app:secret@");
    let reader = source.warm_instance(&url).await;

    proxy.retarget(&new);
    leave(&proxy, &old, &new);
    let writer = source.instance(&url).await;
    let subscribers =
        |server: &RedisServer| server.query::<(String, u8)>(&["PUBSUB", "NUMSUB", NAME]).1;
    for _ in 0..2 {
        let version = source.write();
        writer.evict(&7).await.unwrap();
        eventually("the reader is fresh", async || read(&reader).await == version).await;
        eventually("it has moved", async || (subscribers(&old), subscribers(&new)) == (0, 2)).await;
    }
    eventually("it is healthy", async || !reader.stats().degraded).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_old_server_drops_only_its_command_connections() {
    for rights in ["+info", "-info"] {
        assert_follows(rights, |proxy, _, _| proxy.cut_commands()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_old_server_becomes_a_replica_and_drops_nothing() {
    for rights in ["+info", "-info"] {
        let demote = |_: &Proxy, old: &RedisServer, new: &RedisServer| {
            old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
        };
        assert_follows(rights, demote).await;
    }
}
