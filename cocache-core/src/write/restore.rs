//! Notices a server that has gone back in time, and clears what it brought back.
//!
//! An instance repeats its own recent evictions when the server changes. That cannot cover a server
//! that went further back, or a fleet that was restarted too. So each server holds a marker with
//! its `run_id` and the time, which is renewed now and then. A marker with another `run_id` shows
//! where the data came from and how old it is.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use cocache_api::{Claim, Error, ErrorKind, Marker, Partition, ServerState, StoreWrite, TtlAt};
use futures_util::future::{OptionFuture, join_all};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::Writer;
use crate::{
    backlog::REPEAT_WINDOW,
    clock::Backoff,
    shared::{SharedTier, Verdict},
};

const RENEWAL: Duration = Duration::from_secs(5);
/// Uptime comes in whole seconds, and the clocks of two hosts differ.
const CLOCK_ERROR: Duration = Duration::from_secs(2);
/// A marker outlives the longest entry that this instance knows of by this much.
const MARGIN: Duration = Duration::from_secs(86_400);
/// How long the other instances leave a clear to the one that began it.
const TURN: Duration = Duration::from_secs(10);

/// Whether `server` may hold entries whose evictions nobody will repeat.
fn has_gone_back(server: &ServerState) -> bool {
    let Some(marker) = server.marker.as_ref().filter(|marker| marker.run_id != server.run_id)
    else {
        return false;
    };
    let was_replica = server.started_at + CLOCK_ERROR < marker.written_at;
    let is_recent = (server.now + CLOCK_ERROR)
        .duration_since(marker.written_at)
        .is_ok_and(|age| age <= REPEAT_WINDOW);
    !(is_recent && (was_replica || server.logs_writes))
}

pub(crate) struct RestoreGuard<V> {
    writer: Arc<Writer<V>>,
    shared: Arc<SharedTier<V>>,
    /// The servers that have been dealt with under each policy, in case their markers cannot be
    /// rewritten.
    handled: Mutex<BTreeSet<(Policy, String)>>,
}

/// What a cache does about a server that has gone back in time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Policy {
    Clear,
    Warn,
}

impl<V: Send + Sync + 'static> RestoreGuard<V> {
    /// `None` if the store has no markers.
    pub(crate) fn new(writer: &Arc<Writer<V>>) -> Option<Self> {
        let shared = writer.shared.clone().filter(|shared| shared.has_markers())?;
        Some(Self { writer: Arc::clone(writer), shared, handled: Mutex::default() })
    }

    /// It changes when a cache without a source is first read with a loader.
    fn policy(&self) -> Policy {
        let Writer { settings, usage, keys, .. } = &*self.writer;
        let can_clear = self.shared.capabilities().clear() && !keys.prefix().is_empty();
        let clears = can_clear && settings.clear_after_restore.unwrap_or_else(|| usage.reloads());
        if clears { Policy::Clear } else { Policy::Warn }
    }

    /// Instances that only warn keep a marker of their own: to renew the other one would hide a
    /// restore from those that clear.
    fn marker_name(&self, policy: Policy) -> String {
        let policy = if policy == Policy::Clear { "clear" } else { "warn" };
        format!("{policy}:{}", self.writer.keys.prefix())
    }

    pub(crate) async fn check_forever(&self) {
        let (admission, mut backoff) = (&self.shared.admission, Backoff::for_outage());
        let mut round = admission.round();
        loop {
            let pause = if admission.is_open() {
                backoff = Backoff::for_outage();
                RENEWAL
            } else {
                backoff.next_pause()
            };
            // `build` has made the first check.
            if admission.is_decided() {
                let _ = timeout(pause, admission.next_round(round)).await;
            }
            round = admission.round();
            let restored = self.check().await;
            if !restored.is_empty() {
                self.clear_once_for_the_fleet(restored).await;
            }
        }
    }

    /// Reads the markers, and tells readers the verdict. Returns the servers that need a clear.
    pub(crate) async fn check(&self) -> Vec<String> {
        let (admission, monitor) = (&self.shared.admission, &self.writer.monitor);
        // A renewal that fails is no reason to shut readers out: the server has not changed.
        let (round, was_open) = (admission.round(), admission.is_open());
        let (policy, receipts) = (self.policy(), &self.writer.receipts);
        let name = self.marker_name(policy);
        // The servers are read first, so that none takes a new receipt before its old one is seen.
        let read = async {
            let servers = self.shared.read_markers(&name).await?;
            let unknown = OptionFuture::from(receipts.as_ref().map(|it| it.verify())).await;
            Ok((servers, unknown.transpose()?.unwrap_or_default()))
        };
        let (servers, mut unknown) = match read.await {
            Ok(read) => read,
            Err(_) if was_open => return Vec::new(),
            Err(cause) => {
                admission.decide(round, Verdict::Unreadable(cause));
                return Vec::new();
            }
        };
        let (mut restored, mut renewals) = (Vec::new(), Vec::new());
        for (partition, server) in servers {
            if let (Some(receipts), Ok(server)) = (receipts, &server)
                && !unknown.contains_key(&partition)
            {
                receipts.note_server(partition, &server.run_id);
            }
            match server {
                Ok(server) if self.needs_clear(policy, &server) => restored.push(server.run_id),
                Ok(server) => renewals.push(self.renew(&name, partition, server)),
                Err(cause) if was_open || cause.kind() == ErrorKind::Unsupported => {}
                Err(cause) => drop(unknown.insert(partition, monitor.store_failed(cause))),
            }
        }
        if restored.is_empty() {
            admission.decide(round, Verdict::Readable(unknown));
        } else {
            let cause = "the store has gone back in time, and is bypassed until it is cleared";
            let cause = monitor.store_failed(Error::unavailable(cause));
            admission.decide(round, Verdict::Unreadable(cause));
        }
        self.writer.tasks.notify_progress();
        join_all(renewals).await;
        restored
    }

    fn needs_clear(&self, policy: Policy, server: &ServerState) -> bool {
        let case = (policy, server.run_id.clone());
        if !has_gone_back(server) || self.handled.lock().contains(&case) {
            return false;
        }
        if policy == Policy::Warn {
            self.handled.lock().insert(case);
            tracing::warn!(
                cache = &**self.writer.monitor.name(),
                "the store has gone back in time, so evicted values may be back: call `clear`, or set `clear_after_restore`"
            );
        }
        policy == Policy::Clear
    }

    async fn renew(&self, name: &str, partition: Partition, server: ServerState) {
        let life = self.shared.longest_ttl().saturating_add(MARGIN);
        let mut expires_at = TtlAt::at(life, Duration::ZERO, server.now, 0);
        if let Some(old) = server.marker {
            // Another instance has just renewed it.
            if old.run_id == server.run_id
                && server.now < old.written_at + RENEWAL / 2
                && old.expires_at.remaining(server.now).is_none_or(|left| left + MARGIN / 2 >= life)
            {
                return;
            }
            expires_at = expires_at.max(old.expires_at);
        }
        let marker = Marker::new(server.run_id, server.now, expires_at);
        // A failure is left to the next renewal.
        self.shared.write_marker(name, partition, marker).await;
    }

    /// Clears, unless another instance is at it. The markers are rewritten only afterwards, so a
    /// clear that is cut short is begun again.
    async fn clear_once_for_the_fleet(&self, restored: Vec<String>) {
        let turn = [format!("cocache::restore:{}", self.marker_name(Policy::Clear)).into()];
        let token = self.writer.entropy.token();
        let takes_turns = self.shared.capabilities().leases();
        if takes_turns
            && let Some(Ok(Claim::Held { .. })) = self.shared.lock(&turn, token, TURN).await.pop()
        {
            return;
        }
        // The previous holder of the turn may have finished since the check.
        if !self.check().await.is_empty() && self.writer.clear_after_restore().await.is_ok() {
            self.handled.lock().extend(restored.into_iter().map(|run_id| (Policy::Clear, run_id)));
            self.check().await;
        }
        if takes_turns {
            self.shared.write(&turn.map(|key| (key, StoreWrite::Release(token)))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn a_foreign_marker_is_judged_by_the_servers_start_its_log_and_its_age() {
        let at = |secs| UNIX_EPOCH + Duration::from_secs(secs);
        for (run_id, started, now, logs_writes, gone_back, case) in [
            ("old", 0, 9000, false, false, "the same server"),
            ("new", 0, 1020, false, false, "a replica that the repeats cover"),
            ("new", 0, 1040, false, true, "a replica that is further behind"),
            ("new", 1001, 1002, false, true, "a snapshot, however recent"),
            ("new", 999, 1002, false, true, "a start too close to call"),
            ("new", 1010, 1020, true, false, "a log that the repeats cover"),
            ("new", 1010, 1040, true, true, "an older log"),
            ("new", 0, 990, false, true, "a marker from the future"),
        ] {
            let mut server = ServerState::new(run_id, at(started), at(now));
            server.logs_writes = logs_writes;
            assert!(!has_gone_back(&server), "the first run");
            let (written_at, expires_at) = (at(1000), TtlAt::FOREVER);
            server.marker = Some(Marker::new("old", written_at, expires_at));
            assert_eq!(has_gone_back(&server), gone_back, "{case}");
        }
    }
}
