//! What all servers of a deployment share.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::watermark::Watermark;

pub(crate) struct Context {
    pub(crate) connect_timeout: Duration,
    pub(crate) background: Handle,
    on_failover: Box<dyn Fn() + Send + Sync>,
    pub(crate) watermark: Watermark,
    /// One of the gaps puts all plain reads in doubt.
    doubts_reads: AtomicBool,
    gaps: Mutex<BTreeSet<Gap>>,
}

/// Something that a server lacks or forbids, and that the caches work around.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gap {
    Info,
    RunId,
    Markers,
    Notes,
    /// There are replicas, and there may be a proxy that sends plain reads to them.
    Proxy,
    /// Plain reads are answered by a replica.
    LateReads,
}

impl Context {
    pub(crate) fn new(
        connect_timeout: Duration,
        background: Handle,
        on_failover: Box<dyn Fn() + Send + Sync>,
    ) -> Self {
        let (watermark, doubts_reads, gaps) = Default::default();
        Self { connect_timeout, background, on_failover, watermark, doubts_reads, gaps }
    }

    /// Tells the caches that a master may lack their latest writes.
    pub(crate) fn fail_over(&self) {
        self.watermark.mark_everything();
        (self.on_failover)();
    }

    /// Whether a plain read of one of `keys` may reach a replica that is behind. A proxy sends a script to
    /// the master, since it may write.
    pub(crate) fn reads_by_script<'k>(&self, keys: impl IntoIterator<Item = &'k [u8]>) -> bool {
        self.doubts_reads() || !self.watermark.covers(keys)
    }

    /// Whether there is a reason to think that any plain read may reach a replica.
    pub(crate) fn doubts_reads(&self) -> bool {
        self.doubts_reads.load(Relaxed)
    }

    pub(crate) fn has(&self, gap: Gap) -> bool {
        self.gaps.lock().contains(&gap)
    }

    /// Returns whether the gap is new, and logs it then.
    pub(crate) fn note_gap(&self, gap: Gap) -> bool {
        if matches!(gap, Gap::Info | Gap::RunId | Gap::Proxy | Gap::LateReads) {
            self.doubts_reads.store(true, Relaxed);
        }
        let is_new = self.gaps.lock().insert(gap);
        match gap {
            _ if !is_new => {}
            // That is the usual state of a managed service.
            Gap::Proxy => tracing::info!("{}", gap.message()),
            _ => tracing::warn!("{}", gap.message()),
        }
        is_new
    }
}

impl Gap {
    fn message(self) -> &'static str {
        match self {
            Self::Info => {
                "Redis does not allow INFO (the right `+info`), so reads go by script, every new subscription counts as a failover, and a restart from a snapshot can go unnoticed"
            }
            Self::RunId => {
                "Redis has no `run_id` in its INFO, so reads go by script, and every new subscription counts as a failover"
            }
            Self::Markers => {
                "Redis does not allow the keys of markers (the right `~cocache::*`), so a restart from a snapshot goes unnoticed"
            }
            Self::Notes => {
                "Redis does not allow notes (the right `+incr`), so a proxy can hide a failover, or that it reads from a replica"
            }
            Self::Proxy => {
                "Redis has replicas, and CLIENT INFO (the right `+client|info`) does not rule out a proxy that reads from them, so reads go by script"
            }
            Self::LateReads => {
                "Redis has answered a read from a replica that was behind, so reads go by script from now on"
            }
        }
    }
}
