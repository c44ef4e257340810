//! A store's journal streams.

mod counters;
mod entries;

use std::sync::Arc;

use cocache_api::{Append, AppendLimits, Appended, JournalStream, Position, StreamId};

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
        entries::a_full_stream_takes_no_more_and_drops_nothing,
        entries::the_state_has_the_age_of_the_oldest_entry,
        entries::the_number_of_streams_cannot_change,
        entries::a_lease_has_one_holder_until_it_is_released_or_expires,
        entries::a_skipped_entry_becomes_one_dead_letter,
        entries::a_dead_letter_is_replayed_or_discarded_once,
        counters::a_cold_counter_takes_no_increment,
        counters::racing_increments_each_get_a_total_of_their_own,
        counters::a_start_adds_just_the_later_increments_of_its_key,
        counters::a_start_is_refused_once_its_entries_are_trimmed,
        counters::totals_are_exact_where_floating_point_is_not,
        counters::overflow_changes_nothing,
        counters::dead_letters_and_replays_make_counters_cold,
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
        .append(entries.into_iter().collect(), AppendLimits::new(u64::MAX, 0))
        .await
        .expect("append")
}

/// Every entry, with its position.
async fn contents(stream: &Stream) -> (Vec<Position>, Vec<String>) {
    let entries = stream.read(Position::START, usize::MAX).await.expect("read").into_iter();
    entries.map(|entry| (entry.position, String::clone(&entry.update.expect("an update")))).unzip()
}

async fn acknowledge(stream: &Stream, position: Position) {
    stream.acknowledge(position, "the reason".to_owned()).await.expect("acknowledge");
}
