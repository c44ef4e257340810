//! A follower between a PostgreSQL and another instance.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use cocache_api::{ClientSideCache, LocalCopy};
use cocache_core::{CacheRegistry, CoherentCache, LocalCache};
use cocache_postgres::{Follower, Rule};
use cocache_redis::Redis;
use testbed::{Postgres, eventually};
use tokio::{
    sync::oneshot,
    time::{interval, sleep},
};

use super::growth::resident_bytes;
use crate::{
    report::Report,
    timing::{Bench, float},
};

const TIMED_COMMITS: usize = 10_000;
const STREAMED_ROWS: usize = 200_000;

/// A local tier that notes when each key is dropped, from which moment a read of it misses.
struct Watched(LocalCache<u8>, Dropped);

type Dropped = Arc<Mutex<Vec<Option<Instant>>>>;

impl ClientSideCache<u8> for Watched {
    fn get(&self, key: &str) -> Option<LocalCopy<u8>> {
        self.0.get(key)
    }

    fn set(&self, key: &str, copy: LocalCopy<u8>) {
        self.0.set(key, copy);
    }

    fn evict(&self, key: &str) {
        self.0.evict(key);
        let mut dropped = self.1.lock().expect("nobody panics with it");
        if let Some(at) = key.parse().ok().and_then(|id: usize| dropped.get_mut(id)) {
            *at = Some(Instant::now());
        }
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn clear(&self) {
        self.0.clear();
    }
}

struct Stage {
    postgres: Postgres,
    follower: Follower,
    peer: CoherentCache<usize, u8>,
    dropped: Dropped,
}

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    bench.redis.run(&["FLUSHALL"]);
    let (postgres, caches, dropped) =
        (Postgres::logical(), CacheRegistry::new(), Dropped::default());
    postgres.psql("CREATE TABLE items (id int8 PRIMARY KEY, name text DEFAULT repeat('x', 200))");
    let (redis, other) =
        (Redis::connect(bench.redis.url()).await?, Redis::connect(bench.redis.url()).await?);
    let _own = CoherentCache::<usize, u8>::builder("row")
        .backend(&redis)
        .registry(&caches)
        .build()
        .await?;
    let watched = Watched(LocalCache::new(TIMED_COMMITS), Arc::clone(&dropped));
    let peer = CoherentCache::builder("row").backend(&other).local_store(watched).build().await?;
    let follower = Follower::builder(postgres.url())
        .rule(Rule::key("items", "row", "{id}")?)
        // Or the server would read the rows of each case again at the start of the next.
        .confirm_delay(Duration::ZERO)
        .build(&redis, &caches)?;
    let stage = Stage { postgres, follower, peer, dropped };

    // Memory comes first, before the allocator has any to spare.
    stage.following(stage.huge_transaction(report)).await?;
    stage.following(stage.latency(report)).await?;
    for (subject, rows) in [("1 row a commit", 1), ("1,000 a commit", 1000)] {
        stage.throughput(subject, rows, report).await?;
    }
    Ok(())
}

impl Stage {
    /// Runs the follower as a task for as long as `work` takes.
    async fn following<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (follower, (stop, stopped)) = (self.follower.clone(), oneshot::channel::<()>());
        let task =
            tokio::spawn(async move { follower.run(async { stopped.await.unwrap_or(()) }).await });
        eventually("it follows", async || self.follower.status().following).await;
        let outcome = work.await;
        drop(stop);
        task.await??;
        outcome
    }

    async fn client(&self) -> Result<tokio_postgres::Client> {
        let (client, connection) =
            tokio_postgres::connect(&self.postgres.url(), tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    async fn huge_transaction(&self, report: &mut Report) -> Result<()> {
        let (before, resets) = (resident_bytes()?, self.peer.stats().resets);
        let insert = "INSERT INTO items SELECT -n FROM generate_series(1, 1000000) n";
        self.client().await?.batch_execute(insert).await?;
        let (began, mut most, mut was_degraded) = (Instant::now(), before, false);
        while self.follower.status().commits == 0 {
            sleep(Duration::from_millis(5)).await;
            (most, was_degraded) =
                (most.max(resident_bytes()?), was_degraded || self.peer.stats().degraded);
        }
        let (megabytes, resets) = ((most - before) / 1e6, self.peer.stats().resets - resets);
        let figure = format!(
            "{megabytes:>+10.1} MB, done in {:.1?}; the peer had {resets} reset(s), degraded: {was_degraded}",
            began.elapsed()
        );
        report.figure("follow", "1,000,000 rows", figure);
        Ok(())
    }

    /// From just before the statement is sent, so it includes the statement and its commit.
    async fn latency(&self, report: &mut Report) -> Result<()> {
        // A new stream first reads its way back to where the slot is.
        let commits = self.follower.status().commits;
        self.postgres.psql("INSERT INTO items VALUES (-2000000); CHECKPOINT;");
        eventually("it has caught up", async || self.follower.status().commits > commits).await;
        *self.dropped.lock().expect("nobody panics with it") = vec![None; TIMED_COMMITS];
        let (client, mut ticks) = (self.client().await?, interval(Duration::from_millis(1)));
        let (insert, mut sent) =
            (client.prepare("INSERT INTO items VALUES ($1)").await?, Vec::new());
        let heard = self.peer.stats().events_received + TIMED_COMMITS as u64;
        for id in 0..i64::try_from(TIMED_COMMITS)? {
            ticks.tick().await;
            sent.push(Instant::now());
            client.execute(&insert, &[&id]).await?;
        }
        let rate = float(TIMED_COMMITS) / sent[0].elapsed().as_secs_f64();
        eventually("the peer has heard all", async || self.peer.stats().events_received >= heard)
            .await;
        let dropped = std::mem::take(&mut *self.dropped.lock().expect("nobody panics with it"));
        let times = sent
            .iter()
            .zip(dropped)
            .map(|(sent, dropped)| Some(dropped?.duration_since(*sent).as_secs_f64() * 1e9));
        let mut nanos = times.collect::<Option<Vec<_>>>().context("a key was not dropped")?;
        nanos.sort_by(f64::total_cmp);
        let p99 = nanos[TIMED_COMMITS * 99 / 100];
        report.time("follow", "cocache", nanos);
        report.figure(
            "follow",
            "p99",
            format_args!("{p99:>10.1} ns, at {rate:.0} commits a second"),
        );
        Ok(())
    }

    /// Both read the same backlog, each from a slot of its own, and each has to connect first.
    async fn throughput(&self, subject: &str, rows: usize, report: &mut Report) -> Result<()> {
        let commits = STREAMED_ROWS / rows;
        self.postgres.psql(&format!(
            "SELECT pg_create_logical_replication_slot('plain', 'pgoutput');
            DO $$ DECLARE next int8 := (SELECT max(id) + 1 FROM items); BEGIN FOR n IN 0..{commits} - 1 LOOP
                INSERT INTO items SELECT generate_series(next + n * {rows}, next + (n + 1) * {rows} - 1); COMMIT;
            END LOOP; END $$; CHECKPOINT;"
        ));
        let end = self.postgres.psql("SELECT pg_current_wal_lsn()");
        let mut plain = Postgres::program("pg_recvlogical");
        plain.args([
            "-d",
            &self.postgres.url(),
            "--slot",
            "plain",
            "--start",
            "--endpos",
            &end,
            "-f",
            "/dev/null",
            "-F",
            "0",
        ]);
        plain.args(["-o", "proto_version=1", "-o", "publication_names=cocache"]);
        let began = Instant::now();
        ensure!(tokio::task::block_in_place(|| plain.status())?.success(), "pg_recvlogical failed");
        let plain = float(STREAMED_ROWS) / began.elapsed().as_secs_f64();

        let (before, began) = (self.follower.status(), Instant::now());
        let is_done = async || self.follower.status().commits - before.commits >= commits as u64;
        let took = self
            .following(async {
                eventually("it is done", is_done).await;
                Ok(began.elapsed())
            })
            .await?;
        ensure!(
            self.follower.status().clears == before.clears,
            "the follower cleared instead of evicting"
        );
        self.postgres.psql("SELECT pg_drop_replication_slot('plain')");
        let own = float(STREAMED_ROWS) / took.as_secs_f64();
        let figure =
            format!("{own:>10.0} rows a second, {:.2} of pg_recvlogical's {plain:.0}", own / plain);
        report.figure("follow", subject, figure);
        Ok(())
    }
}
