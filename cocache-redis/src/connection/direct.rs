//! Whether a connection leads straight to its server.
//!
//! Only a proxy can send a plain read to a replica. It has connections of its own to the servers, so those
//! see another address than ours at the client's end. The server's end proves nothing, since a sidecar may dial
//! the very address that we have dialled.

use std::net::SocketAddr;

use crate::wire::{Reply, text};

pub(super) const QUESTION: [&str; 2] = ["CLIENT", "INFO"];

/// Takes the reply to the [`QUESTION`], which may be a refusal.
pub(super) fn is_direct(reply: &Reply, own_end: SocketAddr) -> bool {
    let mut fields = text(reply).unwrap_or_default().split(' ');
    fields.any(|field| field.strip_prefix("addr=").is_some_and(|seen| seen.parse() == Ok(own_end)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_clients_end_counts() {
        let seen = [
            "id=3 addr=10.0.0.1:5000 laddr=10.9.9.9:6379 fd=8",
            "id=3 addr=10.0.0.1:5001 laddr=10.0.0.1:5000 fd=8",
            "",
        ];
        let own_end = "10.0.0.1:5000".parse().unwrap();
        let direct = seen.map(|line| is_direct(&Reply::BulkString(line.into()), own_end));
        assert_eq!(direct, [true, false, false]);
    }
}
