//! Keeps one session going to each master that has a cache's channel.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use cocache_api::{Error, ErrorKind};
use futures_util::future::join_all;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    roster::Roster,
    session::{Heartbeat, Home, Session},
};
use crate::connection::{Handover, Known, Layout, Node};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A cache can outlive the runtime that its listener ran on, and must not go on trusting its copies.
struct Farewell(Arc<Roster>);

impl Drop for Farewell {
    fn drop(&mut self) {
        let cause = Error::new(ErrorKind::Closed, "the runtime that connected to Redis has ended");
        self.0.lose(&cause, |_, _| true);
    }
}

pub(super) async fn follow_masters(
    mut known: watch::Receiver<Known>,
    handover: Handover,
    roster: Arc<Roster>,
    heartbeat: Heartbeat,
) {
    let _farewell = Farewell(Arc::clone(&roster));
    let mut members = roster.changes();
    loop {
        let untold = handover.hold().await;
        let current = known.borrow_and_update().clone();
        let changed = match current {
            Some(Ok(layout)) => {
                listen_until_masters_change(&layout, &known, &roster, heartbeat).await
            }
            waiting => {
                drop(untold);
                if let Some(Err(cause)) = waiting {
                    roster.lose(&cause, |_, _| true);
                }
                tokio::select! {
                    changed = known.changed() => changed,
                    changed = members.changed() => changed,
                }
            }
        };
        if changed.is_err() {
            return;
        }
    }
}

async fn listen_until_masters_change(
    layout: &Layout,
    known: &watch::Receiver<Known>,
    roster: &Roster,
    heartbeat: Heartbeat,
) -> Result<(), watch::error::RecvError> {
    let listeners = layout.masters().iter().map(|master| listen(master, known, roster, heartbeat));
    let mut newer = known.clone();
    tokio::select! {
        _ = join_all(listeners) => {}
        changed = newer.wait_for(|known| !matches!(known, Some(Ok(newer)) if newer.has_masters_of(layout))) => drop(changed?),
    }
    roster.lose(&Error::unavailable("the Redis master has changed"), |_, _| true);
    // Not left to the resubscription, which comes after the new master's first requests.
    for subscriber in roster.names().iter().flat_map(|name| roster.subscribers(name)) {
        subscriber.on_failover();
    }
    Ok(())
}

async fn listen(
    master: &Node,
    known: &watch::Receiver<Known>,
    roster: &Roster,
    heartbeat: Heartbeat,
) {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_max_delay(LONGEST_PAUSE)
        .without_max_times();
    let mut pauses = backoff.build();
    let home = Home { master, known, roster };
    loop {
        let mut changes = home.changes();
        while home.names().is_empty() {
            changes.next().await;
        }
        let (id, began) = (roster.new_session(), Instant::now());
        let cause = Session { id, home, heartbeat }.run().await;
        roster.lose(&cause, |name, session| session == Some(id) || home.has(name));
        if began.elapsed() > heartbeat.interval {
            pauses = backoff.build();
        }
        sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
    }
}
