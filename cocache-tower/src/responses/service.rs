//! One request: its response comes from the cache, or its handler runs as a load.

use std::{
    mem::replace,
    sync::Arc,
    task::{Context, Poll},
};

use axum::body::{Body, Bytes, HttpBody};
use cocache_core::{BoxError, BoxFuture, Loaded, fresh_for_client};
use http::{
    Method, Request, Response,
    header::{IF_MODIFIED_SINCE, IF_NONE_MATCH},
    request::Parts,
};
use http_body_util::BodyExt;
use tower_service::Service;

use super::{
    key::{Owner, may_use_cache},
    policy::{is_failure, lifetime, make_private},
    route::Route,
    stored::{CachedResponse, Stored},
};
use crate::{headers::directive, read_your_writes::wants_fresh_reads};

/// The service that [`ResponseCacheLayer`](super::ResponseCacheLayer) makes.
#[derive(Clone, Debug)]
pub struct ResponseCacheService<S> {
    pub(super) inner: S,
    pub(super) route: Arc<Route>,
}

impl<S, In, Out> Service<Request<In>> for ResponseCacheService<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send, Error: Send>
        + Clone
        + Send
        + 'static,
    In: HttpBody + Send + 'static,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // The one that has been polled is the one that is ready.
        let spare = self.inner.clone();
        let (mut inner, route) = (replace(&mut self.inner, spare), Arc::clone(&self.route));
        let (request, body) = request.into_parts();
        // A body could change the response, and is not in the key.
        let has_no_body = body.is_end_stream() || body.size_hint().exact() == Some(0);
        let owner = (may_use_cache(&request) && has_no_body).then(|| route.owner(&request));
        let found = owner.flatten().and_then(|it| Some((it.key(&request.method, &request)?, it)));
        let Some((key, owner)) = found else {
            let outdated = route.outdated_by(&request);
            let passed = inner.call(Request::from_parts(request, body));
            return Box::pin(async move {
                let reply = passed.await?.map(Body::new);
                if !outdated.is_empty() && reply.status().as_u16() < 400 {
                    // It fails only for a key that is too long to have an entry.
                    let _ = route.cache.evict_many(&outdated).await;
                }
                Ok(reply)
            });
        };
        let wants_fresh = wants_fresh_reads(&request.headers)
            || directive(&request.headers, "max-age") == Some(b"0");
        let handler = Box::new(move |request| -> Self::Future {
            Box::pin(async move {
                Ok(inner.call(Request::from_parts(request, body)).await?.map(Body::new))
            })
        });
        let exchange = Exchange { route, owner, request, handler: Some(handler), passed: None };
        if wants_fresh {
            Box::pin(fresh_for_client(exchange.run(key)))
        } else {
            Box::pin(exchange.run(key))
        }
    }
}

type Reply<E> = Result<Response<Body>, E>;

type Handler<E> = Box<dyn FnOnce(Parts) -> BoxFuture<'static, Reply<E>> + Send>;

/// A request that the cache may answer.
struct Exchange<E> {
    route: Arc<Route>,
    owner: Arc<Owner>,
    request: Parts,
    /// Until it has run.
    handler: Option<Handler<E>>,
    /// What the handler gave, if that is for this caller alone.
    passed: Option<Reply<E>>,
}

/// The handler has failed, so that an entry under grace may stand in.
struct Failed;

impl<E: Send + 'static> Exchange<E> {
    /// The first variant of a response is stored under `key` itself, and says which headers select the others.
    async fn run(mut self, mut key: String) -> Reply<E> {
        for _ in 0..2 {
            let cache = self.route.cache.clone();
            let found = cache.get_with_ttl(&key, || Box::pin(self.load())).await.ok().flatten();
            let Some(CachedResponse(Some(stored))) = found.as_deref() else { break };
            match stored.other_variant(&self.request.headers) {
                // One that this caller has just made is good for it.
                None if stored.is_too_old()
                    && (self.handler.is_some() || self.passed.is_some()) =>
                {
                    break;
                }
                None => return Ok(stored.reply(&self.request.method, &self.request.headers)),
                Some(variant) if self.handler.is_some() => key.push_str(&variant),
                Some(_) => break,
            }
        }
        match (self.passed, self.handler) {
            (Some(Ok(reply)), _) if self.request.method == Method::HEAD => Ok(without_body(reply)),
            (Some(reply), _) => reply,
            (None, handler) => {
                handler.expect("a handler that has run has given this caller's reply")(self.request)
                    .await
            }
        }
    }

    /// Runs the handler for a whole response, whatever this caller has or wants of it.
    async fn load(&mut self) -> Result<Option<Loaded<CachedResponse>>, Failed> {
        let mut request = self.request.clone();
        request.method = Method::GET;
        request.headers.remove(IF_NONE_MATCH);
        request.headers.remove(IF_MODIFIED_SINCE);
        let reply = self.handler.take().ok_or(Failed)?(request).await;
        let passed = match reply {
            Ok(response) => match store(&self.route, &self.owner, &self.request, response).await {
                Ok(loaded) => return Ok(Some(loaded)),
                Err(response) => Ok(response),
            },
            Err(error) => Err(error),
        };
        if self.passed.insert(passed).as_ref().is_ok_and(|it| !is_failure(it.status())) {
            Ok(Some(Loaded::new(CachedResponse(None)).uncached()))
        } else {
            Err(Failed)
        }
    }
}

/// Gives the response back if it is not for other callers.
async fn store(
    route: &Route,
    owner: &Owner,
    request: &Parts,
    response: Response<Body>,
) -> Result<Loaded<CachedResponse>, Response<Body>> {
    // A handler of its own for `HEAD` gives no body to take the length and the tag from.
    let sizes = u64::from(request.method == Method::HEAD)..=route.max_body_bytes;
    let fits = response.body().size_hint().exact().is_some_and(|size| sizes.contains(&size));
    let Some(ttl) = lifetime(&response, route.ttl).filter(|_| fits) else {
        return Err(response);
    };
    let (mut head, body) = response.into_parts();
    let body = match body.collect().await {
        Ok(body) if body.trailers().is_none() && route.has_kept_to(owner) => body.to_bytes(),
        Ok(body) if body.trailers().is_none() => {
            return Err(Response::from_parts(head, body.to_bytes().into()));
        }
        Ok(body) => return Err(Response::from_parts(head, Body::new(body))),
        Err(error) => {
            let broken = Body::from_stream(futures_util::stream::iter([Err::<Bytes, _>(error)]));
            return Err(Response::from_parts(head, broken));
        }
    };
    if !route.is_public() {
        make_private(&mut head.headers);
    }
    let stored = Stored::new(&request.headers, head.headers, body, ttl);
    Ok(Loaded::new(CachedResponse(Some(stored))).with_ttl(ttl))
}

/// The reply to a `HEAD`, from that to a `GET`.
fn without_body(mut reply: Response<Body>) -> Response<Body> {
    if let Some(length) = reply.body().size_hint().exact().filter(|length| *length > 0) {
        reply.headers_mut().entry(http::header::CONTENT_LENGTH).or_insert(length.into());
    }
    reply.map(|_| Body::empty())
}
