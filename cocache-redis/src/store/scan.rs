//! Goes through the keys that match a pattern with SCAN, one master after the other.

use cocache_api::Error;

use crate::{
    connection::{Delivery, Gap, Lane, Timeout},
    topology::Router,
    wire::{Commands, Reply, text, unexpected},
};

/// Few enough that one step keeps Redis busy for milliseconds.
const KEYS_PER_STEP: &str = "500";

/// Runs its arguments as a command, which a proxy then sends to the master.
pub(crate) const RELAY: &str = "return redis.call(unpack(ARGV))";

#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    /// The index of the master.
    pub(crate) shard: usize,
    /// SCAN's own cursor on that master.
    pub(crate) position: u64,
    /// A script runs on the master, but sees only one of the shards that a proxy may hide.
    pub(crate) by_script: bool,
}

/// Some keys, and where to go on unless they were the last.
pub(crate) async fn step(
    router: &Router,
    timeout: Timeout,
    pattern: &str,
    Cursor { shard, position, by_script }: Cursor,
) -> Result<(Vec<Vec<u8>>, Option<Cursor>), Error> {
    let delivery = Delivery::new(Lane::Changes, timeout);
    let layout = router.layout_within(delivery).await?;
    let Some(master) = layout.masters().get(shard) else {
        return Err(Error::unavailable("the masters changed during a scan"));
    };
    let position = position.to_string();
    let words = ["SCAN", &position, "MATCH", pattern, "COUNT", KEYS_PER_STEP];
    // A replica would lack the newest keys.
    let needs_master = by_script || router.context.has(Gap::LateReads);
    let script: &[&str] = if needs_master { &["EVAL", RELAY, "0"] } else { &[] };
    let scan = || Commands::of(&[&[script, &words].concat()]);
    let replies = master.accepted(master.send(delivery, scan).await?)?;
    let (position, keys) = page(replies).ok_or_else(|| unexpected("SCAN"))?;
    let shard = shard + usize::from(position == 0);
    Ok((keys, (shard < layout.masters().len()).then_some(Cursor { shard, position, by_script })))
}

/// The next position and the keys in a reply to `SCAN`.
fn page(mut replies: Vec<Reply>) -> Option<(u64, Vec<Vec<u8>>)> {
    let Reply::Array(page) = replies.pop()? else { return None };
    let [position, Reply::Array(keys)] = <[Reply; 2]>::try_from(page).ok()? else { return None };
    let keys = keys.into_iter().filter_map(|key| match key {
        Reply::BulkString(key) => Some(key),
        _ => None,
    });
    Some((text(&position)?.parse().ok()?, keys.collect()))
}

/// Matches what starts with `prefix`, whatever that holds.
pub(crate) fn starting_with(prefix: &str) -> String {
    let mut pattern = String::with_capacity(prefix.len() + 1);
    for character in prefix.chars() {
        if matches!(character, '*' | '?' | '[' | ']' | '\\') {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern + "*"
}
