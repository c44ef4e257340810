//! Which responses a shared cache may store, and for how long, by RFC 9111.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderValue, Response, StatusCode,
    header::{
        AGE, CACHE_CONTROL, CONNECTION, DATE, EXPIRES, SET_COOKIE, TRAILER, TRANSFER_ENCODING, VARY,
    },
};

use crate::headers::{directive, items};

/// For how long `response` may be served again, which is `ttl` at most. `None` if not at all.
pub(super) fn lifetime<B>(response: &Response<B>, ttl: Duration) -> Option<Duration> {
    let headers = response.headers();
    let is_barred = response.status() != StatusCode::OK
        || [SET_COOKIE, CONNECTION, TRAILER, TRANSFER_ENCODING]
            .iter()
            .any(|it| headers.contains_key(it))
        || ["private", "no-store", "no-cache"]
            .iter()
            .any(|name| directive(headers, name).is_some())
        || items(headers, VARY, b',').any(|name| name == b"*");
    let lifetime =
        own_lifetime(headers).map_or(ttl, |own| own.saturating_sub(age(headers)).min(ttl));
    (!is_barred && !lifetime.is_zero()).then_some(lifetime)
}

/// The age past which a response must not stand in for a failed handler, if it has one.
pub(super) fn strict_age(headers: &HeaderMap, lifetime: Duration) -> Option<Duration> {
    let is_strict = ["must-revalidate", "proxy-revalidate", "s-maxage"]
        .iter()
        .any(|name| directive(headers, name).is_some());
    is_strict.then(|| own_lifetime(headers).unwrap_or(lifetime.saturating_add(age(headers))))
}

/// Whether a handler has failed to answer, so that an entry under grace may stand in.
pub(super) fn is_failure(status: StatusCode) -> bool {
    status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

/// Keeps the caches on the way to the client from sharing a response, unless it invites them to.
pub(super) fn make_private(headers: &mut HeaderMap) {
    if ["public", "s-maxage"].iter().all(|name| directive(headers, name).is_none()) {
        headers.append(CACHE_CONTROL, HeaderValue::from_static("private"));
    }
}

/// How old the response says that it is.
pub(super) fn age(headers: &HeaderMap) -> Duration {
    headers.get(AGE).map_or(Duration::ZERO, |age| seconds(age.as_bytes()))
}

/// What the response says of itself. A value that makes no sense means that it has expired.
fn own_lifetime(headers: &HeaderMap) -> Option<Duration> {
    if let Some(limit) = directive(headers, "s-maxage").or_else(|| directive(headers, "max-age")) {
        return Some(seconds(limit));
    }
    let date = |name| httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok();
    let left = || date(EXPIRES)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok();
    headers.contains_key(EXPIRES).then(|| left().unwrap_or_default())
}

fn seconds(text: &[u8]) -> Duration {
    let number = str::from_utf8(text).ok().and_then(|text| text.trim_matches('"').parse().ok());
    Duration::from_secs(number.unwrap_or(0))
}
