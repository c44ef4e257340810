//! The background work: it looks at each stream, and takes a turn at one that is due.
//!
//! No instance owns a stream between turns. So the work spreads over the fleet by itself, and an
//! instance that ends between two turns leaves nothing to be taken over.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use cocache_api::Error;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::{
    flusher::{Flusher, LONGEST_PAUSE},
    stream::{Looks, Stream},
    turn::Turn,
};
use crate::clock::Backoff;

impl<K, V, U> Flusher<K, V, U>
where
    K: Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    U: Clone + Send + Sync + 'static,
{
    pub(super) async fn work(self: Arc<Self>) {
        let watches = join_all(self.streams.iter().map(|stream| self.watch(stream)));
        let report = super::stats::report_forever(&self.settings.name, || self.stats());
        tokio::join!(watches, report);
    }

    async fn watch(&self, stream: &Stream<(K, U)>) {
        let retries = || Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
        let mut backoff = retries();
        loop {
            let looked = self.look(stream).await;
            let pause = match &looked {
                Ok(pause) => {
                    backoff = retries();
                    *pause
                }
                Err(error) => {
                    self.tally.failed(&self.settings.name, error);
                    backoff.next_pause()
                }
            };
            let has_failed = looked.is_err();
            stream.looks.modify(|looks| {
                let failing_since =
                    has_failed.then(|| looks.failing_since.unwrap_or_else(SystemTime::now));
                *looks = Looks { count: looks.count + 1, failure: looked.err(), failing_since };
            });
            if has_failed {
                sleep(pause).await;
            } else {
                let _ = timeout(pause, stream.woken.notified()).await;
            }
        }
    }

    /// Takes a turn if the stream is due and free. Returns when to look again.
    async fn look(&self, stream: &Stream<(K, U)>) -> Result<Duration, Error> {
        let (state, interval) = (stream.state().await?, self.settings.flush_interval);
        if !self.is_due(stream, &state) {
            let age = state.oldest.map_or(Duration::ZERO, |(_, age)| age);
            return Ok(interval.saturating_sub(age).min(LONGEST_PAUSE));
        }
        let has_flushed = Turn::take(self, stream).await?;
        Ok(if has_flushed { Duration::ZERO } else { interval.min(LONGEST_PAUSE) })
    }
}
