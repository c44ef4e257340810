//! The first half of a heartbeat: a proof, on a connection for commands, that the server is still
//! the same one and still the master. The second half is a ping on the subscription, whose answer
//! comes after every earlier event.

use std::sync::Arc;

use cocache_api::{Error, ErrorKind};

use crate::{
    connection::{Delivery, Epoch, Lane, Node, Timeout},
    wire::{Commands, Refusal, Reply, field, text},
};

pub(super) struct MasterCheck<'a> {
    master: &'a Node,
    is_cluster: bool,
    /// A server without a `run_id` is known to be the same only while one connection lasts. This is
    /// that connection's id, from `HELLO`, which needs no right.
    connection: Option<i64>,
}

impl<'a> MasterCheck<'a> {
    pub(super) fn new(master: &'a Node, is_cluster: bool) -> Self {
        Self { master, is_cluster, connection: None }
    }

    /// It has no timeout. The session ends when no heartbeat has succeeded for its deadline.
    pub(super) async fn run(&mut self) -> Result<(), Error> {
        let examined = self.master.examine(delivery()).await?;
        // A node that has lost touch with most masters refuses any command with a key.
        if self.is_cluster
            && let Some(refusal) = Refusal::of(&self.ask(&["PTTL", "cocache::heartbeat"]).await?)
            && refusal.code == "CLUSTERDOWN"
        {
            return Err(refusal.error(self.master.address()));
        }
        if examined.is_replica || (!examined.has_run_id() && self.says_it_is_a_replica().await?) {
            self.master.server.redial();
            return Err(self.master.server.replica_error(ErrorKind::Refused));
        }
        Ok(())
    }

    /// [`run`](Self::run) for a fresh read's ping. A write that changes nothing is the usual proof, since it
    /// takes one cheap command.
    pub(super) async fn run_quickly(&mut self, epoch: &Epoch) -> Result<(), Error> {
        if let Some(write) = self.master.server.no_op_write() {
            let replies = self.master.send(delivery().within(epoch), || write.clone()).await?;
            if matches!(replies[..], [Reply::Int(_)]) {
                return Ok(());
            }
        }
        self.run().await
    }

    /// The same in a cluster. It returns those of `channels` whose slots the master no longer has for sure.
    /// Their events may be published on another node, and come later than the ping's answer.
    pub(super) async fn find_moved(
        &mut self,
        channels: Vec<(Arc<str>, String)>,
        epoch: &Epoch,
    ) -> Result<Vec<Arc<str>>, Error> {
        let (mut writes, mut moved, mut is_refused) = (Commands::default(), Vec::new(), false);
        for (_, unused_key) in &channels {
            writes.push(&["PEXPIRE", unused_key, "1"]);
        }
        if channels.is_empty() {
            return Ok(moved);
        }
        let replies = self.master.send(delivery().within(epoch), || writes.clone()).await?;
        for ((channel, _), reply) in channels.into_iter().zip(&replies) {
            match Refusal::of(reply) {
                Some(Refusal { code: "MOVED" | "ASK", .. }) => moved.push(channel),
                refusal => is_refused |= refusal.is_some(),
            }
        }
        if is_refused {
            self.run().await?;
        }
        Ok(moved)
    }

    /// Also fails if the connection is another than the last time.
    async fn says_it_is_a_replica(&mut self) -> Result<bool, Error> {
        let hello = self.ask(&["HELLO", "2"]).await?;
        if let Some(Reply::Int(id)) = field(&hello, "id")
            && self.connection.replace(*id).is_some_and(|earlier| earlier != *id)
        {
            let address = self.master.address();
            let cause = format!("the connection to Redis at {address} had to be made again");
            return Err(Error::unavailable(cause));
        }
        Ok(is_of_a_replica(&hello))
    }

    async fn ask(&self, words: &[&str]) -> Result<Reply, Error> {
        Ok(self.master.send(delivery(), || Commands::of(&[words])).await?.pop().unwrap_or_default())
    }
}

fn delivery() -> Delivery<'static> {
    Delivery::new(Lane::Control, Timeout::NONE)
}

/// The second word is Dragonfly's.
fn is_of_a_replica(hello: &Reply) -> bool {
    matches!(field(hello, "role").and_then(text), Some("replica" | "slave"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hello_has_two_words_for_a_replica() {
        let hello = |role: &str| {
            Reply::Array(["id", "7", "role", role].map(|it| Reply::BulkString(it.into())).into())
        };
        let found = ["master", "replica", "slave"].map(|role| is_of_a_replica(&hello(role)));
        assert_eq!(found, [false, true, true]);
    }
}
