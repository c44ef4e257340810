//! Since when an instance has been degraded.

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

const POLL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Outage {
    began: Mutex<Option<SystemTime>>,
    has_begun: Notify,
}

impl Outage {
    /// Takes one to begin now, unless it has already. Returns its start.
    pub(crate) fn note(&self) -> SystemTime {
        *self.began.lock().get_or_insert_with(|| {
            self.has_begun.notify_one();
            SystemTime::now()
        })
    }

    pub(crate) fn end(&self) {
        *self.began.lock() = None;
    }

    /// Ends each outage once it is over, so that the next one has a start of its own.
    pub(crate) async fn watch_forever(&self, is_degraded: impl Fn() -> bool) {
        loop {
            self.has_begun.notified().await;
            sleep(POLL).await;
            while is_degraded() {
                sleep(POLL).await;
            }
            self.end();
        }
    }
}
