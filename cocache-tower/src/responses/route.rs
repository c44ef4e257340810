//! What one route has been told: who shares its responses, and how large and old those may be.

use std::{
    fmt,
    sync::{Arc, Once},
    time::Duration,
};

use cocache_core::{CoherentCache, NamedCache};
use http::{Method, header::AUTHORIZATION, request::Parts};

use super::{
    key::{Audience, Owner},
    stored::CachedResponse,
};

type AudienceOf = dyn Fn(&Parts) -> Option<Audience> + Send + Sync;

pub(super) enum Callers {
    All,
    By(Box<AudienceOf>),
}

pub(super) struct Route {
    pub(super) cache: CoherentCache<String, CachedResponse>,
    pub(super) ttl: Duration,
    pub(super) max_body_bytes: u64,
    /// It is the same on every instance of one build.
    id: String,
    callers: Callers,
    everyone: Arc<Owner>,
    has_warned: Once,
}

impl Route {
    pub(super) fn new(
        cache: CoherentCache<String, CachedResponse>,
        id: String,
        callers: Callers,
        ttl: Duration,
        max_body_bytes: u64,
    ) -> Self {
        let (everyone, has_warned) = (Owner::new(&id, Audience::EVERYONE).into(), Once::new());
        Self { cache, ttl, max_body_bytes, id, callers, everyone, has_warned }
    }

    /// Whose responses `request` may have. `None` if it has to pass the cache by.
    pub(super) fn owner(&self, request: &Parts) -> Option<Arc<Owner>> {
        match &self.callers {
            Callers::All if request.headers.contains_key(AUTHORIZATION) => None,
            Callers::All => Some(Arc::clone(&self.everyone)),
            Callers::By(audience) => Some(Owner::new(&self.id, audience(request)?).into()),
        }
    }

    pub(super) fn is_public(&self) -> bool {
        matches!(self.callers, Callers::All)
    }

    /// The keys of the responses that `request` makes stale if it succeeds, by RFC 9111, 4.4.
    pub(super) fn outdated_by(&self, request: &Parts) -> Vec<String> {
        if request.method.is_safe() {
            return Vec::new();
        }
        let owner =
            if self.is_public() { Some(Arc::clone(&self.everyone)) } else { self.owner(request) };
        let key = |method| owner.as_ref()?.key(method, request);
        [Method::GET, Method::HEAD].iter().filter_map(key).collect()
    }

    /// Whether the handler, which has just run, has read only what `owner` may see.
    pub(super) fn has_kept_to(&self, owner: &Owner) -> bool {
        let has_kept =
            cocache_core::__tenants_read().iter().all(|it| Some(it) == owner.tenant.as_ref());
        if !has_kept {
            self.has_warned.call_once(|| {
                tracing::warn!(
                    cache = self.cache.cache_name(),
                    "a response is not cached, since it was made from the entries of a tenant whom its route's key does not name: use `keyed` with `Audience::tenant`"
                );
            });
        }
        has_kept
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route")
            .field("cache", &self.cache)
            .field("ttl", &self.ttl)
            .finish_non_exhaustive()
    }
}
