//! Which server is behind an address.
//!
//! A name, a proxy or a restart can put another server there. So each new connection *examines* who it
//! has reached before it carries a request, and so does each heartbeat. If that is someone new, or has
//! lost writes, all older connections end, and the caches are told of a failover.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use cocache_api::{Error, ErrorKind};
use parking_lot::{Mutex, RwLock};
use tokio::{sync::watch, time::Instant};

use super::{
    context::{Context, Gap},
    direct,
    info::Info,
    note::{self, Ask, Expectation, Fate, Note},
    shards::ShardNotes,
};
use crate::{
    format::namespace::Namespace,
    wire::{Address, Commands, Connection, Dialer, Purpose, Refusal},
};

/// Connections that lead to a replica are replaced no more often than this.
const REDIAL_INTERVAL: Duration = Duration::from_secs(1);
/// A server that has denied notes is asked again after this time.
const DENIAL: Duration = Duration::from_secs(60);

/// The time during which connections to an address may be used. Each belongs to one epoch.
#[derive(Clone)]
pub(crate) struct Epoch(watch::Receiver<u64>, u64);

impl Epoch {
    pub(crate) fn has_ended(&self) -> bool {
        *self.0.borrow() != self.1
    }

    pub(crate) async fn ended(mut self) {
        let _ = self.0.wait_for(|current| *current != self.1).await;
    }
}

/// What an examination has found.
pub(crate) struct Examined {
    /// That of the connections to this server.
    pub(crate) epoch: Epoch,
    /// See [`Server::known`].
    pub(crate) name: String,
    /// `None` if `INFO` is not allowed.
    pub(crate) info: Option<Info>,
    pub(crate) is_replica: bool,
}

impl Examined {
    /// Whether the server says who it is.
    pub(crate) fn has_run_id(&self) -> bool {
        self.info.as_ref().is_some_and(|info| info.run_id().is_some())
    }
}

/// The server that was last reached.
struct Identity {
    /// `None` if `INFO` is not allowed.
    info: Option<Info>,
    /// `None` until a note has been left.
    history: Option<i64>,
}

impl Identity {
    fn process(&self) -> &str {
        self.info.as_ref().map_or("", Info::process)
    }

    fn name(&self) -> String {
        match self.history {
            None | Some(0) => self.process().to_owned(),
            Some(history) => format!("{}+{history}", self.process()),
        }
    }

    fn continues(&self, earlier: &Self) -> bool {
        match (&self.info, &earlier.info) {
            (Some(info), Some(earlier)) => info.continues(earlier),
            _ => self.process() == earlier.process(),
        }
    }
}

enum Notes {
    /// No cache has needed them yet.
    Off,
    Kept(Arc<Note>),
    Denied(Instant),
}

pub(crate) struct Server {
    pub(crate) address: Address,
    pub(crate) context: Arc<Context>,
    dialer: Arc<Dialer>,
    /// A sentinel holds no data, and is not examined.
    is_sentinel: bool,
    /// Whether any connection so far may have passed through a proxy.
    may_have_proxy: AtomicBool,
    /// It is locked while the caches are told of a change, so that no connection to the new server gets
    /// going before they know.
    identity: tokio::sync::Mutex<Option<Identity>>,
    notes: RwLock<Notes>,
    pub(crate) shard_notes: ShardNotes,
    dropped_keys: AtomicU64,
    epoch: watch::Sender<u64>,
    redialled: Mutex<Option<Instant>>,
}

impl Server {
    pub(crate) fn new(address: Address, dialer: Arc<Dialer>, context: Arc<Context>) -> Self {
        let (identity, dropped_keys, epoch, redialled) = Default::default();
        let notes = Notes::Off.into();
        Self {
            address,
            context,
            dialer,
            is_sentinel: false,
            may_have_proxy: false.into(),
            identity,
            notes,
            shard_notes: ShardNotes::default(),
            dropped_keys,
            epoch,
            redialled,
        }
    }

    pub(crate) fn sentinel(dialer: Dialer, context: Arc<Context>) -> Self {
        let server =
            Self::new(dialer.address().clone(), Arc::new(dialer.without_callback()), context);
        Self { is_sentinel: true, ..server }
    }

    pub(crate) async fn connect(&self, purpose: Purpose) -> Result<(Connection, Examined), Error> {
        let greeting = if self.is_sentinel { Commands::default } else { greeting };
        let (mut connection, mut replies) =
            self.dialer.connect(&self.address, purpose, greeting).await?;
        let examined = if self.is_sentinel {
            Examined { epoch: self.epoch(), name: String::new(), info: None, is_replica: false }
        } else {
            let seen = replies.pop().zip(connection.socket().own_end());
            let is_direct = seen.is_some_and(|(reply, end)| direct::is_direct(&reply, end));
            self.may_have_proxy.fetch_or(!is_direct, Relaxed);
            let info = Info::parse(&self.address, &replies)?;
            self.examine(info, &mut connection).await?
        };
        Ok((connection, examined))
    }

    /// Takes what the server has just said in `INFO`, and checks the note.
    pub(super) async fn examine(
        &self,
        info: Option<Info>,
        server: &mut impl Ask,
    ) -> Result<Examined, Error> {
        let mut found = Identity { info, history: None };
        // The `INFO` of a server without an id may be that of any replica behind a proxy.
        let mut is_replica =
            found.info.as_ref().is_some_and(|it| it.run_id().is_some() && it.is_replica());
        self.check_shards(found.info.as_ref(), server).await?;
        let mut checked = None;
        while let Some((note, expected)) = self.expectation(&found).await {
            let reply = server.ask(note.script(found.process(), &expected)).await?;
            if let Some((count, history)) = reply.first().and_then(note::read_reply) {
                note.record(expected.highest, count);
                found.history = Some(history);
            } else if let Some(refusal) = reply.first().and_then(Refusal::of) {
                is_replica |= refusal.is("READONLY");
                self.note_was_refused(refusal)?;
            }
            let is_first_round = checked.replace(Arc::clone(&note)).is_none();
            if !(is_first_round && note.fate() == Fate::Gone) {
                break;
            }
            if self.has_made_room(server).await? {
                self.replace_note(&note);
            } else {
                note.set_lost();
            }
        }
        match &found.info {
            None => drop(self.context.note_gap(Gap::Info)),
            Some(info) if info.run_id().is_none() => drop(self.context.note_gap(Gap::RunId)),
            Some(info) if info.may_have_replicas() && self.may_have_proxy.load(Relaxed) => {
                // A replica that has just been added may have answered reads already.
                if self.context.note_gap(Gap::Proxy) && self.known().await.is_some() {
                    self.context.fail_over();
                }
            }
            Some(_) => {}
        }
        let info = found.info.clone();
        let (name, epoch) = self.recognise(found, checked).await;
        Ok(Examined { epoch, name, info, is_replica })
    }

    /// A loss on a hidden shard counts as a loss of the server's own note.
    async fn check_shards(&self, info: Option<&Info>, server: &mut impl Ask) -> Result<(), Error> {
        let Some(note) = self.note() else { return Ok(()) };
        let is_in_cluster = info.is_some_and(|info| info.mode() == Some("cluster"));
        if self.may_have_proxy.load(Relaxed) && !is_in_cluster {
            self.shard_notes.probe(&note, server).await?;
        }
        if !self.shard_notes.check(server).await? {
            note.set_lost();
        }
        Ok(())
    }

    /// What the note should be on the server that was `found`, if one is kept.
    async fn expectation(&self, found: &Identity) -> Option<(Arc<Note>, Expectation)> {
        let (known, note) = (self.identity.lock().await, self.note()?);
        let mut expected = Expectation::default();
        if let Some(known) = known.as_ref().filter(|known| known.process() == found.process()) {
            expected.highest = if note.fate() == Fate::Intact { note.highest() } else { 0 };
            expected.history = known.history.unwrap_or(0);
            expected.has_lost = note.fate() == Fate::Lost || !found.continues(known);
        }
        let info = found.info.as_ref();
        if info.and_then(Info::run_id).is_none() {
            let uptime = info.and_then(|info| info.number("uptime_in_seconds"));
            expected.uptime = Some(uptime.unwrap_or(u32::MAX));
        }
        Some((note, expected))
    }

    /// Whether the server has dropped keys for lack of memory since this was last asked.
    async fn has_made_room(&self, server: &mut impl Ask) -> Result<bool, Error> {
        let replies = server.ask(Commands::of(&[&["INFO", "stats"]])).await?;
        let info = Info::parse(&self.address, &replies)?.unwrap_or_default();
        let dropped = info.number("evicted_keys").unwrap_or(0);
        Ok(self.dropped_keys.swap(dropped, Relaxed) < dropped)
    }

    /// Fails if the server will soon have data that could not be checked.
    fn note_was_refused(&self, refusal: Refusal<'_>) -> Result<(), Error> {
        if refusal.kind() == ErrorKind::Denied {
            *self.notes.write() = Notes::Denied(Instant::now());
            self.context.note_gap(if refusal.says("key") { Gap::Markers } else { Gap::Notes });
        } else {
            // A note that has not been raised proves nothing when it is read back.
            self.context.watermark.mark_everything();
        }
        if refusal.is("LOADING") { Err(refusal.error(&self.address)) } else { Ok(()) }
    }

    /// Tells the caches if the server has changed. Returns its name and its epoch.
    async fn recognise(&self, mut found: Identity, note: Option<Arc<Note>>) -> (String, Epoch) {
        let mut known = self.identity.lock().await;
        // Examinations overlap. A note that has been replaced has had its failover.
        let mut has_changed =
            note.is_some_and(|note| note.fate() == Fate::Lost && self.keeps(&note));
        if let Some(earlier) = &*known {
            if earlier.process() == found.process() {
                found.history = found.history.max(earlier.history);
            }
            has_changed |= !found.continues(earlier)
                || earlier.history.is_some_and(|earlier| Some(earlier) != found.history);
        }
        let name = known.insert(found).name();
        if has_changed {
            self.shard_notes.clear();
            self.note().inspect(|note| self.replace_note(note));
            self.assume_failover();
        }
        (name, self.epoch())
    }

    /// Keeps a note from now on, under the hash `tag` that is this master's.
    pub(crate) fn keep_notes(&self, tag: u32, namespace: &Namespace) {
        let mut notes = self.notes.write();
        match &*notes {
            Notes::Kept(kept) if kept.tag == tag => {}
            Notes::Denied(at) if at.elapsed() < DENIAL => {}
            _ => *notes = Notes::Kept(Note::new(namespace.clone(), tag)),
        }
    }

    pub(super) fn note(&self) -> Option<Arc<Note>> {
        if let Notes::Kept(note) = &*self.notes.read() { Some(Arc::clone(note)) } else { None }
    }

    /// A command that only a master takes. Its key is absent, so nothing changes. There is none where no
    /// notes are kept.
    pub(crate) fn no_op_write(&self) -> Option<Commands> {
        Some(Commands::of(&[&["PEXPIRE", &self.note()?.unused_key, "1"]]))
    }

    fn replace_note(&self, old: &Arc<Note>) {
        if let Notes::Kept(note) = &mut *self.notes.write()
            && Arc::ptr_eq(note, old)
        {
            *note = note.successor();
        }
    }

    pub(super) fn keeps(&self, note: &Arc<Note>) -> bool {
        self.note().is_some_and(|kept| Arc::ptr_eq(&kept, note))
    }

    /// Whether [`known`](Self::known) has all that can be known of the name.
    pub(crate) fn has_tried_notes(&self) -> bool {
        !matches!(*self.notes.read(), Notes::Off)
    }

    /// Whether it is worth asking for `INFO` on a connection that is open.
    pub(super) async fn allows_info(&self) -> bool {
        self.identity.lock().await.as_ref().is_none_or(|known| known.info.is_some())
    }

    /// The name of the server that was last reached, and the epoch of connections to it. There is none
    /// before the first connection.
    ///
    /// The name stands for one unbroken history of writes. It is the `run_id`, with a number if a note has
    /// shown a loss or there is no such id. It is empty if there is neither.
    pub(crate) async fn known(&self) -> Option<(String, Epoch)> {
        self.identity.lock().await.as_ref().map(|known| (known.name(), self.epoch()))
    }

    /// Ends every connection, and tells the caches. Returns the new epoch.
    pub(crate) fn assume_failover(&self) -> Epoch {
        self.disconnect();
        self.context.fail_over();
        self.epoch()
    }

    /// For a server that has turned out to be a replica: its name may lead to the master by now.
    pub(crate) fn redial(&self) {
        let mut last = self.redialled.lock();
        if last.is_none_or(|last| last.elapsed() >= REDIAL_INTERVAL) {
            *last = Some(Instant::now());
            self.disconnect();
        }
    }

    /// Ends every connection. No request gets through until a new one has examined the server.
    pub(super) fn disconnect(&self) {
        self.epoch.send_modify(|epoch| *epoch += 1);
    }

    pub(crate) fn connect_timed_out(&self) -> Error {
        let (address, limit) = (&self.address, self.context.connect_timeout);
        let cause =
            format!("Redis at {address} did not answer within `connect_timeout` ({limit:?})");
        Error::new(ErrorKind::Timeout, cause)
    }

    pub(crate) fn replica_error(&self, kind: ErrorKind) -> Error {
        Error::new(
            kind,
            format!(
                "Redis at {} is a read-only replica; unless a failover is under way, give the address of its master",
                self.address
            ),
        )
    }

    pub(super) fn epoch(&self) -> Epoch {
        let current = self.epoch.subscribe();
        let number = *current.borrow();
        Epoch(current, number)
    }
}

/// What a new connection asks first.
fn greeting() -> Commands {
    let mut commands = Info::request();
    commands.push(&direct::QUESTION);
    commands
}
