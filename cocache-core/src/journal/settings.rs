use std::time::Duration;

use cocache_api::{AppendLimits, Loss};

/// Folds a later update into an earlier one. If it cannot, it changes nothing and gives `false`.
pub(super) type Merge<U> = Box<dyn Fn(&mut U, U) -> bool + Send + Sync>;

/// The builder documents each.
#[derive(Debug)]
pub(super) struct Settings {
    pub(super) name: String,
    pub(super) streams: u16,
    pub(super) batch_size: usize,
    pub(super) batch_bytes: u64,
    pub(super) flush_interval: Duration,
    pub(super) lease_ttl: Duration,
    pub(super) sink_timeout: Duration,
    pub(super) limits: AppendLimits,
    pub(super) put_timeout: Duration,
    pub(super) version: u32,
    pub(super) accepted_losses: Vec<Loss>,
    pub(super) has_counters: bool,
}

impl Settings {
    /// A replica that has an update outlives the restart of its master.
    pub(super) fn tolerates(&self, loss: Loss) -> bool {
        self.accepted_losses.contains(&loss)
            || (loss == Loss::OnRestart && self.limits.replicas > 0)
    }
}
