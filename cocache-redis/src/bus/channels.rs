//! The channels that are subscribed to on one master: those whose slots it owns.

use std::{collections::BTreeSet, sync::Arc};

use tokio::sync::watch;

use super::subscribers::Subscribers;
use crate::{connection::Node, topology::Known};

#[derive(Clone, Copy)]
pub(super) struct Channels<'a> {
    pub(super) master: &'a Node,
    pub(super) known: &'a watch::Receiver<Known>,
    pub(super) subscribers: &'a Subscribers,
}

impl Channels<'_> {
    pub(super) fn has(self, name: &str) -> bool {
        match &*self.known.borrow() {
            Some(Ok(layout)) => layout.master(name.as_bytes()).address() == self.master.address(),
            _ => false,
        }
    }

    pub(super) fn names(self) -> BTreeSet<Arc<str>> {
        self.subscribers.names().into_iter().filter(|name| self.has(name)).collect()
    }

    pub(super) fn changes(self) -> Changes {
        let mut known = self.known.clone();
        known.mark_unchanged();
        Changes { known, members: self.subscribers.changes() }
    }
}

/// Whatever may change which channels those are.
pub(super) struct Changes {
    known: watch::Receiver<Known>,
    members: watch::Receiver<()>,
}

impl Changes {
    pub(super) async fn next(&mut self) {
        tokio::select! {
            Ok(()) = self.known.changed() => {}
            _ = self.members.changed() => {}
        }
    }
}
