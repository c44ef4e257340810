//! A store's records and tokens, and the features that stand on them.

mod grace;
mod store;
mod tags;
mod tokens;
mod versions;

spec! { $
    /// The cases for a store that has `records` and `tokens`, and for caches with tags, grace,
    /// refresh or a schema version on it. The store has to have fences, and the bus has to carry the empty name.
    RecordSpec<StoreFixture>, record_spec, crate::harness::run_fleet, [
        store::a_record_comes_back_with_its_metadata,
        store::a_record_is_a_miss_that_a_plain_lease_replaces,
        store::another_version_is_unreadable,
        store::a_record_outlasts_its_entry_by_its_grace,
        store::a_lease_is_granted_only_over_what_was_seen,
        store::a_record_carries_one_lease_and_outlasts_its_release,
        store::every_other_write_takes_a_records_lease_along,
        store::a_record_respects_fences,
        tokens::a_token_stays_until_it_is_evicted_and_never_comes_back,
        tokens::a_fenced_tag_has_no_token,
        tokens::a_token_grows_older_is_extended_and_expires,
        tags::a_tag_reaches_every_instance_and_cache_and_no_other_entry,
        tags::a_tagged_entry_is_a_hit_in_both_tiers,
        tags::missing_and_batches_carry_their_tags,
        tags::a_load_that_a_tags_eviction_overtakes_is_never_served,
        tags::a_tag_from_the_value_counts_only_from_the_second_load,
        tags::a_reader_takes_no_load_from_before_its_own_eviction,
        tags::a_writer_that_dies_behind_a_tags_fence_leaves_nothing_old,
        tags::an_entry_that_lacks_a_declared_tag_is_a_miss,
        tags::a_token_that_the_store_has_lost_costs_one_load,
        tags::a_stampede_after_a_tags_eviction_costs_one_load,
        tags::a_write_stores_only_with_tokens_from_before_it,
        tags::any_text_is_a_tag_of_its_own,
        tags::a_tags_event_lost_with_the_subscription_leaves_nothing_old if Deafen,
        tags::clearing_a_kind_leaves_the_other_kinds if Clear,
        grace::an_expired_entry_stands_in_for_a_failed_load_on_any_instance,
        grace::whatever_removes_an_entry_ends_its_grace_even_during_the_load if Clear,
        grace::an_eviction_ends_the_backoff,
        grace::an_expired_entry_stands_in_for_a_slow_load_which_goes_on,
        grace::a_refresh_is_one_load_for_the_fleet_and_keeps_nobody_waiting,
        grace::a_refresh_never_overwrites_a_later_write,
        versions::no_version_reads_anothers_value,
        versions::an_eviction_by_any_version_reaches_all,
        versions::garbage_is_a_miss_that_heals if Corrupt,
    ]
}
