//! The kit can fail: each deliberately broken part is rejected by a named case, which passes on the
//! same part without the fault.

mod bus;
mod catalog;
mod digests;
mod intents;
mod journal;
mod local;
mod markers;
mod records;
mod sink;
mod store;

use std::{cell::Cell, panic::catch_unwind, sync::Arc, time::Duration};

use cocache_api::{CacheEvictedEventBus, ClientSideCache, DistributedCache};
use cocache_tck::{
    BusFixture, Capability, ClientSideCacheSpec, CoherentCacheSpec, DerivedSpec,
    DistributedCacheSpec, EventBusSpec, JournalSpec, LocalFixture, MultipleInstanceSyncSpec,
    RecordSpec, StoreFixture,
};

use self::{bus::BrokenBus, local::BrokenLocal, store::BrokenStore};

thread_local! {
    /// A case starts its fixture on the thread that calls it.
    static FAULT: Cell<Option<Fault>> = const { Cell::new(None) };
}

/// Declares the faults, each with the case that has to reject it.
macro_rules! rejections {
    ($($test:ident: $fault:ident => $Spec:ident::$case:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        enum Fault {
            $($fault,)+
        }

        $(#[test]
        fn $test() {
            let case = || $Spec::<Broken>::$case(&[Capability::Leases, Capability::Fences, Capability::Clear]);
            case();
            FAULT.set(Some(Fault::$fault));
            assert!(catch_unwind(case).is_err(), "the case passed a broken part");
        })+
    };
}

rejections! {
    evict_does_nothing: EvictDoesNothing => DistributedCacheSpec::evict_removes_only_its_key,
    ttl_is_ignored: TtlIgnored => DistributedCacheSpec::entries_expire,
    expire_does_nothing: ExpireDoesNothing => DistributedCacheSpec::expire_ends_an_entry_that_had_no_expiry,
    expire_prolongs_a_fence: ExpireProlongsFence => DistributedCacheSpec::expire_does_not_prolong_a_fence,
    announcements_expire_at_once: AnnouncementsExpireAtOnce => DistributedCacheSpec::an_announcement_is_listed_until_it_expires,
    intents_lapse_at_once: IntentsLapseAtOnce => DistributedCacheSpec::an_intent_lapses_under_its_own_name_unless_it_is_renewed,
    intents_are_never_removed: IntentsStay => DistributedCacheSpec::a_lapsed_intent_stays_until_it_is_removed,
    expired_set_keeps_the_old_value: ExpiredSetSkipped => DistributedCacheSpec::storing_an_expired_entry_evicts,
    missing_is_read_as_a_miss: MissingIsMiss => DistributedCacheSpec::a_missing_entry_is_not_a_miss,
    nil_is_read_as_missing: NilIsMissing => DistributedCacheSpec::no_value_is_taken_for_missing,
    keys_ignore_case: KeysIgnoreCase => DistributedCacheSpec::keys_are_compared_exactly,
    a_capability_is_not_reported: HidesCapabilities => DistributedCacheSpec::the_claims_are_what_the_store_reports,
    batch_answers_are_out_of_order: BatchReversed => DistributedCacheSpec::get_many_answers_each_key_in_order,
    fill_ignores_the_lease: FillIgnoresLease => MultipleInstanceSyncSpec::a_slow_load_that_lands_after_a_peers_evict_is_kept_nowhere,
    every_lease_is_granted: LeaseAlwaysGranted => DistributedCacheSpec::only_one_of_many_racing_leases_is_granted,
    leases_never_expire: LeaseNeverExpires => DistributedCacheSpec::a_lease_expires,
    release_ignores_the_token: ReleaseIgnoresToken => DistributedCacheSpec::any_sequence_of_operations_matches_the_model,
    release_does_nothing: ReleaseDoesNothing => CoherentCacheSpec::a_source_error_reaches_every_caller_and_is_not_cached,
    a_fence_is_only_an_eviction: FenceOnlyEvicts => MultipleInstanceSyncSpec::a_writer_that_dies_after_its_commit_leaves_nothing_old,
    a_fence_keeps_only_its_last_writer: FenceForgetsWriters => MultipleInstanceSyncSpec::a_fence_outlasts_the_writer_that_ends_first,
    evict_removes_a_fence: EvictRemovesFence => DistributedCacheSpec::evict_leaves_a_fence_contended,
    a_contended_writer_stores: UnfenceAlwaysStores => MultipleInstanceSyncSpec::two_write_throughs_that_cross_leave_the_later_commit,
    fences_never_expire: FenceNeverExpires => DistributedCacheSpec::a_fence_expires_with_its_dead_writer,
    hold_ends_the_fence: HoldEndsFence => MultipleInstanceSyncSpec::replica_lag_keeps_the_fence_up_after_the_write,
    a_prefix_is_a_pattern: PrefixIsPattern => DistributedCacheSpec::a_prefix_is_text_and_not_a_pattern,
    clear_stops_after_one_step: ClearStopsEarly => DistributedCacheSpec::clear_removes_every_key_under_the_prefix,
    an_event_is_only_claimed: OnlyClaimsToPublish => MultipleInstanceSyncSpec::an_evict_reaches_the_other_instance,
    markers_share_one_name: MarkersIgnoreNames => DistributedCacheSpec::a_marker_is_seen_by_another_client_under_its_own_name,
    a_marker_goes_to_any_server: MarkersIgnoreRunId => DistributedCacheSpec::a_marker_reaches_no_other_server,
    clear_removes_markers: ClearRemovesMarkers => DistributedCacheSpec::a_marker_outlasts_a_clear,
    a_late_fill_is_stored: LateFillIgnoresLease => CoherentCacheSpec::an_early_answer_ends_with_an_evict,
    a_record_loses_its_tags: RecordDropsTags => RecordSpec::a_tagged_entry_is_a_hit_in_both_tiers,
    a_record_ignores_its_grace: GraceIgnored => RecordSpec::a_record_outlasts_its_entry_by_its_grace,
    versions_are_not_compared: VersionIgnored => RecordSpec::no_version_reads_anothers_value,
    a_lease_ignores_what_was_seen: SeenIgnored => RecordSpec::a_lease_is_granted_only_over_what_was_seen,
    a_records_fill_ignores_the_lease: RecordFillIgnoresLease => RecordSpec::every_other_write_takes_a_records_lease_along,
    a_refresh_needs_no_lease: RefreshIgnoresLease => RecordSpec::a_refresh_never_overwrites_a_later_write,
    an_expired_record_matches_any_token: GraceIgnoresTags => RecordSpec::whatever_removes_an_entry_ends_its_grace_even_during_the_load,
    a_token_comes_back: TokenIsConstant => RecordSpec::a_load_that_a_tags_eviction_overtakes_is_never_served,
    a_fenced_tag_gets_a_token: TokenIgnoresFence => RecordSpec::a_writer_that_dies_behind_a_tags_fence_leaves_nothing_old,
    a_token_never_expires: TokenNeverExpires => RecordSpec::a_token_grows_older_is_extended_and_expires,
    all_values_have_one_digest: DigestIsConstant => DerivedSpec::a_write_of_a_row_reaches_its_page_on_every_instance,
    an_empty_key_has_a_digest: NothingHasADigest => DerivedSpec::a_records_digest_is_its_id_and_a_lease_or_a_fence_has_none,
    a_digest_lacks_its_expiry: DigestNeverExpires => DerivedSpec::a_digest_comes_with_its_entrys_expiry,
    a_record_loses_its_dependencies: RecordDropsDependencies => DerivedSpec::a_page_inherits_the_inputs_and_tags_of_what_it_reads,
    a_plain_lease_replaces_a_derived_record: LeaseReplacesDerived => DerivedSpec::a_plain_lease_leaves_a_record_with_dependencies,
    a_read_trims: ReadTrims => JournalSpec::only_what_is_acknowledged_is_trimmed,
    a_stream_has_no_limit: StreamUnbounded => JournalSpec::a_full_stream_takes_no_more_and_drops_nothing,
    a_streams_lease_goes_to_all: StreamLeaseShared => JournalSpec::a_lease_has_one_holder_until_it_is_released_or_expires,
    a_skipped_entry_is_dropped: SkipDrops => JournalSpec::a_skipped_entry_becomes_one_dead_letter,
    a_stream_has_no_limit_in_bytes: StreamIgnoresBytes => JournalSpec::entries_and_dead_letters_share_a_limit_in_bytes,
    a_trim_ignores_the_epoch: TrimIgnoresEpoch => JournalSpec::another_epochs_id_reads_and_trims_nothing,
    the_last_proposal_of_skips_wins: LastProposalWins => JournalSpec::the_first_proposal_of_skips_holds,
    a_start_ignores_its_ticket: StartIgnoresTicket => JournalSpec::a_ticket_ends_once_its_counter_has_been_started,
    some_increments_are_missed: IncrementsStopEarly => JournalSpec::a_cold_counter_has_just_its_own_waiting_increments,
    no_reset_on_register: NoResetOnRegister => EventBusSpec::every_register_resets_before_it_returns,
    no_reset_after_reconnect: NoResetAfterReconnect => MultipleInstanceSyncSpec::an_event_lost_with_the_subscription_leaves_nothing_old,
    a_loss_is_not_reported: SilentLoss => EventBusSpec::a_lost_subscription_is_reported_and_then_reset,
    a_ping_overtakes_events: PingOvertakesEvents => EventBusSpec::catching_up_delivers_every_earlier_event,
    a_fresh_read_gets_no_events: PingIsNotSent => MultipleInstanceSyncSpec::a_fresh_read_sees_a_peers_write_as_soon_as_that_has_returned,
    the_bus_cannot_ping: CannotPing => MultipleInstanceSyncSpec::a_fresh_read_of_an_unchanged_key_is_a_local_hit,
    a_deaf_bus_catches_up: CatchesUpWhileDeaf => EventBusSpec::nobody_catches_up_without_a_subscription,
    split_at_the_first_separator: SplitsAtFirst => EventBusSpec::any_key_arrives_unchanged,
    events_go_to_every_name: IgnoresNames => EventBusSpec::events_go_only_to_their_own_name,
    unregister_drops_the_whole_name: UnregistersName => EventBusSpec::unregister_silences_one_subscriber_and_not_its_namesake,
    a_subscriber_is_kept_alive: KeepsSubscriber => EventBusSpec::a_dropped_subscriber_is_not_kept_alive,
    a_clear_is_not_announced: DropsClears => MultipleInstanceSyncSpec::clear_reaches_every_instance_and_no_other_cache,
    a_local_tier_is_unbounded: Unbounded => ClientSideCacheSpec::the_size_stays_bounded,
    a_local_set_does_not_replace: SetKeepsOld => ClientSideCacheSpec::a_copy_comes_back_as_it_was_set,
    a_local_clear_does_nothing: ClearDoesNothing => ClientSideCacheSpec::clear_removes_even_what_was_just_set,
    evictions_use_up_local_capacity: LosesCapacity => ClientSideCacheSpec::the_capacity_survives_churn,
}

/// Short, because a rejection often has to wait it out.
const PATIENCE: Duration = Duration::from_secs(4);

struct Broken {
    store: Arc<BrokenStore>,
    bus: Arc<BrokenBus>,
}

impl StoreFixture for Broken {
    const PATIENCE: Duration = PATIENCE;

    async fn start() -> Self {
        let bus = Arc::new(BrokenBus::new(FAULT.get()));
        Self { store: Arc::new(BrokenStore::new(Arc::clone(&bus), FAULT.get())), bus }
    }

    async fn store(&self) -> Arc<dyn DistributedCache<String>> {
        self.store.clone()
    }

    async fn bus(&self) -> Option<Arc<dyn CacheEvictedEventBus>> {
        Some(self.bus.clone())
    }

    async fn set_deaf(&self, deaf: bool) {
        self.bus.set_deaf(deaf);
    }
}

impl BusFixture for Broken {
    const PATIENCE: Duration = PATIENCE;

    async fn start() -> Self {
        <Self as StoreFixture>::start().await
    }

    async fn bus(&self) -> Arc<dyn CacheEvictedEventBus> {
        self.bus.clone()
    }

    async fn set_deaf(&self, deaf: bool) {
        self.bus.set_deaf(deaf);
    }
}

impl LocalFixture for Broken {
    fn local(max_size: usize) -> Box<dyn ClientSideCache<String>> {
        Box::new(BrokenLocal::new(max_size, FAULT.get()))
    }
}
