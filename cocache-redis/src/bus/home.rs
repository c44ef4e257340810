//! A master, as the home of the channels whose slots it owns.

use std::{collections::BTreeSet, sync::Arc};

use tokio::sync::watch;

use super::roster::Roster;
use crate::{connection::Node, topology::Known};

#[derive(Clone, Copy)]
pub(super) struct Home<'a> {
    pub(super) master: &'a Node,
    pub(super) known: &'a watch::Receiver<Known>,
    pub(super) roster: &'a Roster,
}

impl Home<'_> {
    pub(super) fn has(self, name: &str) -> bool {
        match &*self.known.borrow() {
            Some(Ok(layout)) => layout.master(name.as_bytes()).address() == self.master.address(),
            _ => false,
        }
    }

    pub(super) fn names(self) -> BTreeSet<Arc<str>> {
        self.roster.names().into_iter().filter(|name| self.has(name)).collect()
    }

    pub(super) fn changes(self) -> Changes {
        let mut known = self.known.clone();
        known.mark_unchanged();
        Changes { known, members: self.roster.changes() }
    }
}

/// Whatever may change a home's names.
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
