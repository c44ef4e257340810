//! Sorts Redis's errors into kinds.

use cocache_api::{BoxError, Error, ErrorKind};
use redis::RedisError;

use super::{Address, Reply};

pub(crate) fn invalid(cause: impl Into<BoxError>) -> Error {
    Error::new(ErrorKind::Config, cause)
}

pub(crate) fn unexpected(command: &str) -> Error {
    Error::unavailable(format!("Redis gave an unexpected reply to {command}"))
}

/// An error that the server has sent as a reply.
#[derive(Clone, Copy)]
pub(crate) struct Refusal<'a> {
    /// Its first word.
    pub(crate) code: &'a str,
    pub(crate) details: &'a str,
}

impl<'a> Refusal<'a> {
    pub(crate) fn of(reply: &'a Reply) -> Option<Self> {
        let Reply::ServerError(error) = reply else { return None };
        Some(Self::new(error.code(), error.details()))
    }

    /// `None` if the connection itself has failed.
    pub(super) fn behind(error: &'a RedisError) -> Option<Self> {
        Some(Self::new(error.code()?, error.detail()))
    }

    fn new(code: &'a str, details: Option<&'a str>) -> Self {
        // Redis quotes the arguments of a command that it does not know, be they values or passwords.
        let details = details.unwrap_or_default();
        Self {
            code,
            details: details.split_once(", with args").map_or(details, |(start, _)| start),
        }
    }

    /// Whether it has this code. The scripts of Redis 6, and Kvrocks, put it behind an `ERR`.
    pub(crate) fn is(self, code: &str) -> bool {
        self.code == code || (self.code == "ERR" && self.says(code))
    }

    pub(crate) fn says(self, phrase: &str) -> bool {
        self.details.contains(phrase)
    }

    /// Whether a command's keys were in several hash slots.
    pub(crate) fn says_cross_slot(self) -> bool {
        self.is("CROSSSLOT")
    }

    pub(crate) fn kind(self) -> ErrorKind {
        match self.code {
            "NOAUTH" | "WRONGPASS" | "NOPERM" => ErrorKind::Denied,
            // A script reports a missing right as a plain error.
            _ if self.says("ACL failure") || self.says("user executing the script") => {
                ErrorKind::Denied
            }
            "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "MOVED" | "ASK" => {
                ErrorKind::Unavailable
            }
            _ if self.says("max number of clients") => ErrorKind::Unavailable,
            _ if self.is("WRONGTYPE") => ErrorKind::Undecodable,
            _ => ErrorKind::Refused,
        }
    }

    pub(crate) fn error(self, address: &Address) -> Error {
        let Self { code, details } = self;
        let advice = match code {
            "NOAUTH" | "WRONGPASS" => " (a login is written `redis://[user]:password@host`)",
            _ => "",
        };
        Error::new(self.kind(), format!("Redis at {address}: {code} {details}{advice}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_of_another_type_is_recognised_in_each_servers_words() {
        for error in [
            "-WRONGTYPE Operation against a key holding the wrong kind of value\r\n",
            "-ERR Invalid argument: WRONGTYPE Operation against a key holding the wrong kind of value\r\n",
        ] {
            let reply = redis::parse_redis_value(error.as_bytes()).unwrap();
            assert_eq!(Refusal::of(&reply).unwrap().kind(), ErrorKind::Undecodable);
        }
    }
}
