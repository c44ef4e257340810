//! A check for each of our parsers that holds for any input. Most are that what was read can be written, and
//! reads back the same.

mod entries;
mod keys;
mod messages;
mod replies;
mod requests;
mod runtime;
mod templates;

/// These parsers are private to their crate, so their files are compiled here too.
#[path = "../../cocache-redis/src/format"]
#[expect(dead_code, reason = "only the parsers are called")]
mod format {
    pub(crate) mod catalog;
    pub(crate) mod event;
    pub(crate) mod intent;
    pub(crate) mod marker;
    pub(crate) mod record;
    pub(crate) mod slots;
    pub(crate) mod value;
}

#[path = "../../cocache-redis/src/store/journal/replies.rs"]
mod journal_replies;
#[path = "../../cocache-redis/src/store/record_replies.rs"]
#[expect(dead_code, reason = "only the parsers are called")]
mod record_replies;
#[path = "../../cocache-redis/src/wire/reply.rs"]
#[expect(dead_code, reason = "only the parsers are called")]
mod wire;

/// Panics if the parser misbehaves on this input, and returns whether it has accepted it.
pub type Check = fn(&[u8]) -> bool;

/// The largest stated limit is 16 MiB, for a compressed value. It is held a few times while it is written again.
const MOST_BYTES: u64 = 128 << 20;

/// Returns what `check` does.
///
/// # Panics
///
/// If that panics, or takes more memory than any input may.
pub fn run(check: Check, input: &[u8]) -> bool {
    let mut is_accepted = false;
    let memory = allocation_counter::measure(|| is_accepted = check(input));
    assert!(memory.bytes_max <= MOST_BYTES, "it has allocated {} bytes", memory.bytes_max);
    is_accepted
}

/// Each by the name of its folder in `seeds`.
pub const PARSERS: [(&str, Check); 10] = [
    ("entries", entries::entry),
    ("records", entries::record),
    ("record-fields", replies::record),
    ("journals", replies::journal),
    ("events", messages::event),
    ("markers", messages::marker),
    ("positions", messages::position),
    ("keys", keys::key),
    ("templates", templates::template),
    ("requests", requests::request),
];
