//! All that the caches need, beside the attributes on the repositories.

use anyhow::{Context, Result, anyhow};
use cocache_core::{Caches, CachesConfig, CoherentCache, SharedCounter};
use cocache_postgres::PostgresSink;
use cocache_redis::Redis;
use metrics_exporter_prometheus::PrometheusBuilder;
use sqlx::PgPool;

use crate::{
    api::Desk,
    articles::{ADD_VIEWS, Articles, CachedArticles, VIEWS},
    settings::{CachedSettings, Settings},
    tickets::{CachedTickets, Tickets},
    users::{CachedUsers, Users},
};

pub async fn start(file: &str, db: &PgPool, db_url: &str) -> Result<(Caches<Redis>, Desk)> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    let mut config: CachesConfig = toml::from_str(&text).map_err(|mut error| {
        error.set_input(None); // It would quote a line, which may hold a password.
        anyhow!("{file}: {error}")
    })?;
    config.url = std::env::var("REDIS_URL").ok().or(config.url);
    let sink = PostgresSink::builder(db_url, ADD_VIEWS).connect_counters(VIEWS).await?;
    let started = Caches::start(config, async |all| {
        let totals = CoherentCache::builder("views").build_in(all).await?;
        Ok(Desk {
            users: CachedUsers::builder(Users(db.clone())).build_in(all).await?,
            tickets: CachedTickets::builder(Tickets(db.clone())).build_in(all).await?,
            articles: CachedArticles::builder(Articles(db.clone())).build_in(all).await?,
            settings: CachedSettings::builder(Settings(db.clone())).build_in(all).await?,
            views: SharedCounter::builder(&totals).start(all, sink).await?,
        })
    });
    Ok(started.await?)
}

pub async fn serve_admin(caches: &Caches<Redis>, address: &str) -> Result<()> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let routes = cocache_tower::Admin::new(caches.registry()).routes();
    let routes = routes.route("/metrics", axum::routing::get(async move || metrics.render()));
    tokio::spawn(axum::serve(tokio::net::TcpListener::bind(address).await?, routes).into_future());
    Ok(())
}
