//! Requests that arrive on a schedule, whether or not the earlier ones have been answered.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{runtime::Handle, task::spawn_blocking};

use super::ROWS;
use crate::{contenders::Contender, timing::float};

#[derive(Clone)]
pub struct OpenLoop {
    most_in_flight: u64,
    counts: Arc<Counts>,
    runtime: Handle,
}

#[derive(Default)]
struct Counts {
    accepted: AtomicU64,
    answered: AtomicU64,
    failed: AtomicU64,
}

impl OpenLoop {
    pub fn new(most_in_flight: u64) -> Self {
        Self { most_in_flight, counts: Arc::default(), runtime: Handle::current() }
    }

    pub fn accepted(&self) -> u64 {
        self.counts.accepted.load(SeqCst)
    }

    pub fn failed(&self) -> u64 {
        self.counts.failed.load(SeqCst)
    }

    pub fn in_flight(&self) -> u64 {
        let ended = self.counts.answered.load(SeqCst) + self.failed();
        self.accepted() - ended
    }

    /// Starts `reads` at once, or as many as there is room for.
    pub fn burst(&self, cache: &Arc<impl Contender>, reads: u64) {
        for _ in 0..reads.min(self.most_in_flight.saturating_sub(self.in_flight())) {
            let (cache, counts) = (Arc::clone(cache), Arc::clone(&self.counts));
            // Each row in turn, so that no two reads in flight share one request.
            let number = usize::try_from(counts.accepted.fetch_add(1, SeqCst)).unwrap_or(0);
            self.runtime.spawn(async move {
                let is_answered = cache.get(number % ROWS).await.is_ok();
                if is_answered { &counts.answered } else { &counts.failed }.fetch_add(1, SeqCst);
            });
        }
    }

    /// Offers `rate` reads a second from a thread of its own, and returns the rate of the answers.
    pub async fn offer(
        &self,
        cache: &Arc<impl Contender>,
        rate: f64,
        length: Duration,
    ) -> Result<f64> {
        let (this, cache) = (self.clone(), Arc::clone(cache));
        let offer = move || {
            let (began, before, mut offered) =
                (Instant::now(), this.counts.answered.load(SeqCst), 0);
            while began.elapsed() < length {
                let due = began.elapsed().mul_f64(rate).as_secs();
                this.burst(&cache, due - std::mem::replace(&mut offered, due));
                thread::sleep(Duration::from_millis(1));
            }
            let answered = usize::try_from(this.counts.answered.load(SeqCst) - before)?;
            Ok(float(answered) / began.elapsed().as_secs_f64())
        };
        spawn_blocking(offer).await?
    }
}
