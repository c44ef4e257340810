//! A service to copy: axum, sqlx and cached repositories, with a graceful shutdown.

mod api;
mod catalog;
mod database;
mod error;
mod orders;
mod page;
mod products;
mod sellers;
mod shop;
mod view_sink;
mod views;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use clap::Parser;
use cocache_core::Caches;
use cocache_tower::{Admin, ReadYourWritesLayer};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use crate::shop::{Freshness, Shop};

/// A shop whose products, sellers, orders and view counts are cached.
#[derive(Parser)]
struct Args {
    /// Where the shop listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where the caches' admin endpoints listen. They ask for no login
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081")]
    admin: SocketAddr,
    /// The Redis that several processes share [default: a backend in memory]
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// `sqlite://FILE` or `postgres://...` [default: a temporary SQLite file]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// A pause after each statement and each commit on products, which makes races easy to see
    #[arg(long, value_name = "N", default_value_t = 0)]
    source_delay_ms: u64,
    /// Counts views in a shared counter, so that a crash loses none. `--source-delay-ms` then pauses
    /// after each batch's commit
    #[arg(long)]
    durable_views: bool,
    #[command(flatten)]
    freshness: Freshness,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let metrics = PrometheusBuilder::new().install_recorder()?;
    tokio::spawn(keep_up(metrics.clone()));

    let scratch;
    let url = if let Some(url) = args.database {
        url
    } else {
        scratch = tempfile::tempdir()?;
        format!("sqlite://{}/shop.db", scratch.path().display())
    };
    let pool = database::open(&url).await.context("cannot open the database")?;
    let redis = args.redis.as_deref().unwrap_or("memory");
    let delay = Duration::from_millis(args.source_delay_ms);
    let (caches, shop) = Caches::start(args.freshness.config(redis), async |caches| {
        Shop::open(caches, pool, delay, args.durable_views).await
    })
    .await?;

    let shop = Arc::new(shop);
    let routes =
        api::routes(Arc::clone(&shop)).merge(page::routes(shop)).layer(ReadYourWritesLayer::new());
    let render = async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render());
    // Whoever can reach this listener may change things.
    let admin =
        Admin::new(caches.registry()).guard(|_| true).routes().route("/metrics", get(render));
    tokio::try_join!(
        serve("the shop", args.listen, routes.clone()),
        serve("the admin endpoints", args.admin, admin),
    )?;
    Ok(caches.close().await?)
}

/// The exporter keeps each load's time until it is scraped, or told to sum them up.
async fn keep_up(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        metrics.run_upkeep();
    }
}

/// Serves until SIGINT or SIGTERM, and then finishes the requests that it has.
async fn serve(name: &str, address: SocketAddr, routes: Router) -> Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve {name} on {address}"))?;
    tracing::info!("serving {name} on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).with_graceful_shutdown(stop).await?)
}
