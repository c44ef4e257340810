//! The markers by which a cache notices that a server has gone back in time.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use cocache_api::{Error, ErrorKind, Marker, MarkerStore, Partition, ServerState, ServerStates};
use futures_util::future::join_all;

use super::{RedisStore, script::millis};
use crate::{
    connection::{Delivery, Examined, Gap, Info, Lane, Node},
    format::marker,
    topology::Layout,
    wire::{Commands, Refusal, Reply, text},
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
        let is_receipt = name.starts_with("receipt:");
        if self.leases {
            layout.keep_notes(shard, &self.namespace);
        }
        let Examined { epoch, name, info, is_replica } =
            master.examine(self.marker_delivery()).await?;
        if is_replica {
            return Err(master.server.replica_error(ErrorKind::Unavailable));
        }
        // In a cluster, no heartbeat does this for the masters that carry no events.
        if self.leases && (layout.is_cluster() || !master.server.context.watermark.covers([])) {
            master.check_reads(self.timeout).await?;
        }
        if name.is_empty() {
            return Err(unsupported());
        }
        let commands = || {
            // A receipt from a replica would have values evicted that the master has.
            let mut commands = if self.leases {
                Commands::of(&[&["EVAL", "return redis.call('GET', KEYS[1])", "1", &key]])
            } else {
                Commands::of(&[&["GET", &key]])
            };
            if info.is_some() {
                commands.push(&["INFO", "persistence"]);
            }
            commands
        };
        let replies = master.send(self.marker_delivery().within(&epoch), commands).await?;
        let (stored, persistence) = replies.split_first().ok_or_else(changed)?;

        let info = info.unwrap_or_default();
        let micros = info.number("server_time_usec").map(Duration::from_micros);
        let now = micros.map_or_else(SystemTime::now, |micros| UNIX_EPOCH + micros);
        let uptime = Duration::from_secs(info.number("uptime_in_seconds").unwrap_or(0));
        let mut state = ServerState::new(name, now.checked_sub(uptime).unwrap_or(now), now);
        let persistence = Info::parse(master.address(), persistence)?;
        state.logs_writes = persistence.is_some_and(|info| info.get("aof_enabled") == Some("1"));
        // A receipt on one hidden shard says nothing of the changes on the others.
        let is_void = is_receipt && master.server.shard_notes.are_needed() && !layout.is_cluster();
        state.marker = read_marker(master, stored)?.filter(|_| !is_void);
        Ok(state)
    }
}

fn read_marker(master: &Node, stored: &Reply) -> Result<Option<Marker>, Error> {
    let Some(refusal) = Refusal::of(stored) else {
        return Ok(text(stored).and_then(marker::decode));
    };
    match refusal.kind() {
        ErrorKind::Denied => {
            master.server.context.note_gap(Gap::Markers);
            Err(unsupported())
        }
        ErrorKind::Unavailable if refusal.code != "ASK" => Err(refusal.error(master.address())),
        // Something foreign, or a slot on its way out: as good as no marker.
        _ => Ok(None),
    }
}

#[async_trait]
impl<C: Send + Sync> MarkerStore for RedisStore<C> {
    async fn read_markers(&self, name: &str) -> Result<ServerStates, Error> {
        let layout = &*self.router.layout_within(self.marker_delivery()).await?;
        let state = async |shard| (Partition(shard), self.server_state(layout, shard, name).await);
        let mut states = join_all((0..layout.masters().len()).map(state)).await;
        // A marker travels with its slot. One from another of today's masters says nothing of a restore.
        let names: Vec<_> =
            states.iter().flat_map(|(_, it)| it).map(|it| it.run_id.clone()).collect();
        for state in states.iter_mut().flat_map(|(_, state)| state) {
            state.marker.take_if(|it| it.run_id != state.run_id && names.contains(&it.run_id));
        }
        Ok(states)
    }

    async fn write_marker(
        &self,
        name: &str,
        partition: Partition,
        marker: Marker,
    ) -> Result<(), Error> {
        let layout = self.router.layout_within(self.marker_delivery()).await?;
        let master = layout.masters().get(partition.0).ok_or_else(changed)?;
        let known = master.server.known().await.filter(|(name, _)| *name == marker.run_id);
        let (_, epoch) = known.ok_or_else(changed)?;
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

fn unsupported() -> Error {
    Error::new(ErrorKind::Unsupported, "Redis does not allow markers")
}
