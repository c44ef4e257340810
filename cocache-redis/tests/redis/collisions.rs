//! Caches on one `Redis` whose entries or tags would mix.

use std::io::Result;

use cocache_core::{CoherentCache, ErrorKind, MemoryBackend, Tags, cocache};
use cocache_redis::Redis;

use crate::{assert_names, connect, named, start};

struct Tenant(&'static str);

#[cocache(name = "greeting", value = String)]
impl Tenant {
    #[cache(get)]
    async fn find(&self, id: u64) -> Result<Option<String>> {
        Ok(named(id).await?.map(|name| format!("{} {name}", self.0)))
    }

    #[cache(get, value = String)]
    async fn motto(&self) -> Result<Option<String>> {
        self.find(1).await
    }
}

fn names(redis: &Redis) -> cocache_core::CacheBuilder<u64, String> {
    CoherentCache::builder("name").backend(redis)
}

#[tokio::test]
async fn a_second_wrapper_with_a_tenant_of_its_own_is_refused() {
    let (_server, redis) = start().await;
    let wrapper = |tenant| CachedTenant::builder(Tenant(tenant)).backend(&redis);
    let acme = wrapper("acme").build().await.unwrap();
    assert_eq!(acme.find(7).await.unwrap().unwrap(), "acme 7");
    let error = wrapper("zeta").build().await.unwrap_err();
    assert_names(&error, ErrorKind::Config, "another tenant's");
    assert_names(&error, ErrorKind::Config, "`another_instance`");

    // The cures: another name, another namespace, or the word that both are meant as one.
    let own_namespace = redis.with_namespace("zeta").unwrap();
    for zeta in [wrapper("zeta").name("zeta"), wrapper("zeta").backend(&own_namespace)] {
        assert_eq!(zeta.build().await.unwrap().find(7).await.unwrap().unwrap(), "zeta 7");
    }
    wrapper("acme").another_instance().build().await.unwrap();

    drop(acme);
    wrapper("zeta").build().await.expect_err("a wrapper that was only dropped still counts");
}

#[tokio::test]
async fn a_closed_cache_and_a_failed_build_leave_their_names_free() {
    let (_server, redis) = start().await;
    let wrapper = || CachedTenant::builder(Tenant("acme")).backend(&redis);
    wrapper().motto_cache(|cache| cache.local_max_size(0)).build().await.unwrap_err();
    wrapper().build().await.unwrap().close().await.unwrap();
    wrapper().build().await.unwrap();
}

#[tokio::test]
async fn caches_share_a_prefix_only_if_they_are_surely_the_same() {
    let (_server, redis) = start().await;
    for _ in 0..2 {
        names(&redis).source(named).build().await.unwrap();
    }
    let stock = CoherentCache::<u64, u8>::builder("name").backend(&redis).build().await;
    assert_names(&stock.unwrap_err(), ErrorKind::Config, "holds `alloc::string::String`");

    for (builder, cause) in [
        (names(&redis).source(|id| named(id + 1)), "a source of its own"),
        (names(&redis), "a source of its own"),
        (names(&redis).name("other").key_prefix("cocache:name:"), "is named \"name\""),
        (names(&redis).name("other").key_prefix("cocache:name:x"), "another `key_prefix`"),
        (names(&redis).name("other").key_prefix("cocache:na"), "another `key_prefix`"),
    ] {
        assert_names(&builder.build().await.unwrap_err(), ErrorKind::Config, cause);
    }
}

#[tokio::test]
async fn two_caches_whose_callers_bring_the_values_are_refused() {
    let (_server, redis) = start().await;
    names(&redis).build().await.unwrap();
    for second in [names(&redis), names(&redis).source(named)] {
        assert_names(&second.build().await.unwrap_err(), ErrorKind::Config, "another tenant's");
    }
    names(&redis).another_instance().build().await.unwrap();
}

#[tokio::test]
async fn tags_whose_evictions_peers_would_not_hear_are_refused() {
    let ((server, redis), (_other_server, other)) = (start().await, start().await);
    for tags in [
        Tags::new(&MemoryBackend::new()).await,
        Tags::new(&other).await,
        Tags::new(&redis.with_namespace("other").unwrap()).await,
    ] {
        let error = names(&redis).tags(&tags.unwrap()).build().await.unwrap_err();
        assert_names(&error, ErrorKind::Config, "the `tags` are on another backend");
    }
    let tags = Tags::new(&connect(server.url()).await).await.unwrap();
    names(&redis).tags(&tags).build().await.unwrap();
}
