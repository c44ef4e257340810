//! Which requests the cache may answer, and which of them share a response.
//!
//! A key is `{tenant}:{owner}:{method} {host} {path and query}`, and for some variants then a space and the variant. A
//! user's id and the headers that `Vary` names may be secrets, so only their hashes are in it.

use axum::extract::OriginalUri;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use cocache_core::CacheKey;
use http::{
    HeaderMap, HeaderName, Method, Uri,
    header::{HOST, IF_MATCH, IF_UNMODIFIED_SINCE, RANGE, UPGRADE, VARY},
    request::Parts,
    uri::PathAndQuery,
};
use sha2::{Digest, Sha256};

use crate::headers::{directive, items};

/// The callers who all get the same response from a route.
#[derive(Clone, PartialEq, Eq)]
pub struct Audience {
    tenant: Option<String>,
    user: Option<String>,
}

impl Audience {
    pub(super) const EVERYONE: Self = Self { tenant: None, user: None };

    /// All callers of one tenant. It has to be the value that the tenant's keys start with.
    pub fn tenant(tenant: &(impl CacheKey + ?Sized)) -> Self {
        Self { tenant: Some(text_of(tenant)), user: None }
    }

    /// The callers who have `id` in common. It may be a user, an API key, a role, or a tuple of such things. Only
    /// its hash is stored.
    pub fn user(id: &(impl CacheKey + ?Sized)) -> Self {
        Self::EVERYONE.and_user(id)
    }

    /// Those of these callers who have `id` in common.
    #[must_use]
    pub fn and_user(self, id: &(impl CacheKey + ?Sized)) -> Self {
        Self { user: Some(text_of(&(self.user, text_of(id)))), ..self }
    }
}

impl std::fmt::Debug for Audience {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Audience").field("tenant", &self.tenant).finish_non_exhaustive()
    }
}

fn text_of(key: &(impl CacheKey + ?Sized)) -> String {
    let mut text = String::new();
    key.write_key(&mut text);
    text
}

/// An audience of one layer in one build of the program.
pub(super) struct Owner {
    pub(super) tenant: Option<String>,
    /// What its keys start with. The tenant comes first, so that `clear_under` finds them.
    start: String,
}

impl Owner {
    pub(super) fn new(layer: &str, Audience { tenant, user }: Audience) -> Self {
        let owner = hash([text_of(&(layer, &tenant, user)).as_bytes()]);
        Self { start: text_of(&(tenant.as_deref().unwrap_or_default(), owner, ())), tenant }
    }

    /// `None` unless it is clear which host the request is for. Each `method` may have a handler of its own.
    pub(super) fn key(&self, method: &Method, request: &Parts) -> Option<String> {
        // A nested router takes its prefix off the path.
        let original = request.extensions.get::<OriginalUri>().map_or(&request.uri, |it| &it.0);
        let (path, own_path) = (path_of(original), path_of(&request.uri));
        let mut hosts = request.headers.get_all(HOST).into_iter().map(|host| host.to_str().ok());
        let host = original
            .authority()
            .map(|it| Some(it.as_str()))
            .or_else(|| hosts.next())
            .unwrap_or(Some(""))?;
        if hosts.any(|other| other != Some(host)) || host.contains(' ') {
            return None;
        }
        // Another layer may have rewritten it.
        let rewritten = if path.ends_with(own_path) { ["", ""] } else { [" ", own_path] };
        Some(
            [&self.start, method.as_str(), " ", host, " ", path, rewritten[0], rewritten[1]]
                .concat(),
        )
    }
}

fn path_of(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", PathAndQuery::as_str)
}

/// Whether a stored response can be the answer to `request`.
pub(super) fn may_use_cache(request: &Parts) -> bool {
    let is_special = [RANGE, UPGRADE, IF_MATCH, IF_UNMODIFIED_SINCE]
        .iter()
        .any(|it| request.headers.contains_key(it));
    matches!(request.method, Method::GET | Method::HEAD)
        && !is_special
        && directive(&request.headers, "no-store").is_none()
}

/// Text that is equal only for requests with the same values in the headers that `response` varies by. `None` if it
/// varies by none.
pub(super) fn variant(request: &HeaderMap, response: &HeaderMap) -> Option<String> {
    let mut parts = Vec::new();
    for name in items(response, VARY, b',') {
        // No value holds a line end, so none can be taken for the next name.
        parts.extend([name, b"\n"]);
        let values =
            HeaderName::from_bytes(name).into_iter().flat_map(|name| request.get_all(name));
        parts.extend(values.map(http::HeaderValue::as_bytes));
    }
    (!parts.is_empty()).then(|| hash(parts))
}

/// 22 characters that no other list of `parts` can be made to have.
pub(super) fn hash<'p>(parts: impl IntoIterator<Item = &'p [u8]>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    BASE64_URL_SAFE_NO_PAD.encode(&hasher.finalize()[..16])
}
