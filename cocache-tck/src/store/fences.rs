use std::time::Duration;

use cocache_api::{Claim, Token};

use super::{FIRST, SECOND, Stores};
use crate::harness::{BRIEF, HOUR, present};

impl Stores {
    pub(super) async fn fence(&self, token: Token, ttl: Duration) {
        self.a.fence(&self.key, token, ttl).await.expect("fence");
    }

    pub(super) async fn unfence(&self, token: Token, value: Option<&str>) {
        self.a.unfence(&self.key, token, value.map(present)).await.expect("unfence");
    }

    /// The fence of `FIRST` stands, and no longer lets that writer store.
    pub(super) async fn assert_contended(&self) {
        assert_eq!(self.probe().await, Claim::Fenced);
        self.unfence(FIRST, Some("overtaken")).await;
        assert_eq!(self.probe().await, Claim::Granted);
    }

    /// Waits for an expiry that comes after that of anything `BRIEF` before it.
    async fn let_brief_pass(&self) {
        let clock = self.key("clock");
        self.a.set(&clock, crate::harness::lasting(None, BRIEF * 2)).await.expect("set");
        self.patience
            .until("time passes", async || self.b.get(&clock).await.expect("get").is_none())
            .await;
    }
}

pub(super) async fn a_fence_replaces_the_entry_and_refuses_leases(s: &Stores) {
    s.set(&s.key, "old").await;
    s.fence(FIRST, HOUR).await;
    s.assert_holds(None).await;
    assert_eq!(s.probe().await, Claim::Fenced);
    assert!(!s.fill(FIRST, "a fence is no lease").await);
    s.unfence(FIRST, None).await;
    assert_eq!(s.probe().await, Claim::Granted);
}

pub(super) async fn a_fence_revokes_a_lease(s: &Stores) {
    s.grant(SECOND, HOUR).await;
    s.fence(FIRST, HOUR).await;
    assert!(!s.fill(SECOND, "old").await);
    s.unfence(FIRST, None).await;
    assert!(!s.fill(SECOND, "old").await);
}

pub(super) async fn a_lone_writer_stores_its_value(s: &Stores) {
    s.fence(FIRST, HOUR).await;
    assert_eq!(s.probe().await, Claim::Fenced);
    s.unfence(FIRST, Some("new")).await;
    s.assert_holds(Some("new")).await;
}

pub(super) async fn a_fence_stands_until_its_last_writer_ends(s: &Stores) {
    s.fence(FIRST, HOUR).await;
    s.fence(SECOND, HOUR).await;
    s.unfence(SECOND, Some("overtaken")).await;
    s.assert_contended().await;
}

pub(super) async fn evict_leaves_a_fence_contended(s: &Stores) {
    s.fence(FIRST, HOUR).await;
    s.b.evict(&s.key).await.expect("evict");
    s.assert_contended().await;
}

pub(super) async fn set_leaves_a_fence_contended(s: &Stores) {
    s.fence(FIRST, HOUR).await;
    s.set(&s.key, "unsafe").await;
    s.assert_contended().await;
}

pub(super) async fn a_writer_without_its_fence_evicts(s: &Stores) {
    s.set(&s.key, "old").await;
    s.unfence(SECOND, Some("unsafe")).await;
    s.assert_holds(None).await;

    s.grant(FIRST, HOUR).await;
    s.unfence(SECOND, None).await;
    assert!(!s.fill(FIRST, "old").await);

    s.fence(FIRST, HOUR).await;
    s.unfence(SECOND, Some("unsafe")).await;
    s.assert_contended().await;
}

pub(super) async fn a_fence_expires_with_its_dead_writer(s: &Stores) {
    s.fence(FIRST, BRIEF).await;
    s.fence(SECOND, HOUR).await;
    s.unfence(SECOND, None).await;
    s.patience.until("the fence expires", async || s.probe().await == Claim::Granted).await;
    s.unfence(FIRST, Some("late")).await;
    s.assert_holds(None).await;
}

pub(super) async fn a_brief_writer_does_not_shorten_a_fence(s: &Stores) {
    s.fence(FIRST, HOUR).await;
    s.fence(SECOND, BRIEF).await;
    s.let_brief_pass().await;
    s.assert_contended().await;
}

pub(super) async fn hold_keeps_a_fence_up_for_its_own_time(s: &Stores) {
    s.set(&s.key, "old").await;
    s.a.hold(&s.key, FIRST, HOUR).await.expect("hold");
    s.assert_contended().await;

    s.fence(FIRST, HOUR).await;
    s.a.hold(&s.key, FIRST, BRIEF).await.expect("hold");
    s.patience.until("the hold ends", async || s.probe().await == Claim::Granted).await;
}

pub(super) async fn expire_does_not_prolong_a_fence(s: &Stores) {
    s.a.fence(&s.key, FIRST, BRIEF).await.expect("fence");
    s.a.expire(&s.key, HOUR).await.expect("expire");
    s.patience.until("the fence expires", async || s.probe().await == Claim::Granted).await;
}
