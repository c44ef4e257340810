//! A help desk for several organisations, on axum, sqlx and PostgreSQL.

mod api;
mod articles;
mod caching;
mod settings;
mod tickets;
mod users;

use anyhow::{Result, bail};
use sqlx::PgPool;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

#[tokio::main]
async fn main() -> Result<()> {
    let [address, admin, db_url, file] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        bail!("usage: helpdesk ADDRESS ADMIN_ADDRESS POSTGRES_URL SETTINGS_FILE");
    };
    let db = PgPool::connect(db_url).await?;
    sqlx::raw_sql(include_str!("schema.sql")).execute(&db).await?;
    let (caches, desk) = caching::start(file, &db, db_url).await?;
    let server = axum::serve(TcpListener::bind(address).await?, api::routes(desk));
    let mut terminate = signal(SignalKind::terminate())?;
    caching::serve_admin(&caches, admin).await?;
    server.with_graceful_shutdown(async move { terminate.recv().await.unwrap_or(()) }).await?;
    Ok(caches.close().await?)
}
