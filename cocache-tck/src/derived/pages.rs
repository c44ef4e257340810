use cocache_api::Error;
use cocache_core::{Tag, fresh};

use crate::harness::{Fleet, Gate, Instance};

/// An instance of the cache `name`, each of whose values is a copy of that in `inner`.
async fn copies_of(f: &Fleet, name: &str, inner: &Instance) -> Instance {
    let inner = inner.clone();
    let copy = move |key: String| {
        let read = inner.read(&key);
        async move { Ok::<_, Error>(read.await) }
    };
    f.instance_with(|it| it.name(format!("{}-{name}", f.name)).source(copy)).await
}

/// The rows and the pages of one more process.
async fn process(f: &Fleet) -> (Instance, Instance) {
    let rows = f.instance().await;
    let pages = copies_of(f, "page", &rows).await;
    (rows, pages)
}

/// A process that has the page of the key "k", which is "old".
async fn warm_process(f: &Fleet) -> (Instance, Instance) {
    f.source.write("k", "old");
    let (rows, pages) = process(f).await;
    pages.assert_reads("k", "old").await;
    (rows, pages)
}

pub(super) async fn a_page_is_a_hit_in_both_tiers(f: &Fleet) {
    let ((_rows, first), (_peers_rows, second)) = (warm_process(f).await, warm_process(f).await);
    for pages in [&first, &second] {
        pages.assert_reads("k", "old").await;
    }
    let hits =
        |it: &Instance| (it.stats().source_loads, it.stats().shared_hits, it.stats().local_hits);
    assert_eq!([hits(&first), hits(&second)], [(1, 0, 1), (0, 1, 1)]);
}

pub(super) async fn a_write_of_a_row_reaches_its_page_on_every_instance(f: &Fleet) {
    let ((rows, pages), (_peers_rows, peers_pages)) =
        (warm_process(f).await, warm_process(f).await);
    for value in ["new", "old", "newer"] {
        rows.write_through("k", f.source.save("k", value)).await.expect("the write");
        pages.assert_reads("k", value).await;
        f.assert_converges("k", &[&peers_pages]).await;
    }
}

pub(super) async fn a_row_that_any_client_removes_ends_its_stored_page(f: &Fleet) {
    let (rows, pages) = warm_process(f).await;
    rows.close().await.and(pages.close().await).expect("close");
    f.source.write("k", "new");
    f.store.evict(&f.storage_key("k")).await.expect("evict");
    process(f).await.1.assert_reads("k", "new").await;
}

pub(super) async fn missing_is_an_input(f: &Fleet) {
    let ((rows, pages), (_peers_rows, peers_pages)) = (process(f).await, process(f).await);
    assert_eq!((pages.read("k").await, peers_pages.read("k").await), (None, None));
    assert_eq!(peers_pages.stats().shared_hits, 1);
    rows.update("k", f.source.save("k", "new")).await.expect("the write");
    f.assert_converges("k", &[&pages, &peers_pages]).await;
}

pub(super) async fn a_page_that_a_write_of_its_row_overtakes_is_never_served(f: &Fleet) {
    f.source.write("k", "old");
    let ((rows, pages), gate) = (process(f).await, Gate::default());
    let (row, slow_pages, rendered) = (rows.read("k"), pages.clone(), gate.clone());
    let render = async move {
        let row = row.await;
        rendered.pass().await;
        Ok::<_, Error>(row)
    };
    let slow = gate.stop(async move { slow_pages.get_with("k", || render).await.is_ok() }).await;
    rows.write_through("k", f.source.save("k", "new")).await.expect("the write");
    assert!(slow.finish().await);
    process(f).await.1.assert_reads("k", "new").await;
    pages.assert_reads("k", "new").await;
}

pub(super) async fn a_writer_that_dies_behind_a_rows_fence_leaves_no_old_page(f: &Fleet) {
    let ((rows, _pages), (peers_rows, peers_pages)) =
        (warm_process(f).await, warm_process(f).await);
    let _never_finished = rows.begin_write(["k"]).await;
    f.await_events(&peers_rows, 1).await;
    peers_pages.assert_reads("k", "old").await;
    f.source.write("k", "new");
    peers_pages.assert_reads("k", "new").await;
}

pub(super) async fn a_page_inherits_the_inputs_and_tags_of_what_it_reads(f: &Fleet) {
    let (tags, tag) = (f.tags().await, Tag::new(&f.name, 1));
    let of_key = tag.clone();
    let rows = f.instance_with(|it| it.tags(&tags).key_tags(move |_| [of_key.clone()])).await;
    let books = copies_of(f, "book", &copies_of(f, "page", &rows).await).await;
    for (value, is_by_tag) in [("old", false), ("new", false), ("newer", true)] {
        f.source.write("k", value);
        if is_by_tag {
            tags.evict([tag.clone()]).await.expect("evict");
        } else {
            rows.drop_key("k").await;
        }
        books.assert_reads("k", value).await;
        books.clear_local();
        books.assert_reads("k", value).await;
    }
    assert_eq!((books.stats().source_loads, books.stats().shared_hits), (3, 3));
}

pub(super) async fn a_fresh_read_of_a_page_sees_a_peers_write_of_its_row(f: &Fleet) {
    let ((rows, _pages), (_peers_rows, peers_pages)) =
        (warm_process(f).await, warm_process(f).await);
    for value in ["1", "2", "3", "4", "5", "6", "7", "8"] {
        rows.update("k", f.source.save("k", value)).await.expect("the write");
        fresh(peers_pages.assert_reads("k", value)).await;
    }
}

pub(super) async fn a_watcher_sees_the_last_change_through_a_lost_subscription(f: &Fleet) {
    let ((rows, _pages), (_peers_rows, peers_pages)) =
        (warm_process(f).await, warm_process(f).await);
    let mut watch = peers_pages.watch("k");
    let mut next = async || loop {
        // A read can fail while the fixture is deaf, since these caches are strict.
        if let Ok(value) = watch.next().await.expect("the cache is open") {
            break value.as_deref().cloned();
        }
    };
    assert_eq!(next().await.as_deref(), Some("old"));
    f.parts.set_deaf(true).await;
    rows.update("k", f.source.save("k", "new")).await.expect("the write");
    f.parts.set_deaf(false).await;
    assert_eq!(next().await.as_deref(), Some("new"));
}
