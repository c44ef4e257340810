//! The short texts that instances leave for each other.

use cocache_api::Position;

use crate::format::{catalog, event, intent, marker, slots};

pub(crate) fn event(bytes: &[u8]) -> bool {
    assert!(slots::slot_of(bytes) < slots::SLOTS);
    let event = event::decode(bytes);
    event.inspect(|(key, id)| assert_eq!(event::encode(key, id).as_bytes(), bytes)).is_some()
}

/// With the other things that a cache keeps beside its entries.
pub(crate) fn marker(bytes: &[u8]) -> bool {
    reads_back(bytes, marker::decode, marker::encode)
        | reads_back(bytes, intent::decode, intent::encode)
        | reads_back(bytes, catalog::decode, |it| catalog::encode(it).expect("its kind is known"))
}

pub(crate) fn position(bytes: &[u8]) -> bool {
    let read = |text: &str| {
        let position = text.parse::<Position>().ok()?;
        assert_eq!(position.skipping().skipped(), position.skipped().or(Some(position)));
        Some(position)
    };
    reads_back(bytes, read, Position::to_string)
}

fn reads_back<T>(bytes: &[u8], read: impl Fn(&str) -> Option<T>, write: fn(&T) -> String) -> bool {
    let Some(text) = str::from_utf8(bytes).ok().and_then(&read).map(|it| write(&it)) else {
        return false;
    };
    assert_eq!(read(&text).map(|it| write(&it)), Some(text));
    true
}
