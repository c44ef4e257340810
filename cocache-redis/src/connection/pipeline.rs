//! The task that drives one connection. It passes calls on as far as the window has room, hands each
//! caller its replies, and watches for silence.

use std::{
    collections::{BTreeSet, VecDeque},
    convert::Infallible,
    mem::replace,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use cocache_api::{Error, ErrorKind};
use smallvec::SmallVec;
use tokio::sync::{mpsc, oneshot};

use super::{
    Epoch, Lane, Server,
    note::{NOTE_LIFE, Note},
    silence::{Silence, Timeout},
    window::Window,
};
use crate::wire::{Commands, Connection, Purpose, Reply, Traffic, unexpected};

/// A connection is replaced when its oldest request was given up on, and it has been silent this long.
const SUSPICIOUS_SILENCE: Duration = Duration::from_millis(250);
/// The kernel takes this many bytes at once, and then needs up to a second to send them unseen.
const SOCKET_BUFFER: u32 = 4 << 20;
/// Calls that are waiting together share a request, up to about this many commands and bytes. That saves
/// the `redis` crate work, and makes the first of them wait for the last.
const SHARED_COMMANDS: usize = 32;
const SHARED_BYTES: usize = 16 << 10;
/// The crate's buffers never shrink. So an idle connection is closed if it has carried a larger request.
const KEPT_BUFFER: usize = 1 << 20;

/// Why a call has no replies.
pub(super) enum Failure {
    /// The connection ended before the call was written.
    Unsent(Error),
    /// The connection ended afterwards, so the call may have been executed.
    Lost(Error),
    /// The call was never written, and another try would fare no better.
    Unreachable(Error),
    /// The call was written, and the server has been silent since.
    Unanswered(Error),
}

pub(super) type Answer = Result<Vec<Reply>, Failure>;

pub(super) struct Call {
    pub(super) commands: Commands,
    /// The call must not be sent once this epoch has ended.
    pub(super) epoch: Option<Epoch>,
    pub(super) caller: Caller,
}

pub(super) struct Caller {
    pub(super) timeout: Timeout,
    pub(super) answer: Option<oneshot::Sender<Answer>>,
}

impl Caller {
    fn is_waiting(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| !answer.is_closed())
    }

    fn tell(&mut self, answer: Answer) {
        if let Some(caller) = self.answer.take() {
            let _ = caller.send(answer);
        }
    }
}

/// The calls of one request that has been written, or is being written.
struct Sent {
    /// Each with the number of its commands.
    callers: SmallVec<[(Caller, usize); 1]>,
    /// The notes that it raises after its `commands`, each with its highest count before that.
    notes: SmallVec<[(Arc<Note>, i64); 1]>,
    commands: usize,
    bytes: usize,
    /// At least this many bytes have been written once all of this request has.
    end: u64,
}

impl Sent {
    fn is_awaited(&self) -> bool {
        self.callers.iter().any(|(caller, _)| caller.is_waiting())
    }
}

pub(super) struct Pipeline {
    server: Arc<Server>,
    lane: Lane,
    /// Closing it makes the node open another connection for later calls.
    inbox: mpsc::UnboundedReceiver<Call>,
    is_open: bool,
    waiting: VecDeque<Call>,
    sent: VecDeque<Sent>,
    window: Window,
    silence: Silence,
    has_large_buffers: bool,
    /// Whether several callers are at work, so that waiting a moment gets more into one write.
    is_crowded: bool,
}

impl Pipeline {
    pub(super) async fn run(server: Arc<Server>, lane: Lane, inbox: mpsc::UnboundedReceiver<Call>) {
        let mut pipeline = Self {
            server,
            lane,
            inbox,
            is_open: true,
            waiting: VecDeque::new(),
            sent: VecDeque::new(),
            window: Window::new(if matches!(lane, Lane::LargeReads | Lane::Pages(_)) {
                1 << 20
            } else {
                1 << 10
            }),
            silence: Silence::new(),
            has_large_buffers: false,
            is_crowded: false,
        };
        match pipeline.connect().await {
            Ok((connection, epoch)) => {
                let Err(cause) = pipeline.serve(connection, epoch).await;
                pipeline.fail_all(&cause, Failure::Unsent).await;
            }
            Err(cause) => pipeline.fail_all(&cause, Failure::Unreachable).await,
        }
    }

    /// Callers may give up meanwhile. The attempt goes on without them.
    async fn connect(&mut self) -> Result<(Connection, Epoch), Error> {
        let server = Arc::clone(&self.server);
        let limit = server.context.connect_timeout;
        self.silence.watch(Timeout::connect(limit));
        let mut connecting = pin!(server.connect(Purpose::Commands));
        let (connection, examined) = loop {
            tokio::select! {
                biased;
                connected = &mut connecting => break connected?,
                Some(silence) = self.silence.next_tick(|| false) => {
                    if silence >= limit {
                        return Err(server.connect_timed_out());
                    }
                    self.time_out(silence);
                }
                Some(call) = self.inbox.recv() => self.accept(call),
            }
        };
        // A replica that has lost its master would give its old values for ever. One in a cluster redirects.
        let is_in_cluster = examined.info.is_some_and(|info| info.mode() == Some("cluster"));
        if examined.is_replica && !is_in_cluster && self.lane.carries_reads() {
            return Err(server.replica_error(ErrorKind::Unavailable));
        }
        Ok((connection, examined.epoch))
    }

    /// Returns why the connection has ended.
    async fn serve(
        &mut self,
        mut connection: Connection,
        epoch: Epoch,
    ) -> Result<Infallible, Error> {
        let (mut replaced, socket) = (pin!(epoch.clone().ended()), connection.socket());
        let mut traffic = socket.traffic();
        self.silence.interrupt();
        while self.is_open || self.is_awaited() {
            while let Ok(call) = self.inbox.try_recv() {
                self.accept(call);
            }
            // Checked after the calls are taken: one that was made after a failover stays unsent.
            if !self.waiting.is_empty() && epoch.has_ended() {
                break;
            }
            self.send_waiting(&mut connection);
            let oldest_end = self.sent.front().map_or(0, |oldest| oldest.end);
            let has_moved = || {
                let Traffic { read, written } = replace(&mut traffic, socket.traffic());
                // A black hole takes bytes too, so only those of the oldest request are progress.
                traffic.read > read || (traffic.written > written && written < oldest_end)
            };
            tokio::select! {
                biased;
                replies = connection.replies() => {
                    let mut answered = self.hand_out(replies?)?;
                    while let Some(replies) = connection.arrived_replies() {
                        answered += self.hand_out(replies?)?;
                    }
                    self.is_crowded = answered > 1;
                }
                call = self.inbox.recv(), if self.is_open => match call {
                    Some(call) => {
                        self.accept(call);
                        if self.is_crowded || !self.sent.is_empty() {
                            tokio::task::yield_now().await;
                        }
                    }
                    None => self.is_open = false,
                },
                silence = self.silence.next_tick(has_moved) => match silence {
                    Some(silence) => self.check(silence),
                    None if self.has_large_buffers => self.inbox.close(),
                    None => self.ping(&mut connection),
                },
                () = &mut replaced => break,
            }
        }
        let address = &self.server.address;
        Err(Error::unavailable(format!("the connection to Redis at {address} was replaced")))
    }

    fn accept(&mut self, call: Call) {
        self.silence.watch(call.caller.timeout);
        self.waiting.push_back(call);
    }

    fn is_awaited(&self) -> bool {
        self.sent.iter().any(Sent::is_awaited) || !self.waiting.is_empty()
    }

    fn send_waiting(&mut self, connection: &mut Connection) {
        while !self.waiting.is_empty() && self.window.has_room() {
            let (mut all, mut callers) = (Commands::default(), SmallVec::new());
            while self.window.has_room()
                && (all.count() < SHARED_COMMANDS && all.bytes() < SHARED_BYTES)
                && let Some(Call { commands, epoch, mut caller }) = self.waiting.pop_front()
            {
                if epoch.is_some_and(|epoch| epoch.has_ended()) {
                    let changed = Error::unavailable("the Redis server has changed");
                    caller.tell(Err(Failure::Unreachable(changed)));
                }
                if caller.is_waiting() {
                    self.window.sent(commands.count(), commands.bytes());
                    callers.push((caller, commands.count()));
                    all.append(commands);
                }
            }
            if all.count() > 0 {
                self.send(connection, all, callers);
            }
        }
    }

    fn send(
        &mut self,
        connection: &mut Connection,
        mut all: Commands,
        callers: SmallVec<[(Caller, usize); 1]>,
    ) {
        let (commands, bytes) = (all.count(), all.bytes());
        let notes = self.raise_notes(&mut all);
        let start = self.sent.back().map_or(0, |last| last.end).max(connection.written());
        self.sent.push_back(Sent { callers, notes, commands, bytes, end: start + bytes as u64 });
        connection.send(all);
    }

    /// Adds the commands that let a later look show whether the server has lost these changes.
    fn raise_notes(&self, all: &mut Commands) -> SmallVec<[(Arc<Note>, i64); 1]> {
        let Some(main) = self.lane.carries_evictions().then(|| self.server.note()).flatten() else {
            return SmallVec::new();
        };
        let points: BTreeSet<_> = all.points.drain(..).collect();
        let on_shards =
            points.into_iter().map(|it| self.server.shard_notes.after_change(it, &main));
        let notes = on_shards.chain([Arc::clone(&main)]).map(|it| (Arc::clone(&it), it.highest()));
        let notes: SmallVec<[_; 1]> = notes.collect();
        for (note, _) in &notes {
            all.push(&["INCR", &note.key]);
        }
        // A key that this has made must expire, even if the process ends before its next heartbeat.
        for (note, _) in notes.iter().filter(|(_, before)| *before == 0) {
            all.push(&["PEXPIRE", &note.key, NOTE_LIFE]);
        }
        notes
    }

    /// Takes the `count` of a note that had reached `before` when it was asked for.
    fn record(&mut self, note: &Arc<Note>, before: i64, count: i64) {
        if note.record(before, count) {
            self.server.disconnect();
        }
        // The next request that raises it was sent before this answer, and still has to find more.
        let mut later = self.sent.iter_mut().flat_map(|sent| &mut sent.notes);
        if let Some((_, before)) = later.find(|(other, _)| Arc::ptr_eq(other, note)) {
            *before = count.max(*before);
        }
    }

    /// Takes the replies to the oldest request. Returns how many calls that had.
    fn hand_out(&mut self, mut replies: Vec<Reply>) -> Result<usize, Error> {
        let Sent { mut callers, notes, commands, bytes, .. } =
            self.sent.pop_front().ok_or_else(|| unexpected("no command"))?;
        let own = commands.min(replies.len());
        for ((note, before), reply) in notes.into_iter().zip(replies.drain(own..)) {
            if let Reply::Int(count) = reply {
                self.record(&note, before, count);
            }
        }
        let reply_bytes = replies.iter().map(size).sum();
        self.window.answered(commands, bytes, reply_bytes);
        self.has_large_buffers |= bytes.max(reply_bytes) > KEPT_BUFFER;
        if let [(only, _)] = &mut callers[..] {
            only.tell(Ok(replies));
        } else {
            let mut replies = replies.into_iter();
            for (caller, count) in &mut callers {
                caller.tell(Ok(replies.by_ref().take(*count).collect()));
            }
        }
        Ok(callers.len())
    }

    fn check(&mut self, silence: Duration) {
        let Some(oldest) = self.sent.front() else {
            self.waiting.shrink_to_fit();
            return self.silence.rest();
        };
        let unseen = u32::try_from(oldest.bytes).unwrap_or(u32::MAX).min(SOCKET_BUFFER);
        let silence = silence.saturating_sub(Duration::from_secs(1) * unseen / SOCKET_BUFFER);
        let is_overdue = oldest.callers.iter().any(|(caller, _)| silence >= caller.timeout.limit);
        if is_overdue || (silence >= SUSPICIOUS_SILENCE && !oldest.is_awaited()) {
            self.inbox.close();
        }
        self.time_out(silence);
    }

    /// Any reply will do. With none, the connection is replaced before a request has to find out.
    fn ping(&mut self, connection: &mut Connection) {
        let ping = Commands::of(&[&["PING"]]);
        self.silence.watch(Timeout::NONE);
        self.window.sent(ping.count(), ping.bytes());
        self.send(connection, ping, SmallVec::new());
    }

    /// Fails the calls that bear no more silence, and forgets those whose callers have left.
    fn time_out(&mut self, silence: Duration) {
        if silence.is_zero() {
            return;
        }
        let sent = self.sent.iter_mut().flat_map(|sent| &mut sent.callers);
        let sent = sent.map(|(caller, _)| (caller, Failure::Unanswered as fn(_) -> _));
        let waiting =
            self.waiting.iter_mut().map(|call| (&mut call.caller, Failure::Unreachable as _));
        for (caller, failure) in sent.chain(waiting) {
            if caller.timeout.limit <= silence && caller.is_waiting() {
                caller.tell(Err(failure(caller.timeout.error(&self.server.address))));
            }
        }
        self.waiting.retain(|call| call.caller.is_waiting());
    }

    async fn fail_all(mut self, cause: &Error, unsent: fn(Error) -> Failure) {
        self.inbox.close();
        for (mut caller, _) in self.sent.into_iter().flat_map(|sent| sent.callers) {
            caller.tell(Err(Failure::Lost(cause.clone())));
        }
        while let Some(call) = self.inbox.recv().await {
            self.waiting.push_back(call);
        }
        for mut call in self.waiting {
            call.caller.tell(Err(unsent(cause.clone())));
        }
    }
}

fn size(reply: &Reply) -> usize {
    match reply {
        Reply::BulkString(bytes) => bytes.len(),
        Reply::Array(parts) => parts.iter().map(size).sum(),
        _ => 0,
    }
}
