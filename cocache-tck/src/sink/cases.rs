use std::{cell::Cell, pin::pin};

use cocache_api::Position;
use cocache_core::{Batch, Sink, SinkError};
use futures_util::future::{join, join_all, poll_immediate};

use crate::SinkFixture;

/// As long as a name gets with a short journal's name, and with signs that need quoting.
const STREAM: &str = "it's \"views\":1023@5f0c2a9be41d7783";
const OTHER_STREAM: &str = "it's \"views\":1023";

/// Both numbers are as large as real ones, and both can change. The position after `step` batches.
fn after(step: u64) -> Position {
    if step == 0 {
        Position::START
    } else {
        Position::new(1_766_000_000_000_000 + step, 3_532_000_000_000_000 + 2 * step)
    }
}

async fn write(
    sink: &impl Sink<i64, i64>,
    (from, to): (u64, u64),
    rows: &[(i64, i64)],
) -> Result<(), SinkError> {
    sink.write(Batch::new(STREAM, after(from), after(to), rows.to_vec())).await
}

async fn position(sink: &impl Sink<i64, i64>, stream: &str) -> Position {
    sink.position(stream).await.expect("position").expect("the sink has to store its positions")
}

pub(super) async fn a_batch_writes_its_rows_and_moves_the_position_of_its_stream<F: SinkFixture>(
    f: &F,
) {
    let (sink, peer) = (f.sink().await, f.sink().await);
    assert_eq!(position(&sink, STREAM).await, Position::START);
    write(&sink, (0, 1), &[(1, 10), (2, i64::MAX)]).await.expect("write");
    write(&peer, (1, 2), &[(1, -3)]).await.expect("write");
    assert_eq!((f.stored(1).await, f.stored(2).await), (7, i64::MAX));
    assert_eq!(position(&sink, STREAM).await, after(2));
    assert_eq!(position(&sink, OTHER_STREAM).await, Position::START, "another stream has moved");
}

pub(super) async fn a_batch_without_rows_moves_the_position<F: SinkFixture>(f: &F) {
    let sink = f.sink().await;
    write(&sink, (0, 1), &[]).await.expect("write");
    assert_eq!(position(&sink, STREAM).await, after(1));
}

pub(super) async fn a_batch_that_begins_elsewhere_changes_nothing<F: SinkFixture>(f: &F) {
    let sink = f.sink().await;
    write(&sink, (0, 2), &[(1, 1)]).await.expect("write");
    for stretch in [(0, 2), (1, 3), (3, 4)] {
        let error = write(&sink, stretch, &[(1, 10)])
            .await
            .expect_err("a batch was taken twice, or out of turn");
        assert!(error.is_moved(), "it has to be `SinkError::moved()`, and is: {error}");
    }
    assert_eq!((f.stored(1).await, position(&sink, STREAM).await), (1, after(2)));
}

pub(super) async fn of_racing_batches_just_one_is_written<F: SinkFixture>(f: &F) {
    let sinks = [f.sink().await, f.sink().await, f.sink().await];
    for step in 0..20 {
        let outcomes =
            join_all(sinks.iter().map(|sink| write(sink, (step, step + 1), &[(1, 1)]))).await;
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1, "{outcomes:?}");
    }
    assert_eq!(f.stored(1).await, 20);
}

pub(super) async fn a_refused_row_undoes_the_whole_batch<F: SinkFixture>(f: &F) {
    let sink = f.sink().await;
    let error = write(&sink, (0, 1), &[(1, 1), (-1, 1), (2, 1)])
        .await
        .expect_err("a negative key was taken");
    assert!(
        error.is_refused(),
        "it has to be `SinkError::refused`, or the stream stops for good: {error}"
    );
    assert_eq!(
        (f.stored(1).await, f.stored(2).await, position(&sink, STREAM).await),
        (0, 0, after(0))
    );
    write(&sink, (0, 1), &[(1, 1)]).await.expect("a write after a refusal");
}

/// The journal drops a write that takes too long, and may then use the sink again at once.
pub(super) async fn a_write_that_is_dropped_is_whole_or_absent<F: SinkFixture>(f: &F) {
    let sink = f.sink().await;
    for step in 0..20 {
        {
            let mut dropped = pin!(write(&sink, (step, step + 1), &[(1, 1), (2, 1)]));
            for _ in 0..step {
                if poll_immediate(&mut dropped).await.is_some() {
                    break;
                }
                f.stored(3).await;
            }
        }
        let again = write(&sink, (step, step + 1), &[(1, 1), (2, 1)]).await;
        assert!(again.as_ref().err().is_none_or(SinkError::is_moved), "{again:?}");
    }
    assert_eq!((f.stored(1).await, f.stored(2).await), (20, 20));
}

pub(super) async fn a_dry_run_names_the_refused_rows_and_changes_nothing<F: SinkFixture>(f: &F) {
    let (sink, is_refused) = (f.sink().await, |index: &usize| index % 7 == 3);
    let rows = (0..100).map(|index| (if is_refused(&index) { -1 } else { 1 }, 1)).collect();
    let refusals = sink.dry_run(rows).await.expect("dry_run");
    let indexes: Vec<_> = refusals.iter().map(|(index, _)| *index).collect();
    assert_eq!(indexes, (0..100).filter(is_refused).collect::<Vec<_>>());
    write(&sink, (0, 1), &[(2, 1)]).await.expect("a write after a dry run");
    assert_eq!(f.stored(1).await, 0, "a dry run has changed a row");
}

pub(super) async fn a_total_and_its_position_are_from_one_moment<F: SinkFixture>(f: &F) {
    let (sink, is_done) = (f.sink().await, Cell::new(false));
    assert_eq!(f.total_and_position(1, STREAM).await, (0, Position::START));
    let writes = async {
        for step in 0..100 {
            write(&sink, (step, step + 1), &[(1, 1)]).await.expect("write");
            tokio::task::yield_now().await;
        }
        is_done.set(true);
    };
    let reads = async {
        while !is_done.get() {
            let (total, position) = f.total_and_position(1, STREAM).await;
            assert_eq!(position, after(total.unsigned_abs()), "the total is {total}");
            tokio::task::yield_now().await;
        }
    };
    join(writes, reads).await;
}
