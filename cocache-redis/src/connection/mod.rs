//! The connections to one server, the requests that share them, and the checks of who is at the other end.

mod background;
mod context;
mod direct;
mod info;
mod lane;
mod node;
mod note;
mod pipeline;
mod server;
mod shards;
mod silence;
mod watermark;
mod window;

pub(crate) use self::{
    background::Background,
    context::{Context, Gap},
    info::Info,
    lane::Lane,
    node::{Delivery, Node, Waited},
    server::{Epoch, Examined, Server},
    shards::points_around,
    silence::Timeout,
};
