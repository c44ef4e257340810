//! Two instances of one cache, as two processes would have them, and a write through the first.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Parser;
use cocache_core::{Backend, CoherentCache, MemoryBackend};
use cocache_redis::Redis;

type Prices = CoherentCache<u64, u32>;

/// Shows two instances of one cache staying coherent.
#[derive(Parser)]
struct Args {
    /// Uses this Redis instead of the in-memory backend
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if let Some(url) = Args::parse().redis {
        show(&Redis::connect(&url).await?, &Redis::connect(&url).await?).await
    } else {
        let backend = MemoryBackend::new();
        show(&backend, &backend).await
    }
}

async fn show(first: &impl Backend<u32>, second: &impl Backend<u32>) -> Result<()> {
    // The database is one price.
    let database = Arc::new(AtomicU32::new(100));
    let a = instance(first, &database).await?;
    // An earlier run may have left its price in Redis.
    a.evict(&7).await?;
    let b = instance(second, &database).await?;

    read("A", &a).await?;
    read("B", &b).await?;
    read("B", &b).await?;

    println!("A changes the price to 120");
    let write = async { io::Result::Ok(database.swap(120, SeqCst)) };
    a.update(&7, write).await?;

    // A's own reads are fresh at once, and B's when the event arrives.
    let arrival = async {
        while b.stats().events_received < 2 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(10), arrival).await.context("B heard nothing")?;
    read("B", &b).await?;
    read("A", &a).await?;

    a.close().await?;
    Ok(b.close().await?)
}

async fn instance(backend: &impl Backend<u32>, database: &Arc<AtomicU32>) -> Result<Prices> {
    let database = Arc::clone(database);
    let load = move |_id| std::future::ready(io::Result::Ok(Some(database.load(SeqCst))));
    Ok(Prices::builder("quickstart").backend(backend).source(load).build().await?)
}

async fn read(name: &str, prices: &Prices) -> Result<()> {
    let before = prices.stats();
    let price = prices.get(&7).await?.context("no such product")?;
    let origin = match prices.stats() {
        after if after.local_hits > before.local_hits => "its local tier",
        after if after.shared_hits > before.shared_hits => "the shared tier",
        _ => "the database",
    };
    println!("{name} reads {price} from {origin}");
    Ok(())
}
