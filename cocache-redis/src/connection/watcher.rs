//! Keeps track of who the masters are.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, MutexGuard, Notify, watch},
    time::{sleep, timeout},
};

use super::{Known, discovery::Discovery};

/// However many requests fail, the masters are not asked for more often than this.
const SHORTEST_POLL: Duration = Duration::from_millis(50);

/// Keeps requests from a new master until the caches know that it may lack their latest writes.
#[derive(Clone, Default)]
pub(crate) struct Handover(Arc<Mutex<()>>);

impl Handover {
    /// While this is held, a layout can be withdrawn, but none with other masters takes its place.
    pub(crate) async fn hold(&self) -> MutexGuard<'_, ()> {
        self.0.lock().await
    }
}

/// A layout that was found stays in use until a newer one is, even if nobody can be asked.
pub(super) async fn watch_masters(
    discovery: Arc<Discovery>,
    layout: watch::Sender<Known>,
    doubt: Arc<Notify>,
    handover: Handover,
    interval: Duration,
) {
    if discovery.fixed().is_some() {
        return layout.closed().await;
    }
    for round in 0.. {
        let known = layout.borrow().clone().and_then(Result::ok);
        match (discovery.find(known.as_deref(), round).await, known) {
            (Ok(found), Some(known)) if found.is_same(&known) => {}
            (Ok(found), Some(known)) if !found.has_masters_of(&known) => {
                layout.send_replace(None);
                let _told = handover.hold().await;
                layout.send_replace(Some(Ok(Arc::new(found))));
            }
            (Err(error), Some(_)) => {
                tracing::debug!(%error, "cannot ask who the Redis masters are");
            }
            (found, _) => drop(layout.send_replace(Some(found.map(Arc::new)))),
        }
        sleep(SHORTEST_POLL).await;
        let _ = timeout(interval.saturating_sub(SHORTEST_POLL), doubt.notified()).await;
    }
}
