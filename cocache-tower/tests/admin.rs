//! The admin routes.

use std::io;

use axum::{
    Router,
    body::{Body, to_bytes},
    http::{Request, request::Parts},
};
use cocache_core::{CacheRegistry, CoherentCache, MemoryBackend};
use cocache_tower::Admin;
use serde_json::Value;
use tower_service::Service;

type Cache = CoherentCache<(String, u32), u32>;

const CHANGES: [&str; 6] = [
    "DELETE /caches/row",
    "DELETE /caches/row/keys/a:1",
    "PUT /caches/row/off",
    "DELETE /caches/row/off",
    "PUT /off",
    "DELETE /off",
];

/// With the key 1 of the tenants `a` and `b`.
async fn cache(registry: &CacheRegistry) -> Cache {
    let builder = Cache::builder("row").backend(&MemoryBackend::new()).registry(registry);
    let cache = builder.source(async |_| io::Result::Ok(Some(0))).build().await.unwrap();
    cache.set_many([(("a", 1), 1), (("b", 1), 1)]).await.unwrap();
    cache
}

async fn values(cache: &Cache) -> [u32; 2] {
    [*cache.get(&("a", 1)).await.unwrap().unwrap(), *cache.get(&("b", 1)).await.unwrap().unwrap()]
}

async fn ask(routes: &Router, line: &str) -> (u16, Value) {
    let (method, path) = line.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(path).body(Body::empty()).unwrap();
    let (parts, body) = routes.clone().call(request).await.unwrap().into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    (parts.status.as_u16(), serde_json::from_slice(&body).unwrap_or_default())
}

#[tokio::test]
async fn nothing_can_be_changed_without_a_guard_or_against_it() {
    let registry = CacheRegistry::new();
    let cache = cache(&registry).await;
    let unguarded = Admin::new(&registry).routes();
    let guarded = Admin::new(&registry).guard(|it: &Parts| it.headers.contains_key("key")).routes();
    for change in CHANGES {
        assert!(matches!(ask(&unguarded, change).await.0, 404 | 405), "{change}");
        assert_eq!(ask(&guarded, change).await.0, 403, "{change}");
    }
    assert_eq!(values(&cache).await, [1, 1]);

    for routes in [unguarded, guarded] {
        let (_, caches) = ask(&routes, "GET /caches").await;
        assert!(caches[0]["name"] == "row" && caches[0]["shared_hits"] == 2, "{caches}");
        assert_eq!(ask(&routes, "GET /settings").await.1["row"]["ttl"], "1h");
        assert_eq!(ask(&routes, "GET /caches/row/keys/a:1").await.1["shared"]["missing"], false);
    }
}

#[tokio::test]
async fn a_tenant_is_cleared_alone_and_a_misspelt_parameter_clears_nothing() {
    let registry = CacheRegistry::new();
    let (cache, routes) = (cache(&registry).await, Admin::new(&registry).guard(|_| true).routes());
    assert_eq!(ask(&routes, "DELETE /caches/row?tenant=a").await.0, 400);
    assert_eq!(ask(&routes, "DELETE /caches/row?under=a").await.0, 204);
    assert_eq!(values(&cache).await, [0, 1]);
}

#[tokio::test]
async fn a_service_that_is_switched_off_is_degraded_and_ready_until_it_closes() {
    let registry = CacheRegistry::new();
    let (cache, routes) = (cache(&registry).await, Admin::new(&registry).guard(|_| true).routes());
    for path in ["/caches/row/off", "/off"] {
        assert_eq!(ask(&routes, &format!("PUT {path}")).await.0, 204);
        let (status, health) = ask(&routes, "GET /health").await;
        assert_eq!(
            (status, &health["status"], values(&cache).await),
            (200, &"degraded".into(), [0, 0])
        );
        assert_eq!(ask(&routes, &format!("DELETE {path}")).await.0, 204);
        assert_eq!(values(&cache).await, [1, 1]);
    }
    registry.close().await.unwrap();
    assert_eq!(ask(&routes, "GET /health").await.0, 503);
}
