//! Finding the masters, and getting each request to the right one.

mod cluster;
mod discovery;
mod layout;
mod nodes;
mod router;
mod sentinel;
mod watcher;

pub(crate) use self::{
    layout::{Known, Layout},
    router::{Request, Router, Script},
};
