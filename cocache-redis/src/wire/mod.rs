//! One connection to one server, on the `redis` crate.
//!
//! The crate speaks RESP, pipelines, logs in, renews the login and takes pushes. Its
//! `MultiplexedConnection` is one socket that never reconnects or resends, which is what lets the layers
//! above know which server has got a request, and how often. The socket, with its TLS, is ours.

mod address;
mod commands;
mod connection;
mod dialer;
mod errors;
mod login;
mod reply;
mod socket;
mod subscription;
#[cfg(feature = "tls-no-provider")]
mod tls;
mod url;
#[cfg(feature = "tls-no-provider")]
mod verifier;

#[cfg(feature = "__admin")]
pub(crate) use self::url::RedisUrl;
pub(crate) use self::{
    address::Address,
    commands::Commands,
    connection::Connection,
    dialer::{Dialer, Purpose},
    errors::{Refusal, invalid, unexpected},
    reply::{Reply, field, outcome, parsed, text},
    socket::Traffic,
    subscription::{Heard, Subscription},
};
