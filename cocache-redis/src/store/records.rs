//! Records: entries that carry tags, a version, a time of grace or dependencies.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use cocache_api::{
    Claim, Error, ErrorKind, Record, RecordStore, RecordWrite, Seen, StoreWrite, Stored, Token,
};
use futures_util::future::join_all;

use super::{
    RedisStore, only,
    quick_records::ReadRecord,
    read::of_large_read,
    record_replies::{as_from_script, plain_as_from_script, record, token},
    write::{self, Operation, Write},
};
use crate::{
    Codec,
    connection::{Delivery, Lane},
    wire::{Reply, outcome, text, unexpected},
};

impl<C> RedisStore<C> {
    /// One request of the same kind for each key, which has its namespace.
    async fn for_each(
        &self,
        keys: &[Arc<str>],
        request: impl Fn(&[u8]) -> Write<'_>,
    ) -> Vec<Result<Reply, Error>> {
        let requests: Vec<_> = keys.iter().map(|key| request(key.as_bytes())).collect();
        write::send(&self.router, &requests, self.timeout).await
    }

    /// The script's reply for each key, from plain commands where those can give it.
    async fn read_records(&self, keys: &[Arc<str>]) -> Vec<Result<Reply, Error>> {
        let mut replies = vec![None; keys.len()];
        if !self.reading(keys).by_script && !self.script_reads.take_one() {
            let reads: Vec<_> = keys.iter().map(|key| ReadRecord(key)).collect();
            let read = self.router.send(Delivery::new(Lane::Reads, self.timeout), &reads).await;
            let usual = |read: Result<_, Error>| match read {
                Ok(read) => as_from_script(read).map(Ok),
                Err(error) => {
                    self.script_reads.learn_from_failure(&error);
                    // The script reads a plain entry without the right to hashes.
                    let needs_script =
                        matches!(error.kind(), ErrorKind::Undecodable | ErrorKind::Denied);
                    (!needs_script).then_some(Err(error))
                }
            };
            replies = read.into_iter().map(usual).collect();
        }
        let open = keys.iter().zip(&replies).filter(|(_, reply)| reply.is_none());
        let open: Vec<_> = open.map(|(key, _)| Arc::clone(key)).collect();
        let mut from_script = Vec::new().into_iter();
        if !open.is_empty() {
            let read = self.for_each(&open, |key| Write::new(key, Operation::ReadRecord, None));
            from_script = Box::pin(read).await.into_iter();
        }
        let reply = |reply: Option<_>| {
            let reply =
                reply.or_else(|| from_script.next()).ok_or_else(|| unexpected("a read"))??;
            self.script_reads.learn_from(&reply);
            Ok(reply)
        };
        replies.into_iter().map(reply).collect()
    }

    /// The reply, or the whole of it if it was too large for its connection.
    async fn whole(&self, key: &Arc<str>, reply: Result<Reply, Error>) -> Result<Reply, Error> {
        let Some(("large", [kind])) = reply.as_ref().ok().and_then(outcome) else { return reply };
        if text(kind) == Some("unmeasured") {
            self.script_reads.warn_of_hstrlen();
        }
        Box::pin(self.read_large(key, text(kind) == Some("plain"))).await.map_err(of_large_read)
    }

    /// Lua would hold up the server, so the script reads only what plain commands cannot.
    async fn read_large(&self, key: &Arc<str>, is_plain: bool) -> Result<Reply, Error> {
        let keys = std::slice::from_ref(key);
        let reading = self.reading(keys);
        let read = if is_plain {
            // It may never arrive, and so never be measured.
            self.quick_batches.note_size(usize::MAX);
            self.reader
                .read_large(key, reading)
                .await
                .map(|stored| stored.map(plain_as_from_script))
        } else if reading.by_script {
            Ok(None)
        } else {
            let delivery = Delivery::new(Lane::LargeReads, self.timeout);
            only(self.router.send(delivery, &[ReadRecord(key)]).await).map(as_from_script)
        };
        match read {
            Ok(Some(reply)) => Ok(reply),
            // That kind of error shows that the key holds something else by now.
            Err(error) if error.kind() != ErrorKind::Undecodable => Err(error),
            _ => only(
                self.for_each(keys, |key| Write::new(key, Operation::ReadLargeRecord, None)).await,
            ),
        }
    }

    /// What `take` makes of what each key holds, and of the reply that says so.
    pub(super) async fn get_stored<V, T>(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
        take: impl Fn(Stored<V>, &Reply) -> T,
    ) -> Vec<Result<T, Error>>
    where
        C: Codec<V>,
    {
        let (keys, asked) = (self.namespace.apply_to_all(keys), SystemTime::now());
        let replies = self.read_records(&keys).await;
        let wholes: Vec<_> =
            keys.iter().zip(replies).map(|(key, reply)| self.whole(key, reply)).collect();
        let stored = |reply: Result<Reply, Error>| {
            let reply = reply?;
            let stored = self.stored(&reply, version, asked).ok_or_else(|| unexpected("a read"))?;
            Ok(take(stored, &reply))
        };
        join_all(wholes).await.into_iter().map(stored).collect()
    }

    /// `None` if the reply makes no sense.
    fn stored<V>(&self, reply: &Reply, version: Option<u32>, asked: SystemTime) -> Option<Stored<V>>
    where
        C: Codec<V>,
    {
        Some(match outcome(reply)? {
            ("nothing", []) => Stored::Nothing,
            ("plain", [Reply::BulkString(value), Reply::Int(pttl)]) => {
                let entry =
                    version.is_none().then(|| self.entry(value, *pttl, asked).ok()).flatten();
                entry.map_or(Stored::Unreadable(Seen::Plain), Stored::Plain)
            }
            ("damaged", [id]) => Stored::Unreadable(Seen::Record(token(id)?)),
            ("record", fields) => record(fields, &self.format, &self.address, version, asked)?,
            _ => return None,
        })
    }
}

#[async_trait]
impl<V: Send + Sync + 'static, C: Codec<V>> RecordStore<V> for RedisStore<C> {
    async fn get_records(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
    ) -> Vec<Result<Stored<V>, Error>> {
        self.get_stored(keys, version, |stored, _| stored).await
    }

    async fn lease_records(
        &self,
        keys: &[(Arc<str>, Seen)],
        token: Token,
        ttl: Duration,
    ) -> Vec<Result<Claim<V>, Error>> {
        let full: Vec<Arc<str>> =
            keys.iter().map(|(key, _)| self.namespace.apply(key).into()).collect();
        let mut requests = Vec::with_capacity(keys.len());
        for (key, (_, seen)) in full.iter().zip(keys) {
            let seen = match seen {
                Seen::Nothing => String::new(),
                Seen::Plain => "plain".to_owned(),
                Seen::Record(id) => id.to_string(),
            };
            let lease =
                Write::new(key.as_bytes(), Operation::LeaseRecord, Some(token)).lasting(ttl);
            requests.push(Write { value: Some(seen.into_bytes()), ..lease });
        }
        self.send_leases(&full.iter().collect::<Vec<_>>(), &requests).await
    }

    async fn write_record(
        &self,
        key: &str,
        write: RecordWrite,
        record: Record<V>,
    ) -> Result<bool, Error> {
        self.write(key, StoreWrite::Record(write, record)).await
    }
}
