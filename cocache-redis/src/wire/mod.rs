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
mod socket;
mod subscription;
#[cfg(feature = "tls-no-provider")]
mod tls;
mod url;
#[cfg(feature = "tls-no-provider")]
mod verifier;

pub(crate) use redis::Value as Reply;

#[cfg(feature = "__admin")]
pub(crate) use self::url::RedisUrl;
pub(crate) use self::{
    address::Address,
    commands::Commands,
    connection::Connection,
    dialer::{Dialer, Purpose},
    errors::{Refusal, invalid, unexpected},
    socket::Traffic,
    subscription::{Heard, Subscription},
};

/// The text of a reply that is a string.
pub(crate) fn text(reply: &Reply) -> Option<&str> {
    match reply {
        Reply::BulkString(bytes) => str::from_utf8(bytes).ok(),
        Reply::SimpleString(text) | Reply::VerbatimString { text, .. } => Some(text),
        _ => None,
    }
}

/// A number, or the like, that came as a string.
pub(crate) fn parsed<T: std::str::FromStr>(reply: &Reply) -> Option<T> {
    text(reply)?.parse().ok()
}

/// The value of `name` in a reply that lists names and values in turn.
pub(crate) fn field<'r>(reply: &'r Reply, name: &str) -> Option<&'r Reply> {
    let Reply::Array(fields) = reply else { return None };
    fields.chunks_exact(2).find(|pair| text(&pair[0]) == Some(name)).map(|pair| &pair[1])
}

/// A script's reply as its first word and the rest.
pub(crate) fn outcome(reply: &Reply) -> Option<(&str, &[Reply])> {
    let Reply::Array(parts) = reply else { return None };
    let (word, details) = parts.split_first()?;
    Some((text(word)?, details))
}
