//! Makes a test of each Rust example in the README and the manual. `build.rs` sees to the guide.

#[cfg(doctest)]
mod pages {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("using.md")]
    mod using {}
    #[doc = include_str!("service.md")]
    mod service {}
    #[doc = include_str!("tenants.md")]
    mod tenants {}
    #[doc = include_str!("macro.md")]
    mod the_macro {}
    #[doc = include_str!("writes.md")]
    mod writes {}
    #[doc = include_str!("fresh.md")]
    mod fresh {}
    #[doc = include_str!("repositories.md")]
    mod repositories {}
    #[doc = include_str!("transactions.md")]
    mod transactions {}
    #[doc = include_str!("testing.md")]
    mod testing {}
    #[doc = include_str!("postgres.md")]
    mod postgres {}
    #[doc = include_str!("journal.md")]
    mod journal {}
    #[doc = include_str!("derived.md")]
    mod derived {}
    #[doc = include_str!("responses.md")]
    mod responses {}
    #[doc = include_str!("tags.md")]
    mod tags {}
    #[doc = include_str!("grace.md")]
    mod grace {}
    #[doc = include_str!("watch.md")]
    mod watch {}
    #[doc = include_str!("audit.md")]
    mod audit {}
    #[doc = include_str!("redis.md")]
    mod redis {}
    #[doc = include_str!("stores.md")]
    mod stores {}
}
