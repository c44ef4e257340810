//! What Redis can answer for a record or a journal, if someone else has written to their keys. The input is RESP.

use std::{sync::Arc, time::UNIX_EPOCH};

use cocache_api::Stored;
use cocache_redis::Json;
use redis::parse_redis_value;

use crate::{
    entries::value_format,
    journal_replies, record_replies,
    wire::{Reply, outcome},
};

/// The input is the script's reply, or an array of those of the plain commands.
pub(crate) fn record(bytes: &[u8]) -> bool {
    let read = || {
        let Reply::Array(parts) = parse_redis_value(bytes).ok()? else { return None };
        let reply = match parts.try_into() {
            Ok(plain) => record_replies::as_from_script(plain)?,
            Err(parts) => Reply::Array(parts),
        };
        let (format, address) = (value_format(Json), Arc::from("own"));
        record_replies::record::<u64, _>(outcome(&reply)?.1, &format, &address, None, UNIX_EPOCH)
    };
    matches!(read(), Some(Stored::Record(_)))
}

pub(crate) fn journal(bytes: &[u8]) -> bool {
    let Ok(reply) = parse_redis_value(bytes) else { return false };
    let entry = journal_replies::entry::<(u64, i64), _>(&reply, &value_format(Json));
    entry.is_some_and(|(entry, _)| entry.update.is_ok())
        | journal_replies::state(&reply).is_some()
        | journal_replies::counter(&reply).is_some()
        | journal_replies::increments(&reply).is_some()
        | journal_replies::appended(&reply).is_some()
}
