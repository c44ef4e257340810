//! One request: its response comes from the cache, or its handler runs as a load.

use std::{
    mem::replace,
    sync::Arc,
    task::{Context, Poll},
};

use axum::body::{Body, Bytes, HttpBody};
use cocache_core::{BoxError, BoxFuture, Loaded, fresh_for_client};
use http::{
    HeaderMap, Method, Request, Response,
    header::{IF_MODIFIED_SINCE, IF_NONE_MATCH},
    request::Parts,
};
use http_body_util::BodyExt;
use tower_service::Service;

use super::{
    key::{Owner, may_use_cache},
    policy::lifetime,
    route::Route,
    stored::{CachedResponse, Stored},
};
use crate::headers::directive;

/// The service that [`ResponseCacheLayer`](super::ResponseCacheLayer) makes.
#[derive(Clone, Debug)]
pub struct CacheResponses<S> {
    pub(super) inner: S,
    pub(super) route: Arc<Route>,
}

impl<S, In, Out> Service<Request<In>> for CacheResponses<S>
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
        let owner =
            (may_use_cache(&request) && body.is_end_stream()).then(|| route.owner(&request));
        let found = owner.flatten().and_then(|owner| Some((owner.key(&request)?, owner)));
        let Some((key, owner)) = found else {
            let passed = inner.call(Request::from_parts(request, body));
            return Box::pin(async { Ok(passed.await?.map(Body::new)) });
        };
        let wants_fresh = directive(&request.headers, "no-cache").is_some()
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
                None => return Ok(stored.reply(&self.request.method, &self.request.headers)),
                Some(variant) if self.handler.is_some() => key.extend([" ", &variant]),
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
            Ok(response) => {
                match store(&self.route, &self.owner, &self.request.headers, response).await {
                    Ok(loaded) => return Ok(Some(loaded)),
                    Err(response) => Ok(response),
                }
            }
            Err(error) => Err(error),
        };
        if self.passed.insert(passed).as_ref().is_ok_and(|it| !it.status().is_server_error()) {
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
    request: &HeaderMap,
    response: Response<Body>,
) -> Result<Loaded<CachedResponse>, Response<Body>> {
    let is_small =
        response.body().size_hint().exact().is_some_and(|size| size <= route.max_body_bytes);
    let Some(ttl) = lifetime(&response, route.ttl).filter(|_| is_small) else {
        return Err(response);
    };
    let (head, body) = response.into_parts();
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
    Ok(Loaded::new(CachedResponse(Some(Stored::new(request, head.headers, body)))).with_ttl(ttl))
}

/// The reply to a `HEAD`, from that to a `GET`.
fn without_body(mut reply: Response<Body>) -> Response<Body> {
    if let Some(length) = reply.body().size_hint().exact().filter(|length| *length > 0) {
        reply.headers_mut().entry(http::header::CONTENT_LENGTH).or_insert(length.into());
    }
    reply.map(|_| Body::empty())
}
