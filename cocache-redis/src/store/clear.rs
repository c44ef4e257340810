//! Clears a prefix with SCAN, one master after the other.

use cocache_api::{ClearCursor, Error, ErrorKind};
use redis::cmd;

use super::requests::{Operation, Write};
use crate::connection::Router;

/// Few enough that one step keeps Redis busy for milliseconds.
const KEYS_PER_STEP: usize = 500;

pub(super) async fn step(
    router: &Router,
    evict: Operation,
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
    let layout = router.layout().await?;
    let Some(master) = layout.masters().get(shard) else {
        return Err(Error::unavailable("the masters changed during a clear"));
    };

    let mut scan = cmd("SCAN");
    scan.arg(position).arg("MATCH").arg(pattern(prefix)).arg("COUNT").arg(KEYS_PER_STEP);
    let (position, keys): (u64, Vec<Vec<u8>>) = master.query(&scan).await?;
    let evictions: Vec<_> = keys.iter().map(|key| Write::new(key, evict, None)).collect();
    router.send(&evictions).await.into_iter().try_for_each(|evicted| evicted.map(drop))?;

    let shard = shard + usize::from(position == 0);
    Ok((shard < layout.masters().len()).then(|| ClearCursor(format!("{shard} {position}"))))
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
