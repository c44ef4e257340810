//! CoCache and PostgreSQL: a [`Follower`] of its log, and a [`PostgresSink`] for journals.
//!
//! The follower evicts the keys and tags that each changed row stands for. So a migration, a console,
//! a trigger or another service leaves nothing stale.
//!
//! ```no_run
//! use cocache_core::{Caches, CoherentCache, Error};
//! use cocache_postgres::{Follower, Rule};
//! use cocache_redis::Redis;
//!
//! # async fn example() -> Result<(), Error> {
//! let caches = Caches::<Redis>::connect("redis://127.0.0.1").await?;
//! let names = CoherentCache::<i64, String>::builder("name").build_in(&caches).await?;
//!
//! let rule = Rule::key("products", "name", "{id}")?;
//! Follower::builder("postgres://follower@db/shop").rule(rule).start(&caches).await?;
//! # Ok(())
//! # }
//! ```
//!
//! The page "Following PostgreSQL" of the manual has the set-up and the promises.
//!
//! # Addresses
//!
//! An address is what psql takes: a URL, or `name=value` pairs, with any number of hosts, of which the
//! primary is used. The `PG*` variables and `~/.pgpass` fill in what it leaves open. A setting that
//! cannot be honoured is refused by name. No error or log has the password.
//!
//! | feature | adds |
//! | --- | --- |
//! | `tls` (default) | `sslmode`, through rustls |
//! | `metrics` | the follower reports its [`Status`] to the `metrics` recorder once a second |

mod builder;
mod context;
mod follower;
mod rules;
mod server;
mod session;
mod setup;
mod sink;
mod status;
mod task;

pub use crate::{
    builder::FollowerBuilder,
    follower::Follower,
    rules::{Row, Rule},
    setup::Removed,
    sink::{PostgresCounters, PostgresSink, PostgresSinkBuilder},
    status::Status,
};

fn invalid(cause: impl Into<String>) -> cocache_core::Error {
    cocache_core::Error::new(cocache_core::ErrorKind::Config, cause.into())
}
