//! Puts the caches in front of the database.

use std::time::Duration;

use anyhow::{Result, ensure};
use cocache_core::{Caches, CachesConfig, CoherentCache, Error, SharedCounter};
use cocache_redis::Redis;
use cocache_tower::ResponseCache;
use sqlx::AnyPool;

use crate::{
    catalog::CachedCatalogRepo,
    orders::{CachedOrderRepo, SqlOrders},
    products::{CachedProductRepo, SqlProducts},
    sellers::{CachedSellerRepo, SqlSellers},
    view_sink::ViewSink,
    views::{self, Views},
};

/// How long the product cache relies on what it has loaded, and how the caches are checked.
#[derive(clap::Args)]
pub struct Freshness {
    /// How long a product is cached
    #[arg(long, value_name = "N", default_value_t = 3_600_000)]
    ttl_ms: u64,
    /// How long after that it is still served while the database fails
    #[arg(long, value_name = "N", default_value_t = 0)]
    grace_ms: u64,
    /// How long before that a read starts to load it again, in the background
    #[arg(long, value_name = "N", default_value_t = 0)]
    refresh_ms: u64,
    /// The share of hits that every cache compares with the database
    #[arg(long, value_name = "N", default_value_t = 0.0, value_parser = percent)]
    audit_percent: f64,
    /// Refuses a write with 503 if its fence does not reach Redis, so that no instance can miss it
    #[arg(long)]
    require_fences: bool,
}

impl Freshness {
    /// A service would rather read this from its configuration file, as the example `helpdesk` does.
    pub fn config(&self, url: &str) -> CachesConfig {
        let mut config = CachesConfig::new(url);
        config.audit_share = self.audit_percent / 100.0;
        config.defaults.require_fences = Some(self.require_fences);
        let products = config.caches.entry("product".to_owned()).or_default();
        [products.ttl, products.grace, products.refresh_ahead] =
            [self.ttl_ms, self.grace_ms, self.refresh_ms].map(|ms| Some(Duration::from_millis(ms)));
        config
    }
}

fn percent(text: &str) -> Result<f64> {
    let percent = text.parse()?;
    ensure!((0.0..=100.0).contains(&percent), "it must be from 0 to 100");
    Ok(percent)
}

pub struct Shop {
    pub products: CachedProductRepo<SqlProducts>,
    pub catalog: CachedCatalogRepo<SqlProducts>,
    pub sellers: CachedSellerRepo<SqlSellers>,
    pub orders: CachedOrderRepo<SqlOrders>,
    pub views: Views,
    pub pages: ResponseCache,
    pub pool: AnyPool,
}

impl Shop {
    pub async fn open(
        caches: &Caches<Redis>,
        pool: AnyPool,
        delay: Duration,
        durable_views: bool,
    ) -> Result<Self, Error> {
        let (table, source) = (SqlProducts { pool: pool.clone(), delay }, pool.clone());
        let load_views = move |id| views::load(source.clone(), id);
        let (products, catalog, sellers, orders, views, pages) = tokio::try_join!(
            CachedProductRepo::builder(table.clone()).build_in(caches),
            CachedCatalogRepo::builder(table).build_in(caches),
            CachedSellerRepo::builder(SqlSellers(pool.clone())).build_in(caches),
            CachedOrderRepo::builder(SqlOrders(pool.clone())).build_in(caches),
            CoherentCache::builder("views").source(load_views).build_in(caches),
            CoherentCache::builder("page").build_in(caches),
        )?;
        let views = if durable_views {
            let sink = ViewSink { pool: pool.clone(), delay };
            Views::Durable(SharedCounter::builder(&views).start(caches, sink).await?)
        } else {
            Views::in_memory(&views, pool.clone())?
        };
        Ok(Self {
            products,
            catalog,
            sellers,
            orders,
            views,
            pages: ResponseCache::new(pages),
            pool,
        })
    }
}
