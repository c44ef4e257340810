//! The first half of a heartbeat: a proof, on a connection for commands, that the server is still
//! the same one and still the master. The second half is a ping on the subscription, whose answer
//! comes after every earlier event.

use cocache_api::{Error, ErrorKind};

use crate::{
    connection::{Delivery, Info, Lane, Node, Timeout},
    wire::{Commands, Reply, code, field, from_server, text},
};

pub(super) struct MasterCheck<'a> {
    pub(super) master: &'a Node,
    pub(super) is_cluster: bool,
    pub(super) method: Method,
}

pub(super) enum Method {
    Info,
    /// Without `INFO`, a server is known to be the same only while one connection lasts. `HELLO`,
    /// which needs no right, gives that connection's id.
    Hello {
        connection: Option<i64>,
    },
}

impl MasterCheck<'_> {
    /// It has no timeout. The session ends when no heartbeat has succeeded for its deadline.
    pub(super) async fn run(&mut self) -> Result<(), Error> {
        let (master, address) = (self.master, self.master.address());
        let commands = || {
            let mut commands = match self.method {
                Method::Info => Info::request(),
                Method::Hello { .. } => Commands::of(&[&["HELLO", "2"]]),
            };
            // A node that has lost touch with most masters refuses any command with a key.
            if self.is_cluster {
                commands.push(&["PTTL", "cocache::heartbeat"]);
            }
            commands
        };
        let mut replies =
            master.send(Delivery::new(Lane::Control, Timeout::NONE), commands).await?;
        if self.is_cluster
            && let Some(Reply::Error(refusal)) = replies.pop()
            && code(&refusal) == "CLUSTERDOWN"
        {
            return Err(from_server(address, &refusal));
        }
        let is_replica = match &mut self.method {
            Method::Info => {
                let info = Info::parse(address, &replies)?.ok_or_else(|| {
                    Error::unavailable(format!("Redis at {address} no longer allows INFO"))
                })?;
                master.server.recognise(&info).await;
                info.is_replica()
            }
            Method::Hello { connection } => {
                let get = |name| field(replies.first()?, name);
                if let Some(Reply::Integer(id)) = get("id")
                    && connection.replace(*id).is_some_and(|earlier| earlier != *id)
                {
                    let cause =
                        format!("the connection to Redis at {address} had to be made again");
                    return Err(Error::unavailable(cause));
                }
                get("role").and_then(text) == Some("replica")
            }
        };
        if is_replica {
            master.server.redial();
            let cause = format!("Redis at {address} is a read-only replica");
            return Err(Error::new(ErrorKind::Refused, cause));
        }
        Ok(())
    }
}
