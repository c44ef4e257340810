//! The audit of a repository's reads. Time is virtual.

use std::{
    collections::HashMap,
    io::Result,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use renamed::{Audit, MemoryBackend, cocache};
use tokio::time::sleep;

#[cocache(name = "stock", value = u32)]
trait Stock {
    #[cache(get, key = (shop, id), detached)]
    async fn find(&self, shop: &str, id: u32) -> Result<Option<u32>>;

    #[cache(get_many(id in ids), key = (shop, id), detached)]
    async fn find_many(&self, shop: &str, ids: &[u32]) -> Result<HashMap<u32, u32>>;

    #[cache(get, key = (shop, id))]
    async fn borrowing(&self, shop: &str, id: u32) -> Result<Option<u32>>;
}

#[cocache(name = "label", value = u32)]
trait Labels {
    #[cache(get, key = ("count", id), detached)]
    async fn count(&self, id: u32) -> Result<u32>;

    #[cache(get, value = String)]
    async fn text(&self, id: u32) -> Result<String>;
}

/// Only the row 1 ever changes.
#[derive(Clone, Default)]
struct Table(Arc<AtomicU32>);

impl Stock for Table {
    async fn find(&self, _: &str, id: u32) -> Result<Option<u32>> {
        Ok(Some(if id == 1 { self.0.load(SeqCst) } else { 0 }))
    }

    async fn find_many(&self, _: &str, ids: &[u32]) -> Result<HashMap<u32, u32>> {
        Ok(ids.iter().map(|&id| (id, if id == 1 { self.0.load(SeqCst) } else { 0 })).collect())
    }

    async fn borrowing(&self, shop: &str, id: u32) -> Result<Option<u32>> {
        self.find(shop, id).await
    }
}

impl Labels for Table {
    async fn count(&self, id: u32) -> Result<u32> {
        Ok(id)
    }

    async fn text(&self, id: u32) -> Result<String> {
        Ok(id.to_string())
    }
}

#[tokio::test(start_paused = true)]
async fn a_detached_read_finds_a_forgotten_eviction_in_either_tier() {
    for (is_batch, is_local) in [(false, true), (false, false), (true, true), (true, false)] {
        let (table, backend) = (Table::default(), MemoryBackend::new());
        let builder = || CachedStock::builder(table.clone()).backend(&backend);
        let audited = builder().audit(Audit::new(1.0)).build().await.unwrap();
        let peer = builder().build().await.unwrap();
        if is_local { &audited } else { &peer }.find("a", 1).await.unwrap();
        table.0.store(5, SeqCst);

        let read = async || {
            if is_batch {
                audited.find_many("a", &[2, 1]).await.unwrap()[&1]
            } else {
                audited.find("a", 1).await.unwrap().unwrap()
            }
        };
        assert_eq!(read().await, 0);
        sleep(Duration::from_secs(6)).await;
        let stats = audited.cache().stats();
        assert_eq!(
            (stats.audited, stats.stale_found),
            (1, 1),
            "batch: {is_batch}, local: {is_local}"
        );
        assert_eq!(read().await, 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_borrows_is_answered_and_leaves_the_audit_its_turn() {
    let stock =
        CachedStock::builder(Table::default()).audit(Audit::new(1.0)).build().await.unwrap();
    for _ in 0..3 {
        assert_eq!(stock.borrowing("a", 1).await.unwrap(), Some(0));
    }
    stock.find("a", 1).await.unwrap();
    sleep(Duration::from_millis(1)).await;
    let stats = stock.cache().stats();
    assert_eq!((stats.local_hits, stats.audited), (3, 1));
}

#[tokio::test]
async fn a_cache_that_no_detached_read_uses_refuses_an_audit() {
    let builder = || CachedLabels::builder(Table::default());
    let labels = builder().cache(|cache| cache.audit(Audit::new(0.1))).build().await.unwrap();
    assert_eq!(
        (labels.count(1).await.unwrap(), labels.text(1).await.unwrap()),
        (1, "1".to_owned())
    );

    let error =
        builder().text_cache(|cache| cache.audit(Audit::new(0.1))).build().await.unwrap_err();
    assert!(error.to_string().contains("`audit` needs a read that is `detached`"), "{error}");
}
