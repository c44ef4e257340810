//! Routes that show and manage any cache of a process, whatever its types.

use std::{fmt, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, Query, Request, State},
    http::{StatusCode, request::Parts},
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::{delete, get, put},
};
use cocache_core::{CacheRegistry, EntryInfo, Error, ErrorKind, RegisteredCache, WriteOutcome};
use serde::Deserialize;
use serde_json::{Value, json};

type Guard = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;
type Caches = State<CacheRegistry>;
type Answer<T> = Result<T, Failure>;

/// Builds the admin routes for an axum service. Nothing is served until you mount them.
///
/// | route | does |
/// | --- | --- |
/// | `GET /health` | the [`Health`](cocache_core::Health), with 200 until the caches close, and 503 from then on |
/// | `GET /caches` | each cache's name and statistics |
/// | `GET /settings` | each cache's settings |
/// | `GET /caches/{name}/keys/{key}` | what the tiers hold for a key, without its value |
///
/// These exist only with a [`guard`](Self::guard). They answer 204, or 202 if Redis is away and the change is queued.
///
/// | route | does |
/// | --- | --- |
/// | `DELETE /caches/{name}/keys/{key}` | evicts a key |
/// | `DELETE /caches/{name}`, with `?under=PART` for one tenant | clears |
/// | `PUT`, `DELETE /caches/{name}/off` | switches a cache off and on, in this process |
/// | `PUT`, `DELETE /off` | the same for all caches |
///
/// ```
/// use axum::{Router, http::request::Parts};
/// use cocache_core::CacheRegistry;
/// use cocache_tower::Admin;
///
/// /// Your login's middleware puts this into an operator's requests.
/// #[derive(Clone)]
/// struct Operator;
///
/// fn routes(caches: &CacheRegistry) -> Router {
///     let is_operator = |request: &Parts| request.extensions.get::<Operator>().is_some();
///     Router::new().nest("/admin", Admin::new(caches).guard(is_operator).routes())
/// }
/// ```
#[must_use = "call `routes`"]
pub struct Admin {
    caches: CacheRegistry,
    guard: Option<Guard>,
}

impl Admin {
    /// With the routes that change nothing. They show names, addresses and whether a key is cached, so keep
    /// them from the public too.
    pub fn new(caches: &CacheRegistry) -> Self {
        Self { caches: caches.clone(), guard: None }
    }

    /// Adds the routes that change something, for the requests that `allows` accepts. Others get 403.
    pub fn guard(self, allows: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        Self { guard: Some(Arc::new(allows)), ..self }
    }

    /// The routes, to merge or to nest into yours.
    pub fn routes<S>(self) -> Router<S> {
        let reading = Router::new()
            .route("/health", get(health))
            .route("/caches", get(list))
            .route("/settings", get(async |State(caches): Caches| Json(caches.settings())))
            .route("/caches/{name}/keys/{key}", get(inspect));
        let changing = self.guard.map(|guard| {
            let check = move |request, next| guarded(Arc::clone(&guard), request, next);
            Router::new()
                .route("/caches/{name}", delete(clear))
                .route("/caches/{name}/keys/{key}", delete(evict))
                .route("/caches/{name}/off", put(switch_off).delete(switch_on))
                .route("/off", put(switch_all_off).delete(switch_all_on))
                .route_layer(from_fn(check))
        });
        reading.merge(changing.unwrap_or_default()).with_state(self.caches)
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("has_guard", &self.guard.is_some()).finish_non_exhaustive()
    }
}

async fn guarded(allows: Guard, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    if !allows(&parts) {
        return Failure(
            StatusCode::FORBIDDEN,
            "the guard of the admin routes has refused this request".into(),
        )
        .into_response();
    }
    next.run(Request::from_parts(parts, body)).await
}

async fn health(State(caches): Caches) -> impl IntoResponse {
    let health = caches.health();
    (if health.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
}

async fn list(State(caches): Caches) -> Json<Value> {
    let describe = |cache: RegisteredCache| {
        let mut stats = json!(cache.stats());
        stats["name"] = cache.name().into();
        stats
    };
    Json(caches.caches().into_iter().map(describe).collect())
}

async fn inspect(
    State(caches): Caches,
    Path((name, key)): Path<(String, String)>,
) -> Answer<Json<Value>> {
    let found = named(&caches, &name)?.inspect(&key).await?;
    let describe = |entry: EntryInfo| json!({ "missing": entry.missing, "expires_at": entry.ttl_at.epoch_secs() });
    let (local, shared) = (found.local.map(describe), found.shared.map(describe));
    Ok(Json(json!({ "storage_key": found.storage_key, "local": local, "shared": shared })))
}

async fn evict(
    State(caches): Caches,
    Path((name, key)): Path<(String, String)>,
) -> Answer<StatusCode> {
    Ok(status(named(&caches, &name)?.evict(&key).await?))
}

/// A misspelt parameter must not widen a clear to all tenants.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Extent {
    under: Option<String>,
}

async fn clear(
    State(caches): Caches,
    Path(name): Path<String>,
    Query(extent): Query<Extent>,
) -> Answer<StatusCode> {
    let cache = named(&caches, &name)?;
    Ok(status(match extent.under {
        Some(part) => cache.clear_under(&part).await?,
        None => cache.clear().await?,
    }))
}

async fn switch_off(State(caches): Caches, Path(name): Path<String>) -> Answer<StatusCode> {
    named(&caches, &name)?.switch_off()?;
    Ok(StatusCode::NO_CONTENT)
}

async fn switch_on(State(caches): Caches, Path(name): Path<String>) -> Answer<StatusCode> {
    named(&caches, &name)?.switch_on();
    Ok(StatusCode::NO_CONTENT)
}

async fn switch_all_off(State(caches): Caches) -> StatusCode {
    caches.switch_off();
    StatusCode::NO_CONTENT
}

async fn switch_all_on(State(caches): Caches) -> StatusCode {
    caches.switch_on();
    StatusCode::NO_CONTENT
}

fn named(caches: &CacheRegistry, name: &str) -> Answer<RegisteredCache> {
    caches.get(name).ok_or_else(|| Failure(StatusCode::NOT_FOUND, "there is no such cache".into()))
}

fn status(outcome: WriteOutcome) -> StatusCode {
    if outcome == WriteOutcome::Applied { StatusCode::NO_CONTENT } else { StatusCode::ACCEPTED }
}

struct Failure(StatusCode, String);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::TooLarge => StatusCode::BAD_REQUEST,
            ErrorKind::Config | ErrorKind::Unsupported => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}
