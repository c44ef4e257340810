use cocache_core::{ErrorKind, Journal};
use tokio::time::sleep;

use crate::{Fleet, secs};

#[tokio::test(start_paused = true)]
async fn a_refused_update_is_set_aside_listed_replayed_or_dropped_and_blocks_no_other() {
    let fleet = Fleet::new();
    let journal = fleet.journal().await;
    fleet.table.state().refused_key = Some(7);
    for update in 0..1000 {
        journal.put(&(update % 400), update.into()).await.unwrap();
    }
    journal.flush().await.unwrap();
    assert_eq!(fleet.table.state().totals.values().sum::<i64>(), 499_500 - 7 - 407 - 807);
    assert_eq!(journal.stats().dead_letters, 3);

    let mut letters = journal.dead_letters(None, 2).await.unwrap();
    letters.extend(journal.dead_letters(letters.last(), 2).await.unwrap());
    let listed: Vec<_> =
        letters.iter().map(|letter| (*letter.update().unwrap(), letter.reason())).collect();
    assert_eq!(listed, [7, 407, 807].map(|amount| ((7, amount), "that key is refused")));

    fleet.table.state().refused_key = None;
    for is_first in [true, false] {
        assert_eq!(journal.replay(&letters[0]).await.unwrap(), is_first);
        assert_eq!(journal.discard(&letters[1]).await.unwrap(), is_first);
    }
    journal.flush().await.unwrap();
    assert_eq!((fleet.table.of(7), journal.stats().dead_letters), (7, 1));
}

#[tokio::test(start_paused = true)]
async fn under_latest_a_replay_has_to_be_forced() {
    let fleet = Fleet::new();
    let journal = fleet.start(Journal::latest(&fleet.cache().await)).await;
    fleet.table.state().refused_key = Some(7);
    journal.put(&7, 1).await.unwrap();
    journal.flush().await.unwrap();
    let letter = &journal.dead_letters(None, 9).await.unwrap()[0];
    assert_eq!(journal.replay(letter).await.unwrap_err().kind(), ErrorKind::Config);
    assert!(journal.force_replay(letter).await.unwrap());
}

/// A dead letter that was recorded before the sink had moved past it would count twice here.
#[tokio::test(start_paused = true)]
async fn an_update_is_no_dead_letter_if_an_earlier_flusher_commits_it_after_all() {
    let fleet = Fleet::new();
    let first =
        fleet.builder().await.start(&fleet.updates, fleet.slow(secs(70), secs(0))).await.unwrap();
    first.put(&7, 1).await.unwrap();
    sleep(secs(2)).await;
    drop(first);
    // The successor's third refusal comes at 65 s, that commit at 71 s, and the batch that skips at 81 s.
    fleet.table.state().refused_key = Some(7);
    let successor =
        fleet.builder().await.start(&fleet.updates, fleet.slow(secs(16), secs(0))).await.unwrap();
    sleep(secs(66)).await;
    fleet.table.state().refused_key = None;
    sleep(secs(60)).await;
    assert_eq!(
        (fleet.table.of(7), successor.stats().dead_letters, successor.stats().length),
        (1, 0, 0)
    );
    assert!(
        successor.stats().last_error.unwrap().to_string().contains("not where the batch begins")
    );
}

#[tokio::test(start_paused = true)]
async fn a_flusher_that_dies_after_skipping_an_update_loses_no_dead_letter() {
    let fleet = Fleet::new();
    fleet.table.state().refused_key = Some(7);
    let first =
        fleet.builder().await.start(&fleet.updates, fleet.slow(secs(0), secs(5))).await.unwrap();
    first.put(&7, 1).await.unwrap();
    while fleet.table.state().batch_sizes.is_empty() {
        sleep(secs(1)).await;
    }
    drop(first);
    let successor = fleet.journal().await;
    successor.flush().await.unwrap();
    assert_eq!(successor.dead_letters(None, 9).await.unwrap()[0].update(), Some(&(7, 1)));
}
