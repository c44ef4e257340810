//! Pages that know which rows they were made from. No write names a page.

use std::{
    future::pending,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use cocache_api::{CacheStore, CacheValue, RecordStore, Stored, TtlAt};
use cocache_core::{
    Audit, BoxError, CoherentCache, Error, Provenance, Tag, Tags, WriteBehind, carry_load, cocache,
    fresh, transaction, untracked,
};
use futures_util::future::join_all;
use testbed::Logs;

use crate::{
    link::{DOWN, Health},
    world::{Builder, Instance, NEW, OLD, World, ms, pass},
};

/// The rows of one process, its pages, each a copy of one row, and its books, each a copy of one page.
pub struct Process {
    world: World,
    tags: Tags,
    pub rows: Instance,
    pub pages: Instance,
    books: Instance,
}

fn copies_of(inner: &Instance, builder: Builder, name: &str) -> Builder {
    let inner = inner.cache.clone();
    builder.name(name).source(move |key| {
        let inner = inner.clone();
        async move { copy(&inner, key).await }
    })
}

async fn copy(inner: &CoherentCache<u32, u32>, key: u32) -> Result<Option<u32>, Error> {
    Ok(inner.get(&key).await?.map(|value| *value))
}

impl Process {
    pub async fn start(world: &World) -> Self {
        Self::with(world, |rows, _| rows, |pages| pages).await
    }

    async fn with(
        world: &World,
        rows: impl FnOnce(Builder, &Tags) -> Builder,
        pages: impl FnOnce(Builder) -> Builder,
    ) -> Self {
        let world = world.process();
        let (tags, _) = world.tags().await;
        let rows = world.instance_with(|it| rows(it, &tags)).await;
        let pages = world.instance_with(|it| pages(copies_of(&rows, it, "page"))).await;
        let books = world.instance_with(|it| copies_of(&pages, it, "book")).await;
        Self { world, tags, rows, pages, books }
    }

    async fn page_from(&self) -> (u32, Provenance) {
        let answer = self.pages.get_answer(&1).await.unwrap().unwrap();
        pass(1).await;
        (*answer.entry().value().unwrap(), answer.provenance())
    }

    fn requests(&self) -> usize {
        [&self.rows, &self.pages, &self.books].iter().map(|it| it.link.state().requests.len()).sum()
    }
}

async fn stored(world: &World, key: &str) -> Option<(u32, usize)> {
    pass(1).await;
    let Ok(Stored::Record(record)) = world.store.get_records(&[key.into()], None).await.remove(0)
    else {
        return None;
    };
    Some((*record.entry.value()?, record.metadata.dependencies.len()))
}

fn tagged(rows: Builder, tags: &Tags) -> Builder {
    rows.tags(tags).key_tags(|key| [Tag::new("row", key)])
}

#[tokio::test(start_paused = true)]
async fn a_page_is_a_hit_in_both_tiers_and_costs_one_round_trip_for_its_rows_at_most() {
    let world = World::new();
    let (first, second) = (Process::start(&world).await, Process::start(&world).await);
    assert_eq!(first.page_from().await, (OLD, Provenance::Loaded));
    assert_eq!(first.page_from().await, (OLD, Provenance::Local));
    assert_eq!(second.page_from().await, (OLD, Provenance::Shared));
    assert_eq!(second.page_from().await, (OLD, Provenance::Local));

    for (has_row, round_trips) in [(false, 2), (true, 1)] {
        if has_row {
            second.rows.read(1).await;
        }
        second.pages.clear_local();
        let before = second.requests();
        assert_eq!(second.page_from().await, (OLD, Provenance::Shared));
        assert_eq!(second.requests() - before, round_trips);
    }
    assert_eq!(world.source().loads, 1);
}

#[tokio::test(start_paused = true)]
async fn every_way_to_change_a_row_reaches_what_is_made_from_it_at_any_depth() {
    for way in 0..8 {
        let world = World::new();
        let start = async || Process::with(&world, tagged, |it| it).await;
        let (writer, peer, late) = (start().await, start().await, start().await);
        assert_eq!((writer.books.read(1).await, peer.books.read(1).await), (OLD, OLD));
        assert_eq!(stored(&world, "cocache:book:1").await, Some((OLD, 3)), "a page, a row, a tag");
        let (rows, commit) = (&writer.rows, async || {
            world.commit(1, NEW);
            Ok::<_, Error>(NEW)
        });
        match way {
            0 => drop(rows.update(&1, commit()).await),
            1 => drop(rows.write_through(&1, commit()).await),
            2 => drop(transaction(async { rows.evict(&1).await.and(commit().await) }).await),
            3 => drop(writer.tags.update([Tag::new("row", 1)], commit()).await),
            4 => drop((commit().await, rows.evict(&1).await)),
            5 => drop((commit().await, rows.set(&1, NEW).await)),
            6 => drop((commit().await, rows.clear().await)),
            _ => drop((commit().await, writer.tags.clear("row").await)),
        }
        for process in [&late, &peer, &writer] {
            assert_eq!(
                (process.books.read(1).await, process.pages.read(1).await),
                (NEW, NEW),
                "{way}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_from_a_row_whose_event_is_late_is_stale_only_there_and_until_then() {
    let world = World::new();
    let (writer, peer) = (Process::start(&world).await, Process::start(&world).await);
    peer.pages.read(2).await;
    peer.pages.get_with(&3, || copy(&peer.rows, 1)).await.unwrap();
    peer.rows.link.hold_events().await;
    world.commit(1, NEW);
    writer.rows.evict(&1).await.unwrap();

    assert_eq!(
        (peer.pages.read(1).await, stored(&world, "cocache:page:1").await),
        (OLD, Some((OLD, 1)))
    );
    assert_eq!(writer.pages.read(1).await, NEW);
    assert_eq!((peer.pages.read(1).await, fresh(peer.pages.read(1)).await), (OLD, NEW));
    assert_eq!(peer.pages.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_fresh_read_of_a_stored_page_does_not_go_by_a_row_whose_event_is_late() {
    let world = World::new();
    let (writer, peer) = (Process::start(&world).await, Process::start(&world).await);
    assert_eq!((writer.books.read(1).await, peer.rows.read(1).await), (OLD, OLD));
    peer.rows.link.hold_events().await;
    world.commit(1, NEW);
    writer.rows.evict(&1).await.unwrap();
    assert_eq!(fresh(peer.books.read(1)).await, NEW);

    let requests = (pass(1).await, peer.requests());
    assert_eq!(
        (fresh(peer.books.read(1)).await, peer.requests()),
        (NEW, requests.1),
        "a local hit"
    );
    peer.rows.link.state().pings = DOWN;
    world.commit(1, OLD);
    assert_eq!(fresh(peer.books.read(1)).await, OLD, "from the source");
}

#[tokio::test(start_paused = true)]
async fn a_fresh_read_refuses_a_later_load_that_has_shared_an_uncached_one() {
    let world = World::new();
    let (writer, peer) = (Process::start(&world).await, Process::start(&world).await);
    let write = writer.rows.begin_write([&1]).await;
    world.source().latency = 100;
    let row = tokio::spawn(peer.rows.read(1));
    let pages = peer.pages.cache.clone();
    let failing = tokio::spawn(async move {
        let fail = async || (pass(20).await, Err::<Option<u32>, _>(io::Error::other("failed"))).1;
        pages.get_with(&1, fail).await.unwrap_err();
    });
    pass(5).await;
    // It leads the next flight, and joins the load of the row.
    let plain = tokio::spawn(peer.pages.read(1));
    pass(5).await;
    world.commit(1, NEW);
    assert_eq!(fresh(peer.pages.read(1)).await, NEW);
    assert_eq!((row.await.unwrap(), plain.await.unwrap(), failing.await.unwrap()), (OLD, OLD, ()));
    write.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_row_that_is_deleted_in_the_store_ends_the_stored_page_and_an_equal_one_brings_it_back() {
    let world = World::new();
    let (first, second) = (Process::start(&world).await, Process::start(&world).await);
    first.page_from().await;
    let row = world.store.get("cocache:row:1").await.unwrap().unwrap();
    world.store.evict("cocache:row:1").await.unwrap();
    let page = async || second.world.process().instance_with(|it| it.name("page")).await;
    assert_eq!(stored(&world, "cocache:page:1").await, Some((OLD, 1)));
    world.store.set("cocache:row:1", row).await.unwrap();
    assert_eq!(second.page_from().await, (OLD, Provenance::Shared));

    world.commit(1, NEW);
    world.store.evict("cocache:row:1").await.unwrap();
    second.pages.clear_local();
    assert_eq!(second.page_from().await, (NEW, Provenance::Loaded));
    let lacks_rows = page().await;
    assert_eq!((lacks_rows.read(1).await, lacks_rows.stats().shared_hits), (NEW, 0));
}

#[tokio::test(start_paused = true)]
async fn missing_and_a_miss_are_inputs_too() {
    let world = World::new();
    let (writer, peer) = (Process::start(&world).await, Process::start(&world).await);
    let notes = async |it: &Process| it.world.sourceless_instance(|it| it.name("note")).await;
    let (own_notes, peer_notes) = (notes(&writer).await, notes(&peer).await);
    let page = async |it: &Process, notes: &Instance| {
        let render = async || Ok::<_, Error>(Some(copy(notes, 1).await?.unwrap_or(0)));
        (*it.pages.get_with(&1, render).await.unwrap().unwrap(), pass(1).await).0
    };
    assert_eq!((page(&writer, &own_notes).await, page(&peer, &peer_notes).await), (0, 0));
    assert_eq!(peer.pages.stats().shared_hits, 1);
    own_notes.set(&1, NEW).await.unwrap();
    assert_eq!((page(&peer, &peer_notes).await, page(&writer, &own_notes).await), (NEW, NEW));

    writer.rows.get_with(&2, async || io::Result::Ok(None)).await.unwrap();
    assert_eq!((writer.pages.get(&2).await.unwrap(), pass(1).await), (None, ()));
    assert_eq!((peer.pages.get(&2).await.unwrap(), peer.pages.stats().shared_hits), (None, 2));
    writer.rows.evict(&2).await.unwrap();
    assert_eq!(peer.pages.read(2).await, OLD);
}

#[tokio::test(start_paused = true)]
async fn a_page_is_not_checked_against_a_row_whose_eviction_is_queued() {
    let world = World::new();
    let process = Process::start(&world).await;
    process.page_from().await;
    process.rows.link.state().writes = Health::Failing(cocache_core::ErrorKind::Refused);
    world.commit(1, NEW);
    process.rows.evict(&1).await.unwrap();
    assert_eq!((world.shared(1).await, process.pages.read(1).await), (Some(OLD), NEW));
}

#[tokio::test(start_paused = true)]
async fn a_page_ends_with_a_row_whose_copy_has_long_gone() {
    let world = World::new();
    let process = Process::with(&world, |it, _| it.local_max_size(1), |it| it).await;
    process.page_from().await;
    for keys in (2..25_000).collect::<Vec<_>>().chunks(1000) {
        let count = async || process.rows.get_many(keys).await.map(|_| Some(0));
        process.pages.get_with(&2, count).await.unwrap();
        process.pages.evict(&2).await.unwrap();
    }
    assert_eq!(process.page_from().await, (OLD, Provenance::Local));
    process.rows.set(&1, NEW).await.unwrap();
    assert_eq!(process.pages.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_pages_copy_needs_trust_in_its_rows_and_lasts_no_longer_than_their_copies() {
    let world = World::new();
    let process = Process::with(&world, |it, _| it.local_ttl(ms(10_000)), |it| it).await;
    process.pages.get_with(&2, || copy(&process.rows, 1)).await.unwrap();
    pass(6000).await;
    process.page_from().await;
    pass(3000).await;
    assert_eq!(process.page_from().await.1, Provenance::Local);
    pass(1000).await;
    assert_eq!(process.page_from().await.1, Provenance::Shared);

    let until = tokio::time::Instant::now() + ms(100);
    process.rows.link.subscriber().on_heartbeat(until.into_std());
    assert_eq!(process.page_from().await.1, Provenance::Local);
    pass(100).await;
    assert_eq!(process.page_from().await.1, Provenance::Shared);
    assert_eq!(process.page_from().await.1, Provenance::Local, "for a second");
    pass(1000).await;
    assert_eq!(process.page_from().await.1, Provenance::Shared);
}

#[tokio::test(start_paused = true)]
async fn a_caller_takes_neither_a_page_nor_an_error_from_before_its_write_of_the_row() {
    for fails in [false, true] {
        let (world, rows) = (World::new().process(), Arc::new(AtomicUsize::new(0)));
        let inner = world.instance().await;
        let (cache, renders) = (inner.cache.clone(), Arc::clone(&rows));
        let render = move |key| {
            let cache = cache.clone();
            renders.fetch_add(1, SeqCst);
            async move {
                let row = (copy(&cache, key).await?, pass(100).await).0;
                if fails && row == Some(OLD) {
                    Err("too small".into())
                } else {
                    Ok::<_, BoxError>(row)
                }
            }
        };
        let pages = world.instance_with(|it| it.name("page").source(render)).await;
        let early = pages.cache.clone();
        tokio::spawn(async move { early.get(&1).await });
        pass(50).await;
        inner.set(&1, NEW).await.unwrap();
        assert_eq!(join_all((0..20).map(|_| pages.read(1))).await, [NEW; 20]);
        assert_eq!(rows.load(SeqCst), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_has_seen_two_versions_of_a_row_is_not_cached() {
    let world = World::new();
    let process = Process::start(&world).await;
    let render = async || {
        let first = copy(&process.rows, 1).await?;
        world.store.evict("cocache:row:1").await?;
        world.commit(1, NEW);
        process.rows.clear_local();
        copy(&process.rows, 1).await.map(|_| first)
    };
    process.pages.get_with(&1, render).await.unwrap();
    assert_eq!((stored(&world, "cocache:page:1").await, process.pages.read(1).await), (None, NEW));
}

#[tokio::test(start_paused = true)]
async fn what_is_made_from_a_local_cache_stays_local_and_ends_with_it() {
    let world = World::new();
    let process = Process::start(&world).await;
    let local = world.local_builder().build().await.unwrap();
    let page = || process.pages.get_with(&1, || copy(&local, 1));
    let book = async || {
        let render = async || page().await.map(|page| page.map(|page| *page));
        *process.books.get_with(&1, render).await.unwrap().unwrap()
    };
    page().await.unwrap();
    assert_eq!((book().await, pass(60_000).await, book().await), (OLD, (), OLD));
    assert_eq!((process.books.stats().source_loads, process.pages.stats().source_loads), (1, 1));
    for key in ["cocache:page:1", "cocache:book:1"] {
        assert_eq!((stored(&world, key).await, world.store.get(key).await.unwrap()), (None, None));
    }
    local.set(&1, NEW).await.unwrap();
    assert_eq!(book().await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_local_cache_of_pages_ends_with_their_rows_even_under_grace() {
    let world = World::new();
    let process = Process::start(&world).await;
    let pages =
        copies_of(&process.rows, world.local_builder(), "page").ttl(ms(1000)).grace(ms(60_000));
    let pages = pages.build().await.unwrap();
    assert_eq!(copy(&pages, 1).await.unwrap(), Some(OLD));
    pass(2000).await;
    let fail = async || Err::<Option<u32>, _>(io::Error::other("down"));
    assert_eq!(pages.get_with(&1, fail).await.unwrap().as_deref(), Some(&OLD));
    process.rows.evict(&1).await.unwrap();
    pages.get_with(&1, fail).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn an_expired_page_stands_in_only_while_its_rows_are_unchanged() {
    let world = World::new();
    let start =
        async || Process::with(&world, |it, _| it, |it| it.ttl(ms(1000)).grace(ms(60_000))).await;
    let (first, second) = (start().await, start().await);
    first.page_from().await;
    pass(2000).await;
    let fail = async || Err::<Option<u32>, _>(io::Error::other("down"));
    assert_eq!(second.pages.get_with(&1, fail).await.unwrap().as_deref(), Some(&OLD));
    first.rows.evict(&1).await.unwrap();
    second.pages.get_with(&1, fail).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_refreshed_page_has_its_inputs_too() {
    let world = World::new();
    let process =
        Process::with(&world, |it, _| it, |it| it.ttl(ms(10_000)).refresh_ahead(ms(5000))).await;
    process.page_from().await;
    pass(7000).await;
    process.page_from().await;
    assert_eq!(
        (process.pages.stats().refreshes, stored(&world, "cocache:page:1").await),
        (1, Some((OLD, 1)))
    );
    process.rows.set(&1, NEW).await.unwrap();
    assert_eq!(process.pages.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn the_audit_takes_no_page_for_stale_whose_row_has_been_written() {
    let world = World::new();
    let process = Process::with(&world, |it, _| it, |it| it.audit(Audit::new(1.0))).await;
    process.page_from().await;
    process.pages.read(1).await;
    process.rows.set(&1, NEW).await.unwrap();
    pass(60_000).await;
    assert_eq!((process.pages.stats().audited, process.pages.stats().stale_found), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn each_key_of_a_batch_has_its_own_inputs_unless_one_call_loads_them_all() {
    let world = World::new();
    let process = Process::start(&world).await;
    process.pages.get_many(&[1, 2, 3]).await.unwrap();
    assert_eq!(stored(&world, "cocache:page:2").await, Some((OLD, 1)));

    let rows = process.rows.cache.clone();
    let load = move |keys: Vec<u32>| {
        let rows = rows.clone();
        async move {
            let values = rows.get_many(&keys).await?;
            Ok::<_, Error>(keys.into_iter().zip(values).filter_map(|(key, it)| Some((key, *it?))))
        }
    };
    let lists = process.world.instance_with(|it| it.name("list").batch_source(load)).await;
    let many: Vec<_> = (10..400).collect();
    lists.get_many(&[1, 2, 3]).await.unwrap();
    lists.get_many(&many).await.unwrap();
    assert_eq!(stored(&world, "cocache:list:2").await, Some((OLD, 3)));
    assert_eq!((stored(&world, "cocache:list:10").await, lists.stats().local_size), (None, 393));
    process.rows.set_many([(2, NEW), (10, NEW)]).await.unwrap();
    let read = lists.get_many(&[2, 10]).await.unwrap();
    assert_eq!(read, [Some(NEW.into()), Some(NEW.into())]);
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_a_page_is_shared_counted_logged_once_and_not_cached() {
    let (world, logs) = (World::new(), Logs::capture());
    let process = Process::start(&world).await;
    let page = async |rows: u32| {
        let keys: Vec<_> = (0..rows).collect();
        let render =
            async || (pass(10).await, process.rows.get_many(&keys).await.map(|_| Some(rows))).1;
        *process.pages.get_with(&rows, render).await.unwrap().unwrap()
    };
    page(10_000).await;
    assert_eq!(stored(&world, "cocache:page:10000").await, Some((10_000, 10_000)));
    for _ in 0..2 {
        assert_eq!(join_all((0..5).map(|_| page(10_001))).await, [10_001; 5]);
    }
    let stats = process.pages.stats();
    assert_eq!((stats.source_loads, stats.uncacheable_values, stats.local_size), (3, 2, 1));
    assert_eq!(logs.text().matches("made from 10001 cached entries").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_untracked_read_is_no_input_and_one_in_a_carried_task_is() {
    let world = World::new();
    let process = Process::start(&world).await;
    let render = async || {
        let rows = process.rows.cache.clone();
        let carried = tokio::spawn(carry_load(async move { copy(&rows, 1).await }));
        let sum = untracked(copy(&process.rows, 2)).await?.zip(carried.await??);
        Ok::<_, BoxError>(sum.map(|(a, b)| a + b))
    };
    let page = async || *process.pages.get_with(&1, render).await.unwrap().unwrap();
    let write = process.rows.begin_write([&2]).await;
    assert_eq!(page().await, OLD + OLD);
    world.commit(2, NEW);
    write.finish().await;
    assert_eq!(page().await, OLD + OLD);
    process.rows.set(&1, NEW).await.unwrap();
    assert_eq!(page().await, NEW + NEW);
}

#[tokio::test(start_paused = true)]
async fn a_write_through_of_a_page_leaves_it_to_a_load() {
    let world = World::new();
    let process = Process::start(&world).await;
    process.page_from().await;
    process.pages.write_through(&1, async { io::Result::Ok(OLD) }).await.unwrap();
    process.rows.set(&1, NEW).await.unwrap();
    assert_eq!(process.pages.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn so_does_a_write_through_on_an_instance_that_has_yet_to_read_a_page() {
    let world = World::new();
    let (first, early) = (Process::start(&world).await, Process::start(&world).await);
    first.page_from().await;
    for (key, peer) in [(2, early), (3, Process::start(&world).await)] {
        peer.pages.write_through(&key, async { io::Result::Ok(OLD) }).await.unwrap();
        peer.rows.set(&key, NEW).await.unwrap();
        assert_eq!((peer.pages.read(key).await, peer.pages.link.state().clears), (NEW, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_written_through_before_the_first_load_of_a_page_goes_with_one_clear() {
    let world = World::new();
    let (job, reader) = (Process::start(&world).await, Process::start(&world).await);
    job.pages.write_through(&2, async { io::Result::Ok(OLD) }).await.unwrap();
    job.pages.close().await.unwrap();
    assert_eq!(reader.pages.read(2).await, OLD);
    reader.page_from().await;

    reader.rows.set(&2, NEW).await.unwrap();
    assert_eq!(reader.pages.read(2).await, NEW);
    let late = Process::start(&world).await;
    late.pages.read(3).await;
    pass(100_000).await;
    // A clear that finds keys takes this store two steps.
    assert_eq!((reader.pages.link.state().clears, late.pages.link.state().clears), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn so_does_what_was_written_through_to_a_local_cache_of_pages() {
    let world = World::new();
    let rows = world.instance().await;
    let pages = copies_of(&rows, world.local_builder(), "page").build().await.unwrap();
    pages.write_through(&2, async { io::Result::Ok(OLD) }).await.unwrap();
    pages.get(&1).await.unwrap();
    rows.set(&2, NEW).await.unwrap();
    assert_eq!(copy(&pages, 2).await.unwrap(), Some(NEW));
}

#[cocache(name = "label", value = u32)]
trait Labels {
    #[cache(get)]
    async fn find(&self, id: u32) -> Result<Option<u32>, Error>;

    #[cache(put)]
    async fn save(&self, id: u32) -> Result<Option<u32>, Error>;
}

impl Labels for CoherentCache<u32, u32> {
    async fn find(&self, id: u32) -> Result<Option<u32>, Error> {
        copy(self, id).await
    }

    async fn save(&self, id: u32) -> Result<Option<u32>, Error> {
        copy(self, id).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_through_that_reads_a_row_caches_nothing_unless_that_read_is_untracked() {
    let process = Process::start(&World::new()).await;
    let row = async |key| process.rows.get(&key).await.map(Option::unwrap);
    let labels = CachedLabels::builder(process.rows.cache.clone()).build().await.unwrap();
    labels.save(1).await.unwrap();
    process.pages.write_through(&1, row(1)).await.unwrap();
    process.pages.write_through(&2, untracked(row(1))).await.unwrap();
    let is_stored = async |key| process.world.store.get(key).await.unwrap().is_some();
    assert_eq!(
        (is_stored("cocache:page:1").await, is_stored("cocache:page:2").await),
        (false, true)
    );
    process.rows.set(&1, NEW).await.unwrap();
    assert_eq!((process.pages.read(1).await, labels.find(1).await.unwrap()), (NEW, Some(NEW)));
}

#[tokio::test(start_paused = true)]
async fn only_its_own_reads_count_for_a_write_through_inside_a_load_and_before_a_caches_first_load()
{
    let process = Process::start(&World::new()).await;
    let notes = process.world.sourceless_instance(|it| it.name("note")).await;
    let row = async || process.rows.get(&1).await.map(Option::unwrap);
    let render = async || {
        let page = copy(&process.rows, 1).await?;
        notes.write_through(&1, row()).await?;
        untracked(notes.write_through(&2, row())).await?;
        notes.write_through(&3, async { Ok(NEW) }).await.map(|_| page)
    };
    process.pages.get_with::<_, _, Error>(&1, render).await.unwrap();
    assert_eq!(notes.get_many(&[1, 2, 3]).await.unwrap(), [None, None, Some(Arc::new(NEW))]);
}

#[tokio::test(start_paused = true)]
async fn a_page_is_not_served_for_rows_that_are_closed() {
    let world = World::new();
    let process = Process::start(&world).await;
    process.page_from().await;
    process.rows.close().await.unwrap();
    for row in [NEW, OLD] {
        world.commit(1, row);
        assert_eq!(process.page_from().await, (row, Provenance::Loaded));
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_without_digests_gets_nothing_from_a_derived_copy_whose_event_is_late() {
    let world = World::new();
    let (writer, peer) = (Process::start(&world).await, Process::start(&world).await);
    let books = world.instance_with(|it| copies_of(&peer.pages, it, "unchecked")).await;
    peer.page_from().await;
    peer.rows.link.hold_events().await;
    world.commit(1, NEW);
    writer.rows.evict(&1).await.unwrap();
    assert_eq!((peer.pages.read(1).await, books.read(1).await), (OLD, NEW));
}

#[tokio::test(start_paused = true)]
async fn a_load_names_a_tag_for_what_it_reads_from_the_source_and_is_cached_at_once() {
    for has_digests in [true, false] {
        let world = World::new();
        let start = async || {
            let world = if has_digests { world.process() } else { world.clone() };
            (world.tags().await.0, world.instance_with(|it| it.name("page")).await)
        };
        let page = async |(tags, pages): &(Tags, Instance)| {
            let render = async || {
                (tags.depend_on([Tag::new("row", 1)]).await, world.clone().load(1).await).1
            };
            (*pages.get_with(&1, render).await.unwrap().unwrap(), pass(1).await).0
        };
        let (writer, peer) = (start().await, start().await);
        assert_eq!([page(&writer).await, page(&writer).await, page(&peer).await], [OLD; 3]);
        assert_eq!(world.source().loads, if has_digests { 1 } else { 2 });

        let write = writer.0.begin_write([Tag::new("row", 1)]).await.unwrap();
        assert_eq!(page(&peer).await, OLD);
        world.commit(1, NEW);
        assert_eq!([page(&peer).await, page(&writer).await], [NEW; 2], "behind the fence");
        write.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_refuses_a_page_whose_row_was_loaded_before_its_tags_were_known() {
    let world = World::new();
    let by_value =
        |rows: Builder, tags: &Tags| rows.tags(tags).value_tags(|_| vec![Tag::new("all", 0)]);
    let process = Process::with(&world, by_value, |it| it).await;
    let render = async || (copy(&process.rows, 1).await, pass(100).await).0;
    let page = async || *process.pages.get_with(&1, render).await.unwrap().unwrap();
    world.source().latency = 100;
    let after_a_write = async {
        pass(50).await;
        world.commit(1, NEW);
        process.tags.evict([Tag::new("all", 0)]).await.unwrap();
        pass(100).await;
        page().await
    };
    assert_eq!(tokio::join!(biased; page(), after_a_write), (OLD, NEW));
}

#[tokio::test(start_paused = true)]
async fn a_miss_is_no_input_if_the_key_may_have_a_value() {
    for has_loader in [false, true] {
        let process = Process::start(&World::new()).await;
        let notes = process.world.sourceless_instance(|it| it.name("note")).await;
        if has_loader {
            notes.get_with(&2, async || io::Result::Ok(Some(OLD))).await.unwrap();
        } else {
            notes.set(&1, OLD).await.unwrap();
            notes.clear_local();
            notes.link.state().store = DOWN;
        }
        let render = async || Ok::<_, Error>(Some(copy(&notes, 1).await?.unwrap_or(0)));
        let page = async || *process.pages.get_with(&1, render).await.unwrap().unwrap();
        assert_eq!((page().await, pass(1).await), (0, ()));
        notes.link.state().store = Health::Up;
        notes.get_with(&1, async || io::Result::Ok(Some(OLD))).await.unwrap();
        assert_eq!(page().await, OLD);
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_from_a_miss_ends_when_that_cache_turns_out_to_have_a_loader_on_any_instance() {
    let world = World::new();
    let start = async || {
        let process = Process::start(&world).await;
        (process.world.sourceless_instance(|it| it.name("note")).await, process)
    };
    let page = async |(notes, process): &(Instance, Process), key| {
        let render = async || Ok::<_, Error>(Some(copy(notes, key).await?.unwrap_or(0)));
        (*process.pages.get_with(&key, render).await.unwrap().unwrap(), pass(1).await).0
    };
    let (loader, peer) = (start().await, start().await);
    let load = async |key| {
        loader.0.get_with(&key, async || io::Result::Ok(Some(OLD))).await.unwrap();
        pass(1).await;
    };
    assert_eq!((page(&loader, 1).await, page(&peer, 1).await), (0, 0));
    load(9).await;
    assert_eq!(page(&loader, 1).await, 0);
    load(1).await;
    assert_eq!((page(&loader, 1).await, page(&peer, 1).await), (OLD, OLD));

    let late = start().await;
    assert_eq!(page(&late, 2).await, 0);
    load(2).await;
    assert_eq!(page(&late, 2).await, OLD);
}

#[tokio::test(start_paused = true)]
async fn a_page_from_a_miss_is_checked_each_second_and_ends_with_a_fill_that_sends_no_event() {
    let process = Process::start(&World::new()).await;
    let notes = process.world.sourceless_instance(|it| it.name("note")).await;
    let render = async || Ok::<_, Error>(Some(copy(&notes, 1).await?.unwrap_or(0)));
    let page = async || *process.pages.get_with(&1, render).await.unwrap().unwrap();
    for _ in 0..3 {
        assert_eq!((page().await, pass(1).await, page().await), (0, (), 0));
        pass(1000).await;
    }
    let stats = process.pages.stats();
    assert_eq!((stats.source_loads, stats.shared_hits, stats.local_hits), (1, 2, 3));

    assert_eq!(page().await, 0);
    let entry = CacheValue::new(Some(OLD), TtlAt::FOREVER);
    process.world.store.set("cocache:note:1", entry).await.unwrap();
    pass(1000).await;
    assert_eq!(page().await, OLD);
}

#[tokio::test(start_paused = true)]
async fn a_page_expires_with_an_equal_row_that_was_set_for_a_shorter_time() {
    let world = World::new();
    let (writer, peer) = (Process::start(&world).await, Process::start(&world).await);
    writer.page_from().await;
    let row = writer.rows.get(&1).await.unwrap().unwrap();
    writer.rows.set_with_ttl(&1, row, ms(2000)).await.unwrap();
    assert_eq!(peer.page_from().await, (OLD, Provenance::Shared));
    world.commit(1, NEW);
    pass(2000).await;
    assert_eq!(peer.pages.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_page_from_rows_that_are_declared_fresh_is_cached_only_if_it_is_too() {
    let logs = Logs::capture();
    for is_fresh in [false, true] {
        let world = World::new();
        let writer = Process::start(&world).await;
        let peer = Process::with(&world, |it, _| it.fresh(true), |it| it.fresh(is_fresh)).await;
        peer.page_from().await;
        let from = if is_fresh { Provenance::Local } else { Provenance::Loaded };
        assert_eq!(peer.page_from().await, (OLD, from));
        peer.rows.link.hold_events().await;
        writer.rows.set(&1, NEW).await.unwrap();
        assert_eq!(peer.pages.read(1).await, NEW);
    }
    assert_eq!(logs.text().matches("declare this whole cache fresh too").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_read_through_a_queue_is_not_cached() {
    let process = Process::start(&World::new()).await;
    let queue = WriteBehind::latest(&process.rows).start(|_| pending::<io::Result<()>>()).unwrap();
    let render = async || Ok::<_, Error>(queue.get(&1).await?.map(|row| *row));
    for (value, next) in [(OLD, NEW), (NEW, OLD), (OLD, NEW)] {
        assert_eq!(*process.pages.get_with(&1, render).await.unwrap().unwrap(), value);
        queue.put(&1, next).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_carried_task_runs_on_its_loads_turn() {
    let process = Process::with(&World::new(), |it, _| it.max_concurrent_loads(1), |it| it).await;
    let load = async || {
        let rows = process.rows.cache.clone();
        Ok::<_, BoxError>(tokio::spawn(carry_load(async move { copy(&rows, 2).await })).await??)
    };
    assert_eq!(process.rows.get_with(&1, load).await.unwrap().as_deref(), Some(&OLD));
}

#[tokio::test(start_paused = true)]
async fn fresh_callers_share_the_second_load_of_a_page_that_cannot_be_cached() {
    let process = Process::with(&World::new(), |it, _| it.fresh(true), |it| it).await;
    let render = async || (copy(&process.rows, 1).await, pass(100).await).0;
    let page = async |_| *fresh(process.pages.get_with(&1, render)).await.unwrap().unwrap();
    assert_eq!(join_all((0..20).map(page)).await, [OLD; 20]);
    assert_eq!(process.pages.stats().source_loads, 2);
}

#[tokio::test(start_paused = true)]
async fn a_caller_refuses_a_page_whose_row_was_read_in_a_transaction_before_its_write() {
    let world = World::new();
    let process = Process::with(&world, tagged, |it| it).await;
    let render = async || (transaction(copy(&process.rows, 1)).await, pass(100).await).0;
    let page = async || *process.pages.get_with(&1, render).await.unwrap().unwrap();
    let after_a_write = async {
        pass(50).await;
        world.commit(1, NEW);
        process.tags.evict([Tag::new("row", 1)]).await.unwrap();
        page().await
    };
    assert_eq!(tokio::join!(biased; page(), after_a_write), (OLD, NEW));
}

#[tokio::test(start_paused = true)]
async fn a_caller_refuses_an_error_from_before_its_eviction_of_a_tag() {
    let (world, calls) = (World::new(), Arc::new(AtomicUsize::new(0)));
    let fails_once = move |_| {
        let is_first = calls.fetch_add(1, SeqCst) == 0;
        async move { (pass(100).await, (!is_first).then_some(Some(NEW)).ok_or("no such row")).1 }
    };
    let process =
        Process::with(&world, |it, tags| tagged(it, tags).source(fails_once), |it| it).await;
    let after_a_write = async {
        pass(50).await;
        process.tags.evict([Tag::new("row", 1)]).await.unwrap();
        process.pages.read(1).await
    };
    let (early, late) = tokio::join!(biased; process.rows.get(&1), after_a_write);
    assert_eq!((early.is_err(), late), (true, NEW));
}

#[cocache(name = "role", value = u32)]
trait Roles {
    #[cache(get, fresh)]
    async fn find(&self, id: u32) -> Result<Option<u32>, Error>;
}

impl Roles for CoherentCache<u32, u32> {
    async fn find(&self, id: u32) -> Result<Option<u32>, Error> {
        copy(self, id).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_method_that_is_declared_fresh_counts_as_a_fresh_cache_does() {
    let process = Process::start(&World::new()).await;
    let roles = CachedRoles::builder(process.pages.cache.clone()).build().await.unwrap();
    for _ in 0..2 {
        process.books.get_with(&1, || roles.find(1)).await.unwrap();
    }
    let loads = [process.books.stats(), roles.cache().stats(), process.pages.stats()];
    assert_eq!(
        loads.map(|it| it.source_loads),
        [2, 1, 1],
        "the reads in its load are not declared"
    );
}

#[tokio::test(start_paused = true)]
async fn hits_end_with_any_one_of_many_caches() {
    let process = Process::start(&World::new()).await;
    let mut inputs = Vec::new();
    for number in 0..12 {
        inputs.push(process.world.instance_with(|it| it.name(format!("input {number}"))).await);
    }
    let page = async |key: u32| {
        let render = || copy(&inputs[key as usize], key);
        (*process.pages.get_with(&key, render).await.unwrap().unwrap(), pass(1).await).0
    };
    for changed in 0..=12 {
        for key in (0..12).cycle().take(36) {
            assert_eq!(page(key).await, if key < changed { NEW } else { OLD });
        }
        if let Some(input) = inputs.get(changed as usize) {
            input.set(&changed, NEW).await.unwrap();
        }
    }
    assert_eq!(process.pages.stats().source_loads, 24);
}
