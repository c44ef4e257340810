//! A store's journal streams.

mod counters;
mod entries;

use std::sync::Arc;

use cocache_api::{
    Append, AppendLimits, Appended, Epoch, Flushed, JournalEntry, JournalStream, Position,
    ReadLimits, StreamId,
};

use crate::{
    Capability, StoreFixture,
    harness::{Patience, Store, unique_name},
};

spec! { $
    /// The cases for a store that gives a `journal`.
    JournalSpec<StoreFixture>, journal_spec, crate::journal::run, [
        entries::entries_come_back_in_order_with_their_versions,
        entries::streams_and_journals_are_apart,
        entries::racing_appends_all_get_positions_of_their_own,
        entries::only_what_is_acknowledged_is_trimmed,
        entries::another_epochs_id_reads_and_trims_nothing,
        entries::a_read_stops_at_its_limit_in_bytes,
        entries::a_full_stream_takes_no_more_and_drops_nothing,
        entries::entries_and_dead_letters_share_a_limit_in_bytes,
        entries::the_state_has_the_age_of_the_oldest_entry,
        entries::the_number_of_streams_cannot_change,
        entries::waiting_entries_keep_their_owner,
        entries::the_first_proposal_of_skips_holds,
        entries::a_lease_has_one_holder_until_it_is_released_or_expires,
        entries::a_skipped_entry_becomes_one_dead_letter,
        entries::a_dead_letter_is_replayed_or_discarded_once,
        counters::a_cold_counter_takes_no_increment,
        counters::racing_increments_each_get_a_total_of_their_own,
        counters::a_cold_counter_has_just_its_own_waiting_increments,
        counters::a_ticket_ends_once_its_counter_has_been_started,
        counters::totals_are_exact_where_floating_point_is_not,
        counters::overflow_changes_nothing,
        counters::a_dead_letter_and_its_replay_make_just_its_counter_cold,
        counters::a_reset_or_an_entry_that_was_not_there_makes_counters_cold,
    ]
}

type Stream = Arc<dyn JournalStream<String>>;

/// One stream, as two processes have it.
pub(crate) struct Rig {
    stream: Stream,
    peer: Stream,
    store: Store,
    name: String,
    patience: Patience,
}

fn open(store: &Store, id: StreamId) -> Stream {
    store.journal(id).expect("this spec is for a store that gives a `journal`")
}

pub(crate) fn run<F: StoreFixture>(_: &[Capability], case: impl AsyncFnOnce(&Rig)) {
    let patience = Patience(F::PATIENCE);
    let start = async {
        let (fixture, name) = (F::start().await, unique_name());
        let (store, other, id) =
            (fixture.store().await, fixture.store().await, StreamId::new(&name, 0, 2));
        (
            Rig { stream: open(&store, id.clone()), peer: open(&other, id), store, name, patience },
            fixture,
        )
    };
    patience.run(start, async |(rig, _)| case(rig).await);
}

fn update(text: &str) -> Append<String> {
    Append::new(Arc::new(text.to_owned()), 0)
}

async fn append(
    stream: &Stream,
    entries: impl IntoIterator<Item = Append<String>>,
) -> Vec<Appended> {
    stream
        .append(entries.into_iter().collect(), AppendLimits::new(u64::MAX, u64::MAX, 0))
        .await
        .expect("append")
}

const ALL: (usize, u64) = (usize::MAX, u64::MAX);

async fn epoch(stream: &Stream) -> Epoch {
    stream.state().await.expect("state").oldest_epoch.expect("the epoch of an entry")
}

async fn read(stream: &Stream, (count, bytes): (usize, u64)) -> Vec<JournalEntry<String>> {
    let Some(epoch) = stream.state().await.expect("state").oldest_epoch else { return Vec::new() };
    stream.read(epoch, ReadLimits::new(count, bytes)).await.expect("read")
}

/// Every entry, with its position.
async fn contents(stream: &Stream) -> (Vec<Position>, Vec<String>) {
    let entries = read(stream, ALL).await.into_iter();
    entries.map(|entry| (entry.position, String::clone(&entry.update.expect("an update")))).unzip()
}

/// The first entries as a flusher would acknowledge them: one for each of `are_dead`.
async fn flushed(stream: &Stream, are_dead: &[bool]) -> (Epoch, Vec<Flushed>) {
    let flushed = |(entry, is_dead): (&JournalEntry<String>, &bool)| {
        Flushed::new(entry, is_dead.then(|| "the reason".to_owned()))
    };
    (epoch(stream).await, read(stream, ALL).await.iter().zip(are_dead).map(flushed).collect())
}

async fn acknowledge(stream: &Stream, are_dead: &[bool]) {
    let (epoch, entries) = flushed(stream, are_dead).await;
    stream.acknowledge(epoch, entries).await.expect("acknowledge");
}
