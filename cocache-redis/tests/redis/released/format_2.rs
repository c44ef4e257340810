//! Records, tags, compression, namespaces, markers and journals.

use std::{
    io,
    time::{Duration, SystemTime},
};

use cocache_api::{Claim, Seen, Token};
use cocache_core::{
    Backend, CacheValue, CoherentCache, Loss, Provenance, SharedCounter, Tag, Tags, TtlAt,
};
use testbed::eventually;

use super::samples::FORMAT_2;
use crate::{cache, named, start};

const ADA: &str = "Ad\u{e1}";
const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_record_is_read_with_its_expiry_by_its_own_version() {
    let (server, redis) = start().await;
    let read = async |sample, version| {
        FORMAT_2.plant(&server, sample);
        let names = cache::<String>(&redis).schema_version(version).build().await.unwrap();
        names.get_cache(&7).await.unwrap()
    };
    let entry = read("versioned record", 3).await.unwrap();
    assert_eq!(entry.value().unwrap(), ADA);
    let left = entry.ttl_at().remaining(SystemTime::now()).unwrap();
    assert!((9 * MINUTE..=11 * MINUTE).contains(&left), "{left:?}");

    assert_eq!(read("versioned record", 4).await, None);
    assert_eq!(read("missing record", 3).await.unwrap().value(), None);
    let lasting = CacheValue::new(Some(ADA.to_owned()), TtlAt::FOREVER);
    assert_eq!(read("record without expiry", 3).await, Some(lasting));
}

#[tokio::test]
async fn an_expired_record_stands_in_for_a_failed_load() {
    let (server, redis) = start().await;
    FORMAT_2.plant(&server, "record under grace");
    let failing = |_| async { Err::<Option<String>, _>(io::Error::other("down")) };
    let names = cache(&redis).grace(10 * MINUTE).source(failing).build().await.unwrap();
    let answer = names.get_answer(&7).await.unwrap().unwrap();
    assert_eq!(
        (answer.entry().value().unwrap().as_str(), answer.provenance()),
        (ADA, Provenance::Grace)
    );
}

#[tokio::test]
async fn the_lease_on_a_record_is_left_to_its_holder() {
    let (server, redis) = start().await;
    FORMAT_2.plant(&server, "record with a lease");
    let store = Backend::<String>::store(&redis);
    let seen = Seen::Record(Token(0xf5b2_b7cb_b5ab_c6d0_0000_0000_0000_0004));
    let keys = [("cocache:user:7".into(), seen)];
    let claim = store.records().unwrap().lease_records(&keys, Token(1), MINUTE).await.remove(0);
    let Claim::Held { token, .. } = claim.unwrap() else { panic!("the lease was not recognised") };
    assert_eq!(token, Token(0xf5b2_b7cb_b5ab_c6d0_0000_0000_0000_0006));
}

#[tokio::test]
async fn a_tagged_record_counts_until_its_tag_is_evicted() {
    let (server, redis) = start().await;
    FORMAT_2.plant(&server, "tagged record");
    let tags = Tags::new(&redis).await.unwrap();
    let builder = cache(&redis).tags(&tags).key_tags(|id| [Tag::new("us:er", id)]);
    let names = builder.source(named).build().await.unwrap();
    assert_eq!(*names.get(&7).await.unwrap().unwrap(), ADA);
    tags.evict([Tag::new("us:er", 7)]).await.unwrap();
    assert_eq!(*names.get(&7).await.unwrap().unwrap(), "7");
}

#[tokio::test]
async fn a_record_that_names_its_tags_saves_a_load_and_a_fenced_tag_keeps_the_value_out() {
    for (sample, is_stored) in [("record that only names its tags", true), ("fenced tag", false)] {
        let (server, redis) = start().await;
        FORMAT_2.plant(&server, sample);
        let tags = Tags::new(&redis).await.unwrap();
        let builder = cache(&redis).tags(&tags).value_tags(|_| vec![Tag::new("us:er", 7)]);
        let names = builder.source(named).build().await.unwrap();
        for _ in 0..if is_stored { 1 } else { 3 } {
            assert_eq!(*names.get(&7).await.unwrap().unwrap(), "7", "{sample}");
        }
        names.close().await.unwrap();
        let value: Option<String> = server.query(&["HGET", "cocache:user:7", "value"]);
        assert_eq!(value.as_deref() == Some("\"7\""), is_stored, "{sample}");
    }
}

#[cfg(feature = "compression")]
#[tokio::test]
async fn a_compressed_value_is_read() {
    let (server, redis) = start().await;
    FORMAT_2.plant(&server, "compressed");
    let backend = redis.with_codec(cocache_redis::Compressed::new(cocache_redis::Json));
    let names = cache::<String>(&backend).build().await.unwrap();
    assert_eq!(*names.get(&7).await.unwrap().unwrap(), "Ada ".repeat(500));
}

#[tokio::test]
async fn a_namespace_finds_its_entry() {
    let (server, redis) = start().await;
    FORMAT_2.plant(&server, "namespace");
    let names = cache::<String>(&redis.with_namespace("staging").unwrap()).build().await.unwrap();
    assert_eq!(*names.get(&7).await.unwrap().unwrap(), ADA);
}

#[tokio::test]
async fn the_marker_of_another_server_shows_a_restore() {
    let (server, redis) = start().await;
    FORMAT_2.plant(&server, "marker");
    server.run(&["SET", "cocache:user:7", "\"restored\""]);
    let names = cache(&redis).source(named).build().await.unwrap();
    assert_eq!(*names.get(&7).await.unwrap().unwrap(), "7");
}

#[tokio::test]
async fn a_journal_goes_on_from_its_sinks_position_and_keeps_its_dead_letter() {
    let (server, redis) = start().await;
    FORMAT_2.plant(&server, "journal");
    let position = FORMAT_2.lines_of("journal position")[0].parse().unwrap();
    let table = testbed::Table::default();
    table.state().totals.insert(7, 100);
    table.state().positions.insert("views:0".to_owned(), position);
    let rows = CoherentCache::<u32, i64>::builder("user").backend(&redis).build().await.unwrap();
    let builder =
        SharedCounter::builder(&rows).name("views").streams(1).accept_loss(Loss::OnRestart);
    let counter = builder.start(&redis, table.clone()).await.unwrap();

    assert_eq!(counter.add(&7, 10).await.unwrap(), 115);
    eventually("the updates are written", async || table.of(7) == 115).await;
    let letters = counter.dead_letters(None, 10).await.unwrap();
    let letters: Vec<_> = letters.iter().map(|letter| (letter.update(), letter.reason())).collect();
    assert_eq!(letters, [(Some(&(9, 1)), "no such product")]);
}
