//! A marker is a string at `cocache::server:{tag}:name`, where the tag puts it on its master. It
//! holds the server's `run_id`, and when it was written and expires, in ms since the epoch.

use std::time::{Duration, UNIX_EPOCH};

use cocache_api::{Marker, TtlAt};

use super::slots::{slot_of, tag_in};

/// No cache has this prefix by default, since a name cannot be empty.
pub(crate) const PREFIX: &str = "cocache::server:";

pub(crate) fn key(tag: u32, name: &str) -> String {
    format!("{PREFIX}{{{tag}}}:{name}")
}

/// A key that is never set. A command about it changes nothing, and shows who serves the slot of `tag`.
pub(crate) fn unused_key(tag: u32) -> String {
    key(tag, "note:")
}

/// The same in the slot of `channel`.
pub(crate) fn unused_key_beside(channel: &str) -> String {
    unused_key(tag_in(slot_of(channel.as_bytes())))
}

pub(crate) fn encode(marker: &Marker) -> String {
    let written_at = TtlAt::from(marker.written_at).epoch_millis();
    format!("{} {written_at} {}", marker.run_id, marker.expires_at.epoch_millis())
}

/// Ignores further words, which a later release may add.
pub(crate) fn decode(text: &str) -> Option<Marker> {
    let mut words = text.split(' ');
    let run_id = words.next()?;
    let written_at = UNIX_EPOCH.checked_add(Duration::from_millis(words.next()?.parse().ok()?))?;
    Some(Marker::new(run_id, written_at, TtlAt::from_epoch_millis(words.next()?.parse().ok()?)))
}
