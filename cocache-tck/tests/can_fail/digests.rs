use std::sync::Arc;

use async_trait::async_trait;
use cocache_api::{DigestLookup, DigestStore, DigestedLookup, Token, TtlAt};

use crate::{Fault, store::BrokenStore};

const CONSTANT: Token = Token(1);

impl BrokenStore {
    fn bend(&self, digest: Option<Token>) -> Option<Token> {
        digest.map(|digest| if self.has(Fault::DigestIsConstant) { CONSTANT } else { digest })
    }
}

#[async_trait]
impl DigestStore<String> for BrokenStore {
    fn address(&self) -> Arc<str> {
        self.inner.address()
    }

    fn digest(&self, value: Option<&Arc<String>>) -> Option<Token> {
        self.bend(self.inner.digest(value))
    }

    async fn get_digests(&self, keys: &[Arc<str>]) -> Vec<DigestLookup> {
        let of_nothing = self.has(Fault::NothingHasADigest).then_some((CONSTANT, TtlAt::FOREVER));
        let bend = |(digest, ttl_at)| {
            let is_endless = self.has(Fault::DigestNeverExpires);
            Some((self.bend(Some(digest))?, if is_endless { TtlAt::FOREVER } else { ttl_at }))
        };
        let digests = self.inner.get_digests(keys).await.into_iter();
        digests.map(|digest| Ok(digest?.and_then(bend).or(of_nothing))).collect()
    }

    async fn get_digested(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
    ) -> Vec<DigestedLookup<String>> {
        let reads = self.inner.get_digested(keys, version).await.into_iter();
        reads.map(|read| read.map(|(stored, digest)| (stored, self.bend(digest)))).collect()
    }
}
