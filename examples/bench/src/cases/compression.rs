//! What compression saves and costs, for lists of products as JSON.

use std::{hint::black_box, time::Instant};

use anyhow::{Error, Result};
use cocache_redis::{Codec, Compressed, Json};
use serde::{Deserialize, Serialize};

use crate::{report::Report, timing::Bench};

const WORDS: [&str; 16] = [
    "steel",
    "cotton",
    "wireless",
    "compact",
    "kitchen",
    "garden",
    "with",
    "for",
    "adjustable",
    "black",
    "set",
    "handle",
    "rechargeable",
    "large",
    "cover",
    "and",
];

#[derive(PartialEq, Serialize, Deserialize)]
struct Product {
    id: u32,
    sku: String,
    price_cents: u32,
    description: String,
}

pub fn run(bench: &Bench, report: &Report) -> Result<()> {
    for (size, bytes) in [("1 KB", 1 << 10), ("100 KB", 100 << 10), ("1 MB", 1 << 20)] {
        let products = products(bytes)?;
        let (plain, compressed) = (
            measure(&Json, &products, bench.rounds)?,
            measure(&Compressed::new(Json), &products, bench.rounds)?,
        );
        report.figure("compression", size, format_args!("JSON {plain}; compressed {compressed}"));
    }
    Ok(())
}

/// Just over `bytes` of them, with random numbers and words.
fn products(bytes: usize) -> Result<Vec<Product>> {
    let (mut dice, mut products, mut length) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
    while length < bytes {
        let words: Vec<_> = (0..12).map(|_| WORDS[dice.usize(..WORDS.len())]).collect();
        let product = Product {
            id: dice.u32(..),
            sku: format!("{:012x}", dice.u64(..1 << 48)),
            price_cents: dice.u32(..100_000),
            description: words.join(" "),
        };
        length += serde_json::to_vec(&product)?.len();
        products.push(product);
    }
    Ok(products)
}

/// A write includes the check that the value reads back.
fn measure<V>(codec: &impl Codec<V>, value: &V, rounds: usize) -> Result<String> {
    let (mut writes, mut reads, mut length) = (Vec::new(), Vec::new(), 0);
    for _ in 0..rounds * 10 {
        let began = Instant::now();
        let bytes = codec.encode(value).map_err(Error::from_boxed)?;
        codec.verify(value, &bytes).map_err(Error::from_boxed)?;
        writes.push(began.elapsed());

        let began = Instant::now();
        black_box(codec.decode(&bytes).map_err(Error::from_boxed)?);
        reads.push(began.elapsed());
        length = bytes.len();
    }
    let [write, read] = [writes, reads].map(|mut times| {
        times.sort_unstable();
        times[times.len() / 2]
    });
    Ok(format!("{length} bytes, write {write:.1?}, read {read:.1?}"))
}
