//! One cache on the store under test.

mod batches;
mod loads;
mod races;
mod reads;
mod writes;

spec! { $
    /// The cases for one `CoherentCache` on a store.
    CoherentCacheSpec<StoreFixture>, coherent_cache_spec, crate::harness::run_fleet, [
        reads::a_value_is_loaded_once_and_kept_in_both_tiers,
        reads::a_local_hit_sends_no_request,
        reads::reads_publish_nothing,
        reads::an_absent_row_is_cached_as_missing,
        reads::a_row_inserted_behind_the_cache_shows_after_missing_ttl,
        reads::a_value_expires_in_both_tiers,
        reads::the_expiry_is_the_entrys_own_in_every_tier,
        reads::without_a_source_a_miss_caches_nothing,
        reads::awkward_keys_and_values_round_trip,
        reads::an_undecodable_entry_is_a_miss_that_the_load_replaces if Corrupt,
        loads::concurrent_misses_share_one_load,
        loads::slow_loads_of_different_keys_run_side_by_side,
        loads::a_source_error_reaches_every_caller_and_is_not_cached,
        loads::a_load_from_the_source_outlives_its_callers,
        loads::waiters_take_over_from_a_cancelled_loader,
        loads::waiters_take_over_from_a_loader_that_panics,
        writes::read_write_read_gives_the_new_value,
        writes::set_replaces_the_value_without_a_load,
        writes::setting_an_expired_entry_evicts,
        writes::update_hands_back_the_writes_own_result,
        writes::a_read_during_a_write_is_not_kept,
        writes::write_through_caches_what_was_saved if Fences,
        writes::close_stops_local_copies_and_leaves_other_caches_working,
        races::a_read_between_the_local_and_the_shared_evict_leaves_nothing_old,
        races::a_shared_read_from_before_a_write_is_not_kept,
        races::an_own_write_is_not_hidden_by_an_older_load,
        races::without_leases_a_fill_that_an_evict_overtook_is_undone,
        races::without_leases_a_load_that_an_evict_overtook_is_not_stored,
        races::an_evict_finishes_after_its_caller_has_left,
        races::a_miss_is_answered_before_its_fill_and_copied_after_it if Leases,
        races::an_early_answer_ends_with_an_evict if Leases,
        races::close_waits_for_a_fill if Leases,
        batches::a_batch_loads_only_what_no_tier_has_in_one_call,
        batches::a_batch_takes_duplicates_absent_keys_and_nothing,
        batches::batches_and_single_reads_share_flights,
        batches::set_many_and_evict_many_change_every_key,
    ]
}
