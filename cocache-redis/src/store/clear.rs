//! Clears a prefix with SCAN, one master after the other.

use cocache_api::{ClearCursor, Error, ErrorKind};

use super::write::{self, Operation, Write};
use crate::{
    connection::{Delivery, Lane, Timeout},
    format::{marker, namespace::Namespace},
    topology::Router,
    wire::{Commands, Reply, text, unexpected},
};

/// Few enough that one step keeps Redis busy for milliseconds.
const KEYS_PER_STEP: &str = "500";

pub(super) async fn step(
    router: &Router,
    timeout: Timeout,
    evict: Operation,
    namespace: &Namespace,
    prefix: &str,
    cursor: Option<ClearCursor>,
) -> Result<Option<ClearCursor>, Error> {
    if prefix.is_empty() {
        return Err(Error::new(
            ErrorKind::Config,
            "an empty prefix would clear the whole database",
        ));
    }
    let (shard, position) = cursor.as_ref().and_then(parse).unwrap_or((0, 0));
    let delivery = Delivery::new(Lane::Changes, timeout);
    let layout = router.layout_within(delivery).await?;
    let Some(master) = layout.masters().get(shard) else {
        return Err(Error::unavailable("the masters changed during a clear"));
    };

    let (position, pattern) = (position.to_string(), pattern(&namespace.apply(prefix)));
    let scan = || Commands::of(&[&["SCAN", &position, "MATCH", &pattern, "COUNT", KEYS_PER_STEP]]);
    let replies = master.accepted(master.send(delivery, scan).await?)?;
    let (position, keys) = page(&replies).ok_or_else(|| unexpected("SCAN"))?;
    let markers = namespace.apply(marker::PREFIX);
    let entries = keys.filter(|key| !key.starts_with(markers.as_bytes()));
    let evictions: Vec<_> = entries.map(|key| Write::new(key, evict, None)).collect();
    let evicted = write::send(router, &evictions, timeout).await;
    evicted.into_iter().try_for_each(|evicted| evicted.map(drop))?;

    let shard = shard + usize::from(position == 0);
    Ok((shard < layout.masters().len()).then(|| ClearCursor(format!("{shard} {position}"))))
}

/// The next position and the keys in a reply to `SCAN`.
fn page(replies: &[Reply]) -> Option<(u64, impl Iterator<Item = &[u8]>)> {
    let [Reply::Array(page)] = replies else { return None };
    let [position, Reply::Array(keys)] = &page[..] else { return None };
    let keys = keys.iter().filter_map(|key| match key {
        Reply::BulkString(key) => Some(&key[..]),
        _ => None,
    });
    Some((text(position)?.parse().ok()?, keys))
}

fn parse(cursor: &ClearCursor) -> Option<(usize, u64)> {
    let (shard, position) = cursor.0.split_once(' ')?;
    shard.parse().ok().zip(position.parse().ok())
}

/// Matches what starts with `prefix`, whatever that holds.
fn pattern(prefix: &str) -> String {
    let mut pattern = String::with_capacity(prefix.len() + 1);
    for character in prefix.chars() {
        if matches!(character, '*' | '?' | '[' | ']' | '\\') {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern + "*"
}
