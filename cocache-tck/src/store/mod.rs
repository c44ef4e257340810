//! The contract of a shared tier.

mod batches;
mod catalog;
mod clearing;
mod entries;
mod fences;
mod intents;
mod leases;
mod markers;
mod model;

use std::time::Duration;

use cocache_api::{Claim, Token};

use crate::{
    Capability, StoreFixture,
    harness::{HOUR, Parts, Patience, Store, present, unique_name},
};

spec! { $
    /// The cases for a `DistributedCache`.
    DistributedCacheSpec<StoreFixture>, distributed_cache_spec, self::run, [
        entries::the_claims_are_what_the_store_reports,
        entries::an_unknown_key_is_a_miss,
        entries::set_is_seen_by_another_client,
        entries::set_replaces_the_value_and_its_expiry,
        entries::evict_removes_only_its_key,
        entries::a_missing_entry_is_not_a_miss,
        entries::no_value_is_taken_for_missing,
        entries::keys_are_compared_exactly,
        entries::a_megabyte_comes_back_whole,
        entries::the_expiry_comes_back,
        entries::the_latest_expiry_does_not_overflow,
        entries::entries_expire,
        entries::expire_ends_an_entry_that_had_no_expiry,
        entries::storing_an_expired_entry_evicts,
        entries::close_leaves_other_clients_and_the_entries,
        entries::garbage_is_undecodable_until_it_is_replaced if Corrupt,
        batches::get_many_answers_each_key_in_order,
        batches::write_many_applies_each_write,
        batches::batches_of_leases_and_fills_answer_key_by_key if Leases,
        leases::a_lease_reads_as_a_miss_until_it_is_filled if Leases,
        leases::a_second_lease_sees_the_first_grow_older if Leases,
        leases::only_one_of_many_racing_leases_is_granted if Leases,
        leases::a_lease_does_not_replace_an_entry if Leases,
        leases::a_lease_replaces_an_expired_entry if Leases,
        leases::a_fill_needs_its_own_token if Leases,
        leases::evict_revokes_a_lease if Leases,
        leases::set_revokes_a_lease if Leases,
        leases::release_removes_only_its_own_lease if Leases,
        leases::a_lease_expires if Leases,
        leases::filling_with_an_expired_entry_frees_the_key if Leases,
        fences::a_fence_replaces_the_entry_and_refuses_leases if Fences,
        fences::a_fence_revokes_a_lease if Fences,
        fences::a_lone_writer_stores_its_value if Fences,
        fences::a_fence_stands_until_its_last_writer_ends if Fences,
        fences::evict_leaves_a_fence_contended if Fences,
        fences::set_leaves_a_fence_contended if Fences,
        fences::a_writer_without_its_fence_evicts if Fences,
        fences::a_fence_expires_with_its_dead_writer if Fences,
        fences::a_brief_writer_does_not_shorten_a_fence if Fences,
        fences::hold_keeps_a_fence_up_for_its_own_time if Fences,
        fences::expire_does_not_prolong_a_fence if Fences,
        clearing::clear_removes_every_key_under_the_prefix if Clear,
        clearing::a_prefix_is_text_and_not_a_pattern if Clear,
        clearing::clear_treats_leases_and_fences_as_evict_does if Clear,
        markers::a_marker_is_seen_by_another_client_under_its_own_name if Markers,
        markers::a_marker_reaches_no_other_server if Markers,
        markers::a_marker_outlasts_a_clear if Markers,
        catalog::an_announcement_is_listed_until_it_expires if Catalog,
        intents::an_intent_lapses_under_its_own_name_unless_it_is_renewed if Intents,
        intents::a_lapsed_intent_stays_until_it_is_removed if Intents,
        model::any_sequence_of_operations_matches_the_model,
    ]
}

fn run<F: StoreFixture>(claims: &[Capability], case: impl AsyncFnOnce(&Stores)) {
    let patience = Patience(F::PATIENCE);
    let start = async {
        let parts: Box<dyn Parts> = Box::new(F::start().await);
        let prefix = format!("cocache:{}:", unique_name());
        let (a, b) = (parts.store().await, parts.store().await);
        Stores {
            a,
            b,
            key: format!("{prefix}key"),
            prefix,
            claims: claims.to_vec(),
            patience,
            parts,
        }
    };
    patience.run(start, case);
}

const FIRST: Token = Token(1);
const SECOND: Token = Token(u128::MAX);
/// Asks what a key holds.
const PROBE: Token = Token(3);

/// Two clients of one store. Cases write through `a`, and look through `b`.
struct Stores {
    a: Store,
    b: Store,
    prefix: String,
    /// The key of cases that need only one.
    key: String,
    claims: Vec<Capability>,
    patience: Patience,
    parts: Box<dyn Parts>,
}

impl Stores {
    fn key(&self, name: impl std::fmt::Display) -> String {
        format!("{}{name}", self.prefix)
    }

    async fn set(&self, key: &str, value: &str) {
        self.a.set(key, present(value)).await.expect("set");
    }

    /// `None` is a miss. A missing entry fails the case.
    async fn value(&self, key: &str) -> Option<String> {
        let entry = self.b.get(key).await.expect("get")?;
        Some(entry.value().expect("a value or a miss, not a missing entry").clone())
    }

    async fn assert_holds(&self, expected: Option<&str>) {
        assert_eq!(self.value(&self.key).await.as_deref(), expected);
    }

    async fn grant(&self, token: Token, ttl: Duration) {
        assert_eq!(self.a.lease(&self.key, token, ttl).await.expect("lease"), Claim::Granted);
    }

    async fn fill(&self, token: Token, value: &str) -> bool {
        self.a.fill(&self.key, token, present(value)).await.expect("fill")
    }

    /// Asks for a lease, and gives it back if it is granted.
    async fn probe(&self) -> Claim<String> {
        let claim = self.b.lease(&self.key, PROBE, HOUR).await.expect("lease");
        self.b.release(&self.key, PROBE).await.expect("release");
        claim
    }

    async fn clear(&self, prefix: &str) {
        let mut cursor = self.a.clear(prefix, None).await.expect("clear");
        while cursor.is_some() {
            cursor = self.a.clear(prefix, cursor).await.expect("clear");
        }
    }
}
