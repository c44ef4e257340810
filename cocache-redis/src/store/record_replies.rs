//! Reads what the script, or `HMGET` in its place, answers for a record.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use cocache_api::{CacheValue, Codec, Metadata, Record, Seen, Stored, Token, TtlAt};

use crate::{
    format::{
        record::{Conditions, decode_conditions, encode_version},
        value::ValueFormat,
    },
    wire::{Reply, parsed},
};

/// What the script would have answered, unless it is needed.
pub(super) fn as_from_script(replies: [Reply; 3]) -> Option<Reply> {
    let [Reply::Array(fields), pttl, Reply::Array(time)] = replies else { return None };
    let [id, value, version, tags, fresh_until, stored_at] = fields.try_into().ok()?;
    if id == Reply::Nil {
        return Some(Reply::Array(vec![word("nothing")]));
    }
    let [seconds, micros] = &time[..] else { return None };
    let number = |reply| i64::try_from(parsed::<u64>(reply)?).ok();
    let now = number(seconds)?.checked_mul(1000)?.checked_add(number(micros)? / 1000)?;
    let fresh_for = match number(&fresh_until)? {
        0 => word("ever"),
        until => Reply::Int(until - now),
    };
    let age = Reply::Int(now - number(&stored_at)?);
    let is_whole = [&value, &version, &tags].iter().all(|it| matches!(it, Reply::BulkString(_)))
        && matches!(&id, Reply::BulkString(id) if is_token(id));
    is_whole
        .then(|| Reply::Array(vec![word("record"), value, tags, id, version, fresh_for, pttl, age]))
}

/// The same for a plain entry's value and `PTTL`.
pub(super) fn plain_as_from_script((value, pttl): (Vec<u8>, i64)) -> Reply {
    Reply::Array(vec![word("plain"), Reply::BulkString(value), Reply::Int(pttl)])
}

fn word(word: &str) -> Reply {
    Reply::SimpleString(word.to_owned())
}

fn is_token(text: &[u8]) -> bool {
    text.len() == 32 && text.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

/// The record of a reply with these `fields`, for a reader of `version` in the store at `address`. `None` if the reply
/// makes no sense.
pub(super) fn record<V, C: Codec<V>>(
    fields: &[Reply],
    format: &ValueFormat<C>,
    address: &Arc<str>,
    version: Option<u32>,
    asked: SystemTime,
) -> Option<Stored<V>> {
    use Reply::{BulkString as Bytes, Int};
    let [Bytes(value), Bytes(tags), id, Bytes(found), fresh_for, Int(pttl), Int(age)] = fields
    else {
        return None;
    };
    let id = token(id)?;
    let read = || {
        let mut metadata = Metadata::new(id);
        let Conditions { tags, dependencies } = decode_conditions(tags, address)?;
        (metadata.version, metadata.tags, metadata.dependencies) = (version, tags, dependencies);
        let mut ttl_at = TtlAt::FOREVER;
        // It is negative for a record under grace.
        if let Int(fresh_for) = *fresh_for {
            let asked = TtlAt::from(asked).epoch_millis();
            ttl_at = TtlAt::from_epoch_millis(asked.saturating_add_signed(fresh_for));
            metadata.grace = duration(pttl.saturating_sub(fresh_for));
        }
        let mut record = Record::new(CacheValue::new(format.decode(value).ok()?, ttl_at), metadata);
        (record.age, record.size) = (duration(*age), format.codec.size_in(value));
        Some(record)
    };
    let record = (found == encode_version(version).as_bytes()).then(read).flatten();
    Some(record.map_or(Stored::Unreadable(Seen::Record(id)), Stored::Record))
}

pub(super) fn token(reply: &Reply) -> Option<Token> {
    parsed(reply)
}

pub(super) fn duration(millis: i64) -> Duration {
    Duration::from_millis(u64::try_from(millis).unwrap_or(0))
}
