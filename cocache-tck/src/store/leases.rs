use std::time::Duration;

use cocache_api::{Claim, Token};
use futures_util::future::join_all;

use super::{FIRST, SECOND, Stores};
use crate::harness::{BRIEF, HOUR, assert_close, lasting, present};

pub(super) async fn a_lease_reads_as_a_miss_until_it_is_filled(s: &Stores) {
    s.grant(FIRST, HOUR * 2).await;
    s.assert_holds(None).await;
    assert!(s.fill(FIRST, "one").await);
    let entry = s.b.get(&s.key).await.expect("get").expect("the filled entry");
    assert_eq!(entry.value().map(String::as_str), Some("one"));
    assert_close(entry.ttl_at(), present("one").ttl_at());
}

pub(super) async fn a_second_lease_sees_the_first_grow_older(s: &Stores) {
    s.grant(SECOND, HOUR).await;
    let aged = async || match s.probe().await {
        Claim::Held { token: SECOND, age } if age < HOUR / 2 => age >= Duration::from_millis(50),
        other => panic!("expected a young lease of {SECOND}, and found {other:?}"),
    };
    s.patience.until("the lease is 50 ms old", aged).await;
    assert!(s.fill(SECOND, "one").await);
}

pub(super) async fn only_one_of_many_racing_leases_is_granted(s: &Stores) {
    let race = (0..32).map(|token| {
        let (store, key) = ([&s.a, &s.b][token % 2].clone(), s.key.clone());
        tokio::spawn(
            async move { store.lease(&key, Token(token as u128), HOUR).await.expect("lease") },
        )
    });
    let claims = join_all(race).await;
    assert_eq!(claims.into_iter().filter(|claim| matches!(claim, Ok(Claim::Granted))).count(), 1);
}

pub(super) async fn a_lease_does_not_replace_an_entry(s: &Stores) {
    for entry in [present("one"), lasting(None, HOUR)] {
        s.a.set(&s.key, entry.clone()).await.expect("set");
        let Claim::Filled(found) = s.probe().await else { panic!("the entry was not reported") };
        assert_eq!(found.value(), entry.value());
        assert_close(found.ttl_at(), entry.ttl_at());
    }
}

pub(super) async fn a_lease_replaces_an_expired_entry(s: &Stores) {
    s.a.set(&s.key, lasting(Some("one"), BRIEF)).await.expect("set");
    s.patience.until("the lease is granted", async || s.probe().await == Claim::Granted).await;
}

pub(super) async fn a_fill_needs_its_own_token(s: &Stores) {
    assert!(!s.fill(FIRST, "no lease").await);
    s.grant(FIRST, HOUR).await;
    assert!(!s.fill(SECOND, "another's lease").await);
    assert!(s.fill(FIRST, "one").await);
    assert!(!s.fill(FIRST, "a used lease").await);
    s.assert_holds(Some("one")).await;
}

pub(super) async fn evict_revokes_a_lease(s: &Stores) {
    s.grant(FIRST, HOUR).await;
    s.b.evict(&s.key).await.expect("evict");
    assert!(!s.fill(FIRST, "old").await);
    s.assert_holds(None).await;
}

pub(super) async fn set_revokes_a_lease(s: &Stores) {
    s.grant(FIRST, HOUR).await;
    s.set(&s.key, "new").await;
    assert!(!s.fill(FIRST, "old").await);
    s.assert_holds(Some("new")).await;
}

pub(super) async fn release_removes_only_its_own_lease(s: &Stores) {
    s.grant(FIRST, HOUR).await;
    s.a.release(&s.key, SECOND).await.expect("release");
    assert!(matches!(s.probe().await, Claim::Held { token: FIRST, .. }));
    s.a.release(&s.key, FIRST).await.expect("release");
    s.grant(SECOND, HOUR).await;
    assert!(s.fill(SECOND, "one").await);
    s.a.release(&s.key, SECOND).await.expect("release");
    s.assert_holds(Some("one")).await;
}

pub(super) async fn a_lease_expires(s: &Stores) {
    s.grant(FIRST, BRIEF).await;
    s.patience.until("the lease expires", async || s.probe().await == Claim::Granted).await;
    assert!(!s.fill(FIRST, "old").await);
}

pub(super) async fn filling_with_an_expired_entry_frees_the_key(s: &Stores) {
    s.grant(FIRST, HOUR).await;
    s.a.fill(&s.key, FIRST, lasting(Some("one"), Duration::ZERO)).await.expect("fill");
    assert_eq!(s.probe().await, Claim::Granted);
}
