//! A local hit allocates nothing. The counting allocator makes this a binary of its own.

use std::{
    io,
    pin::pin,
    task::{Context, Poll, Waker},
};

use cocache_core::{CoherentCache, MemoryBackend, Tag, Tags};

/// Polls once, which is all that a hit needs, and counts the allocations.
fn allocations<F: Future>(read: impl Fn() -> F) -> u64 {
    let poll = || pin!(read()).poll(&mut Context::from_waker(Waker::noop())).map(drop);
    allocation_counter::measure(|| assert_eq!(poll(), Poll::Ready(()))).count_total
}

#[tokio::test]
async fn a_hit_on_a_value_or_a_missing_entry_allocates_nothing() {
    let source =
        |(name, id): (String, u64)| async move { io::Result::Ok((id > 0).then_some(name)) };
    let cache = CoherentCache::builder("user").backend(&MemoryBackend::new()).source(source);
    let cache = cache.build().await.unwrap();
    for key in [("a:b", 7), ("a", 0)] {
        cache.get(&key).await.unwrap();
        assert_eq!(allocations(|| cache.get(&key)), 0);
        assert_eq!(allocations(|| cache.get_cache(&key)), 0);
        assert_eq!(allocations(|| cache.get_with(&key, || async { Err(()) })), 0);
    }
    assert_eq!(cache.stats().local_hits, 6);
    assert!(allocations(|| cache.get(&("a miss", 1))) > 0, "the counter counts");
}

#[tokio::test]
async fn a_hit_with_tags_allocates_nothing() {
    let tags = Tags::new(&MemoryBackend::new()).await.unwrap();
    let builder = CoherentCache::builder("user").backend(&MemoryBackend::new()).tags(&tags);
    let builder = builder.key_tags(|id: &u64| ["a", "b", "c"].map(|kind| Tag::new(kind, id)));
    let cache = builder.source(|id| async move { io::Result::Ok(Some(id)) }).build().await.unwrap();
    cache.get_many(&[7, 8]).await.unwrap();
    tags.evict([Tag::new("a", 8)]).await.unwrap();
    assert_eq!((allocations(|| cache.get(&7)), cache.stats().local_hits), (0, 1));
}

#[cfg(feature = "macros")]
#[tokio::test]
async fn a_hit_through_the_macro_allocates_nothing() {
    use std::sync::Arc;

    #[cocache_core::cocache(name = "user", value = String)]
    trait Users {
        #[cache(get)]
        async fn find(&self, tenant: &str, id: u64) -> io::Result<Option<Arc<String>>>;
    }

    impl Users for () {
        async fn find(&self, tenant: &str, _: u64) -> io::Result<Option<Arc<String>>> {
            Ok(Some(Arc::new(tenant.to_owned())))
        }
    }

    let users = CachedUsers::builder(()).backend(&MemoryBackend::new()).build().await.unwrap();
    users.find("acme", 7).await.unwrap();
    assert_eq!(allocations(|| users.find("acme", 7)), 0);
}
