use std::time::{Duration, SystemTime};

use cocache_api::{ErrorKind, Stored};
use cocache_core::Provenance;

use super::tags::Process;
use crate::harness::{BRIEF, Builder, Fleet, Gate, HOUR, records};

fn with_grace(builder: Builder) -> Builder {
    builder.value_ttl(|value| if value == "old" { BRIEF } else { HOUR }).grace(HOUR)
}

/// "old" is due for a refresh after a second, and any other value is not.
fn with_refresh(builder: Builder) -> Builder {
    let ttl =
        |value: &String| if value == "old" { HOUR + Duration::from_secs(1) } else { 2 * HOUR };
    builder.ttl(2 * HOUR).value_ttl(ttl).refresh_ahead(HOUR)
}

async fn stored(f: &Fleet, key: &str) -> Stored<String> {
    let mut stored = records(&f.store).get_records(&[f.storage_key(key).into()], None).await;
    stored.pop().expect("one answer").expect("get_records")
}

async fn cache_and_expire(f: &Fleet, process: &Process, key: &str) {
    f.source.set_failing(false);
    f.source.write(key, "old");
    process.assert_reads(key, "old").await;
    let has_expired = async || {
        // Taken first, since a slow answer makes an entry look as if it ended sooner.
        let asked = SystemTime::now();
        matches!(stored(f, key).await, Stored::Record(record) if record.entry.ttl_at().is_expired(asked))
    };
    f.patience.until("the entry expires", has_expired).await;
    process.clear_local();
}

pub(super) async fn an_expired_entry_stands_in_for_a_failed_load_on_any_instance(f: &Fleet) {
    let a = Process::start_with(f, with_grace).await;
    cache_and_expire(f, &a, "k").await;
    f.source.write("k", "new");
    f.source.set_failing(true);
    let b = Process::start_with(f, with_grace).await;
    for process in [&a, &b, &b] {
        let answer =
            process.get_answer("k").await.expect("an answer under grace").expect("an entry");
        assert_eq!(
            (answer.provenance(), answer.entry().value().map(String::as_str)),
            (Provenance::Grace, Some("old"))
        );
        assert!(answer.age() >= Some(BRIEF / 2), "its age is {:?}", answer.age());
    }
    f.source.set_failing(false);
    f.assert_converges("k", &[&a, &b]).await;
}

pub(super) async fn whatever_removes_an_entry_ends_its_grace_even_during_the_load(f: &Fleet) {
    let (a, b) =
        (Process::start_with(f, with_grace).await, Process::start_with(f, with_grace).await);
    for key in ["evicted", "fenced", "tagged", "cleared"] {
        cache_and_expire(f, &a, key).await;
        f.source.set_failing(true);
        let cache = a.clone();
        let load = f.source.gate().stop(async move { cache.get(key).await }).await;
        match key {
            "evicted" => b.drop_key(key).await,
            "fenced" => std::mem::forget(b.begin_write([key]).await),
            "tagged" => a.drop_tag(key).await,
            _ => drop(b.clear().await.expect("clear")),
        }
        assert_eq!(
            load.finish().await.map_err(|error| error.kind()),
            Err(ErrorKind::Source),
            "{key}"
        );
    }
}

pub(super) async fn an_eviction_ends_the_backoff(f: &Fleet) {
    let a = Process::start_with(f, with_grace).await;
    for (key, by_tag) in [("k", false), ("j", true)] {
        cache_and_expire(f, &a, key).await;
        f.source.set_failing(true);
        a.assert_reads(key, "old").await;
        if by_tag {
            a.drop_tag(key).await;
        } else {
            a.drop_key(key).await;
        }
        a.get(key).await.expect_err("nothing may stand in");
    }
}

pub(super) async fn an_expired_entry_stands_in_for_a_slow_load_which_goes_on(f: &Fleet) {
    let a = Process::start_with(f, |builder| with_grace(builder).soft_timeout(BRIEF)).await;
    cache_and_expire(f, &a, "k").await;
    f.source.write("k", "new");
    let gate = f.source.gate();
    tokio::join!(a.assert_reads("k", "old"), a.assert_reads("k", "old"));
    gate.open();
    f.assert_converges("k", &[&a]).await;
    assert_eq!(f.source.loads(), 2);
}

/// Returns with the refresh of "old" stopped, after it has read `next`.
async fn stop_a_refresh(f: &Fleet, process: &Process, next: &str) -> Gate {
    process.set("k", "old".to_owned()).await.expect("set");
    f.source.write("k", next);
    let gate = f.source.gate();
    f.patience
        .until("a hit starts the refresh", async || {
            process.assert_reads("k", "old").await;
            f.source.loads() > 0
        })
        .await;
    gate
}

pub(super) async fn a_refresh_is_one_load_for_the_fleet_and_keeps_nobody_waiting(f: &Fleet) {
    let (a, b) =
        (Process::start_with(f, with_refresh).await, Process::start_with(f, with_refresh).await);
    let gate = stop_a_refresh(f, &a, "new").await;
    let requests = b.requests();
    b.assert_reads("k", "old").await;
    f.patience.until("the peer asks for the lease", async || b.requests() >= requests + 2).await;
    gate.open();
    f.assert_converges("k", &[&a, &b]).await;
    assert_eq!((f.source.loads(), a.stats().refreshes, a.stats().events_published), (1, 1, 1));
}

pub(super) async fn a_refresh_never_overwrites_a_later_write(f: &Fleet) {
    let (a, b) =
        (Process::start_with(f, with_refresh).await, Process::start_with(f, with_refresh).await);
    let gate = stop_a_refresh(f, &a, "earlier").await;
    b.write_through("k", f.source.save("k", "later")).await.expect("the write");
    gate.open();
    f.patience.until("the refresh ends", async || a.stats().refused_fills > 0).await;
    b.assert_reads("k", "later").await;
    f.assert_converges("k", &[&a]).await;
}
