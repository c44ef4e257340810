//! Records and the tokens of tags, in the in-memory store.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    Claim, Error, ErrorKind, Record, RecordStore, RecordWrite, Seen, Stored, TagToken, Token,
    TokenStore, TtlAt,
};

use super::{MemoryStore, encoding::Encoding, key::Key, slots::Slot};

pub(super) fn read<V, S>(
    key: &Key<'_, S>,
    version: Option<u32>,
    encoding: &dyn Encoding<V, S>,
) -> Stored<V> {
    match key.get() {
        Some(Slot::Entry(entry)) => {
            let entry = version.is_none().then(|| encoding.decode_entry(entry)).flatten();
            entry.map_or(Stored::Unreadable(Seen::Plain), Stored::Plain)
        }
        Some(Slot::Record { record: Record { entry, metadata, .. }, stored, .. }) => {
            let entry = (metadata.version == version).then(|| encoding.decode_entry(entry));
            let Some(entry) = entry.flatten() else {
                return Stored::Unreadable(Seen::Record(metadata.id));
            };
            let mut record = Record::new(entry, Arc::clone(metadata));
            record.age = key.since(*stored);
            Stored::Record(record)
        }
        _ => Stored::Nothing,
    }
}

fn slot<V>(key: &Key<'_, V>, record: Record<V>) -> Slot<V> {
    let expiry = match record.entry.ttl_at().remaining(key.now) {
        Some(Duration::ZERO) => return Slot::Entry(record.entry),
        Some(fresh) => key.after(fresh.saturating_add(record.metadata.grace)),
        None => TtlAt::FOREVER,
    };
    Slot::Record { record, stored: key.now, expiry, lease: None }
}

#[async_trait]
impl<V: Send + Sync, S: Send + Sync + 'static> RecordStore<V> for MemoryStore<V, S> {
    async fn get_records(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
    ) -> Vec<Result<Stored<V>, Error>> {
        keys.iter()
            .map(|key| Ok(self.step(key, |key| read(key, version, &*self.encoding))))
            .collect()
    }

    async fn lease_records(
        &self,
        keys: &[(Arc<str>, Seen)],
        token: Token,
        ttl: Duration,
    ) -> Vec<Result<Claim<V>, Error>> {
        let claim = |key: &mut Key<'_, S>, seen| match key.get() {
            Some(Slot::Record { record, .. }) if seen == Seen::Record(record.metadata.id) => {
                key.lease_record(token, ttl)
            }
            Some(Slot::Entry(_)) if seen == Seen::Plain => {
                key.lease::<V>(token, ttl);
                Claim::Granted
            }
            Some(Slot::Entry(_) | Slot::Record { .. }) => Claim::Changed,
            _ => key.lease(token, ttl),
        };
        keys.iter().map(|(key, seen)| Ok(self.step(key, |key| claim(key, *seen)))).collect()
    }

    async fn write_record(
        &self,
        key: &str,
        write: RecordWrite,
        record: Record<V>,
    ) -> Result<bool, Error> {
        let record = Record::new(self.encoding.encode_entry(record.entry)?, record.metadata);
        self.step(key, |key| {
            let slot = slot(key, record);
            match write {
                RecordWrite::Set => key.overwrite(None, Some(slot)),
                RecordWrite::Fill(token) => return Ok(key.fill(token, slot)),
                RecordWrite::Unfence(token) => key.unfence(token, Some(slot)),
                _ => return Err(Error::new(ErrorKind::Unsupported, "an unknown kind of write")),
            }
            Ok(true)
        })
    }
}

#[async_trait]
impl<V: Send + Sync, S: Send + Sync + 'static> TokenStore for MemoryStore<V, S> {
    async fn obtain_tokens(
        &self,
        keys: &[Arc<str>],
        unused: Token,
        ttl: Duration,
    ) -> Vec<Result<Option<TagToken>, Error>> {
        let obtain = |key: &mut Key<'_, S>| {
            let (token, made, expiry) = match key.get() {
                Some(Slot::Fence { .. }) => return None,
                Some(&Slot::Token { token, made, expiry }) => {
                    (token, made, expiry.max(key.after(ttl)))
                }
                _ => (unused, key.now, key.after(ttl)),
            };
            key.put(Slot::Token { token, made, expiry });
            Some(TagToken::new(token, key.since(made)))
        };
        keys.iter().map(|key| Ok(self.step(key, obtain))).collect()
    }
}
