//! The task that drives one connection. It writes whatever is queued in one go, and hands each
//! caller its replies.

use std::{collections::VecDeque, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use cocache_api::Error;
use tokio::sync::{mpsc, oneshot};

use super::{
    Epoch, Server,
    silence::{Silence, Timeout},
    window::Window,
};
use crate::wire::{Commands, Reply, Socket, unexpected};

/// A connection is replaced when its oldest request was given up on, and it has been silent this long.
const SUSPICIOUS_SILENCE: Duration = Duration::from_millis(250);
/// The kernel takes this many bytes at once, and then needs up to a second to send them unseen.
const SOCKET_BUFFER: u32 = 4 << 20;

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

/// A call that has been written, or is being written.
struct Sent {
    caller: Caller,
    commands: usize,
    bytes: usize,
    /// How many bytes the connection has written once it has written all of this call.
    end: u64,
    replies: Vec<Reply>,
}

pub(super) struct Pipeline {
    server: Arc<Server>,
    /// Closing it makes the node open another connection for later calls.
    inbox: mpsc::UnboundedReceiver<Call>,
    is_open: bool,
    waiting: VecDeque<Call>,
    sent: VecDeque<Sent>,
    window: Window,
    silence: Silence,
    queued_bytes: u64,
    written_bytes: u64,
    /// Whether several callers are at work, so that waiting a moment gets more into one write.
    is_crowded: bool,
}

impl Pipeline {
    pub(super) async fn run(
        server: Arc<Server>,
        inbox: mpsc::UnboundedReceiver<Call>,
        window: Window,
    ) {
        let mut pipeline = Self {
            server,
            inbox,
            is_open: true,
            waiting: VecDeque::new(),
            sent: VecDeque::new(),
            window,
            silence: Silence::new(),
            queued_bytes: 0,
            written_bytes: 0,
            is_crowded: false,
        };
        match pipeline.connect().await {
            Ok((socket, epoch)) => {
                let Err(cause) = pipeline.serve(socket, epoch).await;
                pipeline.fail_all(&cause, Failure::Unsent).await;
            }
            Err(cause) => pipeline.fail_all(&cause, Failure::Unreachable).await,
        }
    }

    /// Callers may give up meanwhile. The attempt goes on without them.
    async fn connect(&mut self) -> Result<(Socket, Epoch), Error> {
        let server = Arc::clone(&self.server);
        let limit = server.context.connect_timeout;
        self.silence.watch(Timeout::connect(limit));
        let mut connecting = pin!(server.connect());
        loop {
            tokio::select! {
                biased;
                connected = &mut connecting => return connected.map(|(socket, epoch, _)| (socket, epoch)),
                Some(silence) = self.silence.next_tick() => {
                    if silence >= limit {
                        return Err(server.connect_timed_out());
                    }
                    self.time_out(silence);
                }
                Some(call) = self.inbox.recv() => self.accept(call),
            }
        }
    }

    /// Returns why the connection has ended.
    async fn serve(&mut self, mut socket: Socket, epoch: Epoch) -> Result<Infallible, Error> {
        let mut replaced = pin!(epoch.clone().ended());
        self.silence.interrupt();
        while self.is_open || self.is_awaited() {
            while let Ok(call) = self.inbox.try_recv() {
                self.accept(call);
            }
            // Checked after the calls are taken: one that was made after a failover stays unsent.
            if !self.waiting.is_empty() && epoch.has_ended() {
                break;
            }
            self.send_waiting(&mut socket);
            tokio::select! {
                biased;
                transferred = socket.transfer() => {
                    let transferred = transferred?;
                    // A black hole takes bytes too, so only those of the oldest call are progress.
                    let is_oldest = self.sent.front().is_some_and(|oldest| oldest.end > self.written_bytes);
                    self.written_bytes += transferred.written as u64;
                    if transferred.read > 0 || is_oldest {
                        self.silence.interrupt();
                    }
                    self.hand_out_replies(&mut socket)?;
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
                silence = self.silence.next_tick() => match silence {
                    Some(silence) => self.check(silence),
                    None => self.ping(&mut socket),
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
        self.sent.iter().any(|sent| sent.caller.is_waiting()) || !self.waiting.is_empty()
    }

    fn send_waiting(&mut self, socket: &mut Socket) {
        while self.window.has_room()
            && let Some(Call { commands, epoch, mut caller }) = self.waiting.pop_front()
        {
            if epoch.is_some_and(|epoch| epoch.has_ended()) {
                caller.tell(Err(Failure::Unreachable(Error::unavailable(
                    "the Redis server has changed",
                ))));
            }
            if caller.is_waiting() {
                self.send(socket, &commands, caller);
            }
        }
    }

    fn send(&mut self, socket: &mut Socket, commands: &Commands, caller: Caller) {
        socket.queue(commands);
        let (commands, bytes) = (commands.count(), commands.bytes().len());
        self.window.sent(commands, bytes);
        self.queued_bytes += bytes as u64;
        let replies = Vec::with_capacity(commands);
        self.sent.push_back(Sent { caller, commands, bytes, end: self.queued_bytes, replies });
    }

    fn hand_out_replies(&mut self, socket: &mut Socket) -> Result<(), Error> {
        let mut answered = 0;
        while let Some(reply) = socket.take_reply()? {
            let oldest = self.sent.front_mut().ok_or_else(|| unexpected("no command"))?;
            oldest.replies.push(reply);
            if oldest.replies.len() == oldest.commands
                && let Some(Sent { mut caller, commands, bytes, replies, .. }) =
                    self.sent.pop_front()
            {
                self.window.answered(commands, bytes, replies.iter().map(size).sum());
                caller.tell(Ok(replies));
                answered += 1;
                self.is_crowded = answered > 1;
            }
        }
        Ok(())
    }

    fn check(&mut self, silence: Duration) {
        let Some(oldest) = self.sent.front() else {
            self.waiting.shrink_to_fit();
            return self.silence.rest();
        };
        let unseen = u32::try_from(oldest.bytes).unwrap_or(u32::MAX).min(SOCKET_BUFFER);
        let silence = silence.saturating_sub(Duration::from_secs(1) * unseen / SOCKET_BUFFER);
        let limit = oldest.caller.timeout.limit;
        if silence >= limit || (silence >= SUSPICIOUS_SILENCE && !oldest.caller.is_waiting()) {
            self.inbox.close();
        }
        self.time_out(silence);
    }

    /// Any reply will do. With none, the connection is replaced before a request has to find out.
    fn ping(&mut self, socket: &mut Socket) {
        self.silence.watch(Timeout::NONE);
        let nobody = Caller { timeout: Timeout::NONE, answer: None };
        self.send(socket, &Commands::of(&[&["PING"]]), nobody);
    }

    /// Fails the calls that bear no more silence, and forgets those whose callers have left.
    fn time_out(&mut self, silence: Duration) {
        if silence.is_zero() {
            return;
        }
        let sent =
            self.sent.iter_mut().map(|sent| (&mut sent.caller, Failure::Unanswered as fn(_) -> _));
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
        for mut sent in self.sent {
            sent.caller.tell(Err(Failure::Lost(cause.clone())));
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
