//! Counters of the last release and of today's, on one Redis and one database.

use std::time::Duration;

use cocache_postgres::PostgresSink;
use fleet::sink::ADD;
use testbed::{Postgres, RedisServer};

const SOON: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(30);

/// Starts a counter on one release.
macro_rules! release {
    ($name:ident, $core:ident, $redis:ident) => {
        mod $name {
            pub use fleet::sink::$name::sink;
            use $core::{CoherentCache, CounterSource, SharedCounter};

            use super::*;

            pub async fn start(
                server: &RedisServer,
                sink: impl CounterSource<i64>,
                interval: Duration,
            ) -> SharedCounter<i64> {
                let redis = $redis::Redis::connect(server.url()).await.unwrap();
                let cache = CoherentCache::builder("views").backend(&redis).store_timeout(PATIENCE);
                let builder = SharedCounter::builder(&cache.build().await.unwrap()).streams(2);
                let builder = builder.flush_interval(interval).lease_ttl(Duration::from_secs(1));
                builder.start(&redis, sink).await.unwrap()
            }
        }
    };
}

release!(old, before_core, before_redis);
release!(new, cocache_core, cocache_redis);

fn servers() -> (RedisServer, Postgres) {
    let postgres = Postgres::start();
    postgres.psql(
        "CREATE TABLE views (id bigint PRIMARY KEY CONSTRAINT known CHECK (id >= 0), total bigint NOT NULL);
        CREATE TABLE journal_positions (stream text PRIMARY KEY, reached text NOT NULL)",
    );
    (RedisServer::durable(), postgres)
}

fn totals(postgres: &Postgres) -> Vec<i64> {
    postgres
        .psql("SELECT total FROM views ORDER BY id")
        .lines()
        .map(|total| total.parse().unwrap())
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn positions_counters_a_backlog_and_dead_letters_carry_over() {
    let (server, postgres) = servers();
    let before = old::start(&server, old::sink(&postgres.url()).await, Duration::MAX).await;
    for id in -1..10 {
        before.add(&id, 1).await.unwrap();
    }
    before.flush().await.unwrap();
    for id in (0..10).cycle().take(1000) {
        before.add(&id, 1).await.unwrap();
    }
    drop(before);
    assert_eq!(totals(&postgres), [1; 10]);

    let sink = PostgresSink::builder(postgres.url(), ADD)
        .connect_counters("SELECT total FROM views WHERE id = $1");
    let after = new::start(&server, sink.await.unwrap(), Duration::MAX).await;
    for id in 0..10 {
        assert_eq!(after.add(&id, 1).await.unwrap(), 102);
    }
    postgres.psql("ALTER TABLE views DROP CONSTRAINT known");
    let letters = after.dead_letters(None, 9).await.unwrap();
    assert!(letters.len() == 1 && after.replay(&letters[0]).await.unwrap());
    after.flush().await.unwrap();
    assert_eq!(totals(&postgres), [1, 102, 102, 102, 102, 102, 102, 102, 102, 102, 102]);
}

/// Each step of a rolling deploy and of its rollback, with a restart of Redis in the middle.
#[tokio::test(flavor = "multi_thread")]
async fn both_releases_count_and_flush_side_by_side() {
    let (mut server, postgres) = servers();
    let (mut before, mut after, mut total) = (None, None, 0);
    for (step, (has_old, has_new)) in
        [(true, false), (true, true), (false, true), (true, true), (true, true), (true, false)]
            .into_iter()
            .enumerate()
    {
        if step == 4 {
            server.restart();
            (before, after) = (None, None);
        }
        if has_new && after.is_none() {
            // On a new server, it may append before the last release has made a call. While such a
            // batch is being written, that release would count it twice, so it waits for the `flush` below.
            let interval = if step == 4 { Duration::MAX } else { SOON };
            after = Some(new::start(&server, new::sink(&postgres.url()).await, interval).await);
        }
        if has_old && before.is_none() {
            before = Some(old::start(&server, old::sink(&postgres.url()).await, SOON).await);
        }
        before.take_if(|_| !has_old);
        // Both are killed, with updates waiting.
        after.take_if(|_| !has_new);
        for round in 0..40 {
            // On a new server, today's release may be first, and the last cannot flush that epoch.
            if let Some(after) = after.as_ref().filter(|_| (step, round) == (4, 20)) {
                after.flush().await.unwrap();
            }
            total += 1;
            for id in 0..5 {
                let counted = match (&before, &after) {
                    (Some(before), _) if !has_new || (round + id) % 2 == 0 => {
                        before.add(&id, 1).await.unwrap()
                    }
                    (_, after) => after.as_ref().unwrap().add(&id, 1).await.unwrap(),
                };
                assert_eq!(counted, total, "the counter {id} in step {step}");
            }
        }
    }
    let before = before.unwrap();
    before.flush().await.unwrap();
    assert_eq!(totals(&postgres), [total; 5]);
    assert!(before.dead_letters(None, 9).await.unwrap().is_empty());
}
