//! Cached HTTP responses. A handler runs as a load, so its response depends on whatever it reads.
//!
//! ```text
//! service  one request: look its key up, or run the handler
//! key      which requests the cache may answer, and which of them share a response
//! policy   which responses may be stored, and for how long
//! stored   a response in the cache, and the reply that is made from it
//! ```

mod key;
mod policy;
mod route;
mod service;
mod stored;

use std::{fmt, panic::Location, sync::Arc, time::Duration};

use cocache_core::CoherentCache;
use http::request::Parts;
use tower_layer::Layer;

use self::route::{Callers, Route};
pub use self::{key::Audience, service::ResponseCacheService, stored::CachedResponse};

/// Caches the `GET` and `HEAD` responses of the routes that it is put on.
///
/// A response ends when any cached value changes that its handler has read, on any instance. It has an `ETag`, and a
/// request with `If-None-Match` gets a 304 without the handler. The cache cannot see a query of the database itself. So
/// each route has a TTL, and a handler can [name tags](cocache_core::Tags::depend_on) for its queries.
///
/// ```
/// use std::time::Duration;
///
/// use axum::{Router, routing::get};
/// use cocache_core::{CoherentCache, MemoryBackend};
/// use cocache_tower::{Audience, ResponseCache};
///
/// #[derive(Clone)]
/// struct User { id: u64, tenant: String }
///
/// # async fn routes() -> Result<Router, cocache_core::Error> {
/// let responses = ResponseCache::new(CoherentCache::builder("page").backend(&MemoryBackend::new()).build().await?);
/// let ttl = Duration::from_secs(600);
/// let for_each_user = responses.keyed(ttl, |request| {
///     let user = request.extensions.get::<User>()?; // from your own layer, outside this one
///     Some(Audience::tenant(&user.tenant).and_user(&user.id))
/// });
/// Ok(Router::new()
///     .route("/prices", get("for all").layer(responses.public(ttl)))
///     .route("/dashboard", get("for one").layer(for_each_user)))
/// # }
/// ```
///
/// A hit runs nothing inside the layer, so **put the layers that check a caller outside it**. What those read is no
/// input of the response.
///
/// It stores a `200` whose body has a known length. A response with `Set-Cookie`, `private`, `no-store`, `no-cache` or
/// `Vary: *` is passed on, and given to nobody else. The key has the host, the path, the query and the headers that
/// `Vary` names. It also has the program's build, so no release serves what another has rendered. A `POST` or
/// another write that succeeds through the same layer evicts its own URL.
#[derive(Clone, Debug)]
pub struct ResponseCache {
    cache: CoherentCache<String, CachedResponse>,
    max_body_bytes: u64,
    build: u64,
}

impl ResponseCache {
    /// Keeps responses in `cache`, which needs no source. The first call reads the program's executable.
    pub fn new(cache: CoherentCache<String, CachedResponse>) -> Self {
        Self { cache, max_body_bytes: 1 << 20, build: cocache_build_id::build_id() }
    }

    /// Sets the size of the largest body to store. A larger one is passed on.
    ///
    /// Default: 1 MiB.
    #[must_use]
    pub fn max_body_bytes(self, bytes: u64) -> Self {
        Self { max_body_bytes: bytes, ..self }
    }

    /// For a route whose response is the same for every caller, and is kept for `ttl` at most.
    ///
    /// A request with `Authorization` passes the cache by. So does a response that was made from a tenant's entries.
    #[track_caller]
    pub fn public(&self, ttl: Duration) -> ResponseCacheLayer {
        self.layer(ttl, Callers::All)
    }

    /// For a route whose response is the same for all callers of one [`Audience`], and is kept for `ttl` at most.
    ///
    /// A request for which `audience` gives `None` passes the cache by. So does a response that was made from the entries
    /// of a tenant whom the audience does not name. A stored response gets `Cache-Control: private`, since a proxy does
    /// not know the key, unless it says `public` or `s-maxage` itself.
    #[track_caller]
    pub fn keyed(
        &self,
        ttl: Duration,
        audience: impl Fn(&Parts) -> Option<Audience> + Send + Sync + 'static,
    ) -> ResponseCacheLayer {
        self.layer(ttl, Callers::By(Box::new(audience)))
    }

    /// Two routers may serve one URL, so the place where a layer is made is a part of its keys. Layers from one place
    /// are not told apart: they may be the copies of one router, and then a write through one has to evict for all.
    #[track_caller]
    fn layer(&self, ttl: Duration, callers: Callers) -> ResponseCacheLayer {
        let Self { cache, max_body_bytes, build } = self.clone();
        let id = format!("{build} {}", Location::caller());
        ResponseCacheLayer(Arc::new(Route::new(cache, id, callers, ttl, max_body_bytes)))
    }
}

/// What [`ResponseCache::public`] and [`ResponseCache::keyed`] give.
#[derive(Clone)]
pub struct ResponseCacheLayer(Arc<Route>);

impl<S> Layer<S> for ResponseCacheLayer {
    type Service = ResponseCacheService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ResponseCacheService { inner, route: Arc::clone(&self.0) }
    }
}

impl fmt::Debug for ResponseCacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
