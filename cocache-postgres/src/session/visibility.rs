//! Which commits new readers can see.
//!
//! A commit is streamed before it is visible, for as long as it waits for a synchronous standby. An
//! eviction in that time would only make a reader cache the old row again.

use std::{convert::Infallible, time::Duration};

use cocache_core::Error;
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use crate::server::Control;

const SNAPSHOT: &str = "
    SELECT pg_snapshot_xmin(s)::text::int8, pg_snapshot_xmax(s)::text::int8, ARRAY(SELECT pg_snapshot_xip(s)::text::int8)
    FROM pg_current_snapshot() AS s";

/// While a commit is not visible, the pauses between snapshots double within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Ids wrap around, so a snapshot must not grow old even while nobody waits.
const IDLE_PAUSE: Duration = Duration::from_secs(1);

struct Snapshot {
    /// Every earlier transaction has ended.
    oldest: i64,
    /// Neither this nor any later one has.
    next: i64,
    running: Vec<i64>,
}

impl Snapshot {
    async fn take(control: &Control) -> Result<Self, Error> {
        let row = control.query_one(SNAPSHOT, &[]).await?;
        Ok(Self { oldest: row.get(0), next: row.get(1), running: row.get(2) })
    }

    /// The stream has only the low 32 bits of an id, which stand for the nearest id that has them.
    fn sees(&self, xid: u32) -> bool {
        #[expect(clippy::cast_possible_truncation, reason = "the difference is modulo 2^32")]
        let xid = self.next + i64::from((i64::from(xid) - self.next) as i32);
        xid < self.next && !self.running.contains(&xid)
    }
}

pub(super) struct Visibility {
    snapshot: watch::Sender<Snapshot>,
    wanted: Notify,
}

impl Visibility {
    pub(super) async fn new(control: &Control) -> Result<Self, Error> {
        Ok(Self {
            snapshot: watch::Sender::new(Snapshot::take(control).await?),
            wanted: Notify::new(),
        })
    }

    /// Takes one snapshot for all who wait.
    pub(super) async fn watch(&self, control: &Control) -> Result<Infallible, Error> {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let wait = if self.snapshot.is_closed() { IDLE_PAUSE } else { pause };
            let is_wanted = timeout(wait, self.wanted.notified()).await.is_ok();
            pause = if is_wanted { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            self.snapshot.send_replace(Snapshot::take(control).await?);
            // Lets those who are satisfied leave first.
            tokio::task::yield_now().await;
        }
    }

    pub(super) async fn until_visible(&self, xid: u32) {
        self.until(|snapshot| snapshot.sees(xid)).await;
    }

    /// An id that is later than that of every transaction which is running now, unless there is none.
    pub(super) async fn after_running(control: &Control) -> Result<Option<i64>, Error> {
        let own: i64 =
            control.query_one("SELECT pg_current_xact_id()::text::int8", &[]).await?.get(0);
        Ok((Snapshot::take(control).await?.oldest < own).then_some(own))
    }

    pub(super) async fn until_all_have_ended_before(&self, xid: i64) {
        self.until(|snapshot| snapshot.oldest >= xid).await;
    }

    async fn until(&self, holds: impl Fn(&Snapshot) -> bool) {
        let mut snapshots = self.snapshot.subscribe();
        if !holds(&snapshots.borrow()) {
            self.wanted.notify_one();
            let _ = snapshots.wait_for(holds).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_compared_across_the_wraparound() {
        let next = (3 << 32) + 5;
        let snapshot = Snapshot { oldest: next - 7, next, running: vec![next - 7] };
        let seen = [u32::MAX - 2, u32::MAX - 1, u32::MAX, 4, 5, 6].map(|xid| snapshot.sees(xid));
        assert_eq!(seen, [true, false, true, true, false, false]);
    }
}
