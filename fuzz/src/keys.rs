//! Key text: two keys never share an entry, and a tenant's clear reaches that tenant alone.

use cocache_core::{CacheKey, CacheRegistry, CoherentCache, MemoryBackend, Tag};

use crate::runtime::block_on;

type Key = (String, (Option<String>, String));

/// Each half of the input is one key, whose parts are its lines.
pub(crate) fn key(bytes: &[u8]) -> bool {
    let Some((first, second)) = str::from_utf8(bytes).ok().and_then(|it| it.split_once("\n\n"))
    else {
        return false;
    };
    let [own, other]: [Key; 2] = [first, second].map(|text| {
        let mut parts = text.splitn(3, '\n').map(str::to_owned);
        let (tenant, id) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        (tenant, (parts.next(), id))
    });
    assert_eq!(text_of(&own) == text_of(&other), own == other);
    assert_eq!(Tag::new(&own.0, &own.1).kind(), own.0);
    block_on(async {
        evict_as_text(first, second).await;
        clear_one_tenant(&own, &other).await;
    });
    true
}

fn text_of(key: &impl CacheKey) -> String {
    let mut text = String::new();
    key.write_key(&mut text);
    text
}

/// The local tier looks a number up as one, and an admin route or an event has only its text.
async fn evict_as_text(own: &str, other: &str) {
    let registry = CacheRegistry::new();
    let cache = CoherentCache::<String, u8>::builder("k").registry(&registry).build().await;
    let cache = cache.expect("its settings are valid");
    if cache.set(own, 1).await.is_ok() && own != other {
        assert!(cache.get(other).await.unwrap_or(None).is_none());
        let _ = registry.caches()[0].inspect(other).await;
        registry.caches()[0].evict(own).await.expect("it is short enough");
        assert!(cache.get(own).await.is_ok_and(|value| value.is_none()));
    }
    cache.close().await.expect("it owes nothing");
}

async fn clear_one_tenant(own: &Key, other: &Key) {
    let cache = CoherentCache::<Key, u8>::builder("k").backend(&MemoryBackend::new()).build().await;
    let cache = cache.expect("its settings are valid");
    if cache.set(own, 1).await.is_ok() && cache.clear_under(&other.0).await.is_ok() {
        assert!(cache.get(own).await.is_ok_and(|value| value.is_none() == (own.0 == other.0)));
    }
    cache.close().await.expect("it owes nothing");
}
