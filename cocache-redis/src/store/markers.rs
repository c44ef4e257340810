//! The markers by which a cache notices that a server has gone back in time.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use cocache_api::{Error, ErrorKind, Marker, MarkerStore, Partition, ServerState, ServerStates};
use futures_util::future::join_all;

use super::{RedisStore, script::millis};
use crate::{
    connection::{Delivery, Info, Lane},
    format::marker,
    topology::Layout,
    wire::{Commands, Reply, from_server, text},
};

impl<C> RedisStore<C> {
    fn marker_delivery(&self) -> Delivery<'static> {
        Delivery::new(Lane::Changes, self.timeout)
    }

    fn marker_key(&self, layout: &Layout, shard: usize, name: &str) -> Result<String, Error> {
        let key = marker::key(layout.tag_of(shard).ok_or_else(changed)?, name);
        Ok(self.namespace.apply(&key).into_owned())
    }

    async fn server_state(
        &self,
        layout: &Layout,
        shard: usize,
        name: &str,
    ) -> Result<ServerState, Error> {
        let (master, key) = (&layout.masters()[shard], self.marker_key(layout, shard, name)?);
        let commands = || {
            let mut commands = Info::request();
            commands.push(&["INFO", "persistence"]);
            commands.push(&["GET", &key]);
            commands
        };
        let mut replies = master.send(self.marker_delivery(), commands).await?;
        let unsupported = || Error::new(ErrorKind::Unsupported, "Redis does not allow markers");
        let stored = replies.pop();
        let info = Info::parse(master.address(), &replies)?.ok_or_else(unsupported)?;
        if info.is_replica() {
            return Err(Error::unavailable(format!("Redis at {} is a replica", master.address())));
        }
        if let Some(Reply::Error(refusal)) = &stored {
            let error = from_server(master.address(), refusal);
            match error.kind() {
                ErrorKind::Denied => {
                    master.server.warn_of_markers();
                    return Err(unsupported());
                }
                // One server of a cluster, whose reads will say so.
                _ if refusal.starts_with("MOVED") && !self.router.is_cluster() => {
                    return Err(unsupported());
                }
                ErrorKind::Unavailable if !refusal.starts_with("ASK") => return Err(error),
                // Something foreign, or a slot on its way out: as good as no marker.
                _ => {}
            }
        }
        let micros = info.number("server_time_usec").map(Duration::from_micros);
        let now = micros.map_or_else(SystemTime::now, |micros| UNIX_EPOCH + micros);
        let uptime = Duration::from_secs(info.number("uptime_in_seconds").unwrap_or(0));
        let run_id = info.get("run_id").unwrap_or_default();
        let mut state = ServerState::new(run_id, now.checked_sub(uptime).unwrap_or(now), now);
        state.logs_writes = info.get("aof_enabled") == Some("1");
        state.marker = stored.as_ref().and_then(text).and_then(marker::decode);
        Ok(state)
    }
}

#[async_trait]
impl<C: Send + Sync> MarkerStore for RedisStore<C> {
    async fn read_markers(&self, name: &str) -> Result<ServerStates, Error> {
        let layout = &*self.router.layout_within(self.marker_delivery()).await?;
        let state = async |shard| (Partition(shard), self.server_state(layout, shard, name).await);
        Ok(join_all((0..layout.masters().len()).map(state)).await)
    }

    async fn write_marker(
        &self,
        name: &str,
        partition: Partition,
        marker: Marker,
    ) -> Result<(), Error> {
        let layout = self.router.layout_within(self.marker_delivery()).await?;
        let master = layout.masters().get(partition.0).ok_or_else(changed)?;
        let epoch = master.server.epoch_of(&marker.run_id).await.ok_or_else(changed)?;
        let (key, value) = (self.marker_key(&layout, partition.0, name)?, marker::encode(&marker));
        let ttl = marker.expires_at.remaining(marker.written_at).map(|ttl| millis(ttl).to_string());
        let set = || match &ttl {
            Some(ttl) => Commands::of(&[&["SET", &key, &value, "PX", ttl]]),
            None => Commands::of(&[&["SET", &key, &value]]),
        };
        master.accepted(master.send(self.marker_delivery().within(&epoch), set).await?).map(drop)
    }
}

fn changed() -> Error {
    Error::unavailable("the Redis master has changed")
}
