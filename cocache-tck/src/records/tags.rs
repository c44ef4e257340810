use std::{io, ops::Deref};

use cocache_api::WriteOutcome;
use cocache_core::{Tag, Tags};
use futures_util::future::join_all;

use crate::harness::{AWKWARD, Builder, Fleet, Instance, Point, Step};

/// One process: an instance and its tags. An entry has the tag of its key, and one for each word of
/// its value that begins with `#`. Their kind is the cache's name, which no other case has.
pub(super) struct Process {
    cache: Instance,
    tags: Tags,
    kind: String,
}

impl Process {
    async fn start(f: &Fleet) -> Self {
        Self::start_with(f, |builder| builder).await
    }

    pub(super) async fn start_with(f: &Fleet, configure: impl FnOnce(Builder) -> Builder) -> Self {
        let (tags, kind) = (f.tags().await, f.name.clone());
        let (of_key, of_value) = (kind.clone(), kind.clone());
        let words = move |value: &String| {
            let words = value.split(' ').filter_map(|word| word.strip_prefix('#'));
            words.map(|word| Tag::new(&of_value, word)).collect()
        };
        let tagged = |builder: Builder| {
            builder.tags(&tags).key_tags(move |key| [Tag::new(&of_key, key)]).value_tags(words)
        };
        Self { cache: f.instance_with(|builder| configure(tagged(builder))).await, tags, kind }
    }

    /// Two processes that both have `value` for the key "k" in their local tiers.
    async fn warm_pair(f: &Fleet, value: &str) -> (Self, Self) {
        f.source.write("k", value);
        let pair = (Self::start(f).await, Self::start(f).await);
        for process in [&pair.0, &pair.0, &pair.1] {
            process.assert_reads("k", value).await;
        }
        assert_eq!(pair.1.stats().shared_hits, 1);
        pair
    }

    fn tag(&self, value: &str) -> Tag {
        Tag::new(&self.kind, value)
    }

    pub(super) async fn drop_tag(&self, value: &str) {
        assert_eq!(self.tags.evict([self.tag(value)]).await.expect("evict"), WriteOutcome::Applied);
    }
}

impl Deref for Process {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.cache
    }
}

pub(super) async fn a_tag_reaches_every_instance_and_cache_and_no_other_entry(f: &Fleet) {
    let (a, b) = Process::warm_pair(f, "old").await;
    let other = Process::start_with(f, |builder| builder.name(format!("{}-other", f.name))).await;
    other.assert_reads("k", "old").await;
    f.source.write("untouched", "old");
    a.assert_reads("untouched", "old").await;
    f.source.write("untouched", "new");

    f.source.write("k", "new");
    f.tags().await.evict([a.tag("k")]).await.expect("evict");
    f.assert_converges("k", &[&a, &b, &other]).await;
    b.assert_reads("untouched", "old").await;
}

pub(super) async fn a_tagged_entry_is_a_hit_in_both_tiers(f: &Fleet) {
    let (a, b) = Process::warm_pair(f, "#x #y").await;
    let requests = a.requests() + b.requests();
    tokio::join!(a.assert_reads("k", "#x #y"), b.assert_reads("k", "#x #y"));
    assert_eq!((a.requests() + b.requests(), f.source.loads()), (requests, 2));
}

pub(super) async fn missing_and_batches_carry_their_tags(f: &Fleet) {
    let (a, mut keys) = (Process::start(f).await, f.source.fill(300));
    keys.push("absent".to_owned());
    assert_eq!(a.read_many(&keys).await, f.source.rows(&keys));
    for key in ["0007", "absent"] {
        f.source.write(key, "new");
        a.drop_tag(key).await;
    }
    for process in [&a, &Process::start(f).await] {
        assert_eq!(process.read_many(&keys).await, f.source.rows(&keys));
    }
    assert_eq!(f.source.loads(), keys.len() + 2);
}

pub(super) async fn a_load_that_a_tags_eviction_overtakes_is_never_served(f: &Fleet) {
    f.source.write("k", "old");
    let (a, b) = (Process::start(f).await, Process::start(f).await);
    let load = f.source.gate().stop(a.read("k")).await;
    f.source.write("k", "new");
    b.drop_tag("k").await;
    load.finish().await;
    b.assert_reads("k", "new").await;
    f.assert_converges("k", &[&a]).await;
}

pub(super) async fn a_tag_from_the_value_counts_only_from_the_second_load(f: &Fleet) {
    f.source.write("k", "old #x");
    let (a, b) = (Process::start(f).await, Process::start(f).await);
    let load = f.source.gate().stop(a.read("k")).await;
    f.source.write("k", "new #x");
    a.drop_tag("x").await;
    load.finish().await;
    for process in [&b, &a] {
        process.assert_reads("k", "new #x").await;
    }
    assert_eq!(f.source.loads(), 2);
}

pub(super) async fn a_reader_takes_no_load_from_before_its_own_eviction(f: &Fleet) {
    let a = Process::start(f).await;
    for (key, tag, during_fill) in [("k", "k", false), ("by value", "x", false), ("j", "j", true)] {
        let value = |age| if key == tag { format!("{age} ") } else { format!("{age} #x") };
        f.source.write(key, &value("old"));
        let gate = if during_fill { a.gate(Point::Before(Step::Fill)) } else { f.source.gate() };
        let load = tokio::spawn(a.read(key));
        gate.reached().await;
        f.source.write(key, &value("new"));
        a.drop_tag(tag).await;
        let (read, ()) = tokio::join!(biased; a.read(key), async { gate.open() });
        assert_eq!(read, Some(value("new")));
        load.await.expect("the first read");
    }
}

pub(super) async fn a_writer_that_dies_behind_a_tags_fence_leaves_nothing_old(f: &Fleet) {
    let (a, b) = Process::warm_pair(f, "old #x").await;
    let write = a.tags.begin_write([a.tag("x")]).await.expect("begin_write");
    f.patience.until("the event arrives", async || b.tags.stats().events_received > 0).await;
    for value in ["old #x", "new #x"] {
        f.source.write("k", value);
        for process in [&a, &b, &a, &b] {
            process.assert_reads("k", value).await;
        }
    }
    std::mem::forget(write);
}

pub(super) async fn an_entry_that_lacks_a_declared_tag_is_a_miss(f: &Fleet) {
    f.source.write("k", "plain");
    f.instance().await.assert_reads("k", "plain").await;
    f.source.write("k", "tagged");
    let a = Process::start(f).await;
    a.assert_reads("k", "tagged").await;

    let tags = [a.tag("extra")];
    for (loaded, expected) in [("first", "first"), ("second", "first")] {
        let read = a.get_with_tags("k", &tags, async || io::Result::Ok(Some(loaded.to_owned())));
        assert_eq!(*read.await.expect("get_with_tags").expect("a value"), expected);
    }
    a.drop_tag("extra").await;
    a.assert_reads("k", "tagged").await;
}

pub(super) async fn a_token_that_the_store_has_lost_costs_one_load(f: &Fleet) {
    let (a, b) = Process::warm_pair(f, "value").await;
    f.store.evict(&format!("cocache::tag:{}", a.tag("k").as_str())).await.expect("evict");
    let loads = f.source.loads();
    Process::start(f).await.assert_reads("k", "value").await;
    for process in [&a, &b] {
        process.clear_local();
        process.assert_reads("k", "value").await;
    }
    assert_eq!(f.source.loads(), loads + 1);
}

pub(super) async fn a_stampede_after_a_tags_eviction_costs_one_load(f: &Fleet) {
    let (a, b) = Process::warm_pair(f, "old #x").await;
    f.source.write("k", "new #x");
    a.drop_tag("x").await;
    f.patience.until("the event arrives", async || b.tags.stats().events_received > 0).await;
    let (loads, requests) = (f.source.loads(), b.requests());
    let load = f.source.gate().stop(a.read("k")).await;
    let readers = tokio::spawn(join_all([&a, &b, &a, &b].map(|process| process.read("k"))));
    f.patience.until("the peer asks for the lease", async || b.requests() > requests + 2).await;
    load.finish().await;
    assert_eq!(readers.await.expect("the reads"), [(); 4].map(|()| f.source.row("k")));
    assert_eq!(f.source.loads(), loads + 1);
}

pub(super) async fn a_write_stores_only_with_tokens_from_before_it(f: &Fleet) {
    let (a, b) = Process::warm_pair(f, "old #x").await;
    let loads = f.source.loads();
    a.write_through("k", f.source.save("k", "saved #x")).await.expect("the write");
    a.assert_reads("k", "saved #x").await;
    a.set("j", "set #y".to_owned()).await.expect("set");
    b.assert_reads("j", "set #y").await;
    assert_eq!(f.source.loads(), loads);

    for (tag, saved) in [("x", "earlier #x"), ("new", "earlier #new")] {
        let earlier = a.commit_and_stop(&f.source, "k", saved).await;
        f.source.write("k", "later #x");
        b.drop_tag(tag).await;
        earlier.finish().await;
        Process::start(f).await.assert_reads("k", "later #x").await;
    }
}

pub(super) async fn any_text_is_a_tag_of_its_own(f: &Fleet) {
    let (a, keys) = (Process::start(f).await, AWKWARD.map(str::to_owned));
    a.read_many(&keys).await;
    for key in &keys {
        let loads = f.source.loads();
        f.source.write(key, "new");
        a.drop_tag(key).await;
        a.clear_local();
        assert_eq!(a.read_many(&keys).await, f.source.rows(&keys));
        assert_eq!(f.source.loads(), loads + 1, "the tag {key:?}");
    }
}

pub(super) async fn a_tags_event_lost_with_the_subscription_leaves_nothing_old(f: &Fleet) {
    let (a, b) = Process::warm_pair(f, "old").await;
    f.parts.set_deaf(true).await;
    f.source.write("k", "new");
    a.drop_tag("k").await;
    f.parts.set_deaf(false).await;
    f.assert_converges("k", &[&a, &b]).await;
}

pub(super) async fn clearing_a_kind_leaves_the_other_kinds(f: &Fleet) {
    let (a, b) = Process::warm_pair(f, "old").await;
    f.source.write("k", "new");
    // The start of the kind, a pattern for it, and one that it is the start of.
    for other in [&f.name[..f.name.len() - 1], &format!("{}*", f.name), &format!("{}:k", f.name)] {
        a.tags.clear(other).await.expect("clear");
        a.assert_reads("k", "old").await;
    }
    a.tags.clear(&f.name).await.expect("clear");
    a.assert_reads("k", "new").await;
    f.assert_converges("k", &[&b]).await;
}
