//! A key filter stays true by itself. The rows below 1,000 exist at first.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use cocache_core::{BloomKeyFilter, ErrorKind, Tag};

use crate::world::{Builder, Instance, NEW, World, ms, pass};

const INSERTED: u32 = 5000;

fn filter() -> BloomKeyFilter {
    BloomKeyFilter::new(2000, 0.001).unwrap()
}

/// With the number of its listings. Each takes 100 ms, and fails while the source does.
async fn filtered(world: &World) -> (Instance, Arc<AtomicUsize>) {
    let listings = Arc::new(AtomicUsize::new(0));
    let (own, count) = (world.clone(), Arc::clone(&listings));
    let list = move || {
        count.fetch_add(1, SeqCst);
        let source = own.source();
        let keys: Vec<_> = (0..1000).chain(source.rows.keys().copied()).collect();
        let keys = if source.failing { Err(io::Error::other("down")) } else { Ok(keys) };
        async move {
            pass(100).await;
            keys
        }
    };
    (world.instance_with(|it| it.key_filter(filter()).key_listing(list)).await, listings)
}

/// Whether keys that were never written cost a load, beyond the filter's false positives.
async fn loads_absent_keys(world: &World, instance: &Instance, first: u32) -> bool {
    let before = world.source().loads;
    instance.get_many(&(first..first + 1000).collect::<Vec<_>>()).await.unwrap();
    world.source().loads - before > 10
}

#[tokio::test(start_paused = true)]
async fn it_spares_the_store_and_the_source() {
    let world = World::new();
    let (instance, _) = filtered(&world).await;
    assert_eq!(instance.get(&INSERTED).await.unwrap(), None);
    assert_eq!((instance.stats().filtered_reads, instance.link.state().requests.len()), (1, 0));

    let found = instance.get_many(&(0..11_000).collect::<Vec<_>>()).await.unwrap();
    assert!(found[..1000].iter().all(Option::is_some));
    assert!(world.source().loads < 1300, "{} loads", world.source().loads);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_any_instance_writes_is_found_on_all() {
    let world = World::new();
    let ((a, listings), (b, _)) = (filtered(&world).await, filtered(&world).await);
    let unfiltered = world.instance().await;
    let insert = async |key| {
        world.commit(key, NEW);
        io::Result::Ok(NEW)
    };
    a.update(&5001, insert(5001)).await.unwrap();
    b.write_through(&5002, insert(5002)).await.unwrap();
    a.set(&5003, insert(5003).await.unwrap()).await.unwrap();
    insert(5004).await.unwrap();
    unfiltered.evict(&5004).await.unwrap();

    for key in 5001..=5004 {
        assert_eq!((a.read(key).await, b.read(key).await), (NEW, NEW), "{key}");
    }
    assert!(!loads_absent_keys(&world, &b, 10_000).await);
    assert_eq!(listings.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_missed_event_reads_go_past_it_until_it_is_rebuilt() {
    let world = World::new();
    let (writer, (peer, listings)) = (world.instance().await, filtered(&world).await);
    peer.link.disconnect();
    world.commit(INSERTED, NEW);
    writer.evict(&INSERTED).await.unwrap();
    assert_eq!(peer.read(INSERTED).await, NEW);

    world.source().failing = true;
    peer.link.reconnect().await;
    pass(5000).await;
    world.source().failing = false;
    assert!(peer.stats().last_error.unwrap().to_string().contains("down"));
    assert!(loads_absent_keys(&world, &peer, 10_000).await);

    pass(5000).await;
    assert_eq!(peer.read(INSERTED).await, NEW);
    assert!(!loads_absent_keys(&world, &peer, 20_000).await);
    assert!(listings.load(SeqCst) < 6, "{listings:?} listings");
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_written_during_a_listing_is_kept() {
    let world = World::new();
    let (writer, (peer, _)) = (world.instance().await, filtered(&world).await);
    peer.clear_local();
    pass(50).await;
    world.commit(INSERTED, NEW);
    writer.evict(&INSERTED).await.unwrap();
    pass(100).await;
    assert!(!loads_absent_keys(&world, &peer, 10_000).await);
    assert_eq!(peer.read(INSERTED).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_no_event_tells_of_is_found_by_a_later_listing() {
    let world = World::new();
    let (instance, listings) = filtered(&world).await;
    // As if its writer had fenced it before the listing, and died after its commit.
    world.commit(INSERTED, NEW);
    pass(10_200).await;
    assert_eq!(instance.read(INSERTED).await, NEW);

    world.commit(INSERTED + 1, NEW);
    pass(3_602_000).await;
    assert_eq!((instance.read(INSERTED + 1).await, listings.load(SeqCst)), (NEW, 3));
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_could_not_stay_true_is_refused() {
    let world = World::new();
    let (tags, _) = world.tags().await;
    let listed = |it: Builder| it.key_listing(|| async { io::Result::Ok([1]) });
    let tagged = world.local_builder().tags(&tags).key_tags(|key| [Tag::new("row", key)]);
    for (builder, cause) in [
        (world.local_builder().key_filter(filter()), "needs a `key_listing`"),
        (listed(world.local_builder().ttl(ms(1000))), "needs a `key_filter`"),
        (listed(tagged.key_filter(filter())), "`key_tags`"),
    ] {
        let error = builder.build().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(cause), "{error}");
    }
    for (keys, rate) in [(1, 0.0), (1, 1.0), (1, f64::NAN), (usize::MAX, 0.01)] {
        assert_eq!(BloomKeyFilter::new(keys, rate).unwrap_err().kind(), ErrorKind::Config);
    }
}

#[tokio::test(start_paused = true)]
async fn reads_go_past_a_filter_whose_next_listing_fails() {
    let world = World::new();
    let (instance, _) = filtered(&world).await;
    world.source().failing = true;
    pass(10_200).await;
    world.source().failing = false;
    world.commit(INSERTED, NEW);
    assert_eq!(instance.read(INSERTED).await, NEW);
}
