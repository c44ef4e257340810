//! Whether a connection leads straight to its server.
//!
//! Only a proxy can send a plain read to a replica. It has connections of its own to the servers, so those
//! see other addresses at *both* ends than we do. A network that translates addresses often changes only one.

use std::net::SocketAddr;

use crate::wire::{Ends, Reply, text};

pub(super) const QUESTION: [&str; 2] = ["CLIENT", "INFO"];

/// Takes the reply to the [`QUESTION`], which may be a refusal.
pub(super) fn is_direct(reply: &Reply, Ends { client, server }: Ends) -> bool {
    let mut fields = text(reply).unwrap_or_default().split(' ').filter_map(|it| it.split_once('='));
    fields.any(|(name, value)| {
        let is = |end| value.parse::<SocketAddr>() == Ok(end);
        (name == "addr" && is(client)) || (name == "laddr" && is(server))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_end_that_both_sides_see_alike_is_enough() {
        let ends = Ends {
            client: "10.0.0.1:5000".parse().unwrap(),
            server: "[::2]:6379".parse().unwrap(),
        };
        let seen = [
            "id=3 addr=10.0.0.1:5000 laddr=10.9.9.9:6379 fd=8",
            "id=3 addr=10.9.9.9:5000 laddr=[::2]:6379 fd=8",
            "id=3 addr=10.0.0.1:5001 laddr=[::2]:6380 fd=8",
            "",
        ];
        let direct = seen.map(|line| is_direct(&Reply::BulkString(line.into()), ends));
        assert_eq!(direct, [true, true, false, false]);
    }
}
