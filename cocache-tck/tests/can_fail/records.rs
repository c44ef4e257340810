use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    Claim, Record, RecordStore, RecordWrite, Seen, Stored, TagToken, Token, TokenStore,
};
use cocache_core::Error;

use crate::{Fault, store::BrokenStore};

#[async_trait]
impl RecordStore<String> for BrokenStore {
    async fn get_records(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
    ) -> Vec<Result<Stored<String>, Error>> {
        let mut stored = self
            .inner
            .get_records(keys, version.filter(|_| !self.has(Fault::VersionIgnored)))
            .await;
        for stored in stored.iter_mut().filter(|_| self.has(Fault::GraceIgnoresTags)) {
            let Ok(Stored::Record(record)) = stored else { continue };
            for (tag, token) in &mut Arc::make_mut(&mut record.metadata).tags {
                let key = [format!("cocache::tag:{tag}").into()];
                let current =
                    self.inner.obtain_tokens(&key, Token(7), Duration::MAX).await.remove(0);
                *token = current.ok().flatten().map(|current| current.token);
            }
        }
        stored
    }

    async fn lease_records(
        &self,
        keys: &[(Arc<str>, Seen)],
        token: Token,
        ttl: Duration,
    ) -> Vec<Result<Claim<String>, Error>> {
        let claims = self.inner.lease_records(keys, token, ttl).await.into_iter();
        let bend = |claim| {
            if claim == Claim::Changed && self.has(Fault::SeenIgnored) {
                Claim::Granted
            } else {
                claim
            }
        };
        claims.map(|claim| claim.map(bend)).collect()
    }

    async fn write_record(
        &self,
        key: &str,
        write: RecordWrite,
        mut record: Record<String>,
    ) -> Result<bool, Error> {
        let metadata = Arc::make_mut(&mut record.metadata);
        metadata.tags.retain(|_| !self.has(Fault::RecordDropsTags));
        if self.has(Fault::RecordDropsDependencies) {
            metadata.dependencies = Arc::default();
        }
        if self.has(Fault::GraceIgnored) {
            metadata.grace = Duration::ZERO;
        }
        // One fault under two names, since two cases have to reject it.
        let ignores_lease =
            self.has(Fault::RecordFillIgnoresLease) || self.has(Fault::RefreshIgnoresLease);
        let write = if ignores_lease && matches!(write, RecordWrite::Fill(_)) {
            RecordWrite::Set
        } else {
            write
        };
        self.inner.write_record(key, write, record).await
    }
}

#[async_trait]
impl TokenStore for BrokenStore {
    async fn obtain_tokens(
        &self,
        keys: &[Arc<str>],
        unused: Token,
        ttl: Duration,
    ) -> Vec<Result<Option<TagToken>, Error>> {
        let unused = if self.has(Fault::TokenIsConstant) { Token(1) } else { unused };
        let tokens =
            self.inner.obtain_tokens(keys, unused, self.ttl(Fault::TokenNeverExpires, ttl)).await;
        let despite_fence =
            self.has(Fault::TokenIgnoresFence).then(|| TagToken::new(unused, Duration::ZERO));
        tokens.into_iter().map(|token| Ok(token?.or(despite_fence))).collect()
    }
}
