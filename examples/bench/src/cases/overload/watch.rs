//! The busy instance writes a row twice a second, and an idle peer keeps reading it.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{
    runtime::Builder,
    sync::oneshot,
    task::{JoinHandle, spawn_blocking},
    time::sleep,
};

use crate::{contenders::TwoLevel, source::Source};

pub struct Watch {
    stop: Arc<AtomicBool>,
    writer: JoinHandle<Duration>,
    peer: JoinHandle<Result<Duration>>,
}

impl Watch {
    pub async fn start<C: TwoLevel>(busy: &Arc<C>, url: &str, rows: &Source) -> Result<Self> {
        let (id, stop) = (rows.spare_id(), Arc::<AtomicBool>::default());
        // Each version, and when it was committed.
        let commits = Arc::<Mutex<Vec<(u64, Instant)>>>::default();
        let (connected, is_connected) = oneshot::channel();

        let shared = (url.to_owned(), rows.clone(), Arc::clone(&commits), Arc::clone(&stop));
        let read = async move {
            let (url, rows, commits, stop) = shared;
            let (peer, mut longest) = (C::connect(&url, &rows).await?, Duration::ZERO);
            // multi-tier-cache subscribes in the background, and does not say when it has.
            sleep(Duration::from_millis(200)).await;
            let _ = connected.send(());
            while !stop.load(SeqCst) {
                let (began, read) = (Instant::now(), peer.get(id).await?);
                let missed = commits.lock().unwrap().iter().copied().find(|(new, _)| *new > read);
                longest = longest.max(missed.map_or(Duration::ZERO, |(_, at)| began - at));
                sleep(Duration::from_millis(5)).await;
            }
            Ok(longest)
        };
        // On a runtime of its own, as another process would be.
        let peer =
            spawn_blocking(|| Builder::new_current_thread().enable_all().build()?.block_on(read));
        is_connected.await?;

        let (busy, rows, stopped) = (Arc::clone(busy), rows.clone(), Arc::clone(&stop));
        let writer = tokio::spawn(async move {
            let mut longest = Duration::ZERO;
            while !stopped.load(SeqCst) {
                let (began, mut committed) = (Instant::now(), None);
                let commit = async {
                    let version = rows.write(id);
                    commits.lock().unwrap().push((version, *committed.insert(Instant::now())));
                };
                // A write that fails after its commit shows as a peer that stays stale.
                let _ = busy.guarded_write(id, commit).await;
                longest = longest.max(committed.unwrap_or_else(Instant::now) - began);
                sleep(Duration::from_millis(500)).await;
            }
            longest
        });
        Ok(Self { stop, writer, peer })
    }

    /// The longest time after a commit at which a read began and gave an older version, or that a
    /// write waited to commit. Without the second, a writer that is stuck would look perfect.
    pub async fn longest_staleness(self) -> Result<Duration> {
        self.stop.store(true, SeqCst);
        Ok(self.peer.await??.max(self.writer.await?))
    }
}
