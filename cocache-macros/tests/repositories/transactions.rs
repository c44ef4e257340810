//! Methods that are handed a transaction.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use renamed::{Clock, MemoryBackend, MemoryStore, cocache, transaction};
use tokio::time::sleep;

type Rows = BTreeMap<u32, u32>;

#[derive(Clone, Default)]
struct Database(Arc<Mutex<Rows>>);

impl Database {
    fn begin(&self) -> Rows {
        self.0.lock().unwrap().clone()
    }

    fn commit(&self, rows: Rows) {
        *self.0.lock().unwrap() = rows;
    }
}

/// As sqlx's, it has a lifetime and is used up by a query.
trait Executor<'c>: Send {
    fn select(self, id: u32) -> Option<u32>;
}

impl<'c> Executor<'c> for &'c Database {
    fn select(self, id: u32) -> Option<u32> {
        self.begin().get(&id).copied()
    }
}

impl<'c> Executor<'c> for &'c mut Rows {
    fn select(self, id: u32) -> Option<u32> {
        self.get(&id).copied()
    }
}

#[cocache(name = "level", value = u32)]
trait Levels {
    #[cache(get, skip(db))]
    async fn find(&self, db: impl Executor<'_>, id: u32) -> Option<u32>;

    #[cache(put, key = id, in_transaction)]
    async fn set(&self, tx: &mut Rows, id: u32, level: u32) -> Option<u32>;

    #[cache(evict, key = result, in_transaction)]
    async fn insert(&self, tx: &mut Rows, level: u32) -> u32;
}

struct Sql;

impl Levels for Sql {
    async fn find(&self, db: impl Executor<'_>, id: u32) -> Option<u32> {
        db.select(id)
    }

    async fn set(&self, tx: &mut Rows, id: u32, level: u32) -> Option<u32> {
        tx.insert(id, level);
        Some(level)
    }

    async fn insert(&self, tx: &mut Rows, level: u32) -> u32 {
        tx.insert(2, level);
        2
    }
}

async fn instances() -> (CachedLevels<Sql>, CachedLevels<Sql>, Database) {
    let clock = Clock::starting_at(SystemTime::now());
    let backend = MemoryBackend::from(MemoryStore::new().with_clock(clock));
    let build = || CachedLevels::builder(Sql).backend(&backend).clock(clock).build();
    (build().await.unwrap(), build().await.unwrap(), Database::default())
}

/// Reads both rows from outside any scope.
async fn view(levels: &CachedLevels<Sql>, db: &Database) -> [Option<u32>; 2] {
    let (levels, db) = (levels.clone(), db.clone());
    tokio::spawn(async move { [levels.find(&db, 1).await, levels.find(&db, 2).await] })
        .await
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_rollback_never_shows_and_a_commit_does_at_once() {
    let (writer, peer, db) = instances().await;
    for (commits, expected) in [(false, [None, None]), (true, [Some(10), Some(20)])] {
        let scope = transaction(async {
            let mut tx = db.begin();
            writer.set(&mut tx, 1, 10).await;
            let id = writer.insert(&mut tx, 20).await;
            assert_eq!(
                [writer.find(&mut tx, 1).await, writer.find(&mut tx, id).await],
                [Some(10), Some(20)]
            );
            assert_eq!([view(&writer, &db).await, view(&peer, &db).await], [[None, None]; 2]);
            if commits {
                db.commit(tx);
            }
            assert_eq!(view(&peer, &db).await, expected, "before the scope has ended");
            Ok::<_, ()>(())
        });
        scope.await.unwrap();
        assert_eq!([view(&writer, &db).await, view(&peer, &db).await], [expected; 2]);
    }
    assert_eq!((writer.cache().stats().unscoped_calls, peer.cache().stats().local_size), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_call_outside_a_scope_is_reported_and_its_fence_stands() {
    let (writer, peer, db) = instances().await;
    let (logs, mut tx) = (testbed::Logs::capture(), db.begin());
    writer.set(&mut tx, 1, 10).await;
    writer.insert(&mut tx, 20).await;
    sleep(Duration::from_secs(9)).await;
    assert_eq!(view(&peer, &db).await, [None, None]);
    db.commit(tx);
    assert_eq!(
        (view(&peer, &db).await, peer.cache().stats().local_size),
        ([Some(10), Some(20)], 0)
    );

    sleep(Duration::from_secs(2)).await;
    view(&peer, &db).await;
    assert_eq!((writer.cache().stats().unscoped_calls, peer.cache().stats().local_size), (2, 2));
    assert!(logs.text().contains("outside a scope") && logs.text().contains("method=\"set\""));
}
