//! Sorts Redis's errors into kinds.

use cocache_api::{BoxError, Error, ErrorKind};

use super::Address;

pub(crate) fn invalid(cause: impl Into<BoxError>) -> Error {
    Error::new(ErrorKind::Config, cause)
}

pub(crate) fn unexpected(command: &str) -> Error {
    Error::unavailable(format!("Redis gave an unexpected reply to {command}"))
}

/// The first word of an error reply.
pub(crate) fn code(refusal: &str) -> &str {
    refusal.split_once(' ').map_or(refusal, |(code, _)| code)
}

pub(crate) fn from_server(address: &Address, refusal: &str) -> Error {
    // Redis quotes the arguments of a command that it does not know, be they values or passwords.
    let refusal = refusal.split_once(", with args").map_or(refusal, |(start, _)| start);
    let says = |phrase| refusal.contains(phrase);
    let kind = match code(refusal) {
        "NOAUTH" | "WRONGPASS" | "NOPERM" => ErrorKind::Denied,
        // A script reports a missing right as a plain error.
        _ if says("ACL failure") || says("user executing the script") => ErrorKind::Denied,
        "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "MOVED" | "ASK" => {
            ErrorKind::Unavailable
        }
        _ if says("max number of clients") => ErrorKind::Unavailable,
        "WRONGTYPE" => ErrorKind::Undecodable,
        _ => ErrorKind::Refused,
    };
    Error::new(kind, format!("Redis at {address}: {refusal}"))
}
