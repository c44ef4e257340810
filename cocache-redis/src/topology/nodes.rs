use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    connection::{Context, Node, Server},
    wire::{Address, Dialer},
};

/// The servers that hold data, so that each has its connections only once.
pub(super) struct Nodes {
    pub(super) dialer: Arc<Dialer>,
    pub(super) context: Arc<Context>,
    pub(super) by_address: Mutex<BTreeMap<Address, Arc<Node>>>,
}

impl Nodes {
    pub(super) fn at(&self, address: Address) -> Arc<Node> {
        self.at_with(address, &self.dialer)
    }

    /// Closes the connections to servers that are neither in a layout nor in use.
    pub(super) fn forget_unused(&self) {
        self.by_address.lock().retain(|_, node| Arc::strong_count(node) > 1);
    }

    pub(super) fn at_with(&self, address: Address, dialer: &Arc<Dialer>) -> Arc<Node> {
        let new = |address: &Address| {
            Node::new(Server::new(address.clone(), Arc::clone(dialer), Arc::clone(&self.context)))
        };
        Arc::clone(self.by_address.lock().entry(address).or_insert_with_key(new))
    }
}
