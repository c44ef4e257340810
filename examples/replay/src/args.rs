use std::path::PathBuf;

use clap::{Parser, ValueEnum, value_parser};

/// Replays an access log through a fleet of caches.
///
/// It exits with 1 if a read or an entry was stale, and with 2 on an error.
#[derive(Parser)]
pub struct Args {
    /// A file with one key on each line, or `-` for standard input [default: a generated Zipf load]
    pub trace: Option<PathBuf>,
    /// Uses this Redis instead of the in-memory backend, under a prefix that is removed afterwards
    #[arg(long, value_name = "URL")]
    pub redis: Option<String>,
    /// How many instances take the requests in turn
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=1000))]
    pub instances: u16,
    /// How many requests are under way at once, on all instances together
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u16).range(1..))]
    pub tasks: u16,
    /// How many copies each local tier holds
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=100_000_000))]
    pub capacity: u32,
    /// The share of requests that become a write to the source and an eviction
    #[arg(long, value_name = "P", default_value_t = 0.0, value_parser = percent)]
    pub write_percent: f64,
    /// How long the source takes to return what it has read
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u64).range(..=10_000))]
    pub source_latency_ms: u64,
    /// The local tier
    #[arg(long, value_name = "STORE", default_value = "default")]
    pub local_store: LocalStore,
    /// Runs with the bus that sends nothing, to show what a bus is for
    #[arg(long)]
    pub no_bus: bool,
    /// Prints one JSON object instead of a table
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LocalStore {
    Default,
    Moka,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.ok_or("write a number from 0 to 100")
}
