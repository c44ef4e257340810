//! CoCache for axum and any other tower service.
//!
//! [`ResponseCache`] caches responses, each until something changes that its handler has read. [`ReadYourWritesLayer`] lets each client read its own writes, on whichever instance its next request
//! lands. With the feature `admin`, `Admin` has routes for health, statistics, evictions and the off switch.
//!
//! ```
//! use axum::{Router, routing::get};
//! use cocache_tower::ReadYourWritesLayer;
//!
//! let routes: Router = Router::new().route("/", get("hello")).layer(ReadYourWritesLayer::new());
//! ```

#[cfg(feature = "admin")]
mod admin;
mod headers;
mod read_your_writes;
mod responses;

#[cfg(feature = "admin")]
pub use admin::Admin;
pub use read_your_writes::{ReadYourWrites, ReadYourWritesLayer};
pub use responses::{
    Audience, CachedResponse, ResponseCache, ResponseCacheLayer, ResponseCacheService,
};
