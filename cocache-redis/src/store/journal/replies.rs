//! Reads what the journal's script and `XRANGE` answer.

use std::{sync::Arc, time::Duration};

use cocache_api::{
    Appended, Codec, CounterState, CounterTicket, Epoch, Error, Increment, JournalEntry, Position,
    StreamState,
};

use crate::{
    format::value::ValueFormat,
    wire::{Reply, outcome, parsed, text},
};

/// What an entry is taken to need beside its update, as in `journal.lua`.
const OVERHEAD: u64 = 64;

pub(super) fn appended(reply: &Reply) -> Option<Appended> {
    if let Reply::Int(total) = reply {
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
    let ("state", [length, bytes, letters, dead_bytes, now, acknowledged, newest, oldest @ ..]) =
        outcome(reply)?
    else {
        return None;
    };
    let mut state = StreamState::default();
    (state.length, state.bytes) = (parsed(length)?, parsed(bytes)?);
    (state.dead_letters, state.dead_bytes) = (parsed(letters)?, parsed(dead_bytes)?);
    (state.acknowledged, state.newest) = (parsed(acknowledged)?, parsed(newest)?);
    if let [position, id] = oldest {
        let position: Position = parsed(position)?;
        // An id is twice the time of its append, in microseconds. If the clock has gone back since,
        // the entry must not wait for it to catch up.
        let age = Duration::from_micros(parsed::<u64>(now)?.abs_diff(position.id() / 2));
        state.oldest = Some((position, age));
        state.oldest_epoch = Some(Epoch { number: position.epoch(), id: parsed(id) });
    }
    Some(state)
}

pub(super) fn counter(reply: &Reply) -> Option<CounterState> {
    match outcome(reply)? {
        ("total", [total]) => parsed(total).map(CounterState::Total),
        ("cold", [ticket, cursor @ ..]) => Some(CounterState::Cold {
            ticket: CounterTicket(parsed(ticket)?),
            may_have_increments: !cursor.is_empty(),
        }),
        _ => None,
    }
}

/// The cursor for the next page, which is empty at the end, and this page.
pub(super) fn increments(reply: &Reply) -> Option<(String, Vec<Increment>)> {
    let ("increments", [cursor, page @ ..]) = outcome(reply)? else { return None };
    let increment = |reply: &Reply| {
        let Reply::Array(parts) = reply else { return None };
        let [id, position, amount] = &parts[..] else { return None };
        let position: Position = parsed(position)?;
        let epoch = Epoch { number: position.epoch(), id: parsed(id) };
        Some(Increment::new(epoch, position, parsed(amount)?))
    };
    Some((text(cursor)?.to_owned(), page.iter().map(increment).collect::<Option<_>>()?))
}

/// With its size. An entry whose fields are not ours is undecodable, and so becomes a dead letter.
pub(super) fn entry<V, C: Codec<V>>(
    reply: &Reply,
    format: &ValueFormat<C>,
) -> Option<(JournalEntry<V>, u64)> {
    let Reply::Array(parts) = reply else { return None };
    let [position, Reply::Array(fields)] = &parts[..] else { return None };
    let field = |name: u8| {
        let is_named = |pair: &&[Reply]| matches!(&pair[0], Reply::BulkString(it) if it == &[name]);
        fields.chunks_exact(2).find(is_named).map(|pair| &pair[1])
    };
    let (payload, size) = match field(b'u') {
        Some(Reply::BulkString(bytes)) => (format.payload(bytes), bytes.len() as u64),
        _ => (None, 0),
    };
    // An update cannot be loaded again, so one that lacks a field is taken as its writer meant it.
    let decoded = payload
        .ok_or_else(|| "the entry has no update".into())
        .and_then(|payload| format.codec.decode_with_fields(payload))
        .map_err(Error::undecodable);
    let has_unknown_fields = decoded.as_ref().is_ok_and(|(_, diff)| diff.has_unknown);
    // Dead letters and the entries of format 2 have no `b`, and their true version in `v`.
    let version = field(if field(b'b').is_some() { b'w' } else { b'v' });
    let version = version.and_then(parsed).unwrap_or(0);
    let update = decoded.map(|(update, _)| Arc::new(update));
    let mut entry = JournalEntry::new(parsed(position)?, version, update);
    entry.has_unknown_fields = has_unknown_fields;
    entry.reason = field(b'r').and_then(text).map(str::to_owned);
    entry.counter = field(b'k').and_then(text).map(Arc::from);
    entry.in_doubt = field(b'd').is_some();
    Some((entry, size + OVERHEAD))
}
