//! Several instances on the store and the bus under test.

mod events;
mod fences;
mod leases;
mod model;

spec! { $
    /// The cases for several instances of one cache, with each race forced.
    MultipleInstanceSyncSpec<StoreFixture>, multiple_instance_sync_spec, crate::harness::run_fleet, [
        events::an_evict_reaches_the_other_instance,
        events::a_large_batch_from_the_store_has_each_row_and_sees_an_evict,
        events::a_set_reaches_the_other_instance_without_a_load,
        events::a_fresh_read_sees_a_peers_write_as_soon_as_that_has_returned,
        events::a_fresh_read_of_an_unchanged_key_is_a_local_hit if CatchUp,
        events::an_instance_ignores_its_own_events,
        events::closing_one_instance_does_not_cut_off_another,
        events::a_delayed_evict_removes_what_was_cached_meanwhile,
        events::an_event_lost_with_the_subscription_leaves_nothing_old if Deafen,
        events::an_instance_without_the_bus_serves_nothing_older_than_degraded_ttl if Deafen,
        events::clear_reaches_every_instance_and_no_other_cache if Clear,
        events::a_read_during_a_clear_is_not_kept if Clear,
        leases::a_slow_load_that_lands_after_a_peers_evict_is_kept_nowhere if Leases,
        leases::a_batch_keeps_all_but_the_key_that_a_peer_evicted if Leases,
        leases::a_stampede_on_four_instances_costs_one_load if Leases,
        leases::a_dead_holders_lease_is_adopted_and_filled if Leases,
        leases::an_adopted_lease_is_still_revoked_by_an_evict if Leases,
        leases::overlapping_batches_do_not_wait_each_other_out if Leases,
        leases::no_load_from_before_a_clear_fills_after_it if Clear,
        fences::two_write_throughs_that_cross_leave_the_later_commit if Fences,
        fences::a_write_through_does_not_undo_a_plain_evict,
        fences::a_writer_that_dies_after_its_commit_leaves_nothing_old if Fences,
        fences::a_fence_outlasts_the_writer_that_ends_first if Fences,
        fences::a_dropped_guard_leaves_its_fence_for_a_late_commit if Fences,
        fences::replica_lag_keeps_the_fence_up_after_the_write if Fences,
        fences::caching_resumes_when_a_dead_writers_fence_expires if Fences,
        fences::a_write_that_is_dropped_at_any_await_leaves_nothing_old,
        model::any_sequence_of_operations_leaves_every_instance_true,
    ]
}
