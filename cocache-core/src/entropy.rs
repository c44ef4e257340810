//! Jitter, tokens and the client id, all from one seed so that a simulation can repeat a run.

use std::{
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use cocache_api::{ClientId, Error, Token};

pub(crate) struct Entropy {
    seed: u64,
    drawn: AtomicU64,
}

impl Entropy {
    pub(crate) fn new(seed: Option<u64>) -> Self {
        // The standard hasher is keyed by the operating system. A seed taken from the time could
        // be the same in two containers that start together.
        let seed = seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        Self { seed: fastrand::Rng::with_seed(seed).u64(..), drawn: AtomicU64::new(0) }
    }

    /// A number that this cache object has not handed out before.
    pub(crate) fn serial(&self) -> u64 {
        self.drawn.fetch_add(1, Relaxed)
    }

    pub(crate) fn random(&self) -> u64 {
        fastrand::Rng::with_seed(self.seed.wrapping_add(self.serial())).u64(..)
    }

    pub(crate) fn token(&self) -> Token {
        Token((u128::from(self.seed) << 64) | u128::from(self.serial()))
    }

    pub(crate) fn client_id(&self) -> Result<ClientId, Error> {
        ClientId::new(&format!("{:016x}", self.seed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_token_repeats_within_an_instance_or_across_them() {
        let instances = [1, 2].map(|seed| Entropy::new(Some(seed)));
        let tokens = instances.iter().flat_map(|entropy| [entropy.token(), entropy.token()]);
        assert_eq!(tokens.collect::<std::collections::BTreeSet<_>>().len(), 4);
    }
}
