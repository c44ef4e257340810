//! A store's digests, and the values that are made from other cached values on it.

mod pages;
mod store;

spec! { $
    /// The cases for a store that has `digests`, and for caches whose loads read other caches on it. The store has
    /// to pass [`RecordSpec`](crate::RecordSpec) too.
    DerivedSpec<StoreFixture>, derived_spec, crate::harness::run_fleet, [
        store::an_entry_has_one_digest_however_it_is_asked_for_and_no_other_value_has_it,
        store::a_records_digest_is_its_id_and_a_lease_or_a_fence_has_none,
        store::a_digest_comes_with_its_entrys_expiry,
        store::a_record_comes_back_with_its_dependencies,
        store::a_plain_lease_leaves_a_record_with_dependencies,
        pages::a_page_is_a_hit_in_both_tiers,
        pages::a_write_of_a_row_reaches_its_page_on_every_instance,
        pages::a_row_that_any_client_removes_ends_its_stored_page,
        pages::missing_is_an_input,
        pages::a_page_that_a_write_of_its_row_overtakes_is_never_served,
        pages::a_writer_that_dies_behind_a_rows_fence_leaves_no_old_page,
        pages::a_page_inherits_the_inputs_and_tags_of_what_it_reads,
        pages::a_fresh_read_of_a_page_sees_a_peers_write_of_its_row if CatchUp,
        pages::a_watcher_sees_the_last_change_through_a_lost_subscription if Deafen,
    ]
}
