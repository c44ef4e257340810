use std::time::Duration;

use cocache_api::{CacheDescription, CacheUse, CatalogEntry, CatalogStore, KeyLayout};

use super::Stores;
use crate::harness::{HOUR, Store};

pub(super) async fn an_announcement_is_listed_until_it_expires(s: &Stores) {
    let cache = |keys| CatalogEntry::Cache(CacheDescription::new(&s.key, &*s.prefix, keys));
    let pair = KeyLayout::tuple(&["user", "team"], [KeyLayout::default(), KeyLayout::default()]);
    let mut kept = vec![
        cache(KeyLayout::default()),
        cache(pair),
        CatalogEntry::TagKind(s.key("\"a\"")),
        CatalogEntry::Off(Some(s.key("page"))),
    ];
    let page = CacheDescription::new(s.key("page"), &*s.prefix, KeyLayout::default());
    kept.extend(CacheUse::ALL.map(|what| page.entry(what)));
    let expired = cache(KeyLayout::with_parts(1));
    for entry in kept.iter().chain([&expired]) {
        catalog(&s.a).announce(entry.clone(), Duration::from_millis(1)).await.expect("announce");
    }
    for entry in &kept {
        catalog(&s.a).announce(entry.clone(), HOUR).await.expect("announce");
    }
    s.clear(&s.prefix).await;
    let listed = async || catalog(&s.b).catalog_entries().await.expect("catalog_entries");
    s.patience.until("the entry expires", async || !listed().await.contains(&expired)).await;
    let listed = listed().await;
    assert!(
        kept.iter().all(|entry| listed.contains(entry)),
        "not all of {kept:?} are in {listed:?}"
    );
    catalog(&s.a).announce(kept[2].clone(), Duration::ZERO).await.expect("announce");
    let listed = catalog(&s.b).catalog_entries().await.expect("catalog_entries");
    assert!(!listed.contains(&kept[2]), "a `ttl` of zero has to remove an entry at once");
}

fn catalog(store: &Store) -> &dyn CatalogStore {
    store.catalog().expect("the fixture claims `Catalog`, so the store has to give its `catalog()`")
}
