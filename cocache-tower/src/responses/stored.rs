//! A response in the cache, and the reply that is made from it.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use axum::body::{Body, Bytes};
use base64::{Engine, prelude::BASE64_STANDARD};
use cocache_core::BoxError;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode,
    header::{
        AGE, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_LOCATION, CONTENT_TYPE, ETAG,
        EXPIRES, IF_NONE_MATCH, VARY,
    },
};
use serde::{Deserialize, Serialize};

use super::{
    key::{hash, variant},
    policy::{age, strict_age},
};
use crate::headers::items;

/// The value in the cache of a [`ResponseCache`](super::ResponseCache).
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CachedResponse(
    /// `None` is never stored. It tells those who have waited for a handler that its response was not for them.
    pub(super) Option<Stored>,
);

impl CachedResponse {
    /// About how many bytes it takes. A cache without a store needs that for
    /// [`LocalCache::weighted`](cocache_core::LocalCache::weighted).
    pub fn size(&self) -> usize {
        let Some(Stored { headers, body, .. }) = &self.0 else { return 0 };
        body.len() + headers.iter().map(|(name, it)| name.as_str().len() + it.len()).sum::<usize>()
    }
}

impl fmt::Debug for CachedResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedResponse").finish_non_exhaustive()
    }
}

/// A `200`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Encoded", try_from = "Encoded")]
pub(super) struct Stored {
    headers: HeaderMap,
    body: Bytes,
    /// That of the request which it was made for.
    variant: Option<String>,
    /// Since the epoch.
    made_at: Duration,
    /// When it must no longer be served, even under grace.
    strict_end: Option<Duration>,
}

impl Stored {
    pub(super) fn new(
        request: &HeaderMap,
        mut headers: HeaderMap,
        body: Bytes,
        lifetime: Duration,
    ) -> Self {
        if !headers.contains_key(ETAG) {
            let kind = [CONTENT_TYPE, CONTENT_ENCODING]
                .map(|it| headers.get(it).map_or(&[][..], HeaderValue::as_bytes));
            let tag = format!("\"{}\"", hash(kind.into_iter().chain([&*body])));
            headers.insert(ETAG, tag.try_into().expect("a hash is ASCII"));
        }
        let made_at = now().saturating_sub(age(&headers));
        let strict_end = strict_age(&headers, lifetime).map(|age| made_at.saturating_add(age));
        headers.insert(CONTENT_LENGTH, body.len().into());
        headers.insert(AGE, HeaderValue::from_static("0"));
        Self { variant: variant(request, &headers), headers, body, made_at, strict_end }
    }

    /// What ends the key of the variant that `request` needs, unless it is this one. It names this response too, so
    /// that an eviction of that ends them all.
    pub(super) fn other_variant(&self, request: &HeaderMap) -> Option<String> {
        let own = self.variant.as_ref()?;
        let needed = variant(request, &self.headers).filter(|needed| needed != own)?;
        Some(format!(" {needed} {}", self.made_at.as_nanos()))
    }

    pub(super) fn is_too_old(&self) -> bool {
        self.strict_end.is_some_and(|end| end <= now())
    }

    pub(super) fn reply(&self, method: &Method, request: &HeaderMap) -> Response<Body> {
        let mut reply = Response::new(Body::empty());
        if self.is_known_to(request) {
            *reply.status_mut() = StatusCode::NOT_MODIFIED;
            for name in [ETAG, CACHE_CONTROL, CONTENT_LOCATION, EXPIRES, VARY] {
                for value in self.headers.get_all(&name) {
                    reply.headers_mut().append(&name, value.clone());
                }
            }
        } else {
            *reply.headers_mut() = self.headers.clone();
            if method != Method::HEAD {
                *reply.body_mut() = self.body.clone().into();
            }
        }
        reply.headers_mut().insert(AGE, now().saturating_sub(self.made_at).as_secs().into());
        reply
    }

    /// Whether the client has it already. Weak tags count, since a proxy that compresses makes them so.
    fn is_known_to(&self, request: &HeaderMap) -> bool {
        fn opaque(tag: &[u8]) -> &[u8] {
            tag.strip_prefix(b"W/").unwrap_or(tag)
        }
        let is_own =
            |tag| self.headers.get(ETAG).is_some_and(|own| opaque(own.as_bytes()) == opaque(tag));
        items(request, IF_NONE_MATCH, b',').any(|tag| tag == b"*" || is_own(tag))
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// What a codec gets.
#[derive(Serialize, Deserialize)]
struct Encoded {
    headers: Vec<(String, Content)>,
    body: Content,
    variant: Option<String>,
    made_at: Duration,
    strict_end: Option<Duration>,
}

/// As a list of numbers, bytes would take four times their size in JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Content {
    Text(String),
    Base64(String),
}

impl Content {
    fn of(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(
            |_| Self::Base64(BASE64_STANDARD.encode(bytes)),
            |text| Self::Text(text.to_owned()),
        )
    }

    fn into_bytes(self) -> Result<Vec<u8>, BoxError> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::Base64(text) => Ok(BASE64_STANDARD.decode(text)?),
        }
    }
}

impl From<Stored> for Encoded {
    fn from(Stored { headers, body, variant, made_at, strict_end }: Stored) -> Self {
        let headers =
            headers.iter().map(|(name, value)| (name.to_string(), Content::of(value.as_bytes())));
        Self { headers: headers.collect(), body: Content::of(&body), variant, made_at, strict_end }
    }
}

impl TryFrom<Encoded> for Stored {
    type Error = BoxError;

    fn try_from(
        Encoded { headers: list, body, variant, made_at, strict_end }: Encoded,
    ) -> Result<Self, BoxError> {
        let mut headers = HeaderMap::new();
        for (name, value) in list {
            headers.try_append(HeaderName::try_from(name)?, value.into_bytes()?.try_into()?)?;
        }
        Ok(Self { headers, body: body.into_bytes()?.into(), variant, made_at, strict_end })
    }
}
