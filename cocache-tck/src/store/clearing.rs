use std::sync::Arc;

use cocache_api::StoreWrite;

use super::{FIRST, Stores};
use crate::harness::{HOUR, present};

pub(super) async fn clear_removes_every_key_under_the_prefix(s: &Stores) {
    let keys: Vec<Arc<str>> =
        (0..1500).map(|number| s.key(format_args!("in:{number}")).into()).collect();
    for keys in s.chunks(&keys) {
        let writes: Vec<_> =
            keys.into_iter().map(|key| (key, StoreWrite::Set(present("one")))).collect();
        assert!(s.a.write_many(&writes).await.iter().all(Result::is_ok));
    }
    s.set(&s.key("in"), "outside").await;
    s.clear(&s.key("in:")).await;
    for keys in s.chunks(&keys) {
        assert!(
            s.b.get_many(&keys).await.iter().all(|lookup| matches!(lookup, Ok(None))),
            "a key survived"
        );
    }
    assert_eq!(s.value(&s.key("in")).await.as_deref(), Some("outside"));
}

pub(super) async fn a_prefix_is_text_and_not_a_pattern(s: &Stores) {
    s.set(&s.key("a:key"), "outside").await;
    for name in ["*", "?", "[a]", "[", "%", "_", "\\a", "\\", ".", "A"] {
        let inside = s.key(format_args!("{name}:key"));
        s.set(&inside, "inside").await;
        s.clear(&s.key(format_args!("{name}:"))).await;
        assert_eq!(s.value(&inside).await, None, "under {name}");
        assert_eq!(
            s.value(&s.key("a:key")).await.as_deref(),
            Some("outside"),
            "after clearing {name}"
        );
    }
}

pub(super) async fn clear_treats_leases_and_fences_as_evict_does(s: &Stores) {
    s.set(&s.key, "one").await;
    s.clear(&s.prefix).await;
    s.assert_holds(None).await;
    if s.a.capabilities().leases() {
        s.grant(FIRST, HOUR).await;
        s.clear(&s.prefix).await;
        assert!(!s.fill(FIRST, "old").await);
    }
    if s.a.capabilities().fences() {
        s.fence(FIRST, HOUR).await;
        s.clear(&s.prefix).await;
        s.assert_contended().await;
    }
}
