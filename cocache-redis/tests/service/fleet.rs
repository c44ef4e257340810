//! A fleet in memory behaves as one on Redis does.

use std::{io, time::Duration};

use cocache_core::CoherentCache;
use serde::{Deserialize, Serialize};

use crate::{Caches, Source, read};

#[tokio::test(start_paused = true)]
async fn it_shares_loads_and_evictions_and_its_time_can_be_moved() {
    let (source, [one, other]) = (Source::default(), Caches::fleet());
    let a = source.builder("row").build_in(&one).await.unwrap();
    let b = source.builder("row").build_in(&other).await.unwrap();
    read(&a, 7).await;
    source.write();
    assert_eq!((read(&b, 7).await, b.stats().source_loads), ("0".into(), 0));
    a.evict(&7).await.unwrap();
    assert_eq!(read(&b, 7).await, "1");
    source.write();
    tokio::time::sleep(Duration::from_secs(3700)).await;
    assert_eq!(read(&b, 7).await, "2");
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Old {
    id: u64,
    #[serde(skip)]
    is_suspended: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct New {
    id: u64,
    email: Option<String>,
}

#[tokio::test(start_paused = true)]
async fn two_releases_meet_through_the_codec() {
    for grace in [Duration::ZERO, Duration::from_secs(1)] {
        let [one, other] = Caches::fleet();
        let old = CoherentCache::builder("user").grace(grace);
        let old =
            old.source(async |id: u64| io::Result::Ok(Some(Old { id, is_suspended: id == 0 })));
        let new = CoherentCache::builder("user").grace(grace);
        let new =
            new.source(async |id: u64| io::Result::Ok(Some(New { id, email: Some("a".into()) })));
        let (old, new) = (old.build_in(&one).await.unwrap(), new.build_in(&other).await.unwrap());

        old.get(&1).await.unwrap();
        assert!(new.get(&1).await.unwrap().unwrap().email.is_some(), "it lacked a field");
        new.get(&2).await.unwrap();
        old.get(&2).await.unwrap();
        assert_eq!(old.stats().shared_hits, 1, "an extra field does no harm");
        assert!(old.get(&0).await.unwrap().unwrap().is_suspended);
        assert_eq!(old.stats().uncacheable_values, 1);
    }
}
