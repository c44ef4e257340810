//! The connections to one server, and the requests that share them.

mod background;
mod info;
mod node;
mod pipeline;
mod server;
mod silence;
mod window;

pub(crate) use self::{
    background::Background,
    info::Info,
    node::{Delivery, Lane, Node},
    server::{Context, Epoch, Server},
    silence::Timeout,
};
