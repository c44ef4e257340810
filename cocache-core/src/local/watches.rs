//! Tells the audit whether one key has been invalidated. Stamps cannot: keys share them, and in a
//! busy cache they all move within seconds.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot::{self, error::TryRecvError},
    time::timeout,
};

use crate::key::StorageKey;

/// Nothing is ever sent. An invalidation drops the sender. The map has an order, so that a
/// simulation can repeat a run.
#[derive(Clone, Default)]
pub(super) struct Watches(Arc<Mutex<BTreeMap<StorageKey, oneshot::Sender<()>>>>);

impl Watches {
    /// `None` if the key is being watched already.
    pub(super) fn watch(&self, key: StorageKey) -> Option<Watch> {
        let mut senders = self.0.lock();
        if senders.contains_key(&key) {
            return None;
        }
        let (sender, invalidated) = oneshot::channel();
        senders.insert(Arc::clone(&key), sender);
        Some(Watch { key, invalidated, watches: self.clone() })
    }

    pub(super) fn notify(&self, key: &str) {
        self.0.lock().remove(key);
    }

    pub(super) fn notify_all(&self) {
        self.0.lock().clear();
    }
}

pub(crate) struct Watch {
    key: StorageKey,
    invalidated: oneshot::Receiver<()>,
    watches: Watches,
}

impl Watch {
    pub(crate) fn key(&self) -> &StorageKey {
        &self.key
    }

    /// Whether the key has not been invalidated since the watch began.
    pub(crate) fn is_quiet(&mut self) -> bool {
        self.invalidated.try_recv() == Err(TryRecvError::Empty)
    }

    /// Returns early if the key is invalidated.
    pub(crate) async fn stays_quiet_for(&mut self, duration: Duration) -> bool {
        self.is_quiet() && timeout(duration, &mut self.invalidated).await.is_err()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.invalidated.close();
        // After an invalidation, the sender under this key belongs to a newer watch.
        let mut senders = self.watches.0.lock();
        if senders.get(&self.key).is_some_and(oneshot::Sender::is_closed) {
            senders.remove(&self.key);
        }
    }
}
