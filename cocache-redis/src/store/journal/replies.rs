//! Reads what the journal's script and `XRANGE` answer.

use std::{sync::Arc, time::Duration};

use cocache_api::{Appended, CounterState, Error, ErrorKind, JournalEntry, Position, StreamState};

use crate::{
    Codec,
    format::value::ValueFormat,
    wire::{Reply, field, outcome, parsed, text, unexpected},
};

pub(super) fn appended(reply: &Reply) -> Option<Appended> {
    if let Reply::Integer(total) = reply {
        return Some(Appended::Counted(*total));
    }
    Some(match text(reply)? {
        "stored" => Appended::Stored,
        "full" => Appended::Full,
        "cold" => Appended::Cold,
        "overflow" => Appended::Overflow,
        total => Appended::Counted(total.parse().ok()?),
    })
}

pub(super) fn state(reply: &Reply) -> Option<StreamState> {
    let ("state", [length, dead_letters, now, newest, oldest @ ..]) = outcome(reply)? else {
        return None;
    };
    let (mut state, now) = (StreamState::default(), parsed::<u64>(now)?);
    // An id is twice the time of its append, in microseconds.
    let with_age = |position: Position| {
        (position, Duration::from_micros(now.saturating_sub(position.id() / 2)))
    };
    (state.length, state.dead_letters, state.newest) =
        (parsed(length)?, parsed(dead_letters)?, parsed(newest)?);
    state.oldest = oldest.first().and_then(parsed).map(with_age);
    Some(state)
}

pub(super) fn counter(reply: &Reply) -> Result<CounterState, Error> {
    let state = match outcome(reply) {
        Some(("total", [total])) => parsed(total).map(CounterState::Total),
        Some(("cold", [generation])) => parsed(generation).map(CounterState::Cold),
        Some(("trimmed", [position])) => parsed(position).map(CounterState::Trimmed),
        Some(("partial", [total, position])) => parsed(total)
            .zip(parsed(position))
            .map(|(total, position)| CounterState::Partial(total, position)),
        Some(("overflow", [])) => {
            return Err(Error::new(ErrorKind::TooLarge, "the counter would overflow"));
        }
        _ => None,
    };
    state.ok_or_else(|| unexpected("a counter's script"))
}

/// An entry whose fields are not ours is undecodable, and so becomes a dead letter.
pub(super) fn entry<V, C: Codec<V>>(
    reply: &Reply,
    format: &ValueFormat<C>,
) -> Option<JournalEntry<V>> {
    let Reply::Array(parts) = reply else { return None };
    let [position, fields] = &parts[..] else { return None };
    let payload = match field(fields, "u") {
        Some(Reply::BulkString(bytes)) => format.payload(bytes),
        _ => None,
    };
    // An update cannot be loaded again, so one that lacks a field is taken as its writer meant it.
    let decoded = payload
        .ok_or_else(|| "the entry has no update".into())
        .and_then(|payload| format.codec.decode_with_fields(payload))
        .map_err(Error::undecodable);
    let has_unknown_fields = decoded.as_ref().is_ok_and(|(_, diff)| diff.has_unknown);
    let version = field(fields, "v").and_then(parsed).unwrap_or(0);
    let update = decoded.map(|(update, _)| Arc::new(update));
    let mut entry = JournalEntry::new(parsed(position)?, version, update);
    entry.has_unknown_fields = has_unknown_fields;
    entry.reason = field(fields, "r").and_then(text).map(str::to_owned);
    Some(entry)
}
