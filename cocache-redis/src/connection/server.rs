//! Which server is behind an address.
//!
//! A name, a proxy or a restart can put another server there. So each new connection asks who it
//! has reached before it carries a request. If that is someone new, all older connections end, and
//! the caches are told of a failover.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use cocache_api::{Error, ErrorKind};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::watch, time::Instant};

use super::info::{Identity, Info};
use crate::wire::{Address, Dialer, Socket};

/// Connections that lead to a replica are replaced no more often than this.
const REDIAL_INTERVAL: Duration = Duration::from_secs(1);

/// What all servers of a deployment share.
pub(crate) struct Context {
    pub(crate) connect_timeout: Duration,
    pub(crate) background: Handle,
    /// Tells the caches that a master may lack their latest writes.
    pub(crate) on_failover: Box<dyn Fn() + Send + Sync>,
    pub(crate) warned_of_info: AtomicBool,
    pub(crate) warned_of_markers: AtomicBool,
}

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

pub(crate) struct Server {
    pub(crate) address: Address,
    pub(crate) context: Arc<Context>,
    dialer: Arc<Dialer>,
    /// `None` for a sentinel, which holds no data. It is locked while the caches are told of a
    /// change, so that no connection to the new server gets going before they know.
    identity: Option<tokio::sync::Mutex<Option<Identity>>>,
    epoch: watch::Sender<u64>,
    redialled: Mutex<Option<Instant>>,
}

impl Server {
    pub(crate) fn new(address: Address, dialer: Arc<Dialer>, context: Arc<Context>) -> Self {
        let (identity, epoch, redialled) = Default::default();
        Self { address, context, dialer, identity: Some(identity), epoch, redialled }
    }

    pub(crate) fn sentinel(dialer: Dialer, context: Arc<Context>) -> Self {
        let server =
            Self::new(dialer.address().clone(), Arc::new(dialer.without_callback()), context);
        Self { identity: None, ..server }
    }

    /// A new connection, with its epoch and with what the server said, if `INFO` is allowed.
    pub(crate) async fn connect(&self) -> Result<(Socket, Epoch, Option<Info>), Error> {
        let mut socket = self.dialer.connect(&self.address).await?;
        if self.identity.is_none() {
            return Ok((socket, self.epoch(), None));
        }
        socket.queue(&Info::request());
        // A server that turns the connection away sends one error, and no second reply.
        let first = [socket.reply().await?];
        Info::parse(&self.address, &first)?;
        let [first] = first;
        let info = Info::parse(&self.address, &[first, socket.reply().await?])?;
        let epoch = if let Some(info) = &info {
            self.recognise(info).await
        } else {
            self.warn_of_info();
            self.epoch()
        };
        Ok((socket, epoch, info))
    }

    /// Takes note of who answered, and returns the epoch of connections to that server.
    pub(crate) async fn recognise(&self, info: &Info) -> Epoch {
        let Some(identity) = &self.identity else { return self.epoch() };
        let mut known = identity.lock().await;
        if known.replace(info.identity()).is_some_and(|earlier| !info.continues(&earlier)) {
            self.assume_failover();
        }
        self.epoch()
    }

    /// The present epoch, if its connections lead to the process `run_id`.
    pub(crate) async fn epoch_of(&self, run_id: &str) -> Option<Epoch> {
        let known = self.identity.as_ref()?.lock().await;
        known.as_ref().filter(|known| known.run_id == run_id).map(|_| self.epoch())
    }

    /// The `run_id` of the server that was last reached, and the epoch of connections to it. The id is
    /// empty if `INFO` is not allowed, and there is none before the first connection.
    pub(crate) async fn known(&self) -> Option<(String, Epoch)> {
        let known = self.identity.as_ref()?.lock().await;
        let unknowable = self.context.warned_of_info.load(Relaxed).then(String::new);
        Some((known.as_ref().map(|known| known.run_id.clone()).or(unknowable)?, self.epoch()))
    }

    /// Ends every connection, and tells the caches. Returns the new epoch.
    pub(crate) fn assume_failover(&self) -> Epoch {
        self.disconnect();
        (self.context.on_failover)();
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

    pub(crate) fn connect_timed_out(&self) -> Error {
        let (address, limit) = (&self.address, self.context.connect_timeout);
        let cause =
            format!("Redis at {address} did not answer within `connect_timeout` ({limit:?})");
        Error::new(ErrorKind::Timeout, cause)
    }

    pub(crate) fn warn_of_markers(&self) {
        if !self.context.warned_of_markers.swap(true, Relaxed) {
            tracing::warn!(
                "Redis does not allow the keys of markers (the right `~cocache::*`), so a restart from a snapshot goes unnoticed"
            );
        }
    }

    fn disconnect(&self) {
        self.epoch.send_modify(|epoch| *epoch += 1);
    }

    fn epoch(&self) -> Epoch {
        let current = self.epoch.subscribe();
        let number = *current.borrow();
        Epoch(current, number)
    }

    fn warn_of_info(&self) {
        if !self.context.warned_of_info.swap(true, Relaxed) {
            tracing::warn!(
                "Redis does not allow INFO (the right `+info`), so a restart from a snapshot goes unnoticed, and every new subscription counts as a failover"
            );
        }
    }
}
