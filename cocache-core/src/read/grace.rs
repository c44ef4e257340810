//! Lets an entry that has only grown old stand in for a load that failed or is slow.
//!
//! A load can hang long after the entry was first seen, and an eviction always wins. So the entry
//! is read and checked again at the moment of standing in, as for any hit. It then becomes an
//! ordinary local copy for the time of the backoff, which every invalidation removes.

use std::{sync::Arc, time::Duration};

use cocache_api::{__validity::Validity, CacheValue, TtlAt};
use tokio::time::Instant;

use super::{fetch::Fetcher, lookup::Request};
use crate::{
    fresh::Scope,
    key::{PerKey, Target},
    local::{Declared, Found, Keep, Provenance, ReadContext, ValueTags},
    observe::Count,
};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

pub(super) struct Grace<'a, V> {
    pub(super) fetcher: &'a Fetcher<V>,
    pub(super) of_value: Option<ValueTags<V>>,
    /// That of a fresh read.
    pub(super) scope: Option<Arc<Scope>>,
}

impl<V: Send + Sync + 'static> Grace<'_, V> {
    /// For each target, whatever the tiers have that is fresh or within its grace.
    pub(super) async fn stand_ins(&self, targets: &[&Target]) -> PerKey<Option<Found<V>>> {
        // They rest on this instance's copies and tokens, so no load may build an entry on them.
        let found = self.find(targets).await.into_iter();
        found.map(|found| Some(found?.kept(Keep::Nowhere))).collect()
    }

    async fn find(&self, targets: &[&Target]) -> PerKey<Option<Found<V>>> {
        let Self { fetcher, of_value, .. } = *self;
        let mut request = Request::new(of_value, self.scope.clone());
        let fresh_since = request.fresh_since();
        let local = &fetcher.local;
        let copy = |target: &&Target| {
            local.get_for(
                fresh_since,
                local.bare(&target.key),
                &Declared { tags: &target.tags, of_value },
            )
        };
        let mut answers: PerKey<_> = targets.iter().map(copy).collect();
        // With no `degraded_ttl`, an instance that may have missed an event serves nothing old.
        if local.max_read_age() == Some(Duration::ZERO) {
            return answers;
        }

        let open: Vec<_> = (0..targets.len()).filter(|&at| answers[at].is_none()).collect();
        let targets: Vec<_> = open.iter().map(|&at| targets[at]).collect();
        let stamps: Vec<_> = targets.iter().map(|target| local.stamp(&target.key)).collect();
        let failures: Vec<_> = targets
            .iter()
            .map(|target| {
                local.validity_of(local.bare(&target.key)).map_or(0, |validity| validity.failures)
            })
            .collect();
        let began = Instant::now();
        let findings = fetcher.lookup.look(&targets, &mut request).await;
        for (index, finding) in findings.into_iter().enumerate() {
            let found = finding.found.and_then(|found| self.extend(found, failures[index]));
            if let Some(found) = &found {
                local.fill(
                    &targets[index].key,
                    stamps[index],
                    found,
                    ReadContext { began, degraded: false },
                );
            }
            answers[open[index]] = found;
        }
        answers
    }

    /// Counts those of a read's answers that are under grace.
    pub(super) fn count<'f>(&self, answers: impl Iterator<Item = &'f Found<V>>) {
        let graced = answers.filter(|found| found.provenance == Provenance::Grace).count();
        self.fetcher.monitor.add(Count::GraceAnswers, graced);
    }

    /// Gives an expired entry the time until the next try, unless its grace is over.
    fn extend(&self, found: Found<V>, earlier_failures: u32) -> Option<Found<V>> {
        let (settings, date) = (&self.fetcher.settings, self.fetcher.expiry.clock.now());
        if !found.entry.ttl_at().is_expired(date) {
            return Some(found);
        }
        let (validity, life) = (found.validity.as_ref()?, found.life()?);
        let overdue = date.duration_since(life.expires_at.to_system_time()?).unwrap_or_default();
        let mut left = settings.grace.saturating_sub(overdue);
        if self.fetcher.lookup.reads.is_none() {
            left = left
                .min(settings.local_ttl.saturating_sub(date.duration_since(life.loaded_at).ok()?));
        }
        let backoff = FIRST_BACKOFF
            .saturating_mul(2_u32.saturating_pow(earlier_failures))
            .min(LONGEST_BACKOFF);
        let validity = Validity {
            needs_trust: validity.needs_trust,
            life: Some(life),
            failures: earlier_failures.saturating_add(1),
            flags: validity.flags.clone(),
            lineage: validity.lineage.clone(),
            ..Validity::default()
        };
        let ttl_at = TtlAt::at(backoff.min(left), Duration::ZERO, date, 0);
        let entry = CacheValue::from_arc(found.entry.into_value(), ttl_at);
        (!left.is_zero()).then(|| Found::new(entry, Some(Arc::new(validity)), Provenance::Grace))
    }
}
