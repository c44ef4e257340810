//! One server, with a connection for each kind of request.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use cocache_api::{Error, Tick};
use parking_lot::RwLock;
use tokio::{
    runtime::{self, Handle},
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{
    Epoch, Examined, Gap, Info, Lane, Server, Timeout,
    background::spawn_on,
    note::Ask,
    pipeline::{Call, Caller, Failure, Pipeline},
    watermark::Round,
};
use crate::wire::{Address, Commands, Refusal, Reply, parsed};

/// Enough to get past a connection that was closed while idle, and then a change of server.
const ATTEMPTS: usize = 3;

/// How to send a request.
#[derive(Clone, Copy)]
pub(crate) struct Delivery<'a> {
    lane: Lane,
    timeout: Timeout,
    repeatable: bool,
    /// Whose connection to use, if not the caller's.
    runtime: Option<&'a Handle>,
    epoch: Option<&'a Epoch>,
    in_doubt: Option<&'a AtomicBool>,
}

impl<'a> Delivery<'a> {
    /// If its connection ends before the reply, the request is sent again on a new one.
    pub(crate) fn new(lane: Lane, timeout: Timeout) -> Self {
        Self { lane, timeout, repeatable: true, runtime: None, epoch: None, in_doubt: None }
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

/// A wait for replicas that has ended.
pub(crate) struct Waited {
    pub(crate) began: Tick,
    pub(crate) replicas: u32,
    pub(crate) outcome: Result<(), Error>,
}

pub(crate) struct Node {
    pub(crate) server: Arc<Server>,
    /// It is locked during a wait.
    pub(crate) last_wait: tokio::sync::Mutex<Option<Waited>>,
    connections: RwLock<Vec<Connection>>,
    /// A runtime that has read a value since the last heartbeat. Nearly every read finds it set.
    reader: RwLock<Option<Handle>>,
}

impl Node {
    pub(crate) fn new(server: Server) -> Arc<Self> {
        Arc::new(Self {
            server: Arc::new(server),
            last_wait: None.into(),
            connections: RwLock::default(),
            reader: RwLock::default(),
        })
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
            self.submit(delivery, Call { commands: commands(), epoch, caller });
            let answer = answered.await.unwrap_or_else(|_| {
                Err(Failure::Lost(Error::unavailable(
                    "the runtime of a Redis connection has ended",
                )))
            });
            attempts += 1;
            match answer {
                Ok(replies) => {
                    if replies.iter().filter_map(Refusal::of).any(|it| it.is("READONLY")) {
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
        let refusal = replies.iter().find_map(Refusal::of).map(|it| it.error(self.address()));
        refusal.map_or(Ok(replies), Err)
    }

    /// Asks who the server is by now, as a new connection does.
    pub(crate) async fn examine(&self, delivery: Delivery<'_>) -> Result<Examined, Error> {
        let mut attempts = 1;
        loop {
            // All answers have to be from one server.
            let epoch = self.server.epoch();
            match self.examine_within(delivery.within(&epoch)).await {
                Err(_) if epoch.has_ended() && attempts < ATTEMPTS => attempts += 1,
                examined => return examined,
            }
        }
    }

    async fn examine_within(&self, delivery: Delivery<'_>) -> Result<Examined, Error> {
        let mut info = None;
        if self.server.allows_info().await {
            info = Info::parse(self.address(), &self.send(delivery, Info::request).await?)?;
        }
        self.server.examine(info, &mut (self, delivery)).await
    }

    /// Raises the note and reads it back as a value is read, to see whether that reaches a replica.
    pub(crate) async fn check_reads(&self, timeout: Timeout) -> Result<(), Error> {
        let on = |lane| Delivery::new(lane, timeout);
        self.raise_and_read_back(on(Lane::Changes), on(Lane::Reads)).await
    }

    /// The same for a heartbeat, which has ended `round` and then raised the note. An instance that reads
    /// nothing is left idle.
    pub(crate) async fn recheck_reads(
        &self,
        round: Round,
        patience: Duration,
    ) -> Result<(), Error> {
        let Some(reader) = self.reader.write().take() else { return Ok(()) };
        let on = |runtime| Delivery {
            runtime: Some(runtime),
            ..Delivery::new(Lane::Reads, Timeout::NONE)
        };
        if let Ok(Ok(())) = timeout(patience, self.read_note_back(round, on(&reader))).await {
            return Ok(());
        }
        // The reader's runtime may have ended, or stand still between two calls.
        let control = Delivery::new(Lane::Control, Timeout::NONE);
        self.raise_and_read_back(control, on(&self.server.context.background)).await
    }

    async fn raise_and_read_back(
        &self,
        raising: Delivery<'_>,
        reads: Delivery<'_>,
    ) -> Result<(), Error> {
        // Opening the connection afterwards would give a replica time to hide that it lags.
        self.send(reads, || Commands::of(&[&["PING"]])).await?;
        let round = self.server.context.watermark.end_round();
        self.examine(raising).await?;
        self.read_note_back(round, reads).await
    }

    async fn read_note_back(&self, round: Round, reads: Delivery<'_>) -> Result<(), Error> {
        let context = &self.server.context;
        let Some(note) = self.server.note().filter(|_| !context.has(Gap::LateReads)) else {
            // Without the right to notes, there is no way to know.
            if self.server.has_tried_notes() {
                context.watermark.rise_to(round);
            }
            return Ok(());
        };
        let highest = note.highest();
        let count = match self.send(reads, || Commands::of(&[&["GET", &note.key]])).await?.first() {
            Some(Reply::Nil) => Some(0),
            reply => reply.and_then(parsed),
        };
        let Some(count) = count.filter(|_| highest > 0) else { return Ok(()) };
        if count >= highest {
            context.watermark.rise_to(round);
            return Ok(());
        }
        // It is low on the master too if writes were lost just now, and is replaced then.
        self.examine(Delivery::new(Lane::Control, reads.timeout)).await?;
        // Where a proxy was suspected, no value has been read plainly.
        if self.server.keeps(&note) && context.note_gap(Gap::LateReads) && !context.has(Gap::Proxy)
        {
            self.server.assume_failover();
        }
        Ok(())
    }

    fn submit(&self, Delivery { lane, runtime: other, .. }: Delivery<'_>, call: Call) {
        let current = Handle::try_current().ok().filter(|_| lane != Lane::Control);
        let runtime = other.or(current.as_ref()).unwrap_or(&self.server.context.background);
        if lane == Lane::Reads && other.is_none() && self.reader.read().is_none() {
            *self.reader.write() = Some(runtime.clone());
        }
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
        spawn_on(runtime, Pipeline::run(Arc::clone(&self.server), lane, inbox));
        connections.retain(|open| !open.calls.is_closed());
        connections.push(Connection { runtime: runtime.id(), lane, calls });
    }
}

impl Ask for (&Node, Delivery<'_>) {
    async fn ask(&mut self, commands: Commands) -> Result<Vec<Reply>, Error> {
        self.0.send(self.1, || commands.clone()).await
    }
}
