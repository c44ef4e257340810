use std::sync::Arc;

use async_trait::async_trait;
use cocache_api::{CacheValue, DigestStore, DigestedLookup, Stored, Token, TtlAt};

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

    async fn get_digested(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
    ) -> Vec<DigestedLookup<String>> {
        let reads = self.inner.get_digested(keys, version).await.into_iter();
        let bend = |(stored, digest): (Stored<String>, _)| match stored {
            Stored::Nothing if self.has(Fault::NothingHasADigest) => {
                (Stored::Plain(CacheValue::new(None, TtlAt::FOREVER)), Some(CONSTANT))
            }
            Stored::Plain(entry) if self.has(Fault::DigestNeverExpires) => {
                (Stored::Plain(CacheValue::from_arc(entry.into_value(), TtlAt::FOREVER)), digest)
            }
            stored => (stored, self.bend(digest)),
        };
        reads.map(|read| read.map(bend)).collect()
    }
}
