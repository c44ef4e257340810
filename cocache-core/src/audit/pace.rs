//! Lets the audit make one load at a time, and only so many a second.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::{Instant, sleep_until},
};

pub(super) struct Pace {
    interval: Duration,
    /// When the next load may start. It stays locked during a load.
    next: Arc<Mutex<Instant>>,
}

/// The right to make one load. If it is dropped unused, the next one is free at once.
pub(super) struct Turn {
    interval: Duration,
    next: OwnedMutexGuard<Instant>,
}

impl Pace {
    pub(super) fn new(loads_per_second: u32) -> Self {
        let interval = Duration::from_secs(1) / loads_per_second;
        Self { interval, next: Arc::new(Mutex::new(Instant::now())) }
    }

    pub(super) fn try_turn(&self) -> Option<Turn> {
        let next = Arc::clone(&self.next).try_lock_owned().ok()?;
        (*next <= Instant::now()).then_some(Turn { interval: self.interval, next })
    }

    /// Those who wait here go before any new [`try_turn`](Self::try_turn).
    pub(super) async fn turn(&self) -> Turn {
        let next = Arc::clone(&self.next).lock_owned().await;
        sleep_until(*next).await;
        Turn { interval: self.interval, next }
    }
}

impl Turn {
    pub(super) async fn run<T>(mut self, load: impl Future<Output = T>) -> T {
        *self.next = Instant::now() + self.interval;
        load.await
    }
}
