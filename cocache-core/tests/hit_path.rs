//! What a read allocates, and what a copy holds on to. The counting allocator makes this a binary of its own.

use std::{
    io,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use cocache_api::{Backend, CacheValue, StoreWrite, Token, TtlAt};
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

#[tokio::test]
async fn a_hit_on_a_derived_value_allocates_nothing() {
    let backend = MemoryBackend::new();
    let rows = CoherentCache::builder("row").backend(&backend);
    let rows =
        rows.source(|id: u64| async move { io::Result::Ok(Some(id)) }).build().await.unwrap();
    let pages = CoherentCache::<u64, u64>::builder("page").backend(&backend).build().await.unwrap();
    for id in [7, 8] {
        pages.get_with(&id, async || rows.get(&id).await.map(|_| Some(id))).await.unwrap();
    }
    rows.evict(&8).await.unwrap();
    assert_eq!((allocations(|| pages.get(&7)), pages.stats().local_hits), (0, 1));
}

#[cfg(feature = "macros")]
#[tokio::test]
async fn a_hit_through_the_macro_allocates_nothing() {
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

const KEYS: u64 = 1000;

/// How often `work` allocates for each of [`KEYS`] keys. What a table takes as it grows is rounded off.
fn each_key(runtime: &tokio::runtime::Runtime, work: impl AsyncFn(u64)) -> u64 {
    let all = async {
        for key in 0..KEYS {
            work(key).await;
        }
    };
    allocation_counter::measure(|| runtime.block_on(all)).count_total / KEYS
}

/// The counts leave out what the store allocates for the same requests.
#[test]
fn a_single_key_pays_for_no_batch() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let backend = MemoryBackend::new();
    let instance = || {
        let builder = CoherentCache::builder("id").backend(&backend);
        runtime.block_on(builder.source(|id: u64| async move { io::Result::Ok(Some(id)) }).build())
    };
    let (first, second) = (instance().unwrap(), instance().unwrap());
    let miss = each_key(&runtime, async |id| drop(first.get(&id).await.unwrap()));
    let shared_hit = each_key(&runtime, async |id| drop(second.get(&id).await.unwrap()));
    assert_eq!((first.stats().source_loads, second.stats().shared_hits), (KEYS, KEYS));

    let store = Backend::<u64>::store(&backend);
    let keys: Vec<[Arc<str>; 1]> = (0..KEYS).map(|id| [format!("other:{id}").into()]).collect();
    let key = |id| &keys[usize::try_from(id).unwrap()];
    let stores_miss = each_key(&runtime, async |id| {
        store.get_many_sized(key(id)).await;
        store.lease_many(key(id), Token(1), Duration::from_secs(60)).await;
        let fill = StoreWrite::Fill(Token(1), CacheValue::new(Some(id), TtlAt::FOREVER));
        store.write_many(&[(Arc::clone(&key(id)[0]), fill)]).await;
    });
    let stores_hit = each_key(&runtime, async |id| drop(store.get_many_sized(key(id)).await));
    let own = (shared_hit - stores_hit, miss - stores_miss);
    assert!(own.0 <= 6 && own.1 <= 17, "a shared hit and a miss allocate {own:?} times");
}

#[test]
fn a_list_of_a_hundred_tagged_ids_holds_under_ten_kilobytes() {
    const LISTS: u64 = 500;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (backend, of_tags) = (MemoryBackend::new(), MemoryBackend::new());
    let instance = async || {
        let builder = CoherentCache::<u64, Vec<u64>>::builder("list").backend(&backend);
        let builder =
            builder.tags(&Tags::new(&of_tags).await.unwrap()).value_tags(|ids: &Vec<u64>| {
                ids.iter().map(|id| Tag::new("product", id)).collect::<Vec<_>>()
            });
        let ids =
            |list: u64| async move { io::Result::Ok(Some((list * 100..).take(100).collect())) };
        builder.source(ids).build().await.unwrap()
    };
    let read_all = async |cache: &CoherentCache<u64, Vec<u64>>| {
        for list in 0..LISTS {
            cache.get(&list).await.unwrap();
        }
    };
    let (loader, reader) = (runtime.block_on(instance()), runtime.block_on(instance()));
    // The first load of each list finds out which tags it has, and the second is cached.
    for _ in 0..2 {
        runtime.block_on(read_all(&loader));
    }
    let held = allocation_counter::measure(|| runtime.block_on(read_all(&reader))).bytes_current;
    assert_eq!((reader.stats().shared_hits, reader.stats().local_size as u64), (LISTS, LISTS));
    // The store in memory shares the ids themselves, which are 800 bytes more.
    let each = held.unsigned_abs() / LISTS + 800;
    assert!(each < 10_000, "{each} bytes");
}
