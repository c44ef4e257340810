//! What a codec stores reads back the same, and any other value is not stored.

mod accepted;
mod attributes;
mod refused;

use cocache_core::BoxError;
use cocache_redis::Codec;
use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// What the backend asks of a codec before it stores a value.
fn check<V>(codec: &impl Codec<V>, value: &V) -> Result<(), BoxError> {
    codec.verify(value, &codec.encode(value)?)
}
