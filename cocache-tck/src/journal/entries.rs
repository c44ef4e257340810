use std::time::Duration;

use cocache_api::{
    AppendLimits, Appended, Epoch, ErrorKind, Position, ReadLimits, Replayed, StreamId, Token,
};
use futures_util::future::join_all;

use super::{ALL, Rig, acknowledge, append, contents, flushed, open, read, update};
use crate::harness::{AWKWARD, BRIEF, HOUR};

pub(super) async fn entries_come_back_in_order_with_their_versions(r: &Rig) {
    let texts: Vec<_> = AWKWARD.iter().chain(&["_nil_"]).cycle().take(1200).copied().collect();
    append(&r.stream, texts.iter().map(|text| update(text))).await;
    let mut newer = update("newer");
    newer.version = 7;
    assert!(matches!(append(&r.stream, [newer]).await[..], [Appended::Stored]));

    let (positions, found) = contents(&r.peer).await;
    assert_eq!(found[..1200], texts);
    assert!(
        positions.is_sorted_by(|a, b| a.skipping() < *b)
            && positions.iter().all(|at| at.skipped().is_none())
    );
    let versions: Vec<_> = read(&r.peer, ALL).await.iter().map(|entry| entry.version).collect();
    assert_eq!(versions[1199..], [0, 7]);
    assert_eq!(read(&r.peer, (600, u64::MAX)).await.len(), 600);
}

pub(super) async fn streams_and_journals_are_apart(r: &Rig) {
    append(&r.stream, [update("own")]).await;
    for id in [StreamId::new(&r.name, 1, 2), StreamId::new(format!("{}:0", r.name), 0, 2)] {
        assert_eq!(contents(&open(&r.store, id)).await.1, [""; 0]);
    }
}

pub(super) async fn racing_appends_all_get_positions_of_their_own(r: &Rig) {
    join_all((0..100).map(|n| append([&r.stream, &r.peer][n % 2], [update(&n.to_string())]))).await;
    let mut found: Vec<usize> =
        contents(&r.stream).await.1.iter().map(|n| n.parse().expect("a number")).collect();
    found.sort_unstable();
    assert_eq!(found, (0..100).collect::<Vec<_>>());
}

pub(super) async fn only_what_is_acknowledged_is_trimmed(r: &Rig) {
    append(&r.stream, ["a", "b", "c"].map(update)).await;
    let positions = contents(&r.stream).await.0;
    let (epoch, entries) = flushed(&r.peer, &[false; 2]).await;
    for count in [2, 1, 0] {
        r.peer.acknowledge(epoch, entries[..count].to_vec()).await.expect("acknowledge");
        assert_eq!(contents(&r.stream).await.1, ["c"]);
        assert_eq!(r.stream.state().await.expect("state").acknowledged, positions[1]);
    }
    acknowledge(&r.peer, &[false]).await;
    append(&r.stream, [update("d")]).await;
    assert!(contents(&r.stream).await.0[0] > positions[2], "a position has come back");
    assert_eq!(r.stream.state().await.expect("state").dead_letters, 0);
}

pub(super) async fn another_epochs_id_reads_and_trims_nothing(r: &Rig) {
    append(&r.stream, [update("a")]).await;
    let (own, entries) = flushed(&r.peer, &[false]).await;
    let id = own.id.expect("a new epoch has an id");
    for other in [Some(id ^ 1), None].map(|id| Epoch { id, ..own }) {
        assert!(r.peer.read(other, ReadLimits::new(9, 999)).await.expect("read").is_empty());
        r.peer.acknowledge(other, entries.clone()).await.expect("acknowledge");
    }
    assert_eq!(contents(&r.stream).await.1, ["a"]);
    let neighbour = open(&r.store, StreamId::new(&r.name, 1, 2));
    append(&neighbour, [update("b")]).await;
    assert_ne!(super::epoch(&neighbour).await.id, own.id, "an id has to be random");
}

pub(super) async fn a_read_stops_at_its_limit_in_bytes(r: &Rig) {
    append(&r.stream, (0..100).map(|_| update(&"x".repeat(1000)))).await;
    let bytes = r.peer.state().await.expect("state").bytes;
    assert_eq!(read(&r.peer, (100, 1)).await.len(), 1);
    assert_eq!(read(&r.peer, (100, bytes / 2)).await.len(), 50);
}

pub(super) async fn entries_and_dead_letters_share_a_limit_in_bytes(r: &Rig) {
    append(&r.stream, ["a", "b"].map(update)).await;
    let limits = AppendLimits::new(u64::MAX, r.peer.state().await.expect("state").bytes, 0);
    let is_full = async || {
        let answers = r.stream.append(vec![update("c")], limits).await.expect("append");
        matches!(answers[..], [Appended::Full])
    };
    assert!(is_full().await);
    let first = contents(&r.peer).await.0[0];
    acknowledge(&r.peer, &[true]).await;
    assert!(is_full().await && r.peer.state().await.expect("state").dead_bytes > 0);
    assert!(r.peer.discard(first).await.expect("discard"));
    assert_eq!([is_full().await, is_full().await], [false, true]);
    acknowledge(&r.peer, &[false]).await;
    assert!(!is_full().await);
}

pub(super) async fn a_full_stream_takes_no_more_and_drops_nothing(r: &Rig) {
    let offer = async |texts: &[&str]| {
        let entries = texts.iter().map(|text| update(text)).collect();
        let answers =
            r.stream.append(entries, AppendLimits::new(2, u64::MAX, 0)).await.expect("append");
        answers.iter().map(|answer| matches!(answer, Appended::Full)).collect::<Vec<_>>()
    };
    assert_eq!(offer(&["a", "b", "c"]).await, [false, false, true]);
    acknowledge(&r.peer, &[false]).await;
    assert_eq!(offer(&["d", "e"]).await, [false, true]);
    assert_eq!(contents(&r.peer).await.1, ["b", "d"]);
}

pub(super) async fn the_state_has_the_age_of_the_oldest_entry(r: &Rig) {
    let state = async || r.peer.state().await.expect("state");
    assert_eq!((state().await.length, state().await.oldest), (0, None));
    append(&r.stream, [update("old")]).await;
    r.patience
        .until("it grows older", async || state().await.oldest.expect("an entry").1 > BRIEF)
        .await;
    append(&r.stream, [update("new")]).await;
    let (positions, now) = (contents(&r.peer).await.0, state().await);
    let (oldest, age) = now.oldest.expect("an entry");
    assert_eq!((now.length, oldest, now.newest >= positions[1]), (2, positions[0], true));
    assert!((BRIEF..HOUR).contains(&age), "{age:?}");
}

pub(super) async fn the_number_of_streams_cannot_change(r: &Rig) {
    r.stream.claim().await.expect("claim");
    let other = open(&r.store, StreamId::new(&r.name, 0, 3));
    assert_eq!(other.claim().await.expect_err("another count").kind(), ErrorKind::Config);
    assert!(other.counter("k".into(), HOUR).await.is_err());
    append(&r.stream, [update("a")]).await;
    assert_eq!(other.state().await.expect_err("another count").kind(), ErrorKind::Config);
    let refusal = other
        .append(vec![update("b")], AppendLimits::new(9, 999, 0))
        .await
        .expect_err("another count");
    assert_eq!(
        (refusal.cause().kind(), refusal.may_have_been_applied()),
        (ErrorKind::Config, false)
    );
    assert_eq!(contents(&r.peer).await.1, ["a"]);
}

pub(super) async fn waiting_entries_keep_their_owner(r: &Rig) {
    let [views, likes] =
        ["views", "likes"].map(|it| open(&r.store, StreamId::new(&r.name, 0, 2).owned_by(it)));
    append(&views, [update("a")]).await;
    assert_eq!(likes.state().await.expect_err("another owner").kind(), ErrorKind::Config);
    assert!(likes.append(vec![update("b")], AppendLimits::new(9, 999, 0)).await.is_err());
    acknowledge(&r.peer, &[false]).await;
    append(&likes, [update("c")]).await;
    assert_eq!((contents(&likes).await.1, views.state().await.is_ok()), (vec!["c".into()], false));
}

pub(super) async fn the_first_proposal_of_skips_holds(r: &Rig) {
    append(&r.stream, ["a", "b", "c", "d"].map(update)).await;
    let at = contents(&r.stream).await.0;
    let agree = async |last: Position, skips: &[Position]| {
        r.peer.agree_on_skips(last.skipping(), skips.to_vec()).await.expect("agree_on_skips")
    };
    assert_eq!([agree(at[3], &at[1..3]).await, agree(at[3], &[]).await], [&at[1..3]; 2]);
    assert_eq!([agree(at[2], &[]).await, agree(at[2], &at[..1]).await], [[]; 2]);
    acknowledge(&r.stream, &[false]).await;
    assert_eq!(agree(at[3], &[]).await, at[1..3]);
}

pub(super) async fn a_lease_has_one_holder_until_it_is_released_or_expires(r: &Rig) {
    let lease = async |token, ttl: Duration| r.peer.lease(Token(token), ttl).await.expect("lease");
    assert!(r.stream.lease(Token(1), HOUR).await.expect("lease"));
    r.peer.release(Token(2)).await.expect("release");
    assert_eq!([lease(2, HOUR).await, lease(1, HOUR).await], [false, true]);
    r.stream.release(Token(1)).await.expect("release");
    assert!(lease(2, BRIEF).await);
    r.patience.until("the lease expires", async || lease(3, HOUR).await).await;
    assert!(!lease(2, HOUR).await);
}

pub(super) async fn a_skipped_entry_becomes_one_dead_letter(r: &Rig) {
    append(&r.stream, ["a", "b", "c", "d"].map(update)).await;
    let positions = contents(&r.stream).await.0;
    let (epoch, entries) = flushed(&r.stream, &[false, true, true]).await;
    for count in [2, 2, 3] {
        r.stream.acknowledge(epoch, entries[..count].to_vec()).await.expect("acknowledge");
    }
    let letters = r.peer.dead_letters(Position::START, 9).await.expect("dead_letters").into_iter();
    let letters: Vec<_> = letters
        .map(|dead| {
            format!("{}: {}", dead.update.expect("an update"), dead.reason.expect("a reason"))
        })
        .collect();
    assert_eq!(letters, ["b: the reason", "c: the reason"]);
    assert_eq!(
        r.peer.dead_letters(positions[1], 9).await.expect("dead_letters")[0].position,
        positions[2]
    );
    assert_eq!(
        (contents(&r.peer).await.1, r.peer.state().await.expect("state").dead_letters),
        (vec!["d".to_owned()], 2)
    );
}

pub(super) async fn a_dead_letter_is_replayed_or_discarded_once(r: &Rig) {
    append(&r.stream, ["a", "b", "c"].map(update)).await;
    let positions = contents(&r.stream).await.0;
    let (epoch, mut entries) = flushed(&r.stream, &[true; 2]).await;
    entries[1].in_doubt = true;
    r.stream.acknowledge(epoch, entries).await.expect("acknowledge");
    let letters = r.peer.dead_letters(Position::START, 9).await.expect("dead_letters");
    assert_eq!(letters.iter().map(|letter| letter.in_doubt).collect::<Vec<_>>(), [false, true]);
    assert_eq!(r.peer.replay(positions[1], false).await.expect("replay"), Replayed::InDoubt);

    let replays = [&r.stream, &r.peer].map(|stream| stream.replay(positions[0], false));
    let replays = join_all(replays).await.into_iter().map(|replayed| replayed.expect("replay"));
    assert_eq!(replays.filter(|replayed| *replayed == Replayed::Done).count(), 1);
    for is_first in [true, false] {
        assert_eq!(r.peer.discard(positions[1]).await.expect("discard"), is_first);
    }
    assert_eq!(contents(&r.peer).await.1, ["c", "a"]);
    assert_eq!(r.peer.state().await.expect("state").dead_letters, 0);
}
