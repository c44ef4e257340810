//! Bytes to and from one server: URLs, sockets, TLS, logging in, and RESP2.
//!
//! This crate does not use a Redis client library. None of them tells a server that is silent from
//! a request that is still queued, or says which server a new connection has reached.

mod address;
mod commands;
mod dialer;
mod errors;
mod socket;
#[cfg(feature = "tls-no-provider")]
mod tls;
mod url;

pub(crate) use redis_protocol::resp2::types::OwnedFrame as Reply;

pub(crate) use self::{
    address::Address,
    commands::Commands,
    dialer::Dialer,
    errors::{code, from_server, invalid, unexpected},
    socket::Socket,
};

/// The text of a reply that is a string.
pub(crate) fn text(reply: &Reply) -> Option<&str> {
    match reply {
        Reply::BulkString(bytes) | Reply::SimpleString(bytes) => str::from_utf8(bytes).ok(),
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
