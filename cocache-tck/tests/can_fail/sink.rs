//! A sink in memory, whole and with each slip that a sink can have.

use std::{collections::BTreeMap, sync::Arc};

use cocache_core::{Batch, BoxError, Position, Sink, SinkError};
use cocache_tck::{SinkFixture, SinkSpec};
use parking_lot::Mutex;
use tokio::task::yield_now;

const NONE: u8 = 0;
const SHARES_ONE_POSITION: u8 = 1;
const SKIPS_EMPTY_BATCHES: u8 = 2;
const TAKES_ANY_POSITION: u8 = 3;
const CHECKS_BEFORE_IT_LOCKS: u8 = 4;
const HAS_NO_TRANSACTION: u8 = 5;
const KEEPS_A_DRY_RUN: u8 = 6;
const READS_TWO_SNAPSHOTS: u8 = 7;

#[derive(Default)]
struct Tables {
    totals: BTreeMap<i64, i64>,
    positions: BTreeMap<String, Position>,
}

#[derive(Clone, Default)]
struct Database<const SLIP: u8>(Arc<Mutex<Tables>>);

impl<const SLIP: u8> Database<SLIP> {
    fn name(stream: &str) -> String {
        if SLIP == SHARES_ONE_POSITION { "" } else { stream }.to_owned()
    }

    fn reached(&self, stream: &str) -> Position {
        self.0.lock().positions.get(&Self::name(stream)).copied().unwrap_or_default()
    }

    fn add(&self, (key, amount): (i64, i64)) {
        *self.0.lock().totals.entry(key).or_default() += amount;
    }
}

impl<const SLIP: u8> Sink<i64, i64> for Database<SLIP> {
    async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
        Ok(Some(self.reached(stream)))
    }

    async fn write(&self, batch: Batch<i64, i64>) -> Result<(), SinkError> {
        if SLIP == SKIPS_EMPTY_BATCHES && batch.updates.is_empty() {
            return Ok(());
        }
        if SLIP != TAKES_ANY_POSITION && self.reached(&batch.stream) != batch.from {
            return Err(SinkError::moved());
        }
        if SLIP == CHECKS_BEFORE_IT_LOCKS {
            yield_now().await;
        }
        let refused = batch.updates.iter().position(|(key, _)| *key < 0);
        let applied = if SLIP == HAS_NO_TRANSACTION { refused } else { refused.map(|_| 0) };
        for row in &batch.updates[..applied.unwrap_or(batch.updates.len())] {
            self.add(*row);
            if SLIP == HAS_NO_TRANSACTION {
                yield_now().await;
            }
        }
        if refused.is_some() {
            return Err(SinkError::refused("a negative key"));
        }
        self.0.lock().positions.insert(Self::name(&batch.stream), batch.to);
        Ok(())
    }

    async fn dry_run(&self, rows: Vec<(i64, i64)>) -> Result<Vec<(usize, BoxError)>, BoxError> {
        rows.iter().filter(|_| SLIP == KEEPS_A_DRY_RUN).for_each(|row| self.add(*row));
        Ok((0..rows.len())
            .filter(|at| rows[*at].0 < 0)
            .map(|at| (at, "a negative key".into()))
            .collect())
    }
}

impl<const SLIP: u8> SinkFixture for Database<SLIP> {
    type Sink = Self;

    async fn start() -> Self {
        Self::default()
    }

    async fn sink(&self) -> Self {
        self.clone()
    }

    async fn stored(&self, key: i64) -> i64 {
        self.0.lock().totals.get(&key).copied().unwrap_or(0)
    }

    async fn total_and_position(&self, key: i64, stream: &str) -> (i64, Position) {
        let total = self.stored(key).await;
        if SLIP == READS_TWO_SNAPSHOTS {
            yield_now().await;
        }
        (total, self.reached(stream))
    }
}

cocache_tck::sink_spec!(without_a_slip, Database<NONE>, [DryRun, Totals]);

macro_rules! slips {
    ($($slip:ident => $case:ident: $message:literal,)+) => {$(
        #[test]
        #[should_panic = $message]
        fn $case() {
            SinkSpec::<Database<$slip>>::$case(&[]);
        }
    )+};
}

slips! {
    SHARES_ONE_POSITION => a_batch_writes_its_rows_and_moves_the_position_of_its_stream: "another stream has moved",
    SKIPS_EMPTY_BATCHES => a_batch_without_rows_moves_the_position: "left == right",
    TAKES_ANY_POSITION => a_batch_that_begins_elsewhere_changes_nothing: "taken twice",
    CHECKS_BEFORE_IT_LOCKS => of_racing_batches_just_one_is_written: "left == right",
    HAS_NO_TRANSACTION => a_refused_row_undoes_the_whole_batch: "left == right",
    HAS_NO_TRANSACTION => a_write_that_is_dropped_is_whole_or_absent: "left == right",
    KEEPS_A_DRY_RUN => a_dry_run_names_the_refused_rows_and_changes_nothing: "has changed a row",
    READS_TWO_SNAPSHOTS => a_total_and_its_position_are_from_one_moment: "the total is",
}
