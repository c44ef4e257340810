//! The shop's sink behind real flushers, which are killed or frozen at the worst moments.

#[path = "../../src/database.rs"]
#[expect(dead_code, reason = "only its tables are needed")]
mod database;
#[path = "../../src/view_sink.rs"]
mod view_sink;

use std::{
    env,
    future::pending,
    io::{BufRead, BufReader, Lines, Write},
    process::{ChildStdout, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_core::{
    Batch, BoxError, CoherentCache, CounterSource, Position, SharedCounter, Sink, SinkError,
};
use cocache_redis::Redis;
use testbed::{Process, RedisServer, eventually};
use tokio::task::JoinSet;

use self::view_sink::ViewSink;
use crate::{Database, on_both_databases};

const KILLS: i64 = 50;
const KEYS: i64 = 20;
/// For each key and process, which makes 100,000 in all.
const INCREMENTS: i64 = 100;
const TRAPS: [&str; 3] = ["before the commit", "after the commit", "frozen"];

async fn counter(redis: &str, source: impl CounterSource<i64>) -> SharedCounter<i64> {
    let redis = Redis::connect(redis).await.unwrap();
    let builder =
        CoherentCache::builder("views").backend(&redis).store_timeout(Duration::from_secs(30));
    let builder =
        SharedCounter::builder(&builder.build().await.unwrap()).streams(2).batch_size(300);
    let builder =
        builder.flush_interval(Duration::from_millis(20)).lease_ttl(Duration::from_millis(300));
    builder.start(&redis, source).await.unwrap()
}

/// Once it is armed, it stops at its trap and says so.
struct Trapped {
    sink: ViewSink,
    trap: String,
    armed: Arc<AtomicBool>,
}

impl Sink<i64, i64> for Trapped {
    async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
        self.sink.position(stream).await
    }

    async fn write(&self, batch: Batch<i64, i64>) -> Result<(), SinkError> {
        if !self.armed.swap(false, SeqCst) {
            return self.sink.write(batch).await;
        }
        // A task of its own, which losing the lease does not cancel.
        let (sink, trap) =
            (ViewSink { pool: self.sink.pool.clone(), ..self.sink }, self.trap.clone());
        tokio::spawn(async move {
            if trap == "after the commit" {
                let _ = sink.write(batch.clone()).await;
            }
            println!("> trapped");
            tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await.unwrap();
            println!(
                "> {}",
                sink.write(batch)
                    .await
                    .map_or_else(|error| error.to_string(), |()| "written".to_owned())
            );
        });
        pending().await
    }
}

impl CounterSource<i64> for Trapped {
    async fn total(&self, key: &i64, stream: &str) -> Result<(i64, Position), BoxError> {
        self.sink.total(key, stream).await
    }
}

#[tokio::test]
#[ignore = "it is the process that the test below starts"]
async fn flusher() {
    let [redis, url, trap] = ["REDIS", "DATABASE", "TRAP"].map(|name| env::var(name).unwrap());
    let (sink, armed) = (
        ViewSink { pool: database::open(&url).await.unwrap(), delay: Duration::ZERO },
        Arc::default(),
    );
    let views = counter(&redis, Trapped { sink, trap, armed: Arc::clone(&armed) }).await;
    let count = |key| {
        let views = views.clone();
        async move {
            for _ in 0..INCREMENTS - i64::from(key == 0) {
                views.add(&key, 1).await.unwrap();
            }
        }
    };
    (0..KEYS).map(count).collect::<JoinSet<_>>().join_all().await;
    // The last increment makes sure that there is a batch to trap.
    armed.store(true, SeqCst);
    println!("> accepted, with a total of {}", views.add(&0, 1).await.unwrap());
    pending::<()>().await;
}

fn next_line(output: &mut Lines<BufReader<ChildStdout>>) -> String {
    output
        .find_map(|line| Some(line.unwrap().split_once("> ")?.1.to_owned()))
        .expect("the flusher has ended")
}

on_both_databases!(every_accepted_increment_is_in_the_database_once_after_fifty_kills);
async fn every_accepted_increment_is_in_the_database_once_after_fifty_kills(database: &Database) {
    let (redis, pool) = (RedisServer::durable(), database::open(&database.url()).await.unwrap());
    let take_over = async || {
        let successor =
            counter(&redis.url(), ViewSink { pool: pool.clone(), delay: Duration::ZERO }).await;
        eventually("the successor has flushed", async || successor.flush().await.is_ok()).await;
        successor.close().await.unwrap();
    };
    for (round, trap) in (1..=KILLS).zip(TRAPS.into_iter().cycle()) {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", "kills::flusher", "--ignored", "--nocapture"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut flusher = Process::spawn(
            command.envs([
                ("REDIS", redis.url()),
                ("DATABASE", database.url()),
                ("TRAP", trap.into()),
            ]),
            "",
        );
        let mut output = BufReader::new(flusher.child().stdout.take().unwrap()).lines();
        let mut said = [next_line(&mut output), next_line(&mut output)];
        said.sort();
        assert_eq!(
            said,
            [format!("accepted, with a total of {}", round * INCREMENTS), "trapped".to_owned()]
        );

        if trap == "frozen" {
            // Its other stream must be done, or it could freeze with the database locked.
            eventually("one stream is empty", async || {
                (0..2).any(|stream| {
                    redis.query::<u64>(&["XLEN", &format!("cocache::journal:{{views:{stream}}}")])
                        == 0
                })
            })
            .await;
            flusher.freeze();
            take_over().await;
            flusher.thaw();
            writeln!(flusher.child().stdin.as_mut().unwrap()).unwrap();
            assert_eq!(next_line(&mut output), "the sink's position is not where the batch begins");
        }
    }
    take_over().await;
    let totals: Vec<i64> =
        sqlx::query_scalar("SELECT total FROM views").fetch_all(&pool).await.unwrap();
    assert_eq!(totals, vec![KILLS * INCREMENTS; KEYS.try_into().unwrap()]);
}
