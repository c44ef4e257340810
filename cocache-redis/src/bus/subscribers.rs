//! The subscribers of one process, and which session each is hearing its events through.
//!
//! A name here is a channel: a cache's name with its namespace.
//!
//! One task makes the calls about the subscription, so they come in order, and it holds no lock
//! meanwhile. A failover is announced by whichever task finds it.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use cocache_api::{CacheEvictedSubscriber, Error, NamedCache, WeakSubscriber};
use parking_lot::Mutex;
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};

use super::pings::Pings;
use crate::format::{event::CLEAR_CHANNEL, marker};

const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// One connection's lifetime.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SessionId(u64);

type Verdict = oneshot::Sender<Result<(), Error>>;

struct Member {
    subscriber: WeakSubscriber,
    session: Option<SessionId>,
    /// For `register`, until the first attempt to subscribe has ended.
    verdict: Option<Verdict>,
}

#[derive(Default)]
pub(super) struct Subscribers {
    members: Mutex<BTreeMap<Arc<str>, Vec<Member>>>,
    changes: watch::Sender<()>,
    sessions: AtomicU64,
    pings: Mutex<Vec<(SessionId, Pings)>>,
    logged_unreadable: Mutex<Option<Instant>>,
}

impl Subscribers {
    pub(super) fn new_session(&self) -> SessionId {
        SessionId(self.sessions.fetch_add(1, Relaxed))
    }

    /// Lets fresh reads ask `session` for pings, for as long as it lasts.
    pub(super) fn offer_pings(&self, session: SessionId, pings: Pings) {
        let mut all = self.pings.lock();
        all.retain(|(_, pings)| !pings.is_closed());
        all.push((session, pings));
    }

    /// Those of the session that hears `name`, if one does.
    pub(super) fn pings(&self, name: &str) -> Option<Pings> {
        let session = self.members.lock().get(name)?.iter().find_map(|member| member.session)?;
        self.pings.lock().iter().find(|(id, _)| *id == session).map(|(_, pings)| pings.clone())
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(super) fn add(
        &self,
        name: Arc<str>,
        subscriber: WeakSubscriber,
    ) -> oneshot::Receiver<Result<(), Error>> {
        let (verdict, receiver) = oneshot::channel();
        self.members.lock().entry(name).or_default().push(Member {
            subscriber,
            session: None,
            verdict: Some(verdict),
        });
        self.changes.send_replace(());
        receiver
    }

    pub(super) fn remove(&self, subscriber: &WeakSubscriber) {
        self.members.lock().retain(|_, members| {
            members.retain(|member| {
                member.subscriber != *subscriber && !member.subscriber.is_dropped()
            });
            !members.is_empty()
        });
        self.changes.send_replace(());
    }

    /// Under the lock, so that it cannot overtake the reset of a confirmation.
    pub(super) fn give_up_waiting(&self, name: &str, subscriber: &WeakSubscriber, cause: &Error) {
        let alive = subscriber.upgrade();
        let members = self.members.lock();
        let mut same_name = members.get(name).into_iter().flatten();
        if same_name.any(|member| member.subscriber == *subscriber && member.session.is_none())
            && let Some(alive) = &alive
        {
            alive.on_disconnected(cause);
        }
    }

    pub(super) fn names(&self) -> BTreeSet<Arc<str>> {
        self.members.lock().keys().cloned().collect()
    }

    /// The names that `session` hears, each with a key in its slot and in its namespace.
    pub(super) fn heard_by(&self, session: SessionId) -> Vec<(Arc<str>, String)> {
        let with_key = |(name, members): (&Arc<str>, &Vec<Member>)| {
            let member = members.iter().find(|member| member.session == Some(session))?;
            let namespace = name.strip_suffix(member.subscriber.cache_name())?;
            Some((Arc::clone(name), [namespace, &marker::unused_key_beside(name)].concat()))
        };
        self.members.lock().iter().filter_map(with_key).collect()
    }

    pub(super) fn awaits(&self, name: &str, session: SessionId) -> bool {
        self.members
            .lock()
            .get(name)
            .into_iter()
            .flatten()
            .any(|member| member.session != Some(session))
    }

    /// Whether a subscriber of one of these names has been told that it hears nothing.
    pub(super) fn has_lost_a_session(&self, among: impl Fn(&str) -> bool) -> bool {
        let is_lost = |member: &Member| member.session.is_none() && member.verdict.is_none();
        self.members.lock().iter().any(|(name, members)| among(name) && members.iter().any(is_lost))
    }

    /// Calls each subscriber of `name`. One that panics may have missed something, and is reset.
    pub(super) fn notify(&self, name: &str, call: impl Fn(&dyn CacheEvictedSubscriber)) {
        let alive =
            |member: &Member| Some((member.subscriber.upgrade()?, member.session.is_some()));
        let subscribers: Vec<_> =
            self.members.lock().get(name).into_iter().flatten().filter_map(alive).collect();
        for (subscriber, is_connected) in subscribers {
            if !survives(|| call(&*subscriber)) && is_connected {
                survives(|| subscriber.on_reset());
            }
        }
    }

    pub(super) fn fail_over(&self) {
        let members = self.members.lock();
        let all: Vec<_> =
            members.values().flatten().filter_map(|member| member.subscriber.upgrade()).collect();
        drop(members);
        for subscriber in all {
            survives(|| subscriber.on_failover());
        }
    }

    /// The server has confirmed that `session` hears `name`.
    pub(super) fn confirm(&self, name: &str, session: SessionId, trusted_until: Instant) {
        for (subscriber, verdict) in
            self.reassign(Some(session), |other, current| other == name && current != Some(session))
        {
            survives(|| {
                subscriber.on_heartbeat(trusted_until.into_std());
                subscriber.on_reset();
            });
            let _ = verdict.map(|verdict| verdict.send(Ok(())));
        }
    }

    pub(super) fn extend_trust(&self, session: SessionId, until: Instant) {
        for (subscriber, _) in self.reassign(Some(session), |_, current| current == Some(session)) {
            survives(|| subscriber.on_heartbeat(until.into_std()));
        }
    }

    /// Tells those that `affected` picks, by name and session, that they hear nothing.
    pub(super) fn lose(&self, cause: &Error, affected: impl Fn(&str, Option<SessionId>) -> bool) {
        for (subscriber, verdict) in self.reassign(None, affected) {
            survives(|| subscriber.on_disconnected(cause));
            let _ = verdict.map(|verdict| verdict.send(Err(cause.clone())));
        }
    }

    /// A message on `channel` could not be read, so any key of the caches it concerns may be stale.
    pub(super) fn unreadable(&self, session: SessionId, channel: &str) {
        let mut logged = self.logged_unreadable.lock();
        if logged.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            *logged = Some(Instant::now());
            tracing::warn!(channel, "a malformed event resets the local tier");
        }
        drop(logged);
        let concerned = |name: &str, current| {
            current == Some(session) && (channel == name || channel == CLEAR_CHANNEL)
        };
        for (subscriber, _) in self.reassign(Some(session), concerned) {
            survives(|| subscriber.on_reset());
        }
    }

    fn reassign(
        &self,
        session: Option<SessionId>,
        affected: impl Fn(&str, Option<SessionId>) -> bool,
    ) -> Vec<(Arc<dyn CacheEvictedSubscriber>, Option<Verdict>)> {
        let mut moved = Vec::new();
        for (name, members) in self.members.lock().iter_mut() {
            for member in members.iter_mut().filter(|member| affected(name, member.session)) {
                member.session = session;
                moved.extend(
                    member
                        .subscriber
                        .upgrade()
                        .map(|subscriber| (subscriber, member.verdict.take())),
                );
            }
        }
        moved
    }
}

/// Keeps one subscriber's panic from ending the subscription of all. Returns whether `call` returned.
fn survives(call: impl FnOnce()) -> bool {
    let returned = catch_unwind(AssertUnwindSafe(call)).is_ok();
    if !returned {
        tracing::error!("a subscriber of the Redis bus panicked");
    }
    returned
}
