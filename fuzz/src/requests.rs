//! What the layers read from a request, and from its handler's response.

use std::time::Duration;

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::{HeaderMap, HeaderName, Method, StatusCode, header::HOST},
    routing::any,
};
use cocache_core::CoherentCache;
use cocache_tower::{ReadYourWritesLayer, ResponseCache};
use tower_service::Service;

use crate::runtime::block_on;

/// Empty lines divide the input. It has the headers of every response, and then requests without a version.
///
/// Each reply has to be the one that the handler gives for that host, that URL and the headers that `Vary` names.
pub(crate) fn request(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let mut blocks = text.split("\n\n");
    let response = headers(blocks.next().unwrap_or_default().lines());
    let requests: Vec<_> = blocks.filter_map(parse).collect();
    let has_any = !requests.is_empty();
    block_on(serve(response, requests));
    has_any
}

async fn serve(response: HeaderMap, requests: Vec<Request>) {
    let cache = CoherentCache::builder("page").build().await.expect("its settings are valid");
    let own = response.clone();
    let mut routes = Router::new()
        .fallback(any(async move |request: Request| (own.clone(), page(&request, &own))))
        .layer(ResponseCache::new(cache.clone()).public(Duration::from_secs(600)))
        .layer(ReadYourWritesLayer::new());
    for request in requests {
        let (expected, is_head) = (page(&request, &response), request.method() == Method::HEAD);
        let Ok(reply) = routes.call(request).await;
        let has_body = reply.status() == StatusCode::OK && !is_head;
        let body = to_bytes(reply.into_body(), usize::MAX).await.expect("it is in memory");
        assert!(!has_body || body == expected);
    }
    cache.close().await.expect("it owes nothing");
}

fn page(request: &Request, response: &HeaderMap) -> String {
    let (uri, headers) = (request.uri(), request.headers());
    let host = headers.get(HOST).map_or(&[][..], |host| host.as_bytes());
    let host = uri.authority().map_or(host, |it| it.as_str().as_bytes());
    let names =
        response.get_all("vary").iter().flat_map(|it| it.as_bytes().split(|it| *it == b','));
    let varied = names.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok());
    let varied: Vec<Vec<_>> = varied.map(|name| headers.get_all(name).iter().collect()).collect();
    format!("{host:?} {:?} {varied:?}", uri.path_and_query().map_or("/", |it| it.as_str()))
}

fn parse(block: &str) -> Option<Request> {
    let mut lines = block.lines();
    let (method, uri) = lines.next()?.split_once(' ')?;
    let mut request = Request::builder().method(method).uri(uri).body(Body::empty()).ok()?;
    *request.headers_mut() = headers(lines);
    Some(request)
}

fn headers<'t>(lines: impl Iterator<Item = &'t str>) -> HeaderMap {
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.parse::<HeaderName>().ok()?, value.trim().parse().ok()?))
    };
    lines.filter_map(header).collect()
}
