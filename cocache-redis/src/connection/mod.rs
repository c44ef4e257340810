//! Getting commands to the right server.
//!
//! This crate owns its connections instead of using the redis crate's managers, which make every
//! command wait out a whole reconnect, keep a black-holed connection for good, and stay with a
//! master that has been demoted.

mod dialer;
mod discovery;
mod errors;
mod layout;
mod node;
mod router;
mod watcher;

pub(crate) use self::{
    errors::{from_client, unexpected},
    layout::{Known, Layout},
    node::Node,
    router::{Request, Router, Script},
    watcher::Handover,
};

/// A background task that ends with its owner.
pub(crate) struct Task(pub(crate) tokio::task::JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
