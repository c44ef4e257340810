//! Lets the audit make one load at a time, and only so many a second.

use std::time::Duration;

use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep_until},
};

pub(super) struct Pace {
    interval: Duration,
    /// When the next load may start. It stays locked during a load.
    next: Mutex<Instant>,
}

/// The right to make one load.
pub(super) struct Turn<'a> {
    interval: Duration,
    next: MutexGuard<'a, Instant>,
}

impl Pace {
    pub(super) fn new(loads_per_second: u32) -> Self {
        let interval = Duration::from_secs(1) / loads_per_second;
        Self { interval, next: Mutex::new(Instant::now()) }
    }

    /// Turns are given in the order in which they were asked for.
    pub(super) async fn turn(&self) -> Turn<'_> {
        let next = self.next.lock().await;
        if *next > Instant::now() {
            sleep_until(*next).await;
        }
        Turn { interval: self.interval, next }
    }
}

impl Turn<'_> {
    pub(super) async fn run<T>(mut self, load: impl Future<Output = T>) -> T {
        *self.next = Instant::now() + self.interval;
        load.await
    }
}
