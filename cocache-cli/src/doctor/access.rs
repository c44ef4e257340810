//! The checks that try what a cache does.

use std::time::Duration;

use anyhow::Result;
use cocache_api::Token;
use cocache_core::{Backend, ErrorKind};
use cocache_redis::{
    __admin::{CLEAR_CHANNEL, Master, PROBE_PREFIX, TIMEOUT},
    Redis,
};

use super::finding::{Check, Finding};

const PINGS: usize = 21;
const SLOW: Duration = Duration::from_millis(10);
/// Half of the default `store_timeout`.
const TOO_SLOW: Duration = Duration::from_millis(250);

/// Takes a real lease on a key of its own, and gives it back.
pub async fn scripts(redis: &Redis) -> Finding {
    let (store, token) = (Backend::<String>::store(redis), Token(fastrand::u128(..)));
    let store = store.self_timed(TIMEOUT).unwrap_or(store);
    let key = format!("{PROBE_PREFIX}{token}");
    let tried =
        async { store.lease(&key, token, TIMEOUT).await.and(store.release(&key, token).await) };
    match tried.await {
        Ok(()) => Check::Scripts.ok("a lease was taken and given back"),
        Err(error) => Check::Scripts.problem(
            format!("a lease cannot be taken: {}", error.cause()),
            "allow EVAL and EVALSHA, on a master that takes writes and has free memory",
        ),
    }
}

pub async fn rights(master: &Master, namespace: &str, has_journals: bool) -> Result<Vec<Finding>> {
    let (mut denied, has_keys) = master.rights().await?;
    let mut findings = Vec::new();
    let mut report = |commands: &[&str], is_problem: bool, effect: &str| {
        let grants: Vec<_> =
            denied.extract_if(.., |name| commands.is_empty() || commands.contains(name)).collect();
        if !grants.is_empty() {
            let level = if is_problem { Check::problem } else { Check::warning };
            let message = format!("without {}, {effect}", grants.join(", "));
            findings.push(level(Check::Rights, message, format!("grant `+{}`", grants.join(" +"))));
        }
    };
    report(&["info"], false, "reads go by script, and a restart from a snapshot can go unnoticed");
    report(&["incr"], false, "a proxy can hide a failover, or that it reads from a replica");
    report(&["client|info"], false, "reads go by script if the master has replicas");
    report(&["getrange", "hstrlen"], false, "a large value holds up the small ones");
    report(&["mget"], false, "batches are slower");
    report(
        &["hmget", "hset", "hdel"],
        has_journals,
        "tags, grace, refresh, schema versions and journals do not work, and derived values are not cached",
    );
    report(
        &["hget", "hincrby", "xadd", "xlen", "xrange", "xrevrange", "xtrim", "xdel"],
        has_journals,
        "journals do not work",
    );
    report(&[], true, "no cache works");
    if !has_keys {
        findings.push(Check::Rights.problem(
            "this user may not touch the caches' keys",
            format!("grant `~{namespace}cocache:*`"),
        ));
    }
    if findings.is_empty() {
        findings.push(Check::Rights.ok("every command that caches and journals use is allowed"));
    }
    Ok(findings)
}

/// On the channel of `cache`, or else on the one for clears.
pub async fn event(master: &Master, cache: Option<&str>, namespace: &str) -> Finding {
    let channel =
        cache.map_or_else(|| CLEAR_CHANNEL.to_owned(), |cache| format!("{namespace}{cache}"));
    match master.echo(cache).await {
        Ok(took) => Check::Events.ok(format!("a test event on {channel} arrived in {took:.1?}")),
        Err(error) => {
            let remedy = if error.kind() == ErrorKind::Denied {
                format!("grant `+subscribe +unsubscribe +publish &{channel}`")
            } else {
                "connect to Redis itself, or through a proxy that carries Pub/Sub".to_owned()
            };
            Check::Events
                .problem(format!("a test event on {channel} failed: {}", error.cause()), remedy)
        }
    }
}

/// `None` if PING is not allowed, which the check of the rights reports.
pub async fn latency(master: &Master) -> Option<Finding> {
    let mut times = Vec::new();
    for _ in 0..PINGS {
        times.push(master.ping().await.ok()?);
    }
    times.sort_unstable();
    let (median, worst) = (times[PINGS / 2], times[PINGS - 1]);
    let message =
        format!("a round trip from here takes {median:.1?}, and took {worst:.1?} at worst");
    let remedy = "if the service is as far away, move it closer or raise `store_timeout`; see also SLOWLOG GET";
    Some(match median {
        median if median >= TOO_SLOW => Check::Latency.problem(message, remedy),
        median if median >= SLOW => Check::Latency.warning(message, remedy),
        _ => Check::Latency.ok(message),
    })
}
