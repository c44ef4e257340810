//! One server, with a connection for each kind of request.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use cocache_api::Error;
use parking_lot::RwLock;
use tokio::{
    runtime::{self, Handle},
    sync::{mpsc, oneshot},
};

use super::{
    Epoch, Server, Timeout,
    background::spawn_on,
    pipeline::{Call, Caller, Failure, Pipeline},
    window::Window,
};
use crate::wire::{Address, Commands, Reply, from_server};

/// Enough to get past a connection that was closed while idle, and then a change of server.
const ATTEMPTS: usize = 3;

/// A connection answers in order, so requests that must not wait for each other get one each. It
/// is opened when it is first needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Heartbeats and the search for masters, on the background thread.
    Control,
    /// Evictions, fences, events, and small values that are set.
    Changes,
    /// Small reads, with their leases and fills.
    Reads,
    LargeReads,
    LargeWrites,
    /// Appends to journals.
    Journal,
    /// Appends that wait for replicas.
    Replicated,
}

/// How to send a request.
#[derive(Clone, Copy)]
pub(crate) struct Delivery<'a> {
    lane: Lane,
    timeout: Timeout,
    repeatable: bool,
    epoch: Option<&'a Epoch>,
    in_doubt: Option<&'a AtomicBool>,
}

impl<'a> Delivery<'a> {
    /// If its connection ends before the reply, the request is sent again on a new one.
    pub(crate) fn new(lane: Lane, timeout: Timeout) -> Self {
        Self { lane, timeout, repeatable: true, epoch: None, in_doubt: None }
    }

    pub(crate) fn limit(self) -> std::time::Duration {
        self.timeout.limit
    }

    /// For a request that must not be executed twice.
    pub(crate) fn at_most_once(self) -> Self {
        Self { repeatable: false, ..self }
    }

    /// [`at_most_once`](Self::at_most_once), and sets `in_doubt` if it fails after it was sent.
    pub(crate) fn noting(self, in_doubt: &'a AtomicBool) -> Self {
        Self { in_doubt: Some(in_doubt), ..self.at_most_once() }
    }

    /// For a request that must not reach another server.
    pub(crate) fn within(self, epoch: &'a Epoch) -> Self {
        Self { epoch: Some(epoch), ..self }
    }
}

/// A connection is driven on the runtime of its callers. That spares each request two hops between
/// threads, and lets a cache outlive the runtime that it was first used on.
struct Connection {
    runtime: runtime::Id,
    lane: Lane,
    calls: mpsc::UnboundedSender<Call>,
}

pub(crate) struct Node {
    pub(crate) server: Arc<Server>,
    connections: RwLock<Vec<Connection>>,
}

impl Node {
    pub(crate) fn new(server: Server) -> Arc<Self> {
        Arc::new(Self { server: Arc::new(server), connections: RwLock::default() })
    }

    pub(crate) fn address(&self) -> &Address {
        &self.server.address
    }

    /// One reply for each of the commands, which may be an error reply.
    pub(crate) async fn send(
        &self,
        delivery: Delivery<'_>,
        commands: impl Fn() -> Commands,
    ) -> Result<Vec<Reply>, Error> {
        let mut attempts = 0;
        loop {
            let (answer, answered) = oneshot::channel();
            let caller = Caller { timeout: delivery.timeout, answer: Some(answer) };
            let epoch = delivery.epoch.cloned();
            self.submit(delivery.lane, Call { commands: commands(), epoch, caller });
            let answer = answered.await.unwrap_or_else(|_| {
                Err(Failure::Lost(Error::unavailable(
                    "the runtime of a Redis connection has ended",
                )))
            });
            attempts += 1;
            match answer {
                Ok(replies) => {
                    if replies.iter().any(is_read_only) {
                        self.server.redial();
                    }
                    return Ok(replies);
                }
                Err(Failure::Unsent(_)) if attempts < ATTEMPTS => {}
                Err(Failure::Lost(_)) if attempts < ATTEMPTS && delivery.repeatable => {}
                Err(Failure::Unsent(cause) | Failure::Unreachable(cause)) => return Err(cause),
                Err(Failure::Lost(cause) | Failure::Unanswered(cause)) => {
                    if let Some(in_doubt) = delivery.in_doubt {
                        in_doubt.store(true, Relaxed);
                    }
                    return Err(cause);
                }
            }
        }
    }

    /// Sends `commands` on the control lane, within the connect timeout.
    pub(crate) async fn ask(&self, commands: impl Fn() -> Commands) -> Result<Vec<Reply>, Error> {
        let timeout = Timeout::connect(self.server.context.connect_timeout);
        self.send(Delivery::new(Lane::Control, timeout), commands).await
    }

    /// `replies`, unless one of them is an error.
    pub(crate) fn accepted(&self, replies: Vec<Reply>) -> Result<Vec<Reply>, Error> {
        match replies.iter().find(|reply| matches!(reply, Reply::Error(_))) {
            Some(Reply::Error(refusal)) => Err(from_server(self.address(), refusal)),
            _ => Ok(replies),
        }
    }

    fn submit(&self, lane: Lane, call: Call) {
        let current = Handle::try_current().ok().filter(|_| lane != Lane::Control);
        let runtime = current.as_ref().unwrap_or(&self.server.context.background);
        let offer = |connections: &[Connection], call| {
            let is_ours = |open: &&Connection| open.runtime == runtime.id() && open.lane == lane;
            match connections.iter().find(is_ours) {
                Some(open) => open.calls.send(call).err().map(|closed| closed.0),
                None => Some(call),
            }
        };
        let Some(call) = offer(&self.connections.read(), call) else { return };
        let mut connections = self.connections.write();
        let Some(call) = offer(&connections, call) else { return };

        let (calls, inbox) = mpsc::unbounded_channel();
        let _ = calls.send(call);
        let window = Window::new(if lane == Lane::LargeReads { 1 << 20 } else { 1 << 10 });
        spawn_on(runtime, Pipeline::run(Arc::clone(&self.server), inbox, window));
        connections.retain(|open| !open.calls.is_closed());
        connections.push(Connection { runtime: runtime.id(), lane, calls });
    }
}

fn is_read_only(reply: &Reply) -> bool {
    // Redis 6 wraps the error of a script in one of its own.
    matches!(reply, Reply::Error(refusal) if refusal.contains("READONLY"))
}
