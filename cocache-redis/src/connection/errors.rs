//! Sorts Redis's errors into kinds.

use cocache_api::{Error, ErrorKind};
use redis::{RedisError, ServerError};

pub(crate) fn from_client(address: &str, error: &RedisError) -> Error {
    let kind = match (error.kind(), error.code()) {
        (redis::ErrorKind::AuthenticationFailed, _) => ErrorKind::Denied,
        (_, Some(code)) => kind_of(code),
        _ if error.is_timeout() => ErrorKind::Timeout,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("Redis at {address}: {}", without_arguments(&error.to_string())))
}

pub(super) fn from_server(address: &str, error: &ServerError) -> Error {
    let details = without_arguments(error.details().unwrap_or_default());
    // A script reports a missing right as a plain error.
    let denied = details.contains("ACL failure") || details.contains("user executing the script");
    let kind = if denied { ErrorKind::Denied } else { kind_of(error.code()) };
    Error::new(kind, format!("Redis at {address}: {} {details}", error.code()))
}

pub(crate) fn unexpected(command: &str) -> Error {
    Error::unavailable(format!("Redis gave an unexpected reply to {command}"))
}

fn kind_of(code: &str) -> ErrorKind {
    match code {
        "NOAUTH" | "WRONGPASS" | "NOPERM" => ErrorKind::Denied,
        "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "MOVED" | "ASK" => {
            ErrorKind::Unavailable
        }
        "WRONGTYPE" => ErrorKind::Undecodable,
        _ => ErrorKind::Refused,
    }
}

/// Redis quotes the arguments of a command that it does not know, be they values or passwords.
fn without_arguments(message: &str) -> &str {
    message.split_once(", with args").map_or(message, |(start, _)| start)
}
