//! The link as a store with digests.

use std::sync::Arc;

use async_trait::async_trait;
use cocache_api::{Dependency, DigestStore, DigestedLookup, Record, RecordStore, Stored, Token};

use super::Link;
use crate::{
    derived::{BOOK_PREFIX, PAGE_PREFIX},
    rule::Rule,
    units::Row,
    world::World,
};

/// Two loads of one version give one digest, and so do two deletions: a row can change and change back.
pub(super) fn digest(row: Option<&Row>) -> Token {
    Token(row.map_or(0, |row| (row.key as u128 + 1) << 64 | row.version as u128))
}

async fn digest_at(world: &World, key: Arc<str>) -> Option<Token> {
    match world.store().get_records(&[key], None).await.remove(0).ok()? {
        Stored::Plain(entry) => Some(digest(entry.value())),
        Stored::Record(record) => Some(record.metadata.id),
        _ => None,
    }
}

impl Link {
    /// Gives the dependencies of the `record` under `key` this instance's address, and takes the run's rule out.
    pub(super) async fn adopt(&self, key: &str, record: &mut Record<Row>) {
        let (world, mut kept) = (&self.world, Vec::new());
        for Dependency { prefix, key: bare, digest, .. } in &*record.metadata.dependencies {
            let input: Arc<str> = [&**prefix, bare].concat().into();
            let current = digest_at(world, Arc::clone(&input)).await;
            let is_skipped = !world.keeps(Rule::CheckDependencies)
                || (!world.keeps(Rule::InheritDependencies)
                    && key.starts_with(BOOK_PREFIX)
                    && **prefix != *PAGE_PREFIX)
                || (!world.keeps(Rule::CheckObeysQueue)
                    && current == *digest
                    && self.state().unsent.contains(&input));
            let of_value = current.and_then(|id| world.state().value_digests.get(&id).copied());
            let is_same = !world.keeps(Rule::TokenCoversDependencies)
                && of_value.is_some()
                && of_value == *digest;
            let digest = if is_same { current } else { *digest };
            kept.extend((!is_skipped).then(|| {
                Dependency::new(self.address(), Arc::clone(prefix), Arc::clone(bare), digest)
            }));
        }
        Arc::make_mut(&mut record.metadata).dependencies = kept.into();
    }
}

#[async_trait]
impl DigestStore<Row> for Link {
    /// Each instance stands for a process, and so must not find another's caches.
    fn address(&self) -> Arc<str> {
        format!("{:p}", self.state).into()
    }

    fn digest(&self, value: Option<&Arc<Row>>) -> Option<Token> {
        Some(digest(value.map(|row| &**row)))
    }

    async fn get_digested(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
    ) -> Vec<DigestedLookup<Row>> {
        let with_digest = |stored| {
            let digest =
                if let Stored::Plain(entry) = &stored { Some(digest(entry.value())) } else { None };
            (stored, digest)
        };
        self.get_records(keys, version).await.into_iter().map(|it| it.map(with_digest)).collect()
    }
}
