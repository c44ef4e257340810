//! A database transaction in a scope: writes, reads of its own rows, and a commit or a rollback.

use std::io;

use cocache_core::transaction;

use super::Client;
use crate::{
    attempt::{Attempt, UnknownFate},
    history::Fence,
    rule::Rule,
    units::{Key, Millis, Row, UNCOMMITTED},
    world::{FENCE_TTL, pause, row_tag},
};

/// Within this time, a scope that is still running has begun and finished a renewal.
const RENEWED_WITHIN: Millis = FENCE_TTL / 3 + 200;

impl Client {
    pub(super) async fn transact(&self, keys: &[Key]) {
        let (world, attempt) =
            (&self.world, Attempt::new(&self.world, &self.link, keys.iter().copied()));
        let (asked, queued) = (world.millis(), self.queued_writes());
        let by_tag = self.tags.is_some() && world.one_in(3);
        let unknown_fate = UnknownFate(Some(&attempt));
        let scope = transaction(async {
            for &key in keys {
                self.run(Rule::ScopeFences, self.clone().write_in_scope(key, by_tag)).await?;
                self.run(Rule::ScopeReads, self.clone().read_own_row(key)).await?;
            }
            pause(if world.one_in(3) {
                world.roll(FENCE_TTL..=FENCE_TTL * 3 / 2)
            } else {
                world.latency(1000)
            })
            .await;
            self.link.awake().await;
            if world.one_in(4) {
                return Ok(false);
            }
            // A commit that is on its way lands whatever becomes of its writer.
            let (committing, delay, exists) =
                (attempt.clone(), world.latency(1000), world.keeps_row());
            let commit = tokio::spawn(async move {
                pause(delay).await;
                if !by_tag {
                    committing.note_exposure(None);
                }
                committing.commit(exists)
            });
            if world.fault_in(10) {
                return Err(io::Error::other("injected"));
            }
            let passed = world.millis();
            let fence = Fence {
                asked: asked.max(passed.saturating_sub(RENEWED_WITHIN)),
                passed,
                claimed: false,
            };
            attempt.each(|write| write.fence = world.setup.leases.then_some(fence));
            commit.await?;
            pause(world.latency(1000)).await;
            Ok(true)
        });
        if let Ok(true) = scope.await {
            unknown_fate.dismiss();
            attempt.returned(self.queued_writes() == queued);
        }
    }

    /// Without `rule`, the step runs in a task of its own, which is outside the scope.
    async fn run(
        &self,
        rule: Rule,
        step: impl Future<Output = io::Result<()>> + Send + 'static,
    ) -> io::Result<()> {
        if self.world.keeps(rule) { step.await } else { tokio::spawn(step).await? }
    }

    async fn write_in_scope(self, key: Key, by_tag: bool) -> io::Result<()> {
        let statement = async {
            self.world.pause(0..=20).await;
            io::Result::Ok(self.uncommitted(key))
        };
        match (self.world.pick(4), self.tags.as_ref().filter(|_| by_tag)) {
            (_, Some(tags)) => drop(tags.update([row_tag(key)], statement).await),
            (0, _) => self.cache.write_through(&key, statement).await.map(drop)?,
            (1, _) => drop(self.cache.set(&key, statement.await?).await),
            (2, _) => transaction(self.cache.update(&key, statement)).await.map(drop)?,
            _ => self.cache.update(&key, statement).await.map(drop)?,
        }
        Ok(())
    }

    async fn read_own_row(self, key: Key) -> io::Result<()> {
        let load = || async {
            self.world.pause(0..=30).await;
            io::Result::Ok(Some(self.uncommitted(key)))
        };
        let row = self.cache.get_with(&key, load).await.map_err(io::Error::other)?;
        if row.is_none_or(|row| row.version != UNCOMMITTED) {
            let failure = format!("a transaction that did not see its own row {key}");
            self.world.state().history.failures.push(failure);
        }
        Ok(())
    }

    fn uncommitted(&self, key: Key) -> Row {
        Row { key, version: UNCOMMITTED, loaded: self.world.now() }
    }
}
