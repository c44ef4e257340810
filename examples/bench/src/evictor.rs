//! Publishes evictions of keys that nobody reads, as busy peers would.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use testbed::RedisServer;
use tokio::{runtime::Handle, task::block_in_place};

const EVICTIONS_PER_MILLISECOND: u64 = 20;

/// Runs `work` while 20,000 keys a second that start with `prefix` are evicted on `channel`.
pub fn during_evictions<T>(
    redis: &RedisServer,
    (channel, prefix): (&str, &str),
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let stop = AtomicBool::new(false);
    let publish = || -> Result<()> {
        let (mut connection, began, mut published) = (redis.connection()?, Instant::now(), 0);
        while !stop.load(Relaxed) {
            let due = u64::try_from(began.elapsed().as_millis() + 1)? * EVICTIONS_PER_MILLISECOND;
            let mut events = redis::pipe();
            for other in std::mem::replace(&mut published, due)..due {
                events.publish(channel, format!("{prefix}other-{other}@@peer")).ignore();
            }
            if !events.is_empty() {
                events.exec(&mut connection)?;
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    };
    thread::scope(|scope| {
        let publisher = scope.spawn(publish);
        let result = block_in_place(|| Handle::current().block_on(work));
        stop.store(true, Relaxed);
        publisher.join().expect("the publisher panicked").and(result)
    })
}
